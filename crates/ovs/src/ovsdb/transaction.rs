//! Changes to the database, made all together or not at all.

use std::{collections::BTreeSet, marker::PhantomData};

use serde_json::{Value, json};

use super::{
    datum::{Datum, Id, Map},
    schema::{Bridge, Column, Interface, OpenVswitch, Port, Row},
};

/// Which rows an operation applies to. A name or an [`Id`] converts into one.
#[derive(Debug, Clone, Copy)]
pub enum Select<'a> {
    All,
    Name(&'a str),
    Id(Id),
}

impl<'a> From<&'a str> for Select<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl<'a> From<&'a String> for Select<'a> {
    fn from(name: &'a String) -> Self {
        Self::Name(name)
    }
}

impl From<Id> for Select<'_> {
    fn from(id: Id) -> Self {
        Self::Id(id)
    }
}

/// Values for some columns of a row.
#[derive(Debug, Clone)]
pub struct Values<R> {
    columns: serde_json::Map<String, Value>,
    table: PhantomData<fn() -> R>,
}

impl<R> Default for Values<R> {
    fn default() -> Self {
        Self { columns: serde_json::Map::new(), table: PhantomData }
    }
}

impl<R> Values<R> {
    /// No values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a column its value.
    pub fn set<T: Datum>(mut self, column: Column<R, T>, value: impl Into<T>) -> Self {
        self.columns.insert(column.name.to_owned(), value.into().to_json());
        self
    }

    /// Gives a map column its entries.
    pub fn map(
        self,
        column: Column<R, Map>,
        entries: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Self {
        self.set(column, to_map(entries))
    }
}

impl Values<Interface> {
    /// A device that the switch creates.
    pub fn internal() -> Self {
        Self::new().set(Interface::KIND, "internal")
    }

    /// One end of a link between two bridges.
    pub fn patch(peer: &str) -> Self {
        Self::new().set(Interface::KIND, "patch").map(Interface::OPTIONS, [("peer", peer)])
    }

    /// A tunnel of a `kind` such as `vxlan`.
    pub fn tunnel(kind: &str, options: Map) -> Self {
        Self::new().set(Interface::KIND, kind).set(Interface::OPTIONS, options)
    }
}

/// A list of operations for [`Ovsdb::commit`](crate::Ovsdb::commit). One that selects no row does nothing.
///
/// ```
/// use isospin_ovs::{Interface, Port, Transaction, Values};
///
/// let mut change = Transaction::new();
/// change.add_port("br-int", "tap0", Values::new().set(Port::TAG, 4095), Values::internal());
/// change.put("tap0", Interface::EXTERNAL_IDS, [("iface-status", "active")]);
/// ```
#[derive(Debug, Clone, Default)]
pub struct Transaction {
    /// Each with the words for it in an error.
    pub(crate) operations: Vec<(String, Value)>,
}

impl Transaction {
    /// No operations yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many operations it has.
    pub fn len(&self) -> usize {
        self.operations.len()
    }

    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// Adds the operations of a transaction that inserts no row.
    pub fn append(&mut self, mut other: Self) {
        self.operations.append(&mut other.operations);
    }

    /// Adds a bridge with its own internal port. The commit fails if the name is taken.
    pub fn add_bridge(&mut self, name: &str, bridge: Values<Bridge>) -> &mut Self {
        let port = self.insert_port(name, Values::new(), Values::internal());
        let bridge = self.insert(bridge.set(Bridge::NAME, name).set(Bridge::PORTS, [port]));
        self.require::<OpenVswitch>(Select::All).add(Select::All, OpenVswitch::BRIDGES, [bridge])
    }

    /// Deletes a bridge and its ports.
    pub fn delete_bridge(&mut self, bridge: Id) -> &mut Self {
        self.remove(Select::All, OpenVswitch::BRIDGES, [bridge])
    }

    /// Adds a port with one interface of the same name. The commit fails if the name is taken or the bridge missing.
    pub fn add_port(
        &mut self,
        bridge: &str,
        name: &str,
        port: Values<Port>,
        interface: Values<Interface>,
    ) -> &mut Self {
        let port = self.insert_port(name, port, interface);
        self.require::<Bridge>(bridge).add(bridge, Bridge::PORTS, [port])
    }

    /// Deletes a port and its interfaces, from whichever bridge holds it.
    pub fn delete_port(&mut self, port: Id) -> &mut Self {
        self.remove(Select::All, Bridge::PORTS, [port])
    }

    /// Inserts a row. Except in `QoS` and `Queue`, it lasts only while another row refers to it.
    pub fn insert<R: Row>(&mut self, values: Values<R>) -> Id {
        let id = Id::Inserted(self.operations.len() as u32);
        let operation =
            json!({ "op": "insert", "table": R::TABLE, "row": values.columns, "uuid-name": id.to_json()[1] });
        self.operations.push((format!("a new {} row", R::TABLE), operation));
        id
    }

