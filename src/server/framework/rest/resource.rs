//! What a resource must say about itself, and the operations that follow from it.

use std::fmt::Display;

use isospin_store::{Document, Key};
use serde_json::Value;

use super::{Attribute, Attributes, Body, Extension, Object, Query, Verb, extension::Disabled};
use crate::{
    api::{Error, Result},
    server::framework::{
        Catalog, Context, Meta, Parent, disallowed,
        policy::{PROJECT_NAMES, Policy, PolicyTarget, Who},
    },
};

/// A stored type that the API shows. `Document::KIND` is its singular name in bodies and in policy rules.
pub(crate) trait Resource: Document + Clone + 'static {
    const COLLECTION: &'static str;
    /// The error's type, and the noun that begins its message.
    const NOT_FOUND: (&'static str, &'static str);
    /// Without those of its extensions.
    const ATTRIBUTES: Attributes;
    const POLICY: Policy;
    /// The keys of the document's index that have the name of a filter, the most selective first.
    const INDEXED: &'static [Key<Self>] = &[Meta::by_project()];

    /// Its own attributes and all else that its record holds, as an admin sees them.
    fn view(&self, cx: &Context) -> Result<Object>;

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget>;

    /// The target for what `body` would create. A resource that has a parent looks it up here.
    fn future_policy_target(cx: &Context, body: &Body) -> Result<PolicyTarget> {
        Ok(PolicyTarget { owner: body.project(cx)?, ..PolicyTarget::default() })
    }

    /// Makes and stores one. The body has been validated and authorized.
    fn create(_cx: &Context, _body: &Body) -> Result<Self> {
        Err(Error::new(405, "HTTPMethodNotAllowed", format!("{} cannot be created", Self::COLLECTION)))
    }

    /// Follows the creation of all that one request asks for. What would cost too much for each of them belongs here.
    fn created(_cx: &Context, _all: &[Self]) -> Result<()> {
        Ok(())
    }

    /// Changes and stores it. It is locked.
    fn update(self, _cx: &Context, _body: &Body) -> Result<Self> {
        Err(Error::new(405, "HTTPMethodNotAllowed", format!("{} cannot be changed", Self::COLLECTION)))
    }

    /// Deletes it, and whatever goes with it. It is locked.
    fn delete(self, cx: &Context) -> Result<()> {
        Ok(cx.delete(&self)?)
    }

    /// The ids that can match `query`, if an index other than those in `INDEXED` says so.
    fn narrow(_cx: &Context, _query: &Query) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// The ids of other projects' resources that the caller may be able to see.
    fn foreign_ids(cx: &Context) -> Result<Vec<String>> {
        Ok(cx.find_ids(Meta::by_viewer::<Self>(), [cx.caller.project_id.as_str(), "*"])?)
    }

    /// The value that filters on `attribute` are compared with, where what the caller sees does not tell.
    fn filter_value(&self, _cx: &Context, _attribute: &str) -> Option<Value> {
        None
    }
}

impl Catalog {
    /// Declares the policy rules of a resource, of its attributes and of its tags.
    pub fn resource<R: Resource>(&mut self) -> &mut Self {
        let Policy { get, create, update, delete } = R::POLICY;
        for (verb, who) in [("get", get), ("create", create), ("update", update), ("delete", delete)] {
            self.policy.declare(format!("{verb}_{}", R::KIND), who);
        }
        for attribute in Attribute::all(R::ATTRIBUTES) {
            attribute.declare_rules(&mut self.policy, R::KIND);
        }
        if Attribute::named(R::ATTRIBUTES, "tags").is_some() {
            for (verb, who) in [("get", get), ("create", update), ("update", update), ("delete", update)] {
                self.policy.declare(format!("{verb}_{}:tags", R::KIND), who);
            }
        }
        self.add(Parent { kind: R::KIND, view: |cx, id| cx.get::<R>(id)?.map(|it| full_view(cx, &it)).transpose() })
    }
}

pub(crate) fn not_found<R: Resource>(id: impl Display) -> Error {
    Error::not_found(R::NOT_FOUND.0, format!("{} {id} could not be found.", R::NOT_FOUND.1))
}

/// A resource that the caller can see. One that the caller cannot see does not exist.
pub(crate) fn fetch<R: Resource>(cx: &Context, id: impl Display) -> Result<R> {
    visible(cx, &id, cx.get(&id)?)
}

