//! Port forwardings, and their rules. A range takes as few rules as a port, however wide it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::RangeInclusive,
};

use super::table::{Table, set};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Forwarding {
    pub(super) protocol: (&'static str, u8),
    pub(super) floating: Ipv4Addr,
    pub(super) outside: RangeInclusive<u16>,
    pub(super) fixed: Ipv4Addr,
    pub(super) inside: RangeInclusive<u16>,
}

impl Forwarding {
    pub(super) fn inside_port(&self, outside: u16) -> u16 {
        if self.inside.len() == 1 { *self.inside.start() } else { outside.wrapping_add(self.shift()) }
    }

    /// What is added to a port of a range, modulo 65,536.
    fn shift(&self) -> u16 {
        self.inside.start().wrapping_sub(*self.outside.start())
    }
}

/// Adds a chain for each floating IP, so that a change rewrites no other's. Returns the rule that leads to them.
pub(super) fn add_chains(table: &mut Table, forwardings: &[Forwarding]) -> Option<String> {
    let (mut shifts, mut chains) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for forwarding in forwardings {
        let Forwarding { protocol: (protocol, _), floating, outside, fixed, inside } = forwarding;
        let (first, last) = (outside.start(), outside.end());
        let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
        let rules = chains.entry(floating).or_default();
        let port = if inside == outside {
            String::new()
        } else if inside.len() == 1 {
            format!(":{}", inside.start())
        } else {
            shifts.insert(forwarding.shift());
            rules.push(format!("{protocol} dport {ports} jump shift_{}", forwarding.shift()));
            " : ip id".to_owned()
        };
        rules.push(format!("{protocol} dport {ports} dnat ip to {fixed}{port}"));
    }
    for shift in shifts {
        table.add_chain(format!("shift_{shift}"), shift_rules(shift));
    }
    let mut jumps = Vec::new();
    for (floating, rules) in chains {
        let name = format!("ports_{}", floating.to_string().replace('.', "_"));
        jumps.push(format!("{floating} : jump {name}"));
        table.add_chain(name, rules);
    }
    set(jumps).map(|jumps| format!("ip daddr vmap {jumps}"))
}

/// nftables cannot add, so these rules work out the destination port plus `shift` bit by bit. The sum goes into the
/// IP identification of the connection's first packet: `dnat` can read that field, and no TCP or UDP checksum
/// covers it.
fn shift_rules(shift: u16) -> Vec<String> {
    let rule = |bit: u16| {
        let BitTest { mask, range, inside } = BitTest::new(shift, bit);
        let (first, last, relation) = (range.start(), range.end(), if inside { "==" } else { "!=" });
        let values = if first == last { first.to_string() } else { format!("{first}-{last}") };
        format!("th dport & {mask} {relation} {values} ip id set ip id | {bit}")
    };
    ["ip id set 0".to_owned()].into_iter().chain((0..16).map(|place| rule(1 << place))).collect()
}

/// A bit of a sum is set if the port's bits under `mask` are inside, or else outside, the range.
struct BitTest {
    mask: u16,
    range: RangeInclusive<u16>,
    inside: bool,
}

impl BitTest {
    /// The bit is set in one half of the values under the mask, and clear in the other. One half does not wrap.
    fn new(shift: u16, bit: u16) -> Self {
        let below = bit - 1;
        let mask = bit | below;
        let first_set = bit.wrapping_sub(shift) & mask;
        let first = first_set & below;
        Self { mask, range: first..=first + below, inside: first == first_set }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_bits_add_up(port: u16, shift: u16) {
            let is_set = |bit: &u16| {
                let test = BitTest::new(shift, *bit);
                test.range.contains(&(port & test.mask)) == test.inside
            };
            let sum: u16 = (0..16).map(|place| 1 << place).filter(is_set).sum();
            prop_assert_eq!(sum, port.wrapping_add(shift));
        }
    }
}
