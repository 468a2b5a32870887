//! What release 0.1.0 left behind: a database with every kind of document, and a host's files.
//!
//! `0.1.0/` was written by that program, on a node with distributed and highly available routers. Never make it anew.

use std::{collections::BTreeSet, fs};

use isospin_lab::{Api, Database, Guest, Lab, Resource, Result, Role, State, Value, eventually, json, refused};

use crate::ISOSPIN;

const ROWS: &str = include_str!("0.1.0/rows.sql");
/// A path and its answer on each line.
const ANSWERS: &str = include_str!("0.1.0/answers.txt");
const STATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/0.1.0/state");
const DHCP_NETWORK: &str = "115e7b33-330b-46e0-b869-76fc1b71c32f";
const HA_ROUTER: &str = "620dbda0-d8fc-4551-86f6-a2cdf228b3ed";

fn sql(lab: &Lab, database: Database, statements: &str) -> Result<String> {
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=30).executescript(sys.argv[2])";
    let file = lab.dir().join("neutron.sqlite").display().to_string();
    let literally = "SET NAMES utf8mb4; SET sql_mode = CONCAT(@@sql_mode, ',NO_BACKSLASH_ESCAPES');";
    match database {
        Database::Sqlite => lab.node(1).run(&["python3", "-c", script, &file, statements]),
        Database::Postgres => lab.sql("neutron", statements),
        Database::MariaDb | Database::Galera => lab.sql("neutron", &format!("{literally}\n{statements}")),
    }
}

fn load(lab: &Lab, database: Database) -> Result<()> {
    let schema = match database {
        Database::Sqlite => {
            concat!("PRAGMA journal_mode = WAL;", include_str!("../../crates/store/migrations/1/sqlite.sql"))
        }
        Database::Postgres => include_str!("../../crates/store/migrations/1/postgres.sql"),
        Database::MariaDb | Database::Galera => include_str!("../../crates/store/migrations/1/mysql.sql"),
    };
    sql(lab, database, &format!("{schema}\n{ROWS}")).map(drop)
}

/// Whether `now` says all that `then` did. It may have more attributes.
fn says_all(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| says_all(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| says_all(now, then))
        }
        _ => now == then,
    }
}

fn answers() -> impl Iterator<Item = (&'static str, Value)> {
    let lines = ANSWERS.lines().filter_map(|line| line.split_once(' '));
    lines.map(|(path, answer)| (path, serde_json::from_str(answer).unwrap()))
}

fn answers_as_then(api: &Api) -> Result<()> {
    for (path, then) in answers() {
        let now = api.get(path)?;
        assert!(says_all(&now, &then), "GET {path}\nthen: {then}\nnow: {now}");
    }
    Ok(())
}

/// `doctor`'s finding on the stored documents.
fn documents(lab: &Lab) -> Result<Value> {
    let node = lab.node(1);
    let arguments = [["doctor", "server", "--json"].map(str::to_owned).to_vec(), node.config_args(&[Role::Server])];
    let report: Value = serde_json::from_slice(&node.try_isospin(&arguments.concat())?.stdout)?;
    let mut findings = report["checks"].as_array().into_iter().flatten();
    Ok(findings.find(|finding| finding["check"] == "documents").cloned().unwrap_or_default())
}

fn the_database_opens_whole(database: Database) -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).database(database).set("DEFAULT", "agent_down_time", "2000000000");
    let lab = lab.set("DEFAULT", "service_plugins", "router,qos,segments,port_forwarding");
    let lab = lab.set("ml2", "extension_drivers", "port_security,qos").prepare()?;
    load(&lab, database)?;
    let (node, api) = (lab.node(1), lab.api());
    let command = [vec![ISOSPIN.to_owned(), "server".into()], node.config_args(&[Role::Server])].concat();
    node.set("DEFAULT", "transport_url", "memory://")?;
    let server = node.spawn("server", &command)?;
    server.wait_until("serves the API", || api.get("networks?limit=1").map(|_| true))?;
    answers_as_then(api)?;
    // A key, claim or reference that the code declares and no upgrade has written fails here.
    assert_eq!(documents(&lab)?["detail"], "all are readable, and indexed as they should be");

    let port = api.list("ports?name=b")?.remove(0);
    api.update(&port, json!({"name": "renamed"}))?;
    assert_eq!([api.list("ports?name=b")?.len(), api.list("ports?name=renamed")?.len()], [0, 1]);
    let insert = "INSERT INTO isospin_documents (kind, id, version, body) VALUES ('quota', 'late', 1, '{}')";
    assert!(sql(&lab, database, insert).is_err(), "a server of 0.1.0 that still runs could write");

    an_unreadable_port_is_named_and_keeps_its_address(&lab, database, &port)?;
    stored_names_are_the_present_ones(&lab, database)?;

    sql(&lab, database, "UPDATE isospin_formats SET format = 99 WHERE kind = 'port'")?;
    assert_eq!(server.exit_status()?.code(), Some(1));
    server.wait_log("port documents have format 99")
}

