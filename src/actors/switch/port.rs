//! One plugged port: its flows, its tag and its status. A port without flows can neither send nor receive.

mod arrival;

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    rc::Rc,
    sync::Arc,
    time::SystemTime,
};

use anyhow::Result;
use isospin_model::{PortId, Segment};
use isospin_ovs::{OfPort, Ovsdb, Transaction};
use isospin_supervision::{Child, Life};
use tokio::{sync::watch, time::Instant};
use tracing::{info, info_span, warn};

use super::{
    Switch, change_of,
    extensions::{Plan, Wired},
    network::{Membership, Network, Readiness},
    pace::Turn,
    roster::{Device, DeviceState},
    until_changed,
};
use crate::{
    actors::cache::{DeviceStatus, HostPort, Key, Lookup},
    msgs::objects::Placement,
    plan::{
        conntrack::{self, Withheld},
        flows::{
            Owner,
            integration::{self, Attachment},
        },
        qos, wiring,
    },
    telemetry::metrics,
};

/// A port whose actor ends this often in a row before it gets anywhere loses its flows, which may be out of date.
const MOST_FALSE_STARTS: u8 = 3;

/// What a port's actor keeps across its restarts.
pub(crate) struct Port {
    id: PortId,
    /// `None` while Open vSwitch is away, and once the port is unplugged.
    pub(super) device: watch::Sender<Option<Device>>,
    membership: RefCell<Option<Rc<Membership>>>,
    pub(super) times: Times,
    /// What the last pass stopped at.
    pub(super) awaited: RefCell<Option<String>>,
    /// What an operator should know about its flows, such as a rule that allows nothing.
    pub(super) remarks: RefCell<Vec<String>>,
    /// Whether the server has been told that the port is up, and so must hear when it no longer is.
    reported_up: Cell<bool>,
    false_starts: Cell<u8>,
    /// When wiring began, until it has been timed.
    began: Cell<Option<Instant>>,
}

/// When a port last passed each step.
#[derive(Default)]
pub(super) struct Times {
    pub plugged: Cell<Option<SystemTime>>,
    pub opened: Cell<Option<SystemTime>>,
    pub resolved: Cell<Option<SystemTime>>,
    pub wired: Cell<Option<SystemTime>>,
    pub connected: Cell<Option<SystemTime>>,
}

fn stamp(time: &Cell<Option<SystemTime>>) {
    time.set(time.get().or_else(|| Some(SystemTime::now())));
}

impl Port {
    pub(super) fn new(id: PortId) -> Rc<Self> {
        let (device, membership, times, awaited, remarks, reported_up, false_starts) = Default::default();
        Rc::new(Self {
            id,
            device,
            membership,
            times,
            awaited,
            remarks,
            reported_up,
            false_starts,
            began: Cell::new(Some(Instant::now())),
        })
    }

    pub(crate) fn network(&self) -> Option<Rc<Network>> {
        self.membership.borrow().as_ref().map(|membership| membership.network.clone())
    }

    /// Takes a new sight of the port's rows.
    pub(super) fn show(&self, switch: &Switch, device: Device) {
        stamp(&self.times.plugged);
        let before = self.device.borrow().as_ref().map(|before| (before.state.clone(), before.row.id));
        if before.is_some_and(|before| before != (device.state.clone(), device.row.id)) {
            // The old number may be another port's already, and this port's actor may be parked.
            self.disconnect(switch);
            self.times.opened.take();
        }
        if let DeviceState::Open(_) = device.state {
            stamp(&self.times.opened);
        }
        super::publish(&self.device, Some(device));
    }

    pub(super) fn forget(&self) {
        self.device.send_replace(None);
        self.false_starts.take();
        self.times.wired.take();
        self.times.connected.take();
    }

    pub(super) fn unplugged(&self, switch: &Switch) {
        self.device.send_replace(None);
        self.leave(switch);
        switch.conntrack.leave(self.id);
        switch.takeover.left(self.owner());
        switch.cache.report(self.id, DeviceStatus::Down);
        info!(port = %self.id, "unplugged");
    }

