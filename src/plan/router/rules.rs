//! A router's nftables table. Only addresses, numbers and device names go into it, never users' text.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    connections::FROM_INSIDE,
    device::{INTERFACE_PREFIX, RouterDevice, name},
    forwarding,
    nat::Nat,
    stock_marks,
    table::{RETRANSLATED, Table, set},
};
use crate::{
    plan::namespace::{METADATA_V4, METADATA_V6},
    settings::Settings,
};

/// What the kernel finds invalid if it has not seen the other direction.
const ONE_WAY: [&str; 2] = ["meta l4proto tcp", "icmp type echo-reply"];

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

pub(super) fn render(nat: &Nat, interfaces: &[RouterDevice], gateway: Option<&RouterDevice>, extras: Extras) -> Table {
    let (mut table, mut arriving, mut local) = (Table::default(), Vec::new(), Vec::new());
    if let Some(port) = extras.metadata_port {
        for destination in [format!("ip daddr {METADATA_V4}"), format!("ip6 daddr {METADATA_V6}")] {
            arriving.push(format!("iifname \"{INTERFACE_PREFIX}*\" {destination} tcp dport 80 redirect to :{port}"));
        }
        local.push(format!("tcp dport {port} ct status dnat accept"));
        local.push(format!("tcp dport {port} drop"));
    }
    let floating = to_fixed(nat);
    let entry = gateway.filter(|_| nat.only_from_outside).map(|port_device| format!("iifname {} ", name(port_device)));
    let entry = entry.unwrap_or_default();
    let to_guests = Vec::from_iter(floating.map(|map| format!("{entry}dnat ip to ip daddr map {map}")));
    arriving.extend(to_guests.iter().cloned().chain(forwarding::add_chains(&mut table, &nat.forwardings)));

    let own = if nat.only_from_outside { Vec::new() } else { to_guests };
    let forwarded = [openings(nat, interfaces, gateway), scopes(nat, interfaces, gateway)].concat();
    let leaving = gateway.map(|gateway| from_guests(nat, interfaces, gateway)).unwrap_or_default();
    let left = gateway.map(|gateway| untranslated(nat, interfaces, gateway)).unwrap_or_default();
    if nat.only_from_outside {
        let rules = one_way(nat, &entry, "daddr", to_fixed(nat));
        table.add_base_chain("one_way", "filter hook prerouting priority -150", rules);
    }
    table.add_base_chain("prerouting", "nat hook prerouting priority -100", arriving);
    table.add_base_chain("output", "nat hook output priority -100", own);
    table.add_base_chain("input", "filter hook input priority 0", local);
    table.add_base_chain("forward", "filter hook forward priority 0", forwarded);
    table.add_base_chain("postrouting", "nat hook postrouting priority 100", leaving);
    table.add_base_chain("untranslated", "filter hook postrouting priority 200", left);
    stock_marks::add_chains(&mut table, nat, interfaces, gateway);
    if extras.is_highly_available {
        // A standby has no address, yet reports multicast groups, which would draw the shared MAC address to its host.
        table.add_base_chain("standby", "filter hook output priority 0", vec!["ip6 saddr :: drop".to_owned()]);
    }
    table
}

/// The table of a namespace that only forwards.
pub(super) fn untracked() -> Table {
    let mut table = Table::default();
    table.add_base_chain("untracked", "filter hook prerouting priority -300", vec!["notrack".to_owned()]);
    table
}

/// The interfaces in the gateway's named address scope, whose addresses are good on both sides.
pub(super) fn routed<'a>(
    interfaces: &'a [RouterDevice<'a>],
    gateway: &RouterDevice,
) -> impl Iterator<Item = &'a RouterDevice<'a>> + use<'a> {
    let scope = gateway.port.scope("4");
    interfaces.iter().filter(move |port_device| scope.is_some() && port_device.port.scope("4") == scope)
}

/// Notes which side opens a connection. The outside may call a guest at its own address, and is then answered from
/// it, but must not pick up that way what the guest began before it had a translation.
fn openings(nat: &Nat, interfaces: &[RouterDevice], gateway: Option<&RouterDevice>) -> Vec<String> {
    let mark = format!("ct mark set ct mark | {FROM_INSIDE}");
    let Some(gateway) = gateway else { return vec![format!("ct state new {mark}")] };
    let outside = name(gateway);
    let direct = format!("ct state new iifname {outside} ct status & dnat == 0");
    let mut rules = vec![
        format!("ct state new iifname != {outside} {mark}"),
        format!("{direct} ip saddr . udp sport . ip daddr . udp dport @{RETRANSLATED} drop"),
    ];
    let routed = set(routed(interfaces, gateway).map(name)).map(|devices| format!(" oifname != {devices}"));
    let hidden = nat.hides_guests.then(|| format!("meta nfproto ipv4{}", routed.unwrap_or_default()));
    let translated = with_floating_ip(nat).map(|fixed| format!("ip daddr {fixed}")).into_iter().chain(hidden);
    rules.extend(translated.map(|guests| format!("{direct} {guests} tcp flags & syn == 0 drop")));
    rules
}

