//! ovsdb-server's part: the operations that a [`Transaction`](crate::Transaction) can hold.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{Id, Replica};

const TABLES: [&str; 8] = ["Open_vSwitch", "Bridge", "Port", "Interface", "Controller", "Flow_Table", "QoS", "Queue"];
/// The columns that keep rows of another table alive.
const OWNING: [(&str, &str); 5] = [
    ("bridges", "Bridge"),
    ("ports", "Port"),
    ("controller", "Controller"),
    ("flow_tables", "Flow_Table"),
    ("interfaces", "Interface"),
];

type Key = (&'static str, Uuid);
/// Values are in their JSON form, and sets are never bare members.
type Row = Map<String, Value>;

pub(super) struct Database {
    rows: BTreeMap<Key, Row>,
    /// The same, typed.
    pub replica: Replica,
}

/// What a transaction changed, as a monitor hears it.
pub(super) struct Update {
    pub text: String,
    pub concerns_vswitchd: bool,
}

impl Default for Database {
    fn default() -> Self {
        let mut database = Self { rows: BTreeMap::new(), replica: Replica::default() };
        let root = json!({ "op": "insert", "table": TABLES[0], "row": { "next_cfg": 0 }, "uuid-name": "root" });
        database.transact([root].into_iter());
        database
    }
}

impl Database {
    pub(super) fn dump(&self) -> String {
        describe(self.rows.iter().map(|(&key, row)| (key, Some(row))))
    }

    pub(super) fn transact(&mut self, operations: impl Iterator<Item = Value>) -> (Vec<Value>, Option<Update>) {
        let mut draft = Draft { database: self, changed: BTreeMap::new(), inserted: BTreeMap::new() };
        let mut results = Vec::new();
        for operation in operations {
            let result = draft.perform(operation).unwrap_or_else(|| json!({ "error": "not supported" }));
            let failed = !result["error"].is_null();
            results.push(result);
            if failed {
                return (results, None);
            }
        }
        draft.collect_garbage();
        if draft.repeats_a_name() {
            results.push(json!({ "error": "constraint violation" }));
            return (results, None);
        }
        let mut changed = draft.changed;
        changed.retain(|key, row| self.rows.get(key) != row.as_ref());
        if changed.is_empty() {
            return (results, None);
        }
        let text = describe(changed.iter().map(|(&key, row)| (key, row.as_ref())));
        let applied = serde_json::from_str(&text).ok().and_then(|updates| self.replica.apply(updates).ok());
        assert!(applied.is_some(), "a value is not of its column's type: {text}");
        let concerns_vswitchd = changed.keys().any(|&(table, _)| table != "Port");
        for (key, row) in changed {
            match row {
                Some(row) => self.rows.insert(key, row),
                None => self.rows.remove(&key),
            };
        }
        (results, Some(Update { text, concerns_vswitchd }))
    }
}

/// A changed row is sent whole, which a replica takes for its replacement.
fn describe<'a>(rows: impl Iterator<Item = (Key, Option<&'a Row>)>) -> String {
    let mut tables = BTreeMap::<_, BTreeMap<_, _>>::new();
    for ((table, id), row) in rows {
        let verb = if row.is_some() { "insert" } else { "delete" };
        tables.entry(table).or_default().insert(id, BTreeMap::from([(verb, row)]));
    }
    serde_json::to_string(&tables).expect("the keys are text")
}

/// A transaction under way.
struct Draft<'a> {
    database: &'a Database,
    changed: BTreeMap<Key, Option<Row>>,
    inserted: BTreeMap<String, Uuid>,
}

