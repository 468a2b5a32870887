//! A message that the broker refuses fails alone.

use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;

use super::{
    broker::{MESSAGE_LIMIT, operator},
    rabbit::{call_as_stock, cloud, next_reply},
    *,
};
use crate::{bus::Refusal, msgs::Notification};

#[test]
fn a_reply_or_call_that_is_too_large_fails_at_once() {
    run(async {
        let (cloud, operator) = (cloud(""), operator().await);
        let (server, client) = (cloud.listener("a", 4).await, cloud.client());
        // The second time, the limit is known.
        for _ in 0..2 {
            let mut replies = call_as_stock(&operator, &cloud, "long", json!({"bytes": MESSAGE_LIMIT})).await;
            let failure = next_reply(&mut replies).await.outcome.unwrap_err();
            assert!(failure.message.contains(&format!("max_message_size is {MESSAGE_LIMIT}")), "{failure}");
        }
        let mut replies = call_as_stock(&operator, &cloud, "long", json!({"bytes": MESSAGE_LIMIT / 2})).await;
        assert_eq!(next_reply(&mut replies).await.outcome.unwrap().unwrap().get().len(), MESSAGE_LIMIT / 2 + 2);

        let (to, large, small) = (cloud.any(), echo("x".repeat(MESSAGE_LIMIT)), echo("small"));
        let (large, small) = tokio::join!(client.bus.call(&to, &large), client.bus.call(&to, &small));
        assert!(matches!(large.err(), Some(RpcError::Refused { refusal: Refusal::TooLarge { .. }, .. })));
        assert_eq!(small.unwrap(), "small");
        assert_eq!((server.restarts(), client.restarts()), (vec![], vec![]));
    });
}

#[test]
fn the_casts_around_a_refused_one_arrive_in_order() {
    run(async {
        let (cloud, operator) = (cloud(""), operator().await);
        let (server, client) = (cloud.listener("a", 1).await, cloud.client());
        let (full, mut policy) = (format!("{}-full", cloud.topic), FieldTable::default());
        policy.insert("x-max-length".into(), AMQPValue::LongInt(0));
        policy.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
        operator.queue_declare(full.as_str().into(), Default::default(), policy).await.unwrap();
        let exchange = cloud.fanout().to_string().into();
        operator.queue_bind(full.into(), exchange, "".into(), Default::default(), FieldTable::default()).await.unwrap();

        let texts = ["1".to_owned(), "x".repeat(MESSAGE_LIMIT), "2".to_owned(), "3".to_owned()];
        let casts = texts.map(|text| Notification::new(Target::host(&cloud.topic, "a"), &echo(text)));
        let refusals = client.bus.publish(&casts).await.unwrap();
        assert!(matches!(refusals[..], [None, Some(Refusal::TooLarge { .. }), None, None]), "{refusals:?}");
        assert_eq!(server.hears(3).await, ["1", "2", "3"]);

        let rejected = client.bus.cast(&cloud.fanout(), &echo("all")).await;
        assert!(matches!(rejected, Err(RpcError::Refused { refusal: Refusal::Rejected, .. })), "{rejected:?}");
        assert_eq!(server.hears(1).await, ["all"]);
    });
}
