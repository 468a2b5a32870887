//! What is stored of an NDP proxy.

use std::net::IpAddr;

use isospin_model::{PortId, RouterId, SubnetId};
use isospin_store::{Document, Index, Key, Space};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::server::framework::{Meta, records};

records!(NdpProxy);

/// It declares no reference to its router or port, which can so be deleted while the service is off.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct NdpProxy {
    pub id: Uuid,
    pub meta: Meta,
    pub name: String,
    pub router_id: RouterId,
    pub port_id: PortId,
    pub subnet_id: SubnetId,
    pub ip_address: IpAddr,
}

impl NdpProxy {
    pub const BY_ROUTER_ID: Key<Self> = Key::new("router_id");
    pub const BY_PORT_ID: Key<Self> = Key::new("port_id");

    /// The space in which a router's proxies claim their addresses.
    pub fn address_space(router: RouterId) -> Space<Self> {
        Space::named(format!("ndp_proxy:{router}"))
    }
}

impl Document for NdpProxy {
    const KIND: &'static str = "ndp_proxy";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        index.key(Self::BY_ROUTER_ID, self.router_id);
        index.key(Self::BY_PORT_ID, self.port_id);
        index.claim(&Self::address_space(self.router_id), self.ip_address);
    }
}
