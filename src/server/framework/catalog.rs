//! All that the plugins have registered.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
};

use super::policy::{BuiltIn, Files, InForce};
use crate::settings::{ConfigError, Settings};

/// A list of entries for each type of entry, in the order of their registration. Only the start adds to it.
///
/// Any type can be an entry. A plugin lets later ones take part in its work by declaring a type and reading its list.
#[derive(Default)]
pub(crate) struct Catalog {
    /// The value under the id of `T` is a `Vec<T>`.
    lists: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
    pub policy: BuiltIn,
    /// What policy files make of `policy`. It alone changes after the start.
    pub(super) policy_in_force: InForce,
}

impl Catalog {
    pub fn add<T: Any + Send + Sync>(&mut self, entry: T) -> &mut Self {
        self.list_mut().push(entry);
        self
    }

    pub fn add_all<T: Any + Send + Sync + Copy>(&mut self, entries: &[T]) -> &mut Self {
        self.list_mut().extend_from_slice(entries);
        self
    }

    pub fn all<T: Any>(&self) -> &[T] {
        let list = self.lists.get(&TypeId::of::<T>()).and_then(|list| list.downcast_ref::<Vec<T>>());
        list.map_or(&[], Vec::as_slice)
    }

    /// Puts the files' rules in force, unless anything is wrong with them. Says whether the files have changed.
    pub fn load_policy(&self, settings: &Settings, files: Files) -> Result<bool, ConfigError> {
        self.policy_in_force.load(&self.policy, settings, files)
    }

    pub(super) fn list_mut<T: Any + Send + Sync>(&mut self) -> &mut Vec<T> {
        let list = self.lists.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(Vec::<T>::new()));
        list.downcast_mut().expect("each list is stored under the type of its entries")
    }
}
