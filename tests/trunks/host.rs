//! Trunks on a host, with isospin as server and agents.

use std::time::Duration;

use anyhow::ensure;
use isospin_lab::{Builder, Host, Lab, Mac, Resource, Result, Role, State, Value, eventually, frame, holds_for, json};

use crate::{
    ISOSPIN,
    scene::{Leg, Scene, ends, lossless, network, port_at},
};

fn cloud() -> Builder {
    Lab::cloud(ISOSPIN, 2).service("trunk").role(Role::Dhcp, &[])
}

fn differences(node: &Host) -> Result<String> {
    let verdict: Value = serde_json::from_slice(&node.try_isospin(&["verify", "--json"])?.stdout)?;
    Ok(verdict["differences"].to_string())
}

fn wait_in_sync(node: &Host) -> Result<()> {
    eventually("verify to find nothing", || {
        differences(node).and_then(|found| {
            ensure!(found == "[]", "{found}");
            Ok(true)
        })
    })
}

fn explanation(node: &Host, port: &Resource) -> Result<String> {
    Ok(String::from_utf8(node.try_isospin(&["explain", port.id()])?.stdout)?)
}

#[test]
fn a_trunk_carries_its_ports_from_boot_through_a_migration_to_deletion() -> Result<()> {
    let scene = Scene::new(cloud().up()?)?;
    scene.each_port_reaches_only_its_own_network()?;
    scene.a_subport_has_its_own_rules()?;
    scene.lab.nodes().try_for_each(Host::disable_datapath_cache)?;
    let streams = scene.streams()?;
    scene.subports_come_and_go()?;
    scene.the_guest_migrates(|| lossless(streams))?;
    scene.lab.nodes().try_for_each(wait_in_sync)?;
    scene.the_guest_is_deleted(2)?;
    scene.lab.nodes().try_for_each(wait_in_sync)
}

#[test]
fn a_trunk_outlasts_restarts_without_its_server_and_is_repaired() -> Result<()> {
    let scene = Scene::new(cloud().up()?)?;
    let (lab, node, subport) = (&scene.lab, scene.lab.node(1), scene.subport.near.port());
    let tree = format!("/ovs/switch/trunks/{}", scene.guest.bridge());
    let revision = lab.api().show(&scene.trunk)?["revision_number"].clone();
    let streams = scene.streams()?;
    for path in [format!("{tree}/ports/{}", subport.id()), format!("{tree}/trunk"), "/ovs/switch/trunk-bridges".into()]
    {
        node.crash_actor(&path)?;
    }
    node.role(Role::Ovs).restart()?;
    node.wait_running(&tree)?;
    wait_in_sync(node)?;
    lossless(streams)?;
    assert_eq!(lab.api().show(&scene.trunk)?["revision_number"], revision, "its status has not flapped");

    lab.server().stop()?;
    node.vswitchd().kill()?;
    node.vswitchd().start()?;
    let ends = ["spi-", "spt-"].map(|prefix| format!("{prefix}{:.11}", subport.id()));
    scene.subport.near.ping(scene.subport.far.ip())?;
    node.wait_running(&format!("{tree}/ports/{}", subport.id()))?;
    node.vsctl(format!("set Port {} tag=300", ends[1]))?;
    eventually("its VLAN to be put back", || Ok(node.tag(&ends[1])? == Some(100)))?;
    lab.server().start()?;
    wait_in_sync(node)?;
    for end in &ends {
        node.vsctl(format!("del-port {end}"))?;
        wait_in_sync(node)?;
        scene.wait_working()?;
    }

    // What changes while the agent is away.
    node.role(Role::Ovs).stop()?;
    let late = port_at(lab, &network(lab, json!({}))?, 10)?;
    lab.api().remove_subport(&scene.trunk, subport)?;
    lab.api().add_subports(&scene.trunk, &[(&late, 101)])?;
    node.role(Role::Ovs).start()?;
    Leg::new(lab, &scene.guest, &late, 101, 22)?.wait_working(lab)?;
    wait_in_sync(node)?;
    assert!(!self::ends(node)?.contains(&ends[0]));
    node.role(Role::Ovs).stop()?;
    scene.guest.unplug(node)?;
    node.role(Role::Ovs).start()?;
    eventually("the ends on br-int to go", || Ok(self::ends(node)?.is_empty()))
}

