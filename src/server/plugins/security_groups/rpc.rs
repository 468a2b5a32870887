//! Security groups for agents that have no cache of versioned objects.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use isospin_model::Mac;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    api::Result,
    msgs::{
        Version,
        l2::{SecurityGroupInfoForDevices, SecurityGroupRulesForDevices},
    },
    server::{
        framework::{
            Context,
            rest::{Object, object},
            rpc::{Topic, view},
        },
        plugins::ml2::port_id,
        records::{AddressGroup, Direction, Ethertype, Port, SecurityGroup, SecurityGroupRule},
    },
};

/// An address that a rule's remote group stands for, with the MAC that an address pair gave it.
type Member = (IpNet, String, Option<Mac>);

pub(super) fn add_methods(topic: Topic) -> Topic {
    topic.read(security_group_info_for_devices).read(security_group_rules_for_devices)
}

fn security_group_info_for_devices(cx: &Context, call: &SecurityGroupInfoForDevices) -> Result<Value> {
    let version = call.call_version.as_deref().and_then(|version| version.parse::<Version>().ok());
    let with_macs = version.is_some_and(|version| version >= Version(1, 3));
    let (mut devices, mut groups) = (Object::new(), Object::new());
    let mut remotes = BTreeMap::<Uuid, Object>::new();
    for (device, port) in filtered_ports(cx, &call.devices)? {
        let rules = cx.find_any(SecurityGroupRule::BY_SECURITY_GROUP_ID, &port.security_groups)?;
        devices.insert(port.id.to_string(), describe(cx, device, &port, &rules, Vec::new())?);
        for group in cx.get_many::<SecurityGroup>(&port.security_groups)? {
            let own = rules.iter().filter(|rule| rule.security_group_id == group.id).map(|rule| {
                let mut terms = rule_terms(rule);
                terms.insert("stateful".into(), group.stateful.into());
                Value::from(terms)
            });
            groups.insert(group.id.to_string(), own.collect());
        }
        for (rule, remote) in rules.iter().filter_map(|rule| Some((rule, remote(rule)?))) {
            let family = if rule.ethertype == Ethertype::Ipv4 { "IPv4" } else { "IPv6" };
            let families = remotes.entry(remote).or_default();
            if !families.contains_key(family) {
                let listed = |(_, text, mac): Member| if with_macs { json!([text, mac]) } else { json!(text) };
                families.insert(family.into(), members(cx, rule)?.into_iter().map(listed).collect());
            }
        }
    }
    Ok(json!({"devices": devices, "security_groups": groups, "sg_member_ips": remotes}))
}

/// Each port with its rules, in which a remote group has become one rule for each member.
fn security_group_rules_for_devices(cx: &Context, call: &SecurityGroupRulesForDevices) -> Result<Value> {
    let mut devices = Object::new();
    for (device, port) in filtered_ports(cx, &call.devices)? {
        let rules = cx.find_any(SecurityGroupRule::BY_SECURITY_GROUP_ID, &port.security_groups)?;
        let is_own = |prefix: &IpNet| port.fixed_ips.iter().any(|ip| IpNet::from(ip.ip_address) == *prefix);
        let mut expanded = Vec::new();
        for rule in &rules {
            let mut terms = rule_terms(rule);
            terms.insert("security_group_id".into(), json!(rule.security_group_id));
            if remote(rule).is_none() {
                expanded.push(terms);
                continue;
            }
            let prefixes: BTreeSet<_> = members(cx, rule)?.into_iter().map(|(prefix, ..)| prefix).collect();
            for prefix in prefixes.into_iter().filter(|prefix| !is_own(prefix)) {
                terms.insert(prefix_key(rule).into(), json!(prefix));
                expanded.push(terms.clone());
            }
        }
        devices.insert(port.id.to_string(), describe(cx, device, &port, &rules, expanded)?);
    }
    Ok(devices.into())
}

fn filtered_ports<'a>(cx: &Context, devices: &'a [String]) -> Result<Vec<(&'a str, Port)>> {
    let mut found = Vec::new();
    for device in devices {
        let port = port_id(cx, device)?.map_or(Ok(None), |id| cx.get::<Port>(id))?;
        found.extend(port.filter(|port| !port.is_trusted()).map(|port| (device.as_str(), port)));
    }
    Ok(found)
}

