//! dnsmasq's lease file, and the packets that make it forget a lease.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use isospin_model::Mac;

use super::hosts::Bindings;

/// A lease that dnsmasq must forget before its address can go to anyone else.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Release {
    V4 { address: Ipv4Addr, mac: Mac },
    V6 { address: Ipv6Addr, association: u32, client: Vec<u8>, server: Vec<u8> },
}

/// The bindings that a `host` file makes, whichever agent wrote it.
pub(crate) fn read_bindings(host_file: &str) -> Bindings {
    let mut bindings = Bindings::new();
    for line in host_file.lines() {
        let mut fields = line.split(',');
        let Some(Ok(mac)) = fields.next().map(str::parse::<Mac>) else { continue };
        bindings.extend(fields.filter_map(|field| Some((field.trim_matches(['[', ']']).parse().ok()?, mac))));
    }
    bindings
}

/// The lease file that dnsmasq starts with.
///
/// It refuses to renew a lease that it does not know, and the guest may have got its own from another agent or for
/// longer than leases now last. So each IPv4 guest gets one that never ends, which its next renewal replaces.
/// IPv6 leases cannot be made up, and are kept while they are valid.
pub(crate) fn seed(lease_file: &str, hosts_before: &Bindings, host_file: &str) -> String {
    let (bindings, held) = (read_bindings(host_file), LeaseFile::read(lease_file));
    // A MAC has one lease. dnsmasq prefers its last line, unless the guest is known to hold another address.
    let last_lines = host_file.lines().flat_map(read_bindings).filter(|(address, _)| address.is_ipv4());
    let holding =
        held.v4.iter().map(|&(address, mac)| (address.into(), mac)).filter(|(a, mac)| bindings.get(a) == Some(mac));
    let leases: BTreeMap<Mac, IpAddr> = last_lines.chain(holding).map(|(address, mac)| (mac, address)).collect();
    let mut file: String = leases.iter().map(|(mac, address)| format!("0 {mac} {address} * *\n")).collect();

    if let Some((line, _)) = held.server {
        let valid = held.v6.iter().filter(|lease| is_unchanged(lease.address, hosts_before, &bindings));
        file.extend([line].into_iter().chain(valid.map(|lease| lease.line)).flat_map(|line| [line, "\n"]));
    }
    file
}

/// The leases that the new bindings contradict.
pub(crate) fn stale(lease_file: &str, before: &Bindings, now: &Bindings) -> Vec<Release> {
    let held = LeaseFile::read(lease_file);
    // The file may have been caught while dnsmasq rewrote it, so every withdrawn binding is released too.
    let withdrawn = before.iter().filter_map(|(address, mac)| match address {
        IpAddr::V4(address) => Some((*address, *mac)),
        IpAddr::V6(_) => None,
    });
    let v4 = held.v4.into_iter().chain(withdrawn).filter(|(address, mac)| now.get(&(*address).into()) != Some(mac));
    let mut releases: Vec<_> = v4.map(|(address, mac)| Release::V4 { address, mac }).collect();

    if let Some((_, server)) = held.server {
        let v6 = held.v6.into_iter().filter(|lease| !is_unchanged(lease.address, before, now));
        releases.extend(v6.map(|LeaseV6 { address, association, client, .. }| Release::V6 {
            address,
            association,
            client,
            server: server.clone(),
        }));
    }
    releases.sort();
    releases.dedup();
    releases
}

/// An IPv6 lease does not name its MAC, so a change of owner shows only in the bindings.
fn is_unchanged(address: Ipv6Addr, before: &Bindings, now: &Bindings) -> bool {
    let address = address.into();
    now.get(&address).is_some_and(|mac| before.get(&address).is_none_or(|earlier| earlier == mac))
}

/// A DHCPRELEASE (RFC 2131) as the guest would send it to `server`.
pub(crate) fn release_v4(address: Ipv4Addr, mac: Mac, server: Ipv4Addr) -> Vec<u8> {
    const REQUEST_OVER_ETHERNET: [u8; 3] = [1, 1, 6];
    const MAGIC_COOKIE: [u8; 4] = [99, 130, 83, 99];
    const TYPE_RELEASE: [u8; 3] = [53, 1, 7];
    const SERVER_ID: [u8; 2] = [54, 4];
    const END: [u8; 1] = [255];

    let mut header = [0; 236];
    header[..3].copy_from_slice(&REQUEST_OVER_ETHERNET);
    header[12..16].copy_from_slice(&address.octets());
    header[28..34].copy_from_slice(&mac.0);
    [&header[..], &MAGIC_COOKIE, &TYPE_RELEASE, &SERVER_ID, &server.octets(), &END].concat()
}

