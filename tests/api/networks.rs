//! Provider, shared and external networks, segments, and QoS.

use isospin_lab::{Result, Value, json};

use crate::{delete, member_of, put, refused, server};

#[test]
fn networks_hold_their_segments() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let vlan = json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1", "provider:segmentation_id": 7});
    let network = api.create("networks", json!({"segments": [vlan, {"provider:network_type": "vxlan"}]}))?;
    assert_eq!((&network["segments"][0], &network["mtu"]), (&vlan, &json!(1450)));
    assert_eq!(api.list("networks?provider:segmentation_id=7")?, std::slice::from_ref(&network));
    refused(api, "POST networks", json!({"network": vlan}), 409, "VlanIdInUse");
    refused(api, &put(&network), json!({"network": {"mtu": 1451}}), 400, "maximum is 1450");
    refused(api, &put(&network), json!({"network": {"provider:network_type": "gre"}}), 400, "cannot be changed");

    api.delete(&api.list("segments?network_type=vlan")?[0])?;
    assert_eq!(api.show(&network)?["provider:network_type"], "vxlan");
    api.create("networks", vlan)?;
    let flat = json!({"network_id": network.id(), "network_type": "flat", "physical_network": "physnet1", "name": "f"});
    assert_eq!(api.create("segments", flat)?["name"], "f");
    assert_eq!(api.show(&network)?["segments"][1]["provider:network_type"], "flat");

    api.subnet(&network, "2001:db8::/64", json!({}))?;
    refused(api, &put(&network), json!({"network": {"mtu": 1279}}), 409, "minimum of 1280");
    api.delete(&network)?;
    assert_eq!(api.list("segments")?.len(), 1);
    Ok(())
}

#[test]
fn shared_and_external_networks_are_seen_by_all() -> Result<()> {
    let lab = server().up()?;
    let (admin, guest) = (lab.api(), member_of(&lab, "guest"));
    admin.network("10.0.0.0/24")?;
    let shared = admin.network_with("10.1.0.0/24", json!({"shared": true}))?;
    let external = admin.network_with("10.2.0.0/24", json!({"router:external": true}))?;
    assert_eq!([guest.list("networks")?.len(), guest.list("subnets")?.len()], [2, 2]);
    assert!(guest.show(&shared)?.get("provider:segmentation_id").is_none());

    refused(&guest, "POST ports", json!({"port": {"network_id": external.id()}}), 403, "create_port");
    let port = guest.port(&shared)?;
    refused(admin, &put(&shared), json!({"network": {"shared": false}}), 409, "InvalidSharedSetting");
    guest.delete(&port)?;
    admin.update(&shared, json!({"shared": false}))?;
    refused(&guest, &format!("GET {}", shared.path()), Value::Null, 404, "NetworkNotFound");
    Ok(())
}

#[test]
fn minimum_packet_rates_are_by_direction_or_for_both_together() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let rules = format!("{}/minimum_packet_rate_rules", api.create("qos/policies", json!({}))?.path());
    let rule = |direction: &str| json!({"minimum_packet_rate_rule": {"min_kpps": 9, "direction": direction}});
    let first = api.create(&rules, json!({"min_kpps": 5}))?;
    assert_eq!(*first, json!({"id": first.id(), "min_kpps": 5, "direction": "egress"}));
    refused(api, &format!("POST {rules}"), rule("egress"), 409, "QoSRulesConflict");
    refused(api, &format!("POST {rules}"), rule("any"), 409, "QoSRuleParameterConflict");
    api.update(&first, json!({"direction": "any"}))?;
    refused(api, &format!("POST {rules}"), rule("ingress"), 409, "QoSRuleParameterConflict");
    api.update(&first, json!({"direction": "egress"}))?;
    api.post(&rules, rule("ingress"))?;
    assert_eq!(api.list(&rules)?.len(), 2);
    Ok(())
}

#[test]
fn qos_policies_hold_consistent_rules() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let policy = api.create("qos/policies", json!({"name": "gold", "is_default": true}))?;
    let rules = |kind: &str| format!("{}/{kind}_rules", policy.path());
    let limit = api.create(&rules("bandwidth_limit"), json!({"max_kbps": 1000}))?;
    assert_eq!(*limit, json!({"id": limit.id(), "max_kbps": 1000, "max_burst_kbps": 0, "direction": "egress"}));
    api.create(&rules("bandwidth_limit"), json!({"max_kbps": 5, "direction": "ingress"}))?;
    api.create(&rules("packet_rate_limit"), json!({"max_kpps": 5}))?;
    for (kind, fields, status, cause) in [
        ("bandwidth_limit", json!({"max_kbps": 9}), 409, "QoSRulesConflict"),
        ("minimum_bandwidth", json!({"min_kbps": 1001}), 409, "QoSRuleParameterConflict"),
        ("dscp_marking", json!({"dscp_mark": 7}), 400, "dscp_mark"),
        ("minimum_bandwidth", json!({"min_kbps": 6, "direction": "ingress"}), 409, "QoSRuleParameterConflict"),
        ("minimum_bandwidth", json!({"min_kbps": 1, "direction": "any"}), 400, "direction"),
        ("minimum_latency", json!({}), 404, "HTTPNotFound"),
    ] {
        refused(api, &format!("POST {}", rules(kind)), json!({format!("{kind}_rule"): fields}), status, cause);
    }
    let alias = format!("qos/alias-bandwidth-limit-rules/{}", limit.id());
    api.put(&alias, json!({"alias_bandwidth_limit_rule": {"max_burst_kbps": 80}}))?;
    assert_eq!(api.list(&format!("{}?direction=egress", rules("bandwidth_limit")))?[0]["max_burst_kbps"], 80);
    refused(&member_of(&lab, "other"), &format!("GET {alias}"), Value::Null, 404, "NotFound");
    api.delete(&limit)?;
    let shown = api.show(&policy)?;
    assert_eq!((shown["rules"].as_array().unwrap().len(), &shown["revision_number"]), (2, &json!(6)));

    let network = api.create("networks", json!({}))?;
    assert_eq!(api.port(&network)?["qos_network_policy_id"], policy.id(), "new networks get the default policy");
    refused(api, "POST qos/policies", json!({"policy": {"is_default": true}}), 409, "DefaultAlreadyExists");
    refused(api, &delete(&policy), Value::Null, 409, "QosPolicyInUse");
    api.update(&network, json!({"qos_policy_id": null}))?;
    api.delete(&policy)
}
