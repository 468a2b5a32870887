//! Routed provider networks: a subnet per rack.

use isospin_lab::{Lab, Resource, Result, Value, json};

use crate::{
    agents::{Agents, port_on, server},
    refused,
};

fn prefix(port: &Resource) -> Option<&str> {
    Some(port["fixed_ips"][0]["ip_address"].as_str()?.rsplit_once('.')?.0)
}

fn rack(lab: &Lab, network: &Resource, number: u8) -> Result<Resource> {
    let segment =
        json!({"network_id": network.id(), "network_type": "flat", "physical_network": format!("rack{number}")});
    let segment = lab.api().create("segments", segment)?;
    lab.api().subnet(network, &format!("198.19.{number}.0/24"), json!({"segment_id": segment.id()}))
}

#[test]
fn ports_and_dhcp_servers_follow_the_segment_of_their_host() -> Result<()> {
    let lab = server().set("DEFAULT", "service_plugins", "segments").set("DEFAULT", "agent_down_time", "3600");
    let lab = lab.set("ml2_type_flat", "flat_networks", "*").up()?;
    let (api, agents) = (lab.api(), Agents::connect(&lab, &[])?);
    for (host, rack) in [("host1", "rack1"), ("host2", "rack1"), ("host3", "rack2"), ("host4", "rack9")] {
        agents.report("Open vSwitch agent", host, json!({"configurations": {"bridge_mappings": {rack: "br-rack"}}}))?;
        agents.report("DHCP agent", host, json!({}))?;
    }

    // A network in use becomes a routed one.
    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "rack1"});
    let network = api.network_with("198.19.1.0/24", flat)?;
    let (first, segment) = (api.list("subnets")?.remove(0), api.list("segments")?.remove(0));
    assert_eq!(api.show(&network)?["l2_adjacency"], true);
    api.update(&first, json!({"segment_id": segment.id()}))?;
    let second = rack(&lab, &network, 2)?;
    assert_eq!(api.show(&network)?["l2_adjacency"], false);
    let loose = json!({"subnet": {"network_id": network.id(), "ip_version": 4, "cidr": "198.19.3.0/24"}});
    refused(api, "POST subnets", loose, 400, "SubnetsNotAllAssociatedWithSegments");
    refused(api, &format!("PUT {}", first.path()), json!({"subnet": {"segment_id": null}}), 400, "cannot leave");
    refused(api, &format!("DELETE {}", segment.path()), Value::Null, 409, first.id());

    assert_eq!(prefix(&port_on(&lab, &network, "host3")?), Some("198.19.2"));
    let waiting = api.port(&network)?;
    assert_eq!((prefix(&waiting), waiting.text("ip_allocation")), (None, "deferred"));
    let on = |host| json!({"port": {"binding:host_id": host}});
    refused(api, &format!("PUT {}", waiting.path()), on("host4"), 409, "HostNotConnectedToAnySegment");
    let placed = api.update(&waiting, json!({"binding:host_id": "host1"}))?;
    assert_eq!((prefix(&placed), placed.text("binding:vif_type")), (Some("198.19.1"), "ovs"));
    api.update(&placed, json!({"binding:host_id": "host2"}))?;
    refused(api, &format!("PUT {}", placed.path()), on("host3"), 409, "HostNotCompatibleWithFixedIps");
    let both =
        json!({"network_id": network.id(), "fixed_ips": [{"subnet_id": first.id()}, {"subnet_id": second.id()}]});
    refused(api, "POST ports", json!({"port": both}), 400, "FixedIpsSubnetsNotOnSameSegment");

    let serving = api.get(&format!("{}/dhcp-agents", network.path()))?;
    let mut hosts: Vec<_> = serving["agents"].as_array().unwrap().iter().map(|it| it["host"].to_string()).collect();
    hosts.sort();
    assert!(hosts.len() == 2 && hosts[1] == "\"host3\"", "one agent for each rack: {hosts:?}");
    let info = agents.call("get_network_info", json!({"host": "host3", "network_id": network.id()}))?;
    assert_eq!([&info["subnets"][0]["id"], &info["non_local_subnets"][0]["id"]], [second.id(), first.id()]);

    // The route to the other rack goes when its subnet does, even after a client has sent it back.
    let routes = api.show(&first)?["host_routes"].clone();
    assert_eq!(routes, json!([{"destination": "198.19.2.0/24", "nexthop": "198.19.1.1"}]));
    assert_eq!(api.update(&first, json!({"host_routes": routes}))?["host_routes"], routes);
    api.delete(&api.list(&format!("ports?fixed_ips=subnet_id={}", second.id()))?[0])?;
    api.delete(&second)?;
    assert_eq!(api.show(&first)?["host_routes"], json!([]));

    let found = agents.call_on("q-reports-plugin", "get_agents", json!({"host": "host4", "is_active": true}))?;
    assert_eq!(found.as_array().map(Vec::len), Some(2));
    agents.call_on("q-reports-plugin", "delete_agent", json!({"host": "host4", "agent_type": "DHCP agent"}))?;
    assert_eq!(api.list("agents?host=host4")?.len(), 1);
    Ok(())
}
