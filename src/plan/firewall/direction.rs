//! The two directions through the firewall, and where each leads.

use ipnet::IpNet;
use isospin_ovs::{Action, Match};

use super::{ip_frag, matches::both_versions, table};
use crate::plan::flows::integration;

pub(super) const ONWARD: Action = Action::Resubmit(integration::table::ACCEPTED);
pub(super) const TO_GUEST: Action = Action::Resubmit(integration::table::OUTPUT);

/// Which way a packet goes, seen from the guest. A reply goes against the direction of its rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PacketDirection {
    Egress,
    Ingress,
}

impl PacketDirection {
    pub(super) const BOTH: [Self; 2] = [Self::Egress, Self::Ingress];

    pub(super) fn rules(self) -> u8 {
        if self == Self::Egress { table::EGRESS_RULES } else { table::INGRESS_RULES }
    }

    pub(super) fn accepted(self) -> u8 {
        if self == Self::Egress { table::EGRESS_ACCEPT } else { table::INGRESS_ACCEPT }
    }

    /// The table that follows the firewall.
    pub(super) fn passed(self) -> u8 {
        if self == Self::Egress { integration::table::ACCEPTED } else { integration::table::OUTPUT }
    }

    pub(super) fn accept(self) -> Action {
        Action::Resubmit(self.accepted())
    }

    /// Lets a packet go on without recording its connection.
    pub(super) fn pass(self) -> Action {
        Action::Resubmit(self.passed())
    }

    /// The matches and actions that let packets go on and `commit` their connection.
    pub(super) fn recording(self, matches: Match, commit: Action) -> Vec<(Match, [Action; 2])> {
        let each = |matches: [Match; 2], actions: [Action; 2]| matches.map(|matches| (matches, actions.clone()));
        // The userspace tracker of Open vSwitch 3.1 adds fragments that have timed out to the packets that it is given,
        // so what it returns from a commit must go no further.
        let on_a_copy = [Action::Clone(vec![commit.clone()]), self.pass()];
        if self == Self::Ingress {
            return each(both_versions(matches), on_a_copy).into();
        }
        // It would take a fragment's copy for a duplicate when the receiver's firewall tracks the original.
        let of_fragments = each(ip_frag::any(matches.clone()), [self.pass(), commit]);
        [each(both_versions(ip_frag::whole(matches)), on_a_copy), of_fragments].concat()
    }

    /// Narrows `matches` to packets whose other end is within `prefix`.
    pub(super) fn far_end(self, matches: Match, prefix: IpNet) -> Match {
        if self == Self::Egress { matches.ip_dst(prefix) } else { matches.ip_src(prefix) }
    }
}
