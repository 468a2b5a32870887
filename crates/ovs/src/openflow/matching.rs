//! Which packets a flow applies to.

use std::{fmt, net::IpAddr};

use bitflags::bitflags;
use bytes::BufMut;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use isospin_model::Mac;

use super::{
    field::{Field, HAS_MASK, OfPort},
    wire::{Reader, Writer, hex},
};
use crate::Result;

/// Ethernet types.
pub mod eth_type {
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const RARP: u16 = 0x8035;
    pub const IPV6: u16 = 0x86dd;
}

/// IP protocol numbers.
pub mod ip_proto {
    pub const ICMP: u8 = 1;
    pub const IGMP: u8 = 2;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMPV6: u8 = 58;
    pub const SCTP: u8 = 132;
}

/// The bit of `vlan_vid` that says a frame has a tag.
pub(super) const VLAN_PRESENT: u16 = 0x1000;

bitflags! {
    /// A set of connection tracking flags.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct CtState: u32 {
        const NEW = 1;
        const ESTABLISHED = 2;
        const RELATED = 4;
        const REPLY = 8;
        const INVALID = 16;
        const TRACKED = 32;
    }
}

impl CtState {
    const NAMES: [&str; 8] = ["new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"];
}

/// Big-endian bytes, since `u128` would align every term to 48 bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    field: Field,
    value: [u8; 16],
    mask: [u8; 16],
}

/// A set of conditions on fields, in one canonical form: equal conditions compare equal, built or read from a switch.
///
/// The builders for addresses, ARP and ICMP also match the Ethernet type and IP protocol that their field presupposes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Match {
    terms: Vec<Term>,
    /// Boxed, since it is rare and an agent holds many thousands of matches.
    opaque: Option<Box<Opaque>>,
}

/// Conditions on fields that we do not know, as the switch sent them.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Opaque(Vec<u8>);

impl Match {
    /// Every packet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The bits of `field` under `mask` equal those of `value`. Replaces an earlier condition on that field.
    pub fn masked(mut self, field: Field, value: impl Into<u128>, mask: impl Into<u128>) -> Self {
        let mask = mask.into() & field.full_mask();
        self.terms.retain(|term| term.field != field);
        if mask != 0 {
            let place = self.terms.partition_point(|term| term.field < field);
            let term = Term { field, value: (value.into() & mask).to_be_bytes(), mask: mask.to_be_bytes() };
            self.terms.insert(place, term);
        }
        self
    }

    /// `field` equals `value`.
    pub fn exact(self, field: Field, value: impl Into<u128>) -> Self {
        self.masked(field, value, u128::MAX)
    }

    /// The value and mask that `field` is matched against.
    pub fn get(&self, field: Field) -> Option<(u128, u128)> {
        self.terms().find(|(candidate, ..)| *candidate == field).map(|(_, value, mask)| (value, mask))
    }

    /// The value that `field` must have, if the whole of it is matched.
    pub fn value(&self, field: Field) -> Option<u128> {
        self.get(field).filter(|&(_, mask)| mask == field.full_mask()).map(|(value, _)| value)
    }

    /// Whether every packet that matches `other` matches this too.
    pub fn covers(&self, other: &Self) -> bool {
        let implied = |(field, value, mask): (Field, u128, u128)| {
            other.get(field).is_some_and(|(theirs, their_mask)| their_mask & mask == mask && theirs & mask == value)
        };
        self.terms().all(implied) && (self.opaque.is_none() || self.opaque == other.opaque)
    }

    /// The VLAN that a frame must be tagged with, as [`Match::vlan`] sets it.
    pub fn vlan_id(&self) -> Option<u16> {
        (self.value(Field::VlanVid)? as u16).checked_sub(VLAN_PRESENT)
    }

    /// Came in by `port`.
    pub fn in_port(self, port: OfPort) -> Self {
        self.exact(Field::InPort, port.0)
    }

    /// Register `number`, 0 to 7, holds `value`.
    pub fn reg(self, number: u8, value: u32) -> Self {
        self.exact(Field::reg(number), value)
    }

    /// Came through a tunnel with this key.
    pub fn tun_id(self, key: impl Into<u64>) -> Self {
        self.exact(Field::TunId, key.into())
    }

