//! Agents' calls about distributed routers.

use serde_json::{Value, json};

use super::{agent_gateways, dvr_macs, host_bindings, neighbours, rpc::describe_port};
use crate::{
    api::Result,
    msgs::{
        dvr::{GetPortsOnHostBySubnet, GetSubnetForDvr},
        l3::{DeleteAgentGatewayPort, GetAgentGatewayPort, GetPortsBySubnet},
    },
    server::{
        framework::{
            Context,
            rpc::{Topic, view},
        },
        records::{Port, Subnet, address_number},
    },
};

/// What OVS agents ask, on `q-plugin`.
pub(super) fn add_l2_methods(topic: Topic) -> Topic {
    topic
        .write(dvr_macs::get_dvr_mac_address_by_host)
        .read(dvr_macs::get_dvr_mac_address_list)
        .read(get_ports_on_host_by_subnet)
        .read(get_subnet_for_dvr)
}

/// What L3 agents ask.
pub(super) fn add_l3_methods(topic: Topic) -> Topic {
    topic.read(get_ports_by_subnet).write(get_agent_gateway_port).write(delete_agent_gateway_port)
}

fn get_ports_on_host_by_subnet(cx: &Context, call: &GetPortsOnHostBySubnet) -> Result<Vec<Value>> {
    let ports = cx.find(Port::BY_HOST, &call.host)?;
    let on_subnet = ports.iter().filter(|port| port.fixed_ips.iter().any(|ip| ip.subnet_id == call.subnet));
    on_subnet.filter(|port| host_bindings::is_served(cx, port)).map(|port| view(cx, port)).collect()
}

fn get_subnet_for_dvr(cx: &Context, call: &GetSubnetForDvr) -> Result<Value> {
    let named = call.fixed_ips.iter().flatten().next();
    let Some(subnet) = cx.get::<Subnet>(named.map_or(call.subnet, |ip| ip.subnet_id))? else { return Ok(json!({})) };
    let Some(address) = named.map(|ip| ip.ip_address).or(subnet.gateway_ip) else { return Ok(json!({})) };
    let holder = cx.holder(&Port::address_space(subnet.id), address_number(address))?;
    let Some(port) = cx.get_many::<Port>(holder)?.pop() else { return Ok(json!({})) };
    let mut described = view(cx, &subnet)?;
    described["gateway_mac"] = json!(port.mac_address);
    Ok(described)
}

fn get_ports_by_subnet(cx: &Context, call: &GetPortsBySubnet) -> Result<Vec<Value>> {
    let ports = cx.find(Port::BY_SUBNET_ID, call.subnet_id)?;
    let describe = |port: &Port| {
        let mut described = view(cx, port)?;
        if !port.admin_state_up {
            described["allowed_address_pairs"] = json!([]);
        }
        Ok(described)
    };
    ports.iter().filter(|port| neighbours::is_neighbour(port)).map(describe).collect()
}

fn get_agent_gateway_port(cx: &Context, call: &GetAgentGatewayPort) -> Result<Value> {
    agent_gateways::get_or_create(cx, &call.host, call.network_id)?.map_or(Ok(Value::Null), |it| describe_port(cx, &it))
}

fn delete_agent_gateway_port(cx: &Context, call: &DeleteAgentGatewayPort) -> Result<()> {
    agent_gateways::delete(cx, &call.host, call.network_id)
}