/// Like [`fetch`], and no other transaction can change it, or use it through [`fetch_in_use`], until this one ends.
pub(crate) fn fetch_locked<R: Resource>(cx: &Context, id: impl Display) -> Result<R> {
    visible(cx, &id, cx.lock(&id)?)
}

/// Like [`fetch`], and it stays as it is until this transaction ends.
pub(crate) fn fetch_in_use<R: Resource>(cx: &Context, id: impl Display) -> Result<R> {
    visible(cx, &id, cx.lock_shared(&id)?)
}

/// Like [`fetch_locked`], and refuses unless the caller passes `rule` on it.
pub(crate) fn fetch_to_change<R: Resource>(cx: &Context, id: impl Display, rule: &str) -> Result<R> {
    let item: R = fetch_to_judge(cx, id, rule)?;
    authorize(cx, rule, &item)?;
    Ok(item)
}

/// Refuses unless the caller passes `rule` on a resource that has been fetched.
pub(crate) fn authorize<R: Resource>(cx: &Context, rule: &str, item: &R) -> Result<()> {
    if cx.allows(rule, &target_for(cx, rule, item)?)? { Ok(()) } else { refuse(cx, item, disallowed(rule)) }
}

/// A caller who may not see the resource is not told that it exists.
pub(super) fn refuse<R: Resource>(cx: &Context, item: &R, refusal: Error) -> Result<()> {
    Err(if refusal.status == 403 && !may_see(cx, item)? { not_found::<R>(item.id()) } else { refusal })
}

/// With attributes, if policy files override `rule`.
fn target_for<R: Resource>(cx: &Context, rule: &str, item: &R) -> Result<PolicyTarget> {
    let target = item.policy_target(cx)?;
    Ok(if cx.is_overridden(rule) { target.with(full_view(cx, item)?) } else { target })
}

fn get_rule<R: Resource>() -> String {
    ["get_", R::KIND].concat()
}

/// Whether no project's bounds keep the caller from any `R`. What only admins see by default belongs to no project.
pub(super) fn reaches_all<R: Resource>(cx: &Context) -> bool {
    cx.caller.sees_every_project() || (cx.policy.is_some() && R::POLICY.get == Who::ADMIN)
}

fn is_in_reach<R: Resource>(cx: &Context, target: &PolicyTarget) -> bool {
    target.is_in_reach_of(cx.caller) || reaches_all::<R>(cx)
}

fn may_see<R: Resource>(cx: &Context, item: &R) -> Result<bool> {
    let rule = get_rule::<R>();
    let target = target_for(cx, &rule, item)?;
    Ok(is_in_reach::<R>(cx, &target) && cx.allows(&rule, &target)?)
}

fn visible<R: Resource>(cx: &Context, id: &dyn Display, found: Option<R>) -> Result<R> {
    let Some(item) = found else { return Err(not_found::<R>(id)) };
    // A policy file may let a caller use what the caller may not read. For another project's resource, a built-in `get_`
    // rule is often the only check, so it stays.
    let is_usable = is_judged_write(cx) && {
        let target = item.policy_target(cx)?;
        target.is_open_to_project_of(cx.caller) || (cx.is_overridden(&get_rule::<R>()) && is_in_reach::<R>(cx, &target))
    };
    if is_usable || may_see(cx, &item)? { Ok(item) } else { Err(not_found::<R>(id)) }
}

fn is_judged_write(cx: &Context) -> bool {
    cx.policy.is_some_and(|policy| policy.writes)
}

/// Like [`fetch_locked`], for a caller who must next pass `rule`. If files override that, it alone decides.
pub(super) fn fetch_to_judge<R: Resource>(cx: &Context, id: impl Display, rule: &str) -> Result<R> {
    match cx.lock::<R>(&id)? {
        Some(item) if cx.is_overridden(rule) && is_in_reach::<R>(cx, &item.policy_target(cx)?) => Ok(item),
        found => visible(cx, &id, found),
    }
}

/// The attributes of an `R` and of its enabled extensions.
pub(crate) fn attributes<R: Resource>(cx: &Context) -> Vec<&'static [Attribute]> {
    let added = cx.catalog.all::<Extension<R>>().iter().map(|extension| extension.attributes);
    R::ATTRIBUTES.iter().copied().chain(added).collect()
}

