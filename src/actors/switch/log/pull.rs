//! Keeps the cloud's enabled logs in memory, where they outlast the broker and Open vSwitch.
//!
//! A pushed log that differs from the one held is pulled. So a late push cannot mislead.

use std::collections::BTreeSet;

use anyhow::Result;
use isospin_model::LogId;
use isospin_supervision::{Child, Life, change_of, fault_point, publish};
use serde_json::{Map, Value, json};
use tokio::sync::{
    broadcast::{self, error::TryRecvError},
    watch,
};

use crate::{
    actors::{rpc::Heartbeat, switch::bulk_pull::bulk_pull},
    bus::Endpoint,
    msgs::{
        log::{LOG_OBJECT, LOG_PUSHES, Log},
        objects::{self, Port},
        resources::{Event, Push},
    },
    plan::log::{Logs, Selection},
};

/// With more pushed logs waiting than this, all are pulled.
const MOST_UNREAD: usize = 1024;

/// An event, the log's id, and the log itself if the push has all of it.
type Pushed = (Event, LogId, Option<Log>);

/// `None` until the server has answered.
#[derive(Clone)]
pub(crate) struct KnownLogs(pub(super) watch::Receiver<Option<Logs>>);

impl KnownLogs {
    pub(crate) fn select(&self, port: &Port) -> Selection {
        self.0.borrow().as_ref().map(|logs| logs.select(port)).unwrap_or_default()
    }

    /// Resolves once something else than `before` is to be logged of the port.
    pub(super) async fn change_for(mut self, port: &Port, before: &Selection) {
        while self.select(port) == *before {
            change_of(Some(&mut self.0)).await;
        }
    }
}

#[derive(Clone)]
pub(crate) struct Puller {
    heartbeat: Heartbeat,
    pushed: broadcast::Sender<Pushed>,
    logs: watch::Sender<Option<Logs>>,
}

impl Puller {
    pub(crate) fn new(heartbeat: &Heartbeat) -> Self {
        Self {
            heartbeat: heartbeat.clone(),
            pushed: broadcast::Sender::new(MOST_UNREAD),
            logs: watch::Sender::new(None),
        }
    }

    pub(crate) fn logs(&self) -> KnownLogs {
        KnownLogs(self.logs.subscribe())
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let pushed = self.pushed.clone();
        Endpoint::fanouts(LOG_OBJECT.0, [LOG_PUSHES]).on_cast(move |push: Push| {
            for primitive in &push.resource_list {
                let Ok(id) = objects::id_of(primitive) else { continue };
                _ = pushed.send((push.event_type, LogId(id), objects::data(primitive).ok()));
            }
        })
    }

    pub(crate) fn child(&self) -> Child {
        let puller = self.clone();
        Child::task("logs", move |life| puller.clone().run(life))
    }

    async fn run(self, life: Life) -> Result<()> {
        let mut rounds = self.heartbeat.pulls();
        life.wait_until("the first state report", &mut rounds, |&round| (round > 0).then_some(())).await;
        loop {
            let pushed = self.pushed.subscribe();
            rounds.mark_unchanged();
            let logs = life.wait_for("the server", || all(&self.heartbeat)).await;
            life.note(format_args!("{} enabled", logs.count()));
            publish(&self.logs, Some(logs));
            tokio::select! {
                biased;
                () = change_of(Some(&mut rounds)) => {}
                () = self.follow(pushed, &life) => {}
            }
        }
    }

    /// For stock agents' sake, a server pushes a log again at each change of its groups' rules.
    fn news(&self, (event, id, log): Pushed) -> Option<(Event, LogId)> {
        let is_held = log.is_some_and(|log| self.logs.borrow().as_ref().is_some_and(|logs| logs.holds(&log)));
        (event == Event::Deleted || !is_held).then_some((event, id))
    }

    /// Returns when it has missed a push.
    async fn follow(&self, mut pushed: broadcast::Receiver<Pushed>, life: &Life) {
        while let Ok(first) = pushed.recv().await {
            let mut events = BTreeSet::from_iter(self.news(first));
            loop {
                match pushed.try_recv() {
                    Ok(event) => events.extend(self.news(event)),
                    Err(TryRecvError::Empty) => break,
                    Err(_) => return,
                }
            }
            if events.is_empty() {
                continue;
            }
            // A stock server may push a deletion before it has committed it, so that is not checked.
            let named = BTreeSet::from_iter(events.iter().map(|&(_, id)| id));
            let changed = Vec::from_iter(named.iter().filter(|&&id| !events.contains(&(Event::Deleted, id))));
            let mut pulled = Vec::new();
            if !changed.is_empty() {
                pulled = life.wait_for("the server", || pull(&self.heartbeat, "id", json!(changed))).await;
            }
            fault_point();
            let mut count = 0;
            self.logs.send_modify(|logs| {
                let logs = logs.get_or_insert_default();
                for id in named {
                    logs.remove(id);
                }
                for log in pulled {
                    logs.insert(log);
                }
                count = logs.count();
            });
            life.note(format_args!("{count} enabled"));
        }
    }
}

pub(super) async fn all(heartbeat: &Heartbeat) -> Result<Logs> {
    Ok(Logs::new(pull(heartbeat, "enabled", true.into()).await?, !heartbeat.server_is_isospin()))
}

async fn pull(heartbeat: &Heartbeat, field: &str, wanted: Value) -> Result<Vec<Log>> {
    bulk_pull(heartbeat, LOG_OBJECT, Some(Map::from_iter([(field.to_owned(), wanted)]))).await
}
