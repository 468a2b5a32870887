//! `isospin chaos` as a user runs it. `scripts/test-chaos` has the long runs.

use std::{
    fs,
    process::{Command, Output},
};

use isospin_lab::{Lab, Result, State, Value, eventually};

const STORM: &str = "
    0    kill vswitchd on node2 for 0.5
    0.6  kill ovs on node2 for 0.3
    0    reorder messages on node1 for 2.5
    0.2  crash dhcp/networks on node1
    0.5  delete namespace on node1
    1    delete-flows br-int/82 on node1
    1.5  kill server on ctl for 0.3
";

fn chaos(directory: &tempfile::TempDir, scenario: &str, options: &str) -> Result<Output> {
    fs::write(directory.path().join("my storm"), scenario)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_isospin"));
    command.current_dir(directory).args(["chaos", "--scenario", "my storm"]).args(options.split(' '));
    Ok(command.output()?)
}

#[test]
fn a_short_storm_passes_every_check_and_is_reported() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let options = "--seed 7 --nodes 2 --database sqlite --set isospin.pull_interval=2 --shrink 20 --json";
    let output = chaos(&directory, STORM, options)?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let report: Value = serde_json::from_slice(&output.stdout)?;
    let all = |list: &str, field: &str| -> Vec<_> {
        report[list].as_array().into_iter().flatten().filter_map(|entry| entry[field].as_str()).collect()
    };
    for check in ["allowed", "forbidden", "writes", "neighbour", "quotas", "fresh", "leftovers", "survives"] {
        assert_eq!(report["checks"][check], "held", "{check}");
    }
    assert!(["kill vswitchd", "crash dhcp"].iter().all(|kind| all("faults", "kind").contains(kind)), "{report:#}");
    assert!(all("restarts", "actor").contains(&"/ovs/switch/vswitchd"));
    assert!(all("outages", "path").contains(&"twin, node1 to node2"));
    assert!(report["replay"].as_str().is_some_and(|line| line.contains("chaos --scenario 'my storm' --seed 7")));
    let load = &report["load"];
    for name in
        ["network", "subnet", "port", "security_group", "security_group_rule", "router", "router_route", "floatingip"]
    {
        assert!(load["quotas"][name]["used"].as_u64() > Some(0), "{name} in {load:#}");
        assert_eq!(load["quotas"][name]["used"], load["quotas"][name]["limit"], "{name}");
    }
    assert_eq!([0, 1].map(|turn| load["neighbour_ports"][turn]["host"].clone()), ["node2", "node1"]);
    let page = fs::read_to_string(directory.path().join("chaos-7/report.html"))?;
    assert!(page.contains("kill vswitchd") && page.contains("names 2500 addresses"));
    Ok(())
}

#[test]
fn a_scenario_cannot_name_a_host_outside_the_lab() -> Result<()> {
    let output = chaos(&tempfile::tempdir()?, "0 reboot node on localhost", "--nodes 2")?;
    assert_eq!(
        (output.status.code(), String::from_utf8(output.stderr)?.trim()),
        (Some(1), "isospin: the scenario my storm: line 1: this lab can reboot node on node1, node2, not on localhost")
    );
    Ok(())
}

#[test]
fn dnsmasq_waits_out_a_disk_that_takes_no_file() -> Result<()> {
    let lab = Lab::standalone(env!("CARGO_BIN_EXE_isospin")).up()?;
    let (node, network) = (lab.node(1), lab.api().network("198.19.0.0/24")?);
    let (served, actor) = (lab.boot(1, &network)?, format!("/dhcp/networks/{}/dnsmasq", network.id()));
    let obstacle = node.state_dir().join("dhcp").join(network.id()).join("host.new");
    fs::create_dir(&obstacle)?;

    let port = lab.api().port(&network)?;
    node.wait_state(&actor, State::Waiting)?;
    served.dhcp()?;
    fs::remove_dir(&obstacle)?;
    lab.boot_port(1, &port)?;
    assert_eq!(node.actor(&actor)?.restarts, 0);
    Ok(())
}

#[test]
fn a_damaged_file_of_dnsmasq_is_written_again_though_nothing_changes() -> Result<()> {
    let lab = Lab::standalone(env!("CARGO_BIN_EXE_isospin")).set("isospin", "pull_interval", "2").up()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let address = lab.boot(1, &network)?.ip().to_string();
    let names = lab.node(1).state_dir().join("dhcp").join(network.id()).join("addn_hosts");
    fs::remove_file(&names)?;
    eventually("the file is back", || Ok(fs::read_to_string(&names)?.contains(&address)))
}

#[test]
fn a_flow_added_among_the_learned_ones_is_removed() -> Result<()> {
    let lab = Lab::standalone(env!("CARGO_BIN_EXE_isospin")).up()?;
    let node = lab.node(1);
    node.wait_running("/ovs")?;
    node.ofctl("add-flow br-int table=64,priority=60000,actions=drop")?;
    eventually("the flow is gone", || Ok(!node.flows("br-int")?.concat().contains("priority=60000")))
}