/// The resource's view with what its extensions add, and nothing withheld.
pub(crate) fn full_view<R: Resource>(cx: &Context, item: &R) -> Result<Object> {
    let mut view = item.view(cx)?;
    for extension in cx.catalog.all::<Extension<R>>() {
        (extension.view)(cx, item, &mut view)?;
    }
    Ok(view)
}

/// The attributes that the caller may see.
pub(crate) fn present<R: Resource>(cx: &Context, item: &R) -> Result<Object> {
    redact::<R>(cx, &get_rule::<R>(), item.policy_target(cx)?.with(full_view(cx, item)?))
}

/// Like [`present`], for an item of a list: `None` if the caller may not see it.
pub(crate) fn present_if_visible<R: Resource>(cx: &Context, item: &R) -> Result<Option<Object>> {
    let (rule, target) = (get_rule::<R>(), item.policy_target(cx)?);
    let is_overridden = cx.is_overridden(&rule);
    // A built-in rule needs no view, which may take queries.
    if !is_in_reach::<R>(cx, &target) || !(is_overridden || cx.allows(&rule, &target)?) {
        return Ok(None);
    }
    let target = target.with(full_view(cx, item)?);
    if is_overridden && !cx.allows(&rule, &target)? {
        return Ok(None);
    }
    redact::<R>(cx, &rule, target).map(Some)
}

/// The target's attributes, without those that the attribute rules of `action` withhold.
fn redact<R: Resource>(cx: &Context, action: &str, target: PolicyTarget) -> Result<Object> {
    let mut withheld = Vec::new();
    let mut judge = |name| -> Result<()> {
        if !cx.allows(&[action, ":", name].concat(), &target)? {
            withheld.push(name);
        }
        Ok(())
    };
    match cx.overriding(action) {
        Some(rules) => {
            let is_shown = |name: &&str| target.attributes.as_ref().is_some_and(|view| view.contains_key(*name));
            rules.attributes_with_rules(action).iter().map(String::as_str).filter(is_shown).try_for_each(&mut judge)?;
        }
        None => Attribute::all(&attributes::<R>(cx))
            .filter(|attribute| attribute.seen_by != Who::ANYONE)
            .try_for_each(|attribute| judge(attribute.name))?,
    }
    if withheld.iter().any(|name| PROJECT_NAMES.contains(name)) {
        withheld.extend(PROJECT_NAMES);
    }
    let mut view = target.attributes.unwrap_or_default();
    for name in withheld {
        view.remove(name);
    }
    for Disabled(extension) in cx.catalog.all::<Disabled<R>>() {
        for attribute in extension.attributes {
            view.remove(attribute.name);
        }
    }
    Ok(view)
}

/// Creates a resource from its attributes, as a POST does.
pub(crate) fn create<R: Resource>(cx: &Context, given: &Value) -> Result<R> {
    Ok(create_all(cx, &[Body::parse(&attributes::<R>(cx), Verb::Create, given)?])?.remove(0))
}

pub(crate) fn create_all<R: Resource>(cx: &Context, bodies: &[Body]) -> Result<Vec<R>> {
    let all = bodies.iter().map(|body| authorize_and_create(cx, body)).collect::<Result<Vec<R>>>()?;
    R::created(cx, &all)?;
    Ok(all)
}

fn authorize_and_create<R: Resource>(cx: &Context, body: &Body) -> Result<R> {
    body.authorize(cx, &format!("create_{}", R::KIND), R::future_policy_target(cx, body)?)?;
    R::create(cx, body)
}

/// Changes some attributes, as a PUT does.
pub(crate) fn update<R: Resource>(cx: &Context, id: impl Display, given: &Value) -> Result<R> {
    let body = Body::parse(&attributes::<R>(cx), Verb::Update, given)?;
    let rule = format!("update_{}", R::KIND);
    let item: R = fetch_to_judge(cx, id, &rule)?;
    body.authorize(cx, &rule, target_for(cx, &rule, &item)?).or_else(|refusal| refuse(cx, &item, refusal))?;
    item.update(cx, &body)
}

pub(crate) fn delete<R: Resource>(cx: &Context, id: impl Display) -> Result<()> {
    let item: R = fetch_to_change(cx, id, &format!("delete_{}", R::KIND))?;
    for extension in cx.catalog.all::<Extension<R>>() {
        (extension.before_delete)(cx, &item)?;
    }
    item.delete(cx)
}
