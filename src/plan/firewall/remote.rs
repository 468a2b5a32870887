//! The sets of addresses that rules name as their other end.
//!
//! A set's addresses are one clause of a conjunction, and the rules that name it are the other. So a host holds two
//! flows per address, however many ports, networks and rules use the set.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::IpNet;
use isospin_model::{AddressGroupId, Mac, PortId, SecurityGroupId};
use isospin_ovs::{Action, Field, Flow, Match};

use super::{direction::PacketDirection, priority};
use crate::msgs::objects::{Address, AddressGroup, Remote};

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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Peer {
    pub prefix: IpNet,
    /// The MAC address that its frames must have too.
    pub mac: Option<Mac>,
}

impl Peer {
    /// The flows by which packets to and from it satisfy the first clause of each of `conjunctions`.
    pub(crate) fn flows(self, conjunctions: &[Conjunction]) -> [Flow; 2] {
        let clauses = || conjunctions.iter().map(|conjunction| conjunction.clause(1));
        PacketDirection::BOTH
            .map(|direction| Flow::new(direction.rules(), priority::REMOTE_RULE, self.matches(direction), clauses()))
    }

    /// The peer that has `flow` among its [`Peer::flows`].
    pub(crate) fn of(flow: &Flow) -> Option<Self> {
        let term = |fields: [Field; 2]| fields.into_iter().find_map(|field| flow.matches.get(field));
        let (bits, mask) =
            term([Field::Ipv4Src, Field::Ipv4Dst]).or(term([Field::Ipv6Src, Field::Ipv6Dst])).unwrap_or_default();
        let mac = term([Field::EthSrc, Field::EthDst]).map(|(bits, _)| {
            let [.., a, b, c, d, e, f] = bits.to_be_bytes();
            Mac([a, b, c, d, e, f])
        });
        let addresses = [IpAddr::V4(Ipv4Addr::from_bits(bits as u32)), IpAddr::V6(Ipv6Addr::from_bits(bits))];
        let prefixes = addresses.into_iter().filter_map(|address| IpNet::new(address, mask.count_ones() as u8).ok());
        let is_its = |peer: &Self| peer.flows(&[]).iter().any(|own| own.key() == flow.key());
        prefixes.map(|prefix| Self { prefix, mac }).find(is_its)
    }

    pub(super) fn matches(self, direction: PacketDirection) -> Match {
        let matches = match (self.mac, direction) {
            (None, _) => Match::new(),
            (Some(mac), PacketDirection::Egress) => Match::new().eth_dst(mac),
            (Some(mac), PacketDirection::Ingress) => Match::new().eth_src(mac),
        };
        direction.far_end(matches, self.prefix)
    }
}

impl From<Address> for Peer {
    /// A member that may use every address must not make a member of everybody.
    fn from(Address { mac, ip }: Address) -> Self {
        Self { prefix: ip.trunc(), mac: (ip.prefix_len() == 0).then_some(mac) }
    }
}

impl From<IpNet> for Peer {
    fn from(prefix: IpNet) -> Self {
        Self { prefix: prefix.trunc(), mac: None }
    }
}

/// What a set was last seen to hold, and the changes that have not been passed on yet.
#[derive(Default)]
pub(crate) struct Contents {
    members: BTreeMap<PortId, Vec<Address>>,
    group: Option<Arc<AddressGroup>>,
    edits: VecDeque<PeerEdit>,
}

/// Several members may list one peer, so each addition is undone by a removal of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerEdit {
    Add(Peer),
    Remove(Peer),
}

impl Contents {
    pub(crate) fn set_member(&mut self, member: PortId, addresses: Vec<Address>) {
        let before = self.members.remove(&member).unwrap_or_default();
        self.exchange(&before, &addresses);
        if !addresses.is_empty() {
            self.members.insert(member, addresses);
        }
    }

    pub(crate) fn set_members(&mut self, members: BTreeMap<PortId, Vec<Address>>) {
        let mut before = std::mem::take(&mut self.members);
        for (member, addresses) in &members {
            self.exchange(&before.remove(member).unwrap_or_default(), addresses);
        }
        for addresses in before.values() {
            self.exchange(addresses, &[]);
        }
        self.members = members;
    }

    pub(crate) fn set_address_group(&mut self, group: Option<Arc<AddressGroup>>) {
        let none = Default::default();
        let before = self.group.as_ref().map_or(&none, |group| &group.addresses);
        let now = group.as_ref().map_or(&none, |group| &group.addresses);
        self.edits.extend(before.difference(now).map(|&prefix| PeerEdit::Remove(prefix.into())));
        self.edits.extend(now.difference(before).map(|&prefix| PeerEdit::Add(prefix.into())));
        self.group = group;
    }

    fn exchange(&mut self, before: &[Address], now: &[Address]) {
        if before != now {
            self.edits.extend(now.iter().map(|&address| PeerEdit::Add(address.into())));
            self.edits.extend(before.iter().map(|&address| PeerEdit::Remove(address.into())));
        }
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    pub(crate) fn take_edits(&mut self, most: usize) -> Vec<PeerEdit> {
        let taken = self.edits.drain(..most.min(self.edits.len())).collect();
        if self.edits.is_empty() {
            self.edits.shrink_to_fit();
        }
        taken
    }
}

/// What joins one set to the rules that name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Conjunction(pub u32);

impl Conjunction {
    /// Accepts the packets that satisfy both clauses.
    pub(crate) fn verdicts(self) -> Vec<Flow> {
        let verdict = |direction: PacketDirection| {
            Flow::new(direction.rules(), priority::REMOTE_RULE, Match::new().conj_id(self.0), [direction.accept()])
        };
        PacketDirection::BOTH.map(verdict).into()
    }

    /// The clause that packets to and from `peers` satisfy.
    #[cfg(test)]
    pub(crate) fn peers(self, peers: impl IntoIterator<Item = impl Into<Peer>>) -> Vec<Flow> {
        peers.into_iter().flat_map(|peer| peer.into().flows(&[self])).collect()
    }

    /// Those of the sets that `flow` is a peer's flow of.
    pub(crate) fn of(flow: &Flow) -> impl Iterator<Item = Self> {
        flow.actions.iter().filter_map(|action| match *action {
            Action::Conjunction { id, clause: 1, .. } => Some(Self(id)),
            _ => None,
        })
    }

    /// The clause that a rule's packets satisfy.
    pub(super) fn rule(self, direction: PacketDirection, matches: Match) -> Flow {
        Flow::new(direction.rules(), priority::REMOTE_RULE, matches, [self.clause(2)])
    }

    fn clause(self, clause: u8) -> Action {
        Action::Conjunction { id: self.0, clause, clauses: 2 }
    }
}
