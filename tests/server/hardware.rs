//! Ports that are a NIC's function or a bare-metal node's NIC. The test plays their agents.

use isospin_lab::{Api, Lab, Resource, Result, Value, eventually, json};

use crate::{
    agents::{Agents, server},
    refused,
};

const NODE: &str = "5d1f0c8e-3a52-4f6b-9c17-2e8b7a4d6f90";

struct Cloud {
    agents: Agents,
    /// With Nova's roles.
    api: Api,
    flat: Resource,
    vlan: Resource,
    lab: Lab,
}

fn cloud() -> Result<Cloud> {
    let lab = server().qos().service("segments").set("DEFAULT", "agent_down_time", "3600");
    let lab = lab.set("ml2", "mechanism_drivers", "openvswitch,l2population,sriovnicswitch,baremetal");
    let lab = lab.set("SRIOV_DRIVER", "vnic_type_prohibit_list", "accelerator-direct").up()?;
    let (agents, api) = (Agents::connect(&lab, &[])?, lab.api().with_header("X-Roles", "admin,service"));
    let (flat, vlan) = (network(&api, "flat", Value::Null)?, network(&api, "vlan", 77.into())?);
    api.subnet(&flat, "198.19.1.0/24", json!({"enable_dhcp": false}))?;
    api.subnet(&vlan, "fd19::/64", json!({"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}))?;
    nic_switch(&agents, "host1")?;
    Ok(Cloud { agents, api, flat, vlan, lab })
}

fn network(api: &Api, kind: &str, id: Value) -> Result<Resource> {
    let mut fields = json!({"provider:network_type": kind, "provider:physical_network": "physnet1"});
    if !id.is_null() {
        fields["provider:segmentation_id"] = id;
    }
    api.create("networks", fields)
}

fn nic_switch(agents: &Agents, host: &str) -> Result<String> {
    agents.report("NIC Switch agent", host, json!({"configurations": {"device_mappings": {"physnet1": ["ens1"]}}}))
}

fn bound(host: &str, vnic: &str, profile: Value) -> Value {
    json!({"device_owner": "compute:nova", "binding:host_id": host, "binding:vnic_type": vnic, "binding:profile": profile})
}

#[test]
fn each_vnic_type_goes_to_its_driver() -> Result<()> {
    let Cloud { agents, api, flat, vlan, lab: _lab } = cloud()?;
    agents.report("Baremetal Node", NODE, json!({"configurations": {"bridge_mappings": {"physnet1": "yes"}}}))?;
    agents.report("Open vSwitch agent", "host1", json!({"configurations": {"bridge_mappings": {"physnet1": "br"}}}))?;
    let vxlan = api.network_of("vxlan", "198.19.2.0/24")?;
    let (none, switchdev) = (json!({}), json!({"capabilities": ["switchdev"]}));
    for (network, host, vnic, profile, expected) in [
        (&vlan, "host1", "direct", &none, json!(["hw_veb", "77", "DOWN"])),
        (&flat, "host1", "macvtap", &none, json!(["hw_veb", "0", "DOWN"])),
        (&vlan, "host1", "direct", &switchdev, json!(["ovs", null, "DOWN"])),
        (&vlan, "no-agent", "direct-physical", &none, json!(["hostdev_physical", "77", "ACTIVE"])),
        (&flat, NODE, "baremetal", &none, json!(["other", null, "ACTIVE"])),
        (&vlan, NODE, "baremetal", &none, json!(["binding_failed", null, "DOWN"])),
        (&flat, "host1", "baremetal", &none, json!(["binding_failed", null, "DOWN"])),
        (&vxlan, "host1", "direct", &none, json!(["binding_failed", null, "DOWN"])),
        (&vxlan, "host1", "direct-physical", &none, json!(["binding_failed", null, "DOWN"])),
        (&vlan, "host1", "accelerator-direct", &none, json!(["binding_failed", null, "DOWN"])),
    ] {
        let port = api.port_with(network, bound(host, vnic, profile.clone()))?;
        let found = json!([port["binding:vif_type"], port["binding:vif_details"]["vlan"], port["status"]]);
        assert_eq!(found, expected, "{vnic} on {host}");
    }

    let early = api.port_with(&vlan, bound("host2", "direct", none))?;
    assert_eq!(early["binding:vif_type"], "binding_failed");
    nic_switch(&agents, "host2")?;
    eventually("the agent's arrival to bind it", || Ok(api.show(&early)?["binding:vif_type"] == "hw_veb"))
}

#[test]
fn a_virtual_function_is_told_by_its_mac_and_slot_and_takes_only_some_rules() -> Result<()> {
    let Cloud { agents, api, flat, vlan, lab: _lab } = cloud()?;
    let mac = "fa:16:3e:00:00:07";
    let [first, second] = [(&flat, "0000:03:10.1"), (&vlan, "0000:03:10.2")].map(|(network, slot)| {
        let mut fields = bound("host1", "direct", json!({"pci_slot": slot}));
        fields["mac_address"] = mac.into();
        api.port_with(network, fields).unwrap()
    });
    let (device, stranger) = (json!([mac, "0000:03:10.2"]), json!([mac, "0000:03:10.3"]));
    let statuses = || anyhow::Ok(json!([api.show(&first)?["status"], api.show(&second)?["status"]]));

    let details = agents.call("get_devices_details_list", json!({"host": "host1", "devices": [device, stranger]}))?;
    assert_eq!([&details[0]["device"], &details[0]["port_id"]], [mac, second.id()]);
    assert_eq!(details[1], json!({"device": mac}));
    assert_eq!(statuses()?, json!(["DOWN", "BUILD"]));
    agents.call("update_device_list", json!({"host": "host1", "devices_up": [device]}))?;
    assert_eq!(statuses()?, json!(["DOWN", "ACTIVE"]));
    let down = agents.call("update_device_down", json!({"host": "host1", "device": device}))?;
    assert_eq!((down, statuses()?), (json!({"device": mac, "exists": true}), json!(["DOWN", "DOWN"])));

    nic_switch(&agents, "host2")?;
    let mut fields = bound("host2", "direct", json!({"pci_slot": "0000:03:10.2"}));
    fields["mac_address"] = mac.into();
    let twin = api.port_with(&network(&api, "vlan", 79.into())?, fields)?;
    for (host, port) in [("host1", &second), ("host2", &twin)] {
        agents.call("update_device_list", json!({"host": host, "devices_up": [device]}))?;
        assert_eq!(api.show(port)?["status"], "ACTIVE", "{host}");
    }
    let renumbered = json!({"network": {"provider:segmentation_id": 80}});
    refused(&api, &format!("PUT {}", vlan.path()), renumbered, 400, "SR-IOV");
    let retyped = json!({"port": {"binding:vnic_type": "macvtap"}});
    refused(&api, &format!("PUT {}", second.path()), retyped, 409, "PortInUse");

    let policy = api.create("qos/policies", json!({"name": "limited"}))?;
    let rules = |kind: &str| format!("qos/policies/{}/{kind}_rules", policy.id());
    api.post(&rules("bandwidth_limit"), json!({"bandwidth_limit_rule": {"max_kbps": 1000}}))?;
    api.update(&first, json!({"qos_policy_id": policy.id()}))?;
    let mark = json!({"dscp_marking_rule": {"dscp_mark": 26}});
    refused(&api, &format!("POST {}", rules("dscp_marking")), mark.clone(), 409, "QosRuleNotSupported");
    api.update(&first, json!({"qos_policy_id": null}))?;
    api.post(&rules("dscp_marking"), mark)?;
    let again = json!({"port": {"qos_policy_id": policy.id()}});
    refused(&api, &format!("PUT {}", first.path()), again, 409, "QosRuleNotSupported");
    let drivers = |kind| anyhow::Ok(api.get(&format!("qos/rule-types/{kind}"))?["rule_type"]["drivers"].take());
    assert_eq!(drivers("bandwidth_limit")?[1]["name"], "sriovnicswitch");
    assert_eq!(drivers("dscp_marking")?[1], Value::Null);
    Ok(())
}

#[test]
fn a_physical_functions_port_has_its_mac_while_it_is_bound_there() -> Result<()> {
    let Cloud { api, vlan, lab: _lab, .. } = cloud()?;
    let on = |host, mac| bound(host, "direct-physical", json!({"device_mac_address": mac}));
    let port = api.port_with(&vlan, json!({"binding:vnic_type": "direct-physical"}))?;
    let here = api.update(&port, on("host1", "0c:42:a1:00:00:01"))?;
    assert_eq!([here.text("mac_address"), here.text("status")], ["0c:42:a1:00:00:01", "ACTIVE"]);
    assert_eq!(here.ip().to_string(), "fd19::e42:a1ff:fe00:1");
    assert_eq!(api.update(&port, json!({"admin_state_up": false}))?["status"], "DOWN");
    assert_eq!(api.update(&port, json!({"admin_state_up": true}))?["status"], "ACTIVE");

    let other = format!("PUT {}", api.port(&vlan)?.path());
    refused(&api, &other, json!({"port": on("host1", "0c:42:a1:00:00:01")}), 409, "MacAddressInUse");
    refused(&api, &other, json!({"port": on("host1", "ff:ff:ff:ff:ff:ff")}), 400, "device_mac_address");

    let bindings = format!("{}/bindings", port.path());
    let profile = json!({"device_mac_address": "0c:42:a1:00:00:02"});
    api.post(&bindings, json!({"binding": {"host": "host2", "vnic_type": "direct-physical", "profile": profile}}))?;
    assert_eq!(api.show(&port)?["mac_address"], "0c:42:a1:00:00:01");
    api.put(&format!("{bindings}/host2/activate"), Value::Null)?;
    let there = api.show(&port)?;
    assert_eq!([there.text("mac_address"), there.text("status")], ["0c:42:a1:00:00:02", "ACTIVE"]);

    let unbound = api.update(&port, json!({"binding:host_id": null, "binding:profile": {}}))?;
    assert!(unbound.text("mac_address").starts_with("fa:16:3e") && unbound["status"] == "DOWN", "{unbound:?}");
    Ok(())
}

#[test]
fn a_function_on_a_routed_network_is_addressed_by_what_its_nic_reaches() -> Result<()> {
    let Cloud { api, lab: _lab, .. } = cloud()?;
    let routed = network(&api, "vlan", 78.into())?;
    let segment = api.list(&format!("segments?network_id={}", routed.id()))?.remove(0);
    let subnet = api.subnet(&routed, "198.19.3.0/24", json!({"segment_id": segment.id()}))?;
    let port = api.port_with(&routed, bound("host1", "direct", json!({})))?;
    assert_eq!([&port["fixed_ips"][0]["subnet_id"], &port["binding:vif_type"]], [subnet.id(), "hw_veb"]);
    let normal = json!({"port": {"network_id": routed.id(), "binding:host_id": "host1"}});
    refused(&api, "POST ports", normal, 409, "HostNotConnectedToAnySegment");
    Ok(())
}
