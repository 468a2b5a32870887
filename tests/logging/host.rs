//! What isospin's agent writes, and what it withstands.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use isospin_lab::{Builder, Guest, Host, Lab, PATIENCE, Result, Role, State, eventually, json};

use crate::{
    ISOSPIN,
    scene::{LOGS, Scene, send, socket},
};

const WRITER: &str = "/ovs/switch/log-writer";

fn lab() -> Builder {
    Lab::standalone(ISOSPIN).set("DEFAULT", "service_plugins", "qos,log")
}

fn wait_verified(node: &Host) -> Result<()> {
    eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))
}

fn wait_explained(guest: &Guest, text: &str) -> Result<()> {
    eventually(&format!("explain to say {text:?}"), || {
        Ok(guest.node().isospin(&["explain", guest.port().id()])?.contains(text))
    })
}

#[test]
fn a_log_follows_its_group_until_it_is_deleted() -> Result<()> {
    let scene = Scene::new(lab())?;
    scene.a_log_follows_its_group_until_it_is_deleted(scene.by_group())?;
    let node = scene.lab.node(1);
    eventually("the meters to go", || Ok(!node.ofctl("dump-meters br-int")?.contains("meter=")))?;
    assert!(node.written_flows()?.iter().all(|flow| !flow.contains("controller(")));
    Ok(())
}

#[test]
fn each_packet_that_a_log_asks_for_has_one_line_and_no_other_has() -> Result<()> {
    let scene = Scene::new(lab())?;
    let Scene { lab, web, server, client, .. } = &scene;
    let grant = json!({"object_type": "security_group", "object_id": web.id(), "action": "access_as_shared", "target_tenant": "blue"});
    lab.api().create("rbac-policies", grant)?;
    let stranger = scene.boot("blue", &[web])?;
    scene.allow(web, 80, json!({"ethertype": "IPv6"}))?;
    let log = scene.log(json!({"resource_id": web.id()}))?;
    scene.wait_logged("DROP", client, server, 1)?;
    wait_verified(lab.node(1))?;
    // Addresses are resolved first, so that no packet is late.
    for (from, to) in [(client, server), (client, &stranger), (&stranger, server)] {
        for ip in to.port().ips() {
            from.sh(format!("ip neighbour replace {ip} lladdr {} dev eth0", to.mac()))?;
        }
    }

    let (listener, sender) = (socket(server, 80)?, socket(client, 5000)?);
    listener.set_read_timeout(Some(PATIENCE))?;
    let mut expected = Vec::new();
    let mut expect = |what: &str, port: u16, source: u16| expected.push(format!("{what} {port} {source}"));
    for (source, (ip, length)) in (5001..).zip(server.port().ips().into_iter().flat_map(|ip| [(ip, 6), (ip, 4000)])) {
        let sender = socket(client, source)?;
        sender.set_read_timeout(Some(PATIENCE))?;
        // Only the first packet of a connection, whole or in fragments.
        for _ in 0..2 {
            sender.send_to(&vec![b's'; length], (ip, 80))?;
            let (received, from) = listener.recv_from(&mut [0; 5000])?;
            assert_eq!(received, length);
            listener.send_to(b"answer", from)?;
            sender.recv(&mut [0; 10])?;
        }
        expect("ingress ACCEPT", 80, source);
        sender.send_to(&vec![b's'; length], (ip, 81))?;
        expect("ingress DROP", 81, source);
    }
    sender.send_to(b"secret", (server.ip(), 22))?;
    sender.send_to(b"secret", (stranger.ip(), 80))?;
    sender.send_to(b"secret", (stranger.ip(), 81))?;
    sender.set_broadcast(true)?;
    sender.send_to(b"secret", ("198.19.0.255", 82))?;
    socket(server, 5010)?.send_to(b"secret", (client.ip(), 83))?;
    expect("egress ACCEPT", 83, 5010);
    socket(server, 67)?
        .send_to(b"secret", (client.port().ips().into_iter().find(|ip| ip.is_ipv4()).context("no IPv4")?, 68))?;
    expect("egress DROP", 68, 67);

    expected.sort();
    let summary = |line: &String| {
        let field =
            |key: &str| line.split_once(key).and_then(|(_, rest)| rest.split([' ', ',', ')']).next()).unwrap_or("none");
        ["direction=", "action=", "dst_port=", "src_port="].map(field).join(" ")
    };
    let found = || {
        let mut found =
            Vec::from_iter(scene.lines().iter().map(summary).filter(|it| !it.starts_with("ingress DROP 1 ")));
        found.sort();
        found
    };
    eventually("the lines", || Ok(found().len() >= expected.len()))?;
    scene.wait_logged("DROP", client, server, 1)?;
    assert_eq!(found(), expected, "{:#?}", scene.lines());
    let is_servers = |line: &String| line.contains(&format!("['{}'] vm_port={} ", log.id(), server.port().id()));
    assert!(scene.lines().iter().all(|line| is_servers(line) && !line.contains("secret")));
    assert_eq!(fs::metadata(&scene.file)?.mode() & 0o777, 0o600);

    wait_explained(server, &format!("ACCEPT is logged for {0}; DROP is logged for {0}", log.id()))?;
    for (port, steps) in [
        ("80", "entered allowed allowed logged delivered"),
        ("22", "entered allowed allowed delivered"),
        ("81", "entered allowed denied logged"),
    ] {
        let to = server.ip().to_string();
        let journey =
            lab.node(1).isospin_json(&["trace", client.port().id(), "--to", &to, "-p", "udp", "--dport", port])?;
        let all = journey["steps"].as_array().context("no steps")?;
        assert_eq!(Vec::from_iter(all.iter().filter_map(|step| step["step"].as_str())).join(" "), steps, "{journey:#}");
        assert!(all.iter().filter(|step| step["step"] == "logged").all(|step| step["logs"] == json!([log.id()])));
    }
    Ok(())
}

