//! `isospin bench` at a small size. It asserts that figures come, and nothing about what they are.

use std::{fs, process::Command};

use isospin_lab::{Result, Value};

#[test]
fn every_scenario_gives_figures_for_isospin_and_ovn() -> Result<()> {
    let output = tempfile::tempdir()?;
    let bench = |arguments: &[&str]| {
        Command::new(env!("CARGO_BIN_EXE_isospin"))
            .args(["bench", "--output"])
            .arg(output.path())
            .args(arguments)
            .output()
    };
    let run = bench(&["--systems", "isospin,ovn", "--shrink", "50"])?;
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));

    let results: Value = serde_json::from_slice(&fs::read(output.path().join("results.json"))?)?;
    let scenarios_of = |system: &str| {
        let figures = results["figures"].as_array().into_iter().flatten().filter(|figure| figure["system"] == system);
        let mut scenarios = Vec::from_iter(figures.filter_map(|figure| figure["scenario"].as_str()));
        scenarios.dedup();
        scenarios.join(" ")
    };
    assert_eq!(scenarios_of("ovn"), "plug burst footprint switch-restart group");
    assert_eq!(
        scenarios_of("isospin"),
        "plug burst footprint agent-restart switch-restart group networks dnsmasq create-port list-ports full-node \
         full-server neighbour"
    );
    let figures = results["figures"].as_array().into_iter().flatten();
    let mut loads = Vec::from_iter(figures.filter_map(|figure| figure["beside"].as_str()));
    loads.dedup();
    assert_eq!(
        loads.join(" "),
        "many-addresses many-macs forwardings failing-nova full-queue server-killed bulk-push address-groups \
         agent-arrival large-group"
    );
    assert!(fs::read_to_string(output.path().join("results.svg"))?.contains("one port, plug to ACTIVE"));
    assert_eq!(bench(&["--redraw"])?.stdout, run.stdout);
    Ok(())
}
