//! The kinds of value that a request may hold, and their one canonical spelling.

use std::{collections::HashSet, net::IpAddr};

use ipnet::IpNet;
use isospin_model::Mac;
use serde_json::Value;
use uuid::Uuid;

use super::Object;
use crate::api::Result;

#[derive(Clone, Copy)]
pub enum Kind {
    Any,
    Bool,
    Int(i64, i64),
    /// At most this many characters.
    Text(usize),
    /// Text with no space at either end.
    Name(usize),
    Uuid,
    /// A MAC that an interface could have.
    Mac,
    Ip,
    /// An address and a prefix length.
    Cidr,
    /// Like `Cidr`, where a bare address stands for itself alone.
    Prefix,
    /// One of these words, in any case.
    OneOf(&'static [&'static str]),
    Nullable(&'static Kind),
    /// At most this many items. Null is the empty list.
    List(&'static Kind, usize),
    /// A list without repeats.
    Set(&'static Kind, usize),
    Record(&'static [Field]),
    /// Any object of at most this many bytes. Null is the empty object.
    Dict(usize),
    Custom(fn(&Value) -> Result<Value, String>),
}

#[derive(Clone, Copy)]
pub enum Field {
    Required(&'static str, Kind),
    Optional(&'static str, Kind),
}

impl Kind {
    pub const COUNT: Self = Self::Int(0, i32::MAX as i64);
    pub const ID_OR_NULL: Self = Self::Nullable(&Self::Uuid);
    pub const TAG: Self = Self::Text(255);
    pub const MOST_TAGS: usize = 50;
    pub const TAGS: Self = Self::Set(&Self::TAG, Self::MOST_TAGS);
    pub const IP_VERSION: Self = Self::Custom(|value| {
        let version = Self::Int(4, 6).read(value).ok().filter(|version| version != 5);
        version.ok_or_else(|| format!("{} is not an IP version; use 4 or 6", quoted(value)))
    });

    /// The canonical form of `value`, or why it is not of this kind.
    pub fn read(&self, value: &Value) -> Result<Value, String> {
        let not = |what: &str| format!("{} is not {what}", quoted(value));
        let text = value.as_str();
        match *self {
            Self::Any => Ok(value.clone()),
            Self::Bool => match quoted(value).to_ascii_lowercase().trim_matches('\'') {
                "true" | "1" => Ok(true.into()),
                "false" | "0" => Ok(false.into()),
                _ => Err(format!("{} cannot be converted to boolean", quoted(value))),
            },
            Self::Int(least, most) => match value.as_i64().or_else(|| text?.trim().parse().ok()) {
                Some(number) if (least..=most).contains(&number) => Ok(number.into()),
                _ => Err(not(&format!("an integer from {least} to {most}"))),
            },
            Self::Text(longest) => match text.ok_or_else(|| not("a valid string"))?.chars().count() {
                length if length > longest => Err(format!("{} exceeds maximum length of {longest}", quoted(value))),
                _ => Ok(value.clone()),
            },
            Self::Name(_) if text.is_some_and(|text| text != text.trim()) => {
                Err(format!("{} begins or ends with white space", quoted(value)))
            }
            Self::Name(longest) => Self::Text(longest).read(value),
            Self::Uuid => canonical::<Uuid>(text).ok_or_else(|| not("a valid UUID")),
            Self::Mac => {
                let mac = text.and_then(|text| text.parse::<Mac>().ok());
                let usable = mac.filter(|&mac| mac != Mac::ZERO && !mac.is_multicast());
                usable.map(|mac| mac.to_string().into()).ok_or_else(|| not("a valid unicast MAC address"))
            }
            Self::Ip => canonical::<IpAddr>(text).ok_or_else(|| not("a valid IP address")),
            Self::Cidr => text
                .filter(|text| text.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok()))
                .and_then(|text| canonical::<IpNet>(Some(text)))
                .ok_or_else(|| not("a valid IP subnet, such as 192.0.2.0/24")),
            Self::Prefix => match text.and_then(|text| text.parse::<IpAddr>().ok()) {
                Some(address) => Ok(IpNet::from(address).to_string().into()),
                None => Self::Cidr.read(value).map_err(|_| not("a valid CIDR")),
            },
            Self::OneOf(words) => {
                let word = words.iter().find(|word| text.is_some_and(|text| text.eq_ignore_ascii_case(word)));
                word.map(|&word| word.into()).ok_or_else(|| not(&format!("in [{}]", words.join(", "))))
            }
            Self::Nullable(_) if value.is_null() => Ok(Value::Null),
            Self::Nullable(kind) => kind.read(value),
            Self::List(..) | Self::Set(..) if value.is_null() => Ok(Value::Array(Vec::new())),
            Self::List(kind, most) | Self::Set(kind, most) => {
                let items = value.as_array().ok_or_else(|| not("a list"))?;
                if items.len() > most {
                    return Err(format!("the list has {} items, and at most {most} are allowed", items.len()));
                }
                let items = items.iter().map(|item| kind.read(item)).collect::<Result<Vec<_>, _>>()?;
                let mut seen = HashSet::new();
                match items.iter().find(|item| matches!(self, Self::Set(..)) && !seen.insert(item.to_string())) {
                    Some(item) => Err(format!("Duplicate item {} in the list", quoted(item))),
                    None => Ok(items.into()),
                }
            }
            Self::Record(fields) => record(fields, value.as_object().ok_or_else(|| not("a dictionary"))?),
            Self::Dict(_) if value.is_null() => Ok(Object::new().into()),
            Self::Dict(_) if !value.is_object() => Err(not("a dictionary")),
            // The parser has a limit on depth, which the value must also meet inside a document or a message.
            Self::Dict(largest) if value.to_string().len() > largest || depth(value) > 32 => {
                Err(format!("the dictionary is larger than {largest} bytes or deeper than 32 levels"))
            }
            Self::Dict(_) => Ok(value.clone()),
            Self::Custom(read) => read(value),
        }
    }
}

fn record(fields: &[Field], given: &Object) -> Result<Value, String> {
    let mut record = Object::new();
    for field in fields {
        let (Field::Required(name, kind) | Field::Optional(name, kind)) = field;
        match given.get(*name) {
            Some(value) => {
                record.insert((*name).to_owned(), kind.read(value).map_err(|reason| format!("{name}: {reason}"))?);
            }
            None if matches!(field, Field::Required(..)) => return Err(format!("the key '{name}' is missing")),
            None => {}
        }
    }
    match given.keys().find(|key| !record.contains_key(*key)) {
        Some(key) => Err(format!("the key '{key}' is unknown")),
        None => Ok(record.into()),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn canonical<T: std::str::FromStr + ToString>(text: Option<&str>) -> Option<Value> {
    Some(text?.parse::<T>().ok()?.to_string().into())
}

pub(super) fn quoted(value: &Value) -> String {
    match value {
        Value::String(text) => format!("'{text}'"),
        Value::Null => "'None'".to_owned(),
        other => format!("'{other}'"),
    }
}
