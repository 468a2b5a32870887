//! The bus under its supervisors: one suite for every transport, and the faults that only RabbitMQ has.

mod broker;
mod heartbeat;
mod rabbit;
mod refusals;
mod servers;
mod suite;

use std::{cell::RefCell, rc::Rc, time::Duration};

use isospin_supervision::{Observer, Root};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::sleep};
use uuid::Uuid;

use crate::{
    bus::{Bus, Endpoint, RpcError, Transport},
    msgs::{Failure, Target, method},
    settings::Settings,
};

#[derive(Serialize, Deserialize)]
struct Echo {
    text: String,
}
method!(Echo, "echo", (1, 2), String);

/// Is answered once the peer's gate opens.
#[derive(Serialize, Deserialize)]
struct Wait {}
method!(Wait, "wait", (1, 0), ());

#[derive(Serialize, Deserialize)]
struct Long {
    bytes: usize,
}
method!(Long, "long", (1, 0), String);

fn echo(text: impl ToString) -> Echo {
    Echo { text: text.to_string() }
}

/// Settings, with a topic and an exchange that no other test uses.
struct Cloud {
    topic: String,
    settings: Settings,
    transport: Transport,
}

impl Cloud {
    /// `options` continue `[oslo_messaging_rabbit]`.
    fn new(url: &str, options: &str) -> Self {
        Self::on(format!("t{}", Uuid::new_v4().simple()), url, options)
    }

    fn on(topic: String, url: &str, options: &str) -> Self {
        let settings = Settings::for_tests(&format!(
            "[DEFAULT]\nhost = a\ntransport_url = {url}\ncontrol_exchange = {topic}\nrpc_ping_enabled = true\n\
             [oslo_messaging_rabbit]\n{options}"
        ));
        Self { topic, transport: Transport::from_settings(&settings).unwrap(), settings }
    }

    fn any(&self) -> Target {
        Target::any(&self.topic)
    }

    fn fanout(&self) -> Target {
        Target::fanout(&self.topic)
    }

    fn client(&self) -> Peer {
        Peer::start(self.transport.server_bus(), None)
    }

    async fn listener(&self, host: &str, workers: usize) -> Peer {
        let bus = self.transport.on_host(host).agent_bus(&self.topic);
        let peer = Peer::start(bus, Some(Endpoint::new(&self.topic).workers(workers)));
        peer.root.started().await;
        eventually("the subscription", || peer.observer.unwell().is_empty()).await;
        peer
    }
}

struct Peer {
    bus: Bus,
    observer: Observer,
    root: Root,
    heard: Rc<RefCell<Vec<String>>>,
    gate: Rc<Notify>,
}

impl Peer {
    fn start(bus: Bus, endpoint: Option<Endpoint>) -> Self {
        let (heard, gate) = (Rc::<RefCell<Vec<String>>>::default(), Rc::new(Notify::new()));
        let (echoes, waits, opened) = (heard.clone(), heard.clone(), gate.clone());
        let answer = move |Echo { text }| {
            echoes.borrow_mut().push(text.clone());
            async move {
                assert_ne!(text, "panic", "as asked");
                if text == "refuse" { Err(Failure::neutron("NetworkNotFound", "no such network")) } else { Ok(text) }
            }
        };
        let wait = move |Wait {}| {
            waits.borrow_mut().push("wait".to_owned());
            let opened = opened.clone();
            async move {
                opened.notified().await;
                Ok(())
            }
        };
        let long = |Long { bytes }| async move { Ok("x".repeat(bytes)) };
        let observer = Observer::new();
        let root = super::tree(&bus, endpoint.map(|endpoint| endpoint.on(answer).on(wait).on(long))).start(&observer);
        Self { bus, observer, root, heard, gate }
    }

    async fn hears(&self, count: usize) -> Vec<String> {
        eventually("the messages", || self.heard.borrow().len() >= count).await;
        self.heard.take()
    }

    fn restarts(&self) -> Vec<String> {
        self.observer.restarts().iter().map(|restart| format!("{}: {}", restart.path, restart.exit)).collect()
    }

    async fn recovers_from(&self, reason: &str) {
        eventually(reason, || self.restarts().iter().any(|restart| restart.contains(reason))).await;
        eventually("the recovery", || self.observer.unwell().is_empty()).await;
    }
}

async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting for {what}");
}

fn run(test: impl Future<Output = ()>) {
    actix::System::new().block_on(test);
}
