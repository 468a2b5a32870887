//! Metering with stock Neutron as the server or as the agents.

#[path = "../metering/collector.rs"]
pub mod collector;
#[path = "../metering/scene.rs"]
pub mod scene;
#[path = "../routers/site.rs"]
pub mod site;

use anyhow::ensure;
use isospin_lab::{Result, Role, Stock, eventually, json};

use self::scene::{IN, OUT, Scene, cloud};

#[test]
fn our_agents_count_a_stock_servers_distributed_router() -> Result<()> {
    let scene = Scene::new(cloud(2).distributed(&[1]).stock(&[Role::Server]).up()?, 2)?;
    let label = scene.labels_count_what_their_rules_say()?;

    // Only a stock server takes such a rule.
    let (node, api) = (scene.lab().node(1), scene.lab().api());
    let mixed =
        scene.rule(&label, "egress", json!({"source_ip_prefix": "10.0.0.0/8", "destination_ip_prefix": "::/0"}))?;
    eventually("the tree names the rule", || {
        Ok(node.actor("/metering/counters")?.waiting_for.is_some_and(|what| what.contains(mixed.id())))
    })?;
    assert!(scene.verify(node).is_err_and(|error| format!("{error:#}").contains(mixed.id())));
    let gateway = api.list("ports?device_owner=network:router_gateway")?.remove(0);
    assert!(String::from_utf8(node.try_isospin(&["explain", gateway.id()])?.stdout)?.contains(mixed.id()));
    scene.exchange(&scene.private, 1)?;
    scene.wait_reported(&label, 35, 37)?;

    let (python, config) = (Stock::install(None)?.program("python"), node.path("etc/neutron.conf"));
    let listener = node.spawn("listener", &[&python, "-c", include_str!("listener.py"), "--config-file", &config])?;
    listener.wait_log("metering.node1 l3.meter {\"bytes\": 0, ")
}

/// Waits until the stock agent's chains have so many rules that count, and so many that exclude.
fn wait_stock_rules(scene: &Scene, wanted: [usize; 2]) -> Result<()> {
    eventually(&format!("the stock agent has {wanted:?} rules"), || {
        let rules = scene.site.namespace().sh("iptables-save -t filter")?;
        let count =
            |end| rules.lines().filter(|rule| rule.starts_with("-A neutron-meter-r") && rule.contains(end)).count();
        ensure!([count("-j neutron-meter-l"), count("-j RETURN")] == wanted, "{rules}");
        Ok(true)
    })
}

/// Neutron 29's agent installs its rules and never reads them, so the oldest release shows the notifications.
#[test]
fn a_stock_agent_reports_our_servers_labels() -> Result<()> {
    let scene = Scene::new(cloud(1).stock(&[Role::Metering]).stock_release(Stock::OLDEST).up()?, 1)?;
    let (api, label) = (scene.lab().api(), scene.label(json!({}))?);
    wait_stock_rules(&scene, [2, 0])?;
    scene.exchange(&scene.public, 10)?;
    scene.wait_reported(&label, 10, 10)?;
    let silenced = json!({"excluded": true, "remote_ip_prefix": format!("{}/32", scene.private.ip())});
    let exclusion = scene.rule(&label, "egress", silenced)?;
    wait_stock_rules(&scene, [2, 1])?;
    scene.exchange(&scene.private, 5)?;
    scene.wait_reported(&label, 10, 15)?;
    api.delete(&exclusion)?;
    wait_stock_rules(&scene, [2, 0])?;
    api.delete(&label)?;
    wait_stock_rules(&scene, [0, 0])
}

#[test]
fn our_agent_takes_over_from_a_stock_agent_in_a_stock_router() -> Result<()> {
    let scene = Scene::new(cloud(1).stock(&[Role::L3, Role::Metering]).up()?, 1)?;
    let (node, label) = (scene.lab().node(1), scene.label(json!({}))?);
    wait_stock_rules(&scene, [2, 0])?;
    scene.exchange(&scene.public, 10)?;
    let counted = scene.site.namespace().sh("iptables-save -c -t filter | grep -e '-A neutron-meter-l'")?;
    assert!(counted.starts_with(&format!("[20:{}]", 10 * (OUT + IN))), "{counted}");

    node.take_over(&[Role::Metering])?;
    scene.lab().api().delete(&label)?;
    scene.labels_count_what_their_rules_say().map(drop)
}
