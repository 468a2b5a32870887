//! One look at a port: whether it is to have flows, and what is done about it if not.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::SystemTime,
};

use actix::Recipient;
use anyhow::Result;
use isospin_model::{PortId, Segment};
use isospin_ovs::{OfPort, Port as Row, Transaction};
use isospin_supervision::{Call, Later, Lease, Life, until};
use tokio::time::Instant;
use tracing::info;

use super::links::PortLinks;
use crate::{
    actors::switch::bridges,
    msgs::{
        actors::{
            bridge::Condition,
            cache::{Changes, Origin, PortStatus, ReportPort},
            networks::{AcquireVlan, NetworkOf, Readiness, ReleaseFormerVlan},
            ports::{Device, DeviceState, PluggedPort, PortProgress, PortProgressed},
            switch::EditPort,
            takeover::{Decided, Unanswered},
        },
        objects::Placement,
        owners::SUBPORT_OWNER,
    },
    plan::{
        cache::{HostPort, Lookup},
        flows::{Owner, vlans::Record},
        trunk, wiring,
    },
    telemetry::metrics,
};

/// One incarnation's state, which its passes change and its handler reads.
pub(super) struct PortState {
    pub id: PortId,
    pub links: Rc<PortLinks>,
    pub life: Life,
    pub origin: Origin,
    pub progress: RefCell<PortProgress>,
    /// Until the monitor has been told that this start was no false one.
    pub to_monitor: Cell<Option<Recipient<PortProgressed>>>,
    /// When wiring began, until it has been timed.
    pub found: Cell<Option<Instant>>,
}

impl PortState {
    pub(super) fn note_unwired(&self) {
        let mut progress = self.progress.borrow_mut();
        (progress.wired, progress.connected, progress.unlisted) = (None, None, None);
    }

    fn note_awaited(&self, awaited: Option<String>) {
        self.progress.borrow_mut().awaited = awaited;
        if let Some(monitor) = self.to_monitor.take() {
            monitor.cast(PortProgressed(self.id));
        }
    }
}

/// A port that is bound here, enabled and open.
pub(super) struct Bound {
    pub known: HostPort,
    pub segment: Segment,
    pub ofport: OfPort,
    /// Unless it is known only from the disk copy.
    pub confirmed: bool,
}

/// It may be dropped at any await.
pub(super) struct Pass<'a> {
    pub port: &'a PortState,
    /// Its row may be out of date; [`Self::row`] is not.
    pub device: &'a Device,
    pub lease: &'a Lease<PluggedPort>,
    /// Whether the device has been replaced, or opened again, since the monitor first saw it.
    pub has_reopened: bool,
    /// Of the description that it acts on.
    pub changes: &'a Changes,
}

