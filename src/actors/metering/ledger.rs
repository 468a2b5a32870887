//! The owner of the [`Ledger`] and of its file.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::PathBuf, sync::Arc};

use actix::{Actor, ActorFutureExt, Addr, AtomicResponse, Context, Handler, WrapFuture, fut};
use anyhow::{Context as _, Result};
use chrono::Utc;
use isospin_supervision::{Call, Child, Life, Mailbox, fault_point, handlers};
use serde_json::Map;
use tokio::sync::Mutex;
use tracing::warn;

use crate::{
    host::{files, lock::HostLock},
    msgs::{
        actors::metering::{BeginReport, KeepUnsent, ListCounters, Measure, SaveLedger},
        events::OutgoingEvent,
    },
    plan::metering::{
        ledger::{CounterNames, Ledger},
        reports,
    },
    settings::Settings,
    telemetry::metrics::{self, Metered},
};

pub(super) fn directory(settings: &Settings) -> PathBuf {
    settings.common.state_path.join("isospin")
}

pub(super) fn path(settings: &Settings) -> PathBuf {
    directory(settings).join("metering.json")
}

/// It starts from the file, so a restart undoes only what nobody has acted on.
pub(crate) struct LedgerOwner {
    ledger: Ledger,
    saved: Arc<Ledger>,
    /// Held while the file is used. A write goes on when its actor has ended, and the next one must wait for it.
    turn: Arc<Mutex<HostLock>>,
    settings: Arc<Settings>,
}

handlers!(LedgerOwner {
    Measure => measure,
    ListCounters => list_counters,
    BeginReport => begin_report,
    KeepUnsent => keep_unsent,
});

impl Actor for LedgerOwner {
    type Context = Context<Self>;
}

impl LedgerOwner {
    pub(crate) fn child(mailbox: &Mailbox<Self>, settings: Arc<Settings>, lock: HostLock) -> Child {
        let turn = Arc::new(Mutex::new(lock));
        Child::actor("ledger", mailbox, async move |life| {
            let ledger = life.wait_for("its file", || load(path(&settings), turn.clone())).await;
            export(&ledger);
            let (saved, turn) = (Arc::new(ledger.clone()), turn.clone());
            Self { ledger, saved, turn, settings: settings.clone() }
        })
    }

    fn measure(&mut self, Measure(found): Measure) -> CounterNames {
        self.ledger.measure(found, Utc::now().timestamp(), || fastrand::u64(..))
    }

    fn list_counters(&mut self, _: ListCounters) -> BTreeMap<String, CounterNames> {
        self.ledger.counters()
    }

    /// While the broker is away, counts add up in the ledger and events do not pile up.
    fn begin_report(&mut self, _: BeginReport) -> Vec<OutgoingEvent> {
        if self.ledger.unsent.is_empty() {
            let (host, granular) = (&self.settings.common.host, self.settings.metering.granular_traffic_data);
            for (event_type, payload) in reports::events(&self.ledger.take_usage(), host, granular) {
                let events =
                    OutgoingEvent::for_each_destination(&self.settings, "metering", event_type, payload, Map::new());
                self.ledger.unsent.extend(events);
            }
        }
        self.ledger.unsent.clone()
    }

    fn keep_unsent(&mut self, KeepUnsent(events): KeepUnsent) {
        self.ledger.unsent = events;
    }
}

impl Handler<SaveLedger> for LedgerOwner {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, _: SaveLedger, _: &mut Context<Self>) -> Self::Result {
        fault_point();
        if self.ledger == *self.saved {
            return AtomicResponse::new(Box::pin(fut::ready(Ok(()))));
        }
        let ledger = Arc::new(self.ledger.clone());
        let writing = write(ledger.clone(), path(&self.settings), self.turn.clone());
        AtomicResponse::new(Box::pin(writing.into_actor(self).map(move |written, owner, _| {
            written?;
            fault_point();
            export(&ledger);
            owner.saved = ledger;
            Ok(())
        })))
    }
}

/// Has the ledger saved, and waits visibly while the disk does not take it. The kernel counts on meanwhile.
pub(super) async fn save(owner: &Addr<LedgerOwner>, life: &Life) {
    if owner.call(SaveLedger).await.is_err() {
        life.wait_for("the ledger to be saved", || owner.call(SaveLedger)).await;
    }
}

async fn load(path: PathBuf, turn: Arc<Mutex<HostLock>>) -> Result<Ledger> {
    let _turn = turn.lock().await;
    files::blocking(move || {
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Ledger::default()),
            read => read.with_context(|| format!("could not read {}", path.display()))?,
        };
        Ok(serde_json::from_slice(&text).unwrap_or_else(|error| {
            warn!("{} is damaged, so what was counted and not yet reported is lost: {error}", path.display());
            Ledger::default()
        }))
    })
    .await
}

async fn write(ledger: Arc<Ledger>, path: PathBuf, turn: Arc<Mutex<HostLock>>) -> Result<()> {
    let turn = turn.lock_owned().await;
    files::blocking(move || {
        let _turn = turn;
        files::replace_durably(&path, &serde_json::to_vec(&ledger)?)
    })
    .await
}

fn export(ledger: &Ledger) {
    metrics::metered(ledger.readings().map(|(namespace, subject, count)| Metered {
        label_id: subject.label.to_string(),
        project_id: &subject.project,
        namespace,
        packets: count.packets,
        bytes: count.bytes,
    }));
}
