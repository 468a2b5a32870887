//! One of several servers dies or freezes while it has a call.

use serde_json::json;

use super::{
    broker::{Relay, operator},
    rabbit::{call_as_stock, cloud, next_reply, url},
    *,
};

/// Dropping the relay kills it.
async fn mortal(cloud: &Cloud) -> (Relay, Peer) {
    let relay = Relay::new().await;
    let server = Cloud::on(cloud.topic.clone(), &url(&[relay.port]), "").listener("a", 4).await;
    (relay, server)
}

#[test]
fn a_dead_servers_call_goes_to_one_other_server() {
    run(async {
        let (cloud, operator) = (cloud(""), operator().await);
        let first = mortal(&cloud).await;
        let mut replies = call_as_stock(&operator, &cloud, "wait", json!({})).await;
        first.1.hears(1).await;
        let second = mortal(&cloud).await;
        drop(first);
        second.1.hears(1).await;
        second.1.gate.notify_one();
        assert!(next_reply(&mut replies).await.outcome.is_ok());

        // A call that has been with two servers as they died may be what kills them.
        let _replies = call_as_stock(&operator, &cloud, "wait", json!({})).await;
        second.1.hears(1).await;
        let third = mortal(&cloud).await;
        drop(second);
        third.1.hears(1).await;
        third.1.bus.cast(&cloud.fanout(), &echo("the acknowledgement has arrived")).await.unwrap();
        drop(third);
        let fourth = cloud.listener("a", 4).await;
        fourth.bus.call(&cloud.any(), &echo("next")).await.unwrap();
        assert_eq!(fourth.hears(1).await, ["next"]);
    });
}

#[test]
fn a_frozen_servers_call_is_sent_again_and_a_slow_ones_is_not() {
    run(async {
        let cloud = cloud("");
        let ((relay, _frozen), client, to) = (mortal(&cloud).await, cloud.client(), cloud.any());
        client.bus.call(&to, &echo("isospin?")).await.unwrap();
        let (working, spare) = (cloud.listener("b", 4).await, cloud.listener("c", 4).await);
        relay.discards.set(true);
        for number in 0..3 {
            client.bus.call(&to, &echo(number)).await.unwrap();
        }
        drop(relay);
        let waits = || [&working, &spare].map(|it| it.heard.borrow().iter().filter(|text| *text == "wait").count());
        let (answer, ()) = tokio::join!(client.bus.call(&to, &Wait {}), async {
            eventually("the call", || waits() != [0, 0]).await;
            sleep(Duration::from_secs(2)).await;
            assert_eq!(waits().iter().sum::<usize>(), 1);
            working.gate.notify_one();
            spare.gate.notify_one();
        });
        answer.unwrap();
    });
}
