//! The OVS agent's answer to `isospin verify`: how the cache differs from the server, and the switch from the cache.

use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::Ovsdb;

use super::inspector::{self, Inspector};
use crate::{
    actors::{
        cache::audit,
        switch::{
            bridges::BridgeAddress,
            extensions::{distributed, fdb},
            port, rows, trunks, tunnel_manager,
        },
    },
    msgs::{
        actors::{
            bridge::{FollowLink, FollowProgress, Link, Progress, VerifyFlows},
            cache::{ReadDvrMac, ReadPort},
            networks::{ListNetworks, NetworkOf, Readiness},
            ports::{DeviceState, FindPort, ListPorts},
            takeover::InspectTakeover,
            tunnels::{FollowTunnels, ListTunnels},
        },
        inspect::Difference,
    },
    plan::{cache::Lookup, qos::queues, wiring},
};

/// A bridge that lost all its flows would otherwise fill the screen.
const MOST_PER_BRIDGE: usize = 20;

pub(crate) async fn differences(agent: &Inspector) -> Result<Vec<Difference>> {
    let ovsdb = agent.session().await?.ovsdb.clone();
    let mut found = audit::differences(&agent.cache, &agent.fetcher).await?;
    for bridge in agent.bridges.iter() {
        let problems = of_bridge(agent, &ovsdb, bridge).await?;
        let object = format!("bridge {}", bridge.spec.name());
        found.extend(problems.iter().take(MOST_PER_BRIDGE).map(|problem| Difference::new(&object, problem)));
        if problems.len() > MOST_PER_BRIDGE {
            found.push(Difference::new(&object, format!("and {} more", problems.len() - MOST_PER_BRIDGE)));
        }
    }
    if agent.settings.agent.enable_distributed_routing && agent.cache.send(ReadDvrMac).await?.value.known().is_none() {
        found.push(Difference::new("distributed routing", format!("waiting for {}", distributed::AWAITED)));
    }
    found.extend(of_tunnels(agent, &ovsdb).await?);
    for network in agent.vlans.send(ListNetworks).await? {
        if let Readiness::Waiting(what) = &*network.readiness.borrow() {
            found.push(Difference::new(format!("network {}", network.id), format!("waiting for {what}")));
        }
    }
    for id in agent.ports.send(ListPorts).await? {
        found.extend(of_port(agent, &ovsdb, id).await?.map(|problem| Difference::new(format!("port {id}"), problem)));
    }
    if let Some(table) = &agent.fdb {
        found.extend(fdb::differences(&agent.settings, table).await?);
    }
    if let Some(log) = &agent.log {
        found.extend(log.differences().await);
    }
    found.extend(of_local_ips(agent).await?);
    found.extend(of_queues(agent, &ovsdb));
    let of_trunks = trunks::inspect::problems(&agent.settings, &ovsdb, agent.fetcher.heartbeat.bus()).await;
    found.extend(of_trunks.iter().map(trunks::inspect::Problem::difference));
    found.extend(ovsdb.read(|replica| rows::strangers(replica, agent.bridges.integration.spec.name())));
    Ok(found)
}

async fn of_bridge(agent: &Inspector, ovsdb: &Ovsdb, bridge: &BridgeAddress) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if let Link::Down(what) = &*bridge.address.send(FollowLink).await?.borrow() {
        problems.push(format!("waiting for {what}"));
    }
    if !rows::plan(ovsdb, |replica, change| bridge.spec.setup.reconcile(replica, change)).is_empty() {
        problems.push("its row in OVSDB is not as configured".to_owned());
    }
    let progress = *bridge.address.send(FollowProgress).await?.borrow();
    match progress {
        Progress::Committed(_) => problems.extend(bridge.address.send(VerifyFlows).await??),
        Progress::Holding => {
            let what = agent.takeover.send(InspectTakeover).await?.unwrap_or_default();
            problems.push(format!("it has an earlier agent's flows, while the take-over waits for {what}"));
        }
        Progress::Starting | Progress::Away if problems.is_empty() => {
            problems.push("its actor is not connected; see `isospin tree`".to_owned());
        }
        Progress::Starting | Progress::Away => {}
    }
    Ok(problems)
}

