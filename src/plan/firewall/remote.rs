//! The sets of addresses that rules name as their other end.
//!
//! A set's addresses are one clause of a conjunction, and the rules that name it are the other. So a host holds two
//! flows per address, however many ports, networks and rules use the set.

use std::fmt;

use ipnet::IpNet;
use isospin_model::{AddressGroupId, Mac, SecurityGroupId};
use isospin_ovs::{Action, Flow, Match};

use super::{Way, priority};
use crate::msgs::objects::{Address, Remote};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RemoteSet {
    Members(SecurityGroupId),
    Addresses(AddressGroupId),
}

impl RemoteSet {
    pub(crate) fn of(remote: Remote) -> Option<Self> {
        match remote {
            Remote::Any | Remote::Prefix(_) => None,
            Remote::Group(group) => Some(Self::Members(group)),
            Remote::AddressGroup(group) => Some(Self::Addresses(group)),
        }
    }

    /// The first conjunction that is not `taken`, counting from one that depends on the set alone, so that a restart
    /// finds its flows as it would write them. Stock's are small numbers, and ours never are.
    pub(crate) fn conjunction(self, taken: impl Fn(Conjunction) -> bool) -> Conjunction {
        let (Self::Members(SecurityGroupId(id)) | Self::Addresses(AddressGroupId(id))) = self;
        let mut candidate = Conjunction(id.as_fields().0 | 1 << 31);
        while taken(candidate) {
            candidate = Conjunction(candidate.0.wrapping_add(1) | 1 << 31);
        }
        candidate
    }
}

impl fmt::Display for RemoteSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Members(group) => group.fmt(f),
            Self::Addresses(group) => write!(f, "addresses-{group}"),
        }
    }
}

/// One entry of a set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Peer {
    pub prefix: IpNet,
    /// The MAC address that its frames must have too.
    pub mac: Option<Mac>,
}

impl Peer {
    pub(super) fn matches(self, way: Way) -> Match {
        let matches = match (self.mac, way) {
            (None, _) => Match::new(),
            (Some(mac), Way::Out) => Match::new().eth_dst(mac),
            (Some(mac), Way::In) => Match::new().eth_src(mac),
        };
        way.far_end(matches, self.prefix)
    }
}

impl From<Address> for Peer {
    /// A member that may use every address must not make a member of everybody.
    fn from(Address { mac, ip }: Address) -> Self {
        Self { prefix: ip, mac: (ip.prefix_len() == 0).then_some(mac) }
    }
}

impl From<IpNet> for Peer {
    fn from(prefix: IpNet) -> Self {
        Self { prefix, mac: None }
    }
}

/// What joins one set to the rules that name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Conjunction(u32);

impl Conjunction {
    /// Accepts the packets that satisfy both clauses.
    pub(crate) fn verdicts(self) -> Vec<Flow> {
        let verdict =
            |way: Way| Flow::new(way.rules(), priority::REMOTE_RULE, Match::new().conj_id(self.0), [way.accept()]);
        Way::BOTH.map(verdict).into()
    }

    /// The clause that packets to and from `peers` satisfy.
    pub(crate) fn peers(self, peers: impl IntoIterator<Item = impl Into<Peer>>) -> Vec<Flow> {
        let flow =
            |way: Way, peer: Peer| Flow::new(way.rules(), priority::REMOTE_RULE, peer.matches(way), [self.clause(1)]);
        peers.into_iter().map(Into::into).flat_map(|peer| Way::BOTH.map(|way| flow(way, peer))).collect()
    }

    /// The clause that a rule's packets satisfy.
    pub(super) fn rule(self, way: Way, matches: Match) -> Flow {
        Flow::new(way.rules(), priority::REMOTE_RULE, matches, [self.clause(2)])
    }

    fn clause(self, clause: u8) -> Action {
        Action::Conjunction { id: self.0, clause, clauses: 2 }
    }
}
