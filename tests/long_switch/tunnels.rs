//! Tunnels under faults, and their options.

use std::{thread, time::Duration};

use isospin_lab::{Builder, Guest, Lab, Result, Role, eventually, holds_for};

use crate::{mesh::*, support::*};

fn cloud(nodes: usize) -> Builder {
    Lab::cloud(ISOSPIN, nodes).role(Role::Dhcp, &[])
}

#[test]
fn by_flooding_and_learning_every_type_carries_guests() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 3).tunnels(&TYPES).l2_population(false).up()?;
    TYPES.into_iter().chain(["vlan"]).try_for_each(|kind| carries(&lab, kind))?;
    assert_eq!(tunnels(lab.node(1))?.len(), 6);

    let network = open_network(&lab, "vxlan")?;
    let [a, b, c] = [1, 2, 3].map(|node| guest(&lab, node, &network, 10 + node as u8).unwrap());
    a.ping(b.ip())?;
    lab.nodes().try_for_each(|node| node.flush_datapath())?;
    let flooded = c.capture("eth0", "icmp")?;
    a.ping(b.ip())?;
    assert_eq!(flooded.text()?, "", "unicast to a learned address was flooded");
    lab.nodes().try_for_each(in_sync)
}

#[test]
fn every_type_carries_guests_over_an_ipv6_underlay() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 3).tunnels(&TYPES).ipv6_underlay().up()?;
    TYPES.into_iter().try_for_each(|kind| carries(&lab, kind))?;
    lab.nodes().try_for_each(in_sync)
}

#[test]
fn tunnel_options_show_on_the_wire() -> Result<()> {
    let options = [("vxlan_udp_port", "8472"), ("dont_fragment", "false"), ("tunnel_csum", "true"), ("dscp", "10")];
    let lab = options.into_iter().fold(cloud(2), |lab, (option, value)| lab.set("agent", option, value)).up()?;
    let network = network(&lab, "vxlan")?;
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 2, &network, 12)?);
    let as_configured = "udp dst port 8472 and ip[1] == 40 and ip[6] & 0x40 == 0 and udp[6:2] != 0";
    let capture = lab.fabric().capture("underlay", as_configured)?;
    a.ping(b.ip())?;
    capture.wait_frames(2).map(drop)
}

#[test]
fn f6_no_frame_goes_from_tunnel_to_tunnel() -> Result<()> {
    let lab = cloud(3).l2_population(false).up()?;
    let network = open_network(&lab, "vxlan")?;
    let guests = [1, 2, 3].map(|node| guest(&lab, node, &network, 10 + node as u8).unwrap());
    let underlay = lab.fabric().capture("underlay", "udp port 4789")?;
    for node in lab.nodes() {
        node.role(Role::Ovs).kill()?;
        node.vswitchd().crash_and_start()?;
    }
    lab.nodes().try_for_each(|node| eventually("the bridge", || Ok(node.flows("br-tun")?.is_empty())))?;
    never_heard(&[&underlay], "early", || shout(&guests[0], "early"))?;

    let mut sent = 0;
    lab.nodes().try_for_each(|node| node.role(Role::Ovs).start())?;
    let heard = [listen(&guests[1])?, listen(&guests[2])?];
    eventually("broadcasts to arrive", || {
        sent += 1;
        shout(&guests[0], "storm")?;
        Ok(heard.iter().all(|capture| capture.count_containing("storm").is_ok_and(|count| count > 0)))
    })?;
    holds_for(Duration::from_secs(1), "one copy per peer", || Ok(underlay.count_containing("storm")? <= 2 * sent))
}

#[test]
fn f15_flooding_is_exact_after_restarts() -> Result<()> {
    let lab = cloud(3).up()?;
    let mut networks = Vec::new();
    for nodes in [&[1, 2][..], &[1, 3], &[2, 3], &[1, 2, 3]].repeat(2) {
        let network = open_network(&lab, "vxlan")?;
        networks
            .push(nodes.iter().map(|&node| guest(&lab, node, &network, 10 + node as u8)).collect::<Result<Vec<_>>>()?);
    }
    let exact = || networks.iter().try_for_each(|guests| floods_exactly(&guests.iter().collect::<Vec<_>>()));
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    exact()?;

    // With the server stopped, no forwarding update comes.
    lab.server().freeze()?;
    node.vswitchd().crash_and_start()?;
    exact()?;
    agent.crash_and_start()?;
    exact()?;
    lab.server().thaw()?;
    in_sync(node)?;
    exact()?;

    // As after a reboot that lost the state directory: nothing is known, and guests come back one by one.
    agent.kill()?;
    let local = || networks.iter().flatten().filter(|guest| guest.node().name() == node.name());
    local().try_for_each(Guest::remove_from_switch)?;
    node.sh(format!("rm -r {}/*", node.path("lib")))?;
    node.vswitchd().crash_and_start()?;
    agent.start()?;
    for guest in local() {
        guest.add_to_switch()?;
        eventually("the port to be wired", || Ok(cause(node, guest.port())?.is_empty()))?;
    }
    exact()
}

#[test]
fn f16_first_ports_that_come_together_learn_every_peer() -> Result<()> {
    let lab = cloud(3).up()?;
    for _ in 0..5 {
        let network = open_network(&lab, "vxlan")?;
        let (stays, leaves) = (guest(&lab, 2, &network, 11)?, guest(&lab, 3, &network, 12)?);
        let first = [13, 14, 15].map(|host| unplugged(&lab, 1, &network, host).unwrap());
        thread::scope(|scope| {
            let deletion = scope.spawn(|| lab.api().delete(leaves.port()));
            Guest::plug_all(&first).and(deletion.join().unwrap())
        })?;
        first.iter().try_for_each(|guest| activate(&lab, guest))?;
        floods_exactly(&[&first[0], &first[1], &first[2], &stays])?;
        first.iter().try_for_each(|guest| stays.ping(guest.ip()))?;
    }
    Ok(())
}

#[test]
fn f17_peers_follow_an_endpoint_that_moves() -> Result<()> {
    for l2_population in [true, false] {
        let lab = cloud(2).l2_population(l2_population).up()?;
        let network = network(&lab, "vxlan")?;
        let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 2, &network, 12)?);
        a.ping(b.ip())?;

        let (moved, old, new) = (lab.node(2), lab.node(2).tunnel_ip(), "198.18.1.99");
        moved.role(Role::Ovs).stop()?;
        moved.sh(format!("ip address del {old}/24 dev br-underlay; ip address add {new}/24 dev br-underlay"))?;
        moved.set("ovs", "local_ip", new)?;
        moved.role(Role::Ovs).start()?;
        eventually("only the new tunnel to be left", || Ok(tunnels(lab.node(1))? == [new]))?;
        a.ping(b.ip())?;
        lab.nodes().try_for_each(in_sync)?;
    }
    Ok(())
}
