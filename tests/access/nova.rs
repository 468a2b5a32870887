//! Events for Nova, against a stand-in for its external-events API.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU16, Ordering},
};

use isospin_lab::{Builder, Database, Host, Lab, Resource, Result, Role, StandIn, Value, eventually, json};

use crate::{
    ISOSPIN,
    keystone::{keystone, with_account},
    server,
};

const INSTANCE: &str = "7b0c5f6e-51f3-4c0e-9f0a-3d2f1c9b8a77";
const OWN: &str = "1c6e0d3a-7b52-4f19-8a44-6d0b9e2f5c31";
const SHELVED: &str = "2d7f1e4b-8c63-4a2a-9b55-7e1caf306d42";
const DELETED: &str = "3e802f5c-9d74-4b3b-8c66-8f2db0417e53";

fn notifying(builder: Builder) -> Builder {
    with_account(builder, "nova")
        .set("DEFAULT", "notify_nova_on_port_status_changes", "true")
        .set("DEFAULT", "notify_nova_on_port_data_changes", "true")
        .set("DEFAULT", "send_events_interval", "0.2")
}

/// Answers with whatever `status` holds.
fn nova(host: &Host, status: Arc<AtomicU16>) -> Result<StandIn> {
    StandIn::start(host, 8774, move |heard| match (&*heard.target, &*heard.header("x-auth-token")) {
        ("/v2.1/os-server-external-events", "own-0") => (status.load(Ordering::SeqCst), vec![], heard.json()),
        (target, "own-0") if target.starts_with("/v2.1/servers?") => (200, vec![], json!({"servers": []})),
        _ => (401, vec![], Value::Null),
    })
}

fn batches(nova: &StandIn) -> Vec<Vec<Value>> {
    nova.heard().iter().filter_map(|heard| heard.json()["events"].as_array().cloned()).collect()
}

fn wait_event(nova: &StandIn, port: &Resource, name: &str) -> Result<()> {
    eventually(name, || {
        Ok(batches(nova).concat().iter().any(|event| event["name"] == name && event["tag"] == port.id()))
    })
}

fn instance_port(network: &Resource) -> Value {
    json!({"network_id": network.id(), "device_owner": "compute:nova", "device_id": INSTANCE})
}

#[test]
fn nova_follows_a_port_from_plug_to_deletion() -> Result<()> {
    let lab = notifying(Lab::standalone(ISOSPIN)).prepare()?;
    let (_keystone, nova) = (keystone(lab.node(1), Arc::default())?, nova(lab.node(1), Arc::new(200.into()))?);
    lab.start()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let port = lab.api().create("ports", instance_port(&network))?;
    let guest = lab.boot_port(1, &port)?;
    wait_event(&nova, &port, "network-vif-plugged")?;
    guest.unplug()?;
    wait_event(&nova, &port, "network-vif-unplugged")?;
    lab.api().delete(&port)?;
    wait_event(&nova, &port, "network-vif-deleted")?;

    let plain = |name| json!({"name": name, "server_uuid": INSTANCE, "tag": port.id()});
    let completed = |name| json!({"name": name, "server_uuid": INSTANCE, "tag": port.id(), "status": "completed"});
    let expected = [
        plain("network-changed"),
        completed("network-vif-plugged"),
        completed("network-vif-unplugged"),
        plain("network-vif-deleted"),
    ];
    assert_eq!(batches(&nova).concat(), expected, "the DHCP port causes no event");
    Ok(())
}

