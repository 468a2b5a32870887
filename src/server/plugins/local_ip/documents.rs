//! What is stored of local IPs and their associations, and how agents see those.
//!
//! Neither declares a reference to its port, which can so be deleted while the service is off.

use std::net::IpAddr;

use isospin_model::{NetworkId, PortId};
use isospin_store::{Document, Index, Key};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    api::{Error, Result},
    msgs::{
        Version,
        local_ip::{ASSOCIATION_OBJECT, IpMode},
    },
    server::{
        framework::{
            Context, Meta,
            objects::{Versioned, child, with_meta},
            records,
            rest::{Object, object},
        },
        records::Port,
    },
};

records!(LocalIp);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LocalIp {
    pub id: Uuid,
    pub meta: Meta,
    pub name: String,
    /// The port that holds the address.
    pub local_port_id: PortId,
    pub network_id: NetworkId,
    pub local_ip_address: IpAddr,
    pub ip_mode: IpMode,
}

impl LocalIp {
    pub const BY_LOCAL_PORT_ID: Key<Self> = Key::new("local_port_id");

    /// Without the standard attributes.
    pub fn own_fields(&self) -> Object {
        object! {
            "id": self.id,
            "name": self.name,
            "local_port_id": self.local_port_id,
            "network_id": self.network_id,
            "local_ip_address": self.local_ip_address,
            "ip_mode": self.ip_mode,
        }
    }
}

impl Document for LocalIp {
    const KIND: &'static str = "local_ip";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        self.meta.index(index);
        index.key(Self::BY_LOCAL_PORT_ID, self.local_port_id);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Association {
    pub local_ip_id: Uuid,
    pub fixed_port_id: PortId,
    pub fixed_ip: IpAddr,
}

impl Association {
    pub const BY_LOCAL_IP_ID: Key<Self> = Key::new("local_ip_id");
    pub const BY_FIXED_PORT_ID: Key<Self> = Key::new("fixed_port_id");

    pub fn id_of(local_ip: Uuid, port: PortId) -> Uuid {
        Uuid::new_v5(&local_ip, port.0.as_bytes())
    }

    pub fn local_ip(&self, cx: &Context) -> Result<LocalIp> {
        cx.get(self.local_ip_id)?.ok_or_else(|| Error::internal(format!("local IP {} is gone", self.local_ip_id)))
    }
}

impl Document for Association {
    const KIND: &'static str = "local_ip_association";

    fn id(&self) -> String {
        Self::id_of(self.local_ip_id, self.fixed_port_id).to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_LOCAL_IP_ID, self.local_ip_id);
        index.key(Self::BY_FIXED_PORT_ID, self.fixed_port_id);
        index.refer::<LocalIp>(self.local_ip_id);
    }
}

impl Versioned for Association {
    const TYPE: &'static str = ASSOCIATION_OBJECT.0;
    const INDEXED: &'static [(&'static str, Key<Self>)] =
        &[("fixed_port_id", Self::BY_FIXED_PORT_ID), ("local_ip_id", Self::BY_LOCAL_IP_ID)];

    fn versions() -> &'static [Version] {
        &[ASSOCIATION_OBJECT.1]
    }

    fn fields(&self, cx: &Context, _: Version) -> Result<Object> {
        let local_ip = self.local_ip(cx)?;
        Ok(object! {
            "id": format!("{}_{}", self.local_ip_id, self.fixed_port_id),
            "local_ip_id": self.local_ip_id,
            "fixed_port_id": self.fixed_port_id,
            "fixed_ip": self.fixed_ip,
            "local_ip": child("LocalIP", with_meta(&local_ip.meta, local_ip.own_fields())),
        })
    }

    /// While the service was off, the address may have passed to another project.
    fn is_in_force(&self, cx: &Context) -> Result<bool> {
        let local_ip = self.local_ip(cx)?;
        let holder = cx.get::<Port>(local_ip.local_port_id)?;
        Ok(holder.is_some_and(|port| port.fixed_ips.iter().any(|ip| ip.ip_address == local_ip.local_ip_address)))
    }

    /// A stock agent finds its flows by the addresses.
    fn remains(&self, cx: &Context, version: Version) -> Result<Object> {
        self.fields(cx, version)
    }
}
