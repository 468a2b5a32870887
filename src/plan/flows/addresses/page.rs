//! The cookies that divide the flows of addresses into pages.

use std::net::IpAddr;

use isospin_ovs::{Change, Flow, Match};

use crate::plan::{firewall::remote::Peer, flows::COOKIE};

/// Set in these flows' cookies, and in no other of ours.
pub(crate) const COOKIE_FLAG: u64 = 1 << 63;
const FIRST_COOKIE: u64 = (COOKIE | COOKIE_FLAG) & !0xffff;
pub(super) const PAGE_BITS: u32 = 10;
const COOKIE_MASK: u64 = u64::MAX << PAGE_BITS;

/// The flows that one request reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Page {
    /// Every flow with [`COOKIE_FLAG`], whoever wrote it.
    All,
    One(u16),
}

impl Page {
    pub(crate) fn each() -> Vec<Self> {
        (0..1 << PAGE_BITS).map(Self::One).collect()
    }

    /// Whether a comparison ends with it.
    pub(in crate::plan::flows) fn is_last(self) -> bool {
        self == Self::All || self == Self::One((1 << PAGE_BITS) - 1)
    }

    /// As a value and a mask.
    pub(crate) fn cookies(self) -> (u64, u64) {
        match self {
            Self::All => (COOKIE_FLAG, COOKIE_FLAG),
            Self::One(page) => (FIRST_COOKIE | u64::from(page), u64::MAX),
        }
    }
}

pub(crate) fn is_ours(flow: &Flow) -> bool {
    flow.cookie & COOKIE_MASK == FIRST_COOKIE
}

/// Removes them all.
pub(crate) fn removal() -> Change {
    Change::RemoveAll { table: None, cookie: FIRST_COOKIE, mask: COOKIE_MASK, matches: Match::new() }
}

/// The next release has to find the same page, so this cannot be the standard library's hash.
pub(super) fn page_of(peer: Peer) -> u16 {
    let bits = match peer.prefix.addr() {
        IpAddr::V4(address) => u64::from(address.to_bits()),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64 ^ address.to_bits() as u64,
    };
    (bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PAGE_BITS)) as u16
}
