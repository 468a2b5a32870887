//! The nftables table that counts in a router's namespace. Only ids and addresses go into it, never users' text.
//!
//! Each label has a named counter, which outlasts every change of the rules and is never reset.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    ledger::{Count, CounterNames},
    matches::{self, Match},
};
use crate::msgs::{metering::Label, objects::Direction};

/// The table's family and name.
pub(crate) const TABLE: &str = "inet isospin_metering";
/// A gateway, and a distributed router's way to its host's `fip-` namespace. A packet passes only one of them.
const OUTER_DEVICES: [&str; 2] = ["qg-*", "rfp-*"];
const BASE_CHAIN: &str = "forward";
/// After the router's own filter, so that what that drops is not counted.
const HOOK: &str = "type filter hook forward priority 10;";

/// What the kernel has of the table. It is empty if there is no table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    pub exists: bool,
    pub counters: BTreeMap<String, Count>,
    /// Each chain's declaration and then its rules, as `nft` words them.
    pub chains: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct Document {
    nftables: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    counter: Option<Counter>,
    chain: Option<Chain>,
    rule: Option<Rule>,
}

#[derive(Deserialize)]
struct Counter {
    name: String,
    packets: u64,
    bytes: u64,
}

#[derive(Deserialize)]
struct Chain {
    name: String,
    #[serde(flatten)]
    properties: Map<String, Value>,
}

#[derive(Deserialize)]
struct Rule {
    chain: String,
    expr: Value,
}

impl Listing {
    /// Reads the output of `nft --json list table`.
    pub(crate) fn parse(json: &str) -> serde_json::Result<Self> {
        let mut listing = Self { exists: true, ..Self::default() };
        for item in serde_json::from_str::<Document>(json)?.nftables {
            if let Some(Counter { name, packets, bytes }) = item.counter {
                listing.counters.insert(name, Count { packets, bytes });
            }
            if let Some(Chain { name, mut properties }) = item.chain {
                properties.remove("handle");
                listing.chains.entry(name).or_default().push(Value::from(properties).to_string());
            }
            if let Some(Rule { chain, expr }) = item.rule {
                listing.chains.entry(chain).or_default().push(expr.to_string());
            }
        }
        Ok(listing)
    }

    /// The counters that none of the labels uses.
    pub(crate) fn spare_counters(&self, used: &CounterNames) -> Vec<&String> {
        let used = BTreeSet::from_iter(used.values());
        self.counters.keys().filter(|name| !used.contains(name)).collect()
    }
}

/// One transaction that replaces the rules of `found` with those of the labels. It keeps every counter, so that the
/// last packets of a label that goes can still be read.
pub(crate) fn script(labels: &[Label], counters: &CounterNames, found: &Listing) -> String {
    let mut script = format!("add table {TABLE}\n");
    for name in counters.values().filter(|&name| !found.counters.contains_key(name)) {
        _ = writeln!(script, "add counter {TABLE} {name}");
    }
    for name in found.chains.keys() {
        _ = writeln!(script, "flush chain {TABLE} {name}");
    }
    let chains = chains(labels, counters);
    for name in found.chains.keys().filter(|&name| chains.iter().all(|(wanted, _)| wanted != name)) {
        _ = writeln!(script, "delete chain {TABLE} {name}");
    }
    _ = writeln!(script, "table {TABLE} {{");
    for (name, lines) in chains {
        let lines: String = lines.iter().map(|line| format!("    {line}\n")).collect();
        _ = writeln!(script, "  chain {name} {{\n{lines}  }}");
    }
    script + "}\n"
}

pub(crate) fn script_to_delete(counters: &[&String]) -> String {
    counters.iter().map(|name| format!("delete counter {TABLE} {name}\n")).collect()
}

pub(crate) fn script_to_delete_table() -> String {
    format!("add table {TABLE}\ndelete table {TABLE}\n")
}

/// Each after those that it jumps to.
fn chains(labels: &[Label], counters: &CounterNames) -> Vec<(String, Vec<String>)> {
    let (mut chains, mut base) = (Vec::new(), vec![HOOK.to_owned()]);
    for (direction, side, device) in [(Direction::Ingress, "in", "iifname"), (Direction::Egress, "out", "oifname")] {
        let mut jumps = Vec::new();
        for label in labels {
            let matches = matches::in_order(label, direction);
            if let Some(counter) = counters.get(&label.id).filter(|_| !matches.is_empty()) {
                let chain = format!("{side}_{}", label.id.0.simple());
                jumps.push(format!("jump {chain}"));
                chains.push((chain, matches.iter().map(|it| rule(it, counter)).collect()));
            }
        }
        jumps.sort();
        chains.push((format!("labels_{side}"), jumps));
        base.extend(OUTER_DEVICES.map(|name| format!("{device} \"{name}\" jump labels_{side}")));
    }
    chains.push((BASE_CHAIN.to_owned(), base));
    chains
}

fn rule(matched: &Match, counter: &str) -> String {
    let mut rule = String::new();
    for (field, prefix) in [("saddr", matched.source), ("daddr", matched.destination)] {
        if let Some(prefix) = prefix {
            _ = write!(rule, "{} {field} {prefix} ", if prefix.addr().is_ipv4() { "ip" } else { "ip6" });
        }
    }
    if !matched.excluded {
        _ = write!(rule, "counter name \"{counter}\" ");
    }
    rule + "return"
}