    pub(super) fn child(self: &Rc<Self>, switch: &Rc<Switch>) -> Child {
        let port = self.clone();
        let actor = switch.actor(self.id, async move |switch, ovsdb, life| port.run(switch, ovsdb, life).await);
        actor.labelled(info_span!(parent: None, "port", port = %self.id))
    }

    async fn run(&self, switch: &Rc<Switch>, ovsdb: &Ovsdb, life: &Life) -> Result<Infallible> {
        switch.takeover.started(self.owner());
        if self.false_starts.replace(self.false_starts.get().saturating_add(1)) >= MOST_FALSE_STARTS {
            self.leave(switch);
            self.go_down(switch);
        }
        let mut device = self.device.subscribe();
        let mut wanted = switch.cache.subscribe([Key::Port(self.id)]);
        loop {
            let found = life.wait_until("its row in OVSDB", &mut device, Option::clone).await;
            let changed = async {
                tokio::select! {
                    biased;
                    () = change_of(Some(&mut device)) => {}
                    _ = wanted.next() => {}
                }
            };
            let pass = until_changed(Pass { port: self, device: &found, switch, ovsdb, life }.run(), changed).await;
            pass.inspect_err(|error| _ = self.awaited.replace(Some(format!("another attempt: {error:#}"))))?;
        }
    }

    fn owner(&self) -> Owner {
        Owner::Port(self.id)
    }

    fn go_down(&self, switch: &Switch) {
        if self.reported_up.take() {
            switch.cache.report(self.id, DeviceStatus::Down);
        }
    }

    fn disconnect(&self, switch: &Switch) {
        switch.integration.withdraw(self.owner());
        switch.extensions.release(switch, self.id);
        self.times.wired.take();
        self.times.connected.take();
    }

    fn leave(&self, switch: &Switch) {
        self.disconnect(switch);
        drop(self.membership.take());
    }
}

/// One look at a port. It may be dropped at any await.
struct Pass<'a> {
    port: &'a Port,
    device: &'a Device,
    switch: &'a Rc<Switch>,
    ovsdb: &'a Ovsdb,
    life: &'a Life,
}