    /// Satisfies every clause of this conjunction.
    pub fn conj_id(self, id: u32) -> Self {
        self.exact(Field::ConjId, id)
    }

    /// Tagged with VLAN `id`.
    pub fn vlan(self, id: u16) -> Self {
        self.exact(Field::VlanVid, VLAN_PRESENT | id)
    }

    /// Tagged with any VLAN.
    pub fn tagged(self) -> Self {
        self.masked(Field::VlanVid, VLAN_PRESENT, VLAN_PRESENT)
    }

    /// Has no VLAN header.
    pub fn untagged(self) -> Self {
        self.exact(Field::VlanVid, 0u16)
    }

    /// From this MAC address.
    pub fn eth_src(self, mac: Mac) -> Self {
        self.exact(Field::EthSrc, u64::from(mac))
    }

    /// To this MAC address.
    pub fn eth_dst(self, mac: Mac) -> Self {
        self.exact(Field::EthDst, u64::from(mac))
    }

    /// To a multicast or broadcast MAC address.
    pub fn multicast(self) -> Self {
        self.masked(Field::EthDst, 1u64 << 40, 1u64 << 40)
    }

    /// To a unicast MAC address.
    pub fn unicast(self) -> Self {
        self.masked(Field::EthDst, 0u64, 1u64 << 40)
    }

    /// Of this Ethernet type.
    pub fn eth_type(self, kind: u16) -> Self {
        self.exact(Field::EthType, kind)
    }

    /// IPv4.
    pub fn ipv4(self) -> Self {
        self.eth_type(eth_type::IPV4)
    }

    /// IPv6.
    pub fn ipv6(self) -> Self {
        self.eth_type(eth_type::IPV6)
    }

    /// ARP.
    pub fn arp(self) -> Self {
        self.eth_type(eth_type::ARP)
    }

    /// ARP with this operation: 1 for a request, 2 for a reply.
    pub fn arp_op(self, operation: u16) -> Self {
        self.arp().exact(Field::ArpOp, operation)
    }

    /// ARP from this address or prefix.
    pub fn arp_spa(self, sender: impl Into<Ipv4Net>) -> Self {
        self.arp().prefix(Field::ArpSpa, sender.into().into())
    }

    /// ARP about this address or prefix.
    pub fn arp_tpa(self, target: impl Into<Ipv4Net>) -> Self {
        self.arp().prefix(Field::ArpTpa, target.into().into())
    }

    /// IPv4 or IPv6 from this address or prefix.
    pub fn ip_src(self, source: impl Into<IpNet>) -> Self {
        match source.into() {
            source @ IpNet::V4(_) => self.ipv4().prefix(Field::Ipv4Src, source),
            source @ IpNet::V6(_) => self.ipv6().prefix(Field::Ipv6Src, source),
        }
    }

    /// IPv4 or IPv6 to this address or prefix.
    pub fn ip_dst(self, destination: impl Into<IpNet>) -> Self {
        match destination.into() {
            destination @ IpNet::V4(_) => self.ipv4().prefix(Field::Ipv4Dst, destination),
            destination @ IpNet::V6(_) => self.ipv6().prefix(Field::Ipv6Dst, destination),
        }
    }

    /// Of this IP protocol. The IP version must be matched too.
    pub fn ip_proto(self, protocol: u8) -> Self {
        self.exact(Field::IpProto, protocol)
    }

    /// UDP between these ports. The IP version must be matched too.
    pub fn udp(self, source: u16, destination: u16) -> Self {
        self.ip_proto(ip_proto::UDP).exact(Field::UdpSrc, source).exact(Field::UdpDst, destination)
    }

    /// ICMPv6 of this type.
    pub fn icmpv6_type(self, kind: u8) -> Self {
        self.ipv6().ip_proto(ip_proto::ICMPV6).exact(Field::Icmpv6Type, kind)
    }

    /// Neighbour discovery about this address or prefix. The ICMPv6 type must be matched too.
    pub fn nd_target(self, target: impl Into<Ipv6Net>) -> Self {
        self.prefix(Field::NdTarget, target.into().into())
    }

    /// Has all the flags in `set` and none in `clear`.
    pub fn ct_state(self, set: CtState, clear: CtState) -> Self {
        self.masked(Field::CtState, set.bits(), (set | clear).bits())
    }

