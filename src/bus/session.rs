//! The life of one connection: while it lasts, replies find their calls; when it ends, so do they.

use std::{fmt, sync::Arc, time::Duration};

use futures::StreamExt;
use tracing::debug;

use super::{
    client::Bus,
    connection::SharedConnection,
    link::{Connected, Inbox, LinkError},
};

/// A broker that has gone silent must not delay the end of the process.
const GOODBYE: Duration = Duration::from_millis(300);

/// The owner's end of a connection. It displays as the broker's address, and dropping it disconnects the bus.
pub(crate) struct Session {
    bus: Bus,
    connection: Arc<SharedConnection>,
    replies: Inbox,
}

impl Bus {
    /// Tries each broker once.
    pub(crate) async fn connect(&self) -> Result<Session, LinkError> {
        let connected = self.0.transport.broker.connect(&self.0.identity).await;
        let Connected { link, replies } =
            connected.inspect_err(|error| drop(self.0.connection.send_replace(Err(error.clone()))))?;
        let connection = Arc::new(SharedConnection::new(link));
        self.0.connection.send_modify(|current| *current = Ok(connection.clone()));
        Ok(Session { bus: self.clone(), connection, replies })
    }

    /// Resolves once there is a connection.
    pub(crate) async fn connected(&self) {
        drop(self.0.connection.subscribe().wait_for(Result::is_ok).await);
    }
}

impl Session {
    /// Hands replies to their calls until the connection is lost.
    pub(crate) async fn run(&mut self) -> LinkError {
        let (connection, replies, listens_urgently) =
            (&self.connection, &mut self.replies, self.bus.0.listens_urgently);
        let routing = async {
            loop {
                match replies.next().await {
                    Some(Ok(message)) => connection.route(message.body).await,
                    Some(Err(reason)) => break reason,
                    None => break LinkError("the connection was closed".to_owned()),
                }
            }
        };
        let is_urgent = || listens_urgently || connection.has_calls();
        let reason = tokio::select! {
            biased;
            reason = routing => reason,
            reason = connection.link.watch(&is_urgent) => {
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
        if tokio::time::timeout(GOODBYE, self.connection.link.close()).await.is_err() {
            debug!("{self} did not answer our goodbye");
        }
    }

    fn end(&self, reason: LinkError) {
        if self.connection.ended.set(reason.clone()).is_ok() {
            self.bus.0.connection.send_modify(|current| *current = Err(reason));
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
        self.connection.link.fmt(f)
    }
}
