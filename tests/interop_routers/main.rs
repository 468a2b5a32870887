//! HA and distributed routers under a stock server: beside stock L3 agents, taken over from them, and handed back.

#[path = "../routers/connections.rs"]
mod connections;
#[path = "../routers/limits.rs"]
pub mod limits;
#[path = "../routers/pair.rs"]
mod pair;
#[path = "../routers/site.rs"]
pub mod site;

use std::{fs, net::IpAddr};

use anyhow::ensure;
use connections::{outlive_two_fail_overs, with_conntrackd};
use isospin_lab::{Builder, Flavor, Host, Lab, OUTSIDE_IP, Resource, Result, Role, eventually, json, wait_within};
use pair::{IPV6_GATEWAY, Pair, SLOW, plug, wait_verified};
use site::{Site, seen_as};

fn cloud(nodes: usize) -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).stock(&[Role::Server]).rootwrap();
    lab.role(Role::Dhcp, &[]).role(Role::Metadata, &[])
}

fn take_over(node: &Host) -> Result<()> {
    node.swap(Role::L3, Flavor::Isospin)?;
    wait_verified(node)
}

fn hand_back(node: &Host) -> Result<()> {
    let config = node.config_args(&[Role::L3]);
    let release = [vec!["release", "l3"], config.iter().map(String::as_str).collect()].concat();
    node.swap(Role::L3, Flavor::Stock)?;
    wait_within(SLOW, "stock has every namespace", || node.isospin(&release).map(Some)).map(drop)
}

fn monitors(node: &Host) -> usize {
    node.pids().iter().filter(|pid| pid.command_line().contains("--monitor_interface")).count()
}

/// Node 1 has a stock L3 agent, and node 2 isospin's.
fn mixed_pair() -> Result<Pair> {
    let lab = cloud(3).role(Role::L3, &[1, 2]).stock_on(1, &[Role::L3]).ha();
    Pair::new(Site::new(lab.set("DEFAULT", "ha_vrrp_auth_password", "s3cret").up()?)?)
}

/// The stock server moves the bindings one by one, many seconds after the election, and each move costs packets.
fn wait_ports_on(pair: &Pair, node: &Host, inner_owner: &str) -> Result<()> {
    let query = format!("ports?device_owner=network:router_gateway&device_owner=network:{inner_owner}");
    wait_within(SLOW, "the router's ports have followed it", || {
        let ports = pair.site.lab.api().list(&query)?;
        Ok(ports.iter().all(|port| port["binding:host_id"] == node.name() && port["status"] == "ACTIVE").then_some(()))
    })
}

fn fail_over(pair: &Pair, public: IpAddr) -> Result<()> {
    let (from, to) = pair.settled()?;
    let pings = pair.site.lab.outside().stream_ping(public)?;
    pair.cut_off(from)?;
    eventually("the standby leads", || pair.has(to, public))?;
    pings.wait_flowing()?;
    println!("from {} to {}: {:?}", from.name(), to.name(), pings.stop());
    pair.rejoin(from)?;
    assert_eq!(pair.settled()?.0.name(), to.name());
    Ok(())
}

#[test]
fn an_ha_router_moves_between_a_stock_agent_and_ours_and_is_taken_over_in_place() -> Result<()> {
    let pair = mixed_pair()?;
    let (site, outside, stock) = (&pair.site, pair.site.lab.outside(), pair.site.lab.node(1));
    let (_, public) = site.floating_ip(Some(&pair.guest))?;
    let file = stock.path(&format!("lib/ha_confs/{}/keepalived.conf", site.router.id()));
    let wait_known = |address: IpAddr| {
        wait_within(SLOW, "stock knows the address", || {
            Ok(fs::read_to_string(&file)?.contains(&format!("{address}/")).then_some(()))
        })
    };
    wait_known(public)?;
    fail_over(&pair, public)?;
    if pair.settled()?.0.name() != stock.name() {
        fail_over(&pair, public)?;
    }
    wait_ports_on(&pair, stock, "ha_router_replicated_interface")?;
    let keepalived = pair.keepalived(stock)?;
    assert_ne!(monitors(stock), 0);

    // Guests are plugged in while the pings cross a tunnel.
    site.lab.nodes().try_for_each(Host::disable_datapath_cache)?;
    let pings = outside.stream_ping(public)?;
    take_over(stock)?;
    eventually("stock's monitor is gone", || Ok(monitors(stock) == 0))?;
    outside.ping(site.floating_ip(Some(&plug(site, 3, &pair.network)?))?.1)?;
    pair.guest.ping(IPV6_GATEWAY)?;
    let taking_over = pings.stop();
    println!("taking over the active node: {taking_over:?}");
    taking_over.lossless()?;
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(stock)?), (stock.name(), keepalived));

    let pings = outside.stream_ping(public)?;
    hand_back(stock)?;
    let (_, latest) = site.floating_ip(Some(&plug(site, 3, &pair.network)?))?;
    wait_known(latest)?;
    outside.ping(latest)?;
    let handing_back = pings.stop();
    println!("handing back the active node: {handing_back:?}");
    handing_back.lossless()?;
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(stock)?), (stock.name(), keepalived));
    fail_over(&pair, public)
}

