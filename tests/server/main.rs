//! The server as agents and routers' users see it. The agents are played by the tests.

mod agents;
mod binding;
mod hardware;
mod objects;
mod population;
mod routed;
mod router_kinds;
mod routers;
mod scheduling;
mod topology;

use isospin_lab::{Value, refused};

#[track_caller]
fn fails(call: isospin_lab::Result<Value>, class: &str) {
    let error = call.unwrap_err().to_string();
    assert!(error.starts_with(class), "{error}");
}
