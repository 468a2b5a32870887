//! The broker or the server is away.

use std::{fs, time::Duration};

use isospin_lab::{Host, Lab, Result, Role, eventually, holds_for};

use crate::pair::{Pair, cloud, installed, tree};

#[test]
fn a_port_created_as_the_broker_returns_goes_active() -> Result<()> {
    let lab = cloud().up()?;
    let (pair, _) = Pair::boot(&lab)?;
    let ping = pair.a.stream_ping(pair.b.ip())?;

    lab.broker().crash_and_start()?;
    lab.wait_broker()?;
    // The userspace datapath can drop a tunnelled packet when any device appears, so no stream spans the plug.
    ping.stop().lossless()?;
    let newcomer = lab.plug(2, &lab.api().port(&pair.network)?)?;
    let ping = pair.a.stream_ping(pair.b.ip())?;
    lab.api().wait_active(newcomer.port())?;
    newcomer.dhcp()?;
    newcomer.ping(pair.a.ip())?;
    newcomer.ping(pair.b.ip())?;
    ping.stop().lossless()
}

#[test]
fn f2_an_agent_that_starts_alone_removes_nothing() -> Result<()> {
    let lab = cloud().up()?;
    let (pair, rule) = Pair::boot(&lab)?;
    let (node, ping) = (lab.node(2), pair.a.stream_ping(pair.b.ip())?);
    let flows = || Ok::<_, anyhow::Error>((installed(node, "br-int")?, installed(node, "br-tun")?));
    let before = flows()?;

    lab.server().kill()?;
    for with_disk_copy in [true, false] {
        node.role(Role::Ovs).stop()?;
        if !with_disk_copy {
            fs::remove_file(node.path(CACHE))?;
        }
        node.role(Role::Ovs).start()?;
        eventually("the agent waits for the server", || Ok(tree(node)?.contains("the server: ")))?;
        holds_for(Duration::from_secs(2), "the flows stay", || Ok(flows()? == before))?;
    }
    lab.start()?;
    node.wait_running("/ovs")?;
    ping.wait_flowing()?;
    ping.stop().lossless()?;
    lab.boot(2, &pair.network)?.ping(pair.a.ip())?;

    lab.api().delete(&rule)?;
    pair.wait_blocked()
}

const CACHE: &str = "lib/isospin/ovs-cache.json";

/// Loses everything but the files, as a reboot does.
fn lose_switch_and_agent(node: &Host, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    [node.role(Role::Ovs), node.vswitchd(), node.ovsdb()].iter().try_for_each(|process| process.kill())?;
    node.ovsdb().start()?;
    eventually("ovsdb-server listens", || node.vsctl("show").map(|_| true))?;
    meanwhile()?;
    node.vswitchd().start()?;
    node.role(Role::Ovs).start()
}

fn stop_control_plane(lab: &Lab) -> Result<()> {
    lab.server().kill()?;
    lab.broker().kill()
}

#[test]
fn a_node_recovers_with_no_broker_and_no_server() -> Result<()> {
    let lab = cloud().up()?;
    let (pair, _) = Pair::boot(&lab)?;
    let node = lab.node(2);
    let unadmitted = lab.api().port_with(&pair.network, isospin_lab::json!({"port_security_enabled": false}))?;
    let stranger = lab.boot_port(1, &unadmitted)?;
    let works = || {
        pair.a.ping(pair.b.ip())?;
        anyhow::ensure!(!stranger.can_ping(pair.b.ip())?, "the firewall is open");
        Ok(())
    };
    works()?;
    eventually("the disk copy is complete", || {
        Ok(fs::read_to_string(node.path(CACHE))?.contains(&stranger.mac().to_string()))
    })?;
    stop_control_plane(&lab)?;

    node.vswitchd().crash_and_start()?;
    works()?;
    lose_switch_and_agent(node, || Ok(()))?;
    works()?;

    // What a stock agent does at each start.
    lose_switch_and_agent(node, || node.vsctl("--no-wait set Controller br-int inactivity_probe=10000").map(drop))?;
    node.role(Role::Ovs).wait_log("since another agent has run")?;
    holds_for(Duration::from_secs(1), "the port stays closed", || Ok(!pair.a.can_ping(pair.b.ip())?))
}
