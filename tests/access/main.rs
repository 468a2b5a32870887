//! Who may do what: tokens, TLS, policy, sharing and quotas; the health check, and the events that go to Nova and Ironic.

mod healthcheck;
mod ironic;
mod keystone;
mod nova;
mod policy;
mod quotas;
mod sharing;
mod tls;

use isospin_lab::{Api, Builder, Lab, Result, Value};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

fn server() -> Builder {
    Lab::api_only(ISOSPIN)
}

/// A client whose identity headers a server without Keystone believes.
fn acting_as(lab: &Lab, project: &str, roles: &str) -> Api {
    lab.api().with_header("X-Project-Id", project).with_header("X-Roles", roles)
}

fn status(api: &Api, method: &str, path: &str, body: Value) -> Result<u16> {
    Ok(api.request(method, path, body)?.status)
}
