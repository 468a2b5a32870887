//! The tags of any resource.

use std::collections::BTreeSet;

use super::{Body, Kind, Resource, resource};
use crate::{
    api::{Error, Reply, Request, Result},
    server::framework::{Context, Record},
};

type Tags = BTreeSet<String>;

pub(super) fn list<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    Ok(Reply::wrapped(200, "tags", &to_read::<R>(cx, request)?.meta().tags))
}

pub(super) fn check<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    let found = to_read::<R>(cx, request)?.meta().tags.contains(&request.params[1]);
    if found { Ok(Reply::NO_CONTENT) } else { Err(missing(request)) }
}

pub(super) fn replace<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    Ok(Reply::wrapped(200, "tags", change::<R>(cx, request, "update", &|_| given(request))?))
}

pub(super) fn extend<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    Ok(Reply::wrapped(200, "tags", change::<R>(cx, request, "create", &|tags| Ok(&tags | &given(request)?))?))
}

pub(super) fn clear<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    change::<R>(cx, request, "delete", &|_| Ok(Tags::new()))?;
    Ok(Reply::NO_CONTENT)
}

pub(super) fn add<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    let tag = &request.params[1];
    Body::read("tag", Kind::TAG, &tag.as_str().into())?;
    change::<R>(cx, request, "update", &|tags| Ok(&tags | &Tags::from([tag.clone()])))?;
    Ok(Reply::json(201, &()))
}

pub(super) fn remove<R: Resource + Record>(cx: &Context, request: &Request) -> Result<Reply> {
    change::<R>(cx, request, "delete", &|mut tags| {
        if tags.remove(&request.params[1]) { Ok(tags) } else { Err(missing(request)) }
    })?;
    Ok(Reply::NO_CONTENT)
}

fn to_read<R: Resource>(cx: &Context, request: &Request) -> Result<R> {
    let item = resource::fetch(cx, &request.params[0])?;
    resource::authorize(cx, &format!("get_{}:tags", R::KIND), &item)?;
    Ok(item)
}

fn change<R: Resource + Record>(
    cx: &Context,
    request: &Request,
    verb: &str,
    edit: &dyn Fn(Tags) -> Result<Tags>,
) -> Result<Tags> {
    let rule = format!("{verb}_{}:tags", R::KIND);
    let mut item: R = resource::fetch_to_change(cx, &request.params[0], &rule)?;
    request.check_revision(item.meta().revision_number)?;
    let tags = edit(item.meta().tags.clone())?;
    if tags.len() > Kind::MOST_TAGS {
        return Err(Error::invalid(format!("a resource can have at most {} tags", Kind::MOST_TAGS)));
    }
    item.meta_mut().tags = tags.clone();
    cx.save(&mut item)?;
    Ok(tags)
}

fn given(request: &Request) -> Result<Tags> {
    request.value("tags", Kind::TAGS)
}

fn missing(request: &Request) -> Error {
    Error::not_found("TagNotFound", format!("Tag {} could not be found.", request.params[1]))
}
