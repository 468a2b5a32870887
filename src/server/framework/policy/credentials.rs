//! The caller, as rules and `http:` checks see it.

use std::{borrow::Cow, convert::Infallible};

use isospin_oslo::policy::{Check, Question, verdict};
use serde_json::{Map, Value, json};

use super::{neutron, rules::Rules};
use crate::api::{Caller, Privileges};

/// Under oslo.context's names. Only tokens that are scoped to a project come this far.
pub(super) fn of(caller: &Caller) -> Map<String, Value> {
    let (user, service) = (&caller.identity, &caller.service_identity);
    let privileges = caller.privileges.unwrap_or_default();
    let credentials = [
        ("roles", json!(caller.roles)),
        ("project_id", json!(caller.project_id)),
        ("project_name", json!(user.project_name)),
        ("project_domain_id", json!(user.project_domain_id)),
        ("project_domain", json!(user.project_domain_id)),
        ("user_id", json!(user.user_id)),
        ("user", json!(user.user_id)),
        ("user_name", json!(user.user_name)),
        ("user_domain_id", json!(user.user_domain_id)),
        ("user_domain", json!(user.user_domain_id)),
        ("domain_id", Value::Null),
        ("domain", Value::Null),
        ("system_scope", Value::Null),
        ("is_admin_project", json!(user.is_admin_project.unwrap_or(true))),
        ("service_roles", json!(caller.service_roles)),
        ("service_user_id", json!(service.user_id)),
        ("service_user_domain_id", json!(service.user_domain_id)),
        ("service_project_id", json!(service.project_id)),
        ("service_project_domain_id", json!(service.project_domain_id)),
        ("is_admin", json!(privileges.is_admin)),
        ("has_global_access", json!(caller.privileges.is_some_and(|it| it.is_admin || it.has_global_access))),
        ("can_set_project_id", json!(caller.privileges.is_some() && caller.may_name_any_project())),
    ];
    credentials.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// What the rules make of a caller, whatever the request.
pub(super) fn privileges(rules: &Rules, caller: &Caller) -> Privileges {
    let question = AboutCaller { rules, credentials: of(caller) };
    let allows = |rule| verdict(rule, &question) == Ok(true);
    Privileges {
        is_admin: allows(neutron::IS_ADMIN),
        is_service: neutron::IS_SERVICE.into_iter().any(allows),
        has_global_access: allows(neutron::HAS_GLOBAL_ACCESS),
        can_set_project_id: allows(neutron::CAN_SET_PROJECT_ID),
    }
}

/// The credentials are the target too.
struct AboutCaller<'a> {
    rules: &'a Rules,
    credentials: Map<String, Value>,
}

impl Question for AboutCaller<'_> {
    type Error = Infallible;

    fn rule(&self, name: &str) -> Option<&Check> {
        self.rules.find(name)
    }

    fn credentials(&self) -> &Map<String, Value> {
        &self.credentials
    }

    fn attribute(&self, name: &str) -> Result<Option<Cow<'_, Value>>, Infallible> {
        Ok(self.credentials.get(name).map(Cow::Borrowed))
    }

    fn parent_attribute(&self, _: &str, _: &str) -> Result<Option<Value>, Infallible> {
        Ok(None)
    }

    /// Files that would ask a server here are refused.
    fn ask(&self, _: String) -> Result<bool, Infallible> {
        Ok(false)
    }
}
