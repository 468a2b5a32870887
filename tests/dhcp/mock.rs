//! A server that says whatever a test wants, over the lab's RabbitMQ.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use isospin_lab::{Lab, Proxy, Result, Value, json};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind, options::BasicConsumeOptions};
use tokio::runtime::Runtime;

const EXCHANGE: &str = "neutron";

pub struct MockServer {
    pub script: Arc<Mutex<Script>>,
    channel: Channel,
    _connection: Connection,
    runtime: Runtime,
    _proxy: Proxy,
}

#[derive(Default)]
pub struct Script {
    /// The one network, or null if it is not scheduled to the agent.
    pub network: Value,
    /// The next state report is answered with `revived`, which makes the agent pull everything.
    pub revives: bool,
    /// A port that is pushed while the next pull of the network awaits its answer.
    pub overtaker: Option<Value>,
    /// The arguments of every call so far, by method.
    pub calls: Vec<(String, Value)>,
}

impl MockServer {
    pub fn start(lab: &Lab, network: Value) -> Result<Self> {
        let ((proxy, _), runtime) = (lab.broker_proxy()?, Runtime::new()?);
        let script = Arc::new(Mutex::new(Script { network, ..Script::default() }));
        let url = format!("amqp://neutron:neutron@{}/%2f", proxy.address());
        let connection = runtime.block_on(async { Connection::connect(&url, Default::default()).await })?;
        let channel = runtime.block_on(connection.create_channel())?;
        for topic in ["q-plugin", "q-reports-plugin"] {
            let mut requests = runtime.block_on(listen(&channel, topic))?;
            let (channel, script) = (channel.clone(), script.clone());
            runtime.spawn(async move {
                while let Some(Ok(request)) = requests.next().await {
                    answer(&channel, &script, &request.data).await.expect("the agent's requests are well formed");
                }
            });
        }
        Ok(Self { script, channel, _connection: connection, runtime, _proxy: proxy })
    }

    pub fn notify(&self, method: &str, payload: Value) -> Result<()> {
        let cast = json!({"method": method, "version": "1.0", "args": {"payload": payload}});
        self.runtime.block_on(publish(&self.channel, EXCHANGE, "dhcp_agent.node1", cast))
    }

    /// How many calls of the method have mentioned `text`.
    pub fn count(&self, method: &str, text: &str) -> usize {
        let calls = &self.script.lock().unwrap().calls;
        calls.iter().filter(|(called, args)| called == method && args.to_string().contains(text)).count()
    }
}

async fn listen(channel: &Channel, topic: &str) -> Result<lapin::Consumer> {
    channel.exchange_declare(EXCHANGE.into(), ExchangeKind::Topic, Default::default(), Default::default()).await?;
    channel.queue_declare(topic.into(), Default::default(), Default::default()).await?;
    channel.queue_bind(topic.into(), EXCHANGE.into(), topic.into(), Default::default(), Default::default()).await?;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    Ok(channel.basic_consume(topic.into(), "".into(), options, Default::default()).await?)
}

async fn answer(channel: &Channel, script: &Mutex<Script>, body: &[u8]) -> Result<()> {
    let envelope: Value = serde_json::from_slice(body)?;
    let request: Value = serde_json::from_str(envelope["oslo.message"].as_str().unwrap_or_default())?;
    let method = request["method"].as_str().unwrap_or_default();
    let overtaker = script.lock().unwrap().overtaker.take_if(|_| method == "get_network_info");
    if let Some(port) = overtaker {
        let cast = json!({"method": "port_create_end", "version": "1.0", "args": {"payload": {"port": port}}});
        publish(channel, EXCHANGE, "dhcp_agent.node1", cast).await?;
        // A slow server, so that the agent acts on the push first.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    let result = {
        let mut script = script.lock().unwrap();
        script.calls.push((method.to_owned(), request["args"].clone()));
        match method {
            "report_state" => json!(if std::mem::take(&mut script.revives) { "revived" } else { "alive" }),
            "get_active_networks_info" => json!(Vec::from_iter(script.network.as_object())),
            "get_network_info" => script.network.clone(),
            _ => Value::Null,
        }
    };
    let reply = json!({"result": result, "failure": null, "ending": true, "_msg_id": request["_msg_id"]});
    publish(channel, "", request["_reply_q"].as_str().unwrap_or_default(), reply).await
}

async fn publish(channel: &Channel, exchange: &str, key: &str, mut message: Value) -> Result<()> {
    message["_unique_id"] = json!(uuid::Uuid::new_v4().simple().to_string());
    let body = json!({"oslo.version": "2.0", "oslo.message": message.to_string()}).to_string();
    let properties = BasicProperties::default().with_content_type("application/json".into());
    channel.basic_publish(exchange.into(), key.into(), Default::default(), body.as_bytes(), properties).await?;
    Ok(())
}