#[test]
fn a_moved_floating_ip_changes_both_ports() -> Result<()> {
    let lab = notifying(server()).set("DEFAULT", "service_plugins", "router").up()?;
    let (_keystone, nova) = (keystone(lab.node(1), Arc::default())?, nova(lab.node(1), Arc::new(200.into()))?);
    let api = lab.api();
    let outside = api.network_with("198.18.2.0/24", json!({"router:external": true}))?;
    let inside = api.create("networks", json!({}))?;
    let subnet = api.subnet(&inside, "198.19.0.0/24", json!({}))?;
    let router = api.create("routers", json!({"external_gateway_info": {"network_id": outside.id()}}))?;
    api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet.id()}))?;
    let ports = api.create_all("ports", vec![instance_port(&inside); 2])?;

    let address = api.create("floatingips", json!({"floating_network_id": outside.id(), "port_id": ports[0].id()}))?;
    api.update(&address, json!({"port_id": ports[1].id()}))?;
    wait_event(&nova, &ports[1], "network-changed")?;
    let heard = |port: &Resource| batches(&nova).concat().iter().filter(|event| event["tag"] == port.id()).count();
    assert_eq!((heard(&ports[0]), heard(&ports[1])), (2, 1));
    Ok(())
}

#[test]
fn events_outlast_an_outage_and_a_crash_and_arrive_as_one_batch() -> Result<()> {
    let lab = notifying(server()).set("nova", "timeout", "3").up()?;
    let status = Arc::new(AtomicU16::new(503));
    let (_keystone, failing) = (keystone(lab.node(1), Arc::default())?, nova(lab.node(1), status.clone())?);
    let network = lab.api().create("networks", json!({}))?;
    let ports = lab.api().create_all("ports", vec![instance_port(&network); 6])?;
    ports[1..].iter().try_for_each(|port| lab.api().delete(port))?;
    eventually("a second attempt", || Ok(failing.heard().len() >= 2))?;
    eventually("a visible wait", || Ok(lab.node(1).isospin(&["tree"])?.contains("503 Service Unavailable")))?;
    lab.server().kill()?;
    drop(failing);

    // Nova's answer for instances that it no longer has; trying again would block every later event.
    status.store(404, Ordering::SeqCst);
    let nova = nova(lab.node(1), status)?;
    lab.start()?;
    wait_event(&nova, &ports[5], "network-vif-deleted")?;
    lab.api().update(&ports[0], json!({"name": "renamed"}))?;
    wait_event(&nova, &ports[0], "network-changed")?;
    assert_eq!(batches(&nova).iter().map(Vec::len).collect::<Vec<_>>(), [5, 1]);
    Ok(())
}

#[test]
fn a_failing_instance_delays_only_its_own_events_and_a_rejected_event_only_itself() -> Result<()> {
    let lab = notifying(server()).up()?;
    let (cell, taken) = (Arc::new(AtomicU16::new(500)), Arc::new(Mutex::new(Vec::<Value>::new())));
    let network = lab.api().create("networks", json!({}))?;
    let mut elsewhere = instance_port(&network);
    elsewhere["device_id"] = json!("0d9f1c52-8a3e-4b7d-9c61-5e2f7a4b3c10");
    let stuck = lab.api().create_all("ports", vec![instance_port(&network); 3])?;
    let others = lab.api().create_all("ports", vec![elsewhere; 3])?;
    // Keystone is not there yet, so these make one batch.
    [&stuck[0], &others[0], &others[1], &stuck[1]].into_iter().try_for_each(|port| lab.api().delete(port))?;

    let (status, log, rejected) = (cell.clone(), taken.clone(), others[0].id().to_owned());
    let _nova = StandIn::start(lab.node(1), 8774, move |heard| {
        let events = heard.json()["events"].as_array().cloned().unwrap_or_default();
        let mut status = status.load(Ordering::SeqCst);
        if events.iter().all(|event| event["server_uuid"] != INSTANCE) {
            status = if events.iter().any(|event| event["tag"] == rejected) { 400 } else { 200 };
        }
        if status == 200 {
            log.lock().unwrap().extend(events.iter().map(|event| event["tag"].clone()));
        }
        (status, vec![], Value::Null)
    })?;
    let _keystone = keystone(lab.node(1), Arc::default())?;
    let has_taken = |ports: &[&Resource]| Ok(taken.lock().unwrap().iter().eq(ports.iter().map(|port| &port["id"])));
    eventually("the other instance's event", || has_taken(&[&others[1]]))?;
    [&stuck[2], &others[2]].into_iter().try_for_each(|port| lab.api().delete(port))?;
    eventually("its next event", || has_taken(&[&others[1], &others[2]]))?;
    let is_shown = || lab.node(1).isospin(&["tree"]).map(|tree| tree.contains(INSTANCE) && tree.contains("500"));
    eventually("the instance in the tree", is_shown)?;

    cell.store(200, Ordering::SeqCst);
    eventually("every event, in order", || has_taken(&[&others[1], &others[2], &stuck[0], &stuck[1], &stuck[2]]))?;
    eventually("a clean tree", || Ok(!is_shown()?))
}

