//! Follows OVSDB, and keeps an actor for each Neutron port that is plugged in.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::SystemTime,
};

use actix::{Actor, Addr, AsyncContext, Context, Recipient, StreamHandler};
use futures::stream;
use isospin_model::PortId;
use isospin_ovs::{Changed, Replica, RowChanges};
use isospin_supervision::{Call, Child, Group, Life, Mailbox, MemberFactory, Members, fault_point, handlers};
use tokio::time::Instant;
use tracing::info;

use super::{
    bridges::Bridges,
    port::PortLinks,
    rows,
    session::{Session, Sessions},
    vswitchd::Vswitchd,
};
use crate::{
    msgs::actors::{
        cache::{Plug, SetPlugged, Unplug},
        conntrack::RetainPorts,
        ports::*,
        switch::CountDevices,
        takeover::{Decided, Expect, PortsListed},
    },
    plan::{flows::Owner, wiring},
};

pub(crate) struct PortMonitorLinks {
    pub vswitchd: Addr<Vswitchd>,
    pub bridges: Bridges,
    pub ports: Rc<PortLinks>,
    pub group: Group<PortId>,
    pub port: MemberFactory<PortId, PluggedPort>,
}

/// It takes a port's flows away itself, since the port's actor may be parked when its number goes to another.
pub(crate) struct PortMonitor {
    /// The port that each interface was plugged in for.
    ids: BTreeMap<String, PortId>,
    /// The inverse of `ids`. While a guest is replugged, two interfaces may carry its id.
    names: BTreeMap<PortId, BTreeSet<String>>,
    ports: Members<PortId, PluggedPort>,
    /// Only of members of `ports`.
    actors: BTreeMap<PortId, PortActor>,
    plugged: usize,
    has_listed: bool,
    links: Rc<PortMonitorLinks>,
    session: Rc<Session>,
    life: Life,
}

#[derive(Default)]
struct PortActor {
    address: Option<Recipient<InspectPort>>,
    false_starts: u8,
    found: Option<Instant>,
}

handlers!(PortMonitor {
    AttachPort => attach,
    PortProgressed => progressed,
    ListPorts => list,
    FindPort => find,
});

impl Actor for PortMonitor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let next = async |mut changes: RowChanges| Some((changes.next().await.ok()?, changes));
        context.add_stream(stream::unfold(self.session.ovsdb.subscribe(), next));
    }
}

/// Not through the mailbox: the rows must be no newer than the list of those that changed, or a port could get the
/// number of one that has not been withdrawn yet.
impl StreamHandler<Changed> for PortMonitor {
    fn handle(&mut self, mut changed: Changed, _: &mut Context<Self>) {
        fault_point();
        changed.interfaces.append(&mut changed.ports);
        self.rows_changed(changed.interfaces);
    }

