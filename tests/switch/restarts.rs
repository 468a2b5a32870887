//! What the supervision tree does when a process or an actor dies.

use std::time::Duration;

use isospin_lab::{Lab, Result, Role, eventually, holds_for};

use crate::support::*;

#[test]
fn service_returns_after_either_daemon_of_the_switch_is_killed() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, network) = (lab.node(1), network(&lab, "vlan")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    a.ping(b.ip())?;
    let flows = pipeline(node, "br-int")?;
    let port = format!("ports/{}", a.port().id());

    node.vswitchd().kill()?;
    eventually("the wait to show", || Ok(actor(node, "vswitchd")?["state"] == "waiting"))?;
    node.vswitchd().start()?;
    a.ping(b.ip())?;
    in_sync(node)?;
    assert_eq!(pipeline(node, "br-int")?, flows);
    assert_eq!(actor(node, "ovsdb")?["restarts"], 0);
    let exit = &actor(node, "vswitchd")?["last_exit"];
    assert!(exit["kind"] == "lost" && exit["reason"].to_string().contains("ovs-vswitchd"), "{exit}");
    let exit = &actor(node, &port)?["last_exit"];
    assert!(exit["reason"].to_string().contains("/ovs/switch/vswitchd"), "{exit}");

    let traffic = a.stream_ping(b.ip())?;
    node.ovsdb().kill()?;
    eventually("the wait to show", || Ok(actor(node, "ovsdb")?["state"] == "waiting"))?;
    node.ovsdb().start()?;
    in_sync(node)?;
    traffic.stop().lossless()?;
    let exit = &actor(node, "ovsdb")?["last_exit"];
    assert!(exit["kind"] == "lost" && exit["reason"].to_string().contains("ovsdb-server"), "{exit}");
    guest(&lab, 1, &network, 13)?.ping(a.ip())
}

#[test]
fn a_panic_in_one_port_restarts_that_actor_alone() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, network) = (lab.node(1), network(&lab, "local")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let traffic = a.stream_ping(b.ip())?;
    let [hit, spared] = [&a, &b].map(|guest| format!("ports/{}", guest.port().id()));

    node.isospin(&["restart", "--panic", &format!("/ovs/switch/{hit}")])?;
    eventually("the restart", || actor(node, &hit).map(|port| port["restarts"] == 1 && port["state"] == "running"))?;
    assert_eq!(actor(node, &hit)?["last_exit"]["kind"], "panicked");
    for other in [&spared, &format!("networks/{}", network.id()), "bridges/br-int", "ports", "roster"] {
        assert_eq!(actor(node, other)?["restarts"], 0, "{other}");
    }

    for other in [&format!("networks/{}", network.id()), "bridges/br-int", "roster", "vswitchd"] {
        node.isospin(&["restart", "--panic", &format!("/ovs/switch/{other}")])?;
        in_sync(node)?;
    }
    traffic.wait_flowing()?;
    traffic.stop().lossless()
}

#[test]
fn a_fault_in_the_middle_of_an_actors_work_loses_no_ping_and_no_port() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, network) = (lab.node(1), network(&lab, "vlan")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let traffic = a.stream_ping(b.ip())?;
    let in_switch = ["conntrack-zones", "pace", "ovsdb-writer", "bridges/br-int", "local-vlans", "roster", "ports"];
    let paths = in_switch.map(|name| format!("/ovs/switch/{name}")).into_iter().chain(["/ovs/cache".to_owned()]);
    let faults = paths.map(|path| ("--panic", path)).chain([("--hang", "/ovs/switch/local-vlans".to_owned())]);
    let restarts = || node.role(Role::Ovs).log().matches(" restarts: ").count();
    for ((fault, path), address) in faults.zip(20..) {
        let before = restarts();
        let points = if path.ends_with("ovsdb-writer") { "0" } else { "1" };
        node.isospin(&["restart", fault, "--after", points, &path])?;
        guest(&lab, 1, &network, address)?.ping(a.ip())?;
        eventually(&format!("{fault} to strike {path}"), || Ok(restarts() > before))?;
        in_sync(node)?;
    }
    traffic.wait_flowing()?;
    traffic.stop().lossless()
}

#[test]
fn killing_isospin_loses_no_ping_and_changes_no_tag() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    // The first network leaves a gap among the tags, which a fresh choice would fill.
    guest(&lab, 1, &network(&lab, "local")?, 11)?.unplug()?;
    let network = network(&lab, "vlan")?;
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let traffic = a.stream_ping(b.ip())?;
    let before = (node.tag(&a.interface())?, pipeline(node, "br-int")?, pipeline(node, "br-phys1")?);

    node.role(Role::Ovs).crash_and_start()?;
    in_sync(node)?;
    assert_eq!((node.tag(&a.interface())?, pipeline(node, "br-int")?, pipeline(node, "br-phys1")?), before);
    traffic.wait_flowing()?;
    traffic.stop().lossless()
}

#[test]
fn f4_a_stalled_agent_costs_no_flow() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).tunnels(&["vxlan"]).set("ovs", "of_inactivity_probe", "1").up()?;
    let (node, network) = (lab.node(1), network(&lab, "vlan")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let traffic = a.stream_ping(b.ip())?;
    let flows = || ["br-int", "br-tun", "br-phys1"].map(|bridge| pipeline(node, bridge).ok());
    let before = flows();
    for bridge in ["br-int", "br-tun", "br-phys1"] {
        assert_eq!(node.vsctl(format!("get-fail-mode {bridge}"))?, "secure");
    }

    node.role(Role::Ovs).freeze()?;
    holds_for(Duration::from_secs(4), "the flows stay", || Ok(flows() == before))?;
    node.role(Role::Ovs).thaw()?;
    guest(&lab, 1, &network, 13)?.ping(a.ip())?;
    traffic.stop().lossless()
}
