//! A connection as its users share it, on which replies find their calls.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use isospin_oslo::messaging::Reply;
use tokio::sync::{SetOnce, mpsc};
use tracing::{debug, warn};
use uuid::Uuid;

use super::{
    error::RpcError,
    link::{Delivery, Link, LinkError, OutgoingMessage},
    offload::off_arbiter,
    parts::{Joiner, Part},
};

/// A connection as its users share it.
pub(super) struct SharedConnection {
    pub link: Arc<dyn Link>,
    calls: Mutex<HashMap<String, mpsc::UnboundedSender<Incoming>>>,
    pub ended: SetOnce<LinkError>,
}

enum Incoming {
    Reply(Reply),
    Part(Part),
}

impl SharedConnection {
    pub(super) fn new(link: Arc<dyn Link>) -> Self {
        Self { link, calls: Mutex::default(), ended: SetOnce::new() }
    }

    pub(super) async fn send(&self, outgoing: OutgoingMessage<'_>) -> Result<Delivery, LinkError> {
        self.while_open(self.link.send(outgoing)).await
    }

    pub(super) async fn send_all(&self, messages: &[OutgoingMessage<'_>]) -> Result<Vec<Delivery>, LinkError> {
        self.while_open(self.link.send_all(messages)).await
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
        PendingCall { connection: self, msg_id, replies, result: None, joiner: Joiner::default() }
    }

    pub(super) async fn route(&self, body: Vec<u8>) {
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

    pub(super) fn has_calls(&self) -> bool {
        !self.calls().is_empty()
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<String, mpsc::UnboundedSender<Incoming>>> {
        self.calls.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

pub(super) struct PendingCall<'a> {
    pub connection: &'a SharedConnection,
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
            reason = self.connection.ended.wait() => return Err(RpcError::Disconnected(reason.clone())),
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
        self.connection.calls().remove(&self.msg_id);
    }
}
