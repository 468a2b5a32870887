//! The ports' statuses that wait for the server, and those that it has taken.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::SystemTime,
};

use isospin_model::{NetworkId, PortId};

use super::sync_state::Tick;

const REMEMBERED_UNPLUGS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeviceStatus {
    Up,
    Down,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ReportState {
    Unreported,
    /// The server has not taken it yet; `trouble` is why the last attempt failed.
    Waiting {
        status: DeviceStatus,
        trouble: Option<String>,
    },
    Acknowledged {
        status: DeviceStatus,
        at: SystemTime,
    },
}

/// One `update_device_list`. It has to come back, acknowledged or refused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Batch {
    pub ports: BTreeMap<PortId, DeviceStatus>,
    /// The networks whose forwarding tables it asks for, by the port that stands for each.
    pub refreshes: BTreeMap<PortId, NetworkId>,
    /// The most that any of its ports has failed.
    pub failures: u32,
}

pub(super) struct Report {
    pub status: DeviceStatus,
    /// Of the port that the switch had wired.
    pub revision: Option<u64>,
    /// Whether it was a distributed port with a binding for this host.
    pub bound: bool,
    pub acknowledged: Option<(Tick, SystemTime)>,
    pub failures: u32,
    pub trouble: Option<String>,
}

/// `urgent` is a part of `due`. A network moves from `unrefreshed` to `refreshing` for the length of one call.
#[derive(Default)]
pub(super) struct Reports {
    pub by_port: BTreeMap<PortId, Report>,
    pub due: BTreeSet<PortId>,
    /// Those of `due` that will change the port's status. A guest may be waiting for one, so they go first.
    pub urgent: BTreeSet<PortId>,
    /// A port is in one call at a time, so that the server hears its changes in order.
    pub in_flight: BTreeSet<PortId>,
    pub unrefreshed: BTreeSet<NetworkId>,
    pub refreshing: BTreeSet<NetworkId>,
    /// The port that last asked for each network's table.
    pub refreshing_ports: BTreeMap<NetworkId, PortId>,
    /// The last search of `unrefreshed` found no port to ask with, and nothing has happened since.
    pub nothing_to_refresh: bool,
    /// The last ports to leave, which a restore of the database may make ACTIVE again.
    pub unplugged: VecDeque<PortId>,
}

impl Reports {
    pub(super) fn lacks_forwarding(&mut self, network: NetworkId) {
        self.unrefreshed.insert(network);
        self.nothing_to_refresh = false;
    }

    pub(super) fn has_no_use_for(&mut self, network: NetworkId) {
        self.unrefreshed.remove(&network);
        self.refreshing_ports.remove(&network);
    }

    pub(super) fn note_unplugged(&mut self, port: PortId) {
        self.unplugged.truncate(REMEMBERED_UNPLUGS - 1);
        self.unplugged.push_front(port);
    }

    pub(super) fn queue(&mut self, port: PortId) {
        self.due.insert(port);
        self.nothing_to_refresh = false;
    }

    pub(super) fn forget(&mut self, port: PortId) {
        self.due.remove(&port);
        self.urgent.remove(&port);
        self.by_port.remove(&port);
    }

    pub(super) fn end_call(&mut self, batch: &Batch) {
        self.in_flight.retain(|port| !batch.ports.contains_key(port));
        for network in batch.refreshes.values() {
            self.refreshing.remove(network);
        }
        self.nothing_to_refresh = false;
    }
}
