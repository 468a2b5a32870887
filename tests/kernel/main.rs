//! The core scenarios on the kernel's datapath. `scripts/test-kernel` runs them in an emulated machine, where a lab
//! takes minutes to start, so they share one, and one that fails does not stop the rest.

mod restarts;
mod traffic;

use std::time::Instant;

use anyhow::ensure;
use isospin_lab::{Guest, Lab, Resource, Result, Role, Vip, eventually};

/// Two guests in one VXLAN network and the default security group. The lab is a standalone one, since emulating
/// RabbitMQ would take most of the time, so the far end of the tunnel is a stand-in balancer.
struct Scene {
    lab: Lab,
    network: Resource,
    near: Guest,
    far: Guest,
    vip: Vip,
}

type Scenario = fn(&Scene) -> Result<()>;

const SCENARIOS: [(&str, Scenario); 7] = [
    ("guests with leases reach each other, and cross a tunnel", traffic::networks),
    ("the firewall follows its rules, also for open connections", traffic::firewall),
    ("broadcasts and fragments pass each port's rules and limits", traffic::floods),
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
        let lab = Lab::standalone(program).named("kernel").kernel_datapath().qos().role(Role::L3, &[1]);
        let lab = lab.tunnels(&["vxlan"]).l2_population(true).balancers(1).up()?;
        let network = lab.api().network_of("vxlan", "198.19.0.0/24")?;
        let (near, far, vip) = (lab.boot(1, &network)?, lab.boot(1, &network)?, lab.vip(&network)?);
        Ok(Self { lab, network, near, far, vip })
    }

    fn wait_verified(&self) -> Result<()> {
        let verified = |node: &isospin_lab::Host| node.isospin(&["verify"]).map(|_| true);
        self.lab.nodes().try_for_each(|node| eventually("verify finds no difference", || verified(node)))
    }
}
