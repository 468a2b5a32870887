//! An HA router's two hosts.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use isospin_lab::{Builder, Lab, OUTSIDE_IP, Result, Role, eventually, json};

use crate::{
    connections::{fail_over, outlive_two_fail_overs, wait_copied, with_conntrackd},
    pair::{IPV6_GATEWAY, Pair, plug, wait_verified},
    site::Site,
};

fn cloud() -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).role(Role::L3, &[1, 2]).role(Role::Dhcp, &[]).ha();
    lab.set("DEFAULT", "ha_vrrp_advert_int", "1")
}

#[test]
fn an_agent_restart_moves_nothing_and_a_lost_node_moves_everything() -> Result<()> {
    let pair = Pair::new(Site::new(cloud().set("DEFAULT", "ha_vrrp_auth_password", "madeup42").up()?)?)?;
    let (site, outside) = (&pair.site, pair.site.lab.outside());
    let (_, public) = site.floating_ip(Some(&plug(site, 3, &pair.network)?))?;
    let (first, second) = pair.settled()?;
    let advertisers = || [first, second].map(|node| node.daemons("radvd", site.router.id()).len());
    let keepalived = pair.keepalived(first)?;

    // As a stock agent leaves it, which runs as the owner of the state directory.
    let configuration = first.state_dir().join(format!("ha_confs/{}/keepalived.conf", site.router.id()));
    let access = || fs::metadata(&configuration).map(|found| (found.mode() & 0o777, found.uid()));
    assert_eq!(access()?, (0o600, 0));
    chown(first.state_dir(), Some(4242), None)?;
    fs::set_permissions(&configuration, fs::Permissions::from_mode(0o644))?;

    let pings = outside.stream_ping(public)?;
    first.role(Role::L3).crash_and_start()?;
    [first, second].into_iter().try_for_each(wait_verified)?;
    for node in [first, second] {
        node.crash_actor("/l3/ha-states")?;
        wait_verified(node)?;
    }
    pings.stop().lossless()?;
    assert_eq!(access()?, (0o600, 4242));
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(first)?, advertisers()), (first.name(), keepalived, [1, 0]));

    pair.cut_off(first)?;
    outside.ping(public)?;
    pair.guest.ping(IPV6_GATEWAY)?;
    pair.rejoin(first)?;
    assert_eq!(pair.settled()?.0.name(), second.name());
    eventually("radvd has moved", || Ok(advertisers() == [0, 1]))
}

#[test]
fn a_connection_through_snat_outlives_fail_overs_with_conntrackd_and_not_without() -> Result<()> {
    let pair = Pair::new(Site::new(with_conntrackd(cloud()).up()?)?)?;
    let router = pair.site.router.id();
    outlive_two_fail_overs(&pair, None)?;

    // A standby's conntrackd that dies is restarted and gets its copies again. The next agent adopts it.
    let (active, standby) = pair.settled()?;
    let _echo = pair.site.lab.outside().serve(7)?;
    let stream = pair.guest.stream_tcp(OUTSIDE_IP, 7)?;
    let first = standby.daemon("conntrackd", router)?;
    assert!(standby.sh(format!("chrt -p {}", first.id()))?.contains("SCHED_OTHER"));
    standby.sh(format!("kill -KILL {}", first.id()))?;
    eventually("conntrackd is back", || Ok(standby.daemon("conntrackd", router)? != first))?;
    wait_verified(standby)?;
    let second = standby.daemon("conntrackd", router)?;
    standby.role(Role::L3).crash_and_start()?;
    wait_verified(standby)?;
    assert_eq!(standby.daemon("conntrackd", router)?, second);
    wait_copied(&pair, standby)?;

    // The commit needs no agent.
    standby.role(Role::L3).kill()?;
    fail_over(&pair, (active, standby), || stream.wait_flowing())?;
    standby.role(Role::L3).start()?;
    stream.stop().lossless()?;

    for node in [active, standby] {
        node.set("DEFAULT", "ha_conntrackd_enabled", "false")?;
        node.role(Role::L3).restart()?;
        wait_verified(node)?;
        eventually("conntrackd has ended", || Ok(node.daemons("conntrackd", router).is_empty()))?;
    }
    let stream = pair.guest.stream_tcp(OUTSIDE_IP, 7)?;
    fail_over(&pair, pair.settled()?, || {
        eventually("the connection is reset", || Ok(pair.guest.sh("ss -Htn state established")?.is_empty()))
    })?;
    assert!(stream.stop().broken.is_some());
    Ok(())
}

#[test]
fn only_the_ha_network_reaches_conntrackd() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).role(Role::L3, &[1]).role(Role::Dhcp, &[]).ha();
    let site = Site::new(with_conntrackd(lab).set("DEFAULT", "ha_vrrp_advert_int", "0.5").up()?)?;
    let network = site.lab.api().create("networks", json!({}))?;
    site.attach(site.lab.api().subnet(&network, "198.19.0.0/24", json!({"enable_dhcp": false}))?.id())?;
    let guest = plug(&site, 1, &network)?;
    guest.ping(OUTSIDE_IP)?;
    wait_verified(site.node())?;

    let configuration = site.node().path(&format!("lib/ha/{}/conntrackd.conf", site.router.id()));
    let port = site.node().sh(format!("awk '/Group/ {{ print $2 }}' {configuration}"))?.trim().parse()?;
    let received = || site.namespace().sh("awk '/^Udp: [0-9]/ { print $2 }' /proc/net/snmp");
    let send = || {
        for (sender, router) in [(&*guest, "198.19.0.1".parse()?), (&site.lab.outside(), site.gateway_ip()?)] {
            sender.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?.send_to(b"hello", SocketAddr::new(router, port))?))?;
            // This follows the datagram.
            sender.ping(router)?;
        }
        received()
    };
    assert_eq!(received()?, send()?);

    // Only the rules are in the way.
    site.node().role(Role::L3).stop()?;
    site.namespace().sh("nft flush chain inet isospin conntrackd_input")?;
    let before = received()?;
    eventually("conntrackd receives them", || Ok(send()? != before))?;

    // A namespace that loses its name takes its conntrackd with it.
    let (node, router) = (site.node(), site.router.id());
    let orphan = node.daemon("conntrackd", router)?;
    node.sh(format!("ip netns delete qrouter-{router}"))?;
    node.role(Role::L3).start()?;
    eventually("conntrackd is replaced", || Ok(node.daemon("conntrackd", router)? != orphan))
}
