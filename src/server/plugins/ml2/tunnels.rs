//! The tunnel endpoints that agents have registered.

use std::net::IpAddr;

use isospin_model::TunnelType;
use isospin_store::{Document, Index, Key, Mark};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    api::{Error, Result},
    msgs::{
        Target,
        agent::OVS_AGENT,
        l2::{TunnelDelete, TunnelEndpoint, TunnelSync, TunnelUpdate, Tunnels},
        topics::{TUNNEL_DELETE, TUNNEL_UPDATE},
    },
    server::{
        framework::{Context, outbox},
        records::Agent,
    },
};

const VXLAN_PORT: u16 = 4789;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    id: Uuid,
    kind: TunnelType,
    address: IpAddr,
    host: String,
}

impl Endpoint {
    pub const BY_KIND: Key<Self> = Key::new("kind");
    pub const BY_HOST: Key<Self> = Key::new("host");
}

impl Document for Endpoint {
    const KIND: &'static str = "tunnel_endpoint";

    fn id(&self) -> String {
        self.id.to_string()
    }

    fn index(&self, index: &mut Index<Self>) {
        index.key(Self::BY_KIND, self.kind);
        index.key(Self::BY_HOST, &self.host);
    }
}

/// Registers the caller's endpoint in place of its earlier one, and of another host's at the same address.
pub(crate) fn tunnel_sync(cx: &Context, call: &TunnelSync) -> Result<Tunnels> {
    let &TunnelSync { tunnel_ip, tunnel_type, ref host } = call;
    let ml2 = &cx.settings.ml2;
    if tunnel_ip.is_ipv6() != (ml2.overlay_ip_version == 6) {
        let version = ml2.overlay_ip_version;
        return Err(Error::invalid(format!("tunnel IP {tunnel_ip} does not match overlay_ip_version {version}")));
    }
    if !ml2.type_drivers.contains(&tunnel_type.into()) {
        return Err(Error::invalid(format!("Network type value {tunnel_type} not supported")));
    }

    cx.lock_name(Endpoint::KIND)?;
    let (mut endpoints, mut known) = (Vec::new(), false);
    for endpoint in cx.find(Endpoint::BY_KIND, tunnel_type)? {
        match (endpoint.host == *host, endpoint.address == tunnel_ip) {
            (true, false) => withdraw(cx, &endpoint)?,
            (false, true) => cx.delete(&endpoint)?,
            (own, _) => {
                known |= own;
                endpoints.push(endpoint);
            }
        }
    }
    if !known {
        let endpoint = Endpoint { id: Uuid::new_v4(), kind: tunnel_type, address: tunnel_ip, host: host.clone() };
        cx.insert(&endpoint)?;
        endpoints.push(endpoint);
    }
    // Agents repeat this call. A restart still tells everyone, as it is the cure for a stock peer that missed the cast.
    let just_started = |agent: Agent| agent.started_at + cx.settings.server.agent_down_time > cx.now;
    if !known || Agent::switch_on(cx, host)?.is_none_or(just_started) {
        outbox::cast(cx, Target::fanout(TUNNEL_UPDATE), &TunnelUpdate { tunnel_ip, tunnel_type })?;
    }
    Ok(describe(endpoints))
}

/// The answer to [`tunnel_sync`], with nothing registered.
pub(crate) fn list(cx: &Context, call: &TunnelSync) -> Result<Tunnels> {
    Ok(describe(cx.find(Endpoint::BY_KIND, call.tunnel_type)?))
}

fn describe(endpoints: Vec<Endpoint>) -> Tunnels {
    let listed = |Endpoint { kind, address, host, .. }| TunnelEndpoint {
        ip_address: address,
        host: Some(host),
        udp_port: (kind == TunnelType::Vxlan).then_some(VXLAN_PORT),
    };
    Tunnels { tunnels: endpoints.into_iter().map(listed).collect() }
}

/// Any change to this is announced after this transaction's messages.
pub(crate) fn is_endpoint(cx: &Context, kind: TunnelType, address: IpAddr) -> Result<bool> {
    cx.lock_name(Endpoint::KIND)?;
    Ok(cx.find(Endpoint::BY_KIND, kind)?.iter().any(|endpoint| endpoint.address == address))
}

/// Takes each host whose OVS agent was deleted out of the mesh.
pub(super) fn follow_agents(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Agent>(since)? {
        if let (Some(deleted), None) = (change.before, change.after)
            && deleted.agent_type == OVS_AGENT
        {
            cx.lock_name(Endpoint::KIND)?;
            for endpoint in cx.find(Endpoint::BY_HOST, &deleted.host)? {
                withdraw(cx, &endpoint)?;
            }
        }
    }
    Ok(())
}

fn withdraw(cx: &Context, endpoint: &Endpoint) -> Result<()> {
    cx.delete(endpoint)?;
    let message = TunnelDelete { tunnel_ip: endpoint.address, tunnel_type: endpoint.kind };
    outbox::cast(cx, Target::fanout(TUNNEL_DELETE), &message)
}
