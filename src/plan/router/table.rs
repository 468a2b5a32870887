//! An nftables table as a value, and the `nft` scripts that install it.

use std::{collections::BTreeMap, fmt::Write};

use super::connections::Connection;

/// The table's family and name.
pub(crate) const TABLE: &str = "inet isospin";
/// The UDP streams that have just got a translation, as the far end's packets name them.
pub(super) const RETRANSLATED: &str = "retranslated";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Table {
    /// Each comes after those that it jumps to.
    chains: Vec<Chain>,
    /// The bodies of `ct helper` objects, which depend on their names alone.
    helpers: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Chain {
    name: String,
    /// A base chain's type, hook and priority, which depend on its name alone.
    hook: Option<&'static str>,
    rules: Vec<String>,
}

impl Table {
    pub(super) fn add_base_chain(&mut self, name: &str, hook: &'static str, rules: Vec<String>) {
        self.chains.push(Chain { name: name.to_owned(), hook: Some(hook), rules });
    }

    pub(super) fn add_chain(&mut self, name: String, rules: Vec<String>) {
        self.chains.push(Chain { name, hook: None, rules });
    }

    pub(super) fn add_helper(&mut self, name: String, body: String) {
        self.helpers.insert(name, body);
    }

    /// The declarations of the helpers that `installed` lacks.
    fn helpers_beyond(&self, installed: &Self) -> String {
        let new = self.helpers.iter().filter(|(name, _)| !installed.helpers.contains_key(*name));
        new.map(|(name, body)| format!("  ct helper {name} {{ {body} }}\n")).collect()
    }

    /// One transaction that replaces whatever is there. Tracked connections keep their translations across it.
    pub(crate) fn script(&self) -> String {
        let kind = "type ipv4_addr . inet_service . ipv4_addr . inet_service; flags timeout; timeout 60s;";
        let helpers = self.helpers_beyond(&Self::default());
        let chains: String = self.chains.iter().map(Chain::declaration).collect();
        format!(
            "table {TABLE}\ndelete table {TABLE}\ntable {TABLE} {{\n  set {RETRANSLATED} {{ {kind} }}\n{helpers}{chains}}}\n"
        )
    }

    /// One transaction that writes only the chains that differ from `installed`'s.
    pub(crate) fn script_from(&self, installed: &Self) -> String {
        let mut old: BTreeMap<_, _> = installed.chains.iter().map(|chain| (&chain.name, chain)).collect();
        let (mut script, mut changed) = (String::new(), self.helpers_beyond(installed));
        for chain in &self.chains {
            match old.remove(&chain.name) {
                Some(same) if same == chain => continue,
                Some(_) => _ = writeln!(script, "flush chain {TABLE} {}", chain.name),
                None => {}
            }
            changed += &chain.declaration();
        }
        _ = writeln!(script, "table {TABLE} {{\n{changed}}}");
        // One chain that goes may jump to another.
        for verb in ["flush", "delete"] {
            script.extend(old.keys().map(|name| format!("{verb} chain {TABLE} {name}\n")));
        }
        for name in installed.helpers.keys().filter(|name| !self.helpers.contains_key(*name)) {
            _ = writeln!(script, "delete ct helper {TABLE} {name}");
        }
        script
    }
}

impl Chain {
    fn declaration(&self) -> String {
        let lines = self.hook.map(|hook| format!("type {hook};")).into_iter().chain(self.rules.iter().cloned());
        format!("  chain {} {{\n{}  }}\n", self.name, lines.map(|line| format!("    {line}\n")).collect::<String>())
    }
}

/// The script to run before these connections are forgotten, if any is needed. Without it, a datagram that the far
/// end sends to the guest's own address could open the connection anew from its side, and so without translation.
pub(crate) fn script_before_forgetting(connections: &[Connection]) -> Option<String> {
    let streams = connections.iter().filter(|it| it.is_udp() && it.arrived == it.left);
    let element = |it: &Connection| {
        let (guest, peer) = it.arrived;
        format!("{} . {} . {} . {}", peer.ip(), peer.port(), guest.ip(), guest.port())
    };
    set(streams.map(element)).map(|elements| format!("add element {TABLE} {RETRANSLATED} {elements}\n"))
}

/// nftables has no empty set.
pub(super) fn set(members: impl IntoIterator<Item = String>) -> Option<String> {
    let members: Vec<_> = members.into_iter().collect();
    (!members.is_empty()).then(|| format!("{{ {} }}", members.join(", ")))
}
