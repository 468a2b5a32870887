//! Reading lists of Neutron's dictionaries so that a bad item spares the rest.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

/// A list without the items that cannot be read, which are logged. Null is an empty list.
pub(super) fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let items = Option::<Vec<Value>>::deserialize(deserializer)?.unwrap_or_default();
    let read = |item: &Value| {
        let kind = std::any::type_name::<T>().rsplit("::").next();
        T::deserialize(item)
            .inspect_err(|error| tracing::warn!(kind, id = %item["id"], ?error, "ignoring an item"))
            .ok()
    };
    Ok(items.iter().filter_map(read).collect())
}

/// Null is the type's default.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

pub(super) fn yes() -> bool {
    true
}
