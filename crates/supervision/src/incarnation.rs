//! One run of one child, from its factory to its exit.

use std::{
    any::Any,
    convert::Infallible,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, OptionFuture},
};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{Child, Exit, ExitKind, Kind, Life, State, fault, node::Node, shuffle::in_turn};

const LONG_WAIT: Duration = Duration::from_secs(2);
const HANG_DEADLINE: Duration = Duration::from_secs(5);

/// A running child. Dropping this kills it.
pub(crate) struct Incarnation {
    pub(crate) life: Life,
    pub(crate) born: Instant,
    task: AbortOnDropHandle<Exit>,
}

impl Incarnation {
    pub(crate) fn start(child: &Child, node: &Arc<Node>) -> Self {
        let life = Life::new(node.clone());
        if let Some(discard_mail) = &child.discard_mail {
            discard_mail();
        }
        node.begin(life.clone());
        let (child, its_life) = (Rc::new(child.clone()), life.clone());
        let task = tokio::task::spawn_local(in_turn(|| run(child, its_life)).instrument(node.span.clone()));
        Self { life, born: Instant::now(), task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.life.signals().started
    }

    pub(crate) async fn started(&self) {
        self.life.until(|signals| (signals.started || signals.over).then_some(())).await;
    }

    /// Not to be awaited again once it has resolved.
    pub(crate) async fn ended(&mut self) -> Exit {
        let exit = (&mut self.task).await.unwrap_or_else(|error| Exit::new(ExitKind::Panicked, error));
        self.life.node().end(&exit);
        exit
    }

    pub(crate) async fn stop(mut self, why: &Exit) {
        self.life.stop(why.clone());
        self.ended().await;
    }
}

impl Drop for Incarnation {
    fn drop(&mut self) {
        self.life.signal(|signals| signals.over = true);
        self.life.node().release();
    }
}

async fn run(child: Rc<Child>, life: Life) -> Exit {
    let exit = match catch_unwind(AssertUnwindSafe(|| (child.body)(life.clone()))) {
        Ok(mut body) => {
            if child.kind == Kind::Actor {
                body = fault::exposed(body, life.clone());
            }
            let exit = AssertUnwindSafe(watch(&child, &life, &mut body)).catch_unwind().await;
            // The state is gone before the supervisor hears of the exit, so sockets and locks are free again.
            let dropped = catch_unwind(AssertUnwindSafe(|| drop(body)));
            exit.and_then(|exit| dropped.map(|()| exit)).unwrap_or_else(panicked)
        }
        Err(payload) => panicked(payload),
    };
    life.signal(|signals| {
        signals.over = true;
        signals.stop.clone().or(signals.verdict.take()).unwrap_or(exit)
    })
}

async fn watch(child: &Child, life: &Life, body: &mut LocalBoxFuture<'static, Exit>) -> Exit {
    if let Poll::Ready(exit) = futures::poll!(&mut *body) {
        return exit;
    }
    if child.kind == Kind::Actor && child.deadlines.start.is_none() && !life.is_waiting() {
        life.ready();
    }
    let has_probe = child.discard_mail.is_some();
    let hangs = life.until(|signals| (signals.hang_requested || (signals.is_stalled && !has_probe)).then_some(()));
    // Boxed where they apply, so that a group's thousands of members have no room for them.
    let is_late = child.deadlines.start.map(|deadline| Box::pin(never_started(deadline, life)));
    let logs = (!life.node().in_group()).then(|| Box::pin(log_long_waits(life)));
    tokio::select! {
        biased;
        exit = life.until(|signals| signals.verdict.clone()) => return exit,
        () = hangs => return hang(life).await,
        exit = &mut *body => return exit,
        () = life.stopping() => {}
        () = life.until(|signals| signals.panic_requested.then_some(())) => panic!("requested by an operator"),
        exit = overdue(life) => return exit,
        Some(exit) = OptionFuture::from(is_late) => return exit,
        Some(never) = OptionFuture::from(logs) => match never {},
    }
    life.node().enter(State::Stopping, None);
    if child.kind != Kind::Actor {
        // A supervisor's stop is bounded by its children's deadlines.
        return body.await;
    }
    if child.deadlines.stop.is_zero() {
        _ = futures::poll!(body);
    } else if timeout(child.deadlines.stop, body).await.is_err() {
        tracing::warn!("killed: did not stop within {:?}", child.deadlines.stop);
    }
    Exit::finished()
}

/// Leaves the body unpolled until a deadline finds it stuck.
async fn hang(life: &Life) -> Exit {
    let _step = life.busy("a hang requested by an operator", HANG_DEADLINE);
    overdue(life).await
}

async fn never_started(deadline: Duration, life: &Life) -> Exit {
    if timeout(deadline, life.until(|signals| signals.started.then_some(()))).await.is_err() {
        return Exit::new(ExitKind::Stuck, format_args!("did not start within {deadline:?}"));
    }
    std::future::pending().await
}

/// Short waits are part of every start. A group's members go unlogged, since thousands may wait for one thing.
async fn log_long_waits(life: &Life) -> Infallible {
    let over = || life.until(|signals| (!signals.waiting).then_some(()));
    loop {
        life.until(|signals| signals.waiting.then_some(())).await;
        let began = Instant::now();
        if timeout(LONG_WAIT, over()).await.is_err() {
            let what = life.node().snapshot_alone().waiting_for.unwrap_or_default();
            tracing::info!("{} is waiting for {what}", life.path());
            over().await;
            tracing::info!("{} waited {:.0?}", life.path(), began.elapsed());
        }
    }
}

async fn overdue(life: &Life) -> Exit {
    loop {
        let first = life.until(|signals| Some(signals.next_deadline()?.0)).await;
        let earlier = life.until(|signals| signals.next_deadline().filter(|(due, ..)| *due < first).map(drop));
        tokio::select! {
            biased;
            () = earlier => {}
            () = sleep_until(first) => {
                if let Some((_, what, allowed)) = life.signals().next_deadline().filter(|(due, ..)| *due <= first) {
                    return Exit::new(ExitKind::Stuck, format_args!("{what} took longer than {allowed:?}"));
                }
            }
        }
    }
}

fn panicked(payload: Box<dyn Any + Send>) -> Exit {
    let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    Exit::new(ExitKind::Panicked, text.unwrap_or("with a value that is not text"))
}
