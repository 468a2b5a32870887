//! Many requests at once, through two servers on one database.

use std::{collections::BTreeSet, sync::mpsc, thread};

use isospin_lab::{Api, Database, Lab, Reply, Result, Role, Value, json};

/// The pool of a /27 without its gateway.
const POOL: usize = 29;

/// The second server has a bus of its own in memory, which spares the lab a broker.
fn two_servers(database: Database) -> Result<(Lab, [Api; 2])> {
    let lab = crate::server().database(database).up()?;
    let node = lab.node(1);
    let own = ["OS_DEFAULT__BIND_PORT=9697", "OS_DEFAULT__TRANSPORT_URL=memory://", "OS_ISOSPIN__RUN_DIR=/run/second"];
    let command = [&["env"], &own[..], &[crate::ISOSPIN, "server"]].concat().into_iter().map(str::to_owned);
    let process = node.spawn("second", &command.chain(node.config_args(&[Role::Server])).collect::<Vec<_>>())?;
    let servers = [lab.api().clone(), Api::connect(node, "http://127.0.0.1:9697")?];
    process.wait_until("answers", || servers[1].list("ports").map(|_| true))?;
    Ok((lab, servers))
}

/// Sends `count` requests at once, half through each server, and calls `midway` after the tenth answer.
fn storm(
    servers: &[Api; 2],
    count: usize,
    request: impl Fn(&Api, usize) -> Result<Reply> + Sync,
    midway: impl Fn(),
) -> Vec<Reply> {
    let (sender, answers) = mpsc::channel();
    thread::scope(|scope| {
        for n in 0..count {
            let (sender, request) = (sender.clone(), &request);
            scope.spawn(move || sender.send(request(&servers[n % 2], n)));
        }
        drop(sender);
        let answers = answers.iter().enumerate().inspect(|(n, _)| {
            if *n == 10 {
                midway()
            }
        });
        answers.filter_map(|(_, answer)| answer.ok()).collect()
    })
}

fn statuses(replies: &[Reply]) -> BTreeSet<u16> {
    replies.iter().map(|reply| reply.status).collect()
}

fn f38_each_address_is_given_once(database: Database) -> Result<()> {
    let (lab, servers) = two_servers(database)?;
    let api = &servers[0];
    let network = api.network("10.0.0.0/27")?;
    let create = |api: &Api, _| api.request("POST", "ports", json!({"port": {"network_id": network.id()}}));
    let doomed = lab.node(1).process("second");

    for kill in [true, false] {
        let replies = storm(&servers, 100, create, || {
            if kill {
                doomed.kill().unwrap()
            }
        });
        assert!(kill || replies.len() == 100, "only {} requests were answered", replies.len());
        assert_eq!(statuses(&replies), [201, 409].into());
        let mut losers = replies.iter().filter(|reply| reply.status == 409);
        assert!(losers.all(|reply| reply.message().starts_with("No more IP addresses")));
        let ports = api.list("ports")?;
        let distinct = |field: &str| ports.iter().map(|port| port[field].to_string()).collect::<BTreeSet<_>>().len();
        assert_eq!([ports.len(), distinct("fixed_ips"), distinct("mac_address")], [POOL; 3]);
        for acknowledged in replies.iter().filter(|reply| reply.status == 201) {
            assert!(ports.iter().any(|port| **port == acknowledged.body["port"]));
        }
        if kill {
            doomed.start()?;
            doomed.wait_until("answers", || servers[1].list("ports").map(|_| true))?;
        }
        let deletions = storm(&servers, POOL, |api, n| api.request("DELETE", &ports[n].path(), Value::Null), || ());
        assert_eq!(statuses(&deletions), [204].into());
    }

    let subnet = json!({"subnet": {"network_id": network.id(), "ip_version": 4, "cidr": "10.1.0.0/24"}});
    let replies = storm(&servers, 12, |api, _| api.request("POST", "subnets", subnet.clone()), || ());
    assert_eq!((statuses(&replies), api.list("subnets")?.len()), ([201, 400].into(), 2), "overlapping subnets");

    let look = |api: &Api, _| api.with_header("X-Project-Id", "new").request("GET", "security-groups", Value::Null);
    assert_eq!(statuses(&storm(&servers, 12, look, || ())), [200].into());
    assert_eq!(api.list("security-groups?project_id=new")?.len(), 1, "default groups");

    let race = |api: &Api, n| if n == 5 { api.request("DELETE", &network.path(), Value::Null) } else { create(api, n) };
    assert!(statuses(&storm(&servers, 12, race, || ())).is_subset(&[201, 204, 404, 409].into()));
    assert_eq!(api.list("networks")?.is_empty(), api.list("ports")?.is_empty(), "ports without a network");
    Ok(())
}

#[test]
fn f38_on_sqlite() -> Result<()> {
    f38_each_address_is_given_once(Database::Sqlite)
}

#[test]
fn f38_on_postgres() -> Result<()> {
    f38_each_address_is_given_once(Database::Postgres)
}

#[test]
fn f38_on_mariadb() -> Result<()> {
    f38_each_address_is_given_once(Database::MariaDb)
}
