//! Options that change what requests do.

use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::{
    api::{Caller, Result},
    msgs::agent::{DHCP_AGENT, L3_AGENT, OVS_AGENT},
    server::{
        framework::outbox::{BUS_QUEUE, queue_name},
        records::Agent,
    },
};

fn ask(fixture: &Fixture, request: &str, body: Value) -> Result<Value> {
    fixture.ask(&Caller { project_id: "red".to_owned(), ..Caller::system() }, request, body)
}

/// Answers with its id.
fn create(fixture: &Fixture, kind: &str, fields: Value) -> Result<String> {
    Ok(ask(fixture, &format!("POST {kind}s"), json!({kind: fields}))?[kind]["id"].as_str().unwrap().to_owned())
}

/// The ids of a network and its subnet.
fn network(fixture: &Fixture, cidr: &str, fields: Value) -> Result<(String, String)> {
    let network = create(fixture, "network", fields)?;
    let subnet = create(fixture, "subnet", json!({"network_id": network, "cidr": cidr, "ip_version": 4}))?;
    Ok((network, subnet))
}

#[test]
fn disabled_agents_may_keep_their_work_but_are_never_chosen() -> Result<()> {
    for may_serve in [false, true] {
        let fixture = Fixture::new(&format!("enable_services_on_agents_with_admin_state_down = {may_serve}"));
        for agent_type in [OVS_AGENT, DHCP_AGENT, L3_AGENT] {
            fixture.report(agent_type);
        }
        let (early, _) = network(&fixture, "10.0.0.0/24", json!({}))?;
        let [dhcp_agent, l3_agent] = [DHCP_AGENT, L3_AGENT].map(|it| format!("agents/{}", Agent::id_of(it, "node")));
        for agent in [&dhcp_agent, &l3_agent] {
            ask(&fixture, &format!("PUT {agent}"), json!({"agent": {"admin_state_up": false}}))?;
        }
        let (late, _) = network(&fixture, "10.0.1.0/24", json!({}))?;
        let is_served = |id: &str| {
            let port = create(&fixture, "port", json!({"network_id": id})).unwrap();
            let casts = fixture.server.store.read(|tx| tx.outbox_peek(&queue_name(BUS_QUEUE, "red"), 100)).unwrap();
            casts.iter().any(|cast| cast.payload.contains("port_create_end") && cast.payload.contains(&port))
        };
        assert_eq!((is_served(&early), is_served(&late)), (may_serve, false));

        let by_hand = ask(&fixture, &format!("POST {dhcp_agent}/dhcp-networks"), json!({"network_id": late}));
        assert_eq!((by_hand.is_ok(), is_served(&late)), (may_serve, may_serve));
        let router = json!({"router_id": create(&fixture, "router", json!({}))?});
        assert_eq!(ask(&fixture, &format!("POST {l3_agent}/l3-routers"), router).is_ok(), may_serve);
    }
    Ok(())
}

#[test]
fn the_chance_scheduler_does_not_keep_loads_level() -> Result<()> {
    let fixture = Fixture::new("network_scheduler_driver = neutron.scheduler.dhcp_agent_scheduler.ChanceScheduler");
    for host in ["a", "b"] {
        fixture.report_on(host, OVS_AGENT);
        fixture.report_on(host, DHCP_AGENT);
    }
    let served = format!("GET agents/{}/dhcp-networks", Agent::id_of(DHCP_AGENT, "a"));
    for pairs in 1..=40 {
        network(&fixture, "10.0.0.0/24", json!({}))?;
        network(&fixture, "10.0.0.0/24", json!({}))?;
        if ask(&fixture, &served, Value::Null)?["networks"].as_array().unwrap().len() != pairs {
            return Ok(());
        }
    }
    panic!("each agent got one of every two networks");
}

#[test]
fn unknown_filters_and_quotas_can_be_let_pass() -> Result<()> {
    let fixture =
        Fixture::new("filter_validation = false\n[quotas]\nquota_network = 0\nquota_driver = a.DbQuotaDriverNull");
    create(&fixture, "network", json!({"name": "blue"}))?;
    let count = |query| {
        ask(&fixture, &format!("GET networks?{query}"), Value::Null).map(|it| it["networks"].as_array().unwrap().len())
    };
    assert_eq!((count("colour=1")?, count("colour=1&name=green")?), (1, 0));
    assert!(ask(&fixture, "GET extensions/filter-validation", Value::Null).is_err());
    Ok(())
}

#[test]
fn a_prohibited_vnic_type_is_not_bound() -> Result<()> {
    let fixture = Fixture::new("[ovs_driver]\nvnic_type_prohibit_list = vdpa");
    fixture.report(OVS_AGENT);
    let network = create(&fixture, "network", json!({}))?;
    for (vnic_type, vif_type) in [("normal", "ovs"), ("vdpa", "binding_failed")] {
        let port = json!({"network_id": network, "binding:host_id": "node", "binding:vnic_type": vnic_type});
        assert_eq!(ask(&fixture, "POST ports", json!({"port": port}))?["port"]["binding:vif_type"], vif_type);
    }
    Ok(())
}
