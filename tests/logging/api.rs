//! What the server makes of logs, with no agent.

use isospin_lab::{Api, Builder, Lab, Result, Value, eventually, json, refused};

use crate::{ISOSPIN, scene::LOGS};

const POST: &str = "POST log/logs";

fn server() -> Builder {
    Lab::api_only(ISOSPIN).set("DEFAULT", "service_plugins", "qos,log")
}

fn manager(lab: &Lab, project: &str) -> Api {
    lab.api().with_header("X-Project-Id", project).with_header("X-Roles", "manager,member,reader")
}

fn log(mut fields: Value) -> Value {
    fields["resource_type"] = "security_group".into();
    fields
}

#[test]
fn a_log_needs_a_filtered_port_in_its_group_and_goes_with_either() -> Result<()> {
    let lab = server().up()?;
    let api = &manager(&lab, "red");
    let (network, group) = (api.network("198.19.0.0/24")?, api.create("security-groups", json!({}))?);
    let (member, outsider) = (api.port_with(&network, json!({"security_groups": [group.id()]}))?, api.port(&network)?);
    let direct = api.port_with(&network, json!({"binding:vnic_type": "direct"}))?;
    let trusted = api.port_with(&network, json!({"device_owner": "network:other"}))?;
    for (fields, status, cause) in [
        (json!({}), 400, "resource_type"),
        (json!({"resource_type": "snat"}), 400, "InvalidLogResourceType"),
        (log(json!({"event": "REJECT"})), 400, "ACCEPT, DROP, ALL"),
        (log(json!({"resource_id": member.id()})), 404, "\"ResourceNotFound"),
        (log(json!({"target_id": group.id()})), 404, "TargetResourceNotFound"),
        (log(json!({"target_id": outsider.id(), "resource_id": group.id()})), 400, "is not in security group"),
        (log(json!({"target_id": direct.id()})), 409, "LoggingTypeNotSupported"),
        (log(json!({"target_id": trusted.id()})), 409, "LoggingTypeNotSupported"),
    ] {
        refused(api, POST, json!({"log": fields}), status, cause);
    }

    let of_project = api.create(LOGS, log(json!({})))?;
    assert_eq!((&of_project["event"], &of_project["enabled"]), (&json!("ALL"), &json!(true)));
    refused(api, &format!("PUT {}", of_project.path()), json!({"log": {"event": "DROP"}}), 400, "read-only");
    let of_group = api.create(LOGS, log(json!({"resource_id": group.id(), "enabled": false})))?;
    api.create(LOGS, log(json!({"resource_id": group.id(), "target_id": member.id()})))?;
    api.delete(&member)?;
    assert_eq!(api.list(&format!("{LOGS}?resource_id={}", group.id()))?, [of_group]);
    api.delete(&group)?;
    assert_eq!(api.list(LOGS)?, [of_project]);
    Ok(())
}

#[test]
fn a_log_belongs_to_the_project_whose_traffic_it_sees() -> Result<()> {
    let lab = server().set("quotas", "quota_log", "2").up()?;
    let (admin, red, blue) = (lab.api(), &manager(&lab, "red"), &manager(&lab, "blue"));
    let (network, group) = (red.network("198.19.0.0/24")?, red.create("security-groups", json!({}))?);
    let share = |kind: &str, id: &str| {
        let grant =
            json!({"object_type": kind, "object_id": id, "action": "access_as_shared", "target_tenant": "blue"});
        red.create("rbac-policies", grant)
    };
    share("network", network.id())?;
    let blues_port = blue.port(&network)?;
    let (of_port, of_group) = (log(json!({"target_id": blues_port.id()})), log(json!({"resource_id": group.id()})));

    red.show(&blues_port)?;
    refused(red, POST, json!({"log": of_port}), 400, "does not belong to project red");
    refused(blue, POST, json!({"log": of_group}), 404, "ResourceNotFound");
    refused(
        admin,
        POST,
        json!({"log": log(json!({"resource_id": group.id(), "project_id": "blue"}))}),
        400,
        "does not own",
    );
    share("security_group", group.id())?;
    assert_eq!(blue.create(LOGS, of_group.clone())?["project_id"], "blue");
    assert_eq!(admin.create(LOGS, of_port)?["project_id"], "blue");
    refused(blue, POST, json!({"log": log(json!({}))}), 409, "['log']");
    let reds = admin.create(LOGS, of_group)?;
    assert_eq!(red.list(LOGS)?, [reds]);

    let member = admin.with_header("X-Project-Id", "red").with_header("X-Roles", "member,reader");
    refused(&member, POST, json!({"log": log(json!({}))}), 403, "create_log");
    refused(&member, "GET log/loggable-resources", Value::Null, 403, "get_loggable_resource");
    assert_eq!(member.list(LOGS)?, []);
    assert_eq!(red.get("log/loggable-resources")?, json!({"loggable_resources": [{"type": "security_group"}]}));
    Ok(())
}

#[test]
fn without_the_plugin_there_is_no_path_and_an_agent_has_no_logs() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).set("agent", "extensions", "log").up()?;
    for path in [LOGS, "extensions/logging"] {
        assert_eq!(lab.api().request("GET", path, Value::Null)?.status, 404);
    }
    lab.node(1).install_switch()?;
    eventually("the agent's answer", || Ok(lab.node(1).actor("/ovs/rpc/logs")?.note.as_deref() == Some("0 enabled")))
}
