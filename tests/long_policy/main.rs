//! Policy files under a running server: reloads, `http:` checks, and what a token tells rules.

use std::{
    collections::BTreeMap,
    fs,
    net::TcpListener,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use isospin_lab::{Api, Builder, Heard, Lab, Result, StandIn, Value, eventually, json};

const JUDGE: u16 = 9697;

fn server() -> Builder {
    Lab::api_only(env!("CARGO_BIN_EXE_isospin"))
}

fn start(builder: Builder, rules: &str) -> Result<Lab> {
    let lab = builder.prepare()?;
    write_rules(&lab, rules)?;
    lab.server().start()?;
    eventually("the API answers", || Ok(lab.api().request("GET", "networks", Value::Null).is_ok()))?;
    Ok(lab)
}

fn write_rules(lab: &Lab, rules: &str) -> Result<()> {
    Ok(fs::write(lab.node(1).path("etc/policy.yaml"), rules)?)
}

fn member(lab: &Lab) -> Api {
    lab.api().with_header("X-Project-Id", "red").with_header("X-Roles", "member,reader")
}

fn create_network(api: &Api, name: &str) -> Result<u16> {
    Ok(api.request("POST", "networks", json!({"network": {"name": name}}))?.status)
}

/// What oslo.policy's form holds.
fn form(heard: &Heard) -> BTreeMap<String, Value> {
    let fields = form_urlencoded::parse(heard.body.as_bytes());
    fields.map(|(name, value)| (name.into_owned(), serde_json::from_str(&value).unwrap())).collect()
}

#[test]
fn changed_files_take_effect_and_bad_ones_change_nothing() -> Result<()> {
    let lab = start(server(), "create_network: role:admin")?;
    let (host, api) = (lab.node(1), member(&lab));
    assert_eq!(create_network(&api, "a")?, 403);

    write_rules(&lab, "create_network: role:member\ndelete_network: role:admin or")?;
    let refusal = host.try_isospin(&["reload"])?;
    let said = String::from_utf8([refusal.stdout, refusal.stderr].concat())?;
    assert!(!refusal.status.success() && said.contains("policy.yaml:2: [policy] delete_network"), "{said}");
    lab.server().wait_log("the policy in force is kept")?;
    assert!(host.isospin(&["tree"])?.contains("policy files without mistakes"));
    assert_eq!(create_network(&api, "a")?, 403);

    fs::create_dir(host.path("etc/policy.d"))?;
    fs::write(host.path("etc/policy.d/later.json"), r#"{"create_network": "field:networks:name=b"}"#)?;
    write_rules(&lab, "create_network: role:admin")?;
    eventually("the new rule is in force", || Ok(create_network(&api, "b")? == 201))?;
    assert_eq!(create_network(&api, "a")?, 403);
    host.wait_running("/server/policy")?;

    fs::remove_file(host.path("etc/policy.d/later.json"))?;
    fs::remove_file(host.path("etc/policy.yaml"))?;
    host.isospin(&["reload"])?;
    assert_eq!(create_network(&api, "a")?, 201);
    Ok(())
}

#[test]
fn a_server_decides_and_no_transaction_waits_for_it() -> Result<()> {
    let rules = "create_network: role:admin or http://127.0.0.1:9697/new/%(name)s\n\
                 update_network:mtu: http://127.0.0.1:9697/mtu";
    let lab = start(server(), rules)?;
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
    let judge = StandIn::start(lab.node(1), JUDGE, move |heard| {
        let target = &form(heard)["target"];
        if heard.target == "/mtu" && target["name"] == "yes" {
            arrive.send(()).unwrap();
            released.recv().unwrap()
        }
        (200, vec![], json!(if target["name"] == "yes" { "True" } else { "False" }))
    })?;
    let api = member(&lab);
    assert_eq!([create_network(&api, "n/o")?, create_network(&api, "yes")?], [403, 201]);
    let heard = judge.heard();
    assert_eq!(Vec::from_iter(heard.iter().map(|heard| &heard.target)), ["/new/n%2Fo", "/new/yes"]);
    let asked = form(&heard[1]);
    assert_eq!([&asked["rule"], &asked["target"]["project_id"]], ["create_network", "red"]);
    assert_eq!(asked["credentials"]["roles"], json!(["member", "reader"]));

    let bulk = Vec::from_iter((0..30).map(|n| json!({"name": if n < 29 { "yes" } else { "no" }, "mtu": 1300 + n})));
    assert_eq!(api.request("POST", "networks", json!({"networks": bulk}))?.status, 403);
    assert_eq!(judge.heard().len(), 32);
    let [network] = &api.list("networks")?[..] else { panic!("what was refused or undone is stored") };

    // While the judge thinks, SQLite's one writer changes the same network. The answer is then for another target.
    thread::scope(|scope| {
        let update = scope.spawn(|| api.request("PUT", &network.path(), json!({"network": {"mtu": 1300}})));
        arrived.recv_timeout(Duration::from_secs(30))?;
        api.update(network, json!({"name": "no"}))?;
        release.send(())?;
        assert_eq!(update.join().unwrap()?.status, 403);
        anyhow::Ok(())
    })?;
    assert_eq!(form(judge.heard().last().unwrap())["target"]["attributes_to_update"], json!(["mtu"]));
    Ok(())
}

#[test]
fn a_server_that_is_away_or_silent_fails_the_request_in_time() -> Result<()> {
    let rules = "create_network: not http://user:secret@127.0.0.1:9697/check?key=secret";
    let lab = start(server().set("oslo_policy", "remote_timeout", "1"), rules)?;
    let api = member(&lab);
    assert_eq!(create_network(&api, "a")?, 503);
    let _silent = lab.node(1).enter(|| Ok(TcpListener::bind(("127.0.0.1", JUDGE))?))?;
    let started = Instant::now();
    assert_eq!(create_network(&api, "a")?, 503);
    assert!(started.elapsed() < Duration::from_secs(20));
    lab.server().wait_log("no answer within [oslo_policy] remote_timeout")?;
    assert!(api.list("networks")?.is_empty() && !lab.server().log().contains("secret"));
    Ok(())
}

#[test]
fn rules_and_servers_learn_who_holds_the_token() -> Result<()> {
    let account = [("auth_url", "http://127.0.0.1:9697"), ("username", "n"), ("password", "p"), ("project_name", "s")];
    let builder = account.into_iter().fold(server(), |lab, (name, value)| lab.set("keystone_authtoken", name, value));
    let builder = builder.set("DEFAULT", "auth_strategy", "keystone");
    let rules = "create_network: user_name:ann and project_domain_id:d and http://127.0.0.1:9697/check";
    let lab = start(builder.set("oslo_policy", "remote_content_type", "application/json"), rules)?;
    let both = StandIn::start(lab.node(1), JUDGE, |heard| {
        let named = |id: &str| json!({"id": id, "name": heard.header("x-subject-token"), "domain": {"id": "d"}});
        let token = json!({"expires_at": "2999-01-01T00:00:00Z", "project": named("red"), "user": named("u")});
        match (heard.target.as_str(), heard.method.as_str()) {
            ("/check", _) => (200, vec![], json!("True")),
            (_, method) => (
                if method == "POST" { 201 } else { 200 },
                vec![("X-Subject-Token", "own".into())],
                json!({"token": token}),
            ),
        }
    })?;
    let status = |user| create_network(&lab.api().with_header("X-Auth-Token", user), "a");
    assert_eq!([status("bob")?, status("ann")?], [403, 201]);
    let asked = both.heard().pop().unwrap();
    assert_eq!(asked.header("content-type"), "application/json");
    assert_eq!([&asked.json()["credentials"]["user_id"], &asked.json()["target"]["name"]], ["u", "a"]);
    Ok(())
}

/// Prints times, and asserts only answers.
#[test]
fn lists_under_rules() -> Result<()> {
    let lab = start(server(), "")?;
    let api = member(&lab);
    let network = api.create("networks", json!({}))?;
    for _ in 0..2 {
        api.create_all("ports", vec![json!({"network_id": network.id()}); 1000])?;
    }
    for rules in ["", "delete_port: '!'", "get_port: rule:shared or role:reader and rule:network_owner"] {
        write_rules(&lab, rules)?;
        lab.node(1).isospin(&["reload"])?;
        let mut fastest = Duration::MAX;
        for _ in 0..5 {
            let started = Instant::now();
            let body = api.download("ports")?;
            fastest = fastest.min(started.elapsed());
            assert_eq!(serde_json::from_slice::<Value>(&body)?["ports"].as_array().map(Vec::len), Some(2000));
        }
        println!("2,000 ports in {fastest:.0?} under {rules:?}");
    }
    Ok(())
}
