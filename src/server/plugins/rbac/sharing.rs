//! RBAC policies: one project's grants of access to others. Each lives inside the record that it shares.

use std::collections::BTreeSet;

use isospin_store::Key;
use uuid::Uuid;

use crate::{
    api::{Error, Result},
    server::framework::{
        Access, Context, Grant, Meta, Record,
        policy::PolicyTarget,
        quotas::{self, Counted},
        rest::{Object, entries, object},
    },
};

const GET: &str = "get_rbac_policy";

/// The attributes whose rules are asked when policy files override the action.
pub(super) const CHECKED_ATTRIBUTES: [(&str, &[&str]); 2] = [
    ("create_rbac_policy", &["object_type", "object_id", "action", "target_tenant"]),
    ("update_rbac_policy", &["target_tenant"]),
];

/// A grant, and what it is on.
pub(crate) struct RbacPolicy {
    pub object_type: &'static str,
    pub object_id: String,
    pub grant: Grant,
}

pub(crate) type Projects = Result<BTreeSet<String>>;

/// A record that can be shared.
pub(crate) trait Shareable: Record {
    const OBJECT_TYPE: &'static str = Self::KIND;
    const ACTIONS: &'static [Access] = &[Access::Shared];

    /// The projects that depend on this kind of access to it.
    fn users(&self, cx: &Context, action: Access) -> Projects;

    /// Refuses to share what `target` could not use.
    fn check_target(&self, _cx: &Context, _target: &str) -> Result<()> {
        Ok(())
    }
}

/// The projects whose `T`s have the id of `used` under a key.
pub(crate) fn owners<T: Record>(cx: &Context, key: Key<T>, used: &impl Record) -> Projects {
    Ok(cx.find(key, used.id())?.iter().map(|user| user.meta().project_id.clone()).collect())
}

/// What can be done with one [`Shareable`] type, without naming it.
pub(crate) struct SharedType {
    name: &'static str,
    actions: &'static [Access],
    find: fn(&Context, Search) -> Result<Vec<RbacPolicy>>,
    replace: fn(&Context, &str, Option<Uuid>, Option<&Grant>) -> Result<()>,
}

impl SharedType {
    pub const fn of<T: Shareable>() -> Self {
        Self { name: T::OBJECT_TYPE, actions: T::ACTIONS, find: find::<T>, replace: replace::<T> }
    }

    fn named<'a>(cx: &Context<'a>, name: &str) -> Result<&'a Self> {
        let found = cx.catalog.all::<Self>().iter().find(|kind| kind.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Error::invalid(format!("'{name}' is not a valid RBAC object type")))
    }
}

/// The policies of one project, or of all.
pub(crate) fn given_by(cx: &Context, project: Option<&str>) -> Result<Vec<RbacPolicy>> {
    let mut policies = search(cx, Search::Grantor(project.unwrap_or(Meta::ANY_GRANTOR)))?;
    policies.retain(|policy| project.is_none_or(|project| policy.grant.project_id == project));
    Ok(policies)
}

/// The policies that the caller may see.
pub(crate) fn visible(cx: &Context) -> Result<Vec<RbacPolicy>> {
    let sees_all = if cx.is_overridden(GET) { cx.caller.sees_every_project() } else { cx.caller.is_admin() };
    let policies = given_by(cx, (!sees_all).then_some(&cx.caller.project_id))?;
    policies.into_iter().filter_map(|policy| policy.if_visible(cx).transpose()).collect()
}

pub(crate) fn fetch(cx: &Context, id: &str) -> Result<RbacPolicy> {
    let found = search(cx, Search::Grant(id))?.into_iter().find(|policy| policy.grant.id.to_string() == id);
    found.map_or(Ok(None), |policy| policy.if_visible(cx))?.ok_or_else(|| not_found(id))
}

pub(crate) fn create(cx: &Context, object_type: &str, object_id: String, grant: Grant) -> Result<RbacPolicy> {
    let kind = SharedType::named(cx, object_type)?;
    if !kind.actions.contains(&grant.action) {
        let refusal = format!("That action is not valid for objects of type '{}'.", kind.name);
        return Err(Error::bad_request("InvalidActionForType", refusal));
    }
    let policy = RbacPolicy { object_type: kind.name, object_id, grant };
    policy.authorize(cx, "create_rbac_policy", Some(&policy.grant.target))?;
    (kind.replace)(cx, &policy.object_id, None, Some(&policy.grant))?;
    quotas::check(cx, &policy.grant.project_id, &[&RBAC_POLICIES])?;
    Ok(policy)
}

impl RbacPolicy {
    pub fn retarget(mut self, cx: &Context, target: String) -> Result<Self> {
        self.authorize(cx, "update_rbac_policy", Some(&target))?;
        self.grant.target = target;
        (SharedType::named(cx, self.object_type)?.replace)(
            cx,
            &self.object_id,
            Some(self.grant.id),
            Some(&self.grant),
        )?;
        Ok(self)
    }

    pub fn delete(self, cx: &Context) -> Result<()> {
        self.authorize(cx, "delete_rbac_policy", None)?;
        (SharedType::named(cx, self.object_type)?.replace)(cx, &self.object_id, Some(self.grant.id), None)
    }

    pub fn view(&self) -> Object {
        object! {
            "id": self.grant.id,
            "project_id": self.grant.project_id,
            "tenant_id": self.grant.project_id,
            "object_type": self.object_type,
            "object_id": self.object_id,
            "action": self.grant.action,
            "target_tenant": self.grant.target,
        }
    }