async fn of_tunnels(agent: &Inspector, ovsdb: &Ovsdb) -> Result<Vec<Difference>> {
    let Some((manager, setup)) = &agent.tunnels else { return Ok(Vec::new()) };
    let is_taken_over = agent.takeover.send(InspectTakeover).await?.is_none();
    let (ports, needed) = (manager.send(FollowTunnels).await?, manager.send(ListTunnels).await?);
    let mut found = Vec::new();
    for &endpoint @ (kind, remote) in &needed {
        let in_order = rows::plan(ovsdb, |replica, change| setup.reconcile(replica, endpoint, change)).is_empty();
        let problem = match ports.borrow().get(&endpoint) {
            Some(Ok(_)) if in_order => match ovsdb.read(|replica| setup.silence(setup.find(replica, endpoint)?)) {
                Some(what) => format!("waiting for {what}"),
                None => continue,
            },
            Some(Err(error)) => error.clone(),
            _ => "its port is missing or has other options".to_owned(),
        };
        found.push(Difference::new(format!("{kind} tunnel to {remote}"), problem));
    }
    if is_taken_over {
        ovsdb.read(|replica| {
            let stale = tunnel_manager::stale(replica, setup, &needed);
            found.extend(stale.map(|tunnel| Difference::new(format!("tunnel {}", tunnel.name), "nothing needs it")));
        });
    }
    Ok(found)
}

fn of_queues(agent: &Inspector, ovsdb: &Ovsdb) -> Vec<Difference> {
    let bridges = Vec::from_iter(agent.settings.ovs.bridge_mappings.values().cloned());
    let uplinks = ovsdb.read(|replica| queues::uplinks_without_queues(replica, &bridges));
    let problem = "it keeps no minimum bandwidth, for its QoS row is not the agent's";
    uplinks.iter().map(|name| Difference::new(format!("uplink {name}"), problem)).collect()
}

async fn of_local_ips(agent: &Inspector) -> Result<Vec<Difference>> {
    let Some(local_ips) = &agent.local_ips else { return Ok(Vec::new()) };
    let ports = agent.ports.send(ListPorts).await?;
    let mut found = local_ips.associations.differences(&agent.fetcher.heartbeat, &ports).await;
    for id in ports {
        let Some(known) = agent.cache.send(ReadPort(id)).await?.value.known() else { continue };
        let problems = local_ips.problems(&known.port);
        found.extend(problems.into_iter().map(|problem| Difference::new(format!("port {id}"), problem)));
    }
    Ok(found)
}

async fn of_port(agent: &Inspector, ovsdb: &Ovsdb, id: PortId) -> Result<Option<String>> {
    let Some(found) = agent.ports.send(FindPort(id)).await? else { return Ok(None) };
    let device = &found.plugged.device;
    if device.ancillary.is_some() {
        return Ok(None);
    }
    let known = match agent.cache.send(ReadPort(id)).await?.value {
        Lookup::Pending => return Ok(Some("the server has not described it".to_owned())),
        lookup => lookup.known(),
    };
    let is_live = known.is_some_and(|known| known.port.admin_state_up && port::segment(&known, &device.name).is_some());
    let (progress, network) = (inspector::progress(&found).await, agent.vlans.send(NetworkOf(id)).await?);
    let retagging = rows::plan(ovsdb, |_, change| match network {
        Some(network) => wiring::bind(&device.row, network.vlan, network.id, &network.segment, change),
        None if matches!(device.state, DeviceState::Open(_)) => wiring::set_dead_vlan(&device.row, change),
        None => {}
    });
    Ok(if let Some(set) = progress.unlisted {
        Some(format!("the server has yet to list group {set}, which has only the addresses found on the switch"))
    } else if is_live && progress.wired.is_none() {
        Some(format!("it has no flows, waiting for {}", progress.awaited.as_deref().unwrap_or("its actor")))
    } else {
        (!retagging.is_empty()).then(|| format!("{} has the wrong tag", device.name))
    })
}
