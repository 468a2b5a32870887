//! Our copy of the database.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use uuid::Uuid;

use super::{
    datum::Id,
    schema::{Bridge, Controller, FlowTable, Interface, OpenVswitch, Port, Qos, Queue, Row},
};
use crate::{Error, Result};

/// The rows of one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Table<R> {
    rows: BTreeMap<Id, Arc<R>>,
    names: BTreeMap<String, Id>,
}

impl<R: Row> Table<R> {
    /// The row with this id.
    pub fn get(&self, id: Id) -> Option<&R> {
        self.rows.get(&id).map(Arc::as_ref)
    }

    /// The same as it is now, to keep without a copy.
    pub fn shared(&self, id: Id) -> Option<Arc<R>> {
        self.rows.get(&id).cloned()
    }

    /// The row with this name.
    pub fn named(&self, name: &str) -> Option<&R> {
        self.get(*self.names.get(name)?)
    }

    /// Every row.
    pub fn iter(&self) -> impl Iterator<Item = &R> {
        self.rows.values().map(Arc::as_ref)
    }

    /// Applies this table's part of `updates`, and returns the names of the rows concerned.
    fn apply(&mut self, updates: &mut Updates) -> Result<BTreeSet<String>> {
        let mut changed = BTreeSet::new();
        for (uuid, update) in updates.remove(R::TABLE).unwrap_or_default() {
            let id = Id::Stored(uuid);
            let old = self.rows.remove(&id);
            if let Some(name) = old.as_deref().and_then(R::name) {
                changed.insert(name.to_owned());
                // A row that took the name over may come first in the same update.
                if self.names.get(name) == Some(&id) {
                    self.names.remove(name);
                }
            }
            let (mut row, columns) = match serde_json::from_str(update.get()).map_err(|_| MALFORMED)? {
                RowUpdate::Initial(columns) | RowUpdate::Insert(columns) => (R::with_id(id), columns),
                RowUpdate::Modify(columns) => (Arc::unwrap_or_clone(old.ok_or(MALFORMED)?), columns),
                RowUpdate::Delete(()) => continue,
            };
            columns.iter().try_for_each(|(column, difference)| row.patch(column, difference)).ok_or(MALFORMED)?;
            if let Some(name) = row.name() {
                changed.insert(name.to_owned());
                self.names.insert(name.to_owned(), id);
            }
            self.rows.insert(id, Arc::new(row));
        }
        Ok(changed)
    }
}

const MALFORMED: Error = Error::Malformed("OVSDB update");

/// Rows stay text until their turn, so that a large first update is never held twice.
pub(crate) type Updates<'a> = BTreeMap<&'a str, BTreeMap<Uuid, &'a RawValue>>;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum RowUpdate {
    Initial(serde_json::Map<String, Value>),
    Insert(serde_json::Map<String, Value>),
    Modify(serde_json::Map<String, Value>),
    Delete(()),
}

/// The names of rows that were added, changed or deleted. Look them up to see what they are now.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changed {
    /// A bridge also changes when it gains or loses a port.
    pub bridges: BTreeSet<String>,
    pub ports: BTreeSet<String>,
    pub interfaces: BTreeSet<String>,
}

impl Changed {
    pub(super) fn add(&mut self, more: &Self) {
        self.bridges.extend(more.bridges.iter().cloned());
        self.ports.extend(more.ports.iter().cloned());
        self.interfaces.extend(more.interfaces.iter().cloned());
    }
}

/// The database as of its latest transaction.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Replica {
    roots: Table<OpenVswitch>,
    pub bridges: Table<Bridge>,
    pub ports: Table<Port>,
    pub interfaces: Table<Interface>,
    pub controllers: Table<Controller>,
    pub flow_tables: Table<FlowTable>,
    pub qos: Table<Qos>,
    pub queues: Table<Queue>,
}

impl Replica {
    /// The row for the whole switch, which a database lacks until `ovs-vsctl init` has run.
    pub fn switch(&self) -> Option<&OpenVswitch> {
        self.roots.iter().next()
    }

    /// The ports of a bridge.
    pub fn ports_of<'a>(&'a self, bridge: &'a Bridge) -> impl Iterator<Item = &'a Port> {
        bridge.ports.iter().filter_map(|&id| self.ports.get(id))
    }

    /// The interfaces of a port.
    pub fn interfaces_of<'a>(&'a self, port: &'a Port) -> impl Iterator<Item = &'a Interface> {
        port.interfaces.iter().filter_map(|&id| self.interfaces.get(id))
    }

    /// The bridge that holds a port.
    pub fn bridge_of(&self, port: &Port) -> Option<&Bridge> {
        self.bridges.iter().find(|bridge| bridge.ports.contains(&port.id))
    }

    /// The port that holds an interface.
    pub fn port_of(&self, interface: &Interface) -> Option<&Port> {
        let holds = |port: &&Port| port.interfaces.contains(&interface.id);
        self.ports.named(&interface.name).filter(holds).or_else(|| self.ports.iter().find(holds))
    }

    /// What to ask the server to monitor.
    pub(super) fn request() -> Value {
        fn table<R: Row>() -> (&'static str, Value) {
            (R::TABLE, json!([{ "columns": R::COLUMNS }]))
        }
        let named = [table::<Bridge>(), table::<Port>(), table::<Interface>()];
        named
            .into_iter()
            .chain([
                table::<OpenVswitch>(),
                table::<Controller>(),
                table::<FlowTable>(),
                table::<Qos>(),
                table::<Queue>(),
            ])
            .collect()
    }

    pub(crate) fn apply(&mut self, mut updates: Updates) -> Result<Changed> {
        self.roots.apply(&mut updates)?;
        self.controllers.apply(&mut updates)?;
        self.flow_tables.apply(&mut updates)?;
        self.qos.apply(&mut updates)?;
        self.queues.apply(&mut updates)?;
        Ok(Changed {
            bridges: self.bridges.apply(&mut updates)?,
            ports: self.ports.apply(&mut updates)?,
            interfaces: self.interfaces.apply(&mut updates)?,
        })
    }

    pub(super) fn everything(&self) -> Changed {
        Changed {
            bridges: self.bridges.names.keys().cloned().collect(),
            ports: self.ports.names.keys().cloned().collect(),
            interfaces: self.interfaces.names.keys().cloned().collect(),
        }
    }
}
