//! What the API says about itself.

use serde_json::json;

use crate::{
    api::{Error, Reply, Request, Result},
    server::framework::{
        Alias, Context,
        rest::{self, Object, object},
    },
};

pub(super) fn resources(_: &Context, request: &Request) -> Result<Reply> {
    let resources = ["network", "subnet", "subnetpool", "port"].map(|name| {
        let links = json!([{"rel": "self", "href": format!("{}/v2.0/{name}s", request.base_url)}]);
        json!({"name": name, "collection": format!("{name}s"), "links": links})
    });
    Ok(Reply::wrapped(200, "resources", resources))
}

pub(super) fn extensions(cx: &Context, _: &Request) -> Result<Reply> {
    let mut aliases = cx.catalog.all::<Alias>().to_vec();
    aliases.sort_by_key(|Alias(alias, _)| *alias);
    Ok(Reply::wrapped(200, "extensions", aliases.into_iter().map(view).collect::<Vec<_>>()))
}

pub(super) fn extension(cx: &Context, request: &Request) -> Result<Reply> {
    let wanted = &request.params[0];
    let found = cx.catalog.all().iter().copied().find(|Alias(alias, _)| alias == wanted);
    let missing = || Error::not_found("HTTPNotFound", format!("Extension with alias {wanted} does not exist"));
    Ok(Reply::wrapped(200, "extension", view(found.ok_or_else(missing)?)))
}

/// No service here has a choice of providers.
pub(super) fn service_providers(cx: &Context, _: &Request) -> Result<Reply> {
    Ok(Reply::wrapped(200, "service_providers", rest::visible_views(cx, "get_service_provider", Vec::new())?))
}

fn view(Alias(alias, description): Alias) -> Object {
    object! {
        "alias": alias,
        "name": description,
        "description": description,
        "updated": "2026-12-25T00:00:00-00:00",
        "links": [(); 0],
    }
}
