//! The L3 agent: namespaces with their ports, translations and daemons for each router that is scheduled to this host.

mod agent;
mod allocations;
mod announce;
mod cache;
mod conntrackd;
pub(crate) mod extensions;
mod fip_allocator;
mod fip_namespace;
mod fip_namespaces;
mod ha_states;
pub(crate) mod holders;
mod inspect;
mod keepalived;
mod links;
mod names;
mod neighbours;
pub(crate) mod notifications;
mod pull;
mod reconciler;
mod router;
mod subnets;

pub(crate) use agent::Agent;
pub(crate) use cache::RouterCache;
pub(crate) use fip_allocator::FipAllocator;
pub(crate) use fip_namespace::FipNamespace;
pub(crate) use fip_namespaces::FipNamespaces;
pub(crate) use ha_states::HaStates;
pub(crate) use inspect::Inspector;
pub(crate) use links::RouterLinks;
pub(crate) use names::{NAMESPACE_PREFIX, NAMESPACE_PREFIXES};
pub(crate) use pull::RouterPuller;
pub(crate) use router::Router;
