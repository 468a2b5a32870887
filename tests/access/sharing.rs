//! RBAC policies.

use isospin_lab::{Api, Resource, Result, Value, json};

use crate::{acting_as, server, status};

fn policy(object_type: &str, object: &Resource, target: &str) -> Value {
    let action = "access_as_shared";
    let body = json!({"object_type": object_type, "object_id": object.id(), "action": action, "target_tenant": target});
    json!({"rbac_policy": body})
}

/// Returns the policy's path.
fn share(api: &Api, object_type: &str, object: &Resource, target: &str) -> Result<String> {
    let created = api.post("rbac-policies", policy(object_type, object, target))?;
    Ok(format!("rbac-policies/{}", created["rbac_policy"]["id"].as_str().unwrap_or_default()))
}

#[test]
fn each_kind_is_shared_with_one_project_and_kept_while_in_use() -> Result<()> {
    let lab = server().qos().up()?;
    let (red, blue) = (acting_as(&lab, "red", "manager"), acting_as(&lab, "blue", "member"));
    let green = acting_as(&lab, "green", "member");
    let (network, group) = (blue.create("networks", json!({}))?, blue.create("security-groups", json!({}))?);
    let (network, group) = (network.id(), group.id());
    // What is shared, and what then depends on it; IT stands for the shared object's id.
    let kinds = [
        ("network", "networks", json!({}), "ports", json!({"network_id": "IT"})),
        (
            "security_group",
            "security-groups",
            json!({}),
            "ports",
            json!({"network_id": network, "security_groups": ["IT"]}),
        ),
        ("qos_policy", "qos/policies", json!({}), "networks", json!({"qos_policy_id": "IT"})),
        (
            "address_group",
            "address-groups",
            json!({}),
            "security-group-rules",
            json!({"security_group_id": group, "direction": "ingress", "remote_address_group_id": "IT"}),
        ),
        (
            "address_scope",
            "address-scopes",
            json!({"ip_version": 4}),
            "subnetpools",
            json!({"name": "p", "prefixes": ["10.1.0.0/16"], "address_scope_id": "IT"}),
        ),
        (
            "subnetpool",
            "subnetpools",
            json!({"name": "p", "prefixes": ["10.2.0.0/16"]}),
            "subnets",
            json!({"network_id": network, "ip_version": 4, "prefixlen": 24, "subnetpool_id": "IT"}),
        ),
    ];
    for (kind, collection, fields, user_collection, user_fields) in kinds {
        let object = red.create(collection, fields)?;
        let user_fields: Value = serde_json::from_str(&user_fields.to_string().replace("IT", object.id()))?;
        assert!(blue.create(user_collection, user_fields.clone()).is_err(), "{kind} is usable before it is shared");

        let grant = share(&red, kind, &object, "blue")?;
        blue.show(&object)?;
        let user = blue.create(user_collection, user_fields)?;
        assert_eq!(status(&green, "GET", &object.path(), Value::Null)?, 404, "{kind}");
        assert_eq!(status(&blue, "DELETE", &object.path(), Value::Null)?, 403, "{kind}");
        assert_eq!(status(&blue, "POST", "rbac-policies", policy(kind, &object, "green"))?, 400, "{kind}");
        assert_eq!(status(&red, "DELETE", &grant, Value::Null)?, 409, "{kind}");
        assert_eq!(status(&red, "PUT", &grant, json!({"rbac_policy": {"target_tenant": "green"}}))?, 409, "{kind}");

        blue.delete(&user)?;
        assert_eq!(status(&red, "DELETE", &grant, Value::Null)?, 204, "{kind}");
        assert_eq!(status(&blue, "GET", &object.path(), Value::Null)?, 404, "{kind}");
    }
    Ok(())
}

#[test]
fn sharing_with_everyone_is_for_admins_and_is_the_shared_flag() -> Result<()> {
    let lab = server().set("quotas", "quota_rbac_policy", "2").up()?;
    let (admin, red, blue) = (lab.api(), acting_as(&lab, "red", "member"), acting_as(&lab, "blue", "member"));
    let network = red.network("10.0.0.0/24")?;
    let to_blue = share(&red, "network", &network, "blue")?;
    assert_eq!(blue.list("subnets")?.len(), 1);
    assert_eq!(status(&red, "POST", "rbac-policies", policy("network", &network, "blue"))?, 409);
    assert_eq!(status(&red, "POST", "rbac-policies", policy("network", &network, "*"))?, 403);
    assert_eq!(status(&red, "PUT", &to_blue, json!({"rbac_policy": {"target_tenant": "*"}}))?, 403);
    assert_eq!(status(&blue, "GET", &to_blue, Value::Null)?, 404);

    blue.port(&network)?;
    admin.update(&network, json!({"shared": true}))?;
    let listed = admin.get("rbac-policies?target_tenant=*&object_type=network")?;
    assert_eq!(listed["rbac_policies"][0]["object_id"], network.id());
    let third = red.request("POST", "rbac-policies", policy("network", &network, "green"))?;
    assert_eq!(third.message(), "Quota exceeded for resources: ['rbac_policy'].");

    assert_eq!(status(&red, "DELETE", &to_blue, Value::Null)?, 204, "blue's port rests on the other grant");
    assert_eq!(status(admin, "PUT", &network.path(), json!({"network": {"shared": false}}))?, 409);
    Ok(())
}
