//! How an option's text becomes a typed value.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use hashlink::LinkedHashMap;
use isospin_model::{Mac, NetworkType, TunnelType};

/// A type that an option can have.
pub(super) trait Value: Sized {
    /// Whether the text must stay out of reports and errors.
    const SECRET: bool = false;

    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    /// The text as a report may show it.
    fn show(text: &str) -> String {
        if Self::SECRET && !text.is_empty() { MASK.to_owned() } else { text.to_owned() }
    }
}

macro_rules! parsed_by_from_str {
    ($($type:ty: $expected:literal,)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.trim().parse().map_err(|_| concat!("expected ", $expected).to_owned())
            }
        }
    )*};
}

parsed_by_from_str! {
    u8: "a whole number from 0 to 255",
    u16: "a whole number from 0 to 65535",
    u32: "a whole number from 0 to 4294967295",
    u64: "a whole number, 0 or more",
    usize: "a whole number, 0 or more",
    i64: "a whole number",
    f64: "a number",
    IpAddr: "an IP address",
    SocketAddr: "an address and port, such as 127.0.0.1:9697",
    ipnet::Ipv4Net: "an IPv4 prefix, such as 169.254.192.0/18",
    Mac: "a MAC address",
    NetworkType: "local, flat, vlan, vxlan, gre or geneve",
    TunnelType: "vxlan, gre or geneve",
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        // An option indented by mistake becomes part of the value above it.
        let plain = !text.contains('\n') && !has_comment(text);
        if plain { Ok(text.to_owned()) } else { Err("expected one line with only the value on it".to_owned()) }
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("expected a path".to_owned()) } else { String::parse(text).map(Self::from) }
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }

    fn show(text: &str) -> String {
        Self::parse(text).map_or_else(|_| text.to_owned(), |flag| flag.to_string())
    }
}

/// Seconds. The limit keeps deadline arithmetic from overflowing.
impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let seconds = f64::parse(text).ok().filter(|seconds| (0.0..=f64::from(u32::MAX)).contains(seconds));
        seconds.map(Self::from_secs_f64).ok_or_else(|| "expected a number of seconds".to_owned())
    }
}

/// Empty text is `None`.
impl<T: Value> Value for Option<T> {
    const SECRET: bool = T::SECRET;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn show(text: &str) -> String {
        if text.is_empty() { String::new() } else { T::show(text) }
    }
}

/// `a,b,c`.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        parse_each(text, T::parse)
    }

    fn show(text: &str) -> String {
        items(text).map(T::show).collect::<Vec<_>>().join(",")
    }
}

/// `key:value,key:value`.
impl<T: Value> Value for BTreeMap<String, T> {
    fn parse(text: &str) -> Result<Self, String> {
        let mut keys = BTreeSet::new();
        let pairs = parse_each(text, |item| {
            let pair = item.split_once(':').map(|(key, value)| (key.trim(), value.trim()));
            let (key, value) =
                pair.filter(|(key, value)| !key.is_empty() && !value.is_empty()).ok_or("expected name:value")?;
            if !keys.insert(key.to_owned()) {
                return Err(format!("{key} is given twice"));
            }
            Ok((key.to_owned(), T::parse(value)?))
        });
        pairs.map(Self::from_iter)
    }

    fn show(text: &str) -> String {
        Vec::<String>::show(text)
    }
}

/// The error names every item that is refused, and gives each reason once.
fn parse_each<T>(text: &str, mut parse: impl FnMut(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let (mut values, mut refused) = (Vec::new(), LinkedHashMap::<String, Vec<String>>::new());
    for item in items(text) {
        match parse(item) {
            Ok(value) => values.push(value),
            Err(reason) => refused.entry(reason).or_insert_with(Vec::new).push(format!("{item:?}")),
        }
    }
    let reasons = Vec::from_iter(refused.iter().map(|(reason, items)| format!("at {}: {reason}", items.join(", "))));
    if reasons.is_empty() { Ok(values) } else { Err(reasons.join("; ")) }
}

/// `first:last`.
impl Value for RangeInclusive<u32> {
    fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once(':').ok_or("expected first:last")?;
        let range = u32::parse(first)?..=u32::parse(last)?;
        if range.is_empty() { Err("the range ends before it starts".to_owned()) } else { Ok(range) }
    }
}

/// Stock reads a trailing comment as part of the value, which is never what was meant.
pub(super) fn has_comment(text: &str) -> bool {
    [" #", " ;", "\t#", "\t;"].iter().any(|start| text.contains(start))
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Declares an enum whose variants are chosen by name. Errors list each variant's first spelling.
macro_rules! choices {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal $(| $alias:literal)*),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $name {
            $($variant),*
        }

        impl $crate::settings::value::Value for $name {
            fn parse(text: &str) -> Result<Self, String> {
                match text.trim() {
                    $($text $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(format!("isospin supports {}", [$($text),*].join(", "))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text),*
                })
            }
        }
    };
}
pub(super) use choices;

pub(super) const MASK: &str = "****";