/// What the account in `[nova]` is to Nova.
#[derive(Clone, Copy, PartialEq)]
enum Rights {
    Unknown,
    Member,
    Service,
    Admin,
}

/// Has `INSTANCE` in another project, `OWN` in the account's, and `SHELVED` on no host. Notes the tags that it takes.
fn discerning_nova(host: &Host, rights: Arc<Mutex<Rights>>, taken: Arc<Mutex<Vec<Value>>>) -> Result<StandIn> {
    StandIn::start(host, 8774, move |heard| {
        let rights = *rights.lock().unwrap();
        match (rights, &*heard.method) {
            (Rights::Unknown, _) => return (401, vec![], Value::Null),
            (Rights::Member, _) | (Rights::Service, "GET") => return (403, vec![], Value::Null),
            (Rights::Admin, "GET") => return (200, vec![], json!({"servers": []})),
            _ => {}
        }
        let mut events = heard.json()["events"].as_array().cloned().unwrap_or_default();
        for event in &mut events {
            let code = match event["server_uuid"].as_str() {
                Some(OWN) => 200,
                Some(INSTANCE) if rights == Rights::Admin => 200,
                Some(SHELVED) if rights == Rights::Admin => 422,
                _ => 404,
            };
            event["code"] = json!(code);
            if code == 200 {
                taken.lock().unwrap().push(event["tag"].clone());
            }
        }
        (if events.iter().all(|event| event["code"] == 200) { 200 } else { 207 }, vec![], json!({"events": events}))
    })
}

#[test]
fn a_refused_account_is_named_and_loses_no_event_and_a_deleted_instance_is_no_fault() -> Result<()> {
    let lab = notifying(server()).up()?;
    let node = lab.node(1);
    let (rights, taken) = (Arc::new(Mutex::new(Rights::Unknown)), Arc::<Mutex<Vec<Value>>>::default());
    let (_keystone, _nova) = (keystone(node, Arc::default())?, discerning_nova(node, rights.clone(), taken.clone())?);
    let network = lab.api().create("networks", json!({}))?;
    let delete_port_of = |instance: &str| -> Result<Value> {
        let mut fields = instance_port(&network);
        fields["device_id"] = json!(instance);
        let port = lab.api().create("ports", fields)?;
        lab.api().delete(&port).map(|()| port["id"].clone())
    };
    let doctor = || -> Result<Value> {
        let command = ["doctor", "server", "--json"].map(str::to_owned).to_vec();
        let output = node.try_isospin(&[command, node.config_args(&[Role::Server])].concat())?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        let mut checks = report["checks"].as_array().into_iter().flatten();
        Ok(checks.find(|check| check["check"] == "nova").unwrap_or(&report).clone())
    };

    let (foreign, own) = (delete_port_of(INSTANCE)?, delete_port_of(OWN)?);
    for (now, cause) in [
        (Rights::Unknown, "check Nova's [keystone_authtoken]"),
        (Rights::Member, "the roles admin and service"),
        (Rights::Service, "the role admin"),
    ] {
        *rights.lock().unwrap() = now;
        eventually(cause, || Ok(node.isospin_json(&["tree"])?.to_string().contains(cause)))?;
        eventually("the cause in the log", || Ok(lab.server().log().contains(cause)))?;
        let finding = doctor()?;
        assert!(finding["status"] == "failed" && finding["fix"].to_string().contains(cause), "{finding:#}");
    }

    *rights.lock().unwrap() = Rights::Admin;
    eventually("each event, once", || Ok(taken.lock().unwrap().iter().eq([&own, &foreign])))?;
    let is_clean = || Ok(!node.isospin(&["tree"])?.contains("Nova"));
    eventually("a clean tree", is_clean)?;
    assert_eq!(doctor()?["status"], "ok");

    let logged = lab.server().log().len();
    delete_port_of(DELETED)?;
    delete_port_of(SHELVED)?;
    // The second batch leaves only when the answer to the first has been dealt with.
    for _ in 0..2 {
        let last = delete_port_of(INSTANCE)?;
        eventually("the event behind them", || Ok(taken.lock().unwrap().contains(&last)))?;
    }
    let log = lab.server().log();
    assert!(is_clean()? && !log[logged..].contains("Nova"), "{log}");
    Ok(())
}

