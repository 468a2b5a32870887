//! What oslo.messaging calls a notification: an event for whoever listens, such as Ceilometer.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::envelope::seal;

/// An event of the priority `INFO`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The same in an event that is sent twice.
    pub message_id: Uuid,
    /// The service and the host, such as `metering.node1`.
    pub publisher_id: String,
    /// Such as `l3.meter`.
    pub event_type: String,
    /// In UTC, as [`TIME_FORMAT`](Self::TIME_FORMAT) has it.
    pub timestamp: String,
    /// What it says.
    pub payload: Value,
}

#[derive(Serialize)]
struct WireEvent<'a> {
    #[serde(flatten)]
    event: &'a Event,
    priority: &'static str,
    #[serde(rename = "_unique_id")]
    unique_id: String,
    #[serde(rename = "_context_is_admin")]
    is_admin: bool,
}

impl Event {
    /// How `timestamp` is written.
    pub const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.6f";

    /// The name of a topic's queue, which is also the routing key.
    pub fn queue(topic: &str) -> String {
        format!("{topic}.info")
    }

    /// The message body for one topic: in an envelope for the driver `messagingv2`, and bare for `messaging`.
    pub fn encode(&self, topic: &str, in_envelope: bool) -> Vec<u8> {
        // oslo.messaging's listeners drop a message whose unique id they have just seen.
        let unique_id = Uuid::new_v5(&self.message_id, topic.as_bytes()).simple().to_string();
        let wire = WireEvent { event: self, priority: "INFO", unique_id, is_admin: true };
        if in_envelope { seal(&wire) } else { serde_json::to_vec(&wire).expect("events have text keys only") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_drivers_send_the_same_event_and_a_repeat_keeps_its_ids() {
        let event = Event {
            message_id: Uuid::new_v4(),
            publisher_id: "metering.node1".into(),
            event_type: "l3.meter".into(),
            timestamp: "2027-01-02 03:04:05.000006".into(),
            payload: json!({"pkts": 1}),
        };
        let read = |topic, in_envelope| serde_json::from_slice::<Value>(&event.encode(topic, in_envelope)).unwrap();
        let (bare, sealed) = (read("one", false), read("one", true));
        assert_eq!(serde_json::from_str::<Value>(sealed["oslo.message"].as_str().unwrap()).unwrap(), bare);
        assert_eq!((&bare["priority"], &bare["payload"]), (&json!("INFO"), &event.payload));
        assert_ne!(bare["_unique_id"], read("two", false)["_unique_id"]);
    }
}
