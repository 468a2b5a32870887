//! The addresses that it takes to pull a router, to run it, or to inspect it.

use std::rc::Rc;

use actix::Addr;

use super::{
    agent::Agent, cache::RouterCache, extensions::Extensions, fip_allocator::FipAllocator,
    fip_namespaces::FipNamespaces, ha_states::HaStates,
};

#[derive(Clone)]
pub(crate) struct RouterLinks {
    pub agent: Rc<Agent>,
    pub cache: Addr<RouterCache>,
    pub ha_states: Addr<HaStates>,
    pub fip_allocator: Addr<FipAllocator>,
    pub fip_namespaces: Addr<FipNamespaces>,
    pub extensions: Extensions,
}
