//! What a resource must say about itself, and the operations that follow from it.

use std::fmt::Display;

use isospin_store::Document;
use serde_json::Value;

use super::{Attribute, Attributes, Body, Object, Query, Verb};
use crate::server::{
    Context, Error, Result,
    policy::{Parties, Policy, Who},
};

/// A stored type that the API shows. `Document::KIND` is its singular name in bodies and in policy rules.
pub(crate) trait Resource: Document + Clone {
    const COLLECTION: &'static str;
    /// The error's type, and the noun that begins its message.
    const NOT_FOUND: (&'static str, &'static str);
    const ATTRIBUTES: Attributes;
    const POLICY: Policy;
    /// The filters that are also keys of the document's index, the most selective first.
    const INDEXED: &'static [&'static str] = &["project_id"];

    /// Every attribute, as an admin sees it.
    fn view(&self, cx: &Context) -> Result<Object>;

    fn parties(&self, cx: &Context) -> Result<Parties>;

    /// The parties of what `body` would create. A resource that has a parent looks it up here.
    fn future_parties(cx: &Context, body: &Body) -> Result<Parties> {
        Ok(Parties { owner: body.project(cx)?, ..Parties::default() })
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
        Ok(cx.find_ids::<Self>("viewer", [cx.caller.project_id.as_str(), "*"])?)
    }

    /// The value that filters on `attribute` are compared with, where what the caller sees does not tell.
    fn filter_value(&self, _cx: &Context, _attribute: &str) -> Option<Value> {
        None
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

/// Locks a resource that the caller must be one of `who` for. `rule` names the policy rule.
pub(crate) fn fetch_to_change<R: Resource>(cx: &Context, id: impl Display, who: Who, rule: impl Display) -> Result<R> {
    let item: R = fetch_locked(cx, id)?;
    who.require(item.parties(cx)?.writing(cx.caller), rule)?;
    Ok(item)
}

fn visible<R: Resource>(cx: &Context, id: &dyn Display, found: Option<R>) -> Result<R> {
    match found {
        Some(item) if R::POLICY.get.admits(item.parties(cx)?.reading(cx.caller)) => Ok(item),
        _ => Err(not_found::<R>(id)),
    }
}

/// The attributes that the caller may see.
pub(crate) fn present<R: Resource>(cx: &Context, item: &R) -> Result<Object> {
    Ok(redact(cx, R::ATTRIBUTES, item.parties(cx)?.reading(cx.caller), item.view(cx)?))
}

pub(super) fn redact(cx: &Context, attributes: Attributes, standing: Who, mut view: Object) -> Object {
    for attribute in Attribute::all(attributes) {
        if !attribute.seen_by.admits(standing) || !attribute.feature.is_on(cx.settings) {
            view.remove(attribute.name);
        }
    }
    view
}

/// Creates a resource from its attributes, as a POST does.
pub(crate) fn create<R: Resource>(cx: &Context, attributes: &Value) -> Result<R> {
    Ok(create_all(cx, &[Body::parse(cx, R::ATTRIBUTES, Verb::Create, attributes)?])?.remove(0))
}

pub(crate) fn create_all<R: Resource>(cx: &Context, bodies: &[Body]) -> Result<Vec<R>> {
    let all = bodies.iter().map(|body| authorize_and_create(cx, body)).collect::<Result<Vec<R>>>()?;
    R::created(cx, &all)?;
    Ok(all)
}

fn authorize_and_create<R: Resource>(cx: &Context, body: &Body) -> Result<R> {
    let (standing, rule) = (R::future_parties(cx, body)?.writing(cx.caller), format!("create_{}", R::KIND));
    R::POLICY.create.require(standing, &rule)?;
    body.authorize(standing, &rule)?;
    R::create(cx, body)
}

/// Changes some attributes, as a PUT does.
pub(crate) fn update<R: Resource>(cx: &Context, id: impl Display, attributes: &Value) -> Result<R> {
    let body = Body::parse(cx, R::ATTRIBUTES, Verb::Update, attributes)?;
    let item: R = fetch_locked(cx, id)?;
    let (standing, rule) = (item.parties(cx)?.writing(cx.caller), format!("update_{}", R::KIND));
    R::POLICY.update.require(standing, &rule)?;
    body.authorize(standing, &rule)?;
    item.update(cx, &body)
}

pub(crate) fn delete<R: Resource>(cx: &Context, id: impl Display) -> Result<()> {
    fetch_to_change::<R>(cx, id, R::POLICY.delete, format_args!("delete_{}", R::KIND))?.delete(cx)
}
