//! Distributed routers under a stock server: beside stock agents, and taken over from them.

#[path = "../distributed/migration.rs"]
mod migration;
#[path = "../distributed/scene.rs"]
pub mod scene;
#[path = "../routers/site.rs"]
pub mod site;

use std::fs;

use isospin_lab::{Flavor, Host, OUTSIDE_IP, Result, Role};
use scene::{ECHO, Scene, cloud};

const ROLES: [Role; 2] = [Role::Ovs, Role::L3];

fn take_over(node: &Host) -> Result<()> {
    node.take_over(&ROLES)?;
    node.flush_datapath()
}

/// Starts with stock agents on one node and ours on the others, and takes that node over under traffic.
fn beside_and_after_stock_on(number: usize, kind: &str) -> Result<()> {
    let lab = cloud().stock(&[Role::Server]).stock_on(number, &ROLES).prepare()?;
    // A stock agent forwards ports only when it is told to.
    let l3_options = lab.node(number).path("etc/l3_agent.ini");
    fs::write(&l3_options, fs::read_to_string(&l3_options)? + "[agent]\nextensions = port_forwarding\n")?;
    lab.start()?;
    let scene = Scene::new(lab, &[kind])?;
    scene.routes()?;
    scene.translates()?;
    // Until it has all its ports, a stock router redirects guests to the network node, and they remember that.
    for guest in scene.pairs.iter().flat_map(|pair| [&pair.public, &pair.private]) {
        guest.sh("ip route flush cache")?;
    }
    // On a busy machine it is still at work on the router, and what it loses would count against the take-over.
    let l3 = scene.lab().node(number).role(Role::L3);
    l3.wait_until("has finished its updates", || {
        let log = l3.log();
        Ok(log.rfind("Finished a router update") > log.rfind("Starting router update"))
    })?;
    println!("routed beside the stock agents of node{number}");

    let mut streams = scene.distributed_streams()?;
    for pair in &scene.pairs {
        streams.extend([pair.private.stream_ping(OUTSIDE_IP)?, pair.private.stream_tcp(OUTSIDE_IP, ECHO)?]);
    }
    take_over(scene.lab().node(number))?;
    streams.iter().try_for_each(|stream| stream.wait_flowing())?;
    let reports = Vec::from_iter(streams.into_iter().map(|stream| stream.stop()));
    println!("taking node{number} over: {reports:#?}");
    reports.iter().try_for_each(|report| report.lossless())?;
    scene.outlives_the_network_node()
}

#[test]
fn a_stock_compute_node_routes_beside_ours_on_vxlan_and_is_taken_over() -> Result<()> {
    beside_and_after_stock_on(2, "vxlan")
}

#[test]
fn a_stock_compute_node_routes_beside_ours_on_vlan_and_is_taken_over() -> Result<()> {
    beside_and_after_stock_on(2, "vlan")
}

#[test]
fn a_stock_network_node_translates_for_ours_and_is_taken_over() -> Result<()> {
    beside_and_after_stock_on(1, "vxlan")
}

#[test]
fn a_migrating_guest_is_routed_to_under_a_stock_server() -> Result<()> {
    migration::the_router_follows_before_the_binding_is_activated(Flavor::Stock)
}
