//! RabbitMQ 4, a cluster of three brokers, and three whole controllers. `scripts/test-chaos cluster` has more faults.

use std::{fs, io::Write, process::Command};

use anyhow::{Context, ensure};
use isospin_lab::{Host, Lab, Result, Role, Value, eventually};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

#[test]
fn the_default_options_work_on_a_broker_that_permits_no_transient_queue() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).prepare()?;
    let release = lab.rabbitmqctl(&["version"])?;
    ensure!(!release.starts_with("3."), "RabbitMQ {release} cannot refuse them; set ISOSPIN_RABBITMQ to a release 4");
    lab.broker().kill()?;
    let mut config = fs::File::options().append(true).open(lab.ctl().path("etc/rabbitmq.conf"))?;
    writeln!(config, "deprecated_features.permit.transient_nonexcl_queues = false")?;
    fs::remove_dir_all(lab.ctl().path("lib/rabbitmq"))?;
    lab.broker().start()?;
    lab.wait_broker()?;

    lab.start()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let first = lab.boot(1, &network)?;
    assert!(lab.rabbitmqctl(&["list_queues", "name", "durable"])?.contains("q-plugin\ttrue"));

    // A new process knows nothing of the refusal, and finds the queues durable.
    lab.server().restart()?;
    lab.node(1).role(Role::Dhcp).restart()?;
    lab.wait_api()?;
    lab.boot(1, &network)?.ping(first.ip())
}

/// The controller whose broker holds a classic queue.
fn home_of<'a>(lab: &'a Lab, queue: &str) -> Result<&'a Host> {
    let queues = lab.rabbitmqctl(&["list_queues", "name", "pid"])?;
    let pid = queues.lines().find_map(|line| line.strip_prefix(queue)?.strip_prefix('\t')).context("no such queue")?;
    let mut hosts = lab.broker_hosts();
    hosts.find(|host| pid.contains(&format!("@{}.", host.management_ip()))).with_context(|| pid.to_owned())
}

#[test]
fn a_classic_queue_on_a_dead_or_frozen_node_is_declared_on_another() -> Result<()> {
    let durable = Lab::cloud(ISOSPIN, 1).broker_cluster().set("oslo_messaging_rabbit", "amqp_durable_queues", "true");
    let lab = durable.up()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let first = lab.boot(1, &network)?;

    let broker = home_of(&lab, "q-plugin")?.process("broker");
    broker.kill()?;
    lab.boot(1, &network)?.ping(first.ip())?;
    broker.start()?;
    lab.wait_broker()?;

    let broker = home_of(&lab, "dhcp_agent.node1")?.process("broker");
    broker.freeze()?;
    lab.boot(1, &network)?.ping(first.ip())?;
    broker.thaw()?;
    eventually("the cluster is whole", || lab.check_brokers().map(|()| true))?;
    lab.boot(1, &network)?.ping(first.ip())
}

#[test]
fn losing_the_controller_with_the_active_database_node_loses_no_write() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("storm"), "0 kill controller on ctl for 12")?;
    let options = "chaos --cluster --scenario storm --seed 1 --nodes 2 --shrink 20 --json";
    let output = Command::new(ISOSPIN).current_dir(&directory).args(options.split(' ')).output()?;
    let progress = String::from_utf8_lossy(&output.stderr);
    println!("{progress}");
    assert!(output.status.success());
    let report: Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!([&report["checks"]["writes"], &report["checks"]["failover"]], ["held", "held"]);
    Ok(())
}
