//! The REST API, through a running server.

mod addresses;
mod concurrency;
mod conventions;
mod costs;
mod networks;
mod released;
mod security;
mod share;

use isospin_lab::{Api, Builder, Lab, Resource, Value, refused};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

/// A server with every feature of the API on, and no quotas.
fn server() -> Builder {
    Lab::api_only(ISOSPIN)
        .set("DEFAULT", "service_plugins", "qos,segments")
        .set("DEFAULT", "dns_domain", "example.org")
        .set("ml2", "extension_drivers", "port_security,qos,dns")
        .set("ml2", "project_network_types", "vxlan")
        .set("quotas", "quota_security_group", "-1")
        .set("quotas", "quota_security_group_rule", "-1")
}

fn member_of(lab: &Lab, project: &str) -> Api {
    lab.api().with_header("X-Project-Id", project).with_header("X-Roles", "member")
}

fn put(resource: &Resource) -> String {
    format!("PUT {}", resource.path())
}

fn delete(resource: &Resource) -> String {
    format!("DELETE {}", resource.path())
}

/// `base` with the fields of `more`, under `key`.
fn body(key: &str, mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    isospin_lab::json!({key: base})
}
