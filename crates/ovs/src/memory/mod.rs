//! An Open vSwitch in memory, for simulations. It speaks as much OVSDB and OpenFlow as this crate's clients do.
//!
//! It keeps no groups, meters, learned flows or connections. Its delays come from `fastrand`'s generator for the thread.

mod bridge;
mod connection;
mod database;
mod pipeline;
mod vswitchd;

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hasher},
    rc::Rc,
    time::Duration,
};

pub use pipeline::Delivery;
use serde_json::Value;
use tokio::{io::DuplexStream, sync::Notify};

use self::{bridge::LiveBridge, connection::Client, database::Database};
use crate::{Change, Flow, Match, OfPort, Replica, Transaction};

/// One of the switch's two processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Daemon {
    Ovsdb,
    Vswitchd,
}

/// What a [`Daemon`] is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Running,
    /// It takes connections and answers nothing.
    Frozen,
    /// Its connections are closed. ovs-vswitchd has lost its flows.
    Dead,
}

/// A handle on the switch. It needs a `LocalSet`.
#[derive(Clone)]
pub struct MemorySwitch(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    conditions: [Condition; 2],
    database: Database,
    bridges: BTreeMap<String, LiveBridge>,
    /// The network devices that exist on the host.
    devices: BTreeSet<String>,
    /// The numbers that interfaces of these names get, as by `ofport_request`.
    pinned: BTreeMap<String, OfPort>,
    clients: BTreeMap<u64, Client>,
    /// How much later than usual ovsdb-server's clients hear from it.
    ovsdb_delay: Duration,
    connections: u64,
    heard: DefaultHasher,
    signals: Rc<Signals>,
}

#[derive(Default)]
struct Signals {
    to_reconfigure: Notify,
    condition_changed: Notify,
    forwarding_changed: Notify,
}

impl MemorySwitch {
    /// Both daemons, running on a new database.
    pub fn start() -> Self {
        let switch = Self(Rc::default());
        switch.0.borrow_mut().reconfigure();
        let (state, signals) = (switch.0.clone(), switch.0.borrow().signals.clone());
        tokio::task::spawn_local(async move {
            loop {
                signals.to_reconfigure.notified().await;
                linger().await;
                state.borrow_mut().reconfigure();
            }
        });
        switch
    }

    /// Connects to `db.sock` or `BRIDGE.mgmt`.
    pub fn dial(&self, socket: &str) -> Option<DuplexStream> {
        connection::accept(&self.0, socket.strip_suffix(".mgmt"))
    }

    /// Closes every connection, as the death of the clients' process does.
    pub fn hang_up(&self) {
        self.0.borrow_mut().clients.clear();
    }

    pub fn condition(&self, daemon: Daemon) -> Condition {
        self.0.borrow().conditions[daemon as usize]
    }

    pub fn set_condition(&self, daemon: Daemon, condition: Condition) {
        let mut state = self.0.borrow_mut();
        state.conditions[daemon as usize] = condition;
        if condition == Condition::Dead {
            state.clients.retain(|_, client| client.daemon() != daemon);
            if daemon == Daemon::Vswitchd {
                state.bridges.clear();
            }
        }
        state.signals.condition_changed.notify_waiters();
        state.signals.to_reconfigure.notify_one();
    }

    /// From now on, what ovsdb-server sends arrives this much later. It commits as promptly as before.
    pub fn delay_ovsdb(&self, delay: Duration) {
        self.0.borrow_mut().ovsdb_delay = delay;
    }

    /// Makes a network device appear or vanish.
    pub fn set_device(&self, name: &str, exists: bool) {
        let mut state = self.0.borrow_mut();
        if exists {
            state.devices.insert(name.to_owned());
        } else {
            state.devices.remove(name);
            for bridge in state.bridges.values_mut() {
                bridge.ports.retain(|_, port| port.name != name);
            }
        }
        state.signals.to_reconfigure.notify_one();
    }

    /// From now on an interface that is deleted and made again gets the number that it has now.
    pub fn pin_numbers(&self) {
        let pinned = self.rows().interfaces.iter().filter_map(|row| Some((row.name.clone(), row.number()?))).collect();
        self.0.borrow_mut().pinned = pinned;
    }

    /// The database, which can be read even while its server is away.
    pub fn rows(&self) -> Ref<'_, Replica> {
        Ref::map(self.0.borrow(), |state| &state.database.replica)
    }

    /// Commits as another client would, and says whether that worked.
    pub fn commit(&self, transaction: Transaction) -> bool {
        self.condition(Daemon::Ovsdb) == Condition::Running && self.0.borrow_mut().commit(transaction)
    }

    /// The flows of every bridge that ovs-vswitchd has.
    pub fn flows(&self) -> Vec<(String, Flow)> {
        let state = self.0.borrow();
        let bridges = state.bridges.iter();
        bridges.flat_map(|(name, bridge)| bridge.flows.values().map(|flow| (name.clone(), flow.clone()))).collect()
    }

    /// Changes flows as another controller would.
    pub fn change_flows(&self, bridge: &str, change: Change) {
        self.0.borrow_mut().change_flows(bridge, vec![change], None);
    }

    /// Where the first packet of a connection leaves the switch, if it comes in by `interface`.
    pub fn send(&self, interface: &str, packet: &Match) -> Vec<Delivery> {
        pipeline::send(&self.0.borrow().bridges, interface, packet)
    }

    /// Waits until flows or ports have changed since the last call.
    pub async fn forwarding_changed(&self) {
        let signals = self.0.borrow().signals.clone();
        signals.forwarding_changed.notified().await;
    }

    /// A hash of all that clients have sent, in order.
    pub fn digest(&self) -> u64 {
        self.0.borrow().heard.finish()
    }
}

impl State {
    fn commit(&mut self, transaction: Transaction) -> bool {
        let results = self.transact(transaction.operations.into_iter().map(|(_, operation)| operation));
        results.iter().all(|result| result["error"].is_null())
    }

    fn transact(&mut self, operations: impl Iterator<Item = Value>) -> Vec<Value> {
        let (results, update) = self.database.transact(operations);
        if let Some(update) = update {
            let notice = format!(r#"{{"id":null,"method":"update2","params":[null,{}]}}"#, update.text);
            let monitors = self.clients.values().filter(|client| client.monitors && client.bridge.is_none());
            for client in monitors {
                client.send(notice.clone().into_bytes());
            }
            if update.concerns_vswitchd {
                self.signals.to_reconfigure.notify_one();
            }
        }
        results
    }
}

/// The time that a socket or a busy process takes: mostly none, now and then long.
async fn linger() {
    let millis = match fastrand::u8(..32) {
        0 => fastrand::u64(3..100),
        1..12 => fastrand::u64(1..3),
        _ => return,
    };
    tokio::time::sleep(Duration::from_millis(millis)).await;
}
