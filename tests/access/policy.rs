//! Neutron's default rules for single attributes and for each role.

use isospin_lab::{Api, Result, Value, json};

use crate::{acting_as, server, status};

/// The names of the callers for whom the request succeeds. Everyone else must be refused by policy.
fn allowed(callers: &[(&str, Api)], method: &str, path: &str, body: &Value) -> Result<String> {
    let mut names = Vec::new();
    for (number, (name, api)) in callers.iter().enumerate() {
        // Each attempt gets its own address.
        let body = serde_json::from_str(&body.to_string().replace('#', &number.to_string()))?;
        let reply = api.request(method, path, body)?;
        match reply.status {
            200..300 => names.push(*name),
            403 | 404 => {}
            other => panic!("{method} {path} as {name}: {other} {}", reply.message()),
        }
    }
    Ok(names.join(" "))
}

#[test]
fn attributes_are_set_by_those_whom_neutron_allows() -> Result<()> {
    let lab = server().qos().up()?;
    let callers = [
        ("admin", acting_as(&lab, "staff", "admin")),
        ("service", acting_as(&lab, "nova", "service")),
        ("manager", acting_as(&lab, "red", "manager")),
        ("owner", acting_as(&lab, "red", "member")),
        ("reader", acting_as(&lab, "red", "reader")),
        ("guest", acting_as(&lab, "blue", "member")),
    ];
    let (owner, guest) = (&callers[3].1, &callers[5].1);
    let network = owner.create("networks", json!({}))?;
    // Addresses are drawn at random, and must miss those that are asked for below.
    owner.subnet(
        &network,
        "10.0.0.0/24",
        json!({"allocation_pools": [{"start": "10.0.0.10", "end": "10.0.0.199"}]}),
    )?;
    lab.api().update(&network, json!({"shared": true}))?;
    let (own_port, guests_port) = (owner.port(&network)?.path(), guest.port(&network)?.path());
    let (owners, members) = ("admin service manager owner", "admin manager owner guest");

    for (field, value, expected) in [
        ("name", json!("a"), members),
        ("shared", json!(false), members),
        ("shared", json!(true), "admin"),
        ("router:external", json!(true), "admin"),
        ("provider:network_type", json!("local"), "admin"),
    ] {
        assert_eq!(allowed(&callers, "POST", "networks", &json!({"network": {field: value}}))?, expected, "{field}");
    }
    for (field, value, expected) in [
        ("name", json!("a"), "admin service manager owner guest"),
        ("device_owner", json!("compute:nova"), "admin service manager owner guest"),
        ("device_owner", json!("network:dhcp"), owners),
        ("device_id", json!("reserved_dhcp_port"), owners),
        ("mac_address", json!("fa:16:3e:00:00:0#"), owners),
        ("fixed_ips", json!([{"ip_address": "10.0.0.20#"}]), owners),
        ("port_security_enabled", json!(false), owners),
        ("allowed_address_pairs", json!([{"ip_address": "10.0.0.9"}]), owners),
        ("binding:host_id", json!("node1"), "admin service"),
        ("binding:profile", json!({"a": 1}), "service"),
    ] {
        let port = json!({"port": {"network_id": network.id(), field: value}});
        assert_eq!(allowed(&callers, "POST", "ports", &port)?, expected, "{field}");
    }
    for (path, field, value, expected) in [
        (&own_port, "name", json!("a"), owners),
        (&own_port, "mac_address", json!("fa:16:3e:00:01:0#"), "admin service manager"),
        (&guests_port, "name", json!("a"), "admin service guest"),
        (&guests_port, "device_owner", json!("network:dhcp"), "admin service"),
        (&guests_port, "device_id", json!(format!("dhcp1-{}", network.id())), "admin service"),
        (&guests_port, "port_security_enabled", json!(true), "admin service"),
        (&guests_port, "allowed_address_pairs", json!([{"ip_address": "10.0.0.9"}]), "admin service"),
    ] {
        assert_eq!(allowed(&callers, "PUT", path, &json!({"port": {field: value}}))?, expected, "{field}");
    }
    let subnet = json!({"subnet": {"network_id": network.id(), "ip_version": 4, "cidr": "10.1.#.0/24"}});
    assert_eq!(allowed(&callers, "POST", "subnets", &subnet)?, "admin manager owner");
    assert_eq!(allowed(&callers, "POST", "qos/policies", &json!({"policy": {}}))?, "admin manager");
    assert_eq!(allowed(&callers, "GET", &own_port, &Value::Null)?, "admin service manager owner reader");
    Ok(())
}

#[test]
fn hidden_attributes_are_neither_shown_nor_filterable() -> Result<()> {
    let lab = server().up()?;
    let red = acting_as(&lab, "red", "member");
    let network = red.create("networks", json!({}))?;
    let port = lab.api().update(&red.port(&network)?, json!({"binding:host_id": "node9"}))?;
    for (path, key, attribute) in
        [(network.path(), "network", "provider:network_type"), (port.path(), "port", "binding:host_id")]
    {
        assert!(lab.api().get(&path)?[key].get(attribute).is_some());
        assert!(red.get(&path)?[key].get(attribute).is_none());
    }
    assert_eq!(red.list("ports?binding:host_id=node9")?.len(), red.list("ports?binding:host_id=node8")?.len());

    // What Nova asks during a migration that a user began.
    let on = |api: &Api, host: &str| api.list(&format!("ports?tenant_id=red&binding:host_id={host}"));
    let nova = red.with_header("X-Service-Roles", "service");
    assert_eq!((on(&nova, "node9")?.len(), on(&nova, "node8")?.len()), (1, 0));
    assert!(on(&nova, "node9")?[0].get("binding:host_id").is_none());
    assert_eq!(on(&red.with_header("X-Service-Roles", "member"), "node9")?.len(), 0);
    assert_eq!(on(&acting_as(&lab, "blue", "member").with_header("X-Service-Roles", "service"), "node9")?.len(), 0);
    Ok(())
}

#[test]
fn a_port_cannot_pose_as_an_interface_of_another_projects_router() -> Result<()> {
    let lab = server().set("DEFAULT", "service_plugins", "router").up()?;
    let (red, blue) = (acting_as(&lab, "red", "member"), acting_as(&lab, "blue", "member"));
    let router = red.create("routers", json!({}))?;
    let port = blue.port(&blue.create("networks", json!({}))?)?;
    blue.update(&port, json!({"device_id": router.id()}))?;
    assert_eq!(status(&blue, "PUT", &port.path(), json!({"port": {"device_owner": "network:router_interface"}}))?, 409);
    Ok(())
}

#[test]
fn an_instances_port_is_deleted_only_through_a_service() -> Result<()> {
    let lab = server().up()?;
    let red = acting_as(&lab, "red", "member");
    let port = red.port(&red.create("networks", json!({}))?)?;
    red.update(&port, json!({"device_owner": "compute:nova"}))?;
    assert_eq!(status(&red, "DELETE", &port.path(), Value::Null)?, 403);
    red.with_header("X-Service-Roles", "service").delete(&port)
}