/// No answer of the API shows these, so each is damaged under its present name, and must then be missed.
fn stored_names_are_the_present_ones(lab: &Lab, database: Database) -> Result<()> {
    let damage =
        |condition: &str| sql(lab, database, &format!("UPDATE isospin_documents SET json = '{{}}' WHERE {condition}"));
    let count = lab.api().list("ports")?.len();
    damage("kind = 'port' AND json LIKE '%\"distributed_bindings\":%'")?;
    assert_eq!(count - lab.api().list("ports")?.len(), ROWS.matches("\"copies\":").count());

    let unreadable = || anyhow::Ok(documents(lab)?["detail"].to_string());
    let before = unreadable()?;
    damage("kind = 'dvr_host_binding'")?;
    assert_ne!(unreadable()?, before);
    Ok(())
}

fn an_unreadable_port_is_named_and_keeps_its_address(lab: &Lab, database: Database, port: &Resource) -> Result<()> {
    let (api, id) = (lab.api(), port.id());
    let count = api.list("ports")?.len();
    sql(lab, database, &format!("UPDATE isospin_documents SET json = '{{}}' WHERE kind = 'port' AND id = '{id}'"))?;
    assert_eq!(api.list("ports")?.len(), count - 1);
    assert_eq!(api.list(&format!("ports?limit={}", count - 1))?.len(), count - 1);
    for (path, _) in answers() {
        api.get(path)?;
    }
    assert_eq!(api.request("DELETE", &port.path(), Value::Null)?.status, 500);
    let same_address = json!({"port": {"network_id": port["network_id"], "fixed_ips": [port["fixed_ips"][0]]}});
    refused(api, "POST ports", same_address, 409, "already allocated");
    assert!(documents(lab)?["detail"].to_string().contains(id));
    Ok(())
}

#[test]
fn the_database_of_0_1_0_opens_on_sqlite() -> Result<()> {
    the_database_opens_whole(Database::Sqlite)
}

#[test]
fn the_database_of_0_1_0_opens_on_postgres() -> Result<()> {
    the_database_opens_whole(Database::Postgres)
}

#[test]
fn the_database_of_0_1_0_opens_on_mariadb() -> Result<()> {
    the_database_opens_whole(Database::MariaDb)
}

#[test]
fn a_host_goes_on_from_the_files_of_0_1_0() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).tunnels(&["vxlan"]).l2_population(true).distributed(&[1]).prepare()?;
    let node = lab.node(1);
    load(&lab, Database::Sqlite)?;
    // Moved off the first free values, which an agent that ignored the files would choose too.
    let pairs = include_str!("0.1.0/state/fip-linklocal-networks").replace("169.254.64.", "169.254.70.");
    let priorities = include_str!("0.1.0/state/fip-priorities").replace("32768", "40000");
    fs::create_dir_all(node.path("lib/isospin"))?;
    fs::write(node.path("lib/fip-linklocal-networks"), &pairs)?;
    fs::write(node.path("lib/fip-priorities"), priorities)?;
    fs::write(node.path("lib/isospin/ovs-cache.json"), include_str!("0.1.0/state/ovs-cache.json"))?;
    for directory in ["dhcp", "ha_confs"] {
        node.run(&["cp", "-r", &format!("{STATE}/{directory}"), &node.path("lib")])?;
    }
    node.vsctl("--may-exist add-br br-int -- set bridge br-int datapath_type=netdev")?;
    node.vsctl("set-controller br-int tcp:127.0.0.1:6633 -- set controller br-int inactivity_probe=10001")?;

    // The OVS agent alone, with no broker: only its cache says that the two guests may ping each other.
    let ports = answers().find(|(path, _)| *path == "ports").unwrap().1["ports"].take();
    let guest = |name: &str| -> Result<Guest> {
        let port = ports.as_array().unwrap().iter().find(|port| port["name"] == name).unwrap();
        let guest = Guest::new(node, &Resource::new("ports", port.clone()), 1450)?;
        guest.plug()?;
        guest.add_address(&format!("{}/24", guest.ip()))?;
        Ok(guest)
    };
    let (a, b) = (guest("a")?, guest("b")?);
    let command = ["env", "OS_DEFAULT__TRANSPORT_URL=rabbit://127.0.0.1:5672/", ISOSPIN, "agent", "ovs"];
    let agent = node.spawn("alone", &[command.map(str::to_owned).to_vec(), node.config_args(&[Role::Ovs])].concat())?;
    agent.wait_until("wires the ports from its cache", || a.ping(b.ip()).map(|()| true))?;
    agent.stop()?;

    lab.start()?;
    let (router, pair) = pairs.lines().next().and_then(|line| line.split_once(',')).unwrap();
    let namespace = node.netns(&format!("qrouter-{router}"));
    eventually("the router keeps its pair of addresses, and its floating IP its priority", || {
        Ok(namespace.sh("ip address")?.contains(pair) && namespace.sh("ip rule")?.contains("40000:"))
    })?;
    node.daemon("keepalived", HA_ROUTER)?;
    node.daemon("dnsmasq", DHCP_NETWORK)?;
    let leases = |state: &str| -> Result<BTreeSet<String>> {
        let text = fs::read_to_string(format!("{state}/dhcp/{DHCP_NETWORK}/leases"))?;
        Ok(text.lines().map(str::to_owned).collect())
    };
    eventually("dnsmasq has the same leases", || Ok(leases(&node.path("lib"))? == leases(STATE)?))?;
    node.wait_state("/server/store", State::Running).map(drop)
}
