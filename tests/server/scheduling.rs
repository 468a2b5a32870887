//! Who serves what as agents die and return.

use std::time::Duration;

use isospin_lab::{Lab, Resource, Result, eventually, holds_for, json};

use crate::{
    agents::{Agents, port_on, server},
    refused,
};

const DOWN_TIME: Duration = Duration::from_secs(2);

fn impatient() -> Result<Lab> {
    let lab = server().set("DEFAULT", "agent_down_time", "2").set("DEFAULT", "service_plugins", "router");
    lab.set("DEFAULT", "allow_automatic_l3agent_failover", "true").up()
}

/// Every agent of these hosts reports. Answers with what the last one was told.
fn beat(agents: &Agents, hosts: &[&str]) -> Result<String> {
    let mut status = String::new();
    for host in hosts {
        agents.switch(host)?;
        agents.report("DHCP agent", host, json!({}))?;
        status = agents.report("L3 agent", host, json!({}))?;
    }
    Ok(status)
}

fn hosts(lab: &Lab, resource: &Resource, service: &str) -> Result<Vec<String>> {
    let agents = lab.api().get(&format!("{}/{service}-agents", resource.path()))?;
    let hosts = agents["agents"].as_array().unwrap().iter().map(|agent| agent["host"].as_str().unwrap().to_owned());
    let mut hosts: Vec<_> = hosts.collect();
    hosts.sort();
    Ok(hosts)
}

fn wait_all_dead(lab: &Lab) -> Result<()> {
    eventually("every agent counts as dead", || Ok(lab.api().list("agents?alive=true")?.is_empty()))
}

#[test]
fn f14_f36_work_waits_for_agents_through_an_outage_and_leaves_one_that_stays_away() -> Result<()> {
    let lab = impatient()?;
    let (api, agents) = (lab.api(), Agents::connect(&lab, &[])?);
    let (network, router) = (api.network("198.19.0.0/24")?, api.create("routers", json!({}))?);
    let added = api.put(
        &format!("{}/add_router_interface", router.path()),
        json!({"subnet_id": api.show(&network)?["subnets"][0]}),
    )?;
    let interface = api.find("ports", added["port_id"].as_str().unwrap())?;
    let placement = || Ok::<_, anyhow::Error>([hosts(&lab, &network, "dhcp")?, hosts(&lab, &router, "l3")?].concat());
    beat(&agents, &["host1", "host2"])?;
    assert_eq!(placement()?, ["host1", "host1"]);

    // Everyone is cut off, for longer than it takes to lose one's work.
    wait_all_dead(&lab)?;
    let guest = port_on(&lab, &network, "host1")?;
    api.update(&interface, json!({"binding:host_id": ""}))?;
    let stranded = [guest, api.update(&interface, json!({"binding:host_id": "host1"}))?];
    assert!(stranded.iter().all(|port| port.text("binding:vif_type") == "binding_failed"));
    holds_for(DOWN_TIME * 3 / 2, "nothing moves", || Ok(placement()? == ["host1", "host1"]))?;
    agents.heard()?;
    assert_eq!(beat(&agents, &["host2"])?, "revived");
    holds_for(DOWN_TIME / 2, "the first one back gets nothing", || Ok(placement()? == ["host1", "host1"]))?;
    assert_eq!(beat(&agents, &["host1"])?, "revived");
    for port in &stranded {
        assert_eq!(api.show(port)?.text("binding:vif_type"), "ovs");
    }
    assert!(agents.heard()?.is_empty());

    // Now only host1 is.
    eventually("its work moves", || Ok(beat(&agents, &["host2"])? == "alive" && placement()? == ["host2", "host2"]))?;
    assert_eq!(api.show(&interface)?.text("binding:host_id"), "host2");
    let mut told = agents.headlines()?;
    told.sort();
    let expected = [
        "dhcp_agent.host1 network_delete_end",
        "dhcp_agent.host2 network_create_end",
        "l3_agent.host1 router_removed_from_agent",
        "l3_agent.host2 router_added_to_agent",
    ];
    assert_eq!(told, expected);
    assert_eq!(beat(&agents, &["host1", "host2"]).and_then(|_| placement())?, ["host2", "host2"]);
    assert_eq!(agents.call("get_active_networks_info", json!({"host": "host1"}))?, json!([]));
    assert!(agents.call("get_network_info", json!({"host": "host1", "network_id": network.id()}))?.is_null());
    assert_eq!(agents.call_on("q-l3-plugin", "get_router_ids", json!({"host": "host1"}))?, json!([]));
    Ok(())
}

