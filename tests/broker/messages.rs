//! Messages are lost, or come late and twice.

use std::time::Duration;

use isospin_lab::{Result, Role, eventually, holds_for, json};

use crate::{
    operator::Operator,
    pair::{Pair, cloud, installed, tree},
};

#[test]
fn f32_an_agent_catches_up_on_what_it_missed_around_a_broker_restart() -> Result<()> {
    let lab = cloud().broker_proxies().up()?;
    let (pair, rule) = Pair::boot(&lab)?;
    let (node, leaver) = (lab.node(2), lab.boot(1, &pair.network)?);
    let knows_leaver =
        || Ok::<_, anyhow::Error>(installed(node, "br-tun")?.concat().contains(&leaver.mac().to_string()));
    eventually("the node knows of the third guest", knows_leaver)?;

    lab.broker_link(node).cut();
    lab.broker().crash_and_start()?;
    lab.api().delete(&rule)?;
    lab.api().delete(leaver.port())?;
    eventually("the other node has heard", || Ok(!leaver.can_ping(pair.a.ip())?))?;
    pair.a.ping(pair.b.ip())?;

    lab.broker_link(node).restore();
    pair.wait_blocked()?;
    eventually("the node forgets the third guest", || Ok(!knows_leaver()?))?;
    pair.admit(&lab).map(drop)
}

#[test]
fn f32_an_agent_catches_up_after_losing_its_bindings() -> Result<()> {
    // Nobody else can unbind the default, exclusive queues.
    let quorum = cloud().set("oslo_messaging_rabbit", "rabbit_transient_quorum_queue", "true");
    let lab = quorum.set("isospin", "pull_interval", "3").up()?;
    let (pair, rule) = Pair::boot(&lab)?;
    let (agent, operator) = (lab.node(2).role(Role::Ovs), Operator::connect(&lab)?);
    let topics = ["1.2", "1.3"].map(|version| format!("neutron-vo-SecurityGroupRule-{version}"));
    operator.record(&topics[0])?;

    agent.freeze()?;
    topics.iter().try_for_each(|topic| operator.unbind(&format!("{topic}_fanout_node2:isospin-ovs"), topic))?;
    lab.api().delete(&rule)?;
    operator.recorded(|data| data["id"] == rule.id())?;
    agent.thaw()?;
    pair.wait_blocked()?;
    eventually("the binding is back", || {
        Ok(lab
            .rabbitmqctl(&["list_bindings", "destination_name", "source_name"])?
            .lines()
            .any(|line| line == format!("{topic}_fanout_node2:isospin-ovs\t{topic}_fanout", topic = topics[0])))
    })
}

#[test]
fn f33_a_deaf_connection_is_noticed_and_rebuilt() -> Result<()> {
    let lab =
        cloud().broker_proxies().set_on("node2", "oslo_messaging_rabbit", "heartbeat_timeout_threshold", "2").up()?;
    let (pair, rule) = Pair::boot(&lab)?;
    let node = lab.node(2);

    lab.broker_link(node).black_hole();
    lab.api().delete(&rule)?;
    let newcomer = lab.plug(2, &lab.api().port(&pair.network)?)?;
    eventually("the agent notices the silence", || Ok(tree(node)?.contains("/ovs/rpc/connection\",\"at\"")))?;
    lab.broker_link(node).cut();
    lab.broker_link(node).restore();
    lab.api().wait_active(newcomer.port())?;
    pair.wait_blocked()
}

#[test]
fn f37_late_and_repeated_pushes_change_nothing() -> Result<()> {
    const TOPIC: &str = "neutron-vo-Port-1.7";
    let lab = cloud().up()?;
    let (pair, _) = Pair::boot(&lab)?;
    let (api, port, operator) = (lab.api(), pair.b.port(), Operator::connect(&lab)?);
    operator.record(TOPIC)?;
    let set_enabled = |enabled: bool| {
        api.update(port, json!({"admin_state_up": enabled}))?;
        api.wait_status(port, if enabled { "ACTIVE" } else { "DOWN" })?;
        operator.recorded(|data| data["id"] == port.id() && data["admin_state_up"] == enabled)
    };
    let (older, newer) = (set_enabled(false)?, set_enabled(true)?);
    let answers = || pair.a.can_ping(pair.b.ip());

    let ping = pair.a.stream_ping(pair.b.ip())?;
    [&newer, &newer, &older, &older, &json!({"method": "push"})]
        .into_iter()
        .try_for_each(|push| operator.send(TOPIC, push))?;
    lab.node(2).role(Role::Ovs).wait_log("bad arguments to push")?;
    holds_for(Duration::from_secs(1), "the port stays up", answers)?;
    ping.stop().lossless()?;

    let in_use =
        || Ok::<_, anyhow::Error>(installed(lab.node(2), "br-int")?.concat().contains(&pair.b.mac().to_string()));
    assert!(in_use()?);
    api.delete(port)?;
    eventually("the port's flows go", || Ok(!in_use()?))?;
    [&newer, &json!({"method": "last"})].into_iter().try_for_each(|push| operator.send(TOPIC, push))?;
    lab.node(2).role(Role::Ovs).wait_log("no RPC method \"last\"")?;
    holds_for(Duration::from_secs(1), "the port stays deleted", || Ok(!in_use()?))?;
    assert!(!tree(lab.node(2))?.contains("/ovs/rpc/consumers/Port\",\"at\""), "a consumer restarted");
    Ok(())
}
