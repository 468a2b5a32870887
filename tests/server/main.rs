//! The server as agents and routers' users see it. The agents are played by the tests.

mod agents;
mod binding;
mod objects;
mod population;
mod routed;
mod router_kinds;
mod routers;
mod scheduling;
mod topology;

use isospin_lab::{Api, Value};

/// Asserts that a request, such as `PUT ports/ID`, is answered with this status and an error that has `cause`.
#[track_caller]
fn refused(api: &Api, request: &str, body: Value, status: u16, cause: &str) {
    let (method, path) = request.split_once(' ').unwrap();
    let reply = api.request(method, path, body.clone()).unwrap();
    let said = format!("{} {}", reply.body["NeutronError"]["type"], reply.message());
    assert!(reply.status == status && said.contains(cause), "{request} {body}: {} {said}", reply.status);
}

#[track_caller]
fn fails(call: isospin_lab::Result<Value>, class: &str) {
    let error = call.unwrap_err().to_string();
    assert!(error.starts_with(class), "{error}");
}
