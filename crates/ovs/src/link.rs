//! One connection, whatever is spoken on it: reading, writing, probing, deadlines and the end.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{Error, Result};

const READ_SIZE: usize = 16 * 1024;

/// How patient a client is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    /// The silence after which the peer is sent an echo request.
    pub probe: Duration,
    /// The wait for any answer, that to an echo request included.
    pub request: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { probe: Duration::from_secs(5), request: Duration::from_secs(30) }
    }
}

/// The state of a conversation, with no I/O.
pub(crate) trait Protocol: Send + 'static {
    /// Consumes the complete messages in `input`, appending to `output` whatever they call for.
    fn receive(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) -> Result<()>;

    /// A message that a live peer answers.
    fn probe(&self) -> Vec<u8>;

    /// Releases whoever waits on the connection.
    fn close(&mut self) {}
}

pub(crate) struct Link<P> {
    peer: Arc<str>,
    timeouts: Timeouts,
    state: Arc<Mutex<P>>,
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    end: watch::Receiver<Option<String>>,
}

impl<P> Clone for Link<P> {
    fn clone(&self) -> Self {
        let Self { peer, timeouts, state, outbox, end } = self;
        Self { peer: peer.clone(), timeouts: *timeouts, state: state.clone(), outbox: outbox.clone(), end: end.clone() }
    }
}

impl<P: Protocol> Link<P> {
    pub(crate) fn spawn(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        peer: &str,
        timeouts: Timeouts,
        protocol: P,
    ) -> Self {
        let state = Arc::new(Mutex::new(protocol));
        let (outbox, queued) = mpsc::unbounded_channel();
        let (ended, end) = watch::channel(None);
        let (shared, answers) = (state.clone(), outbox.clone());
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let reason = tokio::select! {
                biased;
                () = ended.closed() => return,
                reason = read(reader, &shared, &answers, timeouts) => reason,
                Err(error) = write(writer, queued) => error.to_string(),
            };
            ended.send_replace(Some(reason));
            lock(&shared).close();
        });
        Self { peer: peer.into(), timeouts, state, outbox, end }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, P> {
        lock(&self.state)
    }

    /// Sends `request` and waits for the protocol to deliver its `answer`.
    pub(crate) async fn call<T>(&self, what: &str, request: Vec<u8>, answer: oneshot::Receiver<T>) -> Result<T> {
        // If the connection is over, `within` says why.
        let _ = self.outbox.send(request);
        self.within(what, async { answer.await.ok() }).await
    }

    /// Waits for `work` until the deadline or the connection's end, which `work` may anticipate with `None`.
    pub(crate) async fn within<T>(&self, what: &str, work: impl Future<Output = Option<T>>) -> Result<T> {
        let deadline = self.timeouts.request;
        let outcome = async {
            tokio::select! {
                biased;
                Some(value) = work => Ok(value),
                error = self.closed() => Err(error),
            }
        };
        let overdue = |_| Error::Timeout { peer: self.peer.to_string(), what: what.to_owned(), deadline };
        timeout(deadline, outcome).await.map_err(overdue)?
    }

    /// Changes the deadline of this handle's calls. The probes go on as they began.
    pub(crate) fn with_timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.end.borrow().is_some()
    }

    pub(crate) async fn closed(&self) -> Error {
        let reason = self.end.clone().wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        Error::Closed { peer: self.peer.to_string(), reason: reason.unwrap_or_else(|| "its task ended".to_owned()) }
    }
}

/// Waits for a stream to open.
pub(crate) async fn connect<S>(
    peer: &str,
    timeouts: Timeouts,
    opening: impl Future<Output = io::Result<S>>,
) -> Result<S> {
    let opened = timeout(timeouts.request, opening).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    opened.map_err(|cause| Error::Connect { peer: peer.to_owned(), cause: Arc::new(cause) })
}

fn lock<P>(state: &Mutex<P>) -> MutexGuard<'_, P> {
    // Callers' closures only read the state, so one that panics leaves it whole.
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Feeds the protocol until the connection ends, and returns the reason.
async fn read<P: Protocol>(
    mut reader: impl AsyncRead + Unpin,
    state: &Mutex<P>,
    outbox: &mpsc::UnboundedSender<Vec<u8>>,
    timeouts: Timeouts,
) -> String {
    let mut input = BytesMut::new();
    loop {
        input.reserve(READ_SIZE);
        let mut received = timeout(timeouts.probe, reader.read_buf(&mut input)).await;
        if received.is_err() {
            let _ = outbox.send(lock(state).probe());
            received = timeout(timeouts.request, reader.read_buf(&mut input)).await;
        }
        match received {
            Err(_) => return format!("{} within {:?}", crate::error::UNANSWERED_PROBE, timeouts.request),
            Ok(Err(error)) => return error.to_string(),
            Ok(Ok(0)) => return "it closed the connection".to_owned(),
            Ok(Ok(_)) => {}
        }
        let mut output = Vec::new();
        if let Err(error) = lock(state).receive(&mut input, &mut output) {
            return error.to_string();
        }
        if !output.is_empty() {
            let _ = outbox.send(output);
        }
        // One large message must not pin its buffer for the life of the connection.
        if input.is_empty() && input.try_reclaim(16 * READ_SIZE) {
            input = BytesMut::new();
        }
    }
}

async fn write(mut writer: impl AsyncWrite + Unpin, mut queued: mpsc::UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
    while let Some(bytes) = queued.recv().await {
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    Ok(())
}