    /// The `ovsdb` actor says why, and restarts this one.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl PortMonitor {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: PortMonitorLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("roster", mailbox, move |session, life| Self {
            ids: BTreeMap::new(),
            names: BTreeMap::new(),
            ports: Members::new(&links.group, &links.port),
            actors: BTreeMap::new(),
            plugged: 0,
            has_listed: false,
            links: links.clone(),
            session,
            life,
        })
    }

    fn rows_changed(&mut self, changed: BTreeSet<String>) {
        let mut touched = BTreeSet::from_iter(if self.has_listed { Vec::new() } else { self.ports.unassigned() });
        for name in changed {
            if let Some(id) = self.ids.remove(&name) {
                self.names.entry(id).or_default().remove(&name);
                touched.insert(id);
            }
            if let Some(id) = self.session.ovsdb.read(|replica| wiring::port_id(replica.interfaces.named(&name)?)) {
                self.ids.insert(name.clone(), id);
                self.names.entry(id).or_default().insert(name);
                touched.insert(id);
            }
        }
        for id in touched {
            let names = self.names.remove(&id).unwrap_or_default();
            let device = |name: &String| self.session.ovsdb.read(|replica| device(&self.links.bridges, replica, name));
            match names
                .iter()
                .filter_map(device)
                .max_by_key(|device| (device.ancillary.is_none(), device.state.clone()))
            {
                Some(device) => self.plug(id, device),
                None if self.ports.contains(&id) => self.unplug(id),
                None => {}
            }
            if !names.is_empty() {
                self.names.insert(id, names);
            }
        }
        if !std::mem::replace(&mut self.has_listed, true) {
            self.links.ports.cache.cast(SetPlugged(self.ports.assigned().map(|(&id, _)| id).collect()));
            if let Some(conntrack) = &self.links.ports.conntrack {
                conntrack.cast(RetainPorts(self.ports.assigned().map(|(&id, _)| id).collect()));
            }
            self.links.ports.takeover.cast(PortsListed);
        }
        self.life.note(format_args!("{} plugged", self.plugged));
        self.links.vswitchd.cast(CountDevices(self.plugged));
    }

    fn plug(&mut self, id: PortId, device: Device) {
        let (links, now) = (&self.links.ports, SystemTime::now());
        let opened = matches!(device.state, DeviceState::Open(_)).then_some(now);
        let plugged = match self.ports.get(&id) {
            Some(before) if before.device == device => return,
            Some(before) if (&before.device.state, before.device.row.id) == (&device.state, device.row.id) => {
                PluggedPort { device, ..before }
            }
            Some(before) => {
                links.withdraw_flows(id);
                PluggedPort { device, withdrawals: before.withdrawals + 1, opened, ..before }
            }
            None => {
                if !self.ports.contains(&id) {
                    self.actors.entry(id).or_default().found = Some(Instant::now());
                }
                self.plugged += 1;
                links.cache.cast(Plug(id));
                links.takeover.cast(Expect(Owner::Port(id)));
                PluggedPort { device, withdrawals: 0, plugged: now, opened }
            }
        };
        self.ports.assign(id, plugged);
    }

    fn unplug(&mut self, id: PortId) {
        self.actors.remove(&id);
        self.plugged -= usize::from(self.ports.remove(&id).is_some());
        let links = &self.links.ports;
        links.leave_for_good(id);
        links.takeover.cast(Decided(Owner::Port(id)));
        links.cache.cast(Unplug(id));
        info!(port = %id, "unplugged");
    }

    fn attach(&mut self, AttachPort(id, address): AttachPort) -> PortStart {
        let mut start = PortStart { lease: self.ports.lease(&id), false_starts: 0, found: None };
        if self.ports.contains(&id) {
            let actor = self.actors.entry(id).or_default();
            (start.false_starts, start.found) = (actor.false_starts, actor.found.take());
            (actor.address, actor.false_starts) = (Some(address), actor.false_starts.saturating_add(1));
        }
        start
    }

    fn progressed(&mut self, PortProgressed(id): PortProgressed) {
        if let Some(actor) = self.actors.get_mut(&id) {
            actor.false_starts = 0;
        }
    }

    fn list(&mut self, _: ListPorts) -> Vec<PortId> {
        self.ports.assigned().map(|(&id, _)| id).collect()
    }

    fn find(&mut self, FindPort(id): FindPort) -> Option<FoundPort> {
        let address =
            self.actors.get(&id).and_then(|actor| actor.address.clone()).filter(|_| self.ports.is_leased(&id));
        let actor = address.ok_or_else(|| self.ports.last_exit(&id).map(|exit| exit.reason));
        Some(FoundPort { plugged: self.ports.get(&id)?, actor })
    }
}

fn device(bridges: &Bridges, replica: &Replica, name: &str) -> Option<Device> {
    let interface = replica.interfaces.named(name)?;
    let row = replica.ports.shared(replica.port_of(interface)?.id)?;
    let bridge = replica.bridge_of(&row)?;
    let managed = bridges.iter().any(|managed| managed.spec.name() == bridge.name);
    let ancillary = !managed && bridge.external_ids.get("bridge-id") == Some(&bridge.name);
    let state = match (interface.number().filter(|_| !rows::has_vanished(interface)), interface.ofport) {
        (Some(number), _) => DeviceState::Open(number),
        (None, None) => DeviceState::Unnumbered,
        (None, Some(_)) => DeviceState::Broken(interface.error.clone().unwrap_or_else(|| "it has gone".to_owned())),
    };
    (ancillary || bridge.name == bridges.integration.spec.name()).then(|| Device {
        name: name.to_owned(),
        row,
        state,
        ancillary: ancillary.then(|| bridge.name.clone()),
    })
}
