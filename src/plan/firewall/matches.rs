//! Matches that several parts of the firewall use.

use isospin_ovs::{CtState, Match};

pub(super) const NEIGHBOUR_SOLICITATION: u8 = 135;
pub(super) const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

pub(super) fn state(set: CtState, clear: CtState) -> Match {
    Match::new().ct_state(set, clear)
}

pub(super) fn both_versions(matches: Match) -> [Match; 2] {
    [matches.clone().ipv4(), matches.ipv6()]
}
