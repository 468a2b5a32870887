//! IPv4 multicast under `igmp_snooping_enable`.
//!
//! Only the `NORMAL` action reads IGMP, but what it outputs passes no port's rules or limits. So it gets IGMP alone,
//! and the members that it notes are copied into flows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ipnet::{IpNet, Ipv4Net};
use isospin_ovs::{Action, Field, Flow, Match, OfPort, ip_proto};

use super::{
    IPV4_MULTICAST, LocalVlan, PORT_REGISTER,
    flag::{FLOODED, SNOOPED},
    integration::{table, within},
    otherwise,
};

/// The priorities in the table of groups that a trace is read by.
pub(crate) mod priority {
    pub(crate) const MEMBERS: u16 = 2;
    pub(crate) const ROUTERS: u16 = 1;
}

/// Always flooded, since its members need not report (RFC 4541, section 2.1.2).
const LINK_LOCAL: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 24));
/// With this many groups, Open vSwitch forgets the oldest of any network to make room for the next.
const MOST_GROUPS: usize = 2048;

pub(super) fn base() -> Vec<Flow> {
    let multicast = || Match::new().multicast().ip_dst(IPV4_MULTICAST);
    let igmp = || multicast().ip_proto(ip_proto::IGMP);
    vec![
        // NORMAL needs an uplink's frames with their tag still on.
        Flow::new(table::CLASSIFY, 3, igmp().tagged(), [Action::normal()]),
        Flow::new(table::LEARN, 3, igmp(), [Action::normal()]),
        Flow::new(table::DESTINATION, 3, SNOOPED.is(false, multicast()), [Action::Resubmit(table::GROUPS)]),
        Flow::new(table::GROUPS, 3, Match::new().ip_dst(LINK_LOCAL), flood()),
        // Only a flood serves the filtered ports last. Any port after one would get the connection tracker's strays.
        Flow::new(table::GROUPS, 4, Match::new().ipv4().masked(Field::IpFrag, 1u8, 1u8), flood()),
    ]
}

/// What the switch has noted, by local VLAN.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Memberships {
    members: BTreeMap<(LocalVlan, Ipv4Addr), BTreeSet<OfPort>>,
    routers: BTreeMap<LocalVlan, BTreeSet<OfPort>>,
}

impl Memberships {
    /// Reads the output of `mdb/show`. Some releases have a column for the protocol before that of the group.
    pub(crate) fn read(text: &str) -> Self {
        let mut found = Self::default();
        for line in text.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let [port, vlan, .., group, _age] = words[..] else { continue };
            let (Ok(port), Some(vlan)) = (port.parse(), vlan.parse().ok().and_then(LocalVlan::new)) else { continue };
            if let Ok(group) = group.parse() {
                found.members.entry((vlan, group)).or_default().insert(OfPort(port));
            } else if group == "querier" {
                found.routers.entry(vlan).or_default().insert(OfPort(port));
            }
        }
        found
    }

    /// Sends each group to its members, its network's multicast routers and the `uplinks` that want everything.
    pub(crate) fn flows(&self, uplinks: &BTreeSet<OfPort>, flood_unregistered: bool) -> Vec<Flow> {
        let mut flows = Vec::new();
        for (&(vlan, group), members) in &self.members {
            let ports = members.iter().chain(self.routers.get(&vlan).into_iter().flatten()).chain(uplinks);
            let matches = within(vlan).ip_dst(IpAddr::V4(group));
            flows.push(Flow::new(table::GROUPS, priority::MEMBERS, matches, deliver(ports)));
        }
        // A guest that fills the table must not cut other networks' members off.
        if flood_unregistered || self.members.len() >= MOST_GROUPS {
            flows.push(otherwise(table::GROUPS, flood()));
            return flows;
        }
        for (&vlan, routers) in &self.routers {
            let ports = routers.iter().chain(uplinks);
            flows.push(Flow::new(table::GROUPS, priority::ROUTERS, within(vlan), deliver(ports)));
        }
        flows.push(otherwise(table::GROUPS, deliver(uplinks.iter())));
        flows
    }
}

fn flood() -> [Action; 2] {
    [SNOOPED.set(true), Action::Resubmit(table::DESTINATION)]
}

/// The table of delivery leaves out a port that is not in the frame's network.
fn deliver<'a>(ports: impl Iterator<Item = &'a OfPort>) -> Vec<Action> {
    let each = |port: &OfPort| [Action::set_reg(PORT_REGISTER, port.0), Action::Resubmit(table::DELIVER)];
    [FLOODED.set(true)].into_iter().chain(BTreeSet::from_iter(ports).into_iter().flat_map(each)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_and_routers_are_read_with_or_without_the_protocol() {
        let old = " port  VLAN  GROUP  Age\n 4  1  239.1.2.3  7\nLOCAL  1  239.1.2.3  7\n 2  1  querier  0\n";
        let new = " port  VLAN  protocol  GROUP  Age\n 4  1  IGMPv3  239.1.2.3  7\n 2  1  UNKNOWN  querier  0\n";
        assert_eq!(Memberships::read(old), Memberships::read(new));
        let flows = Memberships::read(old).flows(&BTreeSet::new(), false);
        let expected = "\
table=55,priority=2,reg6=0x1,ip,ip_dst=239.1.2.3 \
actions=load:0x1->reg4[0],set_field:0x2->reg5,resubmit(,65),set_field:0x4->reg5,resubmit(,65)
table=55,priority=1,reg6=0x1 actions=load:0x1->reg4[0],set_field:0x2->reg5,resubmit(,65)
table=55,priority=0 actions=load:0x1->reg4[0]";
        assert_eq!(flows.iter().map(Flow::to_string).collect::<Vec<_>>().join("\n"), expected);
    }

    #[test]
    fn a_full_table_floods_the_groups_that_it_may_have_forgotten() {
        let text: String = (0..MOST_GROUPS).map(|n| format!("4 1 239.1.{}.{} 0\n", n / 256, n % 256)).collect();
        let flows = Memberships::read(&text).flows(&BTreeSet::new(), false);
        assert_eq!(flows.last(), Some(&otherwise(table::GROUPS, flood())));
    }
}
