//! DHCP agents' calls.

use isospin_model::NetworkId;
use serde_json::{Value, json};

use super::{blocks, serving};
use crate::{
    api::{Error, Result},
    msgs::{
        agent::DHCP_AGENT,
        dhcp::{
            CreateDhcpPort, DhcpReadyOnPorts, GetActiveNetworksInfo, GetNetworkInfo, PORTS_LEFT_OUT, PortBody,
            RESERVED, ReleaseDhcpPort, UpdateDhcpPort, device_id,
        },
    },
    server::{
        framework::{
            Context,
            rest::{self, Object},
            rpc::{Topic, view},
        },
        plugins::{agents::scheduling, core::ipam::routed},
        records::{Agent, Network, NetworkSegment, Port, Subnet},
    },
};

pub(super) fn add_methods(topic: Topic) -> Topic {
    topic
        .read(get_active_networks_info)
        .read(get_network_info)
        .write(create_dhcp_port)
        .write(update_dhcp_port)
        .write(release_dhcp_port)
        .write_list(dhcp_ready_on_ports)
}

fn get_active_networks_info(cx: &Context, call: &GetActiveNetworksInfo) -> Result<Vec<Value>> {
    let Some(agent) = Agent::on(cx, DHCP_AGENT, &call.host)?.filter(|agent| agent.may_serve(cx)) else {
        return Ok(Vec::new());
    };
    let networks = scheduling::served_by::<Network>(cx, agent.id)?;
    let active = networks.iter().filter(|network| network.admin_state_up);
    active
        .map(|network| info(cx, network, Some(&call.host), call.enable_dhcp_filter.unwrap_or(true), call.most_ports))
        .collect()
}

/// An agent that has lost the network is not told of it, so that no late message revives its DHCP server.
fn get_network_info(cx: &Context, call: &GetNetworkInfo) -> Result<Option<Value>> {
    if let Some(host) = &call.host
        && !serving::serving_hosts(cx, call.network_id)?.contains(host)
        && Agent::on(cx, DHCP_AGENT, host)?.is_some()
    {
        return Ok(None);
    }
    cx.get::<Network>(call.network_id)?
        .map(|network| info(cx, &network, call.host.as_deref(), true, call.most_ports))
        .transpose()
}

fn info(
    cx: &Context,
    network: &Network,
    host: Option<&str>,
    only_with_dhcp: bool,
    most_ports: Option<usize>,
) -> Result<Value> {
    let subnets = cx.get_many::<Subnet>(&network.subnets)?;
    let is_routed = routed::are_routed(&subnets);
    let subnets = subnets.iter().filter(|subnet| subnet.enable_dhcp || !only_with_dhcp);
    let reached = if is_routed { routed::segments_on(cx, network, host.unwrap_or_default())? } else { Vec::new() };
    let (local, remote): (Vec<_>, Vec<_>) =
        subnets.partition(|it| it.segment_id.is_none_or(|id| reached.contains(&id)));
    let mut info = json!({
        "id": network.id,
        "project_id": network.meta.project_id,
        "tenant_id": network.meta.project_id,
        "admin_state_up": network.admin_state_up,
        "mtu": network.mtu,
    });
    info["subnets"] = local.into_iter().map(|subnet| view(cx, subnet)).collect::<Result<_>>()?;
    info["non_local_subnets"] = remote.into_iter().map(|subnet| view(cx, subnet)).collect::<Result<_>>()?;
    if is_routed {
        // A stock agent runs a dnsmasq for each segment that lists its host.
        let describe = |it: &NetworkSegment| {
            json!({
                "id": it.id,
                "network_id": network.id,
                "network_type": it.segment.network_type(),
                "physical_network": it.segment.physical_network(),
                "segmentation_id": it.segment.segmentation_id(),
                "hosts": host.filter(|_| reached.contains(&it.id)).as_slice(),
            })
        };
        info["segments"] = network.segments.iter().map(describe).collect();
    }
    if let Some(most) = most_ports
        && cx.count(Port::BY_NETWORK_ID, network.id)? > most
    {
        info[PORTS_LEFT_OUT] = true.into();
        return Ok(info);
    }
    info["ports"] = cx.find(Port::BY_NETWORK_ID, network.id)?.iter().map(|it| view(cx, it)).collect::<Result<_>>()?;
    Ok(info)
}

