//! Versioned objects, and what DHCP and L3 agents are told.

use std::collections::BTreeSet;

use isospin_lab::{Lab, Result, Value, json};

use crate::{
    agents::{Agents, data, port_on, server},
    fails,
    routers::external_network,
};

const OTHER_SERVERS: &str = "q-server-resource-versions";
const ADDRESS_GROUPS: &str = "neutron-vo-AddressGroup-1.2";
const PORT_TOPICS: [&str; 3] = ["neutron-vo-Port-1.7", "neutron-vo-Port-1.9", "neutron-vo-Port-1.11"];

#[test]
fn each_agent_hears_what_concerns_it_in_its_own_version() -> Result<()> {
    let lab = server().qos().set("DEFAULT", "service_plugins", "qos,router,port_forwarding");
    let lab = lab.set("DEFAULT", "agent_down_time", "3600").up()?;
    let agents = Agents::connect(
        &lab,
        &[
            &PORT_TOPICS[..],
            &[ADDRESS_GROUPS, OTHER_SERVERS, "dhcp_agent", "l3_agent", "neutron-vo-PortForwarding-1.3"],
        ]
        .concat(),
    )?;
    pushes_follow_the_versions_in_use(&lab, &agents)?;
    an_address_group_is_pushed_only_when_it_changes(&lab, &agents)?;
    pulls_filter_and_back_level(&lab, &agents)?;
    l3_agents_get_whole_routers(&lab, &agents)?;
    dhcp_agents_hear_of_leases(&lab, &agents)
}

fn pushes_follow_the_versions_in_use(lab: &Lab, agents: &Agents) -> Result<()> {
    let reads = |host, version| agents.report("other", host, json!({"resource_versions": {"Port": version}}));
    let network = lab.api().network("198.19.0.0/24")?;
    let pushed_on = || -> Result<Vec<String>> {
        agents.heard()?;
        lab.api().port(&network)?;
        Ok(agents.heard()?.into_iter().map(|cast| cast.on).collect())
    };
    assert_eq!(pushed_on()?, PORT_TOPICS[2..]);
    reads("old", "1.7")?;
    let told = agents.heard()?.remove(0);
    assert_eq!((told.on.as_str(), &told.args["version_map"]), (OTHER_SERVERS, &json!({"Port": "1.7"})));
    reads("newer", "1.9")?;
    reads("too-new", "1.99")?;
    agents.report("other", "old", json!({}))?;
    assert_eq!(pushed_on()?, PORT_TOPICS[..2]);
    reads("old", "1.9")?;
    assert_eq!(pushed_on()?, PORT_TOPICS[1..2]);

    let policy = lab.api().create("qos/policies", json!({"name": "slow"}))?;
    lab.api().update(&network, json!({"qos_policy_id": policy.id()}))?;
    let ports = agents.heard()?.remove(0).args["resource_list"].take();
    assert_eq!(ports.as_array().unwrap().len(), 3);
    assert_eq!(data(&ports[0])["qos_network_policy_id"], policy.id());

    let id = &data(&ports[0])["id"];
    lab.api().request("DELETE", &format!("ports/{}", id.as_str().unwrap()), Value::Null)?.ok()?;
    let deletion = agents.heard()?.remove(0).args;
    assert_eq!((&deletion["event_type"], data(&deletion["resource_list"][0])), (&json!("deleted"), &json!({"id": id})));
    Ok(())
}

fn an_address_group_is_pushed_only_when_it_changes(lab: &Lab, agents: &Agents) -> Result<()> {
    let group = lab.api().create("address-groups", json!({"addresses": ["198.19.8.0/24"]}))?;
    assert!(agents.heard()?.is_empty());
    lab.api().put(&format!("{}/add_addresses", group.path()), json!({"addresses": ["198.19.9.0/24"]}))?;
    let push = agents.heard()?.remove(0);
    assert_eq!(push.on, ADDRESS_GROUPS);
    assert_eq!(data(&push.args["resource_list"][0])["addresses"].as_array().unwrap().len(), 2);
    Ok(())
}

fn pulls_filter_and_back_level(lab: &Lab, agents: &Agents) -> Result<()> {
    let pull = |kind, version, filters| {
        agents.call("bulk_pull", json!({"resource_type": kind, "version": version, "filter_kwargs": filters}))
    };
    let group = lab.api().create("security-groups", json!({"name": "members"}))?;
    let network = lab.api().network("198.19.1.0/24")?;
    let member = lab.api().port_with(&network, json!({"security_groups": [group.id()]}))?;
    let members = json!({"security_group_ids": [group.id()]});

    let mut known = BTreeSet::new();
    let mut added = Vec::new();
    for version in ["1.7", "1.8", "1.9", "1.10", "1.11"] {
        let ports = pull("Port", version, members.clone())?;
        assert_eq!((ports.as_array().unwrap().len(), &data(&ports[0])["id"]), (1, &member["id"]));
        let fields = data(&ports[0]).as_object().unwrap().keys();
        added.push(fields.filter(|&field| known.insert(field.clone())).cloned().collect::<Vec<_>>().join(" "));
    }
    assert_eq!(added[1..], ["hints", "hardware_offload_type", "trusted", "pvlan_community pvlan_type"]);

    for (version, of_rules) in [("1.5", "1.2"), ("1.6", "1.3")] {
        let rule = &data(&pull("SecurityGroup", version, json!({"id": [group.id()]}))?[0])["rules"][0].clone();
        assert_eq!(rule["versioned_object.version"], of_rules);
        assert_eq!(data(rule).get("belongs_to_default_sg").is_some(), of_rules == "1.3");
    }
    assert_eq!(pull("Port", "1.7", json!({"id": []}))?, json!([]));
    assert_eq!(pull("Port", "1.7", json!({"id": [member.id()], "status": ["ACTIVE"]}))?, json!([]));
    fails(pull("Port", "1.12", members), "InvalidTargetVersion");
    fails(pull("Port", "1.7", json!({"colour": ["red"]})), "InvalidInput");
    fails(pull("Subport", "1.1", json!({})), "InvalidResourceTypeClass");

    let found =
        |filters| agents.call("get_ports", json!({"filters": filters})).map(|ports| ports.as_array().unwrap().len());
    assert_eq!(found(json!({"network_id": [network.id()], "fixed_ips": {"ip_address": [member.ip()]}}))?, 1);
    assert_eq!(found(json!({"network_id": [], "fixed_ips": {"ip_address": [member.ip()]}}))?, 0);
    Ok(())
}

