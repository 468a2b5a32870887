//! `isospin doctor` on lab hosts, sound and broken.

use std::{fs, net::TcpListener};

use isospin_lab::{Host, Lab, Result, Role, Value};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

fn arguments(host: &Host, program: &str, roles: &[Role]) -> Vec<String> {
    [vec!["doctor".to_owned(), program.to_owned()], host.config_args(roles)].concat()
}

/// The failed checks by name, each of which must come with a fix.
fn failures(host: &Host, program: &str, roles: &[Role]) -> Result<Vec<String>> {
    let output = host.try_isospin(&[arguments(host, program, roles), vec!["--json".to_owned()]].concat())?;
    failures_in(&output.stdout, output.status.success())
}

fn failures_in(json: &[u8], succeeded: bool) -> Result<Vec<String>> {
    let report: Value = serde_json::from_slice(json)?;
    let checks = report["checks"].as_array().into_iter().flatten();
    let failed: Vec<&Value> = checks.filter(|check| check["status"] == "failed").collect();
    assert!(failed.iter().all(|check| check["fix"].is_string()), "{report:#}");
    assert_eq!((report["healthy"] == true, succeeded), (failed.is_empty(), failed.is_empty()), "{report:#}");
    Ok(failed.iter().filter_map(|check| check["check"].as_str()).map(str::to_owned).collect())
}

#[test]
fn a_sound_host_passes_untouched_and_each_fault_is_named() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).prepare()?;
    let node = lab.node(1);
    let _nova = node.enter(|| Ok(TcpListener::bind("127.0.0.1:8775")?))?;
    let database = node.path("lib/new.sqlite");
    node.set("database", "connection", &format!("sqlite:///{database}"))?;
    let failures = || failures(node, "standalone", &Role::ALL);
    assert_eq!(failures()?, [""; 0]);
    assert!(!fs::exists(&database)?);

    let unprivileged = node
        .command("setpriv")?
        .args(["--bounding-set=-sys_admin", ISOSPIN])
        .args(arguments(node, "standalone", &Role::ALL))
        .arg("--json")
        .output()?;
    assert_eq!(failures_in(&unprivileged.stdout, unprivileged.status.success())?, ["privileges"]);

    node.set("ovs", "bridge_mappings", "physnet1:br-absent")?;
    node.set("ovs", "local_ip", "198.18.1.200")?;
    node.set("agent", "tunnel_types", "vxlan")?;
    fs::write(&database, "this is not a database, and is long enough for SQLite to notice")?;
    node.vswitchd().kill()?;
    assert_eq!(failures()?, ["ovs-vswitchd", "bridge", "local_ip", "database"]);
    let text = String::from_utf8(node.try_isospin(&arguments(node, "standalone", &Role::ALL))?.stdout)?;
    assert!(text.contains("fix: run `ovs-vsctl add-br br-absent`"), "{text}");

    node.set("agent", "dscp", "high")?;
    assert_eq!(failures()?, ["configuration"]);
    Ok(())
}

#[test]
fn an_agent_learns_whether_the_broker_and_the_server_answer() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).up()?;
    let failures = || failures(lab.node(1), "ovs", &[Role::Ovs]);
    assert_eq!(failures()?, [""; 0]);
    lab.server().stop()?;
    assert_eq!(failures()?, ["server"]);
    lab.ctl().process("broker").kill()?;
    assert_eq!(failures()?, ["broker"]);
    Ok(())
}
