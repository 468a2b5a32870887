//! What holds on every transport and with every kind of queue.

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    broker::{MESSAGE_LIMIT, RABBIT},
    *,
};
use crate::msgs::Notification;

macro_rules! suite {
    ($($name:ident: $cloud:expr;)*) => {$(
        mod $name {
            use super::*;
            suite!($cloud => calls_get_answers_and_failures, messages_reach_their_targets, casts_keep_their_order,
                bad_messages_restart_nothing, a_call_waits_for_its_listener, slow_calls_leave_a_worker_to_others);
        }
    )*};
    ($cloud:expr => $($test:ident),*) => {$(
        #[test]
        fn $test() {
            run(async { super::$test($cloud).await });
        }
    )*};
}

suite! {
    memory: Cloud::new("memory://", "");
    classic: rabbit::cloud("");
    durable: rabbit::cloud("amqp_durable_queues = true\nrabbit_ha_queues = true\nenable_cancel_on_failover = true");
    quorum: rabbit::cloud(&format!("{}rabbit_quorum_delivery_limit = 5", rabbit::QUORUM));
    stream: rabbit::cloud(&format!("{}rabbit_stream_fanout = true\nrabbit_qos_prefetch_count = 8", rabbit::QUORUM));
    tls: Cloud::new(&format!("rabbit://localhost:{}/?ssl=true", RABBIT.tls_port), &rabbit::certificates("ca"));
}

macro_rules! strange {
    ($($type:ident $name:literal $version:tt),*) => {$(
        #[derive(Serialize, Deserialize)]
        struct $type(Value);
        method!($type, $name, $version, Value);
    )*};
}
strange!(Unknown "unknown" (1, 0), TooNew "echo" (1, 3), Untyped "echo" (1, 0), Ping "oslo_rpc_server_ping" (1, 0));

async fn calls_get_answers_and_failures(cloud: Cloud) {
    let (_server, client) = (cloud.listener("a", 1).await, cloud.client());
    let long = "é\"\n".repeat(100_000);
    assert_eq!(client.bus.call(&cloud.any(), &echo(&long)).await.unwrap(), long);
    let bytes = MESSAGE_LIMIT + 1;
    assert!(client.bus.call(&cloud.any(), &Long { bytes }).await.unwrap() == "x".repeat(bytes));
    assert!(client.bus.call(&cloud.any(), &echo("refuse")).await.unwrap_err().is("NetworkNotFound"));
    assert_eq!(client.bus.call(&cloud.any(), &Ping(json!({}))).await.unwrap(), "pong");
    let late = client.bus.call_within(&cloud.any(), &Wait {}, Duration::from_millis(200)).await;
    assert!(matches!(late, Err(RpcError::Timeout { .. })), "{late:?}");
}

async fn messages_reach_their_targets(cloud: Cloud) {
    let (a, b, client) = (cloud.listener("a", 1).await, cloud.listener("b", 1).await, cloud.client());
    client.bus.cast(&Target::host(&cloud.topic, "b"), &echo("b")).await.unwrap();
    assert_eq!(b.hears(1).await, ["b"]);
    client.bus.cast(&cloud.fanout(), &echo("all")).await.unwrap();
    assert_eq!((a.hears(1).await, b.hears(1).await), (vec!["all".to_owned()], vec!["all".to_owned()]));
    for number in 0..6 {
        client.bus.call(&cloud.any(), &echo(number)).await.unwrap();
    }
    assert_eq!(a.heard.borrow().len() + b.heard.borrow().len(), 6);
    for nobody in [Target::fanout(format!("{}-unheard", cloud.topic)), Target::host(&cloud.topic, "x".repeat(300))] {
        client.bus.cast(&nobody, &echo("lost")).await.unwrap();
    }
}

async fn casts_keep_their_order(cloud: Cloud) {
    let (server, client) = (cloud.listener("a", 1).await, cloud.client());
    client.bus.connected().await;
    let stored = |number| serde_json::to_string(&Notification::new(cloud.fanout(), &echo(number))).unwrap();
    let outbox: Vec<Notification> = (0..200).map(|number| serde_json::from_str(&stored(number)).unwrap()).collect();
    assert_eq!(client.bus.publish(&outbox).await.unwrap(), vec![None; 200]);
    assert_eq!(server.hears(200).await, Vec::from_iter((0..200).map(|number| number.to_string())));
}

async fn bad_messages_restart_nothing(cloud: Cloud) {
    let (server, client, to) = (cloud.listener("a", 1).await, cloud.client(), cloud.any());
    assert!(client.bus.call(&to, &Unknown(json!({}))).await.unwrap_err().is("NoSuchMethod"));
    assert!(client.bus.call(&to, &TooNew(json!({"text": "x"}))).await.unwrap_err().is("UnsupportedVersion"));
    for arguments in [json!({}), json!({"text": 1}), json!(7)] {
        client.bus.cast(&to, &Untyped(arguments.clone())).await.unwrap();
        assert!(client.bus.call(&to, &Untyped(arguments)).await.unwrap_err().is("TypeError"));
    }
    assert!(client.bus.call(&to, &echo("panic")).await.unwrap_err().is("RuntimeError"));
    assert_eq!(client.bus.call(&to, &Untyped(json!({"text": "x", "newer": 1}))).await.unwrap(), "x");
    assert_eq!((server.restarts(), client.restarts()), (vec![], vec![]));
}

async fn a_call_waits_for_its_listener(cloud: Cloud) {
    let (client, to, early) = (cloud.client(), cloud.any(), echo("early"));
    client.bus.connected().await;
    let (answer, _server) = tokio::join!(client.bus.call(&to, &early), async {
        sleep(Duration::from_millis(200)).await;
        cloud.listener("a", 1).await
    });
    assert_eq!(answer.unwrap(), "early");
}

async fn slow_calls_leave_a_worker_to_others(cloud: Cloud) {
    let (server, client, other, to) = (cloud.listener("a", 2).await, cloud.client(), cloud.client(), cloud.any());
    // More than the broker sends ahead.
    let calls = try_join_all((0..12).map(|_| client.bus.call(&to, &Wait {})));
    let (answers, ()) = tokio::join!(calls, async {
        assert_eq!(server.hears(1).await, ["wait"]);
        sleep(Duration::from_millis(100)).await;
        other.bus.call(&to, &echo("quick")).await.unwrap();
        assert_eq!(server.hears(1).await, ["quick"]);
        for _ in 1..12 {
            server.gate.notify_one();
            assert_eq!(server.hears(1).await, ["wait"]);
        }
        server.gate.notify_one();
    });
    answers.unwrap();
}