impl Draft<'_> {
    fn perform(&mut self, mut operation: Value) -> Option<Value> {
        self.resolve(&mut operation);
        let table = TABLES.into_iter().find(|&table| operation["table"] == table)?;
        let verb = operation["op"].as_str()?;
        if verb == "insert" {
            let id = Uuid::from_u128(fastrand::u128(..));
            self.inserted.insert(operation["uuid-name"].as_str()?.to_owned(), id);
            self.changed.insert((table, id), Some(operation["row"].as_object()?.clone()));
            return Some(json!({ "uuid": ["uuid", id] }));
        }
        let keys = self.select(table, &operation["where"][0]);
        match verb {
            "wait" if keys.is_empty() => return Some(json!({ "error": "timed out" })),
            "wait" => {}
            "select" => return Some(json!({ "rows": Vec::from_iter(keys.iter().map(|key| self.row(key))) })),
            "delete" => self.changed.extend(keys.into_iter().map(|key| (key, None))),
            _ => {
                for key in keys {
                    let mut row = self.row(&key)?.clone();
                    row.extend(operation["row"].as_object().into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())));
                    operation["mutations"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .try_for_each(|how| mutate(&mut row, how))?;
                    self.changed.insert(key, Some(row));
                }
            }
        }
        Some(json!({}))
    }

    fn resolve(&self, value: &mut Value) {
        match value {
            Value::Array(pair) if pair.len() == 2 && pair[0] == "named-uuid" => {
                *value = json!(["uuid", pair[1].as_str().and_then(|name| self.inserted.get(name))]);
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.resolve(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.resolve(field)),
            _ => {}
        }
    }

    fn row(&self, key: &Key) -> Option<&Row> {
        self.changed.get(key).map_or_else(|| self.database.rows.get(key), Option::as_ref)
    }

    fn select(&self, table: &'static str, condition: &Value) -> BTreeSet<Key> {
        let whole = (table, Uuid::nil())..=(table, Uuid::max());
        let changed = self.changed.range(whole.clone()).map(|(&key, _)| key);
        let found: Vec<Key> = match (condition[0].as_str(), &condition[2]) {
            (None, _) => self.database.rows.range(whole).map(|(&key, _)| key).chain(changed).collect(),
            (Some("name"), name) => {
                let named = |key: &Key| self.row(key).is_some_and(|row| row.get("name") == Some(name));
                self.stored_as(table, name).into_iter().chain(changed).filter(named).collect()
            }
            (Some(_), id) => uuid(id).map(|id| (table, id)).into_iter().collect(),
        };
        found.into_iter().filter(|key| self.row(key).is_some()).collect()
    }

    fn stored_as(&self, table: &'static str, name: &Value) -> Option<Key> {
        let (rows, name) = (&self.database.replica, name.as_str()?);
        let id = match table {
            "Bridge" => rows.bridges.named(name)?.id,
            "Port" => rows.ports.named(name)?.id,
            _ => rows.interfaces.named(name)?.id,
        };
        if let Id::Stored(id) = id { Some((table, id)) } else { None }
    }

    /// No row has two owners, so one that its owner lets go of is garbage.
    fn collect_garbage(&mut self) {
        let mut owners = Vec::from_iter(self.changed.keys().copied());
        while let Some(owner) = owners.pop() {
            for orphan in &owned(self.database.rows.get(&owner)) - &owned(self.row(&owner)) {
                self.changed.insert(orphan, None);
                owners.push(orphan);
            }
        }
    }

    fn repeats_a_name(&self) -> bool {
        self.changed.iter().any(|(key, row)| {
            let namesake = row.as_ref().and_then(|row| self.stored_as(key.0, row.get("name")?));
            namesake.is_some_and(|other| other != *key && self.row(&other).is_some())
        })
    }
}

fn owned(row: Option<&Row>) -> BTreeSet<Key> {
    let members = |column| row?.get(column)?[1].as_array();
    // A map's members are pairs, with the id second.
    let key = |table, member: &Value| Some((table, uuid(member).or_else(|| uuid(&member[1]))?));
    let keys = |(column, table)| members(column).into_iter().flatten().filter_map(move |member| key(table, member));
    OWNING.into_iter().flat_map(keys).collect()
}

fn uuid(atom: &Value) -> Option<Uuid> {
    atom[1].as_str()?.parse().ok()
}

fn mutate(row: &mut Row, mutation: &Value) -> Option<()> {
    let (column, mutator, operand) = (mutation[0].as_str()?, mutation[1].as_str()?, &mutation[2]);
    if mutator == "+=" {
        row[column] = json!(row.get(column)?.as_i64()? + operand.as_i64()?);
        return Some(());
    }
    if mutator == "delete" && !row.contains_key(column) {
        return Some(());
    }
    let cell = row.entry(column).or_insert_with(|| json!([operand[0], []]));
    let is_map = cell[0] == "map";
    let (members, given) = (cell[1].as_array_mut()?, operand[1].as_array()?);
    let key = |member: &Value| if is_map { member[0].clone() } else { member.clone() };
    if mutator == "delete" {
        members.retain(|member| !given.contains(&key(member)));
        return Some(());
    }
    for new in given {
        if !members.iter().any(|member| if is_map { member[0] == new[0] } else { member == new }) {
            members.push(new.clone());
        }
    }
    Some(())
}