impl Pass<'_> {
    async fn run(self) -> Result<()> {
        let Self { port, device, switch, .. } = self;
        let ofport = match &device.state {
            DeviceState::Open(ofport) => *ofport,
            DeviceState::Unnumbered => {
                self.without_device("ovs-vswitchd to open it");
                return Ok(());
            }
            DeviceState::Broken(error) => return self.await_device(error).await,
        };
        let (known, confirmed) = match switch.cache.port(port.id) {
            Lookup::Confirmed(known) => (known, true),
            Lookup::Remembered(known) => (known, false),
            Lookup::Absent => return self.shut("the server to have a port with this id").await,
            Lookup::Pending => {
                switch.takeover.unanswered(port.owner());
                self.wait("the server to describe the port");
                // An earlier agent's tag stands until the server speaks.
                let untagged = device.row.tag.is_none() && device.ancillary.is_none();
                return if untagged { self.edit(|change| wiring::bury(&device.row, change)).await } else { Ok(()) };
            }
        };
        stamp(&port.times.resolved);
        if device.ancillary.is_some() {
            port.leave(switch);
            switch.takeover.decided(port.owner());
            self.come_up(&known);
            return Ok(());
        }
        match (segment(&known), known.port.admin_state_up) {
            (Some(segment), true) => self.wire(ofport, &known, segment, confirmed).await,
            _ if !confirmed => {
                switch.takeover.unanswered(port.owner());
                self.wait("the server to describe the port");
                Ok(())
            }
            (Some(_), false) => {
                port.reported_up.set(true);
                self.shut("the port to be enabled; its admin_state_up is false").await
            }
            (None, _) => self.unbound(&known).await,
        }
    }

    async fn wire(&self, ofport: OfPort, known: &HostPort, segment: &Segment, confirmed: bool) -> Result<()> {
        let &Self { device, switch, ovsdb, .. } = self;
        let membership = switch.networks.join(switch, ovsdb, known.port.network_id, segment)?;
        // The network stays on the host even if this pass is cut short before the port has flows in it.
        self.port.membership.borrow_mut().get_or_insert_with(|| membership.clone());
        if switch.integration.is_vacating(self.port.owner(), ofport) {
            switch.takeover.decided(self.port.owner());
            self.wait("the last flows for its OpenFlow port to be removed");
            switch.integration.vacated(self.port.owner(), ofport).await;
        }
        match switch.conntrack.arrive(known, &membership.network, &device.row) {
            Withheld::Nothing => {}
            Withheld::Everything => {
                // A take-over must not wait for it, as the connections go only after the old flows have.
                switch.takeover.decided(self.port.owner());
                self.wait("the datapath to forget the connections of its addresses' last owners");
                switch.conntrack.cleared(self.port.id).await;
            }
            Withheld::Addresses(gained) => {
                let meanwhile = HostPort { port: Arc::new(conntrack::without(&known.port, &gained)), ..known.clone() };
                let keep_wired = self.keep_wired(ofport, &meanwhile, &membership, confirmed);
                until_changed(keep_wired, switch.conntrack.cleared(self.port.id)).await?;
            }
        }
        self.keep_wired(ofport, known, &membership, confirmed).await
    }

    async fn keep_wired(
        &self,
        ofport: OfPort,
        known: &HostPort,
        membership: &Rc<Membership>,
        confirmed: bool,
    ) -> Result<()> {
        let &Self { device, switch, .. } = self;
        let wired = Wired { known, network: &membership.network, device: &device.name, ofport };
        loop {
            let turn = switch.pace.turn(&membership.network.queue).await;
            let (plan, stale) = switch.extensions.plan(switch, &wired);
            until_changed(self.install(&wired, membership, plan, confirmed, turn), stale).await?;
        }
    }

    async fn install(
        &self,
        wired: &Wired<'_>,
        membership: &Rc<Membership>,
        plan: Plan,
        confirmed: bool,
        turn: Turn<'_>,
    ) -> Result<()> {
        let (&Self { port, device, switch, life, .. }, &Wired { known, network, ofport, .. }) = (self, wired);
        let Plan { mut wanted, filtered, awaited, remembered, remarks, .. } = plan;
        if let Some(what) = awaited {
            // A port that works has flows on the switch, which a take-over without it would remove.
            if !port.reported_up.get() {
                switch.takeover.unanswered(port.owner());
            }
            self.wait(what);
            return Ok(());
        }
        remarks.iter().filter(|remark| !port.remarks.borrow().contains(remark)).for_each(|remark| warn!("{remark}"));
        port.remarks.replace(remarks);
        let metered = qos::limits_ingress(&wanted.meters);
        wanted.flows.extend(integration::port(&attachment(ofport, network, known, filtered, metered)));
        switch.integration.set_port(port.id, network.vlan, ofport, wanted);
        switch.conntrack.wired(&known.port);
        drop(turn);
        drop(port.membership.replace(Some(membership.clone())));
        if confirmed && !remembered {
            switch.takeover.decided(port.owner())
        } else {
            switch.takeover.unanswered(port.owner())
        }
        life.note(format_args!("{}, port {ofport}, local VLAN {}", device.name, network.vlan));

        if port.times.wired.get().is_none() {
            self.wait("the switch to confirm the port's flows");
        }
        if let Err(refusal) = switch.integration.confirmed(port.owner()).await {
            port.disconnect(switch);
            port.go_down(switch);
            return Err(refusal);
        }
        if port.times.wired.get().is_none() {
            let remotes = &switch.extensions.firewall.remotes;
            while let Some(set) = remotes.awaited_by(port.id) {
                self.wait(format_args!("the server to list the addresses of group {set}"));
                remotes.listed(set).await;
            }
            self.wait("the switch to confirm the addresses of the groups that its rules name");
            remotes.installed(switch, port.id).await;
        }
        stamp(&port.times.wired);
        let record = |change: &mut Transaction| {
            wiring::bind(&device.row, network.vlan, network.id, &network.segment, change);
            switch.conntrack.record(port.id, &device.row, change);
        };
        self.edit(record).await?;

        let mut readiness = network.readiness.subscribe();
        loop {
            let now = readiness.borrow_and_update().clone();
            match now {
                Readiness::Ready => self.come_up(known),
                Readiness::Waiting(what) => self.wait(what),
            }
            readiness.changed().await?;
        }
    }

    fn come_up(&self, known: &HostPort) {
        let port = self.port;
        self.life.ready();
        port.awaited.take();
        port.false_starts.take();
        if port.times.connected.get().is_none() {
            info!(device = self.device.name, network = %known.port.network_id, "wired");
        }
        stamp(&port.times.connected);
        port.began.take().iter().for_each(|began| metrics::port_wired(began.elapsed()));
        // During a migration the status is the target's to report.
        if !matches!(known.placement, Placement::Leaving(_)) {
            self.switch.cache.report(port.id, DeviceStatus::Up);
        }
        port.reported_up.set(true);
    }

    /// The row keeps its tag, which no other network gets while the device is away.
    fn without_device(&self, what: &str) {
        self.port.leave(self.switch);
        self.switch.takeover.decided(self.port.owner());
        self.wait(format_args!("device {}: {what}", self.device.name));
    }

    async fn unbound(&self, known: &HostPort) -> Result<()> {
        let Placement::Elsewhere(host) = &known.placement else {
            return self.shut("the port to be bound to this host").await;
        };
        if self.port.network().is_some() && known.port.device_owner.starts_with("compute:") && !known.rolled_back {
            // The guest has migrated. Nova leaves the port that it had here to us.
            info!(host, "deleting the port, whose binding has moved");
            return self.edit(|change| _ = change.delete_port(self.device.row.id)).await;
        }
        self.shut(&format!("the port to be bound to this host; it is bound to {host}")).await
    }

    async fn shut(&self, what: &str) -> Result<()> {
        let &Self { port, device, switch, .. } = self;
        port.leave(switch);
        switch.conntrack.leave(port.id);
        switch.takeover.decided(port.owner());
        self.wait(what);
        self.life.note(format_args!("{}, in no network", device.name));
        switch.integration.confirmed(port.owner()).await?;
        port.go_down(switch);
        if device.ancillary.is_some() { Ok(()) } else { self.edit(|change| wiring::bury(&device.row, change)).await }
    }

    fn wait(&self, what: impl ToString) {
        let what = what.to_string();
        self.life.waiting(&what);
        self.port.awaited.replace(Some(what));
        self.port.false_starts.take();
    }

    async fn edit(&self, mend: impl FnOnce(&mut Transaction)) -> Result<()> {
        self.switch.rows.commit(self.ovsdb, mend).await
    }
}

/// The segment that the port is to be wired to here.
pub(super) fn segment(known: &HostPort) -> Option<&Segment> {
    match &known.placement {
        Placement::Elsewhere(_) => known.port.standby_segment(),
        placement => placement.segment(),
    }
}

fn attachment(ofport: OfPort, network: &Network, known: &HostPort, filtered: bool, metered: bool) -> Attachment {
    let port = &known.port;
    let standby = matches!(known.placement, Placement::Elsewhere(_));
    // A fail-over moves the address before the binding follows, so it is where it was last heard from.
    let resident = matches!(known.placement, Placement::Here(_)) && !port.may_fail_over();
    let pairs = port.allowed_address_pairs.iter().map(|pair| pair.mac);
    let macs = pairs.chain((!standby).then_some(port.mac));
    // A guest that is migrating here runs on its old host until it has been heard on this one.
    let arriving = matches!(known.placement, Placement::Arriving(_));
    Attachment {
        ofport,
        vlan: network.vlan,
        home: (resident || port.is_distributed()).then_some(port.mac),
        roaming: if arriving { Vec::new() } else { macs.collect() },
        open: !port.port_security || port.device_owner.starts_with("network:"),
        filtered,
        metered,
    }
}
