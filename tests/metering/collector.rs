//! Reads notifications from the broker, as Ceilometer does.

use anyhow::{Context, ensure};
use hashlink::LinkedHashMap;
use isospin_lab::{Lab, Proxy, Result, Value};
use lapin::{Connection, options::BasicGetOptions};
use tokio::runtime::Runtime;

/// It declares no queue, so it finds only what the sender has made one for.
pub struct Collector {
    /// By `message_id`.
    events: LinkedHashMap<String, Value>,
    /// How many events have come again with the id that they had.
    pub repeats: usize,
    connection: Connection,
    runtime: Runtime,
    _proxy: Proxy,
}

impl Collector {
    pub fn new(lab: &Lab) -> Result<Self> {
        let ((proxy, url), runtime) = (lab.broker_proxy()?, Runtime::new()?);
        let url = url.replace("rabbit://", "amqp://") + "%2f";
        let connection = runtime.block_on(Connection::connect(&url, Default::default()))?;
        Ok(Self { events: LinkedHashMap::new(), repeats: 0, connection, runtime, _proxy: proxy })
    }

    /// Every event so far, each once, in the order of their first arrival.
    pub fn events(&mut self) -> Result<impl Iterator<Item = &Value>> {
        let bodies = self.runtime.block_on(async {
            let (channel, mut bodies) = (self.connection.create_channel().await?, Vec::new());
            while let Some(message) =
                channel.basic_get("notifications.info".into(), BasicGetOptions { no_ack: true }).await?
            {
                bodies.push(message.delivery.data);
            }
            anyhow::Ok(bodies)
        })?;
        for body in bodies {
            let envelope: Value = serde_json::from_slice(&body)?;
            let event: Value = serde_json::from_str(envelope["oslo.message"].as_str().context("no envelope")?)?;
            let id = event["message_id"].as_str().context("no message_id")?.to_owned();
            if let Some(earlier) = self.events.replace(id, event.clone()) {
                ensure!(earlier == event, "two events have one id: {earlier} and {event}");
                self.repeats += 1;
            }
        }
        Ok(self.events.values())
    }

    /// The payloads of `l3.meter` for a label.
    pub fn reports(&mut self, label: &str) -> Result<Vec<Value>> {
        let reports = self.events()?.filter(|event| event["event_type"] == "l3.meter");
        Ok(reports.map(|event| event["payload"].clone()).filter(|payload| payload["label_id"] == label).collect())
    }
}