#[test]
fn more_retries_than_database_connections_all_end() -> Result<()> {
    let lab = notifying(server().database(Database::Postgres)).up()?;
    let status = Arc::new(AtomicU16::new(500));
    let (_keystone, nova) = (keystone(lab.node(1), Arc::default())?, nova(lab.node(1), status.clone())?);
    let network = lab.api().create("networks", json!({}))?;
    let of_instance = |number: usize| {
        let mut port = instance_port(&network);
        port["device_id"] = json!(format!("{}{number:02}", &INSTANCE[..34]));
        port
    };
    let ports = lab.api().create_all("ports", Vec::from_iter((0..40).map(of_instance)))?;
    ports.iter().try_for_each(|port| lab.api().delete(port))?;
    eventually("several rounds of retries", || Ok(nova.heard().len() >= 3 * ports.len()))?;
    status.store(200, Ordering::SeqCst);
    let waiting = "SELECT count(*) FROM isospin_outbox WHERE queue LIKE 'nova%'";
    eventually("every event is taken", || Ok(lab.sql("neutron", waiting)?.trim() == "0"))
}

#[test]
fn two_servers_send_each_event_once() -> Result<()> {
    let lab = notifying(Lab::cloud(ISOSPIN, 0).servers(2).database(Database::Postgres)).up()?;
    let hosts = [lab.server_host(1), lab.server_host(2)];
    let _keystones = [keystone(hosts[0], Arc::default())?, keystone(hosts[1], Arc::default())?];
    // Slow enough that the other server looks at the outbox in the meantime.
    let slow = |host: &Host| {
        StandIn::start(host, 8774, |heard| {
            std::thread::sleep(std::time::Duration::from_millis(600));
            (200, vec![], heard.json())
        })
    };
    let novas = [slow(hosts[0])?, slow(hosts[1])?];
    let network = lab.api().create("networks", json!({}))?;
    let ports = lab.api().create_all("ports", vec![instance_port(&network); 20])?;
    let heard = || novas.iter().flat_map(|nova| batches(nova).concat()).collect::<Vec<_>>();
    for (host, half) in hosts.iter().zip(ports.chunks(10)) {
        let api = host.api()?;
        half.iter().try_for_each(|port| api.delete(port))?;
        eventually("the last event", || Ok(heard().iter().any(|event| event["tag"] == half[9].id())))?;
    }
    assert_eq!(heard().len(), ports.len());
    Ok(())
}

#[test]
fn an_instance_that_is_set_aside_leaves_the_server_healthy() -> Result<()> {
    let lab = notifying(Lab::cloud(ISOSPIN, 0)).up()?;
    let host = lab.server_host(1);
    let (_keystone, _nova) = (keystone(host, Arc::default())?, nova(host, Arc::new(AtomicU16::new(500)))?);
    let network = lab.api().create("networks", json!({}))?;
    lab.api().delete(&lab.api().create("ports", instance_port(&network))?)?;
    eventually("a passed check that names the instance", || Ok(host.isospin(&["health"])?.contains(INSTANCE)))
}
