//! Restarts, and damage to routers.

use isospin_lab::{OUTSIDE_IP, Result, Role, eventually, json};

use crate::{site::Site, standalone};

#[test]
fn f28_a_restart_loses_no_packet_and_clears_a_deleted_router() -> Result<()> {
    let site = Site::new(standalone().up()?)?;
    let (lab, node, outside) = (&site.lab, site.node(), site.lab.outside());
    let network = site.network("198.19.0.0/24")?;
    let (public_guest, private_guest) = (lab.boot(1, &network)?, lab.boot(1, &network)?);
    let (_, public) = site.floating_ip(Some(&public_guest))?;
    let _echoes = (public_guest.serve(7)?, outside.serve(7)?);
    let streams = [
        outside.stream_tcp(public, 7)?,
        outside.stream_ping(public)?,
        private_guest.stream_tcp(OUTSIDE_IP, 7)?,
        private_guest.stream_ping(OUTSIDE_IP)?,
    ];

    // To the agent, a router that was deleted while it was down is one that the server does not know.
    lab.server().kill()?;
    let deleted = "qrouter-11111111-1111-1111-1111-111111111111";
    node.sh(format!(
        "ip netns add {deleted}
         ip link add tap11111111-11 type veth peer name qr-11111111-11 netns {deleted}
         ovs-vsctl add-port br-int tap11111111-11 tag=4095"
    ))?;
    lab.start()?;
    site.wait_verified()?;
    assert!(!node.netns_names()?.contains(&deleted.to_owned()) && !node.vsctl("show")?.contains("tap11111111-11"));
    streams.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))
}

#[test]
fn f29_broken_routers_are_rebuilt_or_forgotten_alone() -> Result<()> {
    let site = Site::new(standalone().set("quotas", "quota_router", "-1").up()?)?;
    let (api, node) = (site.lab.api(), site.node());
    let gateway = json!({"external_gateway_info": {"network_id": site.external.id()}});
    let others: Vec<_> = (1..50).map(|_| api.create("routers", gateway.clone())).collect::<Result<_>>()?;
    eventually("50 routers run", || Ok(node.netns_names()?.len() == 50))?;
    site.wait_verified()?;

    let (updated, deleted) = (&site.router, &others[0]);
    site.lab.server().freeze()?;
    node.sh(format!("ip netns delete qrouter-{}; ip netns delete qrouter-{}", updated.id(), deleted.id()))?;
    site.lab.server().thaw()?;
    api.delete(deleted)?;
    let guest = site.lab.boot(1, &site.network("198.19.0.0/24")?)?;
    guest.ping(OUTSIDE_IP)?;
    site.wait_verified()?;

    assert!(
        !node.netns_names()?.concat().contains(deleted.id()) && !node.vsctl("list Interface")?.contains(deleted.id())
    );
    let tree = node.isospin_json(&["tree"])?;
    let restarted: Vec<_> =
        tree["restarts"].as_array().unwrap().iter().filter_map(|one| one["path"].as_str()).collect();
    assert!(restarted.len() <= 2, "{restarted:?}");
    assert!(restarted.iter().all(|path| path.contains(updated.id()) || path.contains(deleted.id())), "{restarted:?}");
    Ok(())
}

fn survives_the_switch_and_tampering(uses_veth: &str) -> Result<()> {
    let site = Site::new(standalone().set("DEFAULT", "ovs_use_veth", uses_veth).up()?)?;
    let (node, outside) = (site.node(), site.lab.outside());
    let guest = site.lab.boot(1, &site.network("198.19.0.0/24")?)?;
    let (_, public) = site.floating_ip(Some(&guest))?;
    let _echo = guest.serve(7)?;
    let stream = outside.stream_tcp(public, 7)?;

    node.vswitchd().crash_and_start()?;
    stream.wait_flowing()?;
    for damage in ["nft flush ruleset", "nft flush chain inet isospin prerouting", "ip route flush table main"] {
        site.namespace().sh(damage)?;
        site.wait_verified()?;
        eventually(damage, || outside.can_connect(public, 7))?;
    }

    site.namespace().sysctl(&[("ipv4/conf/all/arp_ignore", "0")])?;
    assert!(String::from_utf8(node.try_isospin(&["verify"])?.stdout)?.contains("arp_ignore is not 1"));
    Ok(())
}

#[test]
fn a_router_on_veths_survives_the_switch_and_tampering() -> Result<()> {
    survives_the_switch_and_tampering("true")
}

#[test]
fn a_router_on_internal_ports_survives_the_switch_and_tampering() -> Result<()> {
    survives_the_switch_and_tampering("false")
}

#[test]
fn a_host_with_a_distributed_router_is_refused_untouched() -> Result<()> {
    let lab = standalone().prepare()?;
    let node = lab.node(1);
    node.sh("ip netns add snat-11111111-1111-1111-1111-111111111111")?;
    let agent = node.role(Role::L3);
    agent.start()?;
    assert!(!agent.exit_status()?.success());
    assert!(agent.log().contains("belongs to a distributed router"), "{}", agent.log());
    assert!(!node.vsctl("list-br")?.contains("br-int"));
    Ok(())
}
