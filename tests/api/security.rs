//! Security groups, address groups, port security and allowed address pairs.

use isospin_lab::{Result, Value, json};

use crate::{body, delete, member_of, put, refused, server};

#[test]
fn rules_are_checked_and_follow_their_groups() -> Result<()> {
    let lab = server().up()?;
    let api = &member_of(&lab, "p");
    let default = api.list("security-groups")?.remove(0);
    assert_eq!((default.text("name"), default["security_group_rules"].as_array().unwrap().len()), ("default", 4));
    refused(api, &delete(&default), Value::Null, 409, "CannotRemoveDefault");
    refused(api, "POST security-groups", json!({"security_group": {"name": "Default"}}), 409, "already exists");

    let (web, remote) = (api.create("security-groups", json!({}))?, api.create("security-groups", json!({}))?);
    let base = json!({"security_group_id": web.id(), "direction": "ingress"});
    let rule = |fields| body("security_group_rule", base.clone(), fields);
    api.post("security-group-rules", rule(json!({"protocol": "TCP", "remote_group_id": remote.id()})))?;
    let foreign = member_of(&lab, "other").create("security-groups", json!({}))?;
    for (fields, status, cause) in [
        (
            json!({"protocol": 6, "port_range_min": 1, "port_range_max": 65535, "remote_group_id": remote.id()}),
            409,
            "RuleExists",
        ),
        (json!({"direction": "egress", "remote_ip_prefix": "0.0.0.0/0"}), 409, "RuleExists"),
        (json!({"protocol": "smtp"}), 400, "smtp"),
        (json!({"port_range_min": 22, "port_range_max": 22}), 400, "specify protocol"),
        (json!({"protocol": "udp", "port_range_min": 9, "port_range_max": 8}), 400, "InvalidPortRange"),
        (json!({"protocol": "gre", "port_range_min": 1, "port_range_max": 1}), 400, "InvalidProtocolForPort"),
        (json!({"protocol": "icmp", "port_range_min": 256}), 400, "ICMP type"),
        (json!({"protocol": "icmp", "port_range_max": 0}), 400, "MissingIcmpType"),
        (json!({"protocol": "ipv6-icmp"}), 400, "ethertype"),
        (json!({"remote_ip_prefix": "::/0"}), 400, "ethertype"),
        (json!({"remote_ip_prefix": "10.0.0.0/33"}), 400, "not a valid CIDR"),
        (json!({"remote_ip_prefix": "10.0.0.0/8", "remote_group_id": web.id()}), 400, "Only one of"),
        (json!({"remote_group_id": foreign.id()}), 404, "SecurityGroupNotFound"),
        (json!({"security_group_id": foreign.id()}), 404, "SecurityGroupNotFound"),
    ] {
        refused(api, "POST security-group-rules", rule(fields), status, cause);
    }
    api.delete(&remote)?;
    let shown = api.show(&web)?;
    assert_eq!((&shown["security_group_rules"], &shown["revision_number"]), (&web["security_group_rules"], &json!(3)));

    let admins = api.create("address-groups", json!({"addresses": ["192.0.2.9/24"]}))?;
    let added = api.put(&format!("{}/add_addresses", admins.path()), json!({"addresses": ["2001:db8::1"]}))?;
    assert_eq!(added["address_group"]["addresses"], json!(["192.0.2.0/24", "2001:db8::1/128"]));
    refused(
        api,
        &format!("{}/remove_addresses", put(&admins)),
        json!({"addresses": ["10.0.0.0/8"]}),
        404,
        "10.0.0.0/8",
    );
    api.post("security-group-rules", rule(json!({"remote_address_group_id": admins.id()})))?;
    refused(api, &delete(&admins), Value::Null, 409, "AddressGroupInUse");
    api.delete(&web)?;
    api.delete(&admins)
}

#[test]
fn port_security_groups_and_pairs_agree() -> Result<()> {
    let lab = server().up()?;
    let api = &member_of(&lab, "p");
    let network = api.network("10.0.0.0/24")?;
    let port = api.port_with(&network, json!({"allowed_address_pairs": [{"ip_address": "10.0.0.9"}]}))?;
    let default = api.list("security-groups?name=default")?.remove(0);
    assert_eq!(port["security_groups"], json!([default.id()]));
    assert_eq!(port["allowed_address_pairs"], json!([{"ip_address": "10.0.0.9", "mac_address": port.mac()}]));

    let stateless = api.create("security-groups", json!({"stateful": false}))?;
    let pairs = |count: u8| (0..count).map(|n| json!({"ip_address": format!("10.1.0.{n}")})).collect::<Vec<_>>();
    for (fields, status, cause) in [
        (json!({"port_security_enabled": false, "security_groups": []}), 409, "AddressPairAndPortSecurityRequired"),
        (json!({"port_security_enabled": false, "allowed_address_pairs": []}), 409, "PortHasSecurityGroup"),
        (json!({"security_groups": [default.id(), stateless.id()]}), 409, "stateful and stateless"),
        (json!({"allowed_address_pairs": [{"ip_address": "224.0.0.5"}]}), 400, "multicast"),
        (json!({"allowed_address_pairs": pairs(11)}), 400, "maximum 10"),
    ] {
        refused(api, &put(&port), json!({"port": fields}), status, cause);
    }
    refused(api, &put(&default), json!({"security_group": {"stateful": false}}), 409, "SecurityGroupInUse");
    api.update(&port, json!({"port_security_enabled": false, "security_groups": null, "allowed_address_pairs": null}))?;
    refused(
        api,
        &put(&port),
        json!({"port": {"security_groups": [default.id()]}}),
        400,
        "Port security must be enabled",
    );

    api.update(&network, json!({"port_security_enabled": false}))?;
    let open = api.port(&network)?;
    assert_eq!((&open["port_security_enabled"], &open["security_groups"]), (&json!(false), &json!([])));
    Ok(())
}

#[test]
fn f21_f22_a_guest_of_a_shared_network_cannot_loosen_its_filters() -> Result<()> {
    let lab = server().up()?;
    let guest = member_of(&lab, "guest");
    let network = lab.api().network_with("10.0.0.0/24", json!({"shared": true}))?;
    let port = guest.port(&network)?;
    for fields in [
        json!({"device_owner": "network:dhcp"}),
        json!({"port_security_enabled": false, "security_groups": []}),
        json!({"allowed_address_pairs": [{"ip_address": "0.0.0.0/0"}]}),
        json!({"mac_address": "fa:16:3e:00:00:01"}),
        json!({"fixed_ips": [{"ip_address": "10.0.0.1"}]}),
    ] {
        refused(&guest, &put(&port), json!({"port": fields}), 403, "update_port:");
        refused(&guest, "POST ports", body("port", json!({"network_id": network.id()}), fields), 403, "create_port:");
    }
    assert_eq!(guest.list("ports")?, std::slice::from_ref(&port));
    let attached = guest.update(&port, json!({"device_owner": "compute:nova"}))?;
    assert_eq!(
        (&attached["port_security_enabled"], &attached["security_groups"]),
        (&json!(true), &port["security_groups"])
    );
    Ok(())
}
