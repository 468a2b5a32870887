//! The phases that end every write, in the transaction of the request or call that made it.
//!
//! 1. [`Hook`]s bring other documents in line with what has changed, until nothing changes.
//! 2. Quotas are checked, so that what hooks have made counts.
//! 3. [`Notifier`]s tell agents and Nova the outcome. No document can be written any more.

use std::{
    any::{Any, TypeId},
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
};

use isospin_store::{Change, Document, Mark, Tx};

use super::{Context, quotas};
use crate::api::{Caller, Error, Result};

/// Hooks need two or three rounds. More than this are hooks that undo each other's work.
const MOST_ROUNDS: usize = 10;

/// Follows what a write has changed, and may write or refuse.
///
/// It reads the changes with `cx.changes_since`, from the mark that it is given. So it sees once each change that the
/// request or any other hook makes, whichever is registered first. It is not run again for its own changes.
pub(crate) struct Hook {
    pub name: &'static str,
    pub run: fn(&Context, Mark) -> Result<()>,
}

/// Puts messages about the outcome of a write in the outbox. Notifiers run once, in the order of their registration.
pub(crate) struct Notifier(pub fn(&Context, &Changes) -> Result<()>);

/// Prepares what is to be done once the write is durable, unless the server dies first, such as a line in the log.
pub(crate) struct AfterCommit(pub fn(&Changes) -> Result<Deferred>);

pub(super) type Deferred = Box<dyn FnOnce()>;

/// The net effect of a transaction whose documents are frozen. Each kind is parsed once for all notifiers.
pub(crate) struct Changes<'a> {
    tx: &'a Tx,
    /// The value under the id of `T` is a `Vec<Change<T>>`.
    parsed: RefCell<HashMap<TypeId, Rc<dyn Any>>>,
}

impl Changes<'_> {
    pub fn of<T: Document + 'static>(&self) -> Result<Rc<Vec<Change<T>>>> {
        let known = self.parsed.borrow().get(&TypeId::of::<T>()).cloned();
        if let Some(changes) = known.and_then(|known| known.downcast().ok()) {
            return Ok(changes);
        }
        let changes = Rc::new(self.tx.changes::<T>()?);
        self.parsed.borrow_mut().insert(TypeId::of::<T>(), changes.clone());
        Ok(changes)
    }
}

/// Whether a write is refused for taking a project past a quota.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum QuotaCheck {
    Enforce,
    Skip,
}

/// Runs the three phases on the server's own authority. Answers with what is to be done after the commit.
pub(super) fn finish(cx: &Context, quota_check: QuotaCheck) -> Result<Vec<Deferred>> {
    let authority = Caller { request_id: cx.caller.request_id.clone(), ..Caller::system() };
    let mut cx = *cx;
    cx.caller = &authority;

    run_hooks(&cx)?;
    if quota_check == QuotaCheck::Enforce {
        quotas::enforce(&cx)?;
    }
    cx.freeze_documents();
    let changes = Changes { tx: &cx, parsed: RefCell::default() };
    for Notifier(notify) in cx.catalog.all() {
        notify(&cx, &changes)?;
    }
    cx.catalog.all().iter().map(|AfterCommit(prepare)| prepare(&changes)).collect()
}

/// The first phase. A handler that acts for the server may run it early, if its answer depends on what hooks do.
pub(crate) fn run_hooks(cx: &Context) -> Result<()> {
    let hooks = cx.catalog.all::<Hook>();
    let mut seen_up_to = cx.hook_marks.borrow_mut();
    seen_up_to.resize(hooks.len(), Mark::default());
    let mut writers = Vec::new();
    for _ in 0..MOST_ROUNDS {
        writers.clear();
        for (hook, seen) in hooks.iter().zip(seen_up_to.iter_mut()) {
            if !cx.has_changed_since(*seen) {
                continue;
            }
            let start = cx.mark();
            (hook.run)(cx, *seen)?;
            *seen = cx.mark();
            if cx.has_changed_since(start) {
                writers.push(hook.name);
            }
        }
        if writers.is_empty() {
            return Ok(());
        }
    }
    Err(Error::internal(format!("hooks were still making changes after {MOST_ROUNDS} rounds: {}", writers.join(", "))))
}
