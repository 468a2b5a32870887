//! HA routers, alone and as the SNAT half of distributed ones, under the slow faults.

#[path = "../routers/connections.rs"]
mod connections;
#[path = "../routers/pair.rs"]
mod pair;
#[path = "../routers/site.rs"]
pub mod site;

use std::{net::IpAddr, time::Duration};

use connections::{fail_over, outlive_two_fail_overs, with_conntrackd};
use isospin_lab::{Builder, Host, Lab, OUTSIDE_IP, Result, Role, Value, eventually, holds_for, json};
use pair::{IPV6_GATEWAY, Pair, plug, wait_verified};
use site::{Site, seen_as};

fn cloud() -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).role(Role::Dhcp, &[]).role(Role::L3, &[1, 2]).ha()
}

/// Leads port 2222 of a new floating IP to the guest's port 22.
fn forward(pair: &Pair) -> Result<IpAddr> {
    let (floating, address) = pair.site.floating_ip(None)?;
    let forwarding = json!({"port_forwarding": {
        "protocol": "tcp", "external_port": 2222, "internal_port": 22,
        "internal_port_id": pair.guest.port().id(), "internal_ip_address": pair.guest.ip(),
    }});
    pair.site.lab.api().post(&format!("{}/port_forwardings", floating.path()), forwarding).map(|_| address)
}

/// SNAT, the forwarded port and IPv6 work, and both hosts are as they should be.
fn assert_serves(pair: &Pair, forwarded: IpAddr) -> Result<()> {
    let outside = pair.site.lab.outside();
    assert_eq!(seen_as(&pair.guest, (OUTSIDE_IP.into(), 80), &outside, 80)?, pair.site.gateway_ip()?);
    assert_eq!(seen_as(&outside, (forwarded, 2222), &pair.guest, 22)?, OUTSIDE_IP);
    pair.guest.ping(IPV6_GATEWAY)?;
    <[_; 2]>::from(pair.settled()?).into_iter().try_for_each(wait_verified)
}

fn has_metadata_proxy(pair: &Pair, node: &Host) -> Result<bool> {
    Ok(node.netns(&format!("qrouter-{}", pair.site.router.id())).sh("ss -Hltn")?.contains(":9697"))
}

fn survives_its_hosts(lab: Builder) -> Result<Pair> {
    let pair = Pair::new(Site::new(lab.up()?)?)?;
    let forwarded = forward(&pair)?;
    assert_serves(&pair, forwarded)?;
    let (first, second) = pair.settled()?;

    let (pings, keepalived) = (pair.guest.stream_ping(OUTSIDE_IP)?, pair.keepalived(first)?);
    for node in [first, second] {
        node.role(Role::L3).restart()?;
        wait_verified(node)?;
    }
    holds_for(Duration::from_secs(8), "the standby stays one", || Ok(!pair.has(second, forwarded)?))?;
    pings.stop().lossless()?;
    assert_eq!(pair.keepalived(first)?, keepalived);

    // The election needs no agent.
    second.role(Role::L3).kill()?;
    let pings = pair.guest.stream_ping(OUTSIDE_IP)?;
    pair.cut_off(first)?;
    eventually("the standby leads", || pair.has(second, forwarded))?;
    pings.wait_flowing()?;
    println!("losing the active node: {:?}", pings.stop());
    second.role(Role::L3).start()?;
    pair.rejoin(first)?;
    assert_eq!(pair.settled()?.0.name(), second.name());
    assert_serves(&pair, forwarded)?;

    for _ in 0..2 {
        pair.settled()?.0.vswitchd().crash_and_start()?;
        assert_serves(&pair, forwarded)?;
    }

    // Killed outright, keepalived leaves its addresses behind.
    let (active, _) = pair.settled()?;
    let (keepalived, pings) = (pair.keepalived(active)?, pair.guest.stream_ping(OUTSIDE_IP)?);
    let pid_files = active.path(&format!("lib/ha_confs/{}.pid.keepalived", pair.site.router.id()));
    active.sh(format!("pids=$(cat {pid_files}*); kill -STOP $pids; kill -KILL $pids"))?;
    eventually("keepalived is back", || Ok(pair.keepalived(active)? != keepalived))?;
    assert_serves(&pair, forwarded)?;
    println!("killing keepalived: {:?}", pings.stop());
    Ok(pair)
}

fn leaves_nothing(pair: &Pair) -> Result<()> {
    let (site, api) = (&pair.site, pair.site.lab.api());
    for floating in api.list("floatingips")? {
        for forwarding in api.get(&format!("{}/port_forwardings", floating.path()))?["port_forwardings"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let path =
                format!("{}/port_forwardings/{}", floating.path(), forwarding["id"].as_str().unwrap_or_default());
            api.request("DELETE", &path, Value::Null)?.ok()?;
        }
        api.delete(&floating)?;
    }
    for subnet in api.list(&format!("subnets?network_id={}", pair.network.id()))? {
        api.put(&format!("{}/remove_router_interface", site.router.path()), json!({"subnet_id": subnet.id()}))?;
    }
    api.delete(&site.router)?;
    for node in site.lab.nodes() {
        eventually("nothing is left", || {
            let files = node.sh(format!("cd {}; ls ha_confs || :; ls ha || :; cat fip-* || :", node.path("lib")))?;
            let has_daemons = ["keepalived", "conntrackd"].iter().any(|name| !node.daemons(name, "").is_empty());
            Ok(node.netns_names()?.is_empty() && !has_daemons && files.is_empty())
        })?;
    }
    Ok(())
}

