//! Simulated OVS agents, which say to the server over RabbitMQ what real ones do, and have no switch.
//!
//! They share one connection and one reply queue. Each has its own queues for what the server fans out.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use isospin_lab::{Lab, Resource};
use isospin_oslo::messaging::{Reply, ReplyTo, Request, Version};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer,
    options::{BasicConsumeOptions, BasicPublishOptions, QueueBindOptions, QueueDeclareOptions},
    types::FieldTable,
};
use serde_json::{Value, json, value::RawValue};
use tokio::{runtime::Runtime, sync::oneshot};
use uuid::Uuid;

use crate::timing::{LIMIT, until};

const PLUGIN: &str = "q-plugin";
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// The objects that isospin's agent asks for, in its versions.
const VERSIONS: [(&str, &str); 4] =
    [("Port", "1.7"), ("Network", "1.1"), ("SecurityGroup", "1.5"), ("SecurityGroupRule", "1.2")];
const PUSHES: &str = "neutron-vo-Port-1.7_fanout";
const FORWARDING: &str = "q-agent-notifier-l2population-update_fanout";

/// The ids of what is on one host.
pub(crate) struct Holding {
    pub host: usize,
    pub ports: Vec<String>,
    pub networks: Vec<String>,
    pub groups: Vec<String>,
}

pub(crate) struct Fleet {
    rpc: Arc<Rpc>,
    connection: Connection,
    hosts: Mutex<BTreeSet<usize>>,
    runtime: Runtime,
}

struct Rpc {
    channel: Channel,
    reply_queue: String,
    waiting: Mutex<BTreeMap<String, oneshot::Sender<Reply>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fleet {
    pub(crate) fn connect(lab: &Lab) -> Result<Self> {
        // Threads that start in the broker's namespace stay there.
        lab.ctl().enter(|| {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let (connection, rpc) = runtime.block_on(async {
                let url = "amqp://neutron:neutron@127.0.0.1:5672/%2f";
                let connection = Connection::connect(url, ConnectionProperties::default()).await?;
                let channel = connection.create_channel().await?;
                let (reply_queue, replies) = private_queue(&channel, None).await?;
                let rpc = Arc::new(Rpc { channel, reply_queue, waiting: Mutex::default() });
                tokio::spawn(rpc.clone().deliver(replies));
                anyhow::Ok((connection, rpc))
            })?;
            Ok(Self { rpc, connection, hosts: Mutex::default(), runtime })
        })
    }

    pub(crate) fn host_name(host: usize) -> String {
        format!("compute{host}")
    }

    /// Registers an agent and its tunnel endpoint. It goes on reporting its state for as long as the fleet lasts.
    pub(crate) fn start_agent(&self, host: usize) -> Result<()> {
        self.runtime.block_on(async {
            self.rpc.report_state(host, true).await?;
            self.rpc.tunnel_sync(host).await
        })?;
        if lock(&self.hosts).insert(host) {
            let rpc = self.rpc.clone();
            self.runtime.spawn(async move {
                tokio::time::sleep(REPORT_INTERVAL.mul_f64(fastrand::f64())).await;
                while rpc.report_state(host, false).await.is_ok() {
                    tokio::time::sleep(REPORT_INTERVAL).await;
                }
            });
        }
        Ok(())
    }

    pub(crate) fn report_state(&self, host: usize) -> Result<()> {
        self.runtime.block_on(self.rpc.report_state(host, false))
    }

    pub(crate) fn report_up(&self, host: usize, ports: &[String]) -> Result<()> {
        ports.chunks(20).try_for_each(|ports| self.runtime.block_on(self.rpc.update_devices(host, ports, false)))
    }

    pub(crate) fn pull(&self, kind: &str, field: &str, ids: &[String]) -> Result<()> {
        let version = VERSIONS.iter().find(|(known, _)| *known == kind).map(|(_, version)| version);
        let args = json!({"resource_type": kind, "version": version, "filter_kwargs": {field: ids}});
        let answer = self.runtime.block_on(self.rpc.call(PLUGIN, "bulk_pull", Version(1, 1), args))?;
        let objects: Vec<&RawValue> = serde_json::from_str(answer.get())?;
        ensure!(objects.len() >= ids.len(), "{} of {kind} came for {} of {field}", objects.len(), ids.len());
        Ok(())
    }

    /// The calls of an agent after a reconnect, and every few minutes.
    pub(crate) fn pull_everything(&self, Holding { host, ports, networks, groups }: &Holding) -> Result<()> {
        self.runtime.block_on(self.rpc.tunnel_sync(*host))?;
        for (kind, field, ids, batch) in [
            ("Port", "id", ports, 64),
            ("Network", "id", networks, 64),
            ("SecurityGroup", "id", groups, 16),
            ("SecurityGroupRule", "security_group_id", groups, 16),
            ("Port", "security_group_ids", groups, 4),
            ("Port", "network_id", networks, 4),
        ] {
            ids.chunks(batch).try_for_each(|ids| self.pull(kind, field, ids))?;
        }
        let one_of_each_network = Vec::from_iter(ports.iter().step_by(ports.len() / networks.len()).cloned());
        self.runtime.block_on(self.rpc.update_devices(*host, &one_of_each_network, true))
    }

    /// Has every agent listen to the pushes of ports, until the result is dropped.
    pub(crate) fn listen(&self) -> Result<Audience<'_>> {
        let (listeners, heard) = (lock(&self.hosts).len(), Arc::new(Heard::default()));
        let channel = self.runtime.block_on(async {
            let channel = self.connection.create_channel().await?;
            for fanout in [PUSHES, FORWARDING].repeat(listeners) {
                let (_, mut messages) = private_queue(&channel, Some(fanout)).await?;
                let heard = heard.clone();
                tokio::spawn(async move {
                    while let Some(Ok(message)) = messages.next().await {
                        if fanout == FORWARDING {
                            note(&heard, &message.data);
                        }
                    }
                });
            }
            anyhow::Ok(channel)
        })?;
        Ok(Audience { fleet: self, channel, listeners, heard })
    }
}

