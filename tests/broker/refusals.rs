//! What the broker refuses holds up nothing else, and is made good.

use isospin_lab::{Database, Lab, Resource, Result, Role, Value, eventually, json, wait_for};

use crate::{
    operator::Operator,
    pair::{Pair, cloud, installed},
};

const RULES: &str = "neutron-vo-SecurityGroupRule-1.2";

#[test]
fn refused_and_repeated_messages_do_no_harm() -> Result<()> {
    let lab = cloud().database(Database::MariaDb).set("agent", "report_interval", "1").up()?;
    let (pair, rule) = Pair::boot(&lab)?;
    let operator = Operator::connect(&lab)?;
    operator.record(RULES)?;
    rejected_casts_are_repeated_if_they_are_still_true(&lab, &pair, &rule, &operator)?;
    outdated_endpoints_and_neighbours_are_not_repeated(&lab, &pair, &operator)?;
    oversized_rows_drain(&lab, &operator)?;
    a_repeated_call_takes_effect_once(&lab, &operator)
}

fn shown(lab: &Lab) -> Result<String> {
    Ok(lab.ctl().isospin(&["tree"])?.lines().filter(|line| line.contains("refused")).collect())
}

fn rejected_casts_are_repeated_if_they_are_still_true(
    lab: &Lab,
    pair: &Pair,
    rule: &Resource,
    operator: &Operator,
) -> Result<()> {
    let knows = |port: &Resource| Ok(installed(lab.node(2), "br-tun")?.concat().contains(&port.mac().to_string()));
    let leaver = lab.boot(1, &pair.network)?;
    eventually("the node knows of the third guest", || knows(leaver.port()))?;
    let policy = json!({"max-length": 0, "overflow": "reject-publish"}).to_string();
    lab.rabbitmqctl(&["set_policy", "full", "SecurityGroupRule|l2population", &policy])?;

    let fields = json!({"security_group_id": rule["security_group_id"], "direction": "ingress"});
    let brief = lab.api().create("security-group-rules", fields)?;
    lab.api().delete(&brief)?;
    lab.api().delete(rule)?;
    lab.api().delete(leaver.port())?;
    let newcomer = lab.boot(1, &pair.network)?;
    eventually("the tree shows the refusal", || Ok(shown(lab)?.contains("reject-publish")))?;
    pair.a.ping(pair.b.ip())?;
    // The record is a queue of the fanout that does take it all.
    operator.recorded(|data| data["id"] == rule.id())?;

    lab.rabbitmqctl(&["clear_policy", "full"])?;
    pair.wait_blocked()?;
    eventually("the node has caught up", || Ok(knows(newcomer.port())? && !knows(leaver.port())?))?;
    eventually("nothing is left", || Ok(!shown(lab)?.contains("waiting")))?;
    while let Some(push) = operator.take()? {
        assert_eq!(push["args"]["event_type"], "deleted", "a deleted rule was pushed again");
    }
    Ok(())
}

fn outdated_endpoints_and_neighbours_are_not_repeated(lab: &Lab, pair: &Pair, operator: &Operator) -> Result<()> {
    let tunnel = |address| json!({"tunnel_type": "vxlan", "tunnel_ip": address});
    let neighbour = |mac: &Value| {
        let mut entry = pair.a.port()["fixed_ips"][0].clone();
        entry["mac_address"] = mac.clone();
        json!({"payload": {"router_id": pair.network.id(), "arp_table": entry}})
    };
    let (own, other) = (&pair.a.port()["mac_address"], &pair.b.port()["mac_address"]);
    lab.api().update(pair.a.port(), json!({"allowed_address_pairs": [{"ip_address": pair.b.ip()}]}))?;
    let shared = |mac: &Value| {
        let mut cast = neighbour(mac);
        cast["payload"]["arp_table"]["ip_address"] = json!(pair.b.ip());
        cast
    };
    let outdated = [
        ("tunnel_delete", tunnel("198.18.1.11")),
        ("tunnel_update", tunnel("198.18.1.99")),
        ("del_arp_entry", neighbour(own)),
        ("add_arp_entry", neighbour(other)),
    ];
    let still_true = [
        ("tunnel_update", tunnel("198.18.1.11")),
        ("tunnel_delete", tunnel("198.18.1.99")),
        ("add_arp_entry", neighbour(own)),
        ("add_arp_entry", shared(own)),
        ("add_arp_entry", shared(other)),
    ];
    let rows = outdated.iter().chain(&still_true).map(|(method, args)| {
        let target = json!({"fanout": {"topic": RULES}});
        let notification = json!({"target": target, "method": method, "version": "1.0", "args": args});
        let row =
            json!({"target": target, "method": method, "reason": "", "queue": "bus/", "notification": notification});
        format!("('refused/test', '{row}')")
    });
    let rows = Vec::from_iter(rows).join(",");
    lab.sql("neutron", &format!("INSERT INTO isospin_outbox (queue, payload) VALUES {rows}"))?;
    for (method, args) in still_true {
        let cast = wait_for(method, || Ok(operator.take()?.filter(|cast| cast["method"] != "push")))?;
        assert_eq!((&cast["method"], &cast["args"]), (&json!(method), &args));
    }
    Ok(())
}

