//! What an operator, or another client, does to the broker.

use isospin_lab::{Lab, Proxy, Result, Value, wait_for};
use lapin::{BasicProperties, Channel, Connection, options::*, types::FieldTable};
use tokio::runtime::Runtime;

/// A client of the lab's broker.
pub struct Operator {
    channel: Channel,
    runtime: Runtime,
    _proxy: Proxy,
}

impl Operator {
    pub fn connect(lab: &Lab) -> Result<Self> {
        let (proxy, url) = lab.broker_proxy()?;
        let (runtime, url) = (Runtime::new()?, url.replace("rabbit://", "amqp://") + "%2f");
        let channel =
            runtime.block_on(async { Connection::connect(&url, Default::default()).await?.create_channel().await })?;
        Ok(Self { channel, runtime, _proxy: proxy })
    }

    pub fn unbind(&self, queue: &str, topic: &str) -> Result<()> {
        let unbind = self.channel.queue_unbind(queue.into(), fanout(topic), topic.into(), FieldTable::default());
        Ok(self.runtime.block_on(unbind)?)
    }

    pub fn record(&self, topic: &str) -> Result<()> {
        self.runtime.block_on(async {
            self.channel.queue_declare("record".into(), Default::default(), FieldTable::default()).await?;
            let options = QueueBindOptions::default();
            Ok(self
                .channel
                .queue_bind("record".into(), fanout(topic), "".into(), options, FieldTable::default())
                .await?)
        })
    }

    /// The next message in the record, if there is one.
    pub fn take(&self) -> Result<Option<Value>> {
        let taken = self.runtime.block_on(self.channel.basic_get("record".into(), BasicGetOptions { no_ack: true }))?;
        let Some(taken) = taken else { return Ok(None) };
        let envelope: Value = serde_json::from_slice(&taken.delivery.data)?;
        Ok(Some(serde_json::from_str(envelope["oslo.message"].as_str().unwrap_or_default())?))
    }

    /// The next recorded push with a `wanted` object, without the id by which a listener would know it again.
    pub fn recorded(&self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for("a push", || {
            let Some(mut message) = self.take()? else { return Ok(None) };
            message["_unique_id"].take();
            let mut objects = message["args"]["resource_list"].as_array().into_iter().flatten();
            Ok(objects.any(|object| wanted(&object["versioned_object.data"])).then_some(message))
        })
    }

    /// Sends a call whose `_reply_q` is the record, and gives its result.
    pub fn call(&self, queue: &str, call: &Value) -> Result<Value> {
        let (body, properties) = (call.to_string(), BasicProperties::default());
        let publish =
            self.channel.basic_publish("".into(), queue.into(), Default::default(), body.as_bytes(), properties);
        self.runtime.block_on(publish)?;
        let mut reply = wait_for("the reply", || Ok(self.take()?.filter(|message| message["ending"] == true)))?;
        Ok(reply["result"].take())
    }

    pub fn send(&self, topic: &str, message: &Value) -> Result<()> {
        let (body, properties) = (message.to_string(), BasicProperties::default());
        let publish =
            self.channel.basic_publish(fanout(topic), "".into(), Default::default(), body.as_bytes(), properties);
        Ok(self.runtime.block_on(publish).map(drop)?)
    }
}

fn fanout(topic: &str) -> lapin::types::ShortString {
    format!("{topic}_fanout").into()
}
