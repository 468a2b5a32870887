//! Neutron's conventions for resources, written once.
//!
//! A [`Resource`] declares its [`Attribute`]s and its policy as data, and says what creating, changing and deleting it
//! mean. Validation, policy, filters, sorting and pages all follow from that. Another plugin adds attributes to
//! it with an [`Extension`].

mod attribute;
mod body;
pub(crate) mod collection;
mod events;
mod extension;
mod kind;
mod listing;
mod pages;
mod parts;
mod query;
mod resource;
mod routes;
mod tags;

pub use attribute::{Attribute, IDENTITY, NAME, STANDARD, TAGS};
pub(crate) use attribute::{Attributes, Test, Verb};
pub(crate) use body::Body;
pub(crate) use events::RequestEvents;
pub(crate) use extension::{Extension, apply_extensions};
pub use kind::{Field, Kind};
pub(crate) use listing::{Page, page_of, select};
pub(crate) use parts::*;
pub use query::Query;
pub(crate) use resource::*;
pub(crate) use routes::{Route, find_route};

pub(crate) type Object = serde_json::Map<String, serde_json::Value>;

/// Keys and values as in `json!`, to be added to an [`Object`].
macro_rules! entries {
    ($($key:literal: $value:expr),* $(,)?) => {
        [$(($key.to_owned(), serde_json::json!($value))),*]
    };
}
pub(crate) use entries;

/// Like `json!`, for an [`Object`].
macro_rules! object {
    ($($entries:tt)*) => {
        $crate::server::framework::rest::Object::from_iter($crate::server::framework::rest::entries! {$($entries)*})
    };
}
pub(crate) use object;