fn describe(
    cx: &Context,
    device: &str,
    port: &Port,
    rules: &[SecurityGroupRule],
    mut own: Vec<Object>,
) -> Result<Value> {
    own.extend(implied_rules(port));
    let mut described = view(cx, port)?;
    described["device"] = device.into();
    described["fixed_ips"] = port.fixed_ips.iter().map(|ip| ip.ip_address.to_string()).collect();
    described["security_group_rules"] = own.into();
    described["security_group_source_groups"] =
        json!(rules.iter().filter_map(|rule| rule.remote_group_id).collect::<BTreeSet<_>>());
    described["security_group_remote_address_groups"] =
        json!(rules.iter().filter_map(|rule| rule.remote_address_group_id).collect::<BTreeSet<_>>());
    Ok(described)
}

/// Every port may hear router advertisements and DHCP servers.
fn implied_rules(port: &Port) -> Vec<Object> {
    let own = || port.fixed_ips.iter().map(|ip| IpNet::from(ip.ip_address));
    let mut rules = Vec::new();
    if own().any(|address| address.addr().is_ipv6()) {
        rules.push(object! {
            "direction": "ingress", "ethertype": "IPv6", "protocol": "ipv6-icmp", "source_port_range_min": 134,
        });
    }
    for destination in own().chain(["255.255.255.255/32", "fe80::/64"].iter().filter_map(|text| text.parse().ok())) {
        let (ethertype, server, client) =
            if destination.addr().is_ipv4() { ("IPv4", 67, 68) } else { ("IPv6", 547, 546) };
        rules.push(object! {
            "direction": "ingress",
            "ethertype": ethertype,
            "protocol": "udp",
            "source_port_range_min": server,
            "source_port_range_max": server,
            "port_range_min": client,
            "port_range_max": client,
            "dest_ip_prefix": destination,
        });
    }
    rules
}

/// A rule as stock agents read it.
pub(crate) fn rule_terms(rule: &SecurityGroupRule) -> Object {
    let mut terms = object! {
        "direction": rule.direction,
        "ethertype": rule.ethertype,
        "protocol": rule.protocol,
        "port_range_min": rule.port_range_min,
        "port_range_max": rule.port_range_max,
        "remote_group_id": rule.remote_group_id,
        "remote_address_group_id": rule.remote_address_group_id,
    };
    terms.insert(prefix_key(rule).into(), json!(rule.remote_ip_prefix.map(|prefix| prefix.trunc())));
    terms.retain(|_, value| !value.is_null());
    terms
}

fn prefix_key(rule: &SecurityGroupRule) -> &'static str {
    if rule.direction == Direction::Ingress { "source_ip_prefix" } else { "dest_ip_prefix" }
}

fn remote(rule: &SecurityGroupRule) -> Option<Uuid> {
    rule.remote_group_id.map(|id| id.0).or(rule.remote_address_group_id.map(|id| id.0))
}

/// The remote group's addresses of the rule's family.
fn members(cx: &Context, rule: &SecurityGroupRule) -> Result<BTreeSet<Member>> {
    let mut members = BTreeSet::new();
    for port in cx.find_any(Port::BY_SECURITY_GROUPS, rule.remote_group_id)? {
        members.extend(port.fixed_ips.iter().map(|ip| (ip.ip_address.into(), ip.ip_address.to_string(), None)));
        for pair in port.allowed_address_pairs {
            let prefix =
                pair.ip_address.parse().ok().or(pair.ip_address.parse::<std::net::IpAddr>().ok().map(IpNet::from));
            // A wildcard pair would make everyone a member.
            let prefix = prefix.filter(|prefix| prefix.prefix_len() > 0);
            members.extend(prefix.map(|prefix| (prefix.trunc(), pair.ip_address, Some(pair.mac_address))));
        }
    }
    for group in cx.get_many::<AddressGroup>(rule.remote_address_group_id)? {
        members.extend(group.addresses.iter().map(|&prefix| (prefix, prefix.to_string(), None)));
    }
    members.retain(|(prefix, ..)| prefix.addr().is_ipv4() == (rule.ethertype == Ethertype::Ipv4));
    Ok(members)
}