/// Node 1 has a stock L3 agent, and node 2 isospin's.
fn conntrackd_pair(lab: Builder) -> Result<Pair> {
    let lab = lab.role(Role::L3, &[1, 2]).stock_on(1, &[Role::L3]).ha().set("DEFAULT", "ha_vrrp_advert_int", "1");
    Pair::new(Site::new(with_conntrackd(lab).up()?)?)
}

#[test]
fn conntrackd_keeps_connections_between_a_stock_agent_and_ours() -> Result<()> {
    let pair = conntrackd_pair(cloud(3))?;
    outlive_two_fail_overs(&pair, Some(pair.site.lab.node(1))).map(drop)
}

#[test]
fn conntrackd_is_taken_over_and_handed_back_under_our_server() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).rootwrap().role(Role::Dhcp, &[]).role(Role::Metadata, &[]);
    let pair = conntrackd_pair(lab)?;
    let (node, router) = (pair.site.lab.node(1), pair.site.router.id());
    node.daemon("conntrackd", router)?;
    take_over(node)?;
    let ours = node.daemon("conntrackd", router)?;
    let updates = || node.role(Role::L3).log().matches("Finished a router update").count();
    let before = updates();
    hand_back(node)?;
    // Its first update reloads keepalived, which must not fall into an election.
    wait_within(SLOW, "stock has set the router up", || Ok((updates() > before && monitors(node) > 0).then_some(())))?;
    outlive_two_fail_overs(&pair, Some(node))?;
    assert_eq!(node.daemon("conntrackd", router)?, ours);
    Ok(())
}

#[test]
fn the_active_snat_half_of_a_distributed_router_is_taken_over_in_place() -> Result<()> {
    let pair = Pair::new(Site::new(cloud(3).distributed(&[1, 2]).stock_on(1, &[Role::L3]).ha().up()?)?)?;
    let (stock, gateway) = (pair.site.lab.node(1), pair.site.gateway_ip()?);
    if pair.settled()?.0.name() != stock.name() {
        fail_over(&pair, gateway)?;
    }
    wait_ports_on(&pair, stock, "router_centralized_snat")?;
    let (keepalived, pings) = (pair.keepalived(stock)?, pair.guest.stream_ping(OUTSIDE_IP)?);
    take_over(stock)?;
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(stock)?), (stock.name(), keepalived));
    let taking_over = pings.stop();
    println!("taking over the SNAT half: {taking_over:?}");
    taking_over.lossless()
}

/// What the kernel holds for a distributed router and its way out, in a form that does not depend on who made it.
fn routing(node: &Host) -> Result<Vec<String>> {
    let script =
        "ip -o -4 address | awk '{print $2, $4}'; ip rule; ip -6 rule; ip neighbour show nud permanent | grep qr- || :
        ip -4 route show table all | sed 's/ proto [a-z]*//'; ip -6 route show table all | grep 'table [0-9]' || :";
    let mut lines = Vec::new();
    for name in node.netns_names()? {
        lines.extend(node.netns(&name).sh(script)?.lines().map(|line| format!("{name}: {}", line.trim())));
    }
    lines.retain(|line| !line.contains("broadcast"));
    lines.sort();
    Ok(lines)
}

