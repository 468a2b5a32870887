//! The network scenario tests of Tempest and neutron-tempest-plugin, which log in to their guests.
//!
//! The output stays in `target/tmp/scenarios` and `target/tmp/local-ip-scenario`.

use std::fs;

use isospin_lab::{Builder, Result};

use crate::{cloud, external_network, tempest::Tempest};

const SUITES: [&str; 2] = ["tempest.scenario", "neutron_tempest_plugin.scenario"];
const EVERY_TEST: &str = r"^(tempest\.scenario\.test_(network|security_groups)_|neutron_tempest_plugin\.scenario\.)";

#[test]
fn the_network_scenario_tests_pass() -> Result<()> {
    let lab = cloud(2, &[1, 2])
        .qos()
        .service("trunk")
        .set("DEFAULT", "router_distributed", "false")
        .set("DEFAULT", "dns_domain", "example.org")
        .set("ml2", "extension_drivers", "port_security,qos,dns");
    run("scenarios", lab, EVERY_TEST)
}

/// A local IP answers only on its port's host, and the scenario leaves its two guests' places to Nova.
#[test]
fn the_local_ip_scenario_passes_on_one_host() -> Result<()> {
    let lab = cloud(1, &[1]).service("local_ip").set("DEFAULT", "router_distributed", "false").set(
        "agent",
        "extensions",
        "local_ip",
    );
    run("local-ip-scenario", lab, r"^neutron_tempest_plugin\.scenario\.test_local_ip\.")
}

fn run(name: &str, lab: Builder, tests: &str) -> Result<()> {
    let tempest = Tempest::prepare(name)?;
    let lab = lab.up()?;
    let public = external_network(&lab)?;
    // Tempest needs both the APIs and the floating IPs.
    lab.fabric().sh("ip link add outside-mgmt up master mgmt type veth peer name mgmt netns outside")?;
    lab.outside().sh("ip address add 198.18.0.250/24 dev mgmt; ip link set mgmt up")?;

    let files = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nova");
    let config = fs::read_to_string(format!("{files}/tempest.conf"))?.replace("IMAGE", &lab.guest_image()?);
    tempest.configure(
        lab.api(),
        &config.replace("PUBLIC", public.id()),
        &fs::read_to_string(format!("{files}/excluded.txt"))?,
    )?;
    tempest.run(&lab.outside(), tests, &SUITES)
}
