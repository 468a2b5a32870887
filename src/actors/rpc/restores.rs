//! What an agent has heard of its server's [`History`], by which it knows of a restore of the database, and of late casts.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::value::RawValue;
use tokio::sync::Notify;
use tracing::warn;

use super::late::LateCasts;
use crate::{
    bus::Endpoint,
    msgs::{
        Method,
        history::{History, HistoryUpdate},
        resources::Push,
        topics,
    },
};

#[derive(Clone, Default)]
pub(super) struct Restores {
    heard: Arc<Mutex<Heard>>,
    report_due: Arc<Notify>,
}

#[derive(Default)]
struct Heard {
    /// `None` until one of isospin's servers speaks.
    history: Option<History>,
    restores: u64,
    needs_pull: bool,
    late: LateCasts,
}

impl Restores {
    /// The role's endpoints, closed to casts from before a restore, and the one on which servers announce themselves.
    pub(super) fn guard(&self, endpoints: impl IntoIterator<Item = Endpoint>) -> Vec<Endpoint> {
        let guarded = endpoints.into_iter().map(|endpoint| {
            let restores = self.clone();
            endpoint.admitting(move |method, stamp| restores.admits(method, stamp))
        });
        let restores = self.clone();
        let updates = Endpoint::fanouts("history", [topics::HISTORY]).on_cast(move |update: HistoryUpdate| {
            // The server cannot know what a backup lacks until an agent tells it.
            if update.history.lacks(&restores.history()) {
                restores.report_due.notify_one();
            }
            restores.hear(&update.history);
        });
        guarded.chain([updates]).collect()
    }

    pub(super) fn history(&self) -> History {
        self.heard().history.clone().unwrap_or_default()
    }

    pub(super) fn hear(&self, history: &History) {
        let heard = &mut *self.heard();
        let known = heard.history.get_or_insert_with(|| history.clone());
        let is_restore = history.epoch > known.epoch;
        known.merge(history);
        heard.late.note(known);
        if is_restore {
            warn!("the server's database has been restored; pulling everything");
            heard.restores += 1;
            self.need_pull(heard);
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.heard().restores
    }

    /// Whether there has been cause to pull everything since the last call.
    pub(super) fn take_need_to_pull(&self) -> bool {
        std::mem::take(&mut self.heard().needs_pull)
    }

    /// Resolves when the server should get a report at once.
    pub(super) async fn report_due(&self) {
        self.report_due.notified().await;
    }

    fn admits(&self, method: &str, stamp: &RawValue) -> bool {
        let Ok(stamp) = serde_json::from_str::<History>(stamp.get()) else { return true };
        self.hear(&stamp);
        let mut heard = self.heard();
        let is_current = heard.history.as_ref().is_none_or(|known| known.epoch == stamp.epoch);
        if !is_current {
            // It may also be current, from a server that has yet to notice the restore.
            self.need_pull(&mut heard);
        } else if method != Push::NAME && heard.late.calls_for_pull(&stamp) {
            // Pushes are ordered by their revisions.
            warn!("a {method} has come late; pulling everything");
            self.need_pull(&mut heard);
        }
        is_current
    }

    fn need_pull(&self, heard: &mut Heard) {
        if !std::mem::replace(&mut heard.needs_pull, true) {
            self.report_due.notify_one();
        }
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
