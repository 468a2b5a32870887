//! The OVS agent's answer to `isospin verify`: how the cache differs from the server, and the switch from the cache.

use anyhow::{Result, anyhow};
use isospin_ovs::{Ovsdb, Replica};

use super::{
    Switch,
    bridge::{Bridge, Link, Progress, plan},
    extensions::distributed,
    network::Readiness,
    port,
    roster::{self, DeviceState},
    takeover,
};
use crate::{
    actors::cache::Lookup,
    msgs::inspect::Difference,
    plan::{flows::LocalVlan, wiring},
};

/// A bridge that lost all its flows would otherwise fill the screen.
const MOST_PER_BRIDGE: usize = 20;

pub(crate) async fn differences(switch: &Switch) -> Result<Vec<Difference>> {
    let ovsdb = switch.running.borrow().clone().ok_or_else(|| anyhow!("{}", switch.outage().unwrap_or_default()))?;
    let mut found = switch.cache.differences().await;
    for bridge in switch.bridges() {
        let problems = of_bridge(switch, &ovsdb, bridge).await?;
        let object = format!("bridge {}", bridge.name());
        found.extend(problems.iter().take(MOST_PER_BRIDGE).map(|problem| Difference::new(&object, problem)));
        if problems.len() > MOST_PER_BRIDGE {
            found.push(Difference::new(&object, format!("and {} more", problems.len() - MOST_PER_BRIDGE)));
        }
    }
    if switch.settings.agent.enable_distributed_routing && switch.cache.dvr_mac().known().is_none() {
        found.push(Difference::new("distributed routing", format!("waiting for {}", distributed::AWAITED)));
    }
    found.extend(of_tunnels(switch, &ovsdb));
    for network in switch.networks.all() {
        if let Readiness::Waiting(what) = &*network.readiness.borrow() {
            found.push(Difference::new(format!("network {}", network.id), format!("waiting for {what}")));
        }
    }
    found.extend(of_ports(switch, &ovsdb));
    found.extend(ovsdb.read(|replica| strangers(switch, replica)));
    Ok(found)
}

async fn of_bridge(switch: &Switch, ovsdb: &Ovsdb, bridge: &Bridge) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if let Link::Down(what) = &*bridge.link.borrow() {
        problems.push(format!("waiting for {what}"));
    }
    if !plan(ovsdb, |replica, change| bridge.setup.mend(replica, change)).is_empty() {
        problems.push("its row in OVSDB is not as configured".to_owned());
    }
    let progress = *bridge.progress.borrow();
    match (progress, bridge.connection()) {
        (Progress::Committed(_), Some(openflow)) => problems.extend(bridge.drift(&openflow).await?),
        (Progress::Holding, _) => {
            let what = takeover::awaited(switch).unwrap_or_default();
            problems.push(format!("it has an earlier agent's flows, while the take-over waits for {what}"));
        }
        _ if problems.is_empty() => problems.push("its actor is not connected; see `isospin tree`".to_owned()),
        _ => {}
    }
    Ok(problems)
}

fn of_tunnels(switch: &Switch, ovsdb: &Ovsdb) -> Vec<Difference> {
    let Some(mesh) = &switch.mesh else { return Vec::new() };
    let mut found = Vec::new();
    for endpoint in mesh.tunnels.keys() {
        let in_order = plan(ovsdb, |replica, change| mesh.setup.mend(replica, endpoint, change)).is_empty();
        let problem = match mesh.ports.borrow().get(&endpoint) {
            Some(Ok(_)) if in_order => {
                match ovsdb.read(|replica| mesh.setup.silence(mesh.setup.find(replica, endpoint)?)) {
                    Some(what) => format!("waiting for {what}"),
                    None => continue,
                }
            }
            Some(Err(error)) => error.clone(),
            _ => "its port is missing or has other options".to_owned(),
        };
        found.push(Difference::new(format!("{} tunnel to {}", endpoint.0, endpoint.1), problem));
    }
    if switch.takeover.is_complete() {
        ovsdb.read(|replica| {
            let stale = mesh.stale(replica).into_iter();
            found.extend(stale.map(|tunnel| Difference::new(format!("tunnel {}", tunnel.name), "nothing needs it")));
        });
    }
    found
}

fn of_ports(switch: &Switch, ovsdb: &Ovsdb) -> Vec<Difference> {
    let problem = |id| {
        let port = switch.roster.get(id)?;
        let device = port.device.borrow().clone().filter(|device| device.ancillary.is_none())?;
        let known = match switch.cache.port(id) {
            Lookup::Pending => return Some("the server has not described it".to_owned()),
            lookup => lookup.known(),
        };
        let live = known.is_some_and(|known| known.port.admin_state_up && port::segment(&known).is_some());
        let tagged_as_wanted = plan(ovsdb, |_, change| match port.network() {
            Some(network) => wiring::bind(&device.row, network.vlan, network.id, &network.segment, change),
            None if matches!(device.state, DeviceState::Open(_)) => wiring::bury(&device.row, change),
            None => {}
        });
        if let Some(set) = switch.extensions.firewall.remotes.awaited_by(id) {
            Some(format!("the server has yet to list group {set}, which has only the addresses found on the switch"))
        } else if live && port.times.wired.get().is_none() {
            let awaited = port.awaited.borrow();
            Some(format!("it has no flows, waiting for {}", awaited.as_deref().unwrap_or("its actor")))
        } else {
            (!tagged_as_wanted.is_empty()).then(|| format!("{} has the wrong tag", device.name))
        }
    };
    let ids = switch.roster.listed().unwrap_or_default().into_iter();
    ids.filter_map(|id| Some(Difference::new(format!("port {id}"), problem(id)?))).collect()
}

/// Ports that somebody has put into a VLAN of the integration bridge by hand.
pub(super) fn strangers(switch: &Switch, replica: &Replica) -> Vec<Difference> {
    let ports = replica.bridges.named(switch.integration.name()).into_iter().flat_map(|row| replica.ports_of(row));
    let tagged = ports.filter(|port| port.tag.and_then(LocalVlan::new).is_some());
    let foreign = tagged.filter(|port| replica.interfaces_of(port).all(|device| roster::port_id(device).is_none()));
    let problem = "it is tagged, but its iface-id names no Neutron port, so it gets no traffic";
    foreign.map(|port| Difference::new(format!("interface {}", port.name), problem)).collect()
}