/// A queue that is sent the pushes of ports and is never read, as that of an agent that hangs.
pub(crate) struct UnreadQueue<'a> {
    fleet: &'a Fleet,
    name: &'a str,
}

impl<'a> UnreadQueue<'a> {
    pub(crate) fn declare(fleet: &'a Fleet, name: &'a str) -> Result<Self> {
        let queue = Self { fleet, name };
        queue.depth()?;
        let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
        fleet.runtime.block_on(fleet.rpc.channel.queue_bind(
            name.into(),
            PUSHES.into(),
            "".into(),
            options,
            arguments,
        ))?;
        Ok(queue)
    }

    /// How many messages it holds. Declaring it again answers that.
    pub(crate) fn depth(&self) -> Result<u32> {
        let private = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let declaring = self.fleet.rpc.channel.queue_declare(self.name.into(), private, FieldTable::default());
        Ok(self.fleet.runtime.block_on(declaring)?.message_count())
    }

    pub(crate) fn delete(self) -> Result<()> {
        self.fleet.runtime.block_on(self.fleet.rpc.channel.queue_delete(self.name.into(), Default::default()))?;
        Ok(())
    }
}

impl Rpc {
    async fn deliver(self: Arc<Self>, mut replies: Consumer) {
        while let Some(Ok(message)) = replies.next().await {
            let Some(reply) = Reply::decode(&message.data).ok().filter(|reply| reply.ending) else { continue };
            if let Some(caller) = lock(&self.waiting).remove(&reply.msg_id) {
                caller.send(reply).ok();
            }
        }
        lock(&self.waiting).clear();
    }

    async fn call(&self, topic: &str, method: &str, version: Version, args: Value) -> Result<Box<RawValue>> {
        let (msg_id, (caller, answer)) = (Uuid::new_v4().simple().to_string(), oneshot::channel());
        lock(&self.waiting).insert(msg_id.clone(), caller);
        let mut request = Request::new(method, version, serde_json::value::to_raw_value(&args)?);
        request.reply_to = Some(ReplyTo { queue: self.reply_queue.clone(), msg_id, monitor: None });
        let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
        self.channel.basic_publish("neutron".into(), topic.into(), options, &request.encode(), properties).await?;
        let reply = tokio::time::timeout(LIMIT, answer).await.with_context(|| format!("no answer to {method}"))??;
        let result = reply.outcome.map_err(|failure| anyhow!("{method} failed: {}", failure.message))?;
        result.with_context(|| format!("the server ignored {method}"))
    }

