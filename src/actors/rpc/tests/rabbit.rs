//! What can go wrong between a role and RabbitMQ.

use isospin_oslo::messaging::Reply;
use lapin::{BasicProperties, Channel, Consumer, options::*, types::FieldTable};
use serde_json::{Value, json};

use super::{
    broker::{RABBIT, Relay, free_ports, operator},
    *,
};

pub(super) const QUORUM: &str = "rabbit_quorum_queue = true\nrabbit_transient_quorum_queue = true\n";

pub(super) fn url(ports: &[u16]) -> String {
    format!("rabbit://{}/", Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}"))).join(","))
}

pub(super) fn cloud(options: &str) -> Cloud {
    Cloud::new(&url(&[RABBIT.port]), options)
}

pub(super) fn certificates(ca: &str) -> String {
    let files = RABBIT.directory.display();
    format!("ssl_ca_file = {files}/{ca}.pem\nssl_cert_file = {files}/host.pem\nssl_key_file = {files}/host.key\n")
}

async fn send_raw(operator: &Channel, cloud: &Cloud, body: &[u8]) {
    let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
    operator.basic_publish("".into(), cloud.topic.as_str().into(), options, body, properties).await.unwrap();
}

/// Calls as oslo.messaging does, and gives the queue of replies.
pub(super) async fn call_as_stock(operator: &Channel, cloud: &Cloud, method: &str, args: Value) -> Consumer {
    let queue = format!("reply_{}", Uuid::new_v4().simple());
    operator.queue_declare(queue.as_str().into(), Default::default(), FieldTable::default()).await.unwrap();
    let call = json!({"method": method, "args": args, "_msg_id": "1", "_reply_q": queue});
    send_raw(operator, cloud, call.to_string().as_bytes()).await;
    operator.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()).await.unwrap()
}

pub(super) async fn next_reply(replies: &mut Consumer) -> Reply {
    let reply = tokio::time::timeout(Duration::from_secs(30), futures::StreamExt::next(replies)).await;
    Reply::decode(&reply.unwrap().unwrap().unwrap().data).unwrap()
}

async fn refusal(cloud: &Cloud) -> Option<String> {
    cloud.transport.server_bus().connect().await.err().map(|error| error.to_string())
}

async fn queue_exists(name: &str) -> bool {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let found = operator().await.queue_declare(name.into(), passive, FieldTable::default()).await;
    !found.is_err_and(|error| error.to_string().contains("NOT_FOUND"))
}

#[test]
fn garbage_and_repeats_are_dropped() {
    run(async {
        let (cloud, operator) = (cloud(""), operator().await);
        let server = cloud.listener("a", 1).await;
        let cast = |id: &str| json!({"method": "echo", "args": {"text": id}, "_unique_id": id}).to_string();
        let too_deep = "[".repeat(100_000);
        let long_queue = json!({"method": 1, "_msg_id": "1", "_reply_q": "q".repeat(300)}).to_string();
        for body in ["", "{}", "null", r#"{"oslo.version":"3.0"}"#, r#"{"oslo.message":"{"}"#, &too_deep, &long_queue] {
            send_raw(&operator, &cloud, body.as_bytes()).await;
        }
        for body in [b"\xff\x00", cast("1").as_bytes(), cast("1").as_bytes(), cast("2").as_bytes()] {
            send_raw(&operator, &cloud, body).await;
        }
        assert_eq!(server.hears(2).await, ["1", "2"]);
        assert_eq!(server.restarts(), [""; 0]);
    });
}

#[test]
fn a_lost_broker_is_replaced_by_the_next() {
    run(async {
        let (mut relays, [dead]) = (vec![Relay::new().await, Relay::new().await], free_ports());
        let cloud = Cloud::new(&url(&[relays[0].port, dead, relays[1].port]), "");
        let peer = cloud.listener("a", 1).await;
        let in_use = peer.observer.snapshot("/connection").unwrap().note.unwrap();
        relays.retain(|relay| !in_use.ends_with(&format!(":{}", relay.port)));
        peer.recovers_from(&in_use).await;
        assert_eq!(peer.bus.call(&cloud.any(), &echo("again")).await.unwrap(), "again");

        relays.clear();
        eventually("the reason", || peer.bus.outage().is_some_and(|why| why.contains("Connection refused"))).await;
    });
}

