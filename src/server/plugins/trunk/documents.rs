//! What is stored of trunks. Each port also says which trunk it is in: see [`TrunkRole`](crate::server::records::TrunkRole).

use isospin_model::{PortId, TrunkId, VlanId};
use isospin_store::{Document, Index, Key, Space};
use serde::{Deserialize, Serialize};

use crate::{
    msgs::trunk::TrunkStatus,
    server::{
        framework::{Meta, key_if_set, records},
        records::Port,
    },
};

records!(Trunk);

/// Its subports change only while it and its parent are locked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Trunk {
    pub id: TrunkId,
    pub meta: Meta,
    pub name: String,
    /// The parent.
    pub port_id: PortId,
    /// Whether subports may be added and removed. It does not stop traffic.
    pub admin_state_up: bool,
    pub status: TrunkStatus,
}

impl Trunk {
    pub const BY_NAME: Key<Self> = Key::new("name");
    pub const BY_PORT_ID: Key<Self> = Key::new("port_id");
}

impl Document for Trunk {
    const KIND: &'static str = "trunk";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        key_if_set(index, Self::BY_NAME, &self.name);
        index.key(Self::BY_PORT_ID, self.port_id);
        index.refer::<Port>(self.port_id);
    }
}

/// A document of its own, so that adding one writes no other.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SubPort {
    pub port_id: PortId,
    pub trunk_id: TrunkId,
    pub vlan: VlanId,
}

impl SubPort {
    pub const BY_TRUNK_ID: Key<Self> = Key::new("trunk_id");

    /// The space in which a trunk's subports claim their VLANs.
    pub fn vlan_space(trunk: TrunkId) -> Space<Self> {
        Space::named(format!("trunk:{trunk}"))
    }
}

impl Document for SubPort {
    const KIND: &'static str = "subport";

    fn id(&self) -> String {
        self.port_id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_TRUNK_ID, self.trunk_id);
        index.claim(&Self::vlan_space(self.trunk_id), self.vlan.get());
        index.refer::<Trunk>(self.trunk_id);
        index.refer::<Port>(self.port_id);
    }
}
