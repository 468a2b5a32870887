//! IPv4 multicast under `igmp_snooping_enable`.
//!
//! Only the `NORMAL` action reads IGMP, but what it outputs passes no port's rules or limits, and reaches ports that are
//! in no network yet. So it is only shown IGMP, and the members that it notes are copied into flows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use ipnet::{IpNet, Ipv4Net};
use isospin_ovs::{Action, Bits, Field, Flow, Learn, LearnSpec, Match, OfPort, Source, ip_proto};

use super::{
    IPV4_MULTICAST, LEARNED_COOKIE, LocalVlan, NETWORK_REGISTER, PORT_REGISTER, differing,
    flag::{FLOODED, NOTED, SNOOPED},
    integration_tables::{table, within},
    otherwise,
};

/// The priorities in the table of groups that a trace is read by.
pub(crate) mod priority {
    pub(crate) const MEMBERS: u16 = 2;
    pub(crate) const ROUTERS: u16 = 1;
}

/// Holds the `NORMAL` action.
const NOTE: u8 = 51;
/// Written by the switch: who sent each network's last general query.
pub(super) const QUERIERS: u8 = 52;
/// Tells a query about one group from a report. Both go to the group's address, and no flow can match their type.
const SENDER: u8 = 53;
const REPORTS: u8 = 54;
/// The last three octets of the querier's MAC address. Distributed routers use the register only for unicast.
const QUERIER: Bits = Field::Reg3.bits(0, 24);
/// As long as Open vSwitch remembers a querier's port.
const QUERIER_SECONDS: u16 = 180;

const ALL_HOSTS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1));
/// Where leaves and the reports of version 3 go.
const ALL_ROUTERS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::new(224, 0, 0, 2)), IpAddr::V4(Ipv4Addr::new(224, 0, 0, 22))];
/// Always flooded, since its members need not report (RFC 4541, section 2.1.2).
const LINK_LOCAL: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 24));
/// With this many groups, Open vSwitch forgets the oldest of any network to make room for the next.
const MOST_GROUPS: usize = 2048;

pub(super) fn base() -> Vec<Flow> {
    let multicast = || Match::new().multicast().ip_dst(IPV4_MULTICAST);
    let igmp = || multicast().ip_proto(ip_proto::IGMP);
    // The switch works out the actions for both outcomes of the check, and NORMAL takes its notes meanwhile. No frame
    // is short enough for NORMAL's outputs to be made. The kernel's datapath refuses a length of 0.
    let show = Action::Clone(vec![Action::CheckLarger { length: 1, result: NOTED.bit() }, Action::Resubmit(NOTE)]);
    let note = |table: u8, matches: Match| {
        Flow::new(table, 3, NOTED.is(false, matches), [show.clone(), NOTED.set(true), Action::Resubmit(table)])
    };
    let (network, sender) = (Field::reg(NETWORK_REGISTER).all(), Field::EthSrc.bits(0, QUERIER.width));
    let specs =
        vec![LearnSpec::Match(network, Source::Field(network)), LearnSpec::Load(QUERIER, Source::Field(sender))];
    let (cookie, hard_timeout) = (LEARNED_COOKIE, QUERIER_SECONDS);
    let learn: Action = Learn { table: QUERIERS, priority: 1, cookie, hard_timeout, specs, ..Learn::default() }.into();
    let report = [Action::Resubmit(REPORTS)];
    let mut flows = vec![
        // NORMAL needs an uplink's frames with their tag still on.
        note(table::CLASSIFY, igmp().tagged()),
        note(table::LEARN, igmp()),
        Flow::new(NOTE, 1, NOTED.is(false, Match::new()), [Action::normal()]),
        Flow::new(table::DESTINATION, 3, SNOOPED.is(false, multicast()), [Action::Resubmit(table::GROUPS)]),
        // Only a flood serves the filtered ports last. Any port after one would get the connection tracker's strays.
        Flow::new(table::GROUPS, 6, Match::new().ipv4().masked(Field::IpFrag, 1u8, 1u8), flood()),
        Flow::new(table::GROUPS, 5, igmp().ip_dst(ALL_HOSTS), [learn].into_iter().chain(flood())),
        Flow::new(table::GROUPS, 4, Match::new().ip_dst(LINK_LOCAL), flood()),
        Flow::new(table::GROUPS, 3, igmp(), [QUERIERS, SENDER].map(Action::Resubmit)),
        otherwise(SENDER, flood()),
    ];
    flows.extend(ALL_ROUTERS.map(|routers| Flow::new(table::GROUPS, 5, igmp().ip_dst(routers), report.clone())));
    flows.extend(differing(Match::new(), sender, QUERIER).map(|matches| Flow::new(SENDER, 1, matches, report.clone())));
    flows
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

    /// Sends reports to their network's multicast routers and to the `uplinks` that want them. A member that heard
    /// another's report would keep its own back.
    pub(crate) fn report_flows(&self, uplinks: &BTreeSet<OfPort>) -> Vec<Flow> {
        let to_routers = |(&vlan, routers): (&LocalVlan, &BTreeSet<OfPort>)| {
            Flow::new(REPORTS, 1, within(vlan), deliver(routers.iter().chain(uplinks)))
        };
        self.routers.iter().map(to_routers).chain([otherwise(REPORTS, deliver(uplinks.iter()))]).collect()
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
