//! Selecting tracked connections to forget.

use std::net::IpAddr;

use bytes::BufMut;

use super::wire::{NICIRA, Writer};

const FLUSH_ZONE: u32 = 29;
const FLUSH_MATCHING: u32 = 32;

/// One direction of a connection. What is left out matches anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CtTuple {
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
}

/// Connections in one zone. Anything narrower than the whole zone needs Open vSwitch 3.1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CtFilter {
    pub zone: u16,
    pub protocol: Option<u8>,
    /// The direction of the connection's first packet.
    pub original: CtTuple,
}

impl CtFilter {
    /// Every connection in `zone`.
    pub fn zone(zone: u16) -> Self {
        Self { zone, protocol: None, original: CtTuple::default() }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        const ORIGINAL: u16 = 0;
        const ZONE: u16 = 2;
        out.put_u32(NICIRA);
        if *self == Self::zone(self.zone) {
            out.put_u32(FLUSH_ZONE);
            return out.put_u64(self.zone.into());
        }
        out.put_u32(FLUSH_MATCHING);
        out.put_u8(self.protocol.unwrap_or(0));
        out.zeros(7);
        out.record(ORIGINAL, |out| {
            out.zeros(4);
            self.original.encode(out);
        });
        out.property(ZONE, |out| out.put_u16(self.zone));
    }
}

impl CtTuple {
    fn encode(&self, out: &mut Vec<u8>) {
        for (kind, address) in [(0, self.source), (1, self.destination)] {
            match address {
                Some(IpAddr::V4(address)) => {
                    out.property(kind, |out| out.put_slice(&address.to_ipv6_mapped().octets()))
                }
                Some(IpAddr::V6(address)) => out.property(kind, |out| out.put_slice(&address.octets())),
                None => {}
            }
        }
        for (kind, port) in [(2, self.source_port), (3, self.destination_port)] {
            if let Some(port) = port {
                out.property(kind, |out| out.put_u16(port));
            }
        }
    }
}
