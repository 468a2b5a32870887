//! What oslo.messaging calls a notification: an event for whoever listens, such as Ceilometer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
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
    /// Who caused it, such as `project_id` and `request_id`. Empty if the service itself did.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub context: Map<String, Value>,
}

#[derive(Serialize)]
struct WireEvent<'a> {
    message_id: Uuid,
    publisher_id: &'a str,
    event_type: &'a str,
    priority: &'static str,
    timestamp: &'a str,
    payload: &'a Value,
    /// The keys that start with `_`.
    #[serde(flatten)]
    extra: BTreeMap<String, Value>,
}

/// The log has no value whose key holds one of these.
const SECRET_WORDS: [&str; 5] = ["password", "passphrase", "secret", "token", "private_key"];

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
        let mut wire = self.wire(&self.payload);
        wire.extra.insert("_unique_id".to_owned(), json!(unique_id));
        wire.extra.insert("_context_is_admin".to_owned(), json!(true));
        wire.extra.extend(self.context.iter().map(|(key, value)| (format!("_context_{key}"), value.clone())));
        if in_envelope { seal(&wire) } else { serde_json::to_vec(&wire).expect("events have text keys only") }
    }

    /// The JSON that the driver `log` writes.
    pub fn log_line(&self) -> String {
        let mut payload = self.payload.clone();
        mask_secrets(&mut payload);
        json!(self.wire(&payload)).to_string()
    }

    fn wire<'a>(&'a self, payload: &'a Value) -> WireEvent<'a> {
        let Self { message_id, publisher_id, event_type, timestamp, .. } = self;
        let (message_id, extra) = (*message_id, BTreeMap::new());
        WireEvent { message_id, publisher_id, event_type, priority: "INFO", timestamp, payload, extra }
    }
}

/// A payload may hold anything that a client sent, as in a port's `binding:profile`.
fn mask_secrets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_secrets),
        Value::Object(entries) => {
            for (key, value) in entries {
                let key = key.to_lowercase();
                if SECRET_WORDS.iter().any(|word| key.contains(word)) {
                    *value = json!("***");
                } else {
                    mask_secrets(value);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event() -> Event {
        Event {
            message_id: Uuid::new_v4(),
            publisher_id: "metering.node1".into(),
            event_type: "l3.meter".into(),
            timestamp: "2027-01-02 03:04:05.000006".into(),
            payload: json!({"pkts": 1}),
            context: Map::new(),
        }
    }

    #[test]
    fn the_context_goes_to_the_broker_and_secrets_stay_out_of_the_log() {
        let context = json!({"is_admin": false, "project_id": "p"}).as_object().unwrap().clone();
        let event = Event { payload: json!({"ports": [{"name": "a", "Switch_Password": "b"}]}), context, ..event() };
        let sent: Value = serde_json::from_slice(&event.encode("one", false)).unwrap();
        assert_eq!((&sent["_context_is_admin"], &sent["_context_project_id"]), (&json!(false), &json!("p")));
        let logged: Value = serde_json::from_str(&event.log_line()).unwrap();
        assert_eq!(logged["payload"], json!({"ports": [{"name": "a", "Switch_Password": "***"}]}));
    }

    #[test]
    fn both_drivers_send_the_same_event_and_a_repeat_keeps_its_ids() {
        let event = event();
        let read = |topic, in_envelope| serde_json::from_slice::<Value>(&event.encode(topic, in_envelope)).unwrap();
        let (bare, sealed) = (read("one", false), read("one", true));
        assert_eq!(serde_json::from_str::<Value>(sealed["oslo.message"].as_str().unwrap()).unwrap(), bare);
        assert_eq!((&bare["priority"], &bare["payload"]), (&json!("INFO"), &event.payload));
        assert_ne!(bare["_unique_id"], read("two", false)["_unique_id"]);
    }
}
