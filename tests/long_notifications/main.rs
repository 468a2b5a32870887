//! Notifications while their broker, their queue or their server fails.

mod backlog;
#[path = "../metering/collector.rs"]
pub mod collector;

use std::{collections::BTreeSet, net::Ipv4Addr, thread};

use collector::Collector;
use isospin_lab::{Builder, Database, Lab, Proxy, Result, Role, eventually, json};

const SECTION: &str = "oslo_messaging_notifications";

fn cloud() -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).set(SECTION, "driver", "messagingv2")
}

/// The names of the networks whose creation has been announced, in order.
fn created(collector: &mut Collector) -> Result<Vec<String>> {
    let events = collector.events()?.filter(|event| event["event_type"] == "network.create.end");
    Ok(events.map(|event| event["payload"]["network"]["name"].as_str().unwrap_or_default().to_owned()).collect())
}

fn create(lab: &Lab, names: impl IntoIterator<Item = impl ToString>) -> Result<Vec<String>> {
    let names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    for name in &names {
        lab.api().create("networks", json!({"name": name}))?;
    }
    Ok(names)
}

fn wait_shown(lab: &Lab, words: &str) -> Result<()> {
    eventually(&format!("the tree says {words:?}"), || {
        Ok(lab.ctl().actor("/server/notifications/topics")?.waiting_for.is_some_and(|what| what.contains(words)))
    })
}

fn queue_length(lab: &Lab, queue: &str) -> Result<usize> {
    let queues = lab.rabbitmqctl(&["list_queues", "name", "messages"])?;
    Ok(queues.lines().find_map(|line| line.strip_prefix(queue)).map_or(Ok(0), |count| count.trim().parse())?)
}

#[test]
fn a_broker_that_is_down_or_silent_delays_no_port_and_loses_no_event() -> Result<()> {
    let url = "rabbit://neutron:neutron@127.0.0.1:5673/";
    let lab = cloud().set(SECTION, "driver", "log").set(SECTION, "transport_url", url).up()?;
    let mut names = create(&lab, 0..300)?;
    let network = lab.api().network("198.19.0.0/24")?;
    lab.boot(1, &network)?;
    wait_shown(&lab, "unreachable")?;
    lab.ctl().isospin(&["health"])?;
    lab.server().wait_log("port.update.end")?;
    lab.server().crash_and_start()?;
    lab.wait_api()?;

    let link = Proxy::within_lab(lab.ctl(), 5673, lab.ctl(), (Ipv4Addr::LOCALHOST, 5672).into())?;
    let mut collector = Collector::new(&lab)?;
    names.push(network.text("name").to_owned());
    eventually("all have come, in order", || Ok(created(&mut collector)? == names))?;

    link.hold();
    names.extend(create(&lab, ["held"])?);
    lab.boot(1, &network)?;
    link.cut();
    link.restore();
    eventually("the rest have come", || Ok(created(&mut collector)? == names))
}

#[test]
fn a_queue_that_is_unread_or_full_holds_up_only_its_own_topic() -> Result<()> {
    let lab =
        cloud().set(SECTION, "topics", "notifications,other").set("isospin", "max_unread_notifications", "10").up()?;
    let (mut collector, mut names) = (Collector::new(&lab)?, Vec::new());
    for batch in [0..5, 5..20] {
        names.extend(create(&lab, batch)?);
        eventually("the topic that is read has all", || Ok(created(&mut collector)? == names))?;
    }
    wait_shown(&lab, "other.info has 10 unread")?;
    assert_eq!(queue_length(&lab, "other.info")?, 10);
    lab.rabbitmqctl(&["purge_queue", "other.info"])?;
    eventually("the topic goes on", || Ok(queue_length(&lab, "other.info")? == 30))?;

    lab.rabbitmqctl(&["purge_queue", "other.info"])?;
    let policy = json!({"max-length": 0, "overflow": "reject-publish"}).to_string();
    lab.rabbitmqctl(&["set_policy", "full", "^notifications", &policy])?;
    names.extend(create(&lab, 20..23)?);
    wait_shown(&lab, "reject-publish")?;
    eventually("the other topic has them", || Ok(queue_length(&lab, "other.info")? == 6))?;
    lab.rabbitmqctl(&["clear_policy", "full"])?;
    eventually("the refused ones have come", || Ok(created(&mut collector)? == names))
}

#[test]
fn an_event_that_is_too_large_waits_for_a_higher_limit_and_others_pass() -> Result<()> {
    let lab = cloud().up()?;
    let set_limit = |bytes: usize| {
        // RabbitMQ 3 reads the first, and 4 the second.
        let both = format!(
            "application:set_env(rabbit, max_message_size, {bytes}), persistent_term:put(max_message_size, {bytes})."
        );
        lab.rabbitmqctl(&["eval", &both])?;
        lab.server().restart()?;
        lab.wait_api()
    };
    set_limit(100_000)?;
    let addresses = Vec::from_iter((0..10_000).map(|n| format!("{}/32", Ipv4Addr::from(0x0a00_0000 + n))));
    lab.api().create("address-groups", json!({"addresses": addresses}))?;
    let (names, mut collector) = (create(&lab, ["after"])?, Collector::new(&lab)?);
    eventually("the next has come", || Ok(created(&mut collector)? == names))?;
    wait_shown(&lab, "max_message_size")?;
    set_limit(16 << 20)?;
    eventually("it has come", || Ok(collector.events()?.any(|event| event["event_type"] == "address_group.create.end")))
}

fn a_killed_server_loses_no_event(database: Database) -> Result<()> {
    let lab = cloud().role(Role::Dhcp, &[]).servers(2).database(database).up()?;
    let (apis, mut collector) = ([lab.server_host(1).api()?, lab.server_host(2).api()?], Collector::new(&lab)?);
    let network = lab.api().create("networks", json!({}))?;
    thread::scope(|scope| {
        let victim = scope.spawn(|| while apis[1].port(&network).is_ok() {});
        for number in 0..150 {
            apis[if number < 100 { number % 2 } else { 0 }].update(&network, json!({"name": number.to_string()}))?;
            if number == 100 {
                lab.server_host(2).role(Role::Server).kill()?;
            }
        }
        victim.join().unwrap();
        anyhow::Ok(())
    })?;
    let mut field_of = |event_type: &str, pointer: &str| {
        let events = collector.events()?.filter(|event| event["event_type"] == event_type);
        anyhow::Ok(Vec::from_iter(events.filter_map(|event| Some(event.pointer(pointer)?.as_str()?.to_owned()))))
    };
    let names = Vec::from_iter((0..150).map(|number| number.to_string()));
    eventually("each update has come, in order", || {
        Ok(field_of("network.update.end", "/payload/network/name")? == names)
    })?;
    let stored = BTreeSet::from_iter(lab.api().list("ports")?.iter().map(|port| port.id().to_owned()));
    assert_eq!(BTreeSet::from_iter(field_of("port.create.end", "/payload/port/id")?), stored);
    eventually("the outbox is empty", || Ok(lab.sql("neutron", "SELECT COUNT(*) FROM isospin_outbox")? == "0"))
}

#[test]
fn a_killed_server_loses_no_event_on_postgres() -> Result<()> {
    a_killed_server_loses_no_event(Database::Postgres)
}

#[test]
fn a_killed_server_loses_no_event_on_mariadb() -> Result<()> {
    a_killed_server_loses_no_event(Database::MariaDb)
}
