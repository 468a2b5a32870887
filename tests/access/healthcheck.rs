//! `/healthcheck`, as load balancers ask it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use isospin_lab::{Api, Database, Result, Value, eventually, json};

use crate::server;

fn health(api: &Api, method: &str) -> Result<(u16, Value)> {
    api.request(method, "/healthcheck", Value::Null).map(|reply| (reply.status, reply.body))
}

#[test]
fn files_take_a_server_out_of_service_and_options_say_who_may_ask() -> Result<()> {
    let lab = server().up()?;
    let (node, api) = (lab.node(1), lab.api());
    let in_json = api.with_header("Accept", "application/json, */*;q=0.1");
    assert_eq!(health(api, "GET")?, (200, json!("OK")));
    assert_eq!(health(api, "HEAD")?, (204, Value::Null));
    assert_eq!(health(&in_json, "GET")?, (200, json!({"detailed": false, "reasons": ["OK"]})));

    // HAProxy's default is HTTP/1.0 with no Host header.
    let mut stream = node.enter(|| Ok(TcpStream::connect("127.0.0.1:9696")?))?;
    stream.write_all(b"OPTIONS /healthcheck HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");

    let [disable, by_port, enable] = ["lib/disable", "lib/by-port", "lib/enable"].map(|name| node.path(name));
    let by_ports = format!("9696:{by_port},9697:{enable}");
    for (option, value) in [
        ("backends", "disable_by_file,disable_by_files_ports,enable_by_files"),
        ("disable_by_file_path", disable.as_str()),
        ("disable_by_file_paths", by_ports.as_str()),
        ("enable_by_file_paths", enable.as_str()),
        ("detailed", "true"),
        ("allowed_source_ranges", "2001:db8::/32,127.0.0.1"),
        ("ignore_proxied_requests", "true"),
    ] {
        node.set("healthcheck", option, value)?;
    }
    lab.server().restart()?;
    lab.wait_api()?;
    assert_eq!(health(api, "GET")?, (503, json!("FILE PATH MISSING")));
    assert_eq!(health(&in_json, "GET")?.1["reasons"][2]["details"], format!("{enable} is missing"));
    fs::write(&enable, "")?;
    for file in [disable, by_port] {
        assert_eq!(health(api, "GET")?.0, 200);
        fs::write(&file, "")?;
        assert_eq!((health(api, "GET")?, health(api, "HEAD")?.0), ((503, json!("DISABLED BY FILE")), 503));
        api.list("networks")?;
        fs::remove_file(file)?;
    }
    assert_eq!(health(&api.with_header("X-Forwarded-For", "127.0.0.1"), "GET")?.0, 404);

    node.set("healthcheck", "allowed_source_ranges", "192.0.2.0/24")?;
    lab.server().restart()?;
    lab.wait_api()?;
    assert_eq!(health(api, "GET")?.0, 404);
    Ok(())
}

#[test]
fn a_server_that_has_lost_its_database_is_not_healthy() -> Result<()> {
    let lab = server().database(Database::Postgres).up()?;
    lab.database().stop()?;
    eventually("a failed check", || Ok(health(lab.api(), "GET")? == (503, json!("DATABASE UNAVAILABLE"))))?;
    lab.database().start()?;
    eventually("a passed check", || Ok(health(lab.api(), "GET")?.0 == 200))
}
