//! The L3 agent: namespaces with their ports, translations and daemons for each router that is scheduled to this host.

mod agent;
mod announce;
mod cache;
mod election;
mod exit;
mod fip_allocator;
mod fip_namespaces;
mod ha_states;
pub(crate) mod holders;
mod inspect;
mod migrations;
mod names;
mod neighbours;
mod pairs;
mod radvd;
mod reconciler;
mod router;
mod status;
mod subnets;

pub(crate) use agent::Agent;
pub(crate) use names::{NAMESPACE_PREFIX, NAMESPACE_PREFIXES};
pub(crate) use router::Router;
