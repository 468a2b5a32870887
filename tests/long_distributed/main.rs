//! Distributed routers through restarts and changes.

#[path = "../routers/following.rs"]
mod following;
#[path = "../distributed/scene.rs"]
pub mod scene;
#[path = "../routers/site.rs"]
pub mod site;

use std::net::IpAddr;

use isospin_lab::{Builder, Guest, Lab, Namespace, OUTSIDE_IP, Resource, Result, Role, eventually, json};
use scene::{Scene, cloud, ensure_seen};
use site::Site;

fn verified(lab: &Lab) -> Result<()> {
    lab.nodes().try_for_each(|node| {
        eventually(&format!("{} to be in sync", node.name()), || node.isospin(&["verify"]).map(|_| true))
    })
}

#[test]
fn agents_restart_without_loss_and_everything_returns_after_the_switch() -> Result<()> {
    let scene = Scene::new(cloud().up()?, &["vxlan", "vlan"])?;
    let lab = scene.lab();
    scene.routes()?;
    scene.translates()?;
    verified(lab)?;

    let mut streams = scene.distributed_streams()?;
    for pair in &scene.pairs {
        streams.push(pair.private.stream_ping(OUTSIDE_IP)?);
    }
    for node in lab.nodes() {
        [Role::Ovs, Role::L3].into_iter().try_for_each(|role| node.role(role).crash_and_start())?;
    }
    verified(lab)?;
    lab.nodes().try_for_each(|node| node.flush_datapath())?;
    streams.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))?;

    lab.server().freeze()?;
    for node in lab.nodes() {
        node.vswitchd().crash_and_start()?;
    }
    scene.routes()?;
    lab.server().thaw()?;
    scene.translates()?;
    verified(lab)
}

#[test]
fn the_routers_mac_stays_off_the_wire_and_a_trace_says_so() -> Result<()> {
    let scene = Scene::new(cloud().up()?, &["vlan"])?;
    let (lab, pair) = (scene.lab(), &scene.pairs[0]);
    scene.routes()?;
    let query = format!("ports?device_owner=network:router_interface_distributed&network_id={}", pair.networks[1].id());
    let router = lab.api().list(&query)?[0].mac();
    let wire = lab.fabric().capture("node2-phys1", &format!("ether src {router}"))?;
    let heard = pair.private.capture("eth0", &format!("icmp and ether src {router}"))?;
    pair.public.ping(pair.private.ip())?;
    heard.wait_frames(1)?;
    assert_eq!(wire.text()?, "");

    let journey = lab.node(2).isospin(&["trace", pair.public.port().id(), "--to", &pair.private.ip().to_string()])?;
    assert!(
        ["routed by router", "DVR MAC", "sent out of br-phys1"].iter().all(|words| journey.contains(words)),
        "{journey}"
    );
    let journey = lab.node(2).isospin(&["trace", pair.public.port().id(), "--to", &OUTSIDE_IP.to_string()])?;
    assert!(journey.contains(&format!("becomes {}", pair.floating.1)), "{journey}");
    Ok(())
}

/// While a floating IP moves, its old host may still pass a connection on, under another address.
fn comes_to_be_seen(client: &Namespace, target: IpAddr, server: &Namespace, from: IpAddr) -> Result<()> {
    eventually("the move to be complete", || ensure_seen(client, (target, 80), server, 80, from).map(|()| true))
}

