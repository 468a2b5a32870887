//! The metering agent, beside isospin's other roles.

use std::{fs, os::unix::fs::PermissionsExt, thread};

use anyhow::ensure;
use isospin_lab::{Api, Host, Lab, OUTSIDE_IP, Resource, Result, Role, State, eventually, json, wait_for};

use crate::{
    ISOSPIN,
    scene::{IN, LABELS, OUT, PEER, RULES, Scene, cloud},
    site::Site,
};

fn metrics(node: &Host) -> Result<String> {
    Ok(String::from_utf8(Api::connect(node, "http://127.0.0.1:9180")?.download("/metrics")?)?)
}

fn restart_with(node: &Host, options: &[(&str, &str, &str)]) -> Result<()> {
    options.iter().try_for_each(|(section, option, value)| node.set(section, option, value))?;
    node.role(Role::Metering).restart()
}

fn gateway_port(scene: &Scene) -> Result<Resource> {
    Ok(scene.lab().api().list("ports?device_owner=network:router_gateway")?.remove(0))
}

/// Whether `trace` says that the label counts a packet of the guest with the floating IP.
fn is_traced(scene: &Scene, label: &Resource, to: &str) -> Result<bool> {
    let traced = scene.public.node().isospin(&["trace", scene.public.port().id(), "--to", to])?;
    Ok(traced.contains(&format!("counted by metering label {}", label.id())))
}

#[test]
fn a_routers_traffic_is_counted_and_shown() -> Result<()> {
    let scene = Scene::new(cloud(1).up()?, 1)?;
    let (node, label) = (scene.lab().node(1), scene.labels_count_what_their_rules_say()?);
    assert!(is_traced(&scene, &label, &PEER.to_string())? && !is_traced(&scene, &label, &OUTSIDE_IP.to_string())?);
    assert!(node.isospin(&["explain", gateway_port(&scene)?.id()])?.contains(label.id()));
    assert_eq!(scene.collector.borrow().repeats, 0);
    scene.site.wait_verified()?;

    restart_with(node, &[("isospin", "metrics_listen", "127.0.0.1:9180"), ("DEFAULT", "granular_traffic_data", "on")])?;
    let series = format!(
        "isospin_metered_bytes_total{{label_id=\"{}\",project_id={},namespace=\"qrouter-{}\"}} {}\n",
        label.id(),
        label["project_id"],
        scene.site.router.id(),
        34 * OUT + 36 * IN
    );
    eventually(&series, || Ok(metrics(node)?.contains(&series)))?;
    scene.exchange(&scene.private, 1)?;
    eventually("a report by router", || {
        let mut collector = scene.collector.borrow_mut();
        let events = collector.events()?.filter(|event| event["event_type"] == "l3.meter.router");
        Ok(events.filter_map(|event| event["payload"]["bytes"].as_u64()).sum::<u64>() == OUT + IN)
    })?;

    // Between readings, only `verify` looks.
    restart_with(node, &[("DEFAULT", "measure_interval", "3600")])?;
    scene.settle()?;
    let flush = || scene.site.namespace().sh("nft flush table inet isospin_metering");
    eventually("verify names the damage", || {
        flush()?;
        Ok(scene.verify(node).is_err_and(|error| format!("{error:#}").contains("not the wanted ones")))
    })?;
    restart_with(node, &[("DEFAULT", "measure_interval", "1")])?;
    scene.settle()?;
    flush()?;
    scene.settle()?;

    node.role(Role::Metering).stop()?;
    let release = [vec!["release".to_owned(), "metering".to_owned()], node.config_args(&[Role::Metering])].concat();
    assert!(node.try_isospin(&release)?.status.success());
    assert!(!scene.site.namespace().sh("nft list tables")?.contains("metering"));
    assert!(!node.state_dir().join("isospin/metering.json").exists());
    node.set("DEFAULT", "driver", "noop")?;
    node.role(Role::Metering).start()?;
    eventually("verify names the driver", || Ok(scene.verify(node).is_err_and(|it| format!("{it:#}").contains("noop"))))
}

