//! The core scenarios on the kernel's datapath. `scripts/test-kernel` runs them in an emulated machine, where a lab
//! takes minutes to start, so they share one, and one that fails does not stop the rest.

mod restarts;
mod traffic;

use std::time::Instant;

use anyhow::ensure;
use isospin_lab::{Guest, Lab, Resource, Result, Role, eventually};

/// A cloud of two nodes, and a guest on each, in one VXLAN network and the default security group.
struct Scene {
    lab: Lab,
    network: Resource,
    near: Guest,
    far: Guest,
}

type Scenario = fn(&Scene) -> Result<()>;

const SCENARIOS: [(&str, Scenario); 6] = [
    ("leases and traffic cross each type of tunnel, and a VLAN", traffic::networks),
    ("the firewall follows its rules, also for open connections", traffic::firewall),
    ("a router translates addresses", traffic::router),
    ("an agent's restart loses no packet", restarts::agent),
    ("established traffic outlives a crash of ovs-vswitchd", restarts::crash),
    ("established traffic outlives `ovs-ctl restart`", restarts::ovs_ctl),
];

#[test]
fn the_kernel_datapath_carries_a_cloud() -> Result<()> {
    let started = Instant::now();
    let scene = Scene::new()?;
    println!("the lab is up after {:.0?}", started.elapsed());
    let mut failures = 0;
    for (what, scenario) in SCENARIOS {
        let started = Instant::now();
        match scenario(&scene).and_then(|()| scene.wait_verified()) {
            Ok(()) => println!("ok: {what} ({:.0?})", started.elapsed()),
            Err(error) => {
                failures += 1;
                println!("FAILED: {what}: {error:#}");
            }
        }
    }
    ensure!(failures == 0, "{failures} scenarios failed");
    Ok(())
}

impl Scene {
    fn new() -> Result<Self> {
        let program = std::env::var("ISOSPIN_PROGRAM").unwrap_or_else(|_| env!("CARGO_BIN_EXE_isospin").into());
        let cloud = Lab::cloud(program, 2).named("kernel").kernel_datapath().role(Role::L3, &[1]);
        let lab = cloud.tunnels(&["vxlan", "gre", "geneve"]).set("ovs", "ovsdb_timeout", "60").up()?;
        let network = lab.api().network("198.19.0.0/24")?;
        let (near, far) = (lab.boot(1, &network)?, lab.boot(2, &network)?);
        Ok(Self { lab, network, near, far })
    }

    fn wait_verified(&self) -> Result<()> {
        let verified = |node: &isospin_lab::Host| node.isospin(&["verify"]).map(|_| true);
        self.lab.nodes().try_for_each(|node| eventually("verify finds no difference", || verified(node)))
    }
}
