//! What the server wants on this host, as far as the OVS agent knows, and what it still has to ask or tell.
//!
//! Everything is held because some [`Query`] is wanted. Plugging a port wants that port; holding a port that is bound
//! here wants its network and groups; holding a rule wants its remote group's members. When the last reason for a query
//! goes, so does its answer, and pushes that answer no wanted query are dropped.

mod agenda;
mod audit;
mod dvr;
mod index;
mod item;
mod overlay;
mod partial;
mod past;
mod reports;
mod restore;
mod reuse;
mod saved;
mod stale;
mod store;
#[cfg(test)]
mod tests;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use agenda::Agenda;
pub(crate) use agenda::{Ask, Ticket};
use dvr::DvrMacs;
pub(crate) use index::Index;
use isospin_model::{AddressGroupId, NetworkId, PortId, QosPolicyId, SecurityGroupId, TunnelType};
use item::{Id, Query};
pub(crate) use item::{Item, Received};
pub(crate) use overlay::Forwarding;
use overlay::Overlay;
use past::Past;
use reports::Reports;
pub(crate) use reports::{Batch, DeviceStatus, ReportState};
use reuse::FixedIp;
pub(crate) use saved::Saved;
pub(crate) use views::{Group, HostPort, Lookup};

/// What decides which objects a host needs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Profile {
    pub host: String,
    pub local_ip: Option<IpAddr>,
    pub tunnel_types: Vec<TunnelType>,
    pub l2_population: bool,
    pub distributed: bool,
    /// The device owners of ports that are behind external load balancers; none if the host has no balancers.
    pub vip_owners: Vec<String>,
    pub firewall: bool,
    pub qos: bool,
}

/// Something that can be looked up, and so can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Port(PortId),
    /// The group or its rules.
    SecurityGroup(SecurityGroupId),
    /// Any or all of the members.
    Members(SecurityGroupId),
    /// One member joined, left or has other addresses. Followers of [`Key::Members`] get this.
    Member(SecurityGroupId, PortId),
    AddressGroup(AddressGroupId),
    QosPolicy(QosPolicyId),
    Tunnels,
    Forwarding(NetworkId),
    Subnets(NetworkId),
    Vips(NetworkId),
    /// This host's.
    DvrMac,
    /// The other hosts' DVR MACs.
    DvrPeers,
}

/// Orders events; the disk copy predates them all.
type Tick = u64;
const FROM_DISK: Tick = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Knowledge {
    None,
    Remembered,
    /// The server has confirmed all that is held, but has not said what else there is.
    Partial,
    Confirmed,
}

struct Want {
    since: Tick,
    knowledge: Knowledge,
}

#[derive(Clone)]
struct Held {
    item: Item,
    /// When it was pushed, or when the pull that brought it began.
    heard: Tick,
    /// When its message arrived.
    arrived: Tick,
    /// Whether this revision took the place of one from before a restore.
    rolled_back: bool,
}

#[derive(Default)]
pub(crate) struct HostState {
    profile: Profile,
    now: Tick,
    /// When the database was last found to have been restored.
    restored: Tick,
    restores: u64,
    plugged: BTreeSet<PortId>,
    wants: BTreeMap<Query, Want>,
    held: BTreeMap<Id, Held>,
    /// The held objects that answer a query.
    answers: Index<Query, Id>,
    /// The held objects that are the reason for a query.
    reasons: Index<Query, Id>,
    /// The held ports that have an address.
    holders: Index<FixedIp, PortId>,
    past: Past,
    agenda: Agenda,
    overlay: Overlay,
    dvr: DvrMacs,
    reports: Reports,
    changed: BTreeSet<Key>,
}

impl HostState {
    pub(crate) fn new(profile: Profile) -> Self {
        let mut state = Self { profile, ..Self::default() };
        for kind in state.profile.tunnel_types.clone() {
            state.want(Query::tunnels(kind));
        }
        if state.profile.distributed {
            state.want(Query::DVR_MACS);
        }
        state
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    pub(crate) fn plugged(&self) -> &BTreeSet<PortId> {
        &self.plugged
    }

    pub(crate) fn plug(&mut self, port: PortId) {
        self.plugged.insert(port);
        self.want(Query::port(port));
    }

    pub(crate) fn unplug(&mut self, port: PortId) {
        if self.plugged.remove(&port) {
            self.reports.note_unplugged(port);
        }
        self.release(Query::port(port));
        self.forget_finished_report(port);
    }

    pub(crate) fn set_plugged(&mut self, ports: &BTreeSet<PortId>) {
        let (came, went) = (ports - &self.plugged, &self.plugged - ports);
        came.into_iter().for_each(|port| self.plug(port));
        went.into_iter().for_each(|port| self.unplug(port));
    }

    /// What has changed since the last call.
    pub(crate) fn take_changes(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.changed)
    }

    /// How many objects are held.
    pub(crate) fn size(&self) -> usize {
        self.held.len()
    }

    fn tick(&mut self) -> Tick {
        isospin_supervision::fault_point();
        self.now += 1;
        self.now
    }

    fn knowledge(&self, query: Query) -> Knowledge {
        self.wants.get(&query).map_or(Knowledge::None, |want| want.knowledge)
    }
}
