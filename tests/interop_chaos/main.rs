//! The checks of `isospin chaos` on stock Neutron.

use std::process::Command;

use isospin_lab::{Result, Value};

#[test]
fn the_checks_catch_the_stock_agents_unrepaired_flows() -> Result<()> {
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/chaos/scenarios/lost-flows.txt");
    let output = Command::new(env!("CARGO_BIN_EXE_isospin"))
        .args(["chaos", "--scenario", scenario, "--output", concat!(env!("CARGO_TARGET_TMPDIR"), "/lost-flows")])
        .args("--nodes 2 --no-churn --keep-going --patience 60 --stock ovs@2 --json".split(' '))
        .output()?;
    let (report, progress) = (serde_json::from_slice::<Value>(&output.stdout)?, String::from_utf8(output.stderr)?);
    assert_eq!(report["faults"][0]["kind"], "delete-flows br-int", "{progress}");
    assert_eq!(report["checks"]["allowed"], "violated", "{progress}");
    assert!(!output.status.success() && progress.contains("To replay: "), "{progress}");
    Ok(())
}
