//! Real agents that are taken for dead.

use isospin_lab::{Builder, Guest, Lab, Resource, Result, Role, eventually, holds_for, json};

fn impatient(nodes: &[usize]) -> Builder {
    let cloud = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes.len()).role(Role::L3, nodes);
    cloud.set("DEFAULT", "agent_down_time", "5").set("agent", "report_interval", "1")
}

/// A new router on the network, and its port there.
fn route(lab: &Lab, network: &Resource) -> Result<(Resource, Resource)> {
    let (api, router) = (lab.api(), lab.api().create("routers", json!({}))?);
    let subnet = json!({"subnet_id": api.show(network)?["subnets"][0]});
    let added = api.put(&format!("{}/add_router_interface", router.path()), subnet)?;
    Ok((router, api.find("ports", added["port_id"].as_str().unwrap())?))
}

#[test]
fn f14_ports_that_failed_to_bind_go_active_when_the_agent_returns() -> Result<()> {
    let lab = impatient(&[1]).up()?;
    let (api, agent, network) = (lab.api(), lab.node(1).role(Role::Ovs), lab.api().network("198.19.0.0/24")?);
    agent.stop()?;
    eventually("the agent counts as dead", || Ok(api.agent(lab.node(1), Role::Ovs)?["alive"] == false))?;
    let guest = Guest::new(lab.node(1), &api.bind(&api.port(&network)?, lab.node(1))?, 1450)?;
    guest.plug()?;
    let (_, interface) = route(&lab, &network)?;
    assert_eq!([guest.port().text("binding:vif_type"), interface.text("binding:vif_type")], ["binding_failed"; 2]);

    agent.start()?;
    api.wait_active(guest.port())?;
    api.wait_active(&interface)?;
    guest.dhcp()?;
    guest.ping(interface.ip())
}

#[test]
fn f36_a_router_leaves_a_host_that_is_cut_off_and_stays_away() -> Result<()> {
    let lab = impatient(&[1, 2]).broker_proxies().set("DEFAULT", "allow_automatic_l3agent_failover", "true");
    let lab = lab.role(Role::Dhcp, &[1, 2]).up()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let (router, interface) = route(&lab, &network)?;
    let (from, to) = if interface.text("binding:host_id") == "node1" { (1, 2) } else { (2, 1) };
    let hosts =
        |node| Ok::<_, anyhow::Error>(lab.node(node).netns_names()?.contains(&format!("qrouter-{}", router.id())));
    let guest = lab.boot(to, &network)?;
    guest.ping(interface.ip())?;

    lab.broker_link(lab.node(from)).cut();
    eventually("the router moves", || hosts(to))?;
    lab.api().wait_active(&interface)?;
    lab.broker_link(lab.node(from)).restore();
    eventually("the returning agent gives it up", || Ok(!hosts(from)?))?;
    guest.ping(interface.ip())?;
    holds_for(std::time::Duration::from_secs(5), "it stays", || Ok(hosts(to)? && !hosts(from)?))
}
