//! Who may do what. Plugins declare rules under Neutron's names, and every check of access is [`Enforcer::enforce`].

use std::collections::HashMap;

use bitflags::bitflags;

use crate::api::{Caller, Error, Result};

bitflags! {
    /// A set of relations between a caller and a resource. A rule allows a caller who is in any of those that it lists.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Who: u16 {
        const ANYONE = 1;
        const ADMIN = 1 << 1;
        const SERVICE = 1 << 2;
        /// A member of the resource's project; for reading, a reader too.
        const OWNER = 1 << 3;
        /// A manager of the resource's project.
        const MANAGER = 1 << 4;
        /// Like `OWNER`, for the network or group that the resource belongs to.
        const PARENT_OWNER = 1 << 5;
        const PARENT_MANAGER = 1 << 6;
        /// Anyone that the resource, or its parent, is shared with.
        const GUEST = 1 << 7;
        /// Anyone in the resource's project, whatever their roles.
        const IN_PROJECT = 1 << 8;
    }
}

impl Who {
    pub const ADMIN_OR_OWNER: Self = Self::ADMIN.or(Self::OWNER);
    pub const ADMIN_OR_SERVICE: Self = Self::ADMIN.or(Self::SERVICE);

    /// `|`, for constants.
    pub const fn or(self, other: Self) -> Self {
        self.union(other)
    }
}

/// The defaults of the four rules that every resource has, such as `get_port` and `create_port`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub get: Who,
    pub create: Who,
    pub update: Who,
    pub delete: Who,
}

impl Policy {
    pub const ADMIN_ONLY: Self = Self::new(Who::ADMIN, Who::ADMIN);
    /// A project's own resource, which it may share.
    pub const PROJECT: Self = Self::new(Who::ADMIN_OR_OWNER.or(Who::GUEST), Who::ADMIN_OR_OWNER);

    pub const fn new(read: Who, write: Who) -> Self {
        Self { get: read, create: write, update: write, delete: write }
    }
}

/// What a rule is asked about: the projects that have a say in one resource. The default belongs to no project.
#[derive(Debug, Clone, Default)]
pub(crate) struct PolicyTarget {
    pub owner: String,
    pub parent_owner: String,
    /// Whether it is shared with the caller.
    pub shared: bool,
}

impl PolicyTarget {
    /// The target for a resource of `owner` that belongs to this one.
    pub fn over(self, owner: String) -> Self {
        Self { owner, parent_owner: self.owner, shared: self.shared }
    }

    /// What the caller is to this target, for a rule that reads or for one that writes.
    fn relations(&self, caller: &Caller, is_reading: bool) -> Who {
        let is_manager = caller.has_role("manager");
        let has_enough_role = is_manager || caller.has_role("member") || (is_reading && caller.has_role("reader"));
        let is_in_project = caller.is_in(&self.owner);
        let is_in_parent_project = caller.is_in(&self.parent_owner);
        let mut relations = Who::ANYONE;
        for (relation, holds) in [
            (Who::ADMIN, caller.is_admin()),
            (Who::SERVICE, caller.has_role("service")),
            (Who::IN_PROJECT, is_in_project),
            (Who::OWNER, is_in_project && has_enough_role),
            (Who::MANAGER, is_in_project && is_manager),
            (Who::PARENT_OWNER, is_in_parent_project && has_enough_role),
            (Who::PARENT_MANAGER, is_in_parent_project && is_manager),
            (Who::GUEST, self.shared && has_enough_role),
        ] {
            if holds {
                relations = relations.or(relation);
            }
        }
        relations
    }
}

/// Every rule, by name. Those of plugins that are not enabled are here too.
#[derive(Default)]
pub(crate) struct Enforcer {
    rules: HashMap<String, Who>,
}

/// The name of a rule that did not allow the caller. Lists meet many, so no [`Error`] is made until it is needed.
pub(crate) struct Denied<'a>(&'a str);

impl Enforcer {
    pub fn declare(&mut self, rule: impl Into<String>, default: Who) {
        let rule = rule.into();
        debug_assert!(!self.rules.contains_key(&rule), "the rule {rule} is declared twice");
        self.rules.insert(rule, default);
    }

    pub fn declare_all(&mut self, rules: &[(&str, Who)]) {
        for &(rule, default) in rules {
            self.declare(rule, default);
        }
    }

    /// Refuses unless the rule allows the caller on the target. A reader counts only for rules named `get_...`.
    pub fn enforce<'a>(&self, rule: &'a str, target: &PolicyTarget, caller: &Caller) -> Result<(), Denied<'a>> {
        let allowed = self.rules.get(rule);
        debug_assert!(allowed.is_some(), "no plugin declares the rule {rule}");
        let relations = target.relations(caller, rule.starts_with("get_"));
        if allowed.is_some_and(|allowed| allowed.intersects(relations)) { Ok(()) } else { Err(Denied(rule)) }
    }

    #[cfg(test)]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(String::as_str)
    }
}

impl From<Denied<'_>> for Error {
    fn from(Denied(rule): Denied) -> Self {
        Self::new(403, "PolicyNotAuthorized", format!("rule:{rule} is disallowed by policy"))
    }
}
