//! Column values and their JSON form (RFC 7047, section 5.1).

use std::collections::{BTreeMap, BTreeSet};

use litemap::LiteMap;
use serde_json::{Value, json};
use uuid::Uuid;

/// The usual kind of map column, such as `external_ids`. Every port has several with a few entries each, for which a
/// `BTreeMap` would take three times the room.
pub type Map = LiteMap<String, String>;

/// The UUID of a row, or a stand-in for that of a row which the same transaction inserts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id {
    Stored(Uuid),
    Inserted(u32),
}

impl Default for Id {
    fn default() -> Self {
        Self::Stored(Uuid::nil())
    }
}

/// A type that a column can hold.
pub trait Datum: Sized {
    /// The value as OVSDB writes it.
    fn to_json(&self) -> Value;

    /// `None` if the JSON is not of this type.
    fn from_json(json: &Value) -> Option<Self>;

    /// Applies a difference as a monitor sends it.
    fn patch(&mut self, difference: Self) {
        *self = difference;
    }
}

macro_rules! plain_data {
    ($($kind:ty),*) => {$(
        impl Datum for $kind {
            fn to_json(&self) -> Value {
                json!(self)
            }

            fn from_json(json: &Value) -> Option<Self> {
                serde::Deserialize::deserialize(json).ok()
            }
        }
    )*};
}

plain_data!(String, bool, i64, u16, u32);

impl Datum for Id {
    fn to_json(&self) -> Value {
        match self {
            Self::Stored(uuid) => json!(["uuid", uuid]),
            Self::Inserted(number) => json!(["named-uuid", format!("row{number}")]),
        }
    }

    fn from_json(json: &Value) -> Option<Self> {
        tagged(json, "uuid")?.as_str()?.parse().ok().map(Self::Stored)
    }
}

impl<T: Datum> Datum for Option<T> {
    fn to_json(&self) -> Value {
        json!(["set", self.iter().map(T::to_json).collect::<Value>()])
    }

    fn from_json(json: &Value) -> Option<Self> {
        members(json).first().map_or(Some(None), |member| T::from_json(member).map(Some))
    }
}

impl<T: Datum + Ord> Datum for BTreeSet<T> {
    fn to_json(&self) -> Value {
        json!(["set", self.iter().map(T::to_json).collect::<Value>()])
    }

    fn from_json(json: &Value) -> Option<Self> {
        members(json).iter().map(T::from_json).collect()
    }

    fn patch(&mut self, difference: Self) {
        for member in difference {
            if !self.remove(&member) {
                self.insert(member);
            }
        }
    }
}

macro_rules! map_data {
    ($($map:ident),*) => {$(
        impl<K: Datum + Ord, V: Datum + PartialEq> Datum for $map<K, V> {
            fn to_json(&self) -> Value {
                let pairs = self.iter().map(|(key, value)| json!([key.to_json(), value.to_json()]));
                json!(["map", pairs.collect::<Value>()])
            }

            fn from_json(json: &Value) -> Option<Self> {
                let pairs = tagged(json, "map")?.as_array()?.iter();
                pairs.map(|pair| K::from_json(&pair[0]).zip(V::from_json(&pair[1]))).collect()
            }

            fn patch(&mut self, difference: Self) {
                for (key, value) in difference {
                    if self.remove(&key).as_ref() != Some(&value) {
                        self.insert(key, value);
                    }
                }
            }
        }
    )*};
}

map_data!(BTreeMap, LiteMap);

fn tagged<'a>(json: &'a Value, tag: &str) -> Option<&'a Value> {
    (json[0] == tag).then(|| &json[1])
}

/// A set of one is written as its bare member.
fn members(json: &Value) -> &[Value] {
    tagged(json, "set").and_then(Value::as_array).map_or(std::slice::from_ref(json), Vec::as_slice)
}
