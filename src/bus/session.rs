//! The life of one connection: while it lasts, replies find their calls; when it ends, so do they.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::StreamExt;
use isospin_oslo::messaging::Reply;
use tokio::sync::{SetOnce, mpsc};
use tracing::{debug, warn};
use uuid::Uuid;

use super::{
    Bus, RpcError,
    link::{Connected, Delivery, Inbox, Link, LinkError, Parcel},
    off_arbiter,
    parts::{Joiner, Part},
};

/// A broker that has gone silent must not delay the end of the process.
const GOODBYE: Duration = Duration::from_millis(300);

/// A connection as its users share it.
pub(super) struct Line {
    pub link: Arc<dyn Link>,
    calls: Mutex<HashMap<String, mpsc::UnboundedSender<Incoming>>>,
    ended: SetOnce<LinkError>,
}

enum Incoming {
    Reply(Reply),
    Part(Part),
}

impl Line {
    pub(super) async fn send(&self, parcel: Parcel<'_>) -> Result<Delivery, LinkError> {
        self.while_open(self.link.send(parcel)).await
    }

    pub(super) async fn send_all(&self, parcels: &[Parcel<'_>]) -> Result<Vec<Delivery>, LinkError> {
        self.while_open(self.link.send_all(parcels)).await
    }

    async fn while_open<T>(&self, sending: impl Future<Output = Result<T, LinkError>>) -> Result<T, LinkError> {
        if let Some(reason) = self.ended.get() {
            return Err(reason.clone());
        }
        tokio::select! {
            biased;
            sent = sending => sent,
            reason = self.ended.wait() => Err(reason.clone()),
        }
    }

    pub(super) fn expect_reply(&self) -> PendingCall<'_> {
        let msg_id = Uuid::new_v4().simple().to_string();
        let (sender, replies) = mpsc::unbounded_channel();
        self.calls().insert(msg_id.clone(), sender);
        PendingCall { line: self, msg_id, replies, result: None, joiner: Joiner::default() }
    }

    async fn route(&self, body: Vec<u8>) {
        let (msg_id, incoming) = match Part::decode(&body) {
            Some(part) => (part.place.msg_id.clone(), Incoming::Part(part)),
            None => match off_arbiter(body.len(), move || Reply::decode(&body)).await {
                Ok(reply) => (reply.msg_id.clone(), Incoming::Reply(reply)),
                Err(error) => return warn!("dropped a malformed reply: {error}"),
            },
        };
        match self.calls().get(&msg_id) {
            Some(call) => drop(call.send(incoming)),
            None => debug!("dropped a reply that came after its call had ended"),
        }
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<String, mpsc::UnboundedSender<Incoming>>> {
        self.calls.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

pub(super) struct PendingCall<'a> {
    line: &'a Line,
    msg_id: String,
    replies: mpsc::UnboundedReceiver<Incoming>,
    /// oslo.messaging may send a result before the message that ends the call.
    result: Option<Box<str>>,
    joiner: Joiner,
}

/// What a caller hears of its call.
pub(super) enum Progress {
    StillWorking,
    /// A part of the result, with more to come.
    Part,
    /// With the result's JSON text.
    Answered {
        result: Vec<u8>,
        by_isospin: bool,
    },
}

impl PendingCall<'_> {
    pub(super) fn msg_id(&self) -> &str {
        &self.msg_id
    }

    pub(super) fn has_news(&self) -> bool {
        !self.replies.is_empty()
    }

    pub(super) async fn progress(&mut self) -> Result<Progress, RpcError> {
        let incoming = tokio::select! {
            biased;
            Some(incoming) = self.replies.recv() => incoming,
            reason = self.line.ended.wait() => return Err(RpcError::Disconnected(reason.clone())),
        };
        Ok(match incoming {
            Incoming::Part(part) => match self.joiner.add(part) {
                Some(result) => Progress::Answered { result, by_isospin: true },
                None => Progress::Part,
            },
            Incoming::Reply(Reply { outcome, ending, .. }) => {
                if let Some(result) = outcome.map_err(RpcError::Remote)? {
                    self.result = Some(result.into());
                }
                if !ending {
                    return Ok(Progress::StillWorking);
                }
                let result = self.result.take().unwrap_or_else(|| "null".into());
                Progress::Answered { result: result.into_boxed_bytes().into_vec(), by_isospin: false }
            }
        })
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.line.calls().remove(&self.msg_id);
    }
}

/// The owner's end of a connection. It displays as the broker's address, and dropping it disconnects the bus.
pub(crate) struct Session {
    bus: Bus,
    line: Arc<Line>,
    replies: Inbox,
}

impl Bus {
    /// Tries each broker once.
    pub(crate) async fn connect(&self) -> Result<Session, LinkError> {
        let connected = self.0.transport.broker.connect(&self.0.identity).await;
        let Connected { link, replies } =
            connected.inspect_err(|error| drop(self.0.line.send_replace(Err(error.clone()))))?;
        let line = Arc::new(Line { link, calls: Mutex::default(), ended: SetOnce::new() });
        self.0.line.send_modify(|current| *current = Ok(line.clone()));
        Ok(Session { bus: self.clone(), line, replies })
    }

    /// Resolves once there is a connection.
    pub(crate) async fn connected(&self) {
        drop(self.0.line.subscribe().wait_for(Result::is_ok).await);
    }
}

impl Session {
    /// Hands replies to their calls until the connection is lost.
    pub(crate) async fn run(&mut self) -> LinkError {
        let (line, replies, listens_urgently) = (&self.line, &mut self.replies, self.bus.0.listens_urgently);
        let routing = async {
            loop {
                match replies.next().await {
                    Some(Ok(message)) => line.route(message.body).await,
                    Some(Err(reason)) => break reason,
                    None => break LinkError("the connection was closed".to_owned()),
                }
            }
        };
        let is_urgent = || listens_urgently || !line.calls().is_empty();
        let reason = tokio::select! {
            biased;
            reason = routing => reason,
            reason = line.link.watch(&is_urgent) => {
                // A server may have gone with the broker's host.
                self.bus.expect_silence();
                reason
            }
        };
        self.end(reason.clone());
        reason
    }

    /// Leaves nothing of this connection on the broker.
    pub(crate) async fn close(self) {
        if tokio::time::timeout(GOODBYE, self.line.link.close()).await.is_err() {
            debug!("{self} did not answer our goodbye");
        }
    }

    fn end(&self, reason: LinkError) {
        if self.line.ended.set(reason.clone()).is_ok() {
            self.bus.0.line.send_modify(|current| *current = Err(reason));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end(LinkError("the connection is being restarted".to_owned()));
    }
}

impl fmt::Display for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.link.fmt(f)
    }
}
