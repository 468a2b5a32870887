//! Swapping the DHCP and L3 agents under a stock server, and back. Stock's run as `neutron`, as packages have them.

#[path = "../routers/site.rs"]
mod site;

use std::time::Duration;

use isospin_lab::{Flavor, Host, Lab, OUTSIDE_IP, Result, Role, eventually, json, wait_within};
use site::{Site, seen_as};

const ROLES: [Role; 2] = [Role::Dhcp, Role::L3];
const STOCK_PATIENCE: Duration = Duration::from_secs(300);

#[test]
fn networks_and_routers_are_taken_over_and_handed_back() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).role(Role::L3, &[1]).stock(&[Role::Server]).stock(&ROLES);

    let site = Site::new(lab.set("DEFAULT", "force_metadata", "true").rootwrap().up()?)?;
    // Guests are plugged in while the pings cross a tunnel.
    site.lab.nodes().try_for_each(Host::disable_datapath_cache)?;
    let (lab, api, node, outside) = (&site.lab, site.lab.api(), site.node(), site.lab.outside());
    let network = site.network("198.19.0.0/24")?;
    let slaac =
        api.subnet(&network, "2001:db8::/64", json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}))?;
    site.attach(slaac.id())?;
    let guest = lab.plug(2, &api.port(&network)?)?;
    wait_within(STOCK_PATIENCE, "stock serves the guest", || guest.dhcp_once(2).map(Some))?;
    let (_, public) = site.floating_ip(Some(&guest))?;
    wait_within(STOCK_PATIENCE, "stock routes", || Ok(outside.can_ping(public)?.then_some(())))?;
    let daemons =
        || Ok::<_, anyhow::Error>([node.daemon("dnsmasq", network.id())?, node.daemon("radvd", site.router.id())?]);
    let (stocks, lease) = (daemons()?, guest.dhcp()?);
    // Advertisements with a router lifetime of zero.
    let withdrawals = guest.capture_incoming("eth0", "icmp6 and ip6[40] == 134 and ip6[46:2] == 0")?;
    let _echoes = (guest.serve(7)?, outside.serve(7)?);
    let connections = [outside.stream_tcp(public, 7)?, guest.stream_tcp(OUTSIDE_IP, 7)?];
    let pings = outside.stream_ping(public)?;

    ROLES.into_iter().try_for_each(|role| node.swap(role, Flavor::Isospin))?;
    eventually("stock's chains are gone", || {
        Ok(!site.namespace().sh("iptables-save; ip6tables-save")?.contains("neutron"))
    })?;
    eventually("stock's proxies are gone", || Ok(node.daemons("haproxy", "").is_empty()))?;
    site.wait_verified()?;
    assert!(!node.netns(&format!("qdhcp-{}", network.id())).sh("iptables-save")?.contains("neutron"));
    assert_eq!((daemons()?, guest.dhcp()?), (stocks, lease));

    let ours = site.network("198.19.1.0/24")?;
    let newcomer = lab.boot(1, &ours)?;
    newcomer.ping(guest.dhcp()?.ip)?;
    assert_eq!(seen_as(&newcomer, (OUTSIDE_IP.into(), 80), &outside, 80)?, site.gateway_ip()?);
    let (floating, second) = site.floating_ip(Some(&newcomer))?;
    api.wait_status(&floating, "ACTIVE")?;
    outside.ping(second)?;
    api.update(&floating, json!({"port_id": null}))?;
    api.wait_status(&floating, "DOWN")?;
    let forwarding = json!({"port_forwarding": {
        "protocol": "tcp", "external_port": 2222, "internal_port": 22,
        "internal_port_id": newcomer.port().id(), "internal_ip_address": newcomer.ip(),
    }});
    api.post(&format!("{}/port_forwardings", floating.path()), forwarding)?;
    assert_eq!(seen_as(&outside, (second, 2222), &newcomer, 22)?, OUTSIDE_IP);

    let taking_over = pings.stop();
    println!("taking over: {taking_over:?}");
    taking_over.lossless()?;

    let pings = outside.stream_ping(public)?;
    let config = node.config_args(&ROLES);
    let release = [vec!["release", "dhcp,l3"], config.iter().map(String::as_str).collect()].concat();
    ROLES.into_iter().try_for_each(|role| node.role(role).stop())?;
    assert!(node.isospin(&release).is_err(), "the only rules were released");
    ROLES.into_iter().try_for_each(|role| node.swap(role, Flavor::Stock))?;
    wait_within(STOCK_PATIENCE, "stock has the router", || node.isospin(&release).map(Some))?;
    assert!(!site.namespace().sh("nft list tables")?.contains("isospin"));
    assert!(!node.vsctl("list Interface")?.contains("isospin-namespace"));
    for network in [&network, &ours] {
        let latecomer = lab.plug(2, &api.port(network)?)?;
        wait_within(STOCK_PATIENCE, "stock serves a new guest", || latecomer.dhcp_once(2).map(Some))?;
        latecomer.ping(OUTSIDE_IP)?;
    }

    let going_back = pings.stop();
    println!("going back: {going_back:?}");
    going_back.lossless()?;
    assert_eq!((node.daemon("radvd", site.router.id())?, withdrawals.frames()?.len()), (stocks[1], 0));
    for role in ROLES {
        assert!(!node.role(role).log().contains("Permission denied"), "the stock {role} agent was refused a file");
    }
    connections.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))
}