    /// Deletes a `QoS` or `Queue` row, to which nothing may refer any more.
    pub fn delete<R: Row>(&mut self, row: Id) -> &mut Self {
        self.push::<R>("the deletion of", row.into(), json!({ "op": "delete" }))
    }

    /// Makes the commit fail unless the row exists.
    pub fn require<'a, R: Row>(&mut self, row: impl Into<Select<'a>>) -> &mut Self {
        let operation = json!({ "op": "wait", "timeout": 0, "columns": ["_uuid"], "until": "!=", "rows": [] });
        self.push::<R>("a change that needs", row.into(), operation)
    }

    /// Replaces the values of several columns.
    pub fn update<'a, R: Row>(&mut self, row: impl Into<Select<'a>>, values: Values<R>) -> &mut Self {
        self.push::<R>("the update of", row.into(), json!({ "op": "update", "row": values.columns }))
    }

    /// Replaces the value of one column.
    pub fn set<'a, R: Row, T: Datum>(
        &mut self,
        row: impl Into<Select<'a>>,
        column: Column<R, T>,
        value: impl Into<T>,
    ) -> &mut Self {
        self.update(row, Values::new().set(column, value))
    }

    /// Sets some keys of a map and keeps the others.
    pub fn put<'a, R: Row>(
        &mut self,
        row: impl Into<Select<'a>>,
        column: Column<R, Map>,
        entries: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> &mut Self {
        let (row, entries) = (row.into(), to_map(entries));
        self.remove_keys(row, column, entries.keys()).mutate(row, column, "insert", entries.to_json())
    }

    /// Removes some keys of a map.
    pub fn remove_keys<'a, R: Row>(
        &mut self,
        row: impl Into<Select<'a>>,
        column: Column<R, Map>,
        keys: impl IntoIterator<Item = impl ToString>,
    ) -> &mut Self {
        let keys: BTreeSet<_> = keys.into_iter().map(|key| key.to_string()).collect();
        self.mutate(row.into(), column, "delete", keys.to_json())
    }

    /// Adds members to a set.
    pub fn add<'a, R: Row, T: Datum + Ord>(
        &mut self,
        row: impl Into<Select<'a>>,
        column: Column<R, BTreeSet<T>>,
        members: impl IntoIterator<Item = impl Into<T>>,
    ) -> &mut Self {
        self.mutate(
            row.into(),
            column,
            "insert",
            members.into_iter().map(Into::into).collect::<BTreeSet<T>>().to_json(),
        )
    }

    /// Removes members from a set.
    pub fn remove<'a, R: Row, T: Datum + Ord>(
        &mut self,
        row: impl Into<Select<'a>>,
        column: Column<R, BTreeSet<T>>,
        members: impl IntoIterator<Item = impl Into<T>>,
    ) -> &mut Self {
        self.mutate(
            row.into(),
            column,
            "delete",
            members.into_iter().map(Into::into).collect::<BTreeSet<T>>().to_json(),
        )
    }

    /// Asks ovs-vswitchd to acknowledge the transaction. The last result holds the number that it will echo.
    pub(super) fn ask_for_acknowledgement(&mut self) {
        self.mutate(Select::All, OpenVswitch::NEXT_CFG, "+=", json!(1));
        self.push::<OpenVswitch>("a look at", Select::All, json!({ "op": "select", "columns": ["next_cfg"] }));
    }

    fn insert_port(&mut self, name: &str, port: Values<Port>, interface: Values<Interface>) -> Id {
        let interface = self.insert(interface.set(Interface::NAME, name));
        self.insert(port.set(Port::NAME, name).set(Port::INTERFACES, [interface]))
    }

    fn mutate<R: Row, T>(&mut self, row: Select, column: Column<R, T>, mutator: &str, value: Value) -> &mut Self {
        self.push::<R>("the update of", row, json!({ "op": "mutate", "mutations": [[column.name, mutator, value]] }))
    }

    fn push<R: Row>(&mut self, verb: &str, row: Select, mut operation: Value) -> &mut Self {
        let table = R::TABLE;
        let (words, condition) = match row {
            Select::All => (format!("{verb} the {table} table"), json!([])),
            Select::Name(name) => (format!("{verb} {table} {name}"), json!([["name", "==", name]])),
            Select::Id(id) => (format!("{verb} {table} {}", id.to_json()[1]), json!([["_uuid", "==", id.to_json()]])),
        };
        operation["table"] = table.into();
        operation["where"] = condition;
        self.operations.push((words, operation));
        self
    }
}

fn to_map(entries: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Map {
    entries.into_iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}