#[test]
fn a_router_that_cannot_be_scheduled_or_moved_spares_the_rest() -> Result<()> {
    let lab = server().set("DEFAULT", "agent_down_time", "2").set("DEFAULT", "service_plugins", "router");
    // A project's HA network has addresses for two replicas in all.
    let lab = lab.set("DEFAULT", "l3_ha_net_cidr", "169.254.192.0/30").set("DEFAULT", "max_l3_agents_per_router", "2");
    let lab = lab.set("DEFAULT", "allow_automatic_l3agent_failover", "true").up()?;
    let (api, agents) = (lab.api(), Agents::connect(&lab, &[])?);
    api.create_all("routers", vec![json!({"project_id": "crowded", "ha": true}); 3])?;
    let spared = api.create("routers", json!({"project_id": "calm", "ha": true}))?;
    // Too many to be scheduled before the report is answered.
    let networks = api.create_all("networks", vec![json!({}); 40])?;
    let subnet = |network: &Resource| json!({"network_id": network.id(), "cidr": "198.19.0.0/24", "ip_version": 4});
    api.create_all("subnets", networks.iter().map(subnet).collect())?;
    let all_are_on = |host: &str| {
        beat(&agents, &[host])?;
        let agent = api.list(&format!("agents?agent_type=DHCP agent&host={host}"))?.remove(0);
        Ok(api.get(&format!("{}/dhcp-networks?fields=id", agent.path()))?["networks"].as_array().map(Vec::len)
            == Some(40))
    };
    let shows = |text: &str| Ok(beat(&agents, &["host2"]).and_then(|_| lab.ctl().isospin(&["tree"]))?.contains(text));

    assert_eq!(beat(&agents, &["host1"])?, "new");
    eventually("every network is scheduled", || all_are_on("host1"))?;
    assert_eq!(hosts(&lab, &spared, "l3")?, ["host1"]);
    eventually("every network has moved", || all_are_on("host2"))?;
    eventually("a failure to schedule shows", || shows("another try to schedule router"))?;
    eventually("a failure to move shows", || shows("another try to move router"))
}

#[test]
fn networks_spread_over_zones_and_agents() -> Result<()> {
    let lab = server().set("DEFAULT", "agent_down_time", "3600").set("DEFAULT", "dhcp_agents_per_network", "2").up()?;
    let (api, agents) = (lab.api(), Agents::connect(&lab, &[])?);
    for (host, zone) in [("host1", "east"), ("host2", "east"), ("host3", "west"), ("host4", "west")] {
        agents.report("DHCP agent", host, json!({"availability_zone": zone}))?;
    }
    // host4 has no switch, and so reaches no network.
    ["host1", "host2", "host3"].into_iter().try_for_each(|host| agents.switch(host).map(drop))?;
    let (first, second) = (api.network("198.19.0.0/24")?, api.network("198.19.1.0/24")?);
    let mut serving = [hosts(&lab, &first, "dhcp")?, hosts(&lab, &second, "dhcp")?];
    serving.sort();
    assert_eq!(serving, [["host1", "host3"], ["host2", "host3"]]);
    assert_eq!(api.show(&first)?["availability_zones"], json!(["east", "west"]));

    let eastern = api.network_with("198.19.2.0/24", json!({"availability_zone_hints": ["east"]}))?;
    assert_eq!(hosts(&lab, &eastern, "dhcp")?, ["host1", "host2"]);
    let lost = json!({"network": {"availability_zone_hints": ["north"]}});
    refused(api, "POST networks", lost, 404, "AvailabilityZoneNotFound");

    let agent = |host| api.list(&format!("agents?agent_type=DHCP agent&host={host}")).map(|mut found| found.remove(0));
    let again = json!({"network_id": eastern.id()});
    refused(api, &format!("POST {}/dhcp-networks", agent("host1")?.path()), again, 409, "NetworkHostedByDHCPAgent");
    let member = api.with_header("X-Project-Id", "guest").with_header("X-Roles", "member");
    refused(&member, &format!("GET {}/dhcp-agents", first.path()), json!(null), 403, "get_dhcp-agents");
    assert!(member.list("agents")?.is_empty());

    agents.heard()?;
    api.update(&agent("host4")?, json!({"admin_state_up": false}))?;
    assert_eq!(agents.headlines()?, ["dhcp_agent.host4 agent_updated"]);
    api.delete(&agent("host3")?)?;
    assert_eq!(hosts(&lab, &first, "dhcp")?, ["host1", "host2"]);
    let zones = api.get("availability_zones?state=unavailable")?;
    assert_eq!(zones["availability_zones"], json!([{"name": "west", "resource": "network", "state": "unavailable"}]));
    Ok(())
}
