//! What the server makes of labels and their rules, with no agent.

use isospin_lab::{Api, Builder, Lab, Result, Value, json, refused};

use crate::{
    ISOSPIN,
    scene::{LABELS, RULES},
};

fn server() -> Builder {
    Lab::api_only(ISOSPIN).set("DEFAULT", "service_plugins", "router,metering,qos")
}

fn caller(api: &Api, project: &str, role: &str) -> Api {
    api.with_header("X-Project-Id", project).with_header("X-Roles", role)
}

#[test]
fn a_rule_needs_prefixes_that_can_match_and_goes_with_its_label() -> Result<()> {
    let lab = server().up()?;
    let (api, label) = (lab.api(), lab.api().create(LABELS, json!({"name": "web"}))?);
    let rule = |mut fields: Value| {
        (fields["metering_label_id"], fields["direction"]) = (label.id().into(), "egress".into());
        fields
    };
    let made = api.create(RULES, rule(json!({"remote_ip_prefix": "198.19.0.0/24"})))?;
    assert_eq!((&made["excluded"], &made["source_ip_prefix"]), (&json!(false), &Value::Null));
    api.create(RULES, rule(json!({"remote_ip_prefix": "198.19.0.5", "excluded": true})))?;
    for (fields, status, cause) in [
        (json!({}), 400, "needs source_ip_prefix"),
        (json!({"source_ip_prefix": "anywhere"}), 400, "not a valid CIDR"),
        (json!({"remote_ip_prefix": "10.0.0.0/8", "source_ip_prefix": "10.0.0.0/8"}), 400, "excludes"),
        (json!({"source_ip_prefix": "10.0.0.0/8", "destination_ip_prefix": "::/0"}), 400, "IP versions"),
        (json!({"remote_ip_prefix": "198.19.0.0/16"}), 409, made.id()),
    ] {
        refused(api, &format!("POST {RULES}"), json!({"metering_label_rule": rule(fields)}), status, cause);
    }
    refused(api, &format!("PUT {}", label.path()), json!({"metering_label": {"name": "other"}}), 400, "read-only");
    assert_eq!(api.list(&format!("{RULES}?metering_label_id={}&excluded=false", label.id()))?, [made]);
    api.delete(&label)?;
    assert_eq!(api.list(RULES)?, []);
    Ok(())
}

#[test]
fn a_manager_makes_labels_within_a_quota_and_only_an_admin_shares_one() -> Result<()> {
    let lab = server().set("quotas", "quota_metering_label", "2").up()?;
    let [manager, member, reader] = ["manager", "member", "reader"].map(|role| caller(lab.api(), "red", role));
    let post = format!("POST {LABELS}");
    refused(&member, &post, json!({"metering_label": {}}), 403, "create_metering_label");
    refused(&manager, &post, json!({"metering_label": {"shared": true}}), 403, "create_metering_label:shared");
    let own = manager.create(LABELS, json!({}))?;
    let shared = lab.api().create(LABELS, json!({"shared": true, "project_id": "red"}))?;
    refused(&manager, &post, json!({"metering_label": {}}), 409, "metering_label");
    let rule = json!({"metering_label_id": shared.id(), "direction": "egress", "source_ip_prefix": "0.0.0.0/0"});
    let made = lab.api().create(RULES, rule.clone())?;
    refused(&manager, &format!("POST {RULES}"), json!({"metering_label_rule": rule}), 404, "MeteringLabelNotFound");
    for path in [made.path(), shared.path()] {
        refused(&manager, &format!("DELETE {path}"), Value::Null, 404, "NotFound");
    }
    assert_eq!(lab.api().list(&format!("{LABELS}?shared=true"))?, [shared]);
    refused(&member, &format!("DELETE {}", own.path()), Value::Null, 403, "delete_metering_label");
    assert_eq!(reader.list(LABELS)?, [own]);
    Ok(())
}

#[test]
fn without_the_plugin_there_is_no_path_and_no_agent() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).up()?;
    for path in [LABELS, "extensions/metering"] {
        assert_eq!(lab.api().request("GET", path, Value::Null)?.status, 404);
    }
    assert!(lab.node(1).tree()?.iter().all(|actor| !actor.path.contains("metering")));
    Ok(())
}