/// Null if the network or one of the subnets has gone since the agent looked.
fn create_dhcp_port(cx: &Context, call: &CreateDhcpPort) -> Result<Option<Value>> {
    let mut attributes = attributes(&call.port, &call.host)?;
    attributes.insert("device_owner".into(), Port::DHCP.into());
    let text = |name: &str| attributes.get(name).and_then(Value::as_str).unwrap_or_default();
    let Some(network) = cx.lock::<Network>(text("network_id"))? else { return Ok(None) };
    if names_other_subnets(&attributes, &network) {
        return Ok(None);
    }
    // An agent that got no answer asks again.
    let own = cx.find(Port::BY_DEVICE_ID, text("device_id"))?;
    match own.iter().find(|port| port.network_id == network.id && port.binding().host == call.host) {
        Some(port) if is_device_of(text("device_id"), network.id, &call.host) => view(cx, port),
        _ => view(cx, &rest::create::<Port>(cx, &attributes.into())?),
    }
    .map(Some)
}

/// Null if the port is gone, another agent's, or reserved on a segment that the host does not reach.
fn update_dhcp_port(cx: &Context, call: &UpdateDhcpPort) -> Result<Option<Value>> {
    let Some(network) = cx.get::<Port>(call.port_id)?.map(|port| port.network_id) else { return Ok(None) };
    let Some(network) = cx.lock_shared::<Network>(network)? else { return Ok(None) };
    let Some(port) = cx.lock::<Port>(call.port_id)? else { return Ok(None) };
    if port.device_id != RESERVED && !is_device_of(&port.device_id, network.id, &call.host) {
        return Ok(None);
    }
    require_scheduled(cx, network.id, &call.host)?;
    let reached = routed::segments_on(cx, &network, &call.host)?;
    if routed::segment_of(cx, &port)?.is_some_and(|segment| !reached.contains(&segment)) {
        return Ok(None);
    }
    let mut attributes = attributes(&call.port, &call.host)?;
    attributes.remove("network_id");
    if names_other_subnets(&attributes, &network) {
        return Ok(None);
    }
    view(cx, &rest::update::<Port>(cx, port.id, &attributes.into())?).map(Some)
}

fn attributes(body: &PortBody, host: &str) -> Result<Object> {
    let mut attributes = body.port.as_object().cloned().ok_or_else(|| Error::invalid("port must be a dictionary"))?;
    attributes.insert("binding:host_id".into(), host.into());
    Ok(attributes)
}

fn names_other_subnets(attributes: &Object, network: &Network) -> bool {
    let fixed_ips = attributes.get("fixed_ips").and_then(Value::as_array).into_iter().flatten();
    let mut named = fixed_ips.filter_map(|ip| ip["subnet_id"].as_str()?.parse().ok());
    named.any(|subnet| !network.subnets.contains(&subnet))
}

fn require_scheduled(cx: &Context, network: NetworkId, host: &str) -> Result<()> {
    let scheduled = scheduling::serves(cx, Agent::id_of(DHCP_AGENT, host), network.0)?;
    if scheduled { Ok(()) } else { Err(rest::not_found::<Network>(network)) }
}

fn release_dhcp_port(cx: &Context, call: &ReleaseDhcpPort) -> Result<()> {
    for found in cx.find(Port::BY_DEVICE_ID, &call.device_id)? {
        if cx
            .lock::<Port>(found.id)?
            .is_some_and(|it| it.network_id == call.network_id && it.device_id == call.device_id)
        {
            rest::delete::<Port>(cx, found.id)?;
        }
    }
    Ok(())
}

fn dhcp_ready_on_ports(cx: &Context, call: &DhcpReadyOnPorts) -> Result<()> {
    let ports = cx.get_many::<Port>(&call.port_ids)?;
    let blocked = Vec::from_iter(ports.iter().filter(|port| port.blocks.dhcp).map(|port| port.id));
    cx.lock_many::<Port>(&blocked)?;
    blocked.into_iter().try_for_each(|port| blocks::dhcp_ready(cx, port))
}

/// Whether that is the agent's own `device_id`. On a routed network, stock agents append the segmentation id.
fn is_device_of(port_device: &str, network: NetworkId, host: &str) -> bool {
    port_device.strip_prefix(&device_id(network, host)).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}
