//! The rules that plugins declare under Neutron's names, with defaults that need no evaluation.

use std::collections::{BTreeSet, HashMap};

use bitflags::bitflags;
use serde_json::{Map, Value};

use crate::api::Caller;

/// Two names for one attribute.
pub(crate) const PROJECT_NAMES: [&str; 2] = ["project_id", "tenant_id"];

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

    /// The same in oslo.policy's grammar, for a rule that Neutron lacks.
    pub(super) fn as_text(self, rule: &str) -> String {
        let role = if rule.starts_with("get_") { "role:reader" } else { "role:member" };
        let parent = "(rule:network_owner or rule:sg_owner or rule:ext_parent_owner)";
        let owner = "project_id:%(project_id)s";
        let texts = [
            (Self::ANYONE, "@".to_owned()),
            (Self::ADMIN, "rule:admin_only".to_owned()),
            (Self::SERVICE, "rule:service_api".to_owned()),
            (Self::OWNER, format!("{role} and {owner}")),
            (Self::MANAGER, format!("role:manager and {owner}")),
            (Self::PARENT_OWNER, format!("{role} and {parent}")),
            (Self::PARENT_MANAGER, format!("role:manager and {parent}")),
            (Self::GUEST, format!("{role} and rule:shared")),
            (Self::IN_PROJECT, owner.to_owned()),
        ];
        Vec::from_iter(texts.into_iter().filter(|(who, _)| self.contains(*who)).map(|(_, text)| text)).join(" or ")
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
    /// For a policy file's rule. One that reads an attribute denies if they have not been given.
    pub attributes: Option<Map<String, Value>>,
}

impl PolicyTarget {
    /// For a request that is about no resource. An empty `owner` is no project.
    pub fn project(owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), ..Self::default() }.with(Map::new())
    }

    /// The target for a resource of `owner` that belongs to this one.
    pub fn over(self, owner: String) -> Self {
        Self { owner, parent_owner: self.owner, shared: self.shared, attributes: None }
    }

    pub fn with(self, attributes: Map<String, Value>) -> Self {
        Self { attributes: Some(attributes), ..self }
    }

    /// Whether the caller gets to the resource at all. No rule can show more.
    pub fn is_in_reach_of(&self, caller: &Caller) -> bool {
        self.is_open_to_project_of(caller) || caller.sees_every_project()
    }

    pub fn is_open_to_project_of(&self, caller: &Caller) -> bool {
        self.shared || caller.is_in(&self.owner) || caller.is_in(&self.parent_owner)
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
pub(crate) struct BuiltIn {
    pub(super) rules: HashMap<String, Who>,
    /// Names such as `create_port:name`, which are enforced if a policy file has them.
    pub(super) attribute_rules: BTreeSet<String>,
}

impl BuiltIn {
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

    /// Lets a policy file have a rule for an attribute in the requests of `action`.
    pub fn declare_attribute(&mut self, action: &str, attribute: &str) {
        self.attribute_rules.insert(format!("{action}:{attribute}"));
    }

    /// Whether the rule's default allows the caller on the target. A reader counts only for rules named `get_...`.
    pub fn allows(&self, rule: &str, target: &PolicyTarget, caller: &Caller) -> bool {
        let allowed = self.rules.get(rule);
        debug_assert!(allowed.is_some(), "no plugin declares the rule {rule}");
        let relations = target.relations(caller, rule.starts_with("get_"));
        allowed.is_some_and(|allowed| allowed.intersects(relations))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.keys().map(String::as_str)
    }
}