#[test]
fn a_subport_that_cannot_be_bound_is_named_and_spares_the_others() -> Result<()> {
    let scene = Scene::new(cloud().qos().up()?)?;
    let (lab, api, node, Leg { near, far, .. }) = (&scene.lab, scene.lab.api(), scene.lab.node(1), &scene.subport);
    let said = explanation(node, near.port())?;
    assert!(said.contains(&format!("in VLAN 100 on trunk bridge {}", scene.guest.bridge())), "{said}");
    for (direction, outcome) in [("--to", "forwarded"), ("--from", "delivered")] {
        let traced = node.isospin(&["trace", near.port().id(), direction, &far.ip().to_string(), "--json"])?;
        assert_eq!(serde_json::from_str::<Value>(&traced)?["outcome"], outcome, "{traced}");
    }

    let unmapped = network(lab, json!({"provider:network_type": "flat", "provider:physical_network": "far"}))?;
    let (bad, good) = (port_at(lab, &unmapped, 10)?, port_at(lab, &network(lab, json!({}))?, 10)?);
    api.add_subports(&scene.trunk, &[(&bad, 7), (&good, 8)])?;
    let leg = Leg::new(lab, &scene.guest, &good, 8, 22)?;
    leg.wait_working(lab)?;
    scene.subport.wait_working(lab)?;
    api.wait_status(&scene.trunk, "ERROR")?;
    let actor = node.wait_state(&format!("/ovs/switch/trunks/{}/trunk", scene.guest.bridge()), State::Waiting)?;
    assert!(actor.waiting_for.is_some_and(|what| what.contains(bad.id())));
    assert!(differences(node)?.contains(bad.id()));
    assert!(explanation(node, &bad)?.contains(scene.guest.bridge()));
    api.remove_subport(&scene.trunk, &bad)?;
    api.wait_status(&scene.trunk, "ACTIVE")?;
    wait_in_sync(node)?;

    // A subport's policy marks its frames, and not its parent's.
    let policy = api.create("qos/policies", json!({"name": "marked"}))?;
    api.post(&format!("{}/dscp_marking_rules", policy.path()), json!({"dscp_marking_rule": {"dscp_mark": 26}}))?;
    api.update(near.port(), json!({"qos_policy_id": policy.id()}))?;
    let [marked, unmarked] = [far, &scene.parent.far].map(|peer| peer.capture_incoming("eth0", "ip[1] >> 2 = 26"));
    let (marked, unmarked) = (marked?, unmarked?);
    eventually("a marked packet", || near.ping(far.ip()).and_then(|()| Ok(!marked.frames()?.is_empty())))?;
    scene.parent.wait_working(lab)?;
    assert!(unmarked.frames()?.is_empty());
    Ok(())
}

