use isospin_model::{NetworkType, Segment};
use serde_json::{Value, json, value::to_raw_value};

use super::*;

/// Reads an object that Neutron 29 pushed, after `edit` has had its fields.
fn recorded<T: Object>(name: &str, edit: impl FnOnce(&mut Value)) -> T {
    let mut objects = include_str!("neutron-29.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut object = objects.find(|object| object["versioned_object.name"] == name).unwrap();
    edit(&mut object["versioned_object.data"]);
    T::read(&to_raw_value(&object).unwrap()).unwrap()
}

fn child(data: Value) -> Value {
    json!({"versioned_object.data": data})
}

fn vxlan(vni: u32) -> Segment {
    Segment::new(NetworkType::Vxlan, None, Some(vni)).unwrap()
}

#[test]
fn a_recorded_port_reads() {
    let port: Port = recorded("Port", |_| ());
    let addresses = Vec::from_iter(port.addresses().iter().map(|address| address.ip.to_string()));
    assert_eq!(
        addresses,
        ["198.19.0.11/32", "198.19.0.158/32", "2001:db8:1:0:f816:3eff:fe52:a273/128", "198.19.0.250/32"]
    );
    assert_eq!((port.revision, port.port_security, port.security_groups.len()), (12, true, 1));
    assert_eq!(port.placement("node2", None), Placement::Here(vxlan(321)));
    assert_eq!(port.placement("node1", None), Placement::Elsewhere("node2".into()));
}

#[test]
fn a_renumbered_segment_comes_from_the_network() {
    let port: Port = recorded("Port", |_| ());
    let mut network: Network = recorded("Network", |_| ());
    assert_eq!(Vec::from_iter(network.segments.values().map(Segment::to_string)), ["vlan 193 on physnet1"]);
    network.segments.insert(port.bindings[0].segment.as_ref().unwrap().0, vxlan(7));
    assert_eq!(port.placement("node2", Some(&network)), Placement::Here(vxlan(7)));
}

#[test]
fn a_migration_is_seen_from_both_ends() {
    let migrating = |port: &mut Value| {
        port["bindings"][0]["versioned_object.data"]["profile"] = json!(r#"{"migrating_to": "node1"}"#);
    };
    let port: Port = recorded("Port", migrating);
    assert_eq!(port.placement("node2", None), Placement::Leaving(vxlan(321)));
    assert_eq!(port.placement("node1", None), Placement::Arriving(vxlan(321)));

    let inactive = |port: &mut Value| {
        port["bindings"].as_array_mut().unwrap().push(child(json!({"host": "node1", "status": "INACTIVE"})));
    };
    assert_eq!(recorded::<Port>("Port", inactive).placement("node1", None), Placement::Elsewhere("node2".into()));

    let port: Port = recorded("Port", |port| {
        inactive(port);
        for (level, vni) in [(1, 9), (0, 8)] {
            let segment = child(json!({"id": Uuid::new_v4(), "network_type": "vxlan", "segmentation_id": vni}));
            let level = child(json!({"host": "node1", "level": level, "segment": segment}));
            port["binding_levels"].as_array_mut().unwrap().push(level);
        }
    });
    assert_eq!(port.placement("node1", None), Placement::Arriving(vxlan(9)));
    assert_eq!(port.placement("node2", None), Placement::Here(vxlan(321)));

    let mut being_rebound = port;
    being_rebound.bindings[0].segment = None;
    assert_eq!(being_rebound.placement("node2", None), Placement::Here(vxlan(9)));
    being_rebound.bindings[0].migrating_to = Some("node1".into());
    assert_eq!(being_rebound.placement("node2", None), Placement::Leaving(vxlan(9)));
}

#[test]
fn a_broken_rule_allows_nothing() {
    let traffic = recorded::<Rule>("SecurityGroupRule", |_| ()).traffic.unwrap();
    assert_eq!((traffic.port_range_min, traffic.port_range_max), (Some(20), Some(25)));
    assert_eq!(traffic.remote, Remote::AddressGroup(recorded::<AddressGroup>("AddressGroup", |_| ()).id));

    let broken: Rule = recorded("SecurityGroupRule", |rule| {
        (rule["remote_address_group_id"], rule["remote_ip_prefix"]) = (Value::Null, json!("10.0.0.0/33"));
    });
    assert_eq!(broken.traffic.unwrap_err(), "\"10.0.0.0/33\" is not an IP prefix");
    assert!(recorded::<Rule>("SecurityGroupRule", |rule| rule["port_range_max"] = json!(70000)).traffic.is_err());
}

#[test]
fn a_recorded_policy_reads_and_skips_what_a_host_cannot_enforce() {
    let policy: QosPolicy = recorded("QosPolicy", |policy| {
        let other = json!({"versioned_object.name": "QosMinimumPacketRateRule", "versioned_object.data": {}});
        policy["rules"].as_array_mut().unwrap().push(other);
    });
    let limit = QosRule::BandwidthLimit { direction: Direction::Egress, max_kbps: 10000, max_burst_kbps: 1000 };
    assert_eq!(policy.rules, [limit, QosRule::DscpMarking { dscp_mark: 26 }]);
}