    fn prefix(self, field: Field, prefix: IpNet) -> Self {
        let number = |address| match address {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        };
        self.masked(field, number(prefix.addr()), number(prefix.netmask()))
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = (Field, u128, u128)> {
        self.terms.iter().map(|term| (term.field, u128::from_be_bytes(term.value), u128::from_be_bytes(term.mask)))
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        const EXTENSIBLE: u16 = 1;
        out.property(EXTENSIBLE, |out| {
            for (field, value, mask) in self.terms() {
                let masked = mask != field.full_mask();
                out.put_u32(field.header(masked));
                out.uint(value, field.bytes());
                if masked {
                    out.uint(mask, field.bytes());
                }
            }
            if let Some(opaque) = &self.opaque {
                out.put_slice(&opaque.0);
            }
        });
    }

    pub(crate) fn decode(reader: &mut Reader) -> Result<Self> {
        let mut body = reader.record(2)?;
        reader.take(body.0.len().next_multiple_of(8) - body.0.len())?;
        body.take(4)?;
        let mut matches = Self::new();
        while !body.is_empty() {
            let header = body.u32()?;
            let mut payload = Reader(body.take(usize::from(header as u8))?);
            if let Some(field) = Field::from_header(header) {
                let value = payload.uint(field.bytes())?;
                let mask = if header & HAS_MASK == 0 { u128::MAX } else { payload.uint(field.bytes())? };
                matches = matches.masked(field, value, mask);
            } else {
                let Opaque(opaque) = &mut **matches.opaque.get_or_insert_default();
                opaque.put_u32(header);
                opaque.put_slice(payload.0);
            }
        }
        Ok(matches)
    }

    /// The shorthand for the Ethernet type and IP protocol, and whether it covers the latter.
    fn protocol_name(&self) -> Option<(&'static str, bool)> {
        use {eth_type::*, ip_proto::*};
        Some(match (self.value(Field::EthType)? as u16, self.value(Field::IpProto).map(|number| number as u8)) {
            (IPV4, Some(ICMP)) => ("icmp", true),
            (IPV4, Some(TCP)) => ("tcp", true),
            (IPV4, Some(UDP)) => ("udp", true),
            (IPV4, Some(SCTP)) => ("sctp", true),
            (IPV6, Some(ICMPV6)) => ("icmp6", true),
            (IPV6, Some(TCP)) => ("tcp6", true),
            (IPV6, Some(UDP)) => ("udp6", true),
            (IPV6, Some(SCTP)) => ("sctp6", true),
            (IPV4, _) => ("ip", false),
            (IPV6, _) => ("ipv6", false),
            (ARP, _) => ("arp", false),
            (RARP, _) => ("rarp", false),
            _ => return None,
        })
    }

    fn show(&self, field: Field, value: u128, mask: u128) -> Option<String> {
        Some(match (field, self.protocol_name(), self.vlan_id()) {
            (Field::EthType, Some((name, _)), _) => name.to_owned(),
            (Field::IpProto, Some((_, true)), _) => return None,
            (Field::VlanVid, _, Some(id)) => format!("dl_vlan={id}"),
            (Field::VlanVid, ..) => format!("vlan_tci={value:#06x}/{mask:#06x}"),
            (Field::IpFrag, ..) => {
                let kinds = [(0, 1, "no"), (1, 1, "yes"), (0, 2, "not_later"), (1, 3, "first"), (0, 3, "no")];
                let kind = kinds.iter().find(|kind| (kind.0, kind.1) == (value, mask));
                format!("ip_frag={}", kind.map_or("later", |kind| kind.2))
            }
            (Field::CtState, ..) => {
                let flags = CtState::NAMES.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
                let flags = flags.flat_map(|(bit, name)| [if value >> bit & 1 == 1 { "+" } else { "-" }, name]);
                format!("ct_state={}", flags.collect::<String>())
            }
            _ => format!("{field}={}", field.show(value, mask)),
        })
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = self.terms().filter_map(|(field, value, mask)| self.show(field, value, mask));
        let opaque = self.opaque.as_ref().map(|opaque| format!("opaque({})", hex(&opaque.0)));
        f.write_str(&known.chain(opaque).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
