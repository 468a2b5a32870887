//! Open vSwitch: its two daemons, and what the configuration asks of them.

use std::{net::UdpSocket, path::Path};

use anyhow::Context;
use isospin_ovs::{OpenVswitch, Replica, Timeouts, appctl};

use super::{
    deadline::{TIMEOUT, in_time},
    finding::Finding,
    multicast,
};
use crate::{
    actors::{
        ovsdb::OvsdbSession,
        switch::{sockets, suitability},
    },
    settings::{DatapathType, Role, Settings},
};

const TIMEOUTS: Timeouts = Timeouts { probe: TIMEOUT, request: TIMEOUT };
const START: &str = "install and start Open vSwitch (`apt install openvswitch-switch`)";

pub(super) async fn examine(settings: &Settings) -> Vec<Finding> {
    if ![Role::Ovs, Role::Dhcp, Role::L3].into_iter().any(|role| settings.has_role(role)) {
        return Vec::new();
    }
    let connect = async {
        let session = OvsdbSession::new(settings)?;
        let (ovsdb, endpoint) = session.reach().await?;
        anyhow::Ok((ovsdb, endpoint.to_string()))
    };
    let connected = in_time(connect).await;
    let answering = connected.as_ref().map(|(_, address)| address).map_err(|error| anyhow::anyhow!("{error:#}"));
    let mut findings =
        vec![Finding::of("ovsdb-server", answering, format!("{START}, run as root, or set [ovs] ovsdb_connection"))];
    findings.extend(vswitchd(settings).await);
    if let Ok((ovsdb, _)) = connected {
        findings.extend(ovsdb.read(|replica| features(settings, replica)));
    }
    if settings.has_role(Role::Ovs) {
        findings.extend(multicast::examine(settings, TIMEOUTS).await);
    }
    if let Some(address) = settings.ovs.local_ip.filter(|_| !settings.agent.tunnel_types.is_empty()) {
        let bound = UdpSocket::bind((address, 0)).with_context(|| format!("no device here has the address {address}"));
        findings.push(Finding::of(
            "local_ip",
            bound.map(|_| address),
            "give it to the uplink, or correct [ovs] local_ip",
        ));
    }
    findings
}

async fn vswitchd(settings: &Settings) -> Vec<Finding> {
    let (control, ovs) = (sockets::control(settings), &settings.ovs);
    let management = sockets::management(settings, &ovs.integration_bridge);
    let closed = |check, socket: &Path, effect: &str| {
        let detail = format!("this user cannot open {}, so {effect}", socket.display());
        // The other roles need only OVSDB.
        settings.has_role(Role::Ovs).then(|| Finding::failed(check, detail, sockets::HOW_TO_OPEN).at_worst_a_warning())
    };
    let mut findings = Vec::new();
    if sockets::is_closed(&control) {
        findings.extend(closed("ovs-vswitchd", &control, "`isospin trace` will not work"));
    } else {
        let version = in_time(appctl(&control, "version", &[], TIMEOUTS)).await;
        let version = version.map(|text| text.lines().next().unwrap_or_default().to_owned());
        findings.push(Finding::of("ovs-vswitchd", version, format!("{START}, or set [isospin] ovs_run_dir")));
    }
    if sockets::is_closed(&management) {
        let effect = format!(
            "the bridges' flows were not looked at, the agent will be their controller on port {}, \
             and a restart of ovs-vswitchd will interrupt traffic",
            ovs.of_listen_port
        );
        findings.extend(closed("openflow", &management, &effect));
    }
    findings
}

fn features(settings: &Settings, replica: &Replica) -> Vec<Finding> {
    let Some(switch) = replica.switch() else {
        return vec![Finding::failed("ovsdb-server", "its database is empty", "run `ovs-vsctl --no-wait init`")];
    };
    let mut findings = vec![datapath(settings, replica, switch)];
    if !settings.has_role(Role::Ovs) {
        return findings;
    }
    let suitable = suitability::check(settings, replica);
    findings.push(Finding::advised("take-over", suitable.map(|()| "nothing on this host stands in the way")));
    for kind in &settings.agent.tunnel_types {
        let offered =
            switch.iface_types.get(kind.as_str()).with_context(|| format!("the switch offers no {kind} ports"));
        findings.push(Finding::of("tunnels", offered, "start ovs-vswitchd, or remove it from [agent] tunnel_types"));
    }
    for (network, bridge) in &settings.ovs.bridge_mappings {
        let found = replica.bridges.named(bridge).map(|_| format!("{bridge} for {network}"));
        let found = found.with_context(|| format!("there is no bridge {bridge} for {network}"));
        findings.push(Finding::of(
            "bridge",
            found,
            format!("run `ovs-vsctl add-br {bridge}` and add the uplink to it"),
        ));
    }
    findings
}

fn datapath(settings: &Settings, replica: &Replica, switch: &OpenVswitch) -> Finding {
    let (wanted, bridge) = (settings.ovs.datapath_type, &settings.ovs.integration_bridge);
    let in_use = replica.bridges.named(bridge).map(|found| found.datapath_type.as_str());
    let in_use = in_use.map(|kind| if kind.is_empty() { "system" } else { kind });
    if let Some(other) = in_use.filter(|&kind| kind != wanted.to_string()) {
        let detail = format!("{bridge} uses {other}, but the configuration says {wanted}");
        Finding::failed("datapath", detail, format!("set [ovs] datapath_type = {other}")).at_worst_a_warning()
    } else if wanted == DatapathType::System && !Path::new("/sys/module/openvswitch").exists() {
        let fix = "run `modprobe openvswitch`, or set [ovs] datapath_type = netdev";
        Finding::failed("datapath", "the kernel's openvswitch module is not loaded", fix)
    } else {
        let offered = switch.datapath_types.get(&wanted.to_string());
        let offered = offered.with_context(|| format!("the switch offers no {wanted} datapath"));
        Finding::of("datapath", offered, "start ovs-vswitchd, or change [ovs] datapath_type")
    }
}
