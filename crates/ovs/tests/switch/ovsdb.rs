use std::collections::BTreeSet;

use isospin_lab::Sandbox;
use isospin_ovs::*;

async fn connect(sandbox: &Sandbox) -> Ovsdb {
    Ovsdb::connect(&Endpoint::Unix(sandbox.path("db.sock")), Timeouts::default()).await.unwrap()
}

fn get(sandbox: &Sandbox, what: &str) -> String {
    sandbox.shell(&format!("ovs-vsctl get {what}")).unwrap().trim().replace('\n', " ")
}

#[tokio::test]
async fn bridges_and_ports_come_out_as_vsctl_reads_them() {
    let sandbox = Sandbox::start(0).unwrap();
    let ovsdb = connect(&sandbox).await;
    let mut change = Transaction::new();
    let controller = change.insert(Values::new().set(Controller::TARGET, "punix:br1.controller"));
    change.add_bridge(
        "br1",
        Values::new().set(Bridge::FAIL_MODE, "secure".to_owned()).set(Bridge::CONTROLLER, [controller]),
    );
    change.add("br1", Bridge::PROTOCOLS, ["OpenFlow14"]);
    change.add_port(
        "br1",
        "tap0",
        Values::new().set(Port::TAG, 7).map(Port::OTHER_CONFIG, [("a", 1)]),
        Values::internal(),
    );
    change.add_port("br1", "left", Values::new(), Values::patch("right"));
    change.add_port("br0", "right", Values::new(), Values::patch("left"));
    let options = Map::from_iter([("remote_ip".to_owned(), "192.0.2.1".to_owned())]);
    change.add_port("br1", "vx", Values::new(), Values::tunnel("vxlan", options));
    ovsdb.apply(change).await.unwrap();

    assert_eq!(get(&sandbox, "Bridge br1 fail_mode protocols"), "secure [OpenFlow14]");
    assert_eq!(get(&sandbox, "Interface left type options"), "patch {peer=right}");
    ovsdb.read(|replica| {
        let bridge = replica.bridges.named("br1").unwrap();
        assert_eq!(replica.ports_of(bridge).count(), 4);
        let tunnel = replica.interfaces.named("vx").unwrap();
        assert!(tunnel.number().is_some());
        assert_eq!(replica.bridge_of(replica.port_of(tunnel).unwrap()), Some(bridge));
    });

    let mut change = Transaction::new();
    change.put("tap0", Port::OTHER_CONFIG, [("a", "\"quoted\"}"), ("b", "2"), ("c", "3")]);
    change.remove_keys("tap0", Port::OTHER_CONFIG, ["c"]).set("tap0", Port::TAG, None);
    change.delete_port(ovsdb.read(|replica| replica.ports.named("vx").unwrap().id));
    ovsdb.commit(change).await.unwrap();
    assert!(ovsdb.read(|replica| replica.interfaces.named("vx").is_none()));
    assert_eq!(get(&sandbox, "Port tap0 tag other_config"), r#"[] {a="\"quoted\"}", b="2"}"#);
}

#[tokio::test]
async fn a_refused_transaction_names_its_cause_and_changes_nothing() {
    let sandbox = Sandbox::start(1).unwrap();
    let ovsdb = connect(&sandbox).await;
    for (bridge, port, words) in [("br9", "new", "Bridge br9: there is no such row"), ("br0", "p1", "identical values")]
    {
        let mut change = Transaction::new();
        change.set("p1", Port::TAG, 5).add_port(bridge, port, Values::new(), Values::internal());
        let error = ovsdb.commit(change).await.unwrap_err();
        assert!(error.to_string().contains(words) && !error.is_outage(), "{error}");
        assert_eq!(get(&sandbox, "Port p1 tag"), "[]");
    }
}

#[tokio::test]
async fn a_replica_that_followed_changes_equals_a_fresh_one() {
    let sandbox = Sandbox::start(3).unwrap();
    let ovsdb = connect(&sandbox).await;
    let mut changes = ovsdb.subscribe();
    let names = |text: &str| text.split(' ').map(str::to_owned).collect::<BTreeSet<_>>();
    assert_eq!(changes.next().await.unwrap().ports, names("br0 p1 p2 p3"));
    for command in [
        "set Port p1 tag=1 trunks=1,2,3 other_config:a=1 other_config:b=2 other_config:c=3",
        "set Port p1 tag=2 trunks=3,4 other_config:a=9 -- remove Port p1 other_config b",
        "clear Port p1 tag",
        "del-port p2 -- add-port br0 p2 tag=8",
        "set Port p1 qos=@q -- --id=@q create QoS type=linux-noop queues:0=@a -- --id=@a create Queue dscp=1",
        "add-port br0 gone",
        "del-port gone",
    ] {
        sandbox.shell(&format!("ovs-vsctl {command}")).unwrap();
    }
    ovsdb.apply(Transaction::new()).await.unwrap();
    assert_eq!(changes.next().await.unwrap().ports, names("gone p1 p2"));
    assert_eq!(ovsdb.read(Replica::clone), connect(&sandbox).await.read(Replica::clone));
    assert_eq!(ovsdb.read(|replica| replica.ports.named("p2").unwrap().tag), Some(8));

    drop(sandbox);
    assert!(ovsdb.closed().await.is_outage());
    assert!(changes.next().await.is_err());
}
