//! Every check of access: a rule's built-in default, or its text if policy files override it.

use std::borrow::Cow;

use isospin_oslo::policy::{Check, Question, verdict};
use serde_json::{Map, Value};

use super::{
    Context,
    policy::{PROJECT_NAMES, PolicyTarget, RequestPolicy, Rules},
};
use crate::api::{Error, RemoteCheck, Result};

/// Finds a resource of one kind for rules such as `project_id:%(network:project_id)s`.
pub(crate) struct Parent {
    pub kind: &'static str,
    pub view: fn(&Context, &str) -> Result<Option<View>>,
}

type View = Map<String, Value>;

/// What port forwardings, conntrack helpers, associations and QoS rules belong to.
const EXTERNAL_PARENT: &str = "ext_parent";

impl<'a> Context<'a> {
    /// The rules, if policy files override this one. Only then does its target need attributes.
    pub fn overriding(&self, rule: &str) -> Option<&'a Rules> {
        self.policy.map(|policy| &*policy.rules).filter(|rules| rules.overrides(rule))
    }

    pub fn is_overridden(&self, rule: &str) -> bool {
        self.overriding(rule).is_some()
    }

    /// Refuses unless the rule allows this transaction's caller on the target.
    pub fn enforce(&self, rule: &str, target: &PolicyTarget) -> Result<()> {
        if self.allows(rule, target)? { Ok(()) } else { Err(disallowed(rule)) }
    }

    /// Like [`enforce`](Self::enforce), for a protection that Neutron's rule of this name lacks, whatever the files say.
    pub fn enforce_built_in(&self, rule: &str, target: &PolicyTarget) -> Result<()> {
        if self.catalog.policy.allows(rule, target, self.caller) { Ok(()) } else { Err(disallowed(rule)) }
    }

    pub fn allows(&self, rule: &str, target: &PolicyTarget) -> Result<bool> {
        let policy = match self.policy {
            Some(policy) if policy.rules.admin_passes_all && self.caller.is_admin() => return Ok(true),
            Some(policy) if policy.rules.overrides(rule) => policy,
            _ => return Ok(self.catalog.policy.allows(rule, target, self.caller)),
        };
        match verdict(rule, &AboutTarget { cx: self, policy, rule, target }) {
            Ok(allows) => Ok(allows),
            // The transaction goes on, to meet the request's other checks, and is then undone.
            Err(NoVerdict::Unanswered) => Ok(true),
            Err(NoVerdict::NoAttributes) => Ok(false),
            Err(NoVerdict::Failed(error)) => Err(error),
        }
    }
}

pub(crate) fn disallowed(rule: &str) -> Error {
    Error::new(403, "PolicyNotAuthorized", format!("rule:{rule} is disallowed by policy"))
}

struct AboutTarget<'a> {
    cx: &'a Context<'a>,
    policy: &'a RequestPolicy<'a>,
    rule: &'a str,
    target: &'a PolicyTarget,
}

enum NoVerdict {
    /// A server has yet to be asked.
    Unanswered,
    NoAttributes,
    Failed(Error),
}

impl AboutTarget<'_> {
    /// The kind and the id.
    fn parent<'p>(&'p self, parent: &'p str) -> Option<(&'p str, &'p str)> {
        let attributes = self.target.attributes.as_ref()?;
        if parent != EXTERNAL_PARENT {
            return Some((parent, attributes.get(&format!("{parent}_id"))?.as_str()?));
        }
        attributes.iter().find_map(|(name, id)| {
            Some((name.strip_prefix(EXTERNAL_PARENT)?.strip_prefix('_')?.strip_suffix("_id")?, id.as_str()?))
        })
    }
}

impl Question for AboutTarget<'_> {
    type Error = NoVerdict;

    fn rule(&self, name: &str) -> Option<&Check> {
        self.policy.rules.find(name)
    }

    fn credentials(&self) -> &Map<String, Value> {
        &self.policy.credentials
    }

    fn attribute(&self, name: &str) -> Result<Option<Cow<'_, Value>>, NoVerdict> {
        if PROJECT_NAMES.contains(&name) {
            return Ok(Some(Cow::Owned(self.target.owner.as_str().into())));
        }
        // Neutron's rule asks for it, though no answer shows it.
        if name == "shared" && self.rule.starts_with("get_address_group") {
            return Ok(Some(Cow::Owned(self.target.shared.into())));
        }
        Ok(self.target.attributes.as_ref().ok_or(NoVerdict::NoAttributes)?.get(name).map(Cow::Borrowed))
    }

    fn parent_attribute(&self, parent: &str, name: &str) -> Result<Option<Value>, NoVerdict> {
        let Some((kind, id)) = self.parent(parent) else { return Ok(None) };
        // A list needs no query for each item.
        let is_direct = ["network", "security_group", EXTERNAL_PARENT].contains(&parent);
        if is_direct && PROJECT_NAMES.contains(&name) && !self.target.parent_owner.is_empty() {
            return Ok(Some(self.target.parent_owner.as_str().into()));
        }
        let key = format!("{kind}/{id}");
        if !self.policy.parents.borrow().contains_key(&key) {
            let Some(found) = self.cx.catalog.all::<Parent>().iter().find(|it| it.kind == kind) else {
                return Ok(None);
            };
            let view = (found.view)(self.cx, id).map_err(NoVerdict::Failed)?;
            self.policy.parents.borrow_mut().insert(key.clone(), view);
        }
        Ok(self.policy.parents.borrow()[&key].as_ref().and_then(|view| view.get(name)).cloned())
    }

    fn ask(&self, url: String) -> Result<bool, NoVerdict> {
        let mut target = self.target.attributes.clone().unwrap_or_default();
        target.extend(PROJECT_NAMES.map(|name| (name.to_owned(), self.target.owner.as_str().into())));
        let check = RemoteCheck {
            url,
            rule: self.rule.to_owned(),
            target: Value::from(target).to_string(),
            credentials: Value::from(self.policy.credentials.clone()).to_string(),
        };
        self.policy.remote_checks.answer_to(check).ok_or(NoVerdict::Unanswered)
    }
}
