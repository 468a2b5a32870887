//! A security group and a network of more ports than one message holds.

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use isospin_lab::{Host, Lab, Result, Role, json, wait_within};

use crate::support::ISOSPIN;

const PER_REQUEST: usize = 500;
/// Bounds a hang, also of an unoptimized build.
const PATIENCE: Duration = Duration::from_secs(1200);

fn admits(node: &Host, member: impl Display) -> Result<bool> {
    Ok(node.ofctl(format!("dump-flows br-int ip,nw_src={member}"))?.contains("conjunction"))
}

/// `ISOSPIN_LARGE_PORTS` sets the size.
#[test]
fn agents_restart_beside_a_group_and_a_network_of_50_000_ports() -> Result<()> {
    let size: usize = std::env::var("ISOSPIN_LARGE_PORTS").map_or(Ok(50_000), |size| size.parse())?;
    let lab = Lab::cloud(ISOSPIN, 2).distributed(&[1]).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let (large, small) = (api.network("198.19.0.0/16")?, api.network("198.18.200.0/24")?);
    let router = api.create("routers", json!({}))?;
    api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": large["subnets"][0]}))?;
    let (near, far) = (lab.boot(1, &large)?, lab.boot(2, &large)?);
    let group = api.create("security-groups", json!({"name": "neighbour"}))?;
    near.ping(far.ip())?;

    // They get the default group, which admits its own members. Only bound ports are a distributed router's neighbours.
    let roles = [Role::Ovs, Role::Dhcp, Role::L3];
    roles.iter().try_for_each(|&role| node.role(role).stop())?;
    let fields =
        json!({"network_id": large.id(), "device_owner": "compute:nova", "binding:host_id": lab.node(2).name()});
    let mut last = Vec::new();
    for _ in 0..size.div_ceil(PER_REQUEST) {
        last = api.create_all("ports", vec![fields.clone(); PER_REQUEST])?;
    }
    let (ping, started) = (near.stream_ping(far.ip())?, Instant::now());
    roles.iter().try_for_each(|&role| node.role(role).start())?;
    roles.iter().try_for_each(|&role| lab.wait_alive(node, role))?;

    let neighbour = lab.plug(1, &api.port_with(&small, json!({"security_groups": [group.id()]}))?)?;
    let member = lab.plug(1, &last[0])?;
    for guest in [&neighbour, &member] {
        wait_within(PATIENCE, "the port is ACTIVE", || {
            Ok((api.show(guest.port())?["status"] == "ACTIVE").then_some(()))
        })?;
        println!("{} is ACTIVE after {:?}", guest.ip(), started.elapsed());
        guest.dhcp()?;
    }
    member.ping(near.ip())?;
    // The outbox paces its backlog, and the member is near the end of it.
    wait_within(PATIENCE, "the other node has heard of the member", || {
        Ok(admits(lab.node(2), member.ip())?.then_some(()))
    })?;
    member.ping(far.ip())?;
    ping.wait_flowing()?;

    let address = last[1].ip().to_string();
    wait_within(PATIENCE, "the firewall and the router know a far member", || {
        let is_admitted = admits(node, &address)?;
        let neighbours = node.netns(&format!("qrouter-{}", router.id())).sh(format!("ip neighbour show {address}"))?;
        Ok((is_admitted && !neighbours.is_empty()).then_some(()))
    })?;
    // An unoptimized server cannot list the ports within the time that `verify` gives it.
    if !cfg!(debug_assertions) {
        wait_within(PATIENCE, "verify finds no difference", || node.isospin(&["verify"]).map(Some))?;
    }
    for path in ["/ovs/rpc/pull", "/dhcp/large-networks"] {
        wait_within(PATIENCE, "every listing has arrived", || node.wait_running(path).map(Some))?;
    }
    for role in roles {
        let status = std::fs::read_to_string(format!("/proc/{}/status", node.role(role).pid()?.id()))?;
        println!("{role}: {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());
    }
    Ok(())
}