/// A DHCPv6 Release (RFC 8415) as the guest would send it.
pub(crate) fn release_v6(address: Ipv6Addr, association: u32, client: &[u8], server: &[u8]) -> Vec<u8> {
    const TYPE_RELEASE_AND_TRANSACTION: [u8; 4] = [8, 0, 0, 1];
    const CLIENT_ID: u16 = 1;
    const SERVER_ID: u16 = 2;
    const ASSOCIATION: u16 = 3;
    const ADDRESS: u16 = 5;
    const NO_TIMES: [u8; 8] = [0; 8];

    let option = |code: u16, value: &[u8]| [&code.to_be_bytes(), &(value.len() as u16).to_be_bytes(), value].concat();
    let address = option(ADDRESS, &[&address.octets()[..], &NO_TIMES].concat());
    let association = option(ASSOCIATION, &[&association.to_be_bytes()[..], &NO_TIMES, &address].concat());
    [TYPE_RELEASE_AND_TRANSACTION.to_vec(), option(CLIENT_ID, client), option(SERVER_ID, server), association].concat()
}

/// The lines of a lease file that are whole.
#[derive(Default)]
struct LeaseFile<'a> {
    v4: Vec<(Ipv4Addr, Mac)>,
    /// The `duid` line and its value.
    server: Option<(&'a str, Vec<u8>)>,
    v6: Vec<LeaseV6<'a>>,
}

struct LeaseV6<'a> {
    line: &'a str,
    address: Ipv6Addr,
    association: u32,
    client: Vec<u8>,
}

impl<'a> LeaseFile<'a> {
    fn read(text: &'a str) -> Self {
        let mut file = Self::default();
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            file.add(line);
        }
        file
    }

    fn add(&mut self, line: &'a str) -> Option<()> {
        let octets = |text: &str| hex::decode(text.replace(':', "")).ok();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["duid", server] => self.server = Some((line, octets(server)?)),
            [expiry, holder, address, _name, client] if expiry.parse::<u64>().is_ok() => match address.parse().ok()? {
                IpAddr::V4(address) => self.v4.push((address, holder.parse().ok()?)),
                IpAddr::V6(address) => {
                    self.v6.push(LeaseV6 { line, address, association: holder.parse().ok()?, client: octets(client)? });
                }
            },
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &str = "fa:16:3e:00:00:01,a.test,10.0.0.5\n\
        fa:16:3e:00:00:01,tag:dhcpv6,a.test,[2001:db8::5]\n\
        fa:16:3e:00:00:02,b.test,10.0.0.6\n\
        fa:16:3e:00:00:02,b.test,10.0.0.7,set:port-b\n\
        fa:16:3e:00:00:02,tag:dhcpv6,b.test,[2001:db8::6]\n";
    const LEASES: &str = "1700000000 fa:16:3e:00:00:01 10.0.0.5 a 01:fa:16:3e:00:00:01\n\
        1700000000 fa:16:3e:00:00:02 10.0.0.6 b *\n\
        1700000000 fa:16:3e:00\n\
        duid 00:01:02\n\
        1700000000 7 2001:db8::5 a 00:03:01\n\
        1700000000 8 2001:db8::6 b 00:03:02\n\
        1700000000 9 2001:db8::6 b 00";

    fn after_reuse() -> String {
        BEFORE.replace("00:00:01", "00:00:09")
    }

    #[test]
    fn a_reused_address_releases_both_of_the_old_guests_leases() {
        assert_eq!(stale(LEASES, &read_bindings(BEFORE), &read_bindings(BEFORE)), []);
        assert_eq!(
            stale(LEASES, &read_bindings(BEFORE), &read_bindings(&after_reuse())),
            [
                Release::V4 { address: [10, 0, 0, 5].into(), mac: "fa:16:3e:00:00:01".parse().unwrap() },
                Release::V6 {
                    address: "2001:db8::5".parse().unwrap(),
                    association: 7,
                    client: vec![0, 3, 1],
                    server: vec![0, 1, 2]
                },
            ]
        );
    }

    #[test]
    fn the_seed_drops_damaged_and_stale_lines_and_keeps_the_address_that_a_guest_holds() {
        assert_eq!(
            seed(LEASES, &read_bindings(BEFORE), &after_reuse()),
            "0 fa:16:3e:00:00:02 10.0.0.6 * *\n\
             0 fa:16:3e:00:00:09 10.0.0.5 * *\n\
             duid 00:01:02\n\
             1700000000 8 2001:db8::6 b 00:03:02\n"
        );
    }
}