#[test]
fn a_silent_broker_is_left_for_one_that_works_and_its_consumers_get_nothing() {
    run(async {
        let relays = [Relay::new().await, Relay::new().await];
        let cloud = Cloud::new(&url(&[relays[0].port, relays[1].port]), QUORUM);
        let (peer, to) = (cloud.listener("a", 1).await, Target::host(&cloud.topic, "a"));
        let in_use = peer.observer.snapshot("/connection").unwrap().note.unwrap();
        for relay in relays.iter() {
            relay.discards.set(in_use.ends_with(&format!(":{}", relay.port)));
        }
        let unheard = peer.bus.call(&to, &echo("unheard")).await;
        assert!(matches!(unheard, Err(RpcError::Disconnected(_))), "{unheard:?}");
        peer.recovers_from("confirms no message").await;

        // The broker still counts on the old connection, and nobody repeats a cast.
        for text in ["1", "2", "3", "4"] {
            peer.bus.cast(&to, &echo(text)).await.unwrap();
        }
        assert_eq!(peer.hears(4).await, ["1", "2", "3", "4"]);
    });
}

#[test]
fn a_role_that_only_listens_leaves_a_silent_broker() {
    run(async {
        let relays = [Relay::new().await, Relay::new().await];
        let cloud = Cloud::new(&url(&[relays[0].port, relays[1].port]), QUORUM);
        let peer = cloud.listener("a", 1).await;
        let in_use = peer.observer.snapshot("/connection").unwrap().note.unwrap();
        for relay in relays.iter() {
            relay.discards.set(in_use.ends_with(&format!(":{}", relay.port)));
        }
        peer.recovers_from("confirms no message").await;
        peer.bus.cast(&Target::host(&cloud.topic, "a"), &echo("moved")).await.unwrap();
        assert_eq!(peer.hears(1).await, ["moved"]);
    });
}

#[test]
fn refusals_name_their_cause_and_no_password() {
    run(async {
        let refused =
            refusal(&Cloud::new(&format!("rabbit://guest:hunter2@127.0.0.1:{}/", RABBIT.port), "")).await.unwrap();
        assert!(refused.contains("ACCESS_REFUSED") && !refused.contains("hunter2"), "{refused}");

        let over_tls =
            |host, options: &str| Cloud::new(&format!("rabbit://{host}:{}/?ssl=true", RABBIT.tls_port), options);
        let refused = refusal(&over_tls("localhost", &certificates("stranger"))).await.unwrap();
        assert!(refused.contains("UnknownIssuer"), "{refused}");
        let refused = refusal(&over_tls("127.0.0.1", &certificates("ca"))).await.unwrap();
        assert!(refused.contains("not valid for name"), "{refused}");
        let any_name =
            format!("{}ssl_enforce_hostname_verification = false\ntls_maximum_version = 1.2", certificates("ca"));
        assert_eq!(refusal(&over_tls("127.0.0.1", &any_name)).await, None);
    });
}

#[test]
fn queues_are_used_as_the_cloud_has_them() {
    run(async {
        let transient = cloud("");
        let _old = transient.listener("a", 1).await;
        let like = |options| Cloud::on(transient.topic.clone(), &url(&[RABBIT.port]), options);
        let durable = like("amqp_durable_queues = true").listener("b", 1).await;
        assert_eq!(durable.bus.call(&Target::host(&transient.topic, "b"), &echo("x")).await.unwrap(), "x");

        let odd =
            Peer::start(like("amqp_auto_delete = true").transport.server_bus(), Some(Endpoint::new(&transient.topic)));
        eventually("the refusal", || format!("{:?}", odd.observer.unwell()).contains("inequivalent arg 'auto_delete'"))
            .await;
        assert_eq!(odd.restarts(), [""; 0]);
    });
}

#[test]
fn the_default_options_share_durable_and_quorum_queues() {
    run(async {
        for options in ["amqp_durable_queues = true", "rabbit_quorum_queue = true"] {
            let first = cloud(options);
            first.listener("a", 1).await.root.stop().await;
            let second = Cloud::on(first.topic.clone(), &url(&[RABBIT.port]), "").listener("a", 1).await;
            assert_eq!(second.bus.call(&first.any(), &echo("x")).await.unwrap(), "x");
        }
    });
}

