//! What the API says about itself.

use serde_json::json;

use super::exchange::{Reply, Request};
use crate::server::{
    Context, Error, Result, extensions,
    rest::{Object, object},
};

pub(super) fn versions(base_url: &str) -> Reply {
    let links = json!([{"rel": "self", "href": format!("{base_url}/v2.0/")}]);
    Reply::wrapped(200, "versions", json!([{"id": "v2.0", "status": "CURRENT", "links": links}]))
}

pub(super) fn resources(_: &Context, request: &Request) -> Result<Reply> {
    let resources = ["network", "subnet", "subnetpool", "port"].map(|name| {
        let links = json!([{"rel": "self", "href": format!("{}/v2.0/{name}s", request.base_url)}]);
        json!({"name": name, "collection": format!("{name}s"), "links": links})
    });
    Ok(Reply::wrapped(200, "resources", resources))
}

pub(super) fn extensions(cx: &Context, _: &Request) -> Result<Reply> {
    Ok(Reply::wrapped(200, "extensions", extensions::offered(cx.settings).map(view).collect::<Vec<_>>()))
}

pub(super) fn extension(cx: &Context, request: &Request) -> Result<Reply> {
    let wanted = &request.params[0];
    let found = extensions::offered(cx.settings).find(|(alias, _)| alias == wanted);
    let missing = || Error::not_found("HTTPNotFound", format!("Extension with alias {wanted} does not exist"));
    Ok(Reply::wrapped(200, "extension", view(found.ok_or_else(missing)?)))
}

/// No service here has a choice of providers.
pub(super) fn service_providers(_: &Context, _: &Request) -> Result<Reply> {
    Ok(Reply::wrapped(200, "service_providers", json!([])))
}

fn view((alias, description): extensions::Extension) -> Object {
    object! {
        "alias": alias,
        "name": description,
        "description": description,
        "updated": "2026-12-25T00:00:00-00:00",
        "links": [(); 0],
    }
}
