//! Scenarios on the kernel's datapath. `scripts/test-kernel` runs them in an emulated machine, where a lab takes
//! minutes to start, so they share three, and one that fails does not stop the rest.
//!
//! `ISOSPIN_KERNEL_ONLY` holds words, separated by commas, of which a scenario's name must contain one.

mod cloud;
mod congestion;
#[path = "../distributed/scene.rs"]
pub mod distributed;
#[path = "../routers/limits.rs"]
pub mod limits;
#[path = "../local_ips/scene.rs"]
pub mod local_ip_scene;
mod local_ips;
#[path = "../routers/pair.rs"]
pub mod pair;
mod restarts;
#[path = "../routers/site.rs"]
pub mod site;
mod standalone;
mod swap;
mod traffic;

use std::{env, time::Instant};

use anyhow::ensure;
use cloud::Cloud;
use isospin_lab::{Lab, Result, Role, Stock, eventually};
use site::Site;
use standalone::Scene;

type Scenario<S> = (&'static str, fn(&S) -> Result<()>);

const STANDALONE: &[Scenario<Scene>] = &[
    ("standalone: guests with leases reach each other, and cross a tunnel", traffic::networks),
    ("standalone: the firewall follows its rules, also for open connections", traffic::firewall),
    ("standalone: broadcasts and fragments pass each port's rules and limits", traffic::floods),
    ("standalone: multicast goes to a group's members only", traffic::multicast),
    ("standalone: a guest that crowds the table of connections is the only one refused", traffic::crowding),
    ("standalone: a minimum bandwidth holds on a congested link", congestion::minimum_bandwidth),
    ("standalone: a local IP translates whole packets and fragments", local_ips::fragments),
    ("standalone: a router translates addresses", traffic::router),
    ("standalone: an agent's restart loses no packet", restarts::agent),
    ("standalone: established traffic outlives a crash of ovs-vswitchd", restarts::crash),
    ("standalone: established traffic outlives `ovs-ctl restart`", restarts::ovs_ctl),
];

const CLOUD: &[Scenario<Cloud>] = &[
    ("cloud: VXLAN, GRE and Geneve join two agents", Cloud::tunnels),
    ("cloud: a distributed router routes and translates", Cloud::distributed_router),
    ("cloud: an HA router fails over and back", Cloud::fail_over),
    ("swap-ovs: to the stock OVS agent and back", |cloud| swap::there_and_back(cloud, Role::Ovs)),
    ("swap-l3: to the stock L3 agent and back", |cloud| swap::there_and_back(cloud, Role::L3)),
    ("swap-dhcp: to the stock DHCP agent and back", |cloud| swap::there_and_back(cloud, Role::Dhcp)),
];

const STOCK_L3: &[Scenario<Site>] =
    &[("swap-qos: a stock L3 agent limits floating IPs and gateways", limits::limits_hold_with_a_stock_agent)];

#[test]
fn the_kernel_datapath_carries_a_cloud() -> Result<()> {
    let outcomes = [
        run(STANDALONE, Scene::new, |scene| &scene.lab),
        run(CLOUD, Cloud::new, Cloud::lab),
        run(STOCK_L3, cloud::with_stock_l3, |site| &site.lab),
    ]
    .concat();
    let failures = outcomes.iter().filter(|&&passed| !passed).count();
    ensure!(!outcomes.is_empty(), "no scenario has such a name");
    ensure!(failures == 0, "{failures} of {} scenarios failed", outcomes.len());
    Ok(())
}

/// The script runs this one first, outside the machine, which cannot reach PyPI.
#[test]
fn stock_neutron_is_installed() -> Result<()> {
    let mut names = CLOUD.iter().map(|(name, _)| name).chain(STOCK_L3.iter().map(|(name, _)| name));
    if names.any(|name| name.starts_with("swap") && is_chosen(name)) {
        println!("\nstock: {}", Stock::install(None)?.program("python"));
    }
    Ok(())
}

fn is_chosen(name: &str) -> bool {
    env::var("ISOSPIN_KERNEL_ONLY").unwrap_or_default().split(',').any(|word| name.contains(word))
}

/// Runs the chosen scenarios in one lab, and says of each whether it passed.
fn run<S>(scenarios: &[Scenario<S>], start: fn() -> Result<S>, lab: fn(&S) -> &Lab) -> Vec<bool> {
    let chosen: Vec<_> = scenarios.iter().filter(|(name, _)| is_chosen(name)).collect();
    if chosen.is_empty() {
        return Vec::new();
    }
    let Some(scene) = reported("the lab starts", start) else { return vec![false; chosen.len()] };
    let passes = |(name, scenario): &Scenario<S>| {
        reported(name, || scenario(&scene).and_then(|()| wait_verified(lab(&scene)))).is_some()
    };
    chosen.into_iter().map(passes).collect()
}

fn reported<T>(what: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
    let started = Instant::now();
    let outcome = step();
    match &outcome {
        Ok(_) => println!("ok: {what} ({:.0?})", started.elapsed()),
        Err(error) => println!("FAILED: {what}: {error:#}"),
    }
    outcome.ok()
}

fn program() -> String {
    env::var("ISOSPIN_PROGRAM").unwrap_or_else(|_| env!("CARGO_BIN_EXE_isospin").into())
}

fn wait_verified(lab: &Lab) -> Result<()> {
    lab.nodes()
        .try_for_each(|node| eventually("verify finds no difference", || node.isospin(&["verify"]).map(|_| true)))
}
