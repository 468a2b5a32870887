//! Follows OVSDB, and keeps an actor for each Neutron port that is plugged in.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
};

use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::{Interface, OfPort, Ovsdb, Replica};
use isospin_supervision::{Child, Group, Life};

use super::{Switch, port::Port};
use crate::plan::wiring;

/// A port's interface, as OVSDB shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Device {
    pub name: String,
    pub row: isospin_ovs::Port,
    pub state: DeviceState,
    /// The bridge, if it is an ancillary one. The agent only reports on the ports of those.
    pub ancillary: Option<String>,
}

/// From worst to best.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DeviceState {
    /// With what ovs-vswitchd says about it.
    Broken(String),
    Unnumbered,
    Open(OfPort),
}

#[derive(Default)]
pub(crate) struct Roster {
    pub group: Group<PortId>,
    ports: RefCell<BTreeMap<PortId, Rc<Port>>>,
    listed: Cell<bool>,
}

impl Roster {
    pub(crate) fn get(&self, id: PortId) -> Option<Rc<Port>> {
        self.ports.borrow().get(&id).cloned()
    }

    /// The plugged ports, once OVSDB has been read.
    pub(crate) fn listed(&self) -> Option<Vec<PortId>> {
        self.listed.get().then(|| self.group.keys())
    }

    pub(super) fn forget(&self) {
        self.listed.set(false);
        self.ports.borrow().values().for_each(|port| port.forget());
    }

    fn plug(&self, switch: &Rc<Switch>, id: PortId, device: Device) {
        let port = self.ports.borrow_mut().entry(id).or_insert_with(|| Port::new(id)).clone();
        port.show(switch, device);
        switch.cache.plug(id);
        if !self.group.ensure(id, || port.child(switch)) {
            self.group.retry(&id);
        }
    }

    fn unplug(&self, switch: &Switch, id: PortId) {
        let port = self.ports.borrow_mut().remove(&id);
        self.group.remove(&id);
        port.iter().for_each(|port| port.unplugged(switch));
        switch.cache.unplug(id);
    }
}

pub(crate) fn child(switch: &Rc<Switch>) -> Child {
    switch.actor("roster", run)
}

async fn run(switch: &Rc<Switch>, ovsdb: &Ovsdb, life: &Life) -> Result<Infallible> {
    let roster = &switch.roster;
    let mut rows = ovsdb.subscribe();
    let mut ids = BTreeMap::<String, PortId>::new();
    // While a guest is replugged, two interfaces may carry its id.
    let mut names = BTreeMap::<PortId, BTreeSet<String>>::new();
    let mut touched: BTreeSet<PortId> = roster.group.keys().into_iter().collect();
    loop {
        let changed = rows.next().await?;
        for name in changed.interfaces.union(&changed.ports) {
            if let Some(id) = ids.remove(name) {
                names.entry(id).or_default().remove(name);
                touched.insert(id);
            }
            if let Some(id) = ovsdb.read(|replica| port_id(replica.interfaces.named(name)?)) {
                ids.insert(name.clone(), id);
                names.entry(id).or_default().insert(name.clone());
                touched.insert(id);
            }
        }
        for id in std::mem::take(&mut touched) {
            let candidates = names.remove(&id).unwrap_or_default();
            let devices = candidates.iter().filter_map(|name| ovsdb.read(|replica| device(switch, replica, name)));
            match devices.max_by_key(|device| (device.ancillary.is_none(), device.state.clone())) {
                Some(device) => roster.plug(switch, id, device),
                None if roster.group.contains(&id) => roster.unplug(switch, id),
                None => {}
            }
            if !candidates.is_empty() {
                names.insert(id, candidates);
            }
        }
        if !roster.listed.replace(true) {
            switch.cache.set_plugged(roster.group.keys().into_iter().collect());
        }
        let count = roster.ports.borrow().len();
        life.note(format_args!("{count} plugged"));
        switch.announcer.count_devices(count);
        switch.takeover.nudge();
    }
}

/// The Neutron port that an interface was plugged in for.
pub(super) fn port_id(interface: &Interface) -> Option<PortId> {
    interface.external_ids.get("attached-mac").and(interface.external_ids.get("iface-id"))?.parse().ok()
}

fn device(switch: &Switch, replica: &Replica, name: &str) -> Option<Device> {
    let interface = replica.interfaces.named(name)?;
    let row = replica.port_of(interface)?;
    let bridge = replica.bridge_of(row)?;
    let managed = switch.bridges().any(|managed| managed.name() == bridge.name);
    let ancillary = !managed && bridge.external_ids.get("bridge-id") == Some(&bridge.name);
    // The userspace datapath keeps the number of a device that has been deleted.
    let vanished = wiring::is_kernel_device(interface) && interface.ifindex == Some(0);
    let state = match (interface.number().filter(|_| !vanished), interface.ofport) {
        (Some(number), _) => DeviceState::Open(number),
        (None, None) => DeviceState::Unnumbered,
        (None, Some(_)) => DeviceState::Broken(interface.error.clone().unwrap_or_else(|| "it has gone".to_owned())),
    };
    (ancillary || bridge.name == switch.integration.name()).then(|| Device {
        name: name.to_owned(),
        row: row.clone(),
        state,
        ancillary: ancillary.then(|| bridge.name.clone()),
    })
}