#[test]
fn a_distributed_router_is_taken_over_as_it_is_and_handed_back() -> Result<()> {
    let site = Site::new(cloud(2).distributed(&[1]).stock(&[Role::Ovs, Role::L3]).up()?)?;
    let (lab, api, outside) = (&site.lab, site.lab.api(), site.lab.outside());
    let network = |cidr| {
        let network = api.create("networks", json!({"port_security_enabled": false}))?;
        site.attach(api.subnet(&network, cidr, json!({"enable_dhcp": false}))?.id()).map(|()| network)
    };
    let (blue, green) = (network("198.19.0.0/24")?, network("198.19.1.0/24")?);
    let (near, far) = (plug(&site, 1, &blue)?, plug(&site, 2, &green)?);
    let (shy, hidden) = (plug(&site, 2, &blue)?, plug(&site, 2, &blue)?);
    site.attach(
        api.subnet(&green, "2001:db8::/64", json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}))?.id(),
    )?;
    let (_, public) = site.floating_ip(Some(&far))?;
    for (from, to) in [(&outside, public), (&*shy, OUTSIDE_IP.into()), (&*near, far.ip())] {
        wait_within(SLOW, "stock routes", || Ok(from.can_ping(to)?.then_some(())))?;
    }
    // Those pings pass as soon as stock has done IPv4, and the IPv6 subnet came later.
    let ports = api.list(&format!("ports?network_id={}", green.id()))?;
    let neighbours = ports.iter().filter(|port| port["device_owner"] != "network:router_interface_distributed");
    let mut awaited = Vec::from_iter(neighbours.flat_map(Resource::ips).map(|address| format!(": {address} dev qr-")));
    awaited.extend(["from 2001:db8::/64 lookup", "default via 2001:db8::"].map(String::from));
    for node in lab.nodes() {
        wait_within(SLOW, "stock has set up the IPv6 subnet", || {
            let lines = routing(node)?.join("\n");
            let missing = Vec::from_iter(awaited.iter().filter(|text| !lines.contains(*text)));
            ensure!(missing.is_empty(), "{} lacks {missing:?}", node.name());
            Ok(Some(()))
        })?;
    }
    let streams = || {
        Ok::<_, anyhow::Error>([
            outside.stream_ping(public)?,
            shy.stream_ping(OUTSIDE_IP)?,
            near.stream_ping(far.ip())?,
        ])
    };
    let (pings, stocks) = (streams()?, [routing(lab.node(1))?, routing(lab.node(2))?]);

    lab.nodes().try_for_each(take_over)?;
    let reports = pings.map(|stream| stream.stop());
    println!("taking over: {reports:?}");
    for (node, stocks) in lab.nodes().zip(stocks) {
        let ours = routing(node)?;
        let changed: Vec<_> =
            ours.iter().chain(&stocks).filter(|l| !(ours.contains(l) && stocks.contains(l))).collect();
        assert!(changed.is_empty(), "{changed:#?} of {ours:#?}");
    }
    reports.iter().try_for_each(|report| report.lossless())?;

    println!("the kernel holds what stock had put there");
    let newcomer = plug(&site, 2, &network("198.19.2.0/24")?)?;
    newcomer.ping(near.ip())?;
    assert_eq!(seen_as(&newcomer, (OUTSIDE_IP.into(), 80), &outside, 80)?, site.gateway_ip()?);
    let (floating, second) = site.floating_ip(Some(&newcomer))?;
    api.wait_status(&floating, "ACTIVE")?;
    assert_eq!(seen_as(&far, (second, 80), &newcomer, 80)?, public);
    let (forwarded, third) = site.floating_ip(None)?;
    let forwarding = json!({"port_forwarding": {
        "protocol": "tcp", "external_port": 2222, "internal_port": 22,
        "internal_port_id": hidden.port().id(), "internal_ip_address": hidden.ip(),
    }});
    api.post(&format!("{}/port_forwardings", forwarded.path()), forwarding)?;
    assert_eq!(seen_as(&outside, (third, 2222), &hidden, 22)?, OUTSIDE_IP);
    lab.nodes().try_for_each(wait_verified)?;

    println!("a new network, floating IP and forwarded port work");
    let pings = streams()?;
    lab.nodes().try_for_each(hand_back)?;
    api.delete(&floating)?;
    wait_within(SLOW, "stock removes our rule", || {
        Ok((!routing(lab.node(2))?.concat().contains(&format!("from {} ", newcomer.ip()))).then_some(()))
    })?;
    pings.iter().try_for_each(|stream| stream.wait_flowing())?;
    let reports = pings.map(|stream| stream.stop());
    println!("handing back: {reports:?}");
    reports.iter().try_for_each(|report| report.lossless())
}

#[test]
fn our_agent_keeps_to_a_stock_servers_limits() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).stock(&[Role::Server]).role(Role::L3, &[1]).qos();
    let site = Site::new(lab.up()?)?;
    limits::limits_hold(&site, 1, (site.node(), "qrouter"), (site.node(), "qrouter"))
}
