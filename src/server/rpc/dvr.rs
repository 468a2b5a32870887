//! Agents' calls about distributed routers.

use isospin_model::Mac;
use isospin_store::{Document, Index};
use serde_json::{Value, json};

use super::{l3::describe_port, resources::view};
use crate::{
    msgs::{
        Target,
        dvr::{
            DvrMac, DvrMacAddressUpdate, GetDvrMacAddressByHost, GetDvrMacAddressList, GetPortsOnHostBySubnet,
            GetSubnetForDvr,
        },
        l3::{DeleteAgentGatewayPort, GetAgentGatewayPort, GetPortsBySubnet},
        topics,
    },
    server::{
        Context, Result,
        agents::{self, Agent},
        ipam,
        l3::{agent_gateways, neighbours, outposts},
        notify,
        records::{Port, Subnet, address_number},
    },
};

/// Held while the MACs change, so that the last list that agents get is the true one.
const MACS_LOCK: &str = "dvr-macs";

impl Document for DvrMac {
    const KIND: &'static str = "dvr_mac";

    fn id(&self) -> String {
        self.host.clone()
    }

    fn index(&self, index: &mut Index) {
        index.claim(Self::KIND, self.mac_address);
    }
}

pub(crate) fn get_dvr_mac_address_by_host(cx: &Context, call: &GetDvrMacAddressByHost) -> Result<DvrMac> {
    agents::check_name("host", &call.host)?;
    cx.lock_name(MACS_LOCK)?;
    if let Some(known) = cx.get(&call.host)? {
        return Ok(known);
    }
    let is_free = |mac: Mac| Ok(cx.holder(DvrMac::KIND, mac)?.is_none() && cx.count::<Port>("mac_address", mac)? == 0);
    let mac_address = ipam::mac_under(cx.settings.server.dvr_base_mac, "dvr_base_mac", is_free)?;
    let made = DvrMac { host: call.host.clone(), mac_address };
    cx.insert(&made)?;
    announce_macs(cx).map(|()| made)
}

pub(crate) fn get_dvr_mac_address_list(cx: &Context, _: &GetDvrMacAddressList) -> Result<Vec<DvrMac>> {
    Ok(cx.all()?)
}

/// Any change to them is announced after this transaction's messages.
pub(crate) fn present_macs(cx: &Context) -> Result<DvrMacAddressUpdate> {
    cx.lock_name(MACS_LOCK)?;
    Ok(DvrMacAddressUpdate { dvr_macs: cx.all()? })
}

fn announce_macs(cx: &Context) -> Result<()> {
    notify::cast(cx, Target::fanout(topics::DVR_UPDATE), &present_macs(cx)?)
}

/// Withdraws a host's MAC when its last agent has been deleted.
pub(crate) fn release_mac(cx: &Context, host: &str) -> Result<()> {
    cx.lock_name(MACS_LOCK)?;
    match cx.get::<DvrMac>(host)? {
        Some(mac) if cx.count::<Agent>("host", host)? == 0 => {
            cx.delete(&mac)?;
            announce_macs(cx)
        }
        _ => Ok(()),
    }
}

pub(crate) fn get_ports_on_host_by_subnet(cx: &Context, call: &GetPortsOnHostBySubnet) -> Result<Vec<Value>> {
    let ports = cx.find::<Port>("binding:host_id", &call.host)?;
    let on_subnet = ports.iter().filter(|port| port.fixed_ips.iter().any(|ip| ip.subnet_id == call.subnet));
    on_subnet.filter(|port| outposts::is_served(cx, port)).map(|port| view(cx, port)).collect()
}

pub(crate) fn get_subnet_for_dvr(cx: &Context, call: &GetSubnetForDvr) -> Result<Value> {
    let named = call.fixed_ips.iter().flatten().next();
    let Some(subnet) = cx.get::<Subnet>(named.map_or(call.subnet, |ip| ip.subnet_id))? else { return Ok(json!({})) };
    let Some(address) = named.map(|ip| ip.ip_address).or(subnet.gateway_ip) else { return Ok(json!({})) };
    let holder = cx.holder(Port::address_space(subnet.id), address_number(address))?;
    let Some(port) = cx.get_many::<Port>(holder)?.pop() else { return Ok(json!({})) };
    let mut described = view(cx, &subnet)?;
    described["gateway_mac"] = json!(port.mac_address);
    Ok(described)
}

pub(crate) fn get_ports_by_subnet(cx: &Context, call: &GetPortsBySubnet) -> Result<Vec<Value>> {
    let ports = cx.find::<Port>("subnet_id", call.subnet_id)?;
    let describe = |port: &Port| {
        let mut described = view(cx, port)?;
        if !port.admin_state_up {
            described["allowed_address_pairs"] = json!([]);
        }
        Ok(described)
    };
    ports.iter().filter(|port| neighbours::is_neighbour(port)).map(describe).collect()
}

pub(crate) fn get_agent_gateway_port(cx: &Context, call: &GetAgentGatewayPort) -> Result<Value> {
    agent_gateways::get_or_create(cx, &call.host, call.network_id)?.map_or(Ok(Value::Null), |it| describe_port(cx, &it))
}

pub(crate) fn delete_agent_gateway_port(cx: &Context, call: &DeleteAgentGatewayPort) -> Result<()> {
    agent_gateways::delete(cx, &call.host, call.network_id)
}
