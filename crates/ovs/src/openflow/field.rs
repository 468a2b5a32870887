//! The packet and pipeline fields that flows match and set.

use std::{
    fmt,
    net::{Ipv4Addr, Ipv6Addr},
};

use isospin_model::Mac;
use serde::{Deserialize, Serialize};

/// A port's name as OpenFlow gives it, which is cut to 15 bytes.
pub fn openflow_name(name: &str) -> &[u8] {
    &name.as_bytes()[..name.len().min(15)]
}

/// A port's OpenFlow number on its bridge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OfPort(pub u32);

impl OfPort {
    /// The port that the packet came in by.
    pub const IN_PORT: Self = Self(0xffff_fff8);
    /// Ordinary MAC-learning, VLAN-aware switching.
    pub const NORMAL: Self = Self(0xffff_fffa);
    /// The bridge's own interface.
    pub const LOCAL: Self = Self(0xffff_fffe);
    /// No port in particular.
    pub const ANY: Self = Self(0xffff_ffff);
}

impl fmt::Display for OfPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::IN_PORT => f.write_str("IN_PORT"),
            Self::NORMAL => f.write_str("NORMAL"),
            Self::LOCAL => f.write_str("LOCAL"),
            Self::ANY => f.write_str("ANY"),
            Self(number) => number.fmt(f),
        }
    }
}

#[derive(Clone, Copy)]
enum Notation {
    Decimal,
    Hex,
    Port,
    Mac,
    Ipv4,
    Ipv6,
}

struct Definition {
    name: &'static str,
    bytes: u8,
    bits: u8,
    notation: Notation,
    /// Class and field number: the ones we send, then the ones that the switch may use in their place.
    codes: &'static [(u16, u8)],
}

const OXM: u16 = 0x8000;
const NXM_OF: u16 = 0;
const NXM_NX: u16 = 1;

macro_rules! fields {
    ($($variant:ident $name:literal $bytes:literal $bits:literal $notation:ident $codes:expr;)*) => {
        /// A field, as `ovs-fields(7)` describes it. Each sorts after the fields that it presupposes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Field {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        const FIELDS: &[(Field, Definition)] = &[$((
            Field::$variant,
            Definition { name: $name, bytes: $bytes, bits: $bits, notation: Notation::$notation, codes: &$codes },
        ),)*];
    };
}

fields! {
    ConjId "conj_id" 4 32 Decimal [(NXM_NX, 37)];
    InPort "in_port" 4 32 Port [(OXM, 0)];
    TunId "tun_id" 8 64 Hex [(OXM, 38), (NXM_NX, 16)];
    TunSrc "tun_src" 4 32 Ipv4 [(NXM_NX, 31)];
    TunDst "tun_dst" 4 32 Ipv4 [(NXM_NX, 32)];
    Metadata "metadata" 8 64 Hex [(OXM, 2)];
    PktMark "pkt_mark" 4 32 Hex [(NXM_NX, 33)];
    Reg0 "reg0" 4 32 Hex [(NXM_NX, 0)];
    Reg1 "reg1" 4 32 Hex [(NXM_NX, 1)];
    Reg2 "reg2" 4 32 Hex [(NXM_NX, 2)];
    Reg3 "reg3" 4 32 Hex [(NXM_NX, 3)];
    Reg4 "reg4" 4 32 Hex [(NXM_NX, 4)];
    Reg5 "reg5" 4 32 Hex [(NXM_NX, 5)];
    Reg6 "reg6" 4 32 Hex [(NXM_NX, 6)];
    Reg7 "reg7" 4 32 Hex [(NXM_NX, 7)];
    CtState "ct_state" 4 32 Hex [(NXM_NX, 105)];
    CtZone "ct_zone" 2 16 Decimal [(NXM_NX, 106)];
    CtMark "ct_mark" 4 32 Hex [(NXM_NX, 107)];
    CtLabel "ct_label" 16 128 Hex [(NXM_NX, 108)];
    CtNwProto "ct_nw_proto" 1 8 Decimal [(NXM_NX, 119)];
    VlanVid "vlan_vid" 2 13 Hex [(OXM, 6)];
    VlanTci "vlan_tci" 2 16 Hex [(NXM_OF, 4)];
    EthSrc "eth_src" 6 48 Mac [(OXM, 4), (NXM_OF, 2)];
    EthDst "eth_dst" 6 48 Mac [(OXM, 3), (NXM_OF, 1)];
    EthType "eth_type" 2 16 Hex [(OXM, 5), (NXM_OF, 3)];
    ArpOp "arp_op" 2 16 Decimal [(OXM, 21), (NXM_OF, 15)];
    ArpSpa "arp_spa" 4 32 Ipv4 [(OXM, 22), (NXM_OF, 16)];
    ArpTpa "arp_tpa" 4 32 Ipv4 [(OXM, 23), (NXM_OF, 17)];
    ArpSha "arp_sha" 6 48 Mac [(OXM, 24), (NXM_NX, 17)];
    ArpTha "arp_tha" 6 48 Mac [(OXM, 25), (NXM_NX, 18)];
    IpProto "nw_proto" 1 8 Decimal [(OXM, 10), (NXM_OF, 6)];
    Ipv4Src "ip_src" 4 32 Ipv4 [(OXM, 11), (NXM_OF, 7)];
    Ipv4Dst "ip_dst" 4 32 Ipv4 [(OXM, 12), (NXM_OF, 8)];
    Ipv6Src "ipv6_src" 16 128 Ipv6 [(OXM, 26), (NXM_NX, 19)];
    Ipv6Dst "ipv6_dst" 16 128 Ipv6 [(OXM, 27), (NXM_NX, 20)];
    IpDscp "ip_dscp" 1 6 Decimal [(OXM, 8)];
    IpTtl "nw_ttl" 1 8 Decimal [(NXM_NX, 29)];
    IpFrag "ip_frag" 1 2 Hex [(NXM_NX, 26)];
    TcpSrc "tcp_src" 2 16 Decimal [(OXM, 13), (NXM_OF, 9)];
    TcpDst "tcp_dst" 2 16 Decimal [(OXM, 14), (NXM_OF, 10)];
    UdpSrc "udp_src" 2 16 Decimal [(OXM, 15), (NXM_OF, 11)];
    UdpDst "udp_dst" 2 16 Decimal [(OXM, 16), (NXM_OF, 12)];
    SctpSrc "sctp_src" 2 16 Decimal [(OXM, 17)];
    SctpDst "sctp_dst" 2 16 Decimal [(OXM, 18)];
    IcmpType "icmp_type" 1 8 Decimal [(OXM, 19), (NXM_OF, 13)];
    IcmpCode "icmp_code" 1 8 Decimal [(OXM, 20), (NXM_OF, 14)];
    Icmpv6Type "icmpv6_type" 1 8 Decimal [(OXM, 29), (NXM_NX, 21)];
    Icmpv6Code "icmpv6_code" 1 8 Decimal [(OXM, 30), (NXM_NX, 22)];
    NdTarget "nd_target" 16 128 Ipv6 [(OXM, 31), (NXM_NX, 23)];
    NdSll "nd_sll" 6 48 Mac [(OXM, 32), (NXM_NX, 24)];
    NdTll "nd_tll" 6 48 Mac [(OXM, 33), (NXM_NX, 25)];
}