#[test]
fn a_floating_ip_moves_between_hosts_and_a_host_without_guests_loses_the_router() -> Result<()> {
    let scene = Scene::new(cloud().l3_mode(3, "dvr_no_external").up()?, &["vxlan"])?;
    let (lab, api, pair) = (scene.lab(), scene.lab().api(), &scene.pairs[0]);
    let (outside, (floating, address)) = (lab.outside(), &pair.floating);
    scene.routes()?;

    let heir = lab.boot(3, &pair.networks[0])?;
    api.update(floating, json!({"port_id": heir.port().id()}))?;
    comes_to_be_seen(&outside, *address, &heir, OUTSIDE_IP.into())?;
    comes_to_be_seen(&heir, OUTSIDE_IP.into(), &outside, *address)?;
    comes_to_be_seen(&pair.public, OUTSIDE_IP.into(), &outside, scene.site.gateway_ip()?)?;
    assert!(!lab.node(3).netns_names()?.concat().contains("fip-"));

    pair.public.unplug()?;
    api.delete(pair.public.port())?;
    eventually("node2 to lose the router", || Ok(!lab.node(2).netns_names()?.concat().contains("qrouter-")))?;
    let newcomer = lab.boot(2, &pair.networks[0])?;
    newcomer.ping(pair.private.ip())?;
    api.update(floating, json!({"port_id": newcomer.port().id()}))?;
    comes_to_be_seen(&outside, *address, &newcomer, OUTSIDE_IP.into())?;
    verified(lab)
}

fn streams_follow(lab: Builder) -> Result<()> {
    let site = Site::new(lab.set("DEFAULT", "ha_vrrp_advert_int", "1").up()?)?;
    let (lab, network) = (&site.lab, site.network("198.19.0.0/24")?);
    let network_nodes: Vec<_> = (1..=if site.router["ha"] == true { 2 } else { 1 }).map(|n| lab.node(n)).collect();
    following::streams_follow_translations(&site, &lab.boot(3, &network)?, &network_nodes)?;
    let boot = |port: &Resource| lab.boot_port(3, port);
    following::an_address_takes_no_stream_to_its_next_holder(&site, &network, boot, &network_nodes)?;
    if site.router["distributed"] == true {
        let snat = lab.node(1).netns(&format!("snat-{}", site.router.id()));
        assert_eq!(snat.sh("cat /proc/sys/net/netfilter/nf_conntrack_tcp_loose")?.trim(), "0");
    }
    verified(lab)
}

#[test]
fn streams_follow_a_distributed_routers_translations() -> Result<()> {
    streams_follow(cloud())
}

#[test]
fn streams_follow_an_ha_routers_translations() -> Result<()> {
    streams_follow(Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).role(Role::L3, &[1, 2]).ha())
}

#[test]
fn streams_follow_a_distributed_ha_routers_translations() -> Result<()> {
    streams_follow(Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).distributed(&[1, 2]).ha())
}

/// A guest with a static address and default route in one subnet.
fn guest_in(lab: &Lab, node: usize, network: &Resource, subnet: &Resource) -> Result<Guest> {
    let guest = lab.plug(node, &lab.api().port_with(network, json!({"fixed_ips": [{"subnet_id": subnet.id()}]}))?)?;
    guest.add_address(&format!("{}/{}", guest.ip(), if guest.ip().is_ipv4() { 24 } else { 64 }))?;
    guest.sh(format!("ip route replace default via {}", subnet.text("gateway_ip")))?;
    lab.api().wait_active(guest.port()).map(|()| guest)
}

#[test]
fn subnets_of_one_network_are_routed_over_ipv4_and_ipv6() -> Result<()> {
    let site = Site::new(cloud().up()?)?;
    let (lab, api) = (&site.lab, site.lab.api());
    let network = api.create("networks", json!({}))?;
    for cidrs in [["198.19.0.0/24", "198.19.1.0/24"], ["fd19:0:0:1::/64", "fd19:0:0:2::/64"]] {
        let mut guests = Vec::new();
        for (node, cidr) in (2..).zip(cidrs) {
            let subnet = api.subnet(&network, cidr, json!({"enable_dhcp": false}))?;
            site.attach(subnet.id())?;
            guests.push(guest_in(lab, node, &network, &subnet)?);
        }
        for (from, to) in [(&guests[0], &guests[1]), (&guests[1], &guests[0])] {
            ensure_seen(from, (to.ip(), 80), to, 80, from.ip())?;
        }
    }
    verified(lab)
}
