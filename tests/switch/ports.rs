//! Ports coming, going and changing, and what they can reach meanwhile.

use isospin_lab::{Lab, Mac, Result, Role, eventually, frame, json};

use crate::support::*;

const DEAD: Option<u16> = Some(4095);

#[test]
fn guests_reach_their_own_network_and_no_other() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let stranger = guest(&lab, 1, &open_network(&lab, "vlan")?, 13)?;
    let overheard = listen(&stranger)?;
    for kind in ["local", "flat", "vlan"] {
        let network = open_network(&lab, kind)?;
        let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
        a.ping(b.ip())?;
        assert!(!a.can_ping(stranger.ip())?, "{kind}");
        never_heard(&[&overheard], kind, || shout(&a, kind))?;

        let on_wire = match (kind, &network["provider:segmentation_id"]) {
            ("local", _) => continue,
            ("flat", _) => "ether proto 0x88b5".to_owned(),
            (_, id) => format!("vlan {id} and ether proto 0x88b5"),
        };
        reaches(&a, &lab.fabric().capture("physnet1", &on_wire)?, kind)?;
    }
    in_sync(lab.node(1))
}

#[test]
fn a_disabled_unbound_or_deleted_port_forwards_nothing() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node, network) = (lab.api(), lab.node(1), network(&lab, "local")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let cut_off = || {
        eventually("the dead tag", || Ok(node.tag(&a.interface())? == DEAD))?;
        node.flush_datapath()?;
        anyhow::ensure!(!b.can_ping(a.ip())?, "the port still forwards");
        Ok(())
    };
    for (field, off, on) in
        [("admin_state_up", json!(false), json!(true)), ("binding:host_id", json!(""), json!("node1"))]
    {
        api.update(a.port(), json!({field: off}))?;
        api.wait_status(a.port(), "DOWN")?;
        cut_off()?;
        let actor = node.actor(&format!("/ovs/switch/ports/{}", a.port().id()))?;
        assert!(actor.waiting_for.as_ref().is_some_and(|what| what.starts_with("the port to be")), "{actor:?}");
        api.update(a.port(), json!({field: on}))?;
        api.wait_active(a.port())?;
        b.ping(a.ip())?;
    }
    api.delete(a.port())?;
    cut_off()
}

/// The userspace datapath can undo libvirt's bringing a tap up, if the tap comes after its port.
#[test]
fn a_new_tap_is_brought_up_and_one_that_an_operator_set_down_is_not() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let fields = json!({"device_owner": "compute:nova", "binding:host_id": "node1"});
    let port = api.port_with(&network(&lab, "local")?, fields)?;
    let (tap, id, mac) = (format!("tap{:.11}", port.id()), port.id(), port.mac());
    let is_up = || anyhow::Ok(!node.sh(format!("ip link show {tap} up"))?.trim().is_empty());

    node.vsctl(format!(
        "add-port br-int {tap} -- set Interface {tap} external_ids:iface-id={id} 'external_ids:attached-mac=\"{mac}\"'"
    ))?;
    wait_cause(node, &port, "device")?;
    node.sh(format!("ip tuntap add {tap} mode tap"))?;
    api.wait_active(&port)?;
    assert!(is_up()?);

    node.sh(format!("ip link set {tap} down"))?;
    node.crash_actor("/ovs/switch/roster")?;
    node.wait_running("/ovs/switch")?;
    in_sync(node)?;
    assert!(!is_up()?);
    Ok(())
}

