//! The OVS agent's answer to `isospin explain`: how far a port has come.

use std::fmt::Display;

use anyhow::Result;
use isospin_model::PortId;

use super::inspector::{self, Inspector};
use crate::{
    actors::{
        cache::audit::PARTIAL,
        switch::{port, trunks},
    },
    msgs::{
        actors::{
            bridge::{FollowProgress, Progress},
            cache::{CachedPort, InspectCachedPort},
            networks::{LocalNetwork, NetworkOf, Readiness},
            ports::{DeviceState, FindPort, PluggedPort, PortProgress},
            takeover::InspectTakeover,
        },
        inspect::Step,
        objects::Placement,
    },
    plan::cache::{DeviceStatus, HostPort, Lookup, ReportState},
    settings::Settings,
};

/// What the actors know of a port that is plugged in.
struct Facts {
    plugged: PluggedPort,
    /// How the guest is reached, if through a trunk's bridge.
    trunk: Option<String>,
    progress: PortProgress,
    cached: CachedPort,
    network: Option<LocalNetwork>,
    /// What the take-over waits for, while the integration bridge keeps an earlier agent's flows.
    takeover: Option<String>,
}

/// The steps that the port has passed, and then the one that it has not, if any.
pub(crate) async fn steps(agent: &Inspector, id: PortId) -> Result<Vec<Step>> {
    let ovsdb = match agent.session().await {
        Ok(session) => session.ovsdb.clone(),
        Err(outage) => return Ok(vec![Step::awaited("plugged", outage)]),
    };
    let Some(found) = agent.ports.send(FindPort(id)).await? else {
        let of_trunks = trunks::inspect::problems(&agent.settings, &ovsdb, agent.fetcher.heartbeat.bus()).await;
        if let Some(problem) = of_trunks.iter().find(|problem| problem.port == Some(id)) {
            return Ok(vec![Step::awaited("plugged", problem.cause())]);
        }
        let bridge = agent.bridges.integration.spec.name();
        let why = format!("no device: no interface on {bridge} has this iface-id and an attached-mac");
        return Ok(vec![Step::awaited("plugged", why)]);
    };
    let is_holding = *agent.bridges.integration.address.send(FollowProgress).await?.borrow() == Progress::Holding;
    let mut facts = Facts {
        progress: inspector::progress(&found).await,
        trunk: ovsdb.read(|replica| trunks::inspect::way_to_guest(replica, &found.plugged.device.name)),
        plugged: found.plugged,
        cached: agent.cache.send(InspectCachedPort(id)).await?,
        network: agent.vlans.send(NetworkOf(id)).await?,
        takeover: agent.takeover.send(InspectTakeover).await?.filter(|_| is_holding),
    };
    if let Some(known) = facts.cached.port.clone().known() {
        if let Some(log) = &agent.log {
            facts.progress.remarks.extend(log.remarks(&known.port).await?);
        }
        if let Some(local_ips) = &agent.local_ips {
            facts.progress.remarks.extend(local_ips.remarks(&known));
        }
    }
    let mut steps = Vec::new();
    let awaited = walk(&agent.settings, facts, &mut steps).err();
    steps.extend(awaited);
    Ok(steps)
}

fn walk(settings: &Settings, facts: Facts, steps: &mut Vec<Step>) -> Result<(), Step> {
    let Facts { plugged: PluggedPort { device, plugged, opened, .. }, trunk, progress, cached, network, takeover } =
        facts;
    let (name, holder) = (&device.name, device.ancillary.as_ref().unwrap_or(&settings.ovs.integration_bridge));
    let beyond = trunk.map(|way| format!(", {way}")).unwrap_or_default();
    steps.push(Step::done("plugged", Some(plugged), format!("{name} on {holder}{beyond}")));
    steps.push(match &device.state {
        DeviceState::Open(number) => Step::done("opened", opened, format!("OpenFlow port {number}")),
        DeviceState::Unnumbered => return Err(Step::awaited("opened", format!("ovs-vswitchd has not opened {name}"))),
        DeviceState::Broken(error) => return Err(Step::awaited("opened", format!("no device {name}: {error}"))),
    });

    let silence = || cached.server_trouble.as_deref().unwrap_or("the server has not answered yet");
    let (known, source) = match cached.port {
        Lookup::Confirmed(known) => (known, "the server"),
        Lookup::Remembered(known) => (known, "the copy on disk"),
        Lookup::Pending => return Err(Step::awaited("described", silence())),
        Lookup::Absent => return Err(Step::awaited("described", "the server has no port with this id")),
    };
    let described = format!("revision {} from {source}, on network {}", known.port.revision, known.port.network_id);
    steps.push(Step::done("described", progress.resolved, described));

    if device.ancillary.is_none() {
        steps.push(bound(&settings.common.host, &known, name)?);
        let Some(network) = network.filter(|_| progress.wired.is_some()) else {
            let why = match (takeover, progress.awaited) {
                (Some(what), _) => format!("an earlier agent's stay, {}", waiting_for(what)),
                (None, Some(what)) => waiting_for(what),
                (None, None) => "see `isospin tree`".to_owned(),
            };
            return Err(Step::awaited("flows", why));
        };
        let mut remarks: String = progress.remarks.iter().map(|remark| format!("; {remark}")).collect();
        remarks.extend(cached.partial_groups.iter().map(|id| format!("; security group {id}: {PARTIAL}")));
        steps.push(Step::done("flows", progress.wired, format!("confirmed, in local VLAN {}{remarks}", network.vlan)));
        steps.push(match &*network.readiness.borrow() {
            Readiness::Ready => Step::done("network", progress.connected, "its flows are confirmed"),
            Readiness::Waiting(what) => return Err(Step::awaited("network", waiting_for(what))),
        });
    }

    if matches!(known.placement, Placement::Leaving(_)) {
        steps.push(Step::done("reported", None, "left to the host that the guest is moving to"));
        return Ok(());
    }
    steps.push(match cached.report {
        ReportState::Acknowledged { status: DeviceStatus::Up, at } => Step::done("reported", Some(at), "up"),
        ReportState::Waiting { trouble: Some(trouble), .. } => return Err(Step::awaited("reported", trouble)),
        _ => return Err(Step::awaited("reported", silence())),
    });
    steps.push(active(cached.server_trouble, &known)?);
    Ok(())
}

fn bound(host: &str, known: &HostPort, device: &str) -> Result<Step, Step> {
    let cause = match (port::segment(known, device), &known.placement) {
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

fn active(server_trouble: Option<String>, known: &HostPort) -> Result<Step, Step> {
    let status = &known.port.status;
    if status == "ACTIVE" {
        return Ok(Step::done(Step::ACTIVE, None, "the server says ACTIVE"));
    }
    let cause = match (server_trouble, &known.placement) {
        (Some(trouble), _) => trouble,
        (None, Placement::Arriving(_)) => "this host's binding has not been activated".to_owned(),
        (None, _) => "it has this agent's report, so it still waits for the network's DHCP agent".to_owned(),
    };
    Err(Step::awaited(Step::ACTIVE, format!("the server says {status}: {cause}")))
}

fn waiting_for(what: impl Display) -> String {
    format!("waiting for {what}")
}
