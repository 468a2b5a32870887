//! The broker faults that take minutes.

#[path = "../broker/pair.rs"]
mod pair;

use std::{fs, time::Duration};

use isospin_lab::{Lab, Result, Role, eventually, holds_for, json};
use pair::{Pair, cloud, installed, tree};

#[test]
fn f2_traffic_outlasts_two_minutes_with_no_broker() -> Result<()> {
    let lab = cloud().up()?;
    let (pair, rule) = Pair::boot(&lab)?;
    // A guest is plugged in while the pings cross a tunnel.
    lab.node(2).disable_datapath_cache()?;
    let ping = pair.a.stream_ping(pair.b.ip())?;

    let flows = installed(lab.node(2), "br-tun")?;
    lab.broker().kill()?;
    lab.nodes().try_for_each(|node| node.role(Role::Ovs).crash_and_start())?;
    holds_for(Duration::from_secs(120), "the agents run", || {
        Ok(lab.nodes().all(|node| node.role(Role::Ovs).is_running()))
    })?;
    assert!(tree(lab.node(2))?.contains("the message broker"));
    assert_eq!(installed(lab.node(2), "br-tun")?, flows);
    lab.broker().start()?;
    // The server has given the agents up by now, and binds no port to a dead one.
    lab.start()?;
    lab.boot(2, &pair.network)?.ping(pair.a.ip())?;
    ping.stop().lossless()?;

    lab.api().delete(&rule)?;
    pair.wait_blocked()
}

#[test]
fn a_large_group_comes_back_from_disk_with_no_broker() -> Result<()> {
    let lab = cloud().up()?;
    let (pair, _) = Pair::boot(&lab)?;
    let (api, node) = (lab.api(), lab.node(2));
    api.put(&format!("quotas/{}", pair.network["project_id"].as_str().unwrap()), json!({"quota": {"port": -1}}))?;
    let member = json!({"network_id": api.network("10.0.0.0/21")?.id()});
    api.create_all("ports", vec![member; 1000])?;
    eventually("the disk copy has a line for each member", || {
        Ok(fs::read_to_string(node.path("lib/isospin/ovs-cache.json"))?.lines().count() == 1 + 1001)
    })?;

    lab.broker().kill()?;
    node.role(Role::Ovs).kill()?;
    node.vswitchd().crash_and_start()?;
    node.role(Role::Ovs).start()?;
    pair.a.ping(pair.b.ip())
}

/// How many queues there are, and how many messages in all.
fn backlog(lab: &Lab) -> Result<(usize, u64)> {
    let depths = lab.rabbitmqctl(&["list_queues", "messages"])?;
    Ok((depths.lines().count(), depths.lines().map(str::parse::<u64>).sum::<Result<_, _>>()?))
}

fn restarts_leave_nothing(lab: &Lab) -> Result<()> {
    let (pair, _) = Pair::boot(lab)?;
    let (node, (queues, _)) = (lab.node(2), backlog(lab)?);
    for round in 0..50 {
        let agent = node.role(Role::Ovs);
        if round % 2 == 0 { agent.kill() } else { agent.stop() }?;
        let port = lab.api().bind(&lab.api().port(&pair.network)?, node)?;
        agent.start()?;
        lab.api().delete(&port)?;
        eventually("the agent has all its queues", || {
            Ok(tree(node)?.contains("RabbitMQ at") && !tree(node)?.contains("the consumers"))
        })?;
    }
    eventually("the broker is as it was", || Ok(backlog(lab)? == (queues, 0)))?;
    lab.boot(2, &pair.network)?.ping(pair.a.ip())
}

#[test]
fn f34_fifty_restarts_leave_no_classic_queue() -> Result<()> {
    restarts_leave_nothing(&cloud().up()?)
}

#[test]
fn f34_fifty_restarts_leave_no_quorum_queue() -> Result<()> {
    let rabbit = "oslo_messaging_rabbit";
    restarts_leave_nothing(
        &cloud()
            .set(rabbit, "rabbit_quorum_queue", "true")
            .set(rabbit, "rabbit_transient_quorum_queue", "true")
            .up()?,
    )
}