/// Rows as a server wrote them before it split notifications: one of many objects, and one of a single object.
fn oversized_rows_drain(lab: &Lab, operator: &Operator) -> Result<()> {
    let insert = |objects: usize| {
        let target = json!({"fanout": {"topic": RULES}});
        let start = format!(r#"{{"target":{target},"method":"push","version":"1.1","args":{{"resource_list":["#);
        // Quotes take twice the room in oslo.messaging's envelope, so the row is shorter than the broker's limit.
        let object = format!(r#"CONCAT('[', REPEAT('"",', {}), '0],')"#, 3_500_000 / objects);
        let payload = format!(r#"CONCAT('{start}', REPEAT({object}, {objects}), '1],"event_type":"deleted"}}}}')"#);
        lab.sql("neutron", &format!("INSERT INTO isospin_outbox (queue, payload) VALUES ('bus', {payload})"))
    };
    insert(1)?;
    lab.node(2).role(Role::Ovs).wait_log("the server had taken this agent for dead")?;
    assert!(shown(lab)?.contains("max_message_size is 16777216"));

    insert(10)?;
    let mut objects = 0;
    eventually("every object has come", || {
        let push = operator.take()?.unwrap_or_default();
        objects += push["args"]["resource_list"].as_array().into_iter().flatten().filter(|it| it.is_array()).count();
        Ok(objects == 10)
    })
}

fn a_repeated_call_takes_effect_once(lab: &Lab, operator: &Operator) -> Result<()> {
    let report = |id: &str| -> Value {
        let state = json!({"agent_type": "test", "host": "other", "binary": "test", "topic": "N/A"});
        let args = json!({"agent_state": {"agent_state": state}, "time": "2999-01-01T00:00:00.0"});
        json!({"method": "report_state", "args": args, "_unique_id": id, "_msg_id": id, "_reply_q": "record"})
    };
    // Each topic has a listener of its own, as each server has.
    assert_eq!(operator.call("q-plugin", &report("1"))?, "new");
    assert_eq!(operator.call("q-reports-plugin", &report("1"))?, "new");
    assert_eq!(operator.call("q-reports-plugin", &report("2"))?, "alive");

    // A server that is started again has forgotten which calls it has seen, as another server never knew.
    let sync = |id: &str, address: &str| -> Result<Value> {
        let args = json!({"host": "other", "tunnel_type": "vxlan", "tunnel_ip": address});
        let call =
            json!({"method": "tunnel_sync", "args": args, "_unique_id": id, "_msg_id": id, "_reply_q": "record"});
        let answer = operator.call("q-plugin", &call)?;
        let own = answer["tunnels"].as_array().into_iter().flatten().filter(|it| it["host"] == "other");
        Ok(own.map(|it| it["ip_address"].clone()).collect())
    };
    assert_eq!(sync("3", "198.19.0.1")?, json!(["198.19.0.1"]));
    assert_eq!(sync("4", "198.19.0.2")?, json!(["198.19.0.2"]));
    lab.server().restart()?;
    assert_eq!(sync("3", "198.19.0.1")?, json!(["198.19.0.2"]));
    Ok(())
}
