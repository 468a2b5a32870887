//! What every resource of a project has: owner, description, tags, times, revision and sharing.

use std::collections::BTreeSet;

use chrono::{DateTime, SubsecRound, Utc};
use isospin_store::{Document, Index, Key};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Context,
    policy::PolicyTarget,
    rest::{Body, Object, entries},
};
use crate::api::{Caller, Result};

/// A document with a [`Meta`].
pub(crate) trait Record: Document + Clone + PartialEq {
    fn meta(&self) -> &Meta;
    fn meta_mut(&mut self) -> &mut Meta;
}

impl Context<'_> {
    /// Stores a new or changed record. A change raises its revision, once per transaction.
    pub fn save<T: Record>(&self, record: &mut T) -> Result<()> {
        match self.get::<T>(record.id())? {
            None => Ok(self.insert(record)?),
            Some(stored) if stored == *record => Ok(()),
            Some(_) => self.touch(record),
        }
    }

    /// Stores an existing record and raises its revision, also when only something that it stands for has changed.
    pub fn touch<T: Record>(&self, record: &mut T) -> Result<()> {
        if let Some(original) = self.original::<T>(record.id())? {
            let meta = record.meta_mut();
            meta.revision_number = original.meta().revision_number + 1;
            meta.updated_at = self.now.trunc_subsecs(0);
        }
        Ok(self.update(record)?)
    }
}

/// Implements [`Record`] for types that have a `meta` field.
macro_rules! records {
    ($($name:ty),*) => {$(
        impl $crate::server::framework::Record for $name {
            fn meta(&self) -> &$crate::server::framework::Meta {
                &self.meta
            }

            fn meta_mut(&mut self) -> &mut $crate::server::framework::Meta {
                &mut self.meta
            }
        }
    )*};
}
pub(crate) use records;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meta {
    pub project_id: String,
    pub description: String,
    pub tags: BTreeSet<String>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    pub revision_number: u64,
    pub grants: Vec<Grant>,
}

/// Access for another project: what Neutron calls an RBAC policy. `shared` and `router:external` are grants to `*`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub id: Uuid,
    /// Who gave it.
    pub project_id: String,
    pub action: Access,
    /// A project, or `*` for all.
    pub target: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Access {
    #[serde(rename = "access_as_shared")]
    Shared,
    #[serde(rename = "access_as_external")]
    External,
}

impl Meta {
    /// The value of [`by_grantor`](Self::by_grantor) that every record with a grant has.
    pub const ANY_GRANTOR: &str = "*";

    pub const fn by_project<T>() -> Key<T> {
        Key::new("project_id")
    }

    /// The other projects that may see the record, or `*`.
    pub const fn by_viewer<T>() -> Key<T> {
        Key::new("viewer")
    }

    /// The ids of the record's grants.
    pub const fn by_grant<T>() -> Key<T> {
        Key::new("grant")
    }

    /// The projects that gave the record's grants.
    pub const fn by_grantor<T>() -> Key<T> {
        Key::new("grantor")
    }

    pub fn new(cx: &Context, project_id: String) -> Self {
        let now = cx.now.trunc_subsecs(0);
        Self {
            project_id,
            description: String::new(),
            tags: BTreeSet::new(),
            created_at: now,
            updated_at: now,
            revision_number: 1,
            grants: Vec::new(),
        }
    }

    /// For the resource that `body` creates.
    pub fn requested(cx: &Context, body: &Body) -> Result<Self> {
        let mut meta = Self::new(cx, body.project(cx)?);
        meta.apply(body)?;
        Ok(meta)
    }

    /// Takes the description, the tags and `shared` from a request.
    pub fn apply(&mut self, body: &Body) -> Result<()> {
        if let Some(description) = body.get::<Option<String>>("description")? {
            self.description = description.unwrap_or_default();
        }
        if let Some(shared) = body.get("shared")? {
            self.grant_to_all(Access::Shared, shared);
        }
        body.apply("tags", &mut self.tags)
    }

    pub fn grant_to_all(&mut self, action: Access, on: bool) {
        if !on {
            self.grants.retain(|grant| grant.action != action || grant.target != "*");
        } else if !self.grants(action, "*") {
            let project_id = self.project_id.clone();
            self.grants.push(Grant { id: Uuid::new_v4(), project_id, action, target: "*".to_owned() });
        }
    }

    pub fn grants(&self, action: Access, project_id: &str) -> bool {
        self.grants.iter().any(|grant| grant.action == action && (grant.target == "*" || grant.target == project_id))
    }

    /// The `shared` attribute, which depends on who looks.
    pub fn is_shared_with(&self, caller: &Caller) -> bool {
        self.grants(Access::Shared, &caller.project_id)
    }

    /// Whether a project owns it or may use it.
    pub fn is_open_to(&self, project_id: &str) -> bool {
        self.project_id == project_id || self.grants(Access::Shared, project_id)
    }

    pub fn policy_target(&self, caller: &Caller) -> PolicyTarget {
        let shared = self.is_shared_with(caller) || self.grants(Access::External, &caller.project_id);
        PolicyTarget { owner: self.project_id.clone(), shared, ..PolicyTarget::default() }
    }

    /// `attributes` and the standard ones.
    pub fn view(&self, mut attributes: Object) -> Object {
        attributes.extend(entries! {
            "project_id": self.project_id,
            "tenant_id": self.project_id,
            "description": self.description,
            "tags": self.tags,
            "created_at": self.created_at,
            "updated_at": self.updated_at,
            "revision_number": self.revision_number,
        });
        attributes
    }

    pub fn index<T: Record>(&self, index: &mut Index<T>) {
        index.key(Self::by_project(), &self.project_id);
        for grant in &self.grants {
            index.key(Self::by_viewer(), &grant.target);
            index.key(Self::by_grant(), grant.id);
            index.key(Self::by_grantor(), &grant.project_id);
            index.key(Self::by_grantor(), Self::ANY_GRANTOR);
        }
    }
}

/// Indexes a text that is often empty, unless it is.
pub(crate) fn key_if_set<T>(index: &mut Index<T>, key: Key<T>, value: &str) {
    if !value.is_empty() {
        index.key(key, value);
    }
}
