//! The kernel goes on forwarding what it has cached, and keeps its connections, while the daemons are away.

use anyhow::ensure;
use isospin_lab::{Host, Result, Role, eventually};

use crate::{standalone::Scene, wait_verified};

pub fn agent(scene: &Scene) -> Result<()> {
    losslessly(scene, |node| {
        node.role(Role::Ovs).crash_and_start()?;
        node.wait_running("/ovs").map(drop)
    })
}

pub fn crash(scene: &Scene) -> Result<()> {
    losslessly(scene, |node| {
        node.vswitchd().kill()?;
        eventually("the agent sets flow-restore-wait", || waits(node))?;
        node.vswitchd().start()
    })?;

    // An agent that stops takes its flag along.
    let node = scene.far.node();
    node.vswitchd().kill()?;
    eventually("the agent sets flow-restore-wait", || waits(node))?;
    node.role(Role::Ovs).stop()?;
    let left_behind = waits(node)?;
    node.vswitchd().start()?;
    node.role(Role::Ovs).start()?;
    ensure!(!left_behind, "the agent left flow-restore-wait set");
    scene.near.ping(scene.far.ip())
}

pub fn ovs_ctl(scene: &Scene) -> Result<()> {
    losslessly(scene, |node| {
        // A flow on a bridge that is not the agent's, which only ovs-ctl can bring back.
        node.ofctl("add-flow br-underlay priority=7,udp,tp_dst=7,actions=drop")?;
        let options = "--no-ovsdb-server --no-monitor --no-record-hostname --system-id=random";
        node.sh(format!("/usr/share/openvswitch/scripts/ovs-ctl {options} restart >$TMPDIR/ovs-ctl.log 2>&1"))?;
        ensure!(node.flows("br-underlay")?.concat().contains("tp_dst=7"), "ovs-ctl did not restore its flows");
        Ok(())
    })
}

fn waits(node: &Host) -> Result<bool> {
    Ok(node.vsctl("get Open_vSwitch . other_config")?.contains("flow-restore-wait"))
}

/// Disturbs the node while a ping and a TCP connection cross two guests' firewalls.
fn losslessly(scene: &Scene, disturb: impl FnOnce(&Host) -> Result<()>) -> Result<()> {
    let Scene { near, far, vip, .. } = scene;
    let _echo = far.serve(7)?;
    near.ping(far.ip())?;
    // ARP needs ovs-vswitchd, and under emulation a restart can outlast the neighbours' entries.
    for (guest, other) in [(near, far), (far, near)] {
        guest.sh(format!("ip neighbour replace {} lladdr {} dev eth0 nud permanent", other.ip(), other.mac()))?;
    }
    let streams = [near.stream_ping(far.ip())?, near.stream_tcp(far.ip(), 7)?];
    for stream in &streams {
        eventually("the datapath has cached the stream", || Ok(stream.received() > 100))?;
    }

    disturb(far.node())?;
    eventually("flow-restore-wait is cleared", || Ok(!waits(far.node())?))?;
    wait_verified(&scene.lab)?;
    eventually("a new connection is accepted", || near.can_connect(far.ip(), 7))?;
    near.ping(vip.ip())?;
    streams.iter().try_for_each(|stream| stream.wait_flowing())?;
    let reports = streams.map(|stream| stream.stop());
    println!("    {reports:?}");
    reports.iter().try_for_each(|report| report.lossless())
}