#[test]
fn floods_are_limited_lose_no_packet_and_silence_no_other_port() -> Result<()> {
    const FLOOD: Duration = Duration::from_secs(2);
    let scene = Scene::new(lab().set("network_log", "rate_limit", "150").set("network_log", "burst_limit", "30"))?;
    let (Scene { web, server, client, .. }, node) = (&scene, scene.lab.node(1));
    let (flooder, quiet) = (scene.boot("red", &[web])?, scene.boot("red", &[web])?);
    scene.log(json!({"resource_id": web.id()}))?;
    scene.wait_logged("DROP", &flooder, server, 1)?;
    scene.wait_logged("DROP", client, &quiet, 1)?;
    scene.wait_logged("ACCEPT", client, server, 80)?;
    wait_verified(node)?;
    assert_eq!(node.ofctl("dump-meters br-int")?.matches("rate=150 burst_size=30").count(), 6);

    let (listener, sender, refused) = (socket(server, 80)?, socket(client, 0)?, socket(&flooder, 0)?);
    listener.set_read_timeout(Some(Duration::from_secs(10)))?;
    let (start, lines_before, mut sent) = (Instant::now(), scene.lines().len(), 0_u32);
    thread::scope(|scope| {
        let flood = scope.spawn(|| {
            while start.elapsed() < FLOOD {
                (0..20).try_for_each(|_| refused.send_to(b"", (server.ip(), 81)).map(drop))?;
                thread::sleep(Duration::from_millis(1));
            }
            anyhow::Ok(())
        });
        // Nothing answers these, so each is a connection's first. So few at a time overflow no buffer.
        let mut probes = 100..110;
        while start.elapsed() < FLOOD || sent < 2000 {
            let window = BTreeSet::from_iter(sent..sent + 50);
            window.iter().try_for_each(|number| sender.send_to(&number.to_be_bytes(), (server.ip(), 80)).map(drop))?;
            let mut arrived = BTreeSet::new();
            for _ in &window {
                let mut number = [0; 4];
                listener.recv(&mut number).context("a forwarded packet was lost")?;
                arrived.insert(u32::from_be_bytes(number));
            }
            ensure!(arrived == window, "{window:?} arrived as {arrived:?}");
            sent += 50;
            if sent >= 1000
                && let Some(port) = probes.next()
            {
                send(client, &quiet, port)?;
            }
        }
        flood.join().expect("the flood does not panic")
    })?;

    eventually("a line for each of the quiet port's packets", || {
        Ok((100..110).all(|port| scene.lines_of("DROP", &quiet, port).len() == 1))
    })?;
    let written = scene.lines().len() - lines_before;
    let note = node.actor(WRITER)?.note.context("the writer has no note")?;
    let allowed = 30 + (150.0 * start.elapsed().as_secs_f64()) as usize;
    assert!((100..=allowed).contains(&written), "{written} lines, where {allowed} are allowed");
    // Three meters were flooded. What they let through is more than the host's rate, and far less than was sent.
    let over_limit: usize = note.split(' ').nth(2).context("the note has no count")?.parse()?;
    assert!(over_limit > 0 && written + over_limit <= 3 * allowed + 10, "{note}, of over {sent} packets");
    Ok(())
}