#[test]
fn a_centralised_router_on_internal_ports() -> Result<()> {
    let pair = survives_its_hosts(cloud().set("DEFAULT", "ovs_use_veth", "false"))?;
    let (active, standby) = pair.settled()?;
    assert_eq!((has_metadata_proxy(&pair, active)?, has_metadata_proxy(&pair, standby)?), (true, false));

    let guest = plug(&pair.site, 3, &pair.network)?;
    let (_echo, (_, public)) = (guest.serve(7)?, pair.site.floating_ip(Some(&guest))?);
    let stream = pair.site.lab.outside().stream_tcp(public, 7)?;
    wait_verified(standby)?;
    pair.cut_off(active)?;
    eventually("the standby leads", || pair.has(standby, public))?;
    stream.wait_flowing()?;
    stream.stop().lossless()?;
    pair.rejoin(active)?;
    leaves_nothing(&pair)
}

#[test]
fn the_snat_half_of_a_distributed_router() -> Result<()> {
    let pair = survives_its_hosts(cloud().distributed(&[1, 2]))?;
    let (site, api) = (&pair.site, pair.site.lab.api());
    assert!(has_metadata_proxy(&pair, site.lab.node(3))?);
    let (_, local) = site.floating_ip(Some(&plug(site, 3, &pair.network)?))?;
    site.lab.outside().ping(local)?;

    // The floating IP of a port that is bound nowhere follows the election.
    let (floating, central) = site.floating_ip(None)?;
    api.update(&floating, json!({"port_id": api.port(&pair.network)?.id()}))?;
    let (active, standby) = pair.settled()?;
    eventually("only the active node has it", || Ok(pair.has(active, central)? && !pair.has(standby, central)?))?;
    leaves_nothing(&pair)
}

#[test]
fn a_host_that_loses_its_upstream_gateway_hands_over_with_its_routes() -> Result<()> {
    let lab = cloud().set("DEFAULT", "ha_vrrp_health_check_interval", "2").set("DEFAULT", "ha_vrrp_auth_type", "AH");
    let pair = Pair::new(Site::new(lab.set("DEFAULT", "ha_vrrp_auth_password", "s3cret").up()?)?)?;
    let routes = ["198.19.0.8", "198.19.0.9"].map(|hop| json!({"destination": "198.19.9.0/24", "nexthop": hop}));
    pair.site.lab.api().update(&pair.site.router, json!({"routes": routes}))?;
    let (first, second) = pair.settled()?;
    let has_both_hops =
        |node| Ok(pair.namespace(node).sh("ip route show 198.19.9.0/24")?.matches("nexthop").count() == 2);
    eventually("the active node has the route", || has_both_hops(first))?;
    let file = second.path(&format!("lib/ha_confs/{}/keepalived.conf", pair.site.router.id()));
    eventually("the standby knows of it", || Ok(std::fs::read_to_string(&file)?.contains("198.19.9.0")))?;
    second.role(Role::L3).stop()?;

    let pings = pair.guest.stream_ping(OUTSIDE_IP)?;
    pair.site.lab.fabric().sh(format!("ip link set {}-phys1 down", first.name()))?;
    eventually("keepalived alone has set the route", || has_both_hops(second))?;
    pings.wait_flowing()?;
    println!("losing the uplink: {:?}", pings.stop());
    second.role(Role::L3).start()?;
    assert_eq!(pair.settled()?.0.name(), second.name());
    wait_verified(second)
}

#[test]
fn a_short_interval_shortens_the_fail_over() -> Result<()> {
    let pair = Pair::new(Site::new(with_conntrackd(cloud()).set("DEFAULT", "ha_vrrp_advert_int", "0.2").up()?)?)?;
    for _ in 0..4 {
        let (active, standby) = pair.settled()?;
        [active, standby].into_iter().try_for_each(wait_verified)?;
        let pings = pair.guest.stream_ping(OUTSIDE_IP)?;
        fail_over(&pair, (active, standby), || {
            pings.wait_flowing()?;
            println!("losing the active node, at 0.2 s: {:?}", pings.stop());
            Ok(())
        })?;
    }
    println!("TCP through SNAT, at 0.2 s: {:?}", outlive_two_fail_overs(&pair, None)?);
    Ok(())
}

#[test]
fn conntrackd_in_a_snat_namespace_follows_a_new_ha_device() -> Result<()> {
    let lab = with_conntrackd(cloud().distributed(&[1, 2])).set("DEFAULT", "ovs_use_veth", "false");
    let pair = Pair::new(Site::new(lab.up()?)?)?;
    let (_, standby) = pair.settled()?;
    let before = standby.daemon("conntrackd", pair.site.router.id())?;
    pair.namespace(standby).sh("ip link delete $(ip -o link | grep -o 'ha-[^:@]*')")?;
    standby.vswitchd().crash_and_start()?;
    eventually("conntrackd is new", || Ok(standby.daemon("conntrackd", pair.site.router.id())? != before))?;
    wait_verified(standby)?;
    outlive_two_fail_overs(&pair, None)?;
    leaves_nothing(&pair)
}
