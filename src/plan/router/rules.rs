//! A router's nftables table. Only addresses, numbers and device names go into it, never users' text.

use std::collections::BTreeMap;

use super::{
    INTERFACE_PREFIX, Leg,
    nat::{Forwarding, Nat},
};
use crate::{
    plan::namespace::{METADATA_V4, METADATA_V6},
    settings::Settings,
};

/// The table's family and name.
pub(crate) const TABLE: &str = "inet isospin";

/// What a table holds besides translations and address scopes.
#[derive(Clone, Copy, Default)]
pub(super) struct Extras {
    /// The metadata proxy's, if there is one.
    pub(super) metadata_port: Option<u16>,
    pub(super) is_highly_available: bool,
}

impl Extras {
    pub(super) fn of_router(settings: &Settings) -> Self {
        Self {
            metadata_port: settings.l3.enable_metadata_proxy.then_some(settings.l3.metadata_port),
            ..Self::default()
        }
    }
}

/// One transaction that replaces the whole table. Tracked connections keep their translations across it.
pub(super) fn render(nat: &Nat, interfaces: &[Leg], gateway: Option<&Leg>, extras: Extras) -> String {
    let (mut arriving, mut local) = (Vec::new(), Vec::new());
    if let Some(port) = extras.metadata_port {
        for destination in [format!("ip daddr {METADATA_V4}"), format!("ip6 daddr {METADATA_V6}")] {
            arriving.push(format!("iifname \"{INTERFACE_PREFIX}*\" {destination} tcp dport 80 redirect to :{port}"));
        }
        local.push(format!("tcp dport {port} ct status dnat accept"));
        local.push(format!("tcp dport {port} drop"));
    }
    let floating = set(nat.floating.iter().map(|(floating, fixed)| format!("{floating} : {fixed}")));
    let entry = gateway.filter(|_| nat.only_from_outside).map(|leg| format!("iifname {} ", name(leg)));
    let entry = entry.unwrap_or_default();
    let to_guests = Vec::from_iter(floating.map(|map| format!("{entry}dnat ip to ip daddr map {map}")));
    arriving.extend(to_guests.iter().cloned().chain(nat.forwardings.iter().map(forward)));

    let leaving = gateway.map(|gateway| from_guests(nat, interfaces, gateway)).unwrap_or_default();
    let mut chains = vec![
        ("prerouting", "nat hook prerouting priority -100", arriving),
        ("output", "nat hook output priority -100", if nat.only_from_outside { Vec::new() } else { to_guests }),
        ("input", "filter hook input priority 0", local),
        ("forward", "filter hook forward priority 0", scopes(nat, interfaces, gateway)),
        ("postrouting", "nat hook postrouting priority 100", leaving),
    ];
    // A standby has no address, yet reports multicast groups, which would draw the shared MAC address to its host.
    let silence = || ("standby", "filter hook output priority 0", vec!["ip6 saddr :: drop".to_owned()]);
    chains.extend(extras.is_highly_available.then(silence));
    table(chains)
}

/// The table of a namespace that only forwards.
pub(super) fn untracked() -> String {
    table(vec![("prerouting", "filter hook prerouting priority -300", vec!["notrack".to_owned()])])
}

fn table(chains: Vec<(&str, &str, Vec<String>)>) -> String {
    let mut script = format!("table {TABLE}\ndelete table {TABLE}\ntable {TABLE} {{\n");
    for (name, kind, rules) in chains {
        script += &format!("  chain {name} {{\n    type {kind};\n");
        script.extend(rules.iter().map(|rule| format!("    {rule}\n")));
        script += "  }\n";
    }
    script + "}\n"
}

fn forward(forwarding: &Forwarding) -> String {
    let Forwarding { protocol: (protocol, _), floating, outside, fixed, inside } = forwarding;
    let port = if inside == outside {
        String::new()
    } else if inside.len() == 1 {
        format!(":{}", inside.start())
    } else {
        let shifted = outside.clone().map(|port| format!("{port} : {}", forwarding.inside_port(port)));
        format!(" : {protocol} dport map {}", set(shifted).unwrap_or_default())
    };
    let (first, last) = (outside.start(), outside.end());
    let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
    format!("ip daddr {floating} {protocol} dport {ports} dnat ip to {fixed}{port}")
}

fn from_guests(nat: &Nat, interfaces: &[Leg], gateway: &Leg) -> Vec<String> {
    let outside = name(gateway);
    let mut rules = vec![format!("oifname != {outside} ct status & dnat == 0 accept")];
    let floating: BTreeMap<_, _> = nat.floating.iter().map(|(floating, fixed)| (fixed, floating)).collect();
    let floating = set(floating.iter().map(|(fixed, floating)| format!("{fixed} : {floating}")));
    rules.extend(floating.map(|map| format!("snat ip to ip saddr map {map}")));

    let Some(shared) = nat.shared else { return rules };
    if nat.masquerades {
        // Within one named address scope, addresses are good on both sides.
        let scope = gateway.port.scope("4");
        let routed = set(interfaces.iter().filter(|leg| scope.is_some() && leg.port.scope("4") == scope).map(name));
        rules.extend(routed.map(|devices| format!("iifname {devices} oifname {outside} accept")));
        rules.push(format!("oifname {outside} snat ip to {shared} fully-random"));
    }
    // A guest that calls its neighbour's floating IP must get the answer through the router too.
    rules.push(format!("iifname != {outside} ct status dnat snat ip to {shared} fully-random"));
    rules
}

/// Packets stay within their address scope unless they are translated.
fn scopes(nat: &Nat, interfaces: &[Leg], gateway: Option<&Leg>) -> Vec<String> {
    let mut drops = Vec::new();
    for version in ["4", "6"] {
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for leg in interfaces.iter().chain(gateway) {
            scopes.entry(leg.port.scope(version)).or_default().push(name(leg));
        }
        if scopes.len() > 1 {
            let confine = |devices| format!("meta nfproto ipv{version} iifname {devices} oifname != {devices} drop");
            drops.extend(scopes.into_values().filter_map(set).map(confine));
        }
    }
    let Some(outside) = gateway.map(name).filter(|_| !drops.is_empty()) else { return drops };

    let leaving = match nat.masquerades {
        true => Some("meta nfproto ipv4".to_owned()),
        false => set(nat.floating.values().map(ToString::to_string)).map(|fixed| format!("ip saddr {fixed}")),
    };
    let leaving = leaving.map(|sources| format!("{sources} oifname {outside} accept"));
    ["ct status snat,dnat accept".to_owned()].into_iter().chain(leaving).chain(drops).collect()
}

fn name(leg: &Leg) -> String {
    format!("\"{}\"", leg.device.name)
}

/// nftables has no empty set.
fn set(members: impl IntoIterator<Item = String>) -> Option<String> {
    let members: Vec<_> = members.into_iter().collect();
    (!members.is_empty()).then(|| format!("{{ {} }}", members.join(", ")))
}