    async fn report_state(&self, host: usize, starting: bool) -> Result<()> {
        let mut state = json!({
            "agent_type": "Open vSwitch agent", "binary": "neutron-openvswitch-agent", "topic": "N/A",
            "host": Fleet::host_name(host), "start_flag": starting,
            "configurations": {"tunnel_types": ["vxlan"], "tunneling_ip": endpoint(host), "l2_population": true},
        });
        if starting {
            state["resource_versions"] = VERSIONS.into_iter().collect();
        }
        let time = chrono::Utc::now().format("%Y-%m-%dT%H:%M:%S%.6f").to_string();
        let args = json!({"agent_state": {"agent_state": state}, "time": time});
        self.call("q-reports-plugin", "report_state", Version(1, 0), args).await.map(drop)
    }

    async fn tunnel_sync(&self, host: usize) -> Result<()> {
        let args = json!({"tunnel_ip": endpoint(host), "tunnel_type": "vxlan", "host": Fleet::host_name(host)});
        self.call(PLUGIN, "tunnel_sync", Version(1, 4), args).await.map(drop)
    }

    async fn update_devices(&self, host: usize, up: &[String], refresh_tunnels: bool) -> Result<()> {
        let args = json!({"devices_up": up, "host": Fleet::host_name(host), "refresh_tunnels": refresh_tunnels});
        self.call(PLUGIN, "update_device_list", Version(1, 9), args).await.map(drop)
    }
}

/// Never dialled: it is only ever named in forwarding entries.
fn endpoint(host: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 19, 0, 1).to_bits() + host as u32)
}

async fn private_queue(channel: &Channel, fanout: Option<&str>) -> Result<(String, Consumer)> {
    let (name, none) = (format!("bench_{}", Uuid::new_v4().simple()), FieldTable::default);
    let private = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
    channel.queue_declare(name.as_str().into(), private, none()).await?;
    if let Some(fanout) = fanout {
        channel.queue_bind(name.as_str().into(), fanout.into(), "".into(), QueueBindOptions::default(), none()).await?;
    }
    let unacknowledged = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consumer = channel.basic_consume(name.as_str().into(), "".into(), unacknowledged, none()).await?;
    Ok((name, consumer))
}

/// For each MAC address, how many agents have been sent its forwarding entry, which is the last message about a new port.
type Heard = Mutex<BTreeMap<String, usize>>;

fn note(heard: &Heard, body: &[u8]) -> Option<()> {
    let cast = Request::decode(body).ok().filter(|cast| cast.method == "add_fdb_entries")?;
    let args: Value = serde_json::from_str(cast.args.get()).ok()?;
    let endpoints = args["fdb_entries"].as_object()?.values().filter_map(|network| network["ports"].as_object());
    for entry in endpoints.flat_map(|endpoints| endpoints.values()).filter_map(Value::as_array).flatten() {
        *lock(heard).entry(entry[0].as_str()?.to_owned()).or_default() += 1;
    }
    Some(())
}

pub(crate) struct Audience<'a> {
    fleet: &'a Fleet,
    channel: Channel,
    listeners: usize,
    heard: Arc<Heard>,
}

impl Audience<'_> {
    pub(crate) fn wait_until_all_know(&self, port: &Resource) -> Result<()> {
        let all_heard = || Ok(lock(&self.heard).get(port.text("mac_address")) >= Some(&self.listeners));
        until(Instant::now(), "every agent to hear of a port", all_heard).map(drop)
    }
}

impl Drop for Audience<'_> {
    fn drop(&mut self) {
        self.fleet.runtime.block_on(self.channel.close(200, "done".into())).ok();
    }
}
