//! VIPs through restarts, tampering and the loss of every balancer.

use std::collections::BTreeSet;

use isospin_lab::{Guest, Lab, Resource, Result, Role, Vip, eventually, json};

use crate::{balancing::*, support::*};

const ALL: &[usize] = &[1, 2, 3];

fn dual_stack_guest(lab: &Lab, node: usize, network: &Resource) -> Result<Guest> {
    let guest = lab.plug(node, &lab.api().port(network)?)?;
    for ip in guest.port().ips() {
        guest.add_address(&format!("{ip}/{}", if ip.is_ipv4() { 23 } else { 64 }))?;
    }
    lab.api().wait_active(guest.port()).map(|()| guest)
}

#[test]
fn a_vip_survives_restarts_and_tampering_and_fails_over_without_an_agent() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[]).balancers(3).up()?;
    let (node, network) = (lab.node(1), network(&lab, "vxlan")?);
    lab.api().subnet(&network, "fd19::/64", json!({"enable_dhcp": false}))?;
    // The VIP is older than the guests, so the agents have to ask for it.
    let vip = lab.vip(&network)?;
    let (client, far) = (dual_stack_guest(&lab, 1, &network)?, dual_stack_guest(&lab, 2, &network)?);
    assert_eq!(vip.port().ips().len(), 2);
    for ip in vip.port().ips() {
        [&client, &far].into_iter().try_for_each(|guest| spreads_over(guest, ip, ALL))?;
    }
    let (agent, wanted) = (node.role(Role::Ovs), groups(node)?);

    let streams = [client.stream_tcp(vip.ip(), Vip::ECHO_PORT)?, client.stream_ping(vip.ip())?];
    agent.crash_and_start()?;
    in_sync(node)?;
    node.flush_datapath()?;
    streams.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))?;

    let id = wanted[0].split(',').next().unwrap_or_default();
    for damage in [format!("mod-group br-tun {id},type=select"), "add-group br-tun group_id=9,type=all".to_owned()] {
        node.ofctl(&damage)?;
        eventually(&format!("{damage} to be undone"), || Ok(groups(node)? == wanted))?;
    }
    node.vsctl("clear Interface vxlan-c61201dd bfd -- del-port vxlan-c61201de")?;
    in_sync(node)?;
    assert_eq!(node.vsctl("--bare --columns=name find Interface bfd:enable=true")?.split_whitespace().count(), 3);
    spreads_over(&client, vip.ip(), ALL)?;

    // As after a reboot: only the copy on disk knows the VIP.
    eventually("the VIP to be saved", || {
        node.sh(format!("grep -rq {} {}", vip.port().id(), node.path("lib"))).map(|_| true)
    })?;
    lab.server().stop()?;
    agent.kill()?;
    node.vswitchd().crash_and_start()?;
    agent.start()?;
    spreads_over(&client, vip.ip(), ALL)?;

    agent.stop()?;
    lab.balancer(1).vswitchd().kill()?;
    spreads_over(&client, vip.ip(), &[2, 3])?;
    lab.start()?;
    [2, 3].into_iter().try_for_each(|number| lab.balancer(number).vswitchd().kill())?;
    eventually("trace to blame BFD", || Ok(trace(&client, vip.ip())?.contains("BFD sees no load balancer alive")))?;
    client.ping(far.ip())?;

    agent.stop()?;
    let files = node.config_args(&[Role::Ovs]);
    let said =
        node.isospin(&[vec!["release", "ovs", "--force"], files.iter().map(String::as_str).collect()].concat())?;
    assert!(said.contains("balancers"), "{said}");
    assert_eq!((groups(node)?, node.vsctl("find Interface bfd:enable=true")?), (Vec::new(), String::new()));
    Ok(())
}

#[test]
fn the_hash_fields_and_the_device_owners_are_the_operators_choice() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).tunnels(&["vxlan"]).l2_population(true).balancers(3);
    let lab =
        lab.set("ovs", "to_idc_lb_hash_fields", "nw_src").set("isospin", "vip_device_owners", "lb:a,lb:b").up()?;
    let (node, network) = (lab.node(1), network(&lab, "vxlan")?);
    let (client, vip) = (guest(&lab, 1, &network, 201)?, lab.vip(&network)?);
    in_sync(node)?;
    assert!(!client.can_ping(vip.ip())?);

    lab.api().update(vip.port(), json!({"device_owner": "lb:b"}))?;
    client.ping(vip.ip())?;
    let reached = (0..32).map(|_| client.balanced_to(vip.ip())).collect::<Result<BTreeSet<_>>>()?;
    assert_eq!(reached.len(), 1, "one source reaches {reached:?}");

    let stream = client.stream_ping(vip.ip())?;
    lab.api().update(vip.port(), json!({"admin_state_up": false}))?;
    stream.wait_silent()
}
