//! Ethernet addresses.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An Ethernet address. Reads the colon, dash, dot and bare forms; writes lower case with colons.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

/// Text that is not an Ethernet address.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a valid MAC address")]
pub struct InvalidMac(String);

impl Mac {
    /// `00:00:00:00:00:00`.
    pub const ZERO: Self = Self([0; 6]);
    /// `ff:ff:ff:ff:ff:ff`.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Whether the group bit is set, as it also is for broadcast.
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }

    /// The address that this interface gives itself in the /64 of `prefix` (modified EUI-64).
    pub fn slaac_address(self, prefix: Ipv6Addr) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.0;
        let mut octets = prefix.octets();
        octets[8..].copy_from_slice(&[a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
        octets.into()
    }

    /// The interface's IPv6 link-local address.
    pub fn link_local(self) -> Ipv6Addr {
        self.slaac_address(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0))
    }
}

impl From<Mac> for u64 {
    fn from(mac: Mac) -> u64 {
        mac.0.iter().fold(0, |sum, &octet| sum << 8 | u64::from(octet))
    }
}

impl FromStr for Mac {
    type Err = InvalidMac;

    fn from_str(text: &str) -> Result<Self, InvalidMac> {
        parse(text).ok_or_else(|| InvalidMac(text.to_owned()))
    }
}

fn parse(text: &str) -> Option<Mac> {
    let separator = text.chars().find(|c| matches!(c, ':' | '-' | '.')).unwrap_or(':');
    let groups = text.split(separator);
    let (fewest, most) = match groups.clone().count() {
        6 => (1, 2),
        3 => (1, 4),
        1 => (12, 12),
        _ => return None,
    };
    let mut value = 0u64;
    for group in groups {
        if !(fewest..=most).contains(&group.len()) || !group.bytes().all(|b| b.is_ascii_hexdigit()) {
            return None;
        }
        value = value << (4 * most) | u64::from_str_radix(group, 16).ok()?;
    }
    value.to_be_bytes()[2..].try_into().ok().map(Mac)
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // In one piece, for an agent's cache is saved with the address of every member of its groups.
        let mut text = [b':'; 17];
        for (digits, byte) in text.chunks_mut(3).zip(self.0) {
            hex::encode_to_slice([byte], &mut digits[..2]).map_err(|_| fmt::Error)?;
        }
        out.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Mac {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Mac {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_as_one_address() {
        for text in ["fa:16:3e:0a:0b:0c", "FA-16-3E-0A-0B-0C", "fa16.3e0a.0b0c", "fa163e0a0b0c", "fa:16:3e:a:b:c"] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "fa:16:3e:0a:0b:0c");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "fa:16:3e:0a:0b", "fa:16:3e:0a:0b:0c\n", "fa:16-3e:0a:0b:0c", "+a:16:3e:0a:0b:0c", "123"] {
            assert!(text.parse::<Mac>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn link_local_flips_the_universal_bit() {
        let mac: Mac = "fa:16:3e:01:02:03".parse().unwrap();
        assert_eq!(mac.link_local().to_string(), "fe80::f816:3eff:fe01:203");
    }
}
