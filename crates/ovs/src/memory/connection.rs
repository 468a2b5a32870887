//! The switch's end of a connection.

use std::{cell::RefCell, convert::Infallible, hash::Hasher, rc::Rc};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::mpsc,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Condition, Daemon, State, linger};
use crate::Change;

/// Dropping this closes the connection.
pub(super) struct Client {
    /// `None` for a client of the database.
    pub bridge: Option<String>,
    pub monitors: bool,
    pub bundle: Vec<Change>,
    output: mpsc::UnboundedSender<Vec<u8>>,
    _task: AbortOnDropHandle<()>,
}

impl Client {
    pub(super) fn daemon(&self) -> Daemon {
        if self.bridge.is_some() { Daemon::Vswitchd } else { Daemon::Ovsdb }
    }

    pub(super) fn send(&self, bytes: Vec<u8>) {
        // A connection that has ended is about to be forgotten.
        let _ = self.output.send(bytes);
    }
}

pub(super) fn accept(shared: &Rc<RefCell<State>>, bridge: Option<&str>) -> Option<DuplexStream> {
    let mut state = shared.borrow_mut();
    let listens = match bridge {
        Some(bridge) => state.bridges.contains_key(bridge),
        None => state.conditions[Daemon::Ovsdb as usize] != Condition::Dead,
    };
    if !listens {
        return None;
    }
    state.connections += 1;
    let (number, (theirs, ours)) = (state.connections, tokio::io::duplex(usize::MAX));
    let (output, queued) = mpsc::unbounded_channel();
    let task = AbortOnDropHandle::new(tokio::task::spawn_local(serve(shared.clone(), number, ours, queued)));
    let client = Client { bridge: bridge.map(str::to_owned), monitors: false, bundle: Vec::new(), output, _task: task };
    state.clients.insert(number, client);
    Some(theirs)
}

async fn serve(
    state: Rc<RefCell<State>>,
    client: u64,
    stream: DuplexStream,
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
) {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let read = async {
        let (mut input, signals) = (Vec::with_capacity(4096), state.borrow().signals.clone());
        loop {
            reader.read_buf(&mut input).await.ok().filter(|&count| count > 0)?;
            linger().await;
            while !state.borrow_mut().receive(client, &mut input)? {
                signals.condition_changed.notified().await;
            }
        }
    };
    let write = async {
        loop {
            let mut bytes = queued.recv().await?;
            linger().await;
            let delay = state.borrow().ovsdb_delay;
            if !delay.is_zero() && state.borrow().clients.get(&client)?.daemon() == Daemon::Ovsdb {
                tokio::time::sleep(delay).await;
            }
            while let Ok(more) = queued.try_recv() {
                bytes.extend(more);
            }
            writer.write_all(&bytes).await.ok()?;
        }
    };
    let _: Option<Infallible> = tokio::select! {
        biased;
        ended = read => ended,
        ended = write => ended,
    };
    state.borrow_mut().clients.remove(&client);
}

impl State {
    /// Consumes the complete messages in `input`, unless the daemon is frozen. `None` ends the connection.
    fn receive(&mut self, client: u64, input: &mut Vec<u8>) -> Option<bool> {
        let daemon = self.clients.get(&client)?.daemon();
        if self.conditions[daemon as usize] != Condition::Running {
            return Some(false);
        }
        let (used, answers) = match daemon {
            Daemon::Ovsdb => self.answer_json(client, input)?,
            Daemon::Vswitchd => self.answer_openflow(client, input)?,
        };
        self.heard.write(input.drain(..used).as_slice());
        self.clients.get(&client)?.send(answers);
        Some(true)
    }

    /// An update may not overtake the answer to `monitor_cond`, so each answer is sent at once.
    fn answer_json(&mut self, client: u64, input: &[u8]) -> Option<(usize, Vec<u8>)> {
        let mut requests = serde_json::Deserializer::from_slice(input).into_iter::<Value>();
        while let Some(Ok(mut request)) = requests.next() {
            let Value::Array(params) = request["params"].take() else { return None };
            let result = match request["method"].as_str()? {
                "transact" => json!(self.transact(params.into_iter().skip(1))).to_string(),
                "monitor_cond" => {
                    self.clients.get_mut(&client)?.monitors = true;
                    self.database.dump()
                }
                _ => json!(params).to_string(),
            };
            let answer = format!(r#"{{"id":{},"result":{result},"error":null}}"#, request["id"]);
            self.clients.get(&client)?.send(answer.into_bytes());
        }
        Some((requests.byte_offset(), Vec::new()))
    }
}
