//! The integration bridge's tables, and what the files that fill them share.

use isospin_model::Mac;
use isospin_ovs::{Match, OfPort};

use super::{LocalVlan, NETWORK_REGISTER};

/// The tables that switching uses. Numbers 0, 23, 58 to 60, 71, 81 and 94 mean what they mean to the stock agent.
pub(crate) mod table {
    pub(crate) const ENTRY: u8 = 0;
    /// Holds one flow, so an empty table means that Open vSwitch has restarted.
    pub(crate) const CANARY: u8 = 23;
    /// The members of multicast groups, with IGMP snooping.
    pub(crate) const GROUPS: u8 = 55;
    pub(crate) const EGRESS_PACKET_RATE: u8 = 56;
    pub(crate) const EGRESS_BANDWIDTH: u8 = 57;
    /// This and the next hold the stock agent's meters. Ours come after the firewall.
    pub(crate) const PACKET_RATE: u8 = 58;
    pub(crate) const BANDWIDTH: u8 = 59;
    pub(crate) const CLASSIFY: u8 = 60;
    pub(crate) const DESTINATION: u8 = 63;
    pub(crate) const LEARNED: u8 = 64;
    pub(crate) const DELIVER: u8 = 65;
    /// Follows 60. A returning stock agent empties 61 before 60 and puts its own flow in 62, so neither would do.
    pub(crate) const LEARN: u8 = 68;
    pub(crate) const EGRESS_FILTER: u8 = 71;
    pub(crate) const INGRESS_FILTER: u8 = 81;
    /// Applies a port's ingress limits, and outputs to it.
    pub(crate) const OUTPUT: u8 = 84;
    pub(crate) const INGRESS_PACKET_RATE: u8 = 86;
    pub(crate) const INGRESS_BANDWIDTH: u8 = 87;
    pub(crate) const ACCEPTED: u8 = 94;
}

/// The priorities of the tables of destination and delivery that others rely on.
pub(crate) mod priority {
    /// In [`DESTINATION`](super::table::DESTINATION).
    pub(crate) const MULTICAST: u16 = 2;
    /// This and the rest are in [`DELIVER`](super::table::DELIVER).
    pub(crate) const CHOSEN: u16 = 4;
    /// What is not flooded if no port has been chosen for it.
    pub(crate) const NEVER_FLOODED: u16 = 3;
    pub(crate) const UNKNOWN_FROM_UPLINK: u16 = 2;
    pub(crate) const UNKNOWN: u16 = 1;
}

/// A port as switching sees it.
#[derive(Debug, Clone)]
pub(crate) struct Attachment {
    pub ofport: OfPort,
    pub vlan: LocalVlan,
    /// The address that is certainly behind this port. A guest that is being migrated has none.
    pub home: Option<Mac>,
    /// Addresses that are behind this port unless they have been heard from elsewhere.
    pub roaming: Vec<Mac>,
    /// Whether any address may be behind it, so that it gets unicast for unknown ones.
    pub open: bool,
    /// Whether its traffic passes the firewall's tables.
    pub filtered: bool,
    /// Whether it has an ingress limit.
    pub metered: bool,
}

pub(super) fn within(vlan: LocalVlan) -> Match {
    Match::new().reg(NETWORK_REGISTER, vlan.get().into())
}