#[test]
fn no_count_is_lost_or_doubled() -> Result<()> {
    let scene = Scene::new(cloud(1).broker_proxies().up()?, 1)?;
    let (lab, node, label) = (scene.lab(), scene.lab().node(1), scene.label(json!({}))?);
    let (agent, ledger) = (node.role(Role::Metering), node.state_dir().join("isospin/metering.json"));
    scene.settle()?;
    assert_eq!(fs::metadata(&ledger)?.permissions().mode() & 0o777, 0o600);

    let faults = || {
        for actor in ["ledger", "counters", "reports", "pull"] {
            node.crash_actor(&format!("/metering/{actor}"))?;
        }
        // Each strikes at another step of a reading or a report.
        for points in 1..=8 {
            for path in ["/metering/ledger", "/metering/counters", "/metering/reports"] {
                let before = node.wait_state(path, State::Running)?;
                node.isospin(&["restart", "--panic", "--after", &points.to_string(), path])?;
                node.wait_restart(&before)?;
            }
            agent.crash_and_start()?;
            eventually("the agent is back", || node.actor("/metering").map(|_| true))?;
        }
        anyhow::Ok(())
    };
    let mut sent = thread::scope(|scope| {
        let (faults, mut sent) = (scope.spawn(faults), 0);
        while !faults.is_finished() {
            scene.exchange(&scene.private, 1)?;
            sent += 1;
            thread::sleep(std::time::Duration::from_millis(10));
        }
        faults.join().unwrap().map(|()| sent)
    })?;
    scene.wait_reported(&label, sent, sent)?;
    println!("{sent} exchanges; {} events came twice with one id", scene.collector.borrow().repeats);
    let mut exchange = |times| {
        sent += times;
        scene.exchange(&scene.public, times).map(|()| sent)
    };

    // With no broker, and so no server, the agent counts on across a restart.
    lab.broker_link(node).cut();
    exchange(3)?;
    node.wait_state("/metering/reports", State::Waiting)?;
    agent.crash_and_start()?;
    let sent = exchange(4)?;
    lab.broker_link(node).restore();
    scene.wait_reported(&label, sent, sent)?;

    // Nothing is reported that could not be saved.
    let obstacle = ledger.with_added_extension("new");
    eventually("the draft's name is taken", || Ok(fs::create_dir(&obstacle).is_ok()))?;
    let (before, sent) = (node.wait_state("/metering/counters", State::Waiting)?, exchange(2)?);
    agent.crash_and_start()?;
    assert!(before.waiting_for.is_some_and(|what| what.contains("metering.json")));
    node.wait_state("/metering/counters", State::Waiting)?;
    fs::remove_dir(&obstacle)?;
    scene.wait_reported(&label, sent, sent)?;

    // The L3 agent keeps to its own table.
    node.role(Role::L3).crash_and_start()?;
    let sent = exchange(5)?;
    scene.site.wait_verified()?;
    scene.wait_reported(&label, sent, sent)?;

    // A label that goes while the agent is down is reported to the end.
    let second = scene.label(json!({}))?;
    scene.settle()?;
    agent.kill()?;
    let sent = exchange(6)?;
    lab.api().delete(&label)?;
    agent.start()?;
    scene.wait_reported(&label, sent, sent)?;
    scene.wait_reported(&second, 6, 6)?;

    // Without its ledger the agent cannot tell what has been reported, and so begins at zero.
    agent.stop()?;
    fs::write(&ledger, "{")?;
    node.set("DEFAULT", "measure_interval", "3600")?;
    agent.start()?;
    scene.settle()?;

    // No reading is due before the namespace goes.
    exchange(7)?;
    lab.api().update(&scene.site.router, json!({"admin_state_up": false}))?;
    scene.wait_reported(&second, 13, 13)?;
    lab.api().update(&scene.site.router, json!({"admin_state_up": true}))?;
    scene.private.ping(OUTSIDE_IP)?;
    scene.settle()?;
    scene.exchange(&scene.private, 8)?;
    node.sh(format!("ip netns delete qrouter-{}", scene.site.router.id()))?;
    scene.wait_reported(&second, 21, 21)?;
    scene.private.ping(OUTSIDE_IP)?;
    scene.site.wait_verified()
}