/// The bit of a field's header that says a mask follows the value.
pub(super) const HAS_MASK: u32 = 0x100;

impl Field {
    /// Register `number`.
    ///
    /// # Panics
    /// If `number` is above 7.
    pub const fn reg(number: u8) -> Self {
        use Field::*;
        [Reg0, Reg1, Reg2, Reg3, Reg4, Reg5, Reg6, Reg7][number as usize]
    }

    /// `width` bits of the field, from bit `offset` up.
    pub const fn bits(self, offset: u16, width: u16) -> Bits {
        Bits { field: self, offset, width }
    }

    /// The whole field, for the actions that work on ranges of bits.
    pub const fn all(self) -> Bits {
        self.bits(0, self.definition().bits as u16)
    }

    const fn definition(self) -> &'static Definition {
        &FIELDS[self as usize].1
    }

    pub(super) fn bytes(self) -> usize {
        self.definition().bytes.into()
    }

    pub(super) fn full_mask(self) -> u128 {
        u128::MAX >> (128 - self.definition().bits)
    }

    pub(super) fn header(self, masked: bool) -> u32 {
        let Definition { codes, bytes, .. } = *self.definition();
        let length = if masked { HAS_MASK | (2 * u32::from(bytes)) } else { bytes.into() };
        u32::from(codes[0].0) << 16 | u32::from(codes[0].1) << 9 | length
    }

    pub(super) fn from_header(header: u32) -> Option<Self> {
        let code = ((header >> 16) as u16, (header >> 9) as u8 & 0x7f);
        let (field, _) = FIELDS.iter().find(|(_, definition)| definition.codes.contains(&code))?;
        (field.header(header & HAS_MASK != 0) as u8 == header as u8).then_some(*field)
    }

    /// A value of this field, followed by its mask unless that is full.
    pub(super) fn show(self, value: u128, mask: u128) -> String {
        let notation = self.definition().notation;
        let plain = |value: u128| match notation {
            Notation::Decimal if mask == self.full_mask() => value.to_string(),
            Notation::Decimal | Notation::Hex => format!("{value:#x}"),
            Notation::Port => OfPort(value as u32).to_string(),
            Notation::Mac => Mac(std::array::from_fn(|octet| (value >> (40 - 8 * octet)) as u8)).to_string(),
            Notation::Ipv4 => Ipv4Addr::from(value as u32).to_string(),
            Notation::Ipv6 => Ipv6Addr::from(value).to_string(),
        };
        let host_bits = self.full_mask() & !mask;
        match notation {
            _ if host_bits == 0 => plain(value),
            Notation::Ipv4 | Notation::Ipv6 if host_bits & host_bits.wrapping_add(1) == 0 => {
                format!("{}/{}", plain(value), mask.count_ones())
            }
            _ => format!("{}/{}", plain(value), plain(mask)),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.definition().name)
    }
}

/// A range of bits within a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bits {
    pub field: Field,
    pub offset: u16,
    pub width: u16,
}

impl Bits {
    /// Offset and width in the 16 bits that most actions give them.
    pub(super) fn packed(self) -> u16 {
        self.offset << 6 | self.width.saturating_sub(1)
    }

    pub(super) fn unpack(header: u32, packed: u16) -> Option<Self> {
        Some(Field::from_header(header)?.bits(packed >> 6, (packed & 0x3f) + 1))
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // As a subfield, `in_port` would name the 16-bit field of OpenFlow 1.0.
        let name = if self.field == Field::InPort { "in_port_oxm" } else { self.field.definition().name };
        match self.width {
            _ if *self == self.field.all() => write!(f, "{name}[]"),
            0 | 1 => write!(f, "{name}[{}]", self.offset),
            width => write!(f, "{name}[{}..{}]", self.offset, self.offset.saturating_add(width - 1)),
        }
    }
}
