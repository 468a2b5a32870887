//! The transaction in which one request is decided.

use std::{
    ops::Deref,
    sync::{Arc, LazyLock},
};

use chrono::{DateTime, SubsecRound, Utc};
use isospin_store::{Store, Tx};
use tokio::sync::Notify;

use super::{Caller, Result, ml2, notify, records::Record};
use crate::settings::Settings;

/// What the API and RPC workers share. Its methods block.
#[derive(Clone)]
pub(crate) struct Server {
    pub store: Store,
    pub settings: Arc<Settings>,
    /// Notified after each commit that put something in the outbox.
    pub outbox_nudge: Arc<Notify>,
}

impl Server {
    pub fn new(store: Store, settings: Arc<Settings>) -> Self {
        Self { store, settings, outbox_nudge: Arc::default() }
    }

    /// Runs `work` on one snapshot, and again from the start if the connection is lost.
    pub fn read<R>(&self, caller: &Caller, mut work: impl FnMut(&Context) -> Result<R>) -> Result<R> {
        self.store.read(|tx| work(&self.context(tx, caller)))
    }

    /// Runs `work` in one transaction, and again from the start if it loses a race.
    pub fn write<R>(&self, caller: &Caller, mut work: impl FnMut(&Context) -> Result<R>) -> Result<R> {
        let (answer, ports, pushed) = self.store.write_for(&caller.project_id, |tx| -> Result<_> {
            let cx = self.context(tx, caller);
            let answer = work(&cx)?;
            let ports = notify::record(&cx)?;
            Ok((answer, ports, tx.outbox_pushed()))
        })?;
        if pushed {
            self.outbox_nudge.notify_one();
        }
        ml2::postcommit(&self.settings, &ports);
        Ok(answer)
    }

    fn context<'a>(&'a self, tx: &'a Tx, caller: &'a Caller) -> Context<'a> {
        Context { tx, caller, settings: &self.settings, now: Utc::now() }
    }
}

/// A transaction, with who asked for it and when.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    tx: &'a Tx,
    pub caller: &'a Caller,
    pub settings: &'a Settings,
    pub now: DateTime<Utc>,
}

impl Deref for Context<'_> {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        self.tx
    }
}

impl Context<'_> {
    /// The same transaction, for what the server does on its own authority.
    pub fn elevated(&self) -> Self {
        static SYSTEM: LazyLock<Caller> = LazyLock::new(Caller::system);
        Self { caller: &SYSTEM, ..*self }
    }

    /// Stores a new or changed record. A change raises its revision, once per transaction.
    pub fn save<T: Record>(&self, record: &mut T) -> Result<()> {
        match self.get::<T>(record.id())? {
            None => Ok(self.insert(record)?),
            Some(stored) if stored == *record => Ok(()),
            Some(_) => self.touch(record),
        }
    }

    /// Stores an existing record and raises its revision, also when only something that it stands for has changed.
    pub fn touch<T: Record>(&self, record: &mut T) -> Result<()> {
        if let Some(original) = self.original::<T>(record.id())? {
            let meta = record.meta_mut();
            meta.revision_number = original.meta().revision_number + 1;
            meta.updated_at = self.now.trunc_subsecs(0);
        }
        Ok(self.update(record)?)
    }
}