#[test]
fn f32_a_removed_exchange_or_binding_is_declared_again() {
    run(async {
        let (cloud, operator) = (cloud("[isospin]\npull_interval = 1"), operator().await);
        let (server, client) = (cloud.listener("a", 1).await, cloud.client());
        client.bus.cast(&cloud.fanout(), &echo("before")).await.unwrap();
        server.hears(1).await;
        operator.exchange_delete(cloud.fanout().to_string().into(), Default::default()).await.unwrap();
        server.recovers_from("no exchange").await;
        client.bus.cast(&cloud.fanout(), &echo("after")).await.unwrap();
        assert_eq!(server.hears(1).await, ["after"]);

        let name = || cloud.topic.as_str().into();
        operator.queue_unbind(name(), name(), name(), FieldTable::default()).await.unwrap();
        assert_eq!(client.bus.call(&cloud.any(), &echo("bound")).await.unwrap(), "bound");

        operator.queue_delete(name(), Default::default()).await.unwrap();
        server.recovers_from("deleted or moved the queue").await;
        assert!(server.restarts().iter().all(|restart| restart.starts_with("/consumers/")), "{:?}", server.restarts());
    });
}

#[test]
fn a_cast_outlives_its_exchange() {
    run(async {
        let (cloud, operator) = (cloud(""), operator().await);
        let client = cloud.client();
        for _ in 0..3 {
            client.bus.cast(&cloud.fanout(), &echo("anyone?")).await.unwrap();
            operator.exchange_delete(cloud.fanout().to_string().into(), Default::default()).await.unwrap();
        }
        assert_eq!(client.restarts(), [""; 0]);
    });
}

#[test]
fn f33_a_silent_connection_is_rebuilt() {
    run(async {
        let relay = Relay::new().await;
        let cloud = Cloud::new(&url(&[relay.port]), "heartbeat_timeout_threshold = 2");
        let peer = cloud.listener("a", 1).await;
        relay.discards.set(true);
        let unheard = peer.bus.call(&cloud.any(), &echo("unheard")).await;
        assert!(matches!(unheard, Err(RpcError::Disconnected(_))), "{unheard:?}");
        relay.discards.set(false);
        peer.recovers_from("/connection").await;
        assert_eq!(peer.bus.call(&cloud.any(), &echo("heard")).await.unwrap(), "heard");
    });
}

#[test]
fn f33_a_call_ends_when_its_reply_queue_is_deleted() {
    run(async {
        // A classic reply queue is exclusive, so nobody else can delete it.
        let (cloud, operator) = (cloud(QUORUM), operator().await);
        let (server, client, to) =
            (cloud.listener("a", 4).await, cloud.listener("b", 1).await, Target::host(&cloud.topic, "a"));
        let (outcome, ()) = tokio::join!(client.bus.call(&to, &Wait {}), async {
            server.hears(1).await;
            operator.queue_delete(format!("reply_b:isospin-{}", cloud.topic).into(), Default::default()).await.unwrap();
        });
        assert!(matches!(outcome, Err(RpcError::Disconnected(_))), "{outcome:?}");
        client.recovers_from("deleted or moved the queue reply_b").await;
        assert_eq!(client.bus.call(&to, &echo("again")).await.unwrap(), "again");
    });
}

#[test]
fn f33_vanished_callers_hold_up_nobody_and_a_returning_one_is_answered() {
    run(async {
        let (cloud, operator) = (cloud(""), operator().await);
        let (_server, client) = (cloud.listener("a", 1).await, cloud.client());
        for number in 0..50 {
            let queue = format!("{}-{number}", cloud.topic);
            let call = json!({"method": "echo", "args": {"text": "late"}, "_msg_id": "1", "_reply_q": queue});
            send_raw(&operator, &cloud, call.to_string().as_bytes()).await;
        }
        assert_eq!(client.bus.call(&cloud.any(), &echo("alive")).await.unwrap(), "alive");

        let queue = || format!("{}-7", cloud.topic).into();
        operator.queue_declare(queue(), Default::default(), FieldTable::default()).await.unwrap();
        let replies = operator.basic_consume(queue(), "".into(), Default::default(), FieldTable::default()).await;
        let reply =
            tokio::time::timeout(Duration::from_secs(60), futures::StreamExt::next(&mut replies.unwrap())).await;
        assert!(String::from_utf8_lossy(&reply.unwrap().unwrap().unwrap().data).contains("late"));
    });
}

#[test]
fn f34_lasting_private_queues_are_reused_after_a_crash_and_removed_at_a_stop() {
    run(async {
        let (cloud, relay) = (cloud(QUORUM), Relay::new().await);
        let queue = format!("{}_a:isospin-{}", cloud.fanout(), cloud.topic);
        let crashing = Cloud::on(cloud.topic.clone(), &url(&[relay.port]), QUORUM).listener("a", 1).await;
        drop((relay, crashing));
        assert!(queue_exists(&queue).await);

        cloud.listener("a", 1).await.root.stop().await;
        for _ in 0..600 {
            if !queue_exists(&queue).await {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
        panic!("{queue} is still there");
    });
}
