//! Bandwidth limits on floating IPs and on the gateway's own addresses.

use std::net::{IpAddr, Ipv4Addr};

use super::{
    device::{RouterDevice, name},
    table::{Table, set},
};
use crate::msgs::{
    objects::{Direction, QosRule},
    router_info::RouterInfo,
};

const BYTES_PER_KILOBIT: u64 = 125;
/// A bucket smaller than a packet never passes it, and offloading makes packets of up to this size.
const SMALLEST_BUCKET: u64 = 65_536;
/// In bytes a second. The kernel refuses a limit that is much higher, and no router reaches this one.
const HIGHEST_RATE: u64 = 10_000_000_000;

/// Adds a chain for each limit, so that a change refills no other's bucket. Packets are counted as the outside sees them.
pub(super) fn add_chains<'a>(
    table: &mut Table,
    limits: impl Iterator<Item = (&'a Ipv4Addr, &'a Vec<QosRule>)> + Clone,
    gateway: &RouterDevice,
) {
    for (wanted, side, (device, field), hook) in [
        (Direction::Ingress, "in", ("iifname", "daddr"), "filter hook prerouting priority -300"),
        (Direction::Egress, "out", ("oifname", "saddr"), "filter hook postrouting priority 250"),
    ] {
        let mut jumps = Vec::new();
        for (address, rules) in limits.clone() {
            if let Some(rule) = rules.iter().find_map(|rule| police(rule, wanted)) {
                let chain = format!("limit_{side}_{}", address.to_string().replace('.', "_"));
                jumps.push(format!("{address} : jump {chain}"));
                table.add_chain(chain, vec![rule]);
            }
        }
        if let Some(jumps) = set(jumps) {
            let rule = format!("{device} {} ip {field} vmap {jumps}", name(gateway));
            table.add_base_chain(&format!("limits_{side}"), hook, vec![rule]);
        }
    }
}

/// The limit on an address in one direction, for `isospin explain` and `trace`.
pub(crate) fn describe(router: &RouterInfo, address: IpAddr, direction: Direction) -> Option<String> {
    let IpAddr::V4(address) = address else { return None };
    let in_force = router.limits.get(&address)?.iter().find(|rule| police(rule, direction).is_some())?;
    let QosRule::BandwidthLimit { max_kbps, .. } = in_force else { return None };
    let way = if direction == Direction::Egress { "from" } else { "to" };
    Some(format!("{max_kbps} kbit/s {way} {address}"))
}

/// A rate of 0 means no limit. The kernel's bucket holds a second's worth and the burst.
fn police(rule: &QosRule, wanted: Direction) -> Option<String> {
    let &QosRule::BandwidthLimit { direction, max_kbps, max_burst_kbps } = rule else { return None };
    let [rate, bucket] = [max_kbps, max_burst_kbps].map(|kilobits| kilobits.saturating_mul(BYTES_PER_KILOBIT));
    let burst = bucket.max(SMALLEST_BUCKET).saturating_sub(rate).min(u32::MAX.into());
    let burst = if burst > 0 { format!(" burst {burst} bytes") } else { String::new() };
    (direction == wanted && (1..=HIGHEST_RATE).contains(&rate))
        .then(|| format!("limit rate over {rate} bytes/second{burst} drop"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_the_burst_a_seconds_worth_or_the_largest_packet() {
        let rule = |max_kbps, max_burst_kbps| {
            police(
                &QosRule::BandwidthLimit { direction: Direction::Egress, max_kbps, max_burst_kbps },
                Direction::Egress,
            )
        };
        assert_eq!(rule(8000, 24_000).unwrap(), "limit rate over 1000000 bytes/second burst 2000000 bytes drop");
        assert_eq!(rule(8000, 100).unwrap(), "limit rate over 1000000 bytes/second drop");
        assert_eq!(rule(8, 0).unwrap(), "limit rate over 1000 bytes/second burst 64536 bytes drop");
        assert_eq!([rule(0, 100), rule(u64::MAX, 0)], [None, None]);
    }
}
