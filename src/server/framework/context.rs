//! The transaction in which one request is decided.

use std::{cell::RefCell, ops::Deref, sync::LazyLock};

use chrono::{DateTime, Utc};
use isospin_store::{Mark, Tx};

use super::{Catalog, policy::RequestPolicy};
use crate::{api::Caller, settings::Settings};

/// A transaction, with who asked for it and when.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    tx: &'a Tx,
    pub caller: &'a Caller,
    pub settings: &'a Settings,
    pub catalog: &'a Catalog,
    pub now: DateTime<Utc>,
    /// `None` without policy files, and for what the server does on its own authority.
    pub(super) policy: Option<&'a RequestPolicy<'a>>,
    /// Up to where each hook has seen the changes, in the hooks' order. Empty until they first run.
    pub(super) hook_marks: &'a RefCell<Vec<Mark>>,
}

impl Deref for Context<'_> {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        self.tx
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(
        tx: &'a Tx,
        caller: &'a Caller,
        settings: &'a Settings,
        catalog: &'a Catalog,
        hook_marks: &'a RefCell<Vec<Mark>>,
    ) -> Self {
        Self { tx, caller, settings, catalog, now: Utc::now(), policy: None, hook_marks }
    }

    /// The same transaction, for a request that policy files judge.
    pub(super) fn judged_by(self, policy: &'a RequestPolicy<'a>) -> Self {
        Self { caller: &policy.caller, policy: Some(policy), ..self }
    }

    /// The same transaction, for what the server does on its own authority.
    pub fn elevated(&self) -> Self {
        static SYSTEM: LazyLock<Caller> = LazyLock::new(Caller::system);
        Self { caller: &SYSTEM, policy: None, ..*self }
    }
}
