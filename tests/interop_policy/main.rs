//! Policy beside the real oslo.policy and stock Neutron, on seeded rules, callers and targets.

mod grammar;
mod requests;
mod seeded;

use std::{fs, process::Command};

use anyhow::ensure;
use isospin_lab::{Result, Stock, Value, json};

fn oracle(question: &str, input: &Value) -> Result<Value> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("input.json");
    fs::write(&file, input.to_string())?;
    let mut python = Command::new(Stock::install(Some(Stock::NEWEST))?.program("python"));
    let output = python.args(["-c", include_str!("oracle.py"), question]).arg(file).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

#[test]
fn the_tables_of_defaults_are_neutrons() -> Result<()> {
    let attributes = serde_json::from_str(include_str!("../../src/server/framework/policy/neutron_attributes.json"))?;
    let mut rules = Vec::from_iter(include_str!("../../src/server/framework/policy/neutron_rules.tsv").lines());
    rules.sort_unstable();
    let stock = oracle("defaults", &attributes)?;
    assert_eq!(stock["rules"], json!(rules));
    assert_eq!(stock["attributes"], attributes);
    Ok(())
}
