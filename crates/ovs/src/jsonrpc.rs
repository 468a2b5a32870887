//! JSON-RPC 1.0 as OVSDB and the daemons' control sockets speak it.

use std::{collections::BTreeMap, path::Path};

use bytes::BytesMut;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{net::UnixStream, sync::oneshot};

use crate::{
    Error, Result, Timeouts,
    link::{self, Link, Protocol},
};

const LARGEST_MESSAGE: usize = 256 << 20;

/// A connection to a daemon's control socket, such as `ovs-vswitchd.1234.ctl`.
pub struct Appctl(Link<JsonRpc<()>>);

impl Appctl {
    /// The daemon runs one command of a connection at a time.
    pub async fn connect(socket: &Path, timeouts: Timeouts) -> Result<Self> {
        let peer = socket.display().to_string();
        let stream = link::connect(&peer, timeouts, UnixStream::connect(socket)).await?;
        Ok(Self(Link::spawn(stream, &peer, timeouts, JsonRpc::new(()))))
    }

    /// Runs an `ovs-appctl` command, and returns its output.
    pub async fn run(&self, command: &str, arguments: &[&str]) -> Result<String> {
        let output = self.0.request(&format!("run {command}"), command, json!(arguments)).await?;
        serde_json::from_str(output.get()).map_err(|_| Error::Malformed("command output"))
    }
}

/// Runs one command on a connection of its own.
pub async fn appctl(socket: &Path, command: &str, arguments: &[&str], timeouts: Timeouts) -> Result<String> {
    Appctl::connect(socket, timeouts).await?.run(command, arguments).await
}

/// Sees what the peer sends, in order, before any caller does.
pub(crate) trait Observer: Send + 'static {
    /// Takes the `params` of a notification, or the result of a request for `method`.
    fn observe(&mut self, _method: &str, _body: &RawValue) -> Result<()> {
        Ok(())
    }

    fn close(&mut self) {}
}

impl Observer for () {}

type Answer = Result<Box<RawValue>, Value>;

pub(crate) struct JsonRpc<O> {
    pub(crate) observer: O,
    framer: Framer,
    next_id: u64,
    pending: BTreeMap<u64, (String, oneshot::Sender<Answer>)>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(default)]
    id: Value,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

impl<O: Observer> JsonRpc<O> {
    pub(crate) fn new(observer: O) -> Self {
        Self { observer, framer: Framer::default(), next_id: 0, pending: BTreeMap::new() }
    }

    /// Whether every request has been answered.
    pub(crate) fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    fn handle(&mut self, message: Message, output: &mut Vec<u8>) -> Result<()> {
        let params = message.params.unwrap_or(RawValue::NULL);
        match message.method.as_deref() {
            Some("echo") => output.extend(format!(r#"{{"id":{},"result":{params},"error":null}}"#, message.id).bytes()),
            Some(method) => self.observer.observe(method, params)?,
            None => {
                let Some((method, caller)) = message.id.as_u64().and_then(|id| self.pending.remove(&id)) else {
                    return Ok(());
                };
                let result = message.result.unwrap_or(RawValue::NULL);
                if message.error.is_none() {
                    self.observer.observe(&method, result)?;
                }
                let _ = caller.send(message.error.map_or_else(|| Ok(result.to_owned()), Err));
            }
        }
        Ok(())
    }
}

impl<O: Observer> Protocol for JsonRpc<O> {
    fn receive(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) -> Result<()> {
        while let Some(length) = self.framer.next(input)? {
            let text = input.split_to(length);
            self.handle(serde_json::from_slice(&text).map_err(|_| Error::Malformed("JSON-RPC message"))?, output)?;
        }
        Ok(())
    }

    fn probe(&self) -> Vec<u8> {
        br#"{"id":"echo","method":"echo","params":[]}"#.to_vec()
    }

    fn close(&mut self) {
        self.observer.close();
    }
}

impl<O: Observer> Link<JsonRpc<O>> {
    pub(crate) async fn request(&self, what: &str, method: &str, params: Value) -> Result<Box<RawValue>> {
        let (caller, answer) = oneshot::channel();
        let id = {
            let mut state = self.state();
            state.next_id += 1;
            let id = state.next_id;
            state.pending.insert(id, (method.to_owned(), caller));
            id
        };
        let request = json!({ "id": id, "method": method, "params": params }).to_string();
        let answer = self.call(what, request.into_bytes(), answer).await?;
        answer.map_err(|error| Error::Refused { what: what.to_owned(), reason: describe(&error) })
    }
}

/// Words for an error, which is text or an object with `error` and `details`.
pub(crate) fn describe(error: &Value) -> String {
    match (error.as_str().or(error["error"].as_str()), error["details"].as_str()) {
        (Some(kind), Some(details)) => format!("{kind}: {details}"),
        (Some(text), None) => text.trim_end().to_owned(),
        (None, _) => error.to_string(),
    }
}

/// Finds where each JSON object ends, looking at every byte once however the stream is cut.
#[derive(Default)]
struct Framer {
    scanned: usize,
    depth: usize,
    place: Place,
}

#[derive(Default, Clone, Copy)]
enum Place {
    #[default]
    Structure,
    Text,
    Escape,
}

impl Framer {
    fn next(&mut self, input: &[u8]) -> Result<Option<usize>> {
        while let Some(&byte) = input.get(self.scanned) {
            self.scanned += 1;
            match (self.place, byte) {
                (Place::Text, b'\\') => self.place = Place::Escape,
                (Place::Text, b'"') => self.place = Place::Structure,
                (Place::Text | Place::Escape, _) => self.place = Place::Text,
                (Place::Structure, b'{') => self.depth += 1,
                (Place::Structure, _) if byte.is_ascii_whitespace() => {}
                (Place::Structure, _) if self.depth == 0 => return Err(Error::Malformed("JSON-RPC stream")),
                (Place::Structure, b'"') => self.place = Place::Text,
                (Place::Structure, b'}') if self.depth == 1 => return Ok(Some(std::mem::take(self).scanned)),
                (Place::Structure, b'}') => self.depth -= 1,
                (Place::Structure, _) => {}
            }
        }
        if input.len() > LARGEST_MESSAGE { Err(Error::Malformed("JSON-RPC message, above 256 MiB")) } else { Ok(None) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_echo_is_answered_however_it_is_cut(text in r#"[{}"\\a ]{0,12}"#, size in 1usize..9) {
            let request = json!({ "id": "x", "method": "echo", "params": [text] }).to_string().repeat(2);
            let (mut rpc, mut input, mut output) = (JsonRpc::new(()), BytesMut::new(), Vec::new());
            for piece in request.as_bytes().chunks(size) {
                input.extend_from_slice(piece);
                rpc.receive(&mut input, &mut output).unwrap();
            }
            let answers = serde_json::Deserializer::from_slice(&output).into_iter::<Value>().map(Result::unwrap);
            let expected = json!({ "id": "x", "result": [text], "error": null });
            prop_assert_eq!(answers.collect::<Vec<_>>(), vec![expected; 2]);
        }
    }

    #[test]
    fn another_protocol_is_refused_at_once() {
        let outcome = JsonRpc::new(()).receive(&mut BytesMut::from("HTTP/1.1 400"), &mut Vec::new());
        assert_eq!(outcome.unwrap_err().to_string(), "malformed JSON-RPC stream");
    }
}
