//! Neutron's versioned objects, in every version that releases 21 to 29 use.
//!
//! A stock agent fails on a field that is absent, so each version has all of its fields, null where isospin has no
//! such feature.

mod push;
mod versioned;
mod versions;

pub(crate) use push::{push, push_changes, push_each, push_for};
pub(crate) use versioned::{ObjectType, Versioned, as_text, back_level, child, items, with_meta, wrap};
pub(crate) use versions::{InUse, merge_versions, replace_versions};