#[test]
fn a_second_tag_takes_no_frame_into_another_vlan() -> Result<()> {
    let scene = Scene::new(cloud().up()?)?;
    let (lab, node) = (&scene.lab, scene.lab.node(1));
    let physical = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1", "port_security_enabled": false});
    let port = port_at(lab, &network(lab, physical)?, 10)?;
    lab.api().add_subports(&scene.trunk, &[(&port, 300)])?;
    let flat = Leg::new(lab, &scene.guest, &port, 300, 22)?;
    flat.wait_working(lab)?;
    let victim = &scene.subport.far;
    lab.api().update(victim.port(), json!({"port_security_enabled": false, "security_groups": []}))?;
    let vlan = scene.subport.network["provider:segmentation_id"].as_u64().unwrap() as u16;

    let shout = |text: &str| frame::ethernet(port.mac(), Mac::BROADCAST, frame::EXPERIMENTAL, text.as_bytes());
    let send = |frame: &[u8]| node.send_frame(&scene.guest.link_to(node), &frame::tagged(300, frame));
    let (neighbour, heard) =
        (flat.far.capture("eth0", "ether proto 0x88b5")?, victim.capture("eth0", "ether proto 0x88b5")?);
    eventually("a frame with one tag", || {
        send(&shout("one")).and_then(|()| Ok(neighbour.count_containing("one")? > 0))
    })?;
    eventually("the victim to hear its own network", || {
        lab.fabric().send_frame("physnet1", &frame::tagged(vlan, &shout("own")))?;
        Ok(heard.count_containing("own")? > 0)
    })?;
    holds_for(Duration::from_millis(500), "a frame with two tags is not heard", || {
        send(&frame::tagged(vlan, &shout("two")))?;
        Ok(heard.count_containing("two")? == 0)
    })?;

    // The other way: from the wire to an open parent, with the tag of one of its subports inside.
    let open = json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1", "port_security_enabled": false});
    let (outer, inner) = (network(lab, open)?, port_at(lab, &scene.parent.network, 30)?);
    let (parent, vlan) = (port_at(lab, &outer, 10)?, outer["provider:segmentation_id"].as_u64().unwrap() as u16);
    lab.api().trunk(&parent, &[(&inner, 5)])?;
    let second = lab.trunk_guest(1, &parent)?;
    let heard = node.capture(&second.link_to(node), "ether proto 0x88b5 or (vlan and ether proto 0x88b5)")?;
    let from_wire = |frame: &[u8]| lab.fabric().send_frame("physnet1", &frame::tagged(vlan, frame));
    eventually("the parent to hear the wire", || {
        from_wire(&shout("own")).and_then(|()| Ok(heard.count_containing("own")? > 0))
    })?;
    holds_for(Duration::from_millis(500), "the guest does not hear a frame with two tags", || {
        from_wire(&frame::tagged(5, &shout("two")))?;
        Ok(heard.count_containing("two")? == 0)
    })
}

#[test]
fn subports_follow_their_parents_binding_whatever_is_done_to_them() -> Result<()> {
    let scene = Scene::new(cloud().set("isospin", "pull_interval", "2").up()?)?;
    let (api, node, subport) = (scene.lab.api(), scene.lab.node(1), scene.subport.near.port());
    api.update(subport, json!({"binding:host_id": ""}))?;
    scene.wait_working()?;
    assert_eq!(api.show(subport)?.text("binding:host_id"), node.name());

    // An evacuation, which the guest's old host outlives.
    api.update(scene.parent.near.port(), json!({"binding:host_id": "node2"}))?;
    eventually("only the parent's patch ports to be left", || Ok(ends(node)?.len() == 2))?;
    let revision = api.show(&scene.trunk)?["revision_number"].clone();
    node.role(Role::Ovs).restart()?;
    eventually("the trunk's actor to say why it waits", || {
        let actor = node.actor(&format!("/ovs/switch/trunks/{}/trunk", scene.guest.bridge()))?;
        Ok(actor.waiting_for.is_some_and(|what| what.contains("bound to node2")))
    })?;
    assert_eq!((ends(node)?.len(), &api.show(&scene.trunk)?["revision_number"]), (2, &revision));
    assert!(!scene.subport.near.can_ping(scene.subport.far.ip())?);
    Ok(())
}

#[test]
fn a_distributed_router_comes_to_a_subports_host() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).service("trunk").distributed(&[1]).up()?;
    let api = lab.api();
    let (router, [own, other]) =
        (api.create("routers", json!({}))?, [1, 2].map(|third| api.network(&format!("198.19.{third}.0/24"))));
    let (own, other) = (own?, other?);
    for network in [&own, &other] {
        let subnet = &api.show(network)?["subnets"][0];
        api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet}))?;
    }
    let (parent, subport) = (api.port(&api.network("198.19.0.0/24")?)?, api.port(&own)?);
    api.trunk(&parent, &[(&subport, 100)])?;
    let (near, far) = (lab.trunk_guest(2, &parent)?.interface(&subport, 100)?, lab.boot(1, &other)?);
    assert_eq!(near.dhcp()?.ip, subport.ip());
    near.ping(far.ip())?;
    assert!(lab.node(2).netns_names()?.contains(&format!("qrouter-{}", router.id())));
    Ok(())
}
