//! What the server has yet to hear of this host's ports.

use std::{collections::BTreeMap, time::SystemTime};

use isospin_model::{NetworkId, PortId, Segment};

use super::{
    query::{Ask, Query},
    report_queue::{Batch, DeviceStatus, Report, ReportState, Reports},
    state::HostState,
    sync_state::Tick,
    views::{HostPort, Lookup},
};
use crate::msgs::{
    objects::{Placement, Port},
    resources::ResourceType,
};

/// Stock's size. Its server works through a call one port at a time, so several small calls finish sooner.
const BATCH: usize = 20;

impl HostState {
    /// Notes how the switch has left a port. Saying the same again sends nothing, unless the port has changed on the
    /// server and shows another status there.
    pub(crate) fn report(&mut self, port: PortId, status: DeviceStatus) {
        let revision = match (self.port(port), status) {
            (Lookup::Confirmed(known), _) => Some(known.port.revision),
            (Lookup::Remembered(_), _) if self.plugged.contains(&port) => return,
            (_, DeviceStatus::Up) => return,
            (_, DeviceStatus::Down) => None,
        };
        if self.tombstones.is_deleted((ResourceType::Port, port.0)) {
            return self.reports.forget(port);
        }
        let disputed = self.disputes(port, status);
        // A distributed port's status is that of all its hosts, so it does not show whether ours has been heard.
        let bound = self
            .confirmed(port)
            .is_some_and(|known| known.port.is_distributed() && known.placement.segment().is_some());
        match self.reports.by_port.get_mut(&port) {
            Some(last)
                if last.status == status && (last.bound || !bound) && !(disputed && last.revision != revision) =>
            {
                (last.revision, last.bound) = (revision, bound)
            }
            _ => {
                self.reports
                    .by_port
                    .insert(port, Report { status, revision, bound, acknowledged: None, failures: 0, trouble: None });
                self.reports.queue(port);
                self.reports.urgent.extend(disputed.then_some(port));
            }
        }
        // A migration's end brings a port here without a new report.
        self.reports.nothing_to_refresh &=
            !self.confirmed(port).is_some_and(|known| self.reports.unrefreshed.contains(&known.port.network_id));
    }

    /// Says whether the port was reported up and the server shows it so. The report then stands for this revision.
    pub(crate) fn note_active(&mut self, port: PortId) -> bool {
        let is_active = self.confirmed(port).is_some_and(|known| known.port.status == "ACTIVE")
            && self.reports.by_port.get(&port).is_some_and(|last| last.status == DeviceStatus::Up);
        if is_active {
            self.report(port, DeviceStatus::Up);
        }
        is_active
    }

    pub(crate) fn report_state(&self, port: PortId) -> ReportState {
        match self.reports.by_port.get(&port) {
            None => ReportState::Unreported,
            Some(&Report { status, acknowledged: Some((_, at)), .. }) => ReportState::Acknowledged { status, at },
            Some(Report { status, trouble, .. }) => ReportState::Waiting { status: *status, trouble: trouble.clone() },
        }
    }

    /// How many ports the server has yet to acknowledge.
    pub(crate) fn report_backlog(&self) -> usize {
        self.reports.due.len() + self.reports.in_flight.len()
    }

    pub(crate) fn has_reports(&self) -> bool {
        let Reports { due, in_flight, unrefreshed, nothing_to_refresh, .. } = &self.reports;
        due.difference(in_flight).next().is_some() || !(unrefreshed.is_empty() || *nothing_to_refresh)
    }

    /// `refresh_tunnels` has the server send a table for each port in the call, so it gets calls of its own, with one
    /// port per network.
    pub(crate) fn next_report(&mut self) -> Option<Batch> {
        let networks = self.reports.unrefreshed.iter().filter(|_| !self.reports.nothing_to_refresh);
        let refreshes = networks.filter_map(|&network| Some((self.refreshing_port(network)?, network)));
        let refreshes = BTreeMap::from_iter(refreshes.take(BATCH));
        self.reports.nothing_to_refresh = refreshes.is_empty();
        self.reports.refreshing_ports.extend(refreshes.iter().map(|(&port, &network)| (network, port)));
        let Reports { by_port, due, urgent, in_flight, unrefreshed, refreshing, .. } = &mut self.reports;
        let ports = if refreshes.is_empty() {
            let first = if urgent.is_subset(in_flight) { &*due } else { &*urgent };
            Vec::from_iter(first.difference(in_flight).copied().take(BATCH))
        } else {
            Vec::from_iter(refreshes.keys().copied())
        };
        for network in refreshes.values() {
            unrefreshed.remove(network);
            refreshing.insert(*network);
        }
        let mut batch = Batch { refreshes, ..Batch::default() };
        for port in ports {
            due.remove(&port);
            urgent.remove(&port);
            if let Some(report) = by_port.get(&port) {
                in_flight.insert(port);
                batch.ports.insert(port, report.status);
                batch.failures = batch.failures.max(report.failures);
            }
        }
        (!batch.ports.is_empty()).then_some(batch)
    }

