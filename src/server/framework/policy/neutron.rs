//! Neutron 29's default policy, as data. The `interop_policy` tests compare it with an installed Neutron.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::{Map, Value};

pub(super) const IS_ADMIN: &str = "context_is_admin";
pub(super) const IS_SERVICE: [&str; 2] = ["service_api", "context_is_advsvc"];
pub(super) const HAS_GLOBAL_ACCESS: &str = "context_with_global_access";
pub(super) const CAN_SET_PROJECT_ID: &str = "context_can_set_project_id";

/// The rules that are asked of a caller alone, before each request.
pub(super) const CONTEXT_RULES: [&str; 5] =
    [IS_ADMIN, IS_SERVICE[0], IS_SERVICE[1], HAS_GLOBAL_ACCESS, CAN_SET_PROJECT_ID];

/// A line of `neutron_rules.tsv`.
pub(super) struct DefaultRule {
    pub text: &'static str,
    /// What it was before the member and reader roles, or under its old name.
    pub old_text: Option<&'static str>,
    pub old_name: Option<&'static str>,
}

pub(super) static RULES: LazyLock<BTreeMap<&str, DefaultRule>> = LazyLock::new(|| {
    let rule = |line: &'static str| {
        let mut columns = line.split('\t');
        Some((
            columns.next()?,
            DefaultRule { text: columns.next()?, old_text: columns.next(), old_name: columns.next() },
        ))
    };
    include_str!("neutron_rules.tsv").lines().filter_map(rule).collect()
});

/// What matters to policy of a resource's attributes.
#[derive(Deserialize)]
pub(crate) struct ResourceAttributes {
    /// Those that need a rule to pass whenever they are set, if only the default rule.
    pub checked: Vec<String>,
    /// What a request to create one is taken to hold unless it says otherwise.
    pub defaults: Map<String, Value>,
}

/// For an action such as `create_port`.
pub(crate) fn attributes_of(action: &str) -> Option<&'static ResourceAttributes> {
    static BY_KIND: LazyLock<BTreeMap<String, ResourceAttributes>> =
        LazyLock::new(|| serde_json::from_str(include_str!("neutron_attributes.json")).expect("the table is valid"));
    BY_KIND.get(action.strip_prefix("create_").or_else(|| action.strip_prefix("update_"))?)
}