impl Pass<'_> {
    /// Deals with a port that is to have no flows, or whose flows have to stay as they are. Any other is returned.
    pub(super) async fn judge(&self, described: Lookup<HostPort>) -> Result<Option<Bound>> {
        let Self { port, device, .. } = self;
        let ofport = match &device.state {
            DeviceState::Open(ofport) => *ofport,
            DeviceState::Unnumbered => {
                self.without_device("ovs-vswitchd to open it");
                return Ok(None);
            }
            DeviceState::Broken(error) => {
                self.await_device(described, error).await?;
                return Ok(None);
            }
        };
        let (known, confirmed) = match described {
            Lookup::Confirmed(known) => (known, true),
            Lookup::Remembered(known) => (known, false),
            Lookup::Absent => {
                self.shut("the server to have a port with this id").await?;
                return Ok(None);
            }
            Lookup::Pending => {
                self.await_description();
                if device.ancillary.is_none() {
                    // An earlier agent's tag stands until the server speaks.
                    self.follow_row(async |row| if row.tag.is_none() { self.set_dead_vlan(row).await } else { Ok(()) })
                        .await?;
                }
                return Ok(None);
            }
        };
        port.progress.borrow_mut().resolved.get_or_insert_with(SystemTime::now);
        match (segment(&known, &device.name).cloned(), known.port.admin_state_up) {
            _ if device.ancillary.is_some() => {
                port.links.leave_network(port.id);
                self.decide();
                self.come_up(&known);
            }
            (Some(segment), true) => return Ok(Some(Bound { known, segment, ofport, confirmed })),
            _ if !confirmed => self.await_description(),
            (Some(_), false) => {
                self.shut_and_report("the port to be enabled; its admin_state_up is false", PortStatus::Down).await?
            }
            (None, _) => self.unbound(&known).await?,
        }
        Ok(None)
    }

    pub(super) fn come_up(&self, known: &HostPort) {
        let port = self.port;
        port.life.ready();
        port.note_awaited(None);
        if port.progress.borrow().connected.is_none() {
            info!(device = self.device.name, network = %known.port.network_id, "wired");
            port.progress.borrow_mut().connected = Some(SystemTime::now());
        }
        if let Some(found) = port.found.take() {
            metrics::port_wired(found.elapsed());
        }
        // During a migration the status is the target's to report.
        if !matches!(known.placement, Placement::Leaving(_)) {
            self.report(PortStatus::Up);
        }
    }

    /// Reports the port down. If a guest is migrating here, brings its network to the host and reports it up.
    ///
    /// Unless os-vif creates the tap, a live migration's target has none until QEMU starts there, and Nova starts QEMU
    /// only when it has heard that the port is up.
    async fn await_device(&self, described: Lookup<HostPort>, error: &str) -> Result<()> {
        let Self { port, device, .. } = self;
        let network = match described {
            Lookup::Confirmed(HostPort { port, placement: Placement::Arriving(segment), .. })
                if port.admin_state_up =>
            {
                (port.network_id, segment)
            }
            _ => {
                self.report(PortStatus::Down);
                self.without_device(error);
                return Ok(());
            }
        };
        port.links.withdraw_flows(port.id);
        port.note_unwired();
        self.decide();
        self.wait(format_args!("device {}, which comes with the guest that is migrating here", device.name));
        if device.ancillary.is_none() {
            let network = port.links.vlans.call(AcquireVlan(port.id, network)).await?;
            port.links.vlans.cast(ReleaseFormerVlan(port.id));
            until(&mut network.readiness.subscribe(), |now| *now == Readiness::Ready).await;
        }
        self.report(PortStatus::Up);
        Ok(())
    }

    fn await_description(&self) {
        self.port.links.takeover.cast(Unanswered(self.owner()));
        self.wait("the server to describe the port");
    }

    /// The row keeps its tag, which no other network gets while the device is away.
    fn without_device(&self, what: &str) {
        self.port.links.leave_network(self.port.id);
        self.port.note_unwired();
        self.decide();
        self.wait(format_args!("device {}: {what}", self.device.name));
    }

    async fn unbound(&self, known: &HostPort) -> Result<()> {
        let Placement::Elsewhere(host) = &known.placement else {
            return self.shut("the port to be bound to this host").await;
        };
        // After a restart of the switch, only its row says so. A device that has reopened since is a returning guest's.
        let is_recorded = self.record().is_some_and(|record| record.network == Some(known.port.network_id))
            && !self.port.origin.is_first_takeover
            && !self.has_reopened;
        let was_wired = is_recorded || self.port.links.vlans.call(NetworkOf(self.port.id)).await.is_some();
        let is_guests = known.port.device_owner.starts_with("compute:") && !trunk::is_inner_end(&self.device.name);
        if was_wired && is_guests && !known.rolled_back {
            // The guest has migrated. Nova leaves the port that it had here to us.
            info!(host, "deleting the port, whose binding has moved");
            return self.edit(|change| _ = change.delete_port(self.device.row.id)).await;
        }
        self.shut(&format!("the port to be bound to this host; it is bound to {host}")).await
    }

    async fn shut(&self, what: &str) -> Result<()> {
        self.shut_and_report(what, PortStatus::NoLongerUp).await
    }

    async fn shut_and_report(&self, what: &str, status: PortStatus) -> Result<()> {
        let Self { port, device, .. } = self;
        port.links.leave_for_good(port.id);
        port.note_unwired();
        self.decide();
        self.wait(what);
        port.life.note(format_args!("{}, in no network", device.name));
        bridges::wait_for(&port.links.integration, Condition::Confirmed(self.owner())).await?;
        self.report(status);
        if device.ancillary.is_some() {
            Ok(())
        } else {
            self.follow_row(async |row| self.set_dead_vlan(row).await).await
        }
    }

    async fn set_dead_vlan(&self, row: &Row) -> Result<()> {
        self.edit(|change| wiring::set_dead_vlan(row, change)).await
    }

    pub(super) fn row(&self) -> Arc<Row> {
        self.lease.latest().map_or_else(|| self.device.row.clone(), |plugged| plugged.device.row)
    }

    /// What the row says about the port's network.
    pub(super) fn record(&self) -> Option<Record> {
        let row = self.row();
        Record::read(row.tag, &row.other_config)
    }

    /// Runs `work` anew whenever the row changes. It ends only if that fails.
    pub(super) async fn follow_row(&self, work: impl AsyncFn(&Row) -> Result<()>) -> Result<()> {
        let Err(error) = self.lease.clone().follow_within(async |plugged| work(&plugged.device.row).await).await;
        Err(error)
    }

    pub(super) fn owner(&self) -> Owner {
        Owner::Port(self.port.id)
    }

    pub(super) fn decide(&self) {
        self.port.links.takeover.cast(Decided(self.owner()));
    }

    pub(super) fn report(&self, status: PortStatus) {
        self.port.links.cache.cast(ReportPort { port: self.port.id, status, unless: self.changes.clone() });
    }

    pub(super) fn wait(&self, what: impl ToString) {
        let what = what.to_string();
        self.port.life.waiting(&what);
        self.port.note_awaited(Some(what));
    }

    pub(super) async fn edit(&self, edit: impl FnOnce(&mut Transaction)) -> Result<()> {
        let mut change = Transaction::new();
        edit(&mut change);
        if change.is_empty() {
            return Ok(());
        }
        let (done, outcome) = Later::new();
        self.port.links.ovsdb_writer.cast(EditPort { change, done });
        Ok(outcome.wait().await?)
    }
}

/// The segment that the port is to be wired to here, through this device.
pub(crate) fn segment<'a>(known: &'a HostPort, device: &str) -> Option<&'a Segment> {
    match &known.placement {
        // A stock server binds subports to a migration's target while their guest still runs on the source. The trunk's
        // actor decides how long they have a device here.
        Placement::Elsewhere(_) if known.port.device_owner == SUBPORT_OWNER && trunk::is_inner_end(device) => {
            known.port.active_segment()
        }
        Placement::Elsewhere(_) => known.port.standby_segment(),
        placement => placement.segment(),
    }
}