    pub(crate) fn reports_acknowledged(&mut self, batch: &Batch, at: SystemTime) {
        let now = self.tick();
        self.reports.end_call(batch);
        for port in batch.ports.keys() {
            if let Some(report) = self.reports.by_port.get_mut(port).filter(|_| !self.reports.due.contains(port)) {
                (report.acknowledged, report.failures, report.trouble) = (Some((now, at)), 0, None);
            }
            self.forget_finished_report(*port);
        }
    }

    /// Notes the reason, for operators. The ports stay out of other calls until [`retry_reports`](Self::retry_reports).
    pub(crate) fn reports_refused(&mut self, batch: &Batch, trouble: &str) {
        for port in batch.ports.keys() {
            if let Some(report) = self.reports.by_port.get_mut(port) {
                (report.failures, report.trouble) = (report.failures.saturating_add(1), Some(trouble.to_owned()));
            }
        }
    }

    pub(crate) fn retry_reports(&mut self, batch: &Batch) {
        self.reports.end_call(batch);
        self.reports.due.extend(batch.ports.keys().filter(|port| self.reports.by_port.contains_key(port)));
        let still_wanted = |network: &&NetworkId| self.wants.contains_key(&Query(Ask::Network, network.0));
        self.reports.unrefreshed.extend(batch.refreshes.values().filter(still_wanted));
    }

    /// Puts back the batches that were lost with their holder.
    pub(crate) fn abandon_reports(&mut self) {
        let Reports { by_port, due, in_flight, unrefreshed, refreshing, nothing_to_refresh, .. } = &mut self.reports;
        due.extend(std::mem::take(in_flight).into_iter().filter(|port| by_port.contains_key(port)));
        unrefreshed.append(refreshing);
        *nothing_to_refresh = false;
    }

    /// The server may have lost any report, and a port's status does not show all that it keeps of one.
    pub(super) fn repeat_all_reports(&mut self) {
        for port in Vec::from_iter(self.reports.by_port.keys().copied()) {
            self.reports.queue(port);
        }
        for port in self.reports.unplugged.clone() {
            if !self.plugged.contains(&port) {
                self.report(port, DeviceStatus::Down);
            }
        }
    }

    /// A pull that began after a report was acknowledged may show that the server has lost it.
    pub(super) fn repeat_ignored_report(&mut self, port: PortId, pull_started: Tick) {
        let Some(report) = self.reports.by_port.get(&port) else { return };
        let unchanged = self.confirmed(port).map(|known| known.port.revision) == report.revision;
        let earlier = report.acknowledged.is_some_and(|(when, _)| when < pull_started);
        if earlier && unchanged && self.disputes(port, report.status) {
            self.reports.queue(port);
        }
    }

    /// The server ignores a port that is not here, and this one may have left before it asked for its network's table.
    pub(super) fn replace_refreshing_port(&mut self, port: &Port) {
        let is_here = |known: HostPort| matches!(known.placement, Placement::Here(_));
        if self.reports.refreshing_ports.get(&port.network_id) == Some(&port.id)
            && !self.confirmed(port.id).is_some_and(is_here)
        {
            self.reports.refreshing_ports.remove(&port.network_id);
            self.reports.lacks_forwarding(port.network_id);
        }
    }

    pub(super) fn forget_finished_report(&mut self, port: PortId) {
        let finished = |report: &Report| report.status == DeviceStatus::Down && report.acknowledged.is_some();
        if !self.plugged.contains(&port) && self.reports.by_port.get(&port).is_some_and(finished) {
            self.reports.forget(port);
        }
    }

    fn confirmed(&self, port: PortId) -> Option<HostPort> {
        if let Lookup::Confirmed(known) = self.port(port) { Some(known) } else { None }
    }

    /// Whether the server shows another status for a port that is ours to speak of.
    fn disputes(&self, port: PortId, status: DeviceStatus) -> bool {
        let ours = self.confirmed(port).filter(|known| matches!(known.placement, Placement::Here(_)));
        ours.is_some_and(|known| (known.port.status == "ACTIVE") != (status == DeviceStatus::Up))
    }

    /// A port whose report as up will have the server send the network's table.
    fn refreshing_port(&self, network: NetworkId) -> Option<PortId> {
        let ports = self.reasons.get(&Query(Ask::Network, network.0)).map(|(_, port)| PortId(port));
        let is_up =
            |port: &PortId| self.reports.by_port.get(port).is_some_and(|report| report.status == DeviceStatus::Up);
        let is_tunnelled = |known: HostPort| match &known.placement {
            Placement::Elsewhere(_) => matches!(known.port.standby_segment(), Some(Segment::Tunnel { .. })),
            placement => matches!(placement, Placement::Here(Segment::Tunnel { .. })),
        };
        let mut free = ports.filter(is_up).filter(|port| !self.reports.in_flight.contains(port));
        free.find(|&port| self.confirmed(port).is_some_and(is_tunnelled))
    }
}
