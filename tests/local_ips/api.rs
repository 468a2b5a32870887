//! What the server makes of local IPs, with no agent.

use isospin_lab::{Api, Lab, Resource, Result, Value, json, refused};

use crate::ISOSPIN;

fn server() -> Result<Lab> {
    Lab::api_only(ISOSPIN).set("DEFAULT", "service_plugins", "local_ip").up()
}

fn member(lab: &Lab, project: &str) -> Api {
    lab.api().with_header("X-Project-Id", project).with_header("X-Roles", "member,reader")
}

fn with(port: &Resource) -> Value {
    json!({"port_association": {"fixed_port_id": port.id()}})
}

#[test]
fn a_local_ip_keeps_its_address_and_an_association_goes_with_its_own() -> Result<()> {
    let lab = server()?;
    let api = &member(&lab, "red");
    let network = api.network("198.19.0.0/24")?;
    let two = json!([{"ip_address": "198.19.0.8"}, {"ip_address": "198.19.0.9"}]);
    let (port, double) = (api.port(&network)?, api.port_with(&network, json!({"fixed_ips": two}))?);
    for (fields, cause) in [
        (json!({}), "LocalIPPortOrNetworkRequired"),
        (json!({"local_port_id": double.id()}), "LocalIPNoRequestedIP"),
        (json!({"local_port_id": port.id(), "local_ip_address": "198.19.0.8"}), "LocalIPRequestedIPNotFound"),
        (json!({"network_id": api.create("networks", json!({}))?.id()}), "no IPv4 subnet"),
    ] {
        refused(api, "POST local_ips", json!({"local_ip": fields}), 400, cause);
    }

    let local_ip = api.create("local_ips", json!({"network_id": network.id(), "local_ip_address": "198.19.0.99"}))?;
    let holder = api.find("ports", local_ip.text("local_port_id"))?;
    assert_eq!((holder.text("device_owner"), holder.text("device_id")), ("network:local_ip", local_ip.id()));
    refused(api, &format!("DELETE {}", holder.path()), Value::Null, 409, "ServicePortInUse");
    refused(api, &format!("PUT {}", holder.path()), json!({"port": {"fixed_ips": []}}), 409, "ServicePortInUse");

    let path = format!("{}/port_associations", local_ip.path());
    api.post(&path, with(&port))?;
    api.post(&path, json!({"port_association": {"fixed_port_id": double.id(), "fixed_ip": "198.19.0.9"}}))?;
    refused(api, &format!("POST {path}"), with(&port), 409, "already associated");
    refused(api, &format!("POST {path}"), with(&holder), 400, "belongs to network:local_ip");
    refused(api, &format!("DELETE {}", local_ip.path()), Value::Null, 409, "LocalIPInUse");
    let first = api.get(&format!("{path}?limit=1&sort_key=fixed_ip&sort_dir=desc"))?;
    assert_eq!(first["port_associations"].as_array().unwrap().len(), 1);
    let next = first["port_associations_links"][0]["href"].as_str().unwrap().split_once("/v2.0/").unwrap().1;
    let second = api.get(next)?;
    assert_ne!(first["port_associations"], second["port_associations"]);
    assert_eq!(second["port_associations"].as_array().unwrap().len(), 1);

    api.delete(&port)?;
    api.update(&double, json!({"fixed_ips": [two[0]]}))?;
    assert_eq!(api.get(&path)?["port_associations"], json!([]));
    api.delete(&local_ip)?;
    refused(api, &format!("GET {}", holder.path()), Value::Null, 404, "PortNotFound");
    Ok(())
}

#[test]
fn nobody_diverts_an_address_of_their_choice_on_another_projects_network() -> Result<()> {
    let lab = server()?;
    let (admin, red) = (lab.api(), &member(&lab, "red"));
    let shared = admin.network_with("198.19.0.0/24", json!({"shared": true}))?;
    let gateway = json!({"local_ip": {"network_id": shared.id(), "local_ip_address": "198.19.0.1"}});
    refused(red, "POST local_ips", gateway, 403, "create_port:fixed_ips");

    let (own, port) = (red.network("192.0.2.0/24")?, red.port(&shared)?);
    let path_for = |network: &Resource| {
        anyhow::Ok(format!(
            "{}/port_associations",
            red.create("local_ips", json!({"network_id": network.id()}))?.path()
        ))
    };
    let (foreign, allocated) = (path_for(&own)?, path_for(&shared)?);
    refused(red, &format!("POST {foreign}"), with(&port), 403, "other_network");
    red.post(&allocated, with(&port))?;
    red.post(&allocated, with(&red.port(&own)?))?;

    admin.update(&port, json!({"binding:host_id": "node1"}))?;
    let host =
        |api: &Api| anyhow::Ok(api.get(&format!("{allocated}/{}", port.id()))?["port_association"]["host"].clone());
    assert_eq!((host(admin)?, host(red)?), (json!("node1"), json!("")));
    Ok(())
}

#[test]
fn a_networks_owner_cannot_name_another_projects_port() -> Result<()> {
    let lab = server()?;
    let (red, blue) = (&member(&lab, "red"), member(&lab, "blue"));
    let network = red.network("198.19.0.0/24")?;
    let share = json!({"object_type": "network", "object_id": network.id(), "action": "access_as_shared", "target_tenant": "blue"});
    red.create("rbac-policies", share)?;
    let port = blue.port(&network)?;
    refused(red, "POST local_ips", json!({"local_ip": {"local_port_id": port.id()}}), 403, "update_port");
    let local_ip = red.create("local_ips", json!({"network_id": network.id()}))?;
    refused(red, &format!("POST {}/port_associations", local_ip.path()), with(&port), 403, "update_port");
    Ok(())
}
