//! Runs a transaction, and runs it again if it lost a race or its connection.

use std::{thread, time::Instant};

use crate::{
    Error, Result, Store, Tx,
    attempts::{Attempts, Backend},
    connection::Access,
    galera::{Receipt, Waiter},
};

/// After this many lost races, an owner's transactions take turns instead of racing each other.
const QUEUE_AFTER: u32 = 2;
/// After this many they take turns with every owner's, since they seem to be losing to another's.
const QUEUE_WITH_ALL_AFTER: u32 = 9;
const ALL_OWNERS: &str = "retry";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// A write that may take effect twice.
    Idempotent,
}

enum Failure {
    /// The attempt left nothing behind.
    Undone(Error),
    Final(Error),
}

/// Says whether to commit.
type Work<'a> = &'a mut dyn FnMut(&Tx) -> bool;

impl Store {
    /// The database's own error stands, even if `work` swallowed or wrapped it.
    pub(crate) fn transact<R, E: From<Error>>(
        &self,
        mode: Mode,
        owner: &str,
        mut work: impl FnMut(&Tx) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut outcome = None;
        self.repeat(mode, owner, &mut |tx| outcome.insert(work(tx)).is_ok())?;
        outcome.expect("a transaction that did not fail has run")
    }

    fn repeat(&self, mode: Mode, owner: &str, work: Work) -> Result<()> {
        let (mut attempts, waiter, mut is_listed) = (Attempts::default(), Waiter::new(), false);
        let queues = [format!("{ALL_OWNERS}:{owner}"), ALL_OWNERS.to_owned()];
        let joined = |attempts: &Attempts| match attempts.races_lost {
            ..QUEUE_AFTER => &queues[..0],
            QUEUE_AFTER..QUEUE_WITH_ALL_AFTER => &queues[..1],
            _ => &queues[..],
        };
        let outcome = loop {
            let began = Instant::now();
            let take_turn = |tx: &Tx| -> Result<()> {
                waiter.let_older_pass(tx, &queues)?;
                joined(&attempts).iter().try_for_each(|queue| tx.lock_name_on_this_node(queue))
            };
            let mut in_turn = |tx: &Tx| (mode != Mode::Write || take_turn(tx).is_ok()) && work(tx);
            let error = match self.attempt(mode, &attempts, &mut in_turn) {
                Ok(()) => break Ok(()),
                Err(Failure::Final(error)) => break Err(error),
                Err(Failure::Undone(error)) => error,
            };
            let (took, backend) = (began.elapsed(), self.source.backend());
            let Some(pause) = attempts.pause_after(&error, took, backend) else { break Err(error) };
            tracing::debug!(attempts.races_lost, %error, "repeating a transaction");
            if let (Mode::Write, Backend::Galera, Error::Conflict(_)) = (mode, backend, &error)
                && let Some(queue) = joined(&attempts).last()
            {
                is_listed = true;
                self.try_once(&mut |tx| waiter.list(tx, queue, took).is_ok());
            }
            thread::sleep(pause);
        };
        if is_listed {
            self.try_once(&mut |tx| waiter.unlist(tx).is_ok());
        }
        outcome
    }

    /// For what only helps others to take turns.
    fn try_once(&self, work: Work) {
        _ = self.attempt(Mode::Idempotent, &Attempts::default(), work);
    }

    fn attempt(&self, mode: Mode, attempts: &Attempts, work: Work) -> Result<(), Failure> {
        let (pool, access) =
            if mode == Mode::Read { (&self.readers, Access::Read) } else { (&self.writers, Access::Write) };
        let seat = pool.seat().map_err(Failure::Final)?;
        let session = seat.begin(access, attempts.limits(self.source.backend())).map_err(Failure::Undone)?;
        let tx = Tx::new(session.clone(), access, self.kinds, self.unreadable.clone());
        // Galera would certify the named locks of a transaction that has changed nothing, and fail others for them.
        let commits = work(&tx) && (session.node.is_none() || tx.has_written());
        let prepare = || {
            tx.flush_keys()?;
            tx.flush_outbox()?;
            tx.prepare_certification()
        };
        let prepared = if commits { prepare() } else { Ok(None) };
        let whole = if access == Access::Write { tx.ensure_whole() } else { Ok(()) };
        drop(tx);

        let (error, in_doubt) = match session.settle().and(whole).and(prepared) {
            Err(error) => (error, None),
            Ok(_) if !commits => {
                seat.roll_back(session);
                return Ok(());
            }
            Ok(receipt) => match session.commit() {
                Ok(()) => match receipt.map_or(Ok(()), |receipt| session.confirm(receipt)) {
                    Ok(()) => {
                        seat.hand_back(session);
                        return Ok(());
                    }
                    Err(error) => (error, (mode == Mode::Write).then_some(receipt)),
                },
                Err(error) if mode != Mode::Write || matches!(error, Error::Conflict(_)) => (error, None),
                Err(error) => (error, Some(receipt)),
            },
        };
        if matches!(error, Error::Unavailable(_)) {
            pool.close_idle();
            drop((session, seat));
        } else if in_doubt.is_some() {
            // Its next commit would overwrite the receipt.
            drop((session, seat));
        } else {
            seat.roll_back(session);
        }
        match in_doubt {
            None => Err(Failure::Undone(error)),
            Some(None) => Err(Failure::Final(error)),
            Some(Some(receipt)) => self.resolve(receipt, error),
        }
    }

    /// Asks any of Galera's nodes what became of a commit that ended in `error`.
    fn resolve(&self, receipt: Receipt, error: Error) -> Result<(), Failure> {
        let mut is_committed = false;
        let mut ask = |tx: &Tx| receipt.settle(tx).map(|found| is_committed = found).is_ok();
        self.repeat(Mode::Idempotent, "", &mut ask).map_err(Failure::Final)?;
        tracing::info!(is_committed, "learnt the outcome of a commit that ended with: {error}");
        if is_committed { Ok(()) } else { Err(Failure::Undone(error)) }
    }
}
