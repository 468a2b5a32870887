//! Carries a router's traffic through the moment in which a returning stock agent has half of its rules in.
//!
//! Stock's filter table drops each forwarded packet that lacks the mark of the address scope that it goes to, and is
//! written before the mangle table that sets those marks. So a packet that has no such mark is lent one, from just before
//! the filter table until just after. Our own `forward` chain keeps the scopes apart meanwhile.

use std::collections::BTreeMap;

use super::{
    device::{RouterDevice, name},
    nat::Nat,
    table::{Table, set},
};

/// Stock's number for "no address scope". It counts on from there, in the order in which it meets named ones.
const NO_SCOPE: u32 = 1024;
/// Says that the mark is lent. Left on, it would be saved to the connection and outlast the moment.
const LENT: u32 = 0x8000;

pub(super) fn add_chains(table: &mut Table, nat: &Nat, interfaces: &[RouterDevice], gateway: Option<&RouterDevice>) {
    let mut met =
        Vec::from_iter(gateway.filter(|_| nat.masquerades).and_then(|port_device| port_device.port.scope("4")));
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for port_device in interfaces.iter().chain(gateway) {
        for version in ["4", "6"] {
            let Some(scope) = port_device.port.scope(version) else { continue };
            if !met.contains(&scope) {
                met.push(scope);
            }
            let earlier = met.iter().take_while(|other| **other != scope).count() as u32;
            devices.entry((version, NO_SCOPE + 1 + earlier)).or_default().push(name(port_device));
        }
    }

    let lend =
        |number: u32| format!("meta mark & 0xffff0000 == 0 meta mark set meta mark | {:#x}", (number << 16) | LENT);
    let named = devices.into_iter().filter_map(|((version, number), devices)| {
        Some(format!("meta nfproto ipv{version} oifname {} {}", set(devices)?, lend(number)))
    });
    table.add_base_chain("set_stock_mark", "filter hook forward priority -1", named.chain([lend(NO_SCOPE)]).collect());
    let clear = format!("meta mark & {LENT:#x} != 0 meta mark set meta mark & {:#x}", LENT - 1);
    table.add_base_chain("clear_stock_mark", "filter hook forward priority 1", vec![clear]);
}
