//! The server's answer to `isospin explain`: whether a port is bound, and whose report it awaits.

use isospin_model::PortId;

use super::binder::agent_name;
use crate::{
    api::Result,
    msgs::{
        agent::{BAREMETAL_AGENT, NIC_SWITCH_AGENT},
        inspect::Step,
    },
    server::{
        framework::Context,
        plugins::agents::scheduling,
        records::{Agent, Binding, Network, Port, PortStatus},
    },
};

pub(crate) fn steps(cx: &Context, id: PortId) -> Result<Vec<Step>> {
    let Some(port) = cx.get::<Port>(id)? else { return Ok(Vec::new()) };
    let created =
        Step::done("created", Some(port.meta.created_at.into()), format_args!("on network {}", port.network_id));
    if port.is_distributed() {
        return Ok([created].into_iter().chain(copy_steps(&port)).collect());
    }
    let Some(segment) = port.binding().segment() else {
        return Ok(vec![created, Step::awaited("bound", why_unbound(cx, &port)?)]);
    };
    let bound = Step::done("bound", None, format_args!("on {} to {segment}", port.binding().host));
    let active = match port.status {
        PortStatus::Active => Step::done(Step::ACTIVE, None, "every agent has reported it"),
        _ => Step::awaited(Step::ACTIVE, why_inactive(cx, &port)?),
    };
    Ok(vec![created, bound, active])
}

/// A distributed router's interface is ACTIVE once any host has wired it.
fn copy_steps(port: &Port) -> Vec<Step> {
    let (wired, awaited): (Vec<&str>, Vec<&str>) = port
        .distributed_bindings
        .bound()
        .map(|(host, _)| host.as_str())
        .partition(|host| port.distributed_bindings.is_wired_on(host));
    if wired.is_empty() && awaited.is_empty() {
        return vec![Step::awaited("bound", "no host with a live OVS agent needs its distributed router")];
    }
    let bound = Step::done("bound", None, format_args!("on {}", [&wired[..], &awaited].concat().join(", ")));
    let active = match port.status {
        PortStatus::Active => Step::done(Step::ACTIVE, None, format_args!("reported by {}", wired.join(", "))),
        _ if !port.admin_state_up => Step::awaited(Step::ACTIVE, "the port's admin_state_up is false"),
        _ => Step::awaited(Step::ACTIVE, format!("it awaits the report of an OVS agent: {}", awaited.join(", "))),
    };
    vec![bound, active]
}

fn why_unbound(cx: &Context, port: &Port) -> Result<String> {
    let Binding { host, vnic_type, .. } = port.binding();
    if host.is_empty() {
        return Ok("the port is unbound; set its binding:host_id".to_owned());
    }
    let segments = cx.get::<Network>(port.network_id)?.map(|network| network.segments).unwrap_or_default();
    let agent_type = port.binding().agent_type();
    let name = agent_name(agent_type);
    let cause = match Agent::on(cx, agent_type, host)? {
        None => format!("no {name} has ever reported from {host}"),
        Some(agent) if !agent.is_alive(cx) => format!("the {name} on {}", health(cx, &agent)),
        Some(agent) if !segments.iter().any(|it| agent.reaches(&it.segment)) => {
            let segments: Vec<_> = segments.iter().map(|it| it.segment.to_string()).collect();
            let options = match agent_type {
                NIC_SWITCH_AGENT => "physical_device_mappings",
                BAREMETAL_AGENT => "node's ports",
                _ => "bridge_mappings and tunnel_types",
            };
            format!("the {options} on {host} do not reach {}", segments.join(" or "))
        }
        Some(_) if agent_type == BAREMETAL_AGENT => "only the driver baremetal binds it, to a flat segment".to_owned(),
        Some(_) => format!("none of mechanism_drivers plugs a port whose vnic_type is {vnic_type}"),
    };
    Ok(format!("binding failed: {cause}"))
}

fn why_inactive(cx: &Context, port: &Port) -> Result<String> {
    if !port.admin_state_up {
        return Ok("the port's admin_state_up is false".to_owned());
    }
    let (kind, agents) = if port.is_wired() && port.blocks.dhcp {
        ("DHCP agent", scheduling::agents(cx, port.network_id.0)?)
    } else {
        let binding = port.binding();
        (agent_name(binding.agent_type()), Agent::on(cx, binding.agent_type(), &binding.host)?.into_iter().collect())
    };
    let agents: Vec<_> = agents.iter().map(|agent| health(cx, agent)).collect();
    Ok(format!("it awaits the report of the {kind}: {}", agents.join(", ")))
}

fn health(cx: &Context, agent: &Agent) -> String {
    if agent.is_alive(cx) {
        return format!("{} is alive", agent.host);
    }
    format!("{} has been silent for {} s", agent.host, (cx.now - agent.heartbeat).num_seconds())
}