#[test]
fn unicast_follows_an_address_that_moves_between_open_ports() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let network = open_network(&lab, "local")?;
    let [sender, first, second] = [11, 12, 13].map(|host| guest(&lab, 1, &network, host).unwrap());
    let captures = [listen(&first)?, listen(&second)?];
    let roaming = Mac([2, 0, 0, 0, 0, 7]);
    let send = |text: &str| {
        sender.send_frame("eth0", &frame::ethernet(sender.mac(), roaming, frame::EXPERIMENTAL, text.as_bytes()))
    };
    send("unknown")?;
    eventually("the flood", || Ok(captures.iter().all(|capture| capture.count_containing("unknown").unwrap() == 1)))?;

    for (text, holder, there, elsewhere) in [("first", &first, 0, 1), ("second", &second, 1, 0)] {
        holder.send_frame("eth0", &marked(roaming, "here"))?;
        let learned =
            format!("dl_dst={roaming} actions=set_field:{:#x}->reg5", lab.node(1).ofport(&holder.interface())?);
        eventually("the address to be learned", || Ok(lab.node(1).flows("br-int")?.concat().contains(&learned)))?;
        lab.node(1).flush_datapath()?;
        never_heard(&[&captures[elsewhere]], text, || send(text))?;
        eventually("the frame to arrive", || Ok(captures[there].count_containing(text)? > 0))?;
    }
    Ok(())
}

#[test]
fn a_port_whose_flows_are_rejected_stays_down_alone_and_recovers() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, network) = (lab.node(1), network(&lab, "local")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let traffic = a.stream_ping(b.ip())?;
    let full = node.ofctl("--no-stats dump-flows br-int table=60")?.lines().count();
    node.vsctl(format!("-- --id=@t create Flow_Table flow_limit={full} -- set Bridge br-int flow_tables:60=@t"))?;

    let refused = unplugged(&lab, 1, &network, 13)?;
    refused.plug()?;
    wait_cause(node, refused.port(), "rejected")?;
    assert_eq!(lab.api().show(refused.port())?["status"], "DOWN");

    node.vsctl("clear Bridge br-int flow_tables")?;
    activate(&lab, &refused)?;
    refused.ping(a.ip())?;
    traffic.stop().lossless()
}

#[test]
fn f9_an_untagged_port_neither_hears_nor_reaches_a_network() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, network) = (lab.node(1), open_network(&lab, "vlan")?);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    let (tag, newcomer) = (node.tag(&a.interface())?.unwrap(), unplugged(&lab, 1, &network, 13)?);

    node.role(Role::Ovs).freeze()?;
    newcomer.plug()?;
    assert_eq!(node.tag(&newcomer.interface())?, None);
    let (at_b, at_newcomer, on_wire) = (listen(&b)?, listen(&newcomer)?, lab.fabric().capture("physnet1", MARKED)?);
    reaches(&a, &at_b, "secret")?;
    never_heard(&[&at_newcomer], "secret", || shout(&a, "secret"))?;
    let intrusion = marked(newcomer.mac(), "intrusion");
    let frames = [frame::tagged(tag, &intrusion), frame::tagged(4095, &intrusion), intrusion];
    never_heard(&[&at_b, &on_wire], "intrusion", || {
        frames.iter().try_for_each(|one| newcomer.send_frame("eth0", one))
    })?;

    node.role(Role::Ovs).thaw()?;
    activate(&lab, &newcomer)?;
    newcomer.ping(a.ip())?;
    never_heard(&[&at_b, &on_wire], "intrusion", || newcomer.send_frame("eth0", &frames[0]))
}

#[test]
fn f10_late_device_goes_active() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, network) = (lab.node(1), network(&lab, "local")?);
    let late = unplugged(&lab, 1, &network, 13)?;
    late.add_to_switch()?;
    assert_eq!(node.ofport(&late.interface())?, -1);
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 1, &network, 12)?);
    a.ping(b.ip())?;
    assert_eq!(lab.api().show(late.port())?["status"], "DOWN");
    let flows = pipeline(node, "br-int")?.concat();
    assert!(!flows.contains(&format!("dl_dst={}", late.mac())) && !flows.contains("ANY"), "{flows}");

    late.add_device()?;
    activate(&lab, &late)?;
    late.ping(a.ip())
}

