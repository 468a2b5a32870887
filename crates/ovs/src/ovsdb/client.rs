//! The connection to ovsdb-server.

use std::mem;

use serde::de::IgnoredAny;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    sync::watch,
};

use super::{
    endpoint::Endpoint,
    replica::{Changed, Replica, Updates},
    transaction::Transaction,
};
use crate::{
    Error, Result, Timeouts,
    jsonrpc::{JsonRpc, Observer, describe},
    link::{self, Link},
};

const DATABASE: &str = "Open_vSwitch";
const MONITOR: &str = "monitor_cond";

/// A connection to the `Open_vSwitch` database, with a replica that follows it.
#[derive(Clone)]
pub struct Ovsdb {
    link: Link<JsonRpc<Follower>>,
}

#[derive(Default)]
struct Follower {
    replica: Replica,
    updated: watch::Sender<()>,
    subscribers: Vec<watch::Sender<Changed>>,
}

impl Observer for Follower {
    fn observe(&mut self, method: &str, body: &RawValue) -> Result<()> {
        let updates = match method {
            MONITOR => serde_json::from_str(body.get()),
            "update2" => serde_json::from_str::<(IgnoredAny, Updates)>(body.get()).map(|(_, updates)| updates),
            _ => return Ok(()),
        };
        let changed = self.replica.apply(updates.map_err(|_| Error::Malformed("OVSDB update"))?)?;
        self.updated.send_replace(());
        if changed != Changed::default() {
            self.subscribers.retain(|subscriber| !subscriber.is_closed());
            for subscriber in &self.subscribers {
                subscriber.send_modify(|unread| unread.add(&changed));
            }
        }
        Ok(())
    }
}

impl Ovsdb {
    /// Connects, and fills the replica.
    pub async fn connect(endpoint: &Endpoint, timeouts: Timeouts) -> Result<Self> {
        let peer = format!("ovsdb-server at {endpoint}");
        match endpoint {
            Endpoint::Unix(path) => {
                Self::over(link::connect(&peer, timeouts, UnixStream::connect(path)).await?, &peer, timeouts).await
            }
            Endpoint::Tcp { host, port } => {
                let opening = async {
                    let stream = TcpStream::connect((host.as_str(), *port)).await?;
                    stream.set_nodelay(true).map(|()| stream)
                };
                Self::over(link::connect(&peer, timeouts, opening).await?, &peer, timeouts).await
            }
        }
    }

    /// Fills the replica from the server at the other end of `stream`, which errors call `peer`.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        peer: &str,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let link = Link::spawn(stream, peer, timeouts, JsonRpc::new(Follower::default()));
        link.request("send its database", MONITOR, json!([DATABASE, null, Replica::request()])).await?;
        Ok(Self { link })
    }

    /// Waits for the connection to end, and says why it did.
    pub async fn closed(&self) -> Error {
        self.link.closed().await
    }

    /// Looks at the replica, which is locked meanwhile: `look` must not call this client.
    pub fn read<T>(&self, look: impl FnOnce(&Replica) -> T) -> T {
        look(&self.link.state().observer.replica)
    }

    /// Follows bridges, ports and interfaces. The first batch names every row that exists now.
    pub fn subscribe(&self) -> RowChanges {
        let follower = &mut self.link.state().observer;
        let (unread, mut signal) = watch::channel(follower.replica.everything());
        signal.mark_changed();
        follower.subscribers.push(unread.clone());
        RowChanges { ovsdb: self.clone(), unread, signal }
    }

    /// Waits, up to the request timeout, until `look` finds something. `what` completes "ovsdb-server did not ...".
    pub async fn wait_until<T>(&self, what: &str, look: impl FnMut(&Replica) -> Option<T>) -> Result<T> {
        self.link.within(what, self.find(look)).await
    }

    /// Waits, for as long as the connection lasts, until the replica meets the condition.
    pub async fn until(&self, mut condition: impl FnMut(&Replica) -> bool) -> Result<()> {
        tokio::select! {
            biased;
            Some(()) = self.find(|replica| condition(replica).then_some(())) => Ok(()),
            error = self.closed() => Err(error),
        }
    }

    async fn find<T>(&self, mut look: impl FnMut(&Replica) -> Option<T>) -> Option<T> {
        let mut updated = self.link.state().observer.updated.subscribe();
        loop {
            match self.read(&mut look) {
                None => updated.changed().await.ok()?,
                found => return found,
            }
        }
    }

    /// Waits until the replica shows every transaction sent so far, also those whose callers have stopped waiting.
    pub async fn flush(&self) -> Result<()> {
        if self.link.state().is_idle() { Ok(()) } else { self.transact(Transaction::new()).await.map(drop) }
    }

    /// Commits a transaction, after which the replica shows it. An empty one costs nothing.
    pub async fn commit(&self, transaction: Transaction) -> Result<()> {
        if transaction.is_empty() { Ok(()) } else { self.transact(transaction).await.map(drop) }
    }

    /// Commits a transaction and waits until ovs-vswitchd has acted on it, and so has numbered any new interface.
    pub async fn apply(&self, mut transaction: Transaction) -> Result<()> {
        transaction.ask_for_acknowledgement();
        let results = self.transact(transaction).await?;
        let awaited = results.last().and_then(|result| result["rows"][0]["next_cfg"].as_i64());
        let awaited = awaited.ok_or(Error::Malformed("database, without its Open_vSwitch row"))?;
        let applied = |replica: &Replica| (replica.switch()?.cur_cfg >= awaited).then_some(());
        self.wait_until("see ovs-vswitchd apply a change", applied).await
    }

    async fn transact(&self, transaction: Transaction) -> Result<Vec<Value>> {
        let (words, operations): (Vec<_>, Vec<_>) = transaction.operations.into_iter().unzip();
        let params = [Value::from(DATABASE)].into_iter().chain(operations).collect();
        let answer = self.link.request("commit a transaction", "transact", params).await?;
        let results: Vec<Value> =
            serde_json::from_str(answer.get()).map_err(|_| Error::Malformed("transaction result"))?;
        let Some(index) = results.iter().position(|result| !result["error"].is_null()) else { return Ok(results) };
        // Only `require` waits, and it does not wait long.
        let missing = results[index]["error"] == "timed out";
        let reason = if missing { "there is no such row".to_owned() } else { describe(&results[index]) };
        Err(match words.into_iter().nth(index) {
            Some(what) => Error::Rejected { index, what, reason },
            None => Error::Refused { what: "commit a transaction".to_owned(), reason },
        })
    }
}

/// The changes that [`Ovsdb::subscribe`] reports, merged while they wait to be read.
pub struct RowChanges {
    ovsdb: Ovsdb,
    unread: watch::Sender<Changed>,
    signal: watch::Receiver<Changed>,
}

impl RowChanges {
    /// What has changed since the last call, or why the connection ended. Safe to cancel.
    pub async fn next(&mut self) -> Result<Changed> {
        tokio::select! {
            biased;
            error = self.ovsdb.closed() => return Err(error),
            _ = self.signal.changed() => {}
        }
        let mut changed = Changed::default();
        self.unread.send_if_modified(|unread| {
            changed = mem::take(unread);
            false
        });
        Ok(changed)
    }
}
