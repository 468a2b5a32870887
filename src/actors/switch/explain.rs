//! The OVS agent's answer to `isospin explain`: how far a port has come.

use std::fmt::Display;

use isospin_model::PortId;

use super::{Switch, bridge::Progress, network::Readiness, port, roster::DeviceState, takeover};
use crate::{
    actors::cache::{DeviceStatus, HostPort, Lookup, PARTIAL, ReportState},
    msgs::{inspect::Step, objects::Placement},
};

/// The steps that the port has passed, and then the one that it has not, if any.
pub(crate) fn steps(switch: &Switch, id: PortId) -> Vec<Step> {
    let mut steps = Vec::new();
    let awaited = walk(switch, id, &mut steps).err();
    steps.extend(awaited);
    steps
}

fn walk(switch: &Switch, id: PortId, steps: &mut Vec<Step>) -> Result<(), Step> {
    let bridge = switch.integration.name();
    if let Some(outage) = switch.outage() {
        return Err(Step::awaited("plugged", outage));
    }
    let plugged = switch.roster.get(id).and_then(|port| Some((port.clone(), port.device.borrow().clone()?)));
    let (port, device) = plugged.ok_or_else(|| {
        Step::awaited("plugged", format!("no device: no interface on {bridge} has this iface-id and an attached-mac"))
    })?;
    let (times, name) = (&port.times, &device.name);
    let holder = device.ancillary.as_deref().unwrap_or(bridge);
    steps.push(Step::done("plugged", times.plugged.get(), format!("{name} on {holder}")));
    steps.push(match &device.state {
        DeviceState::Open(number) => Step::done("opened", times.opened.get(), format!("OpenFlow port {number}")),
        DeviceState::Unnumbered => return Err(Step::awaited("opened", format!("ovs-vswitchd has not opened {name}"))),
        DeviceState::Broken(error) => return Err(Step::awaited("opened", format!("no device {name}: {error}"))),
    });

    let silence = || switch.cache.server_trouble().unwrap_or_else(|| "the server has not answered yet".to_owned());
    let (known, source) = match switch.cache.port(id) {
        Lookup::Confirmed(known) => (known, "the server"),
        Lookup::Remembered(known) => (known, "the copy on disk"),
        Lookup::Pending => return Err(Step::awaited("described", silence())),
        Lookup::Absent => return Err(Step::awaited("described", "the server has no port with this id")),
    };
    let described = format!("revision {} from {source}, on network {}", known.port.revision, known.port.network_id);
    steps.push(Step::done("described", times.resolved.get(), described));

    if device.ancillary.is_none() {
        steps.push(bound(switch, &known)?);
        let awaited = || port.awaited.borrow().as_ref().map_or("see `isospin tree`".to_owned(), waiting_for);
        let network =
            port.network().filter(|_| times.wired.get().is_some()).ok_or_else(|| {
                match takeover::awaited(switch).filter(|_| *switch.integration.progress.borrow() == Progress::Holding) {
                    Some(what) => Step::awaited("flows", format!("an earlier agent's stay, {}", waiting_for(&what))),
                    None => Step::awaited("flows", awaited()),
                }
            })?;
        let mut remarks: String = port.remarks.borrow().iter().map(|remark| format!("; {remark}")).collect();
        remarks.extend(switch.cache.partial_groups(id).iter().map(|id| format!("; security group {id}: {PARTIAL}")));
        let detail = format!("confirmed, in local VLAN {}{remarks}", network.vlan);
        steps.push(Step::done("flows", times.wired.get(), detail));
        steps.push(match &*network.readiness.borrow() {
            Readiness::Ready => Step::done("network", times.connected.get(), "its flows are confirmed"),
            Readiness::Waiting(what) => return Err(Step::awaited("network", waiting_for(what))),
        });
    }

    if matches!(known.placement, Placement::Leaving(_)) {
        steps.push(Step::done("reported", None, "left to the host that the guest is moving to"));
        return Ok(());
    }
    steps.push(match switch.cache.report_state(id) {
        ReportState::Acknowledged { status: DeviceStatus::Up, at } => Step::done("reported", Some(at), "up"),
        ReportState::Waiting { trouble: Some(trouble), .. } => return Err(Step::awaited("reported", trouble)),
        _ => return Err(Step::awaited("reported", silence())),
    });
    steps.push(active(switch, &known)?);
    Ok(())
}

fn bound(switch: &Switch, known: &HostPort) -> Result<Step, Step> {
    let host = &switch.settings.common.host;
    let cause = match (port::segment(known), &known.placement) {
        (Some(segment), _) if known.port.admin_state_up => {
            let copy = match &known.placement {
                _ if known.port.is_distributed() => ", as this host's copy of a distributed router's port".to_owned(),
                Placement::Elsewhere(active) => format!(", standing by for {active}"),
                _ => String::new(),
            };
            return Ok(Step::done("bound", None, format!("{segment}{copy}")));
        }
        (Some(_), _) => return Err(Step::awaited("enabled", "the port's admin_state_up is false")),
        (None, Placement::Elsewhere(other)) => format!("the port is bound to {other}, and this is {host}"),
        (None, Placement::Failed) => {
            "binding failed: the server found no segment that this agent's bridge_mappings or tunnel_types reach"
                .to_owned()
        }
        (None, _) => format!("the port is unbound; set its binding:host_id to {host}"),
    };
    Err(Step::awaited("bound", cause))
}

fn active(switch: &Switch, known: &HostPort) -> Result<Step, Step> {
    let status = &known.port.status;
    if status == "ACTIVE" {
        return Ok(Step::done(Step::ACTIVE, None, "the server says ACTIVE"));
    }
    let cause = match (switch.cache.server_trouble(), &known.placement) {
        (Some(trouble), _) => trouble,
        (None, Placement::Arriving(_)) => "this host's binding has not been activated".to_owned(),
        (None, _) => "it has this agent's report, so it still waits for the network's DHCP agent".to_owned(),
    };
    Err(Step::awaited(Step::ACTIVE, format!("the server says {status}: {cause}")))
}

fn waiting_for(what: impl Display) -> String {
    format!("waiting for {what}")
}