    /// As it would be with `new_target`.
    fn policy_target(&self, cx: &Context, rule: &str, new_target: Option<&str>) -> PolicyTarget {
        let target = PolicyTarget::project(&self.grant.project_id);
        if !cx.is_overridden(rule) {
            return target;
        }
        let (mut attributes, shared_with) = (self.view(), new_target.unwrap_or(&self.grant.target));
        attributes.extend(entries! {"target_tenant": shared_with, "target_project": shared_with});
        if rule.starts_with("create_") {
            // It is another each time that the request runs, so an `http:` check would never have its answer.
            attributes.remove("id");
        }
        target.with(attributes)
    }

    fn if_visible(self, cx: &Context) -> Result<Option<Self>> {
        let target = self.policy_target(cx, GET, None);
        Ok((target.is_in_reach_of(cx.caller) && cx.allows(GET, &target)?).then_some(self))
    }

    fn authorize(&self, cx: &Context, rule: &str, new_target: Option<&str>) -> Result<()> {
        let (target, for_target) = (self.policy_target(cx, rule, new_target), format!("{rule}:target_project"));
        cx.enforce(rule, &target)?;
        let Some(rules) = cx.overriding(rule) else {
            return if new_target == Some("*") { cx.enforce(&for_target, &target) } else { Ok(()) };
        };
        for attribute in CHECKED_ATTRIBUTES.iter().filter(|(action, _)| *action == rule).flat_map(|it| it.1) {
            cx.enforce(&format!("{rule}:{attribute}"), &target)?;
        }
        if new_target.is_some() && rules.is_named(&for_target) {
            cx.enforce(&for_target, &target)?;
        }
        Ok(())
    }
}

fn not_found(id: impl std::fmt::Display) -> Error {
    Error::not_found("RbacPolicyNotFound", format!("RBAC policy with ID {id} not found"))
}

#[derive(Clone, Copy)]
enum Search<'a> {
    /// The id of a project that gave a grant.
    Grantor(&'a str),
    Grant(&'a str),
}

/// Every policy on the records that have such a grant.
fn search(cx: &Context, wanted: Search) -> Result<Vec<RbacPolicy>> {
    let found =
        cx.catalog.all::<SharedType>().iter().map(|kind| (kind.find)(cx, wanted)).collect::<Result<Vec<_>>>()?;
    Ok(found.into_iter().flatten().collect())
}

fn find<T: Shareable>(cx: &Context, wanted: Search) -> Result<Vec<RbacPolicy>> {
    let records = match wanted {
        Search::Grantor(project) => cx.find(Meta::by_grantor::<T>(), project)?,
        Search::Grant(id) => cx.find(Meta::by_grant::<T>(), id)?,
    };
    let grants =
        records.iter().flat_map(|record| record.meta().grants.iter().map(move |grant| (record, grant.clone())));
    Ok(grants
        .map(|(record, grant)| RbacPolicy { object_type: T::OBJECT_TYPE, object_id: record.id(), grant })
        .collect())
}

/// Takes the grant `old` off a record and puts `new` on it, unless a project would lose access that it depends on.
fn replace<T: Shareable>(cx: &Context, object_id: &str, old: Option<Uuid>, new: Option<&Grant>) -> Result<()> {
    // One answer for a missing object and for another project's, so that it gives neither away.
    let allowed = |record: &T| new.is_none() || cx.caller.is_admin() || cx.caller.is_in(&record.meta().project_id);
    let mut record = cx.lock::<T>(object_id)?.filter(allowed).ok_or_else(|| {
        Error::invalid(format!("there is no {} {object_id} that this project may share", T::OBJECT_TYPE))
    })?;
    let before = record.meta().clone();
    let grants = &mut record.meta_mut().grants;
    let position = |id| grants.iter().position(|grant| grant.id == id).ok_or_else(|| not_found(id));
    let withdrawn = old.map(position).transpose()?.map(|position| grants.remove(position));
    if let Some(Grant { action, .. }) = withdrawn.filter(|old| new.is_none_or(|new| new.target != old.target)) {
        // As in Neutron, the new target counts only for an external network.
        let heir = new.filter(|_| action == Access::External).map(|new| new.target.as_str());
        let loses = |user: &String| {
            !user.is_empty()
                && heir.is_none_or(|heir| heir != "*" && heir != user.as_str())
                && *user != before.project_id
                && before.grants(action, user)
                && !record.meta().grants(action, user)
        };
        if record.users(cx, action)?.iter().any(loses) {
            let refusal =
                format!("RBAC policy on object {object_id} cannot be removed because other objects depend on it.");
            return Err(Error::conflict("RbacPolicyInUse", refusal));
        }
    }
    if let Some(new) = new {
        let grants = &mut record.meta_mut().grants;
        if grants.iter().any(|grant| grant.action == new.action && grant.target == new.target) {
            return Err(Error::conflict("DuplicateRbacPolicy", "An RBAC policy already exists with those values."));
        }
        grants.push(new.clone());
        record.check_target(cx, &new.target)?;
    }
    cx.save(&mut record)
}

/// Checked where one is asked for, since `shared` and `router:external` make them too and are never refused.
pub(super) const RBAC_POLICIES: Counted = Counted {
    name: "rbac_policy",
    default: |quotas| quotas.quota_rbac_policy,
    used: |cx, project| Ok(given_by(cx, Some(project))?.len()),
    grown: |_| Ok(BTreeSet::new()),
    kind: "rbac_policy",
    least: |_| 1,
};