fn l3_agents_get_whole_routers(lab: &Lab, agents: &Agents) -> Result<()> {
    let (api, call) = (lab.api(), |method, args| agents.call_on("q-l3-plugin", method, args));
    let to_l3 =
        || agents.headlines().map(|all| all.into_iter().filter(|it| !it.contains("vo-Port-")).collect::<Vec<_>>());
    agents.switch("host1")?;
    agents.report("L3 agent", "host1", json!({}))?;
    let (outside, inside) = (external_network(api)?, api.network("198.19.3.0/24")?);
    let router = api.create("routers", json!({"external_gateway_info": {"network_id": outside.id()}}))?;
    api.put(
        &format!("{}/add_router_interface", router.path()),
        json!({"subnet_id": api.show(&inside)?["subnets"][0]}),
    )?;
    assert_eq!(to_l3()?, ["l3_agent.host1 router_added_to_agent", "l3_agent.host1 routers_updated"]);

    let (guest, server) = (api.port(&inside)?, api.port(&inside)?);
    let floating = api.create("floatingips", json!({"floating_network_id": outside.id(), "port_id": guest.id()}))?;
    let shared = api.create("floatingips", json!({"floating_network_id": outside.id()}))?;
    let ssh = json!({"protocol": "tcp", "external_port": 2222, "internal_port": 22, "internal_port_id": server.id()});
    api.post(&format!("{}/port_forwardings", shared.path()), json!({"port_forwarding": ssh}))?;
    assert_eq!(
        to_l3()?,
        ["l3_agent.host1 routers_updated", "neutron-vo-PortForwarding-1.3 push", "l3_agent.host1 routers_updated"]
    );

    assert_eq!(call("get_router_ids", json!({"host": "host1"}))?, json!([router.id()]));
    assert_eq!(call("sync_routers", json!({"host": "host2", "router_ids": [router.id()]}))?, json!([]));
    let synced = call("sync_routers", json!({"host": "host1", "router_ids": [router.id()]}))?[0].take();
    let interface = &synced["_interfaces"][0];
    assert_eq!([&interface["fixed_ips"][0]["prefixlen"], &interface["mtu"]], [24, 1450]);
    assert_eq!([&interface["binding:vif_type"], &synced["gw_port"]["binding:host_id"]], ["ovs", "host1"]);
    assert_eq!(synced["_floatingips"][0]["fixed_ip_address"], guest.ip().to_string());
    assert_eq!(synced["fip_managed_by_port_forwardings"], json!([shared.id()]));

    call("update_floatingip_statuses", json!({"router_id": router.id(), "fip_statuses": {floating.id(): "ACTIVE"}}))?;
    assert_eq!(api.show(&floating)?.text("status"), "ACTIVE");
    assert!(to_l3()?.is_empty());
    api.delete(&server)?;
    let deletion = agents.heard()?.into_iter().find(|cast| cast.on.contains("PortForwarding")).unwrap().args;
    assert_eq!([&deletion["event_type"], &data(&deletion["resource_list"][0])["router_id"]], ["deleted", router.id()]);
    Ok(())
}

fn dhcp_agents_hear_of_leases(lab: &Lab, agents: &Agents) -> Result<()> {
    let api = lab.api();
    let to_dhcp =
        || agents.headlines().map(|all| all.into_iter().filter(|it| it.starts_with("dhcp")).collect::<Vec<_>>());
    agents.report("DHCP agent", "host1", json!({}))?;
    assert_eq!(to_dhcp()?, ["dhcp_agent.host1 network_create_end"; 3], "the networks that waited for an agent");

    let network = api.network("198.19.4.0/24")?;
    let port = port_on(lab, &network, "host1")?;
    api.update(&port, json!({"name": "no concern of dnsmasq"}))?;
    api.update(&port, json!({"extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "1400"}]}))?;
    api.update(&network, json!({"mtu": 1400}))?;
    api.delete(&port)?;
    api.delete(&network)?;
    let methods = ["network_create", "subnet_create", "port_create", "port_update", "network_update", "port_delete"];
    let expected = methods.map(|method| format!("dhcp_agent.host1 {method}_end"));
    assert_eq!(to_dhcp()?, [&expected[..], &["dhcp_agent network_delete_end".to_owned()]].concat());
    Ok(())
}