#[test]
fn f11_flows_follow_a_port_and_not_its_number() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, ours, theirs) = (lab.node(1), open_network(&lab, "local")?, open_network(&lab, "local")?);
    let (rebooted, peer) = (guest(&lab, 1, &ours, 11)?, guest(&lab, 1, &ours, 12)?);
    let (heir, neighbour) = (guest(&lab, 1, &theirs, 13)?, guest(&lab, 1, &theirs, 14)?);
    let old = node.ofport(&rebooted.interface())?;

    // The agent sees it all as one change.
    node.role(Role::Ovs).freeze()?;
    rebooted.remove_from_switch()?;
    node.vsctl(format!("set Interface {} ofport_request={old}", heir.interface()))?;
    rebooted.add_to_switch()?;
    assert_eq!(node.ofport(&heir.interface())?, old);
    node.role(Role::Ovs).thaw()?;

    rebooted.ping(peer.ip())?;
    heir.ping(neighbour.ip())?;
    in_sync(node)?;
    node.flush_datapath()?;
    let (at_heir, at_peer) = (listen(&heir)?, listen(&peer)?);
    never_heard(&[&at_heir], "ours", || shout(&peer, "ours"))?;
    never_heard(&[&at_peer], "theirs", || shout(&heir, "theirs"))
}

#[test]
fn f12_a_vanished_device_leaves_no_flow() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    in_sync(node)?;
    let baseline = (pipeline(node, "br-int")?, pipeline(node, "br-phys1")?);
    let restored = || Ok((pipeline(node, "br-int")?, pipeline(node, "br-phys1")?) == baseline);
    let network = network(&lab, "vlan")?;

    let gone = guest(&lab, 1, &network, 11)?;
    gone.remove_device()?;
    eventually("the flows to go with the device", restored)?;
    lab.api().wait_status(gone.port(), "DOWN")?;
    gone.remove_from_switch()?;

    let gone = guest(&lab, 1, &network, 12)?;
    node.role(Role::Ovs).kill()?;
    gone.unplug()?;
    node.role(Role::Ovs).start()?;
    eventually("the flows to go at the next start", restored)
}

#[test]
fn f13_a_tag_serves_one_network() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, old, new) = (lab.node(1), open_network(&lab, "local")?, open_network(&lab, "local")?);
    let away = guest(&lab, 1, &old, 11)?;
    away.remove_device()?;
    lab.api().wait_status(away.port(), "DOWN")?;
    // Only now does the userspace datapath give the port up, as the kernel's does at once.
    node.vswitchd().crash_and_start()?;
    eventually("the number to go", || Ok(node.ofport(&away.interface())? == -1))?;
    node.role(Role::Ovs).crash_and_start()?;
    lab.wait_api()?;
    let present = guest(&lab, 1, &new, 12)?;
    let tag = node.tag(&present.interface())?;
    assert_ne!(node.tag(&away.interface())?, tag);

    // Another agent may have left two networks with one tag.
    node.role(Role::Ovs).kill()?;
    node.vsctl(format!("set Port {0} tag={1} other_config:tag={1}", away.interface(), tag.unwrap()))?;
    node.role(Role::Ovs).start()?;
    eventually("the take-over", || Ok(actor(node, "take-over")?["state"] == "running"))?;
    away.add_device()?;
    activate(&lab, &away)?;
    assert_eq!(node.tag(&present.interface())?, tag);
    assert_ne!(node.tag(&away.interface())?, tag);
    never_heard(&[&listen(&present)?], "old", || shout(&away, "old"))?;
    guest(&lab, 1, &old, 13)?.ping(away.ip())
}

#[test]
fn a_port_on_an_ancillary_bridge_is_reported_and_left_alone() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    node.add_bridge("br-extra")?;
    node.vsctl("br-set-external-id br-extra bridge-id br-extra")?;
    let port = lab.api().bind(&lab.api().port(&network(&lab, "local")?)?, node)?;
    let ids = format!("external_ids:iface-id={} 'external_ids:attached-mac=\"{}\"'", port.id(), port.mac());
    node.vsctl(format!("add-port br-extra extra0 -- set Interface extra0 type=internal {ids}"))?;
    lab.api().wait_active(&port)?;
    assert_eq!((node.tag("extra0")?, node.flows("br-extra")?.len()), (None, 1));
    node.vsctl("del-port extra0")?;
    lab.api().wait_status(&port, "DOWN").map(drop)
}
