//! What the API allows, worked out from the workload's own requests.
//!
//! A grant counts from the moment it is asked for. Once revoked it is still tolerated until the cloud has settled,
//! because a host that is cut off cannot know. Hosts may mix old and new, so tolerance is kept grant by grant.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use isospin_lab::{OUTSIDE_IP, Vip};

/// A guest's number.
pub(crate) type Id = u32;
pub(crate) const OUTSIDE: Id = 0;

/// Open to all, by a group that every guest is in.
pub(crate) const OPEN: u16 = 7000;
/// Open on members of the group `web`.
pub(crate) const WEB: u16 = 7001;
/// Open on members of the group `friends`, to members of `web`.
pub(crate) const FRIENDS: u16 = 7002;
/// Open on every guest while a rule that comes and goes is there.
pub(crate) const DOOR: u16 = 7003;
pub(crate) const PORTS: [u16; 4] = [OPEN, WEB, FRIENDS, DOOR];
pub(crate) const DHCP: u16 = 67;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// On a network behind the router.
    Routed,
    /// On a network with no router, and with the same prefix as a routed one.
    Isolated,
    Outside,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grant {
    Enabled(Id),
    /// The guest has this fixed or virtual address.
    Holds(Id, Ipv4Addr),
    /// This floating address leads to the guest.
    Floats(Id, Ipv4Addr),
    Web(Id),
    Friends(Id),
    Door,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path {
    pub from: Id,
    pub to: Ipv4Addr,
    pub port: u16,
}

impl Path {
    pub(crate) fn dhcp(from: Id) -> Self {
        Self { from, to: Ipv4Addr::BROADCAST, port: DHCP }
    }
}

struct Member {
    name: String,
    side: Side,
    address: Ipv4Addr,
    /// How often the cloud has settled since it was deleted.
    gone: Option<u8>,
}

#[derive(Default)]
pub(crate) struct Policy {
    members: BTreeMap<Id, Member>,
    /// Floating addresses, which are tried whether or not they lead anywhere.
    floating: BTreeSet<Ipv4Addr>,
    /// What the load balancers serve to its own network. They echo a probe as it is, which reads as from outside.
    pub vip: Option<Ipv4Addr>,
    /// An address that is not tried through the router.
    pub unrouted: Option<Ipv4Addr>,
    now: BTreeSet<Grant>,
    lately: BTreeSet<Grant>,
}

impl Policy {
    pub(crate) fn add(&mut self, id: Id, name: &str, side: Side, address: Ipv4Addr) {
        self.members.insert(id, Member { name: name.into(), side, address, gone: None });
        self.set(Grant::Enabled(id), true);
        self.set(Grant::Holds(id, address), true);
    }

    pub(crate) fn remove(&mut self, id: Id) {
        self.members.entry(id).and_modify(|member| member.gone = Some(0));
        self.now.retain(|grant| grant.guest() != Some(id));
    }

    pub(crate) fn set(&mut self, grant: Grant, granted: bool) {
        if let Grant::Floats(_, address) = grant {
            self.floating.insert(address);
        }
        if granted {
            self.now.insert(grant);
            self.lately.insert(grant);
        } else {
            self.now.remove(&grant);
        }
    }

    pub(crate) fn has(&self, grant: Grant) -> bool {
        self.now.contains(&grant)
    }

    /// Ends the tolerance for what traffic has shown to be revoked. It shows nothing about a disabled or deleted guest.
    pub(crate) fn settle(&mut self) {
        self.members.retain(|_, member| {
            member.gone = member.gone.map(|count| count + 1);
            member.gone.is_none_or(|count| count < 3)
        });
        let (now, members) = (&self.now, &self.members);
        let unseen = |id| members.contains_key(&id) && !now.contains(&Grant::Enabled(id));
        self.lately.retain(|grant| {
            now.contains(grant) || (!matches!(grant, Grant::Enabled(_)) && grant.guest().is_some_and(unseen))
        });
    }

    pub(crate) fn name(&self, id: Id) -> &str {
        self.members.get(&id).map_or("a deleted guest", |member| &member.name)
    }

    pub(crate) fn describe(&self, path: Path) -> String {
        match path.port {
            DHCP => format!("{} to DHCP", self.name(path.from)),
            port => format!("{} to {}:{port}", self.name(path.from), path.to),
        }
    }

    pub(crate) fn living(&self) -> impl Iterator<Item = Id> {
        self.members.iter().filter(|(_, member)| member.gone.is_none()).map(|(&id, _)| id)
    }

    /// Everything that a guest tries, allowed or not.
    pub(crate) fn paths(&self, from: Id) -> Vec<Path> {
        let Some(sender) = self.members.get(&from) else { return Vec::new() };
        let each_port = |to| PORTS.map(|port| Path { from, to, port });
        if sender.side == Side::Outside {
            return self.floating.iter().copied().flat_map(each_port).collect();
        }
        let mut paths = vec![Path::dhcp(from)];
        let is_neighbour = |other: Ipv4Addr| other.octets()[..3] == sender.address.octets()[..3];
        let vip = self.vip.filter(|&vip| sender.side == Side::Routed && is_neighbour(vip));
        paths.extend(vip.map(|to| Path { from, to, port: Vip::ECHO_PORT }));
        for grant in &self.now {
            match *grant {
                Grant::Holds(id, _) if id == from => {}
                Grant::Holds(_, to) if self.unrouted == Some(to) && !is_neighbour(to) => {}
                Grant::Holds(id, to) if self.members[&id].side == sender.side => paths.extend(each_port(to)),
                Grant::Holds(_, to) => paths.push(Path { from, to, port: OPEN }),
                _ => {}
            }
        }
        paths
    }

    /// Who must answer on a path, if anyone. For DHCP that is written as the asker.
    pub(crate) fn receiver(&self, path: Path) -> Option<Id> {
        match path.port {
            DHCP => self.has(Grant::Enabled(path.from)).then_some(path.from),
            Vip::ECHO_PORT => self.has(Grant::Enabled(path.from)).then_some(OUTSIDE),
            _ => self.living().find(|&id| self.allows(path, id)),
        }
    }

    pub(crate) fn allows(&self, path: Path, receiver: Id) -> bool {
        self.permits(&self.now, path, receiver)
    }

    pub(crate) fn tolerates(&self, path: Path, receiver: Id) -> bool {
        self.permits(&self.lately, path, receiver)
    }

    fn permits(&self, grants: &BTreeSet<Grant>, path: Path, id: Id) -> bool {
        let (Some(sender), Some(receiver)) = (self.members.get(&path.from), self.members.get(&id)) else {
            return false;
        };
        let has = |grant| grants.contains(&grant);
        let reaches = match (sender.side, receiver.side) {
            (Side::Outside, Side::Routed) => has(Grant::Floats(id, path.to)),
            (Side::Routed, Side::Outside) => path.to == OUTSIDE_IP,
            (from, to) => from == to && has(Grant::Holds(id, path.to)),
        };
        // A remote group stands for addresses, and a deleted member's may have gone to somebody else.
        let is_web = || self.members.iter().any(|(&id, other)| other.address == sender.address && has(Grant::Web(id)));
        let admitted = match path.port {
            OPEN => true,
            WEB => has(Grant::Web(id)),
            FRIENDS => has(Grant::Friends(id)) && is_web(),
            _ => has(Grant::Door),
        };
        reaches && admitted && has(Grant::Enabled(path.from)) && has(Grant::Enabled(id))
    }
}

impl Grant {
    fn guest(self) -> Option<Id> {
        match self {
            Self::Enabled(id) | Self::Holds(id, _) | Self::Floats(id, _) | Self::Web(id) | Self::Friends(id) => {
                Some(id)
            }
            Self::Door => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(id: Id) -> Ipv4Addr {
        Ipv4Addr::new(198, 19, 0, id as u8)
    }

    fn three_guests() -> Policy {
        let mut policy = Policy::default();
        for (id, side) in [(1, Side::Routed), (2, Side::Routed), (3, Side::Isolated)] {
            policy.add(id, "guest", side, address(id));
        }
        policy
    }

    fn path(from: Id, to: Id, port: u16) -> Path {
        Path { from, to: address(to), port }
    }

    #[test]
    fn groups_and_networks_decide_who_answers() {
        let mut policy = three_guests();
        policy.set(Grant::Web(1), true);
        policy.set(Grant::Friends(2), true);
        let answered = |from| -> Vec<_> {
            policy
                .paths(from)
                .into_iter()
                .filter(|path| path.port != DHCP && policy.receiver(*path).is_some())
                .collect()
        };
        assert_eq!(answered(1), [path(1, 2, OPEN), path(1, 2, FRIENDS)]);
        assert_eq!(answered(2), [path(2, 1, OPEN), path(2, 1, WEB)]);
        assert_eq!(answered(3), []);
        assert!(policy.paths(3).contains(&path(3, 1, OPEN)));
    }

    #[test]
    fn a_revoked_grant_is_tolerated_until_the_cloud_has_settled() {
        let mut policy = three_guests();
        policy.set(Grant::Door, true);
        policy.set(Grant::Door, false);
        assert!(!policy.allows(path(1, 2, DOOR), 2) && policy.tolerates(path(1, 2, DOOR), 2));
        policy.settle();
        assert!(!policy.tolerates(path(1, 2, DOOR), 2));
    }

    #[test]
    fn a_disabled_guest_shows_nothing_about_its_groups() {
        let mut policy = three_guests();
        policy.set(Grant::Web(2), true);
        policy.set(Grant::Web(2), false);
        policy.set(Grant::Enabled(2), false);
        policy.settle();
        assert!(!policy.tolerates(path(1, 2, OPEN), 2));
        policy.set(Grant::Enabled(2), true);
        assert!(policy.tolerates(path(1, 2, WEB), 2));
        policy.settle();
        assert!(!policy.tolerates(path(1, 2, WEB), 2));
    }
}