/// While a guest migrates, its packets leave by the target's copy of a distributed router, and the outside's arrive
/// at the source's. A copy that sees one direction finds TCP and echo replies invalid, so it translates those one by one.
fn one_way(nat: &Nat, entry: &str, field: &str, map: Option<String>) -> Vec<String> {
    let Some(map) = map.filter(|_| nat.only_from_outside) else { return Vec::new() };
    let rule = |kind| format!("{entry}ct state invalid {kind} ip {field} set ip {field} map {map} accept");
    ONE_WAY.map(rule).into()
}

/// Drops what should have been translated and was not: packets that are invalid or untracked, and those of
/// connections that are older than their translation and about to be forgotten.
fn untranslated(nat: &Nat, interfaces: &[RouterDevice], gateway: &RouterDevice) -> Vec<String> {
    let mut rules = vec![
        format!("oifname != {} accept", name(gateway)),
        "ct direction original ct status snat accept".to_owned(),
        "ct direction reply ct status dnat accept".to_owned(),
        format!("ct direction reply ct mark & {FROM_INSIDE} == 0 accept"),
    ];
    rules.extend(one_way(nat, "", "saddr", to_floating(nat)));
    rules.extend(with_floating_ip(nat).map(|fixed| format!("ip saddr {fixed} drop")));
    if nat.hides_guests {
        rules.extend(set(routed(interfaces, gateway).map(name)).map(|devices| format!("iifname {devices} accept")));
        // The router's own packets have come in by no device.
        rules.push("meta nfproto ipv4 meta iif != 0 drop".to_owned());
    }
    rules
}

fn with_floating_ip(nat: &Nat) -> Option<String> {
    set(nat.floating.values().collect::<BTreeSet<_>>().into_iter().map(ToString::to_string))
}

fn to_fixed(nat: &Nat) -> Option<String> {
    set(nat.floating.iter().map(|(floating, fixed)| format!("{floating} : {fixed}")))
}

fn to_floating(nat: &Nat) -> Option<String> {
    let floating: BTreeMap<_, _> = nat.floating.iter().map(|(floating, fixed)| (fixed, floating)).collect();
    set(floating.iter().map(|(fixed, floating)| format!("{fixed} : {floating}")))
}

fn from_guests(nat: &Nat, interfaces: &[RouterDevice], gateway: &RouterDevice) -> Vec<String> {
    let outside = name(gateway);
    let mut rules = vec![format!("oifname != {outside} ct status & dnat == 0 accept")];
    rules.extend(to_floating(nat).map(|map| format!("snat ip to ip saddr map {map}")));

    let Some(shared) = nat.shared else { return rules };
    if nat.masquerades {
        let routed = set(routed(interfaces, gateway).map(name));
        rules.extend(routed.map(|devices| format!("iifname {devices} oifname {outside} accept")));
        rules.push(format!("oifname {outside} snat ip to {shared} fully-random"));
    }
    // A guest that calls its neighbour's floating IP must get the answer through the router too.
    rules.push(format!("iifname != {outside} ct status dnat snat ip to {shared} fully-random"));
    rules
}

/// Packets stay within their address scope unless they are translated.
fn scopes(nat: &Nat, interfaces: &[RouterDevice], gateway: Option<&RouterDevice>) -> Vec<String> {
    let mut drops = Vec::new();
    for version in ["4", "6"] {
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for port_device in interfaces.iter().chain(gateway) {
            scopes.entry(port_device.port.scope(version)).or_default().push(name(port_device));
        }
        if scopes.len() > 1 {
            let confine = |devices| format!("meta nfproto ipv{version} iifname {devices} oifname != {devices} drop");
            drops.extend(scopes.into_values().filter_map(set).map(confine));
        }
    }
    let Some(outside) = gateway.map(name).filter(|_| !drops.is_empty()) else { return drops };

    let leaving = match nat.masquerades {
        true => Some("meta nfproto ipv4".to_owned()),
        false => with_floating_ip(nat).map(|fixed| format!("ip saddr {fixed}")),
    };
    let leaving = leaving.map(|sources| format!("{sources} oifname {outside} accept"));
    let one_way = with_floating_ip(nat).filter(|_| nat.only_from_outside);
    let admit =
        |fixed| ONE_WAY.map(|kind| format!("iifname {outside} ct state invalid {kind} ip daddr {fixed} accept"));
    let one_way = one_way.into_iter().flat_map(admit);
    ["ct status snat,dnat accept".to_owned()].into_iter().chain(one_way).chain(leaving).chain(drops).collect()
}
