//! HA and distributed routers under a stock server: beside stock L3 agents, taken over from them, and handed back.

#[path = "../routers/pair.rs"]
mod pair;
#[path = "../routers/site.rs"]
mod site;

use isospin_lab::{Builder, Flavor, Host, Lab, OUTSIDE_IP, Result, Role, eventually, json, wait_within};
use pair::{IPV6_GATEWAY, Pair, SLOW, plug, wait_verified};
use site::{Site, seen_as};

fn cloud(nodes: usize) -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).stock(&[Role::Server, Role::L3]);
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

#[test]
fn an_ha_router_is_taken_over_fails_over_to_stock_and_is_handed_back() -> Result<()> {
    let lab = cloud(3).role(Role::L3, &[1, 2]).ha().set("DEFAULT", "ha_vrrp_auth_password", "s3cret");
    let pair = Pair::new(Site::new(lab.up()?)?)?;
    let (site, outside) = (&pair.site, pair.site.lab.outside());
    let (_, public) = site.floating_ip(Some(&pair.guest))?;
    let (first, second) = pair.settled()?;
    let (keepalived, _echo) = (pair.keepalived(first)?, pair.guest.serve(7)?);
    outside.ping(public)?;
    assert_eq!(monitors(first), 1);

    let (pings, stream) = (outside.stream_ping(public)?, outside.stream_tcp(public, 7)?);
    take_over(first)?;
    eventually("stock's monitor is gone", || Ok(monitors(first) == 0))?;
    let (_, another) = site.floating_ip(Some(&plug(site, 3, &pair.network)?))?;
    outside.ping(another)?;
    let taking_over = pings.stop();
    println!("taking over the active node: {taking_over:?}");
    taking_over.lossless()?;
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(first)?), (first.name(), keepalived));

    // Each kind of agent leads once, and stands by once, beside the other.
    for (from, to) in [(first, second), (second, first)] {
        let pings = outside.stream_ping(public)?;
        pair.cut_off(from)?;
        eventually("the standby leads", || pair.has(to, public))?;
        pings.wait_flowing()?;
        println!("from {} to {}: {:?}", from.name(), to.name(), pings.stop());
        pair.rejoin(from)?;
        assert_eq!(pair.settled()?.0.name(), to.name());
        outside.ping(another)?;
    }
    assert!(pair.has(first, IPV6_GATEWAY.parse()?)?);
    wait_verified(first)?;

    let pings = outside.stream_ping(public)?;
    hand_back(first)?;
    outside.ping(site.floating_ip(Some(&plug(site, 3, &pair.network)?))?.1)?;
    println!("handing back the active node: {:?}", pings.stop());
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(first)?), (first.name(), keepalived));
    stream.wait_flowing()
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
    let site = Site::new(cloud(2).distributed(&[1]).stock(&[Role::Ovs]).up()?)?;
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

    let pings = streams()?;
    lab.nodes().try_for_each(hand_back)?;
    api.delete(&floating)?;
    wait_within(SLOW, "stock removes our rule", || {
        Ok((!routing(lab.node(2))?.concat().contains(&format!("from {} ", newcomer.ip()))).then_some(()))
    })?;
    pings.iter().try_for_each(|stream| stream.wait_flowing())?;
    println!("handing back: {:?}", pings.map(|stream| stream.stop()));
    Ok(())
}
