//! Matches that tell whole packets, first fragments and later ones apart.

use isospin_ovs::{Field, Match};

use super::matches::both_versions;

/// The bits of `ip_frag`.
const ANY: u8 = 1;
const LATER: u8 = 2;

pub(super) fn whole(matches: Match) -> Match {
    matches.masked(Field::IpFrag, 0u8, ANY)
}

/// A whole packet, or its first fragment.
pub(super) fn with_header(matches: Match) -> Match {
    matches.masked(Field::IpFrag, 0u8, LATER)
}

pub(super) fn later(matches: Match) -> Match {
    matches.exact(Field::IpFrag, ANY | LATER)
}

pub(super) fn first(matches: Match) -> Match {
    matches.exact(Field::IpFrag, ANY)
}

pub(super) fn any(matches: Match) -> [Match; 2] {
    both_versions(matches.masked(Field::IpFrag, ANY, ANY))
}