#[test]
fn a_distributed_router_is_counted_where_each_packet_leaves() -> Result<()> {
    let scene = Scene::new(cloud(2).distributed(&[1]).up()?, 2)?;
    let label = scene.labels_count_what_their_rules_say()?;
    let reports = scene.wait_reported(&label, 34, 36)?;
    let packets = |host| reports.iter().filter(move |it| it["host"] == host).filter_map(|it| it["pkts"].as_u64());
    assert_eq!([packets("node1").sum::<u64>(), packets("node2").sum()], [46, 24], "by SNAT and by the floating IP");
    assert!(is_traced(&scene, &label, &PEER.to_string())?);
    Ok(())
}

#[test]
fn an_ha_router_is_counted_on_whichever_host_is_active() -> Result<()> {
    let scene = Scene::new(cloud(2).ha().set("DEFAULT", "ha_vrrp_advert_int", "1").up()?, 1)?;
    let (lab, router, label) = (scene.lab(), &scene.site.router, scene.label(json!({}))?);
    scene.settle()?;
    scene.exchange(&scene.public, 5)?;
    let agents = lab.api().list("agents?binary=neutron-l3-agent")?;
    let active = wait_for("an active host", || {
        let reports = scene.wait_reported(&label, 5, 5)?;
        let host = reports.iter().find(|report| report["pkts"] != 0).map(|report| &report["host"]);
        Ok(agents.iter().find(|agent| Some(&agent["host"]) == host))
    })?;

    lab.api().request("DELETE", &format!("{}/l3-routers/{}", active.path(), router.id()), json!(null))?.ok()?;
    let left = lab.host(active.text("host"))?;
    eventually("the router has left", || Ok(!left.netns_names()?.concat().contains(router.id())))?;
    scene.private.ping(OUTSIDE_IP)?;
    scene.exchange(&scene.private, 7)?;
    let reports = scene.wait_reported(&label, 12, 12)?;
    let others = reports.iter().filter(|report| report["host"] != left.name());
    ensure!(others.filter_map(|report| report["pkts"].as_u64()).sum::<u64>() == 14, "{reports:?}");
    scene.settle()
}

#[test]
fn standalone_counts_ipv6_for_prometheus() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).role(Role::Metering, &[1]).set("DEFAULT", "service_plugins", "router,metering");
    let site = Site::new(
        lab.set("DEFAULT", "measure_interval", "1").set("isospin", "metrics_listen", "127.0.0.1:9180").up()?,
    )?;
    let (api, outside, inner) = (site.lab.api(), site.lab.outside(), "2001:db8:1::/64");
    api.subnet(&site.external, "2001:db8::/64", json!({"enable_dhcp": false, "gateway_ip": "2001:db8::1"}))?;
    let network = api.create("networks", json!({"port_security_enabled": false}))?;
    site.attach(api.subnet(&network, inner, json!({"enable_dhcp": false, "gateway_ip": "2001:db8:1::1"}))?.id())?;
    let guest = site.lab.plug(1, &api.port(&network)?)?;
    guest.sh(format!("ip address add {}/64 dev eth0 nodad; ip route add default via 2001:db8:1::1", guest.ip()))?;
    let gateway = api.list("ports?device_owner=network:router_gateway")?[0].ips().into_iter().max().unwrap();
    outside.sh(format!(
        "ip address add 2001:db8::1/64 nodad dev $(ip -o address show to {OUTSIDE_IP} | cut -d' ' -f2)
         ip route add {inner} via {gateway}"
    ))?;
    guest.ping("2001:db8::1")?;

    let label = api.create(LABELS, json!({}))?;
    api.create(RULES, json!({"metering_label_id": label.id(), "direction": "ingress", "remote_ip_prefix": inner}))?;
    site.wait_verified()?;
    guest.run(&["busybox", "ping", "-c", "1", "-s", "52", "2001:db8::1"])?;
    eventually("the answer's 100 bytes are counted", || {
        let text = metrics(site.node())?;
        Ok(text.lines().any(|line| line.starts_with("isospin_metered_bytes_total") && line.ends_with("} 100")))
    })
}
