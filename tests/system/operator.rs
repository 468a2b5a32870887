//! What an operator sees of a running daemon: the live tree, metrics, health and logs.

use isospin_lab::{Host, Lab, Result, State, Value, eventually};

use crate::ISOSPIN;

fn get(node: &Host, path: &str) -> Result<String> {
    node.sh(format!("curl -s --noproxy '*' -w ' %{{http_code}}' http://127.0.0.1:9180/{path}"))
}

#[test]
fn metrics_and_readiness_follow_the_switch() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).set("isospin", "metrics_listen", "127.0.0.1:9180").up()?;
    let node = lab.node(1);
    lab.boot(1, &lab.api().network("198.19.0.0/24")?)?;
    eventually("readiness", || Ok(get(node, "readyz")? == "in sync\n 200"))?;

    node.vswitchd().kill()?;
    node.wait_state("/ovs/switch/vswitchd", State::Waiting)?;
    let unready = get(node, "readyz")?;
    assert!(unready.contains("ovs-vswitchd") && unready.ends_with("503"), "{unready}");
    assert_eq!(get(node, "healthz")?, "ok\n 200");
    assert!(get(node, "other")?.ends_with("404"));

    node.vswitchd().start()?;
    eventually("readiness again", || Ok(get(node, "readyz")? == "in sync\n 200"))?;
    node.sh("ovs-ofctl add-flow br-int table=0,priority=7,actions=drop")?;
    for sample in [
        "isospin_restarts_total{actor=\"/ovs/switch/vswitchd\",cause=\"lost\"} ",
        "isospin_recovery_seconds_count{actor=\"/ovs/switch/vswitchd\"} ",
        "isospin_port_wiring_seconds_count ",
        "isospin_rpc_call_seconds_count{method=\"update_device_list\"} ",
        "isospin_drift_repairs_total{bridge=\"br-int\"} ",
        "isospin_actors{state=\"running\"} ",
    ] {
        let counted = |line: &str| line.strip_prefix(sample).is_some_and(|count| count != "0");
        eventually(sample, || Ok(get(node, "metrics")?.lines().any(counted)))?;
    }
    assert!(get(node, "metrics")?.contains("isospin_queue_depth{queue=\"outbox\"} "));
    Ok(())
}

#[test]
fn logs_are_json_and_their_level_changes_while_running() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).set("isospin", "log_format", "json").up()?;
    let node = lab.node(1);
    let guest = lab.boot(1, &lab.api().network("198.19.0.0/24")?)?;
    let port = guest.port().id();
    assert!(!lab.server().log().contains("\"DEBUG\""));

    assert_eq!(node.isospin_json(&["log-level", "debug"])?["level"], "debug");
    node.isospin(&["restart", &format!("ovs/switch/ports/{port}")])?;
    lab.server().wait_log(&format!("{port} started"))?;
    lab.server().stop()?;

    let lines: Vec<Value> = lab.server().log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let restart = lines.iter().find(|line| line["level"] == "WARN" && line["message"].to_string().contains(port));
    assert_eq!(restart.unwrap()["port"], port);
    Ok(())
}

#[test]
fn a_watched_tree_shows_changes_and_outlasts_the_daemon() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    // `script` gives it a terminal.
    let command = format!("stty rows 30 cols 160; env -u NO_COLOR {ISOSPIN} tree --watch ovs/switch");
    let watch = node.spawn("watch", &["script", "-qfec", &command, "/dev/null"])?;
    watch.wait_log("\x1b[32m  running")?;

    node.isospin(&["restart", "--panic", "ovs/switch/ovsdb"])?;
    watch.wait_log("recent restarts")?;
    watch.wait_log("panicked: requested by an operator")?;
    lab.server().stop()?;
    watch.wait_log("no isospin daemon listens")
}

#[test]
fn wrong_paths_and_requests_are_refused_by_name() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).up()?;
    let host = lab.server_host(1);
    for (command, cause) in [
        (&["restart", "server/nothing"][..], "nothing at \"server/nothing\""),
        (&["restart", "/"], "the root cannot be restarted"),
        (&["restart", "--panic", "server"], "is a supervisor"),
        (&["tree", "--socket", "/run/absent"], "no isospin daemon listens at /run/absent"),
    ] {
        let refused = host.try_isospin(command)?;
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(!refused.status.success() && said.contains(cause), "{command:?}: {said}");
    }
    assert_eq!(host.actor("/server")?.restarts, 0);
    Ok(())
}
