//! What the API allows for each attribute of a resource.

use serde_json::Value;

use super::Kind;
use crate::{
    api::Result,
    server::framework::policy::{BuiltIn, Who},
};

/// A resource's attributes, in groups so that resources can share some.
pub(crate) type Attributes = &'static [&'static [Attribute]];

/// Whether a resource with this value passes a filter.
pub(crate) type Test = Box<dyn Fn(&Value) -> bool>;

/// Prepares the test for a filter with these values, once for a whole list.
pub(crate) type Matcher = fn(&[String]) -> Result<Test>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Create,
    Update,
}

#[derive(Clone, Copy)]
pub struct Attribute {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// Who may give it when creating; `None` if it cannot be given.
    pub(crate) on_create: Option<Who>,
    pub(crate) on_update: Option<Who>,
    /// Values that anyone may give.
    pub(crate) harmless: fn(Verb, &Value) -> bool,
    pub(crate) required: bool,
    pub(crate) seen_by: Who,
    pub(crate) filterable: bool,
    pub(crate) matcher: Option<Matcher>,
    pub(crate) sortable: bool,
}

impl Attribute {
    /// A read-only attribute that everyone sees.
    pub const fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            on_create: None,
            on_update: None,
            harmless: |_, _| false,
            required: false,
            seen_by: Who::ANYONE,
            filterable: false,
            matcher: None,
            sortable: false,
        }
    }

    /// May be given when creating.
    pub const fn initial(self) -> Self {
        Self { on_create: Some(Who::ANYONE), ..self }
    }

    /// Must be given when creating.
    pub const fn required(self) -> Self {
        Self { required: true, ..self.initial() }
    }

    /// May be given when creating and when updating.
    pub const fn writable(self) -> Self {
        self.initial().updated_by(Who::ANYONE)
    }

    pub(crate) const fn updated_by(self, who: Who) -> Self {
        Self { on_update: Some(who), ..self }
    }

    /// Narrows who may give it, wherever it may be given.
    pub(crate) const fn set_by(self, who: Who) -> Self {
        let on_create = if self.on_create.is_some() { Some(who) } else { None };
        let on_update = if self.on_update.is_some() { Some(who) } else { None };
        Self { on_create, on_update, ..self }
    }

    pub(crate) const fn unless(self, harmless: fn(Verb, &Value) -> bool) -> Self {
        Self { harmless, ..self }
    }

    /// A flag that is off by default, and that only an admin may set.
    pub const fn admin_flag(self) -> Self {
        self.set_by(Who::ADMIN).unless(|verb, value| verb == Verb::Create && value == false)
    }

    pub(crate) const fn seen_by(self, who: Who) -> Self {
        Self { seen_by: who, ..self }
    }

    /// Lists can be filtered by its value; if that is a list, by any item.
    pub const fn filter(self) -> Self {
        Self { filterable: true, ..self }
    }

    pub(crate) const fn filter_with(self, matcher: Matcher) -> Self {
        Self { matcher: Some(matcher), ..self.filter() }
    }

    /// Lists can be filtered and sorted by it.
    pub const fn sort(self) -> Self {
        Self { sortable: true, ..self.filter() }
    }

    /// Declares rules such as `create_port:mac_address`, for each use of the attribute that is not open to all.
    pub(super) fn declare_rules(&self, policy: &mut BuiltIn, kind: &str) {
        for (verb, who) in [("get", Some(self.seen_by)), ("create", self.on_create), ("update", self.on_update)] {
            if who.is_some() {
                policy.declare_attribute(&format!("{verb}_{kind}"), self.name);
            }
            if let Some(who) = who.filter(|&who| who != Who::ANYONE) {
                policy.declare(format!("{verb}_{kind}:{}", self.name), who);
            }
        }
    }

    pub fn all(attributes: &[&'static [Self]]) -> impl Iterator<Item = &'static Self> {
        attributes.iter().copied().flatten()
    }

    pub fn named(attributes: &[&'static [Self]], name: &str) -> Option<&'static Self> {
        Self::all(attributes).find(|attribute| attribute.name == name)
    }
}

pub const NAME: Attribute = Attribute::new("name", Kind::Name(255)).writable().sort();

pub const IDENTITY: &[Attribute] = &[
    Attribute::new("id", Kind::Text(255)).sort(),
    Attribute::new("project_id", Kind::Text(255)).initial().sort(),
    Attribute::new("tenant_id", Kind::Text(255)).initial().sort(),
];

pub const STANDARD: &[Attribute] = &[
    Attribute::new("description", Kind::Nullable(&Kind::Text(255))).writable().sort(),
    Attribute::new("revision_number", Kind::COUNT).sort(),
    Attribute::new("created_at", Kind::Any).sort(),
    Attribute::new("updated_at", Kind::Any).sort(),
];

pub const TAGS: &[Attribute] = &[Attribute::new("tags", Kind::TAGS).initial()];
