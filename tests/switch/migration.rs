//! Live migration, with Nova's calls in Nova's order. The guest must be reachable at every step.

use isospin_lab::{Guest, Host, Lab, Mac, Result, Role, StandIn, Traffic, Value, eventually, frame, json};

use crate::support::*;

const NOVA: &str = "http://127.0.0.1:8774";

#[test]
fn a_migrating_guest_is_reachable_before_its_binding_is_activated() -> Result<()> {
    let account = [("auth_url", NOVA), ("username", "neutron"), ("password", "neutron"), ("project_name", "service")];
    let cloud = Lab::cloud(ISOSPIN, 3).role(Role::Dhcp, &[]);
    let cloud = account.iter().fold(cloud, |cloud, (option, value)| cloud.set("nova", option, value));
    let cloud = cloud.set("DEFAULT", "notify_nova_on_port_status_changes", "true");
    let cloud = cloud.set("DEFAULT", "notify_nova_on_port_data_changes", "true");
    let lab = cloud.set("DEFAULT", "send_events_interval", "0.1").up()?;
    let nova = keystone_and_nova(lab.ctl())?;
    for kind in ["vxlan", "vlan"] {
        let network = network(&lab, kind)?;
        let mut mover = unplugged(&lab, 1, &network, 11)?;
        assert_eq!(mover.port()["binding:vif_details"]["ovs_create_tap"], true);
        lab.api().update(mover.port(), json!({"device_id": mover.port().id()}))?;
        mover.plug()?;
        activate(&lab, &mover)?;
        let peers = [guest(&lab, 1, &network, 21)?, guest(&lab, 3, &network, 23)?];

        // The first target has no port on the network, and the second has a peer.
        migrate(&lab, &nova, &mut mover, lab.node(2), &peers)?;
        migrate(&lab, &nova, &mut mover, lab.node(3), &peers)?;
        lab.nodes().try_for_each(in_sync)?;
    }
    Ok(())
}

fn migrate(lab: &Lab, nova: &StandIn, mover: &mut Guest, target: &Host, peers: &[Guest]) -> Result<()> {
    let api = lab.api().with_header("X-Roles", "admin,service");
    let (port, source, interface) = (mover.port().clone(), mover.node().clone(), mover.interface());
    let bindings = format!("{}/bindings", port.path());
    eventually("Nova to hear that the port is active", || Ok(last_event(nova, mover) == "network-vif-plugged"))?;
    api.post(&bindings, json!({"binding": {"host": target.name()}}))?;
    api.update(&port, json!({"binding:profile": {"migrating_to": target.name()}}))?;

    eventually("Nova to hear of the profile", || Ok(last_event(nova, mover) == "network-changed"))?;

    // Nova starts QEMU on the target only after the event, and before 33 it leaves the tap to QEMU.
    let moved = Guest::new(target, &port, 1450)?;
    moved.add_to_switch()?;
    eventually("Nova to hear of the target's port", || Ok(last_event(nova, mover) == "network-vif-plugged"))?;
    assert_eq!(target.ofport(&interface)?, -1);

    // The target's tap is there for the whole copy, which may outlast what the target has learned.
    target.sh(format!("ip link add {interface} up type veth peer name qemu; ip link set qemu up"))?;
    eventually("the target to wire the port", || Ok(target.tag(&interface)?.is_some_and(|tag| tag < 4095)))?;
    target.ofctl("del-flows br-int table=64")?;
    target.flush_datapath()?;
    let streams = peers.iter().rev().map(|peer| peer.stream_ping(mover.ip())).collect::<Result<Vec<_>>>()?;

    // A tap that os-vif made stays on the source after the guest has left, so its agent sees no change.
    mover.sh("ip link set eth0 down; ip link set eth0 name gone; ip address flush gone")?;
    *mover = moved;
    mover.unplug()?;
    mover.plug()?;
    mover.add_address(&format!("{}/23", mover.ip()))?;
    for peer in peers {
        eventually(&format!("{} to reach the guest on its new host", peer.node().name()), || {
            mover.send_frame("eth0", &frame::ethernet(mover.mac(), Mac::BROADCAST, frame::REVERSE_ARP, &[]))?;
            peer.can_ping(mover.ip())
        })?;
    }
    streams.iter().try_for_each(Traffic::wait_flowing)?;

    api.put(&format!("{bindings}/{}/activate", target.name()), Value::Null)?;
    eventually("the source to delete its port", || Ok(!source.vsctl("list-ports br-int")?.contains(&interface)))?;
    mover.run(&["ip", "link", "delete", "gone"])?;
    api.request("DELETE", &format!("{bindings}/{}", source.name()), Value::Null)?.ok()?;
    api.wait_active(&port)?;
    streams.iter().try_for_each(Traffic::wait_flowing)?;
    peers.iter().try_for_each(|peer| mover.ping(peer.ip()))
}

/// Gives a token to anyone, and takes every event.
fn keystone_and_nova(host: &Host) -> Result<StandIn> {
    let catalog = json!([{"type": "compute", "endpoints": [{"interface": "public", "url": NOVA}]}]);
    let token = json!({"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}});
    StandIn::start(host, 8774, move |heard| match heard.target.contains("/auth/tokens") {
        true => (201, vec![("X-Subject-Token", "token".to_owned())], token.clone()),
        false => (200, Vec::new(), heard.json()),
    })
}

fn last_event(nova: &StandIn, guest: &Guest) -> Value {
    let batches = nova.heard().into_iter().filter_map(|heard| heard.json()["events"].as_array().cloned());
    let last = batches.flatten().rfind(|event| event["tag"] == guest.port().id());
    last.map_or(Value::Null, |event| event["name"].clone())
}