#[test]
fn logging_returns_after_any_restart_and_its_troubles_stop_no_packet() -> Result<()> {
    let scene = Scene::new(lab())?;
    let (Scene { server, client, file, .. }, node) = (&scene, scene.lab.node(1));
    scene.log(json!({"event": "DROP"}))?;
    let mut ports = 1..;
    let mut logs_again = || scene.wait_logged("DROP", client, server, ports.next().unwrap_or_default());
    logs_again()?;

    let ping = client.stream_ping(server.ip())?;
    for actor in [WRITER, "/ovs/rpc/logs", "/ovs/switch/log-flows"] {
        node.crash_actor(actor)?;
        logs_again()?;
    }
    node.role(Role::Ovs).crash_and_start()?;
    logs_again()?;

    fs::rename(file, format!("{file}.1"))?;
    logs_again()?;
    eventually("a directory in the file's place", || {
        Ok(fs::remove_file(file).and_then(|()| fs::create_dir(file)).is_ok())
    })?;
    send(client, server, 99)?;
    node.wait_state(WRITER, State::Waiting)?;
    wait_explained(server, "no packet is logged: could not append")?;
    let complaint = node.isospin(&["verify"]).expect_err("verify finds the file at fault");
    assert!(format!("{complaint:#}").contains(file), "{complaint:#}");
    fs::remove_dir(file)?;
    logs_again()?;
    ping.stop().lossless()?;

    node.vswitchd().crash_and_start()?;
    logs_again()?;
    wait_verified(node)?;
    assert!(scene.lines().iter().all(|line| line.contains("action=DROP")));

    node.set("network_log", "local_output_log_base", "")?;
    node.role(Role::Ovs).restart()?;
    eventually("a line in the agent's log", || {
        send(client, server, 98)?;
        Ok(node.role(Role::Ovs).log().contains("udp(dst_port=98,"))
    })?;

    // Without the extension nothing of it is left, whatever the server has.
    node.set("agent", "extensions", "")?;
    node.role(Role::Ovs).restart()?;
    let is_for_logging =
        |flow: &String| ["controller(", "resubmit(,95)", "resubmit(,96)"].iter().any(|it| flow.contains(it));
    eventually("its flows to go", || Ok(!node.written_flows()?.iter().any(is_for_logging)))?;
    wait_verified(node)?;
    assert!(node.tree()?.iter().all(|actor| !["logs", "log-flows", "log-writer"].contains(&actor.name.as_str())));
    assert_eq!(scene.lab.api().list(LOGS)?.len(), 1);
    Ok(())
}
