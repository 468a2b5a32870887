//! Routers on routed networks. Node N reaches only `physnetN`.

use std::time::Duration;

use isospin_lab::{Builder, Guest, Lab, OUTSIDE_IP, Resource, Result, Role, json, refused, wait_within};

/// Long enough for stock Neutron on a busy machine.
const SLOW: Duration = Duration::from_secs(180);

pub fn cloud() -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).physnets(2).service("segments");
    let lab = lab.role(Role::L3, &[1, 2]).role(Role::Dhcp, &[]).role(Role::Metadata, &[]);
    let lab = lab.set_on("node1", "ovs", "bridge_mappings", "physnet1:br-phys1");
    lab.set_on("node2", "ovs", "bridge_mappings", "physnet2:br-phys2")
}

fn hosts(lab: &Lab, router: &Resource) -> Result<Vec<String>> {
    let agents = lab.api().get(&format!("{}/l3-agents", router.path()))?;
    let agents = agents["agents"].as_array().into_iter().flatten();
    Ok(agents.filter_map(|agent| agent["host"].as_str()).map(str::to_owned).collect())
}

fn attach(lab: &Lab, router: &Resource, subnet: &Resource) -> Result<()> {
    lab.api().put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet.id()})).map(drop)
}

fn plug(lab: &Lab, node: usize, subnet: &Resource) -> Result<Guest> {
    let port = json!({"network_id": subnet["network_id"], "fixed_ips": [{"subnet_id": subnet.id()}]});
    let guest = lab.plug(node, &lab.api().create("ports", port)?)?;
    guest.add_address(&format!("{}/24", guest.ip()))?;
    guest.sh(format!("ip route add default via {}", subnet.text("gateway_ip")))?;
    Ok(guest)
}

/// A network with a flat segment on `physnet1` and another on `physnet2`, and those segments.
fn routed_external(lab: &Lab) -> Result<(Resource, [Resource; 2])> {
    let api = lab.api();
    let first =
        json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let network = api.create("networks", first)?;
    let first = api.list(&format!("segments?network_id={}", network.id()))?.remove(0);
    let second = json!({"network_id": network.id(), "network_type": "flat", "physical_network": "physnet2"});
    Ok((network, [first, api.create("segments", second)?]))
}

pub fn routers_run_on_their_segments(lab: &Lab) -> Result<()> {
    let api = lab.api();
    let wait_reaches =
        |guest: &Guest, to: String| wait_within(SLOW, "it is routed", || Ok(guest.can_ping(&to)?.then_some(())));
    let (external, segments) = routed_external(lab)?;
    let pool = json!([{"start": "198.18.2.10", "end": "198.18.2.250"}]);
    let fields = json!({"segment_id": segments[0].id(), "enable_dhcp": false, "allocation_pools": pool});
    let near = api.subnet(&external, "198.18.2.0/24", fields)?;

    // A gateway that waits for its address takes the router to a host that has one for it.
    let router = api.create("routers", json!({}))?;
    let node2 = api.agent(lab.node(2), Role::L3)?;
    api.post(&format!("{}/l3-routers", node2.path()), json!({"router_id": router.id()}))?;
    let inside = api.subnet(&api.create("networks", json!({}))?, "198.19.0.0/24", json!({"enable_dhcp": false}))?;
    attach(lab, &router, &inside)?;
    assert_eq!(hosts(lab, &router)?, ["node2"]);
    api.update(&router, json!({"external_gateway_info": {"network_id": external.id()}}))?;
    assert_eq!(hosts(lab, &router)?, ["node1"]);
    let guest = plug(lab, 2, &inside)?;
    wait_reaches(&guest, OUTSIDE_IP.to_string())?;
    refused(api, &format!("POST {}/l3-routers", node2.path()), json!({"router_id": router.id()}), 409, "segment");

    // The other segment's subnet is not on the gateway's link.
    let far = api.subnet(&external, "198.19.2.0/24", json!({"segment_id": segments[1].id(), "enable_dhcp": false}))?;
    api.subnet(&external, "198.19.1.0/24", json!({"segment_id": segments[0].id(), "enable_dhcp": false}))?;
    let routes = wait_within(SLOW, "the router knows the new subnet of its own segment", || {
        let routes = lab.node(1).netns(&format!("qrouter-{}", router.id())).sh("ip route")?;
        Ok(routes.contains("198.19.1.0/24").then_some(routes))
    })?;
    assert!(!routes.contains("198.19.2.0/24"), "{routes}");

    // An interface takes it back.
    api.update(&router, json!({"external_gateway_info": {}}))?;
    attach(lab, &router, &far)?;
    assert_eq!(hosts(lab, &router)?, ["node2"]);
    wait_reaches(&plug(lab, 2, &far)?, guest.ip().to_string())?;

    // An HA router keeps only the replicas that could serve its gateway.
    let replicated = api.create("routers", json!({"ha": true}))?;
    assert_eq!(hosts(lab, &replicated)?.len(), 2);
    let gateway = json!({"network_id": external.id(), "external_fixed_ips": [{"subnet_id": near.id()}]});
    api.update(&replicated, json!({"external_gateway_info": gateway}))?;
    assert_eq!(hosts(lab, &replicated)?, ["node1"]);

    // A host that could not be chosen is no better place, however many segments it reaches.
    lab.node(1).set("agent", "availability_zone", "elsewhere")?;
    lab.node(1).role(Role::L3).restart()?;
    wait_within(SLOW, "node1 changes zone", || {
        Ok((api.agent(lab.node(1), Role::L3)?["availability_zone"] == "elsewhere").then_some(()))
    })?;
    let zoned =
        api.create("routers", json!({"availability_zone_hints": ["nova"], "external_gateway_info": gateway}))?;
    assert_eq!(hosts(lab, &zoned)?, ["node2"]);
    Ok(())
}
