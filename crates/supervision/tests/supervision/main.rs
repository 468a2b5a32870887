//! Supervision on a paused clock.

mod actors;
mod budgets;
mod exits;
mod faults;
mod groups;
mod members;
mod starting_and_stopping;
mod strategies;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use isospin_supervision::{Child, Life, Observer, Root, Snapshot, Tree};
use tokio::sync::oneshot;

fn paused(test: impl Future<Output = ()>) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    fastrand::seed(7);
    actix::System::with_tokio_rt(runtime).block_on(test);
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The clock is paused, so this returns once every task has run as far as it can.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

async fn pass(seconds: u64) {
    tokio::time::sleep(secs(seconds)).await;
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Finish,
    Error,
    Fail,
    Panic,
    Hang,
    Lose,
}

/// Makes children that log their starts and stops, and end on command.
#[derive(Clone, Default)]
struct Stage {
    observer: Observer,
    log: Rc<RefCell<Vec<String>>>,
    cues: Rc<RefCell<BTreeMap<String, oneshot::Sender<Ending>>>>,
}

struct LogOnDrop(Stage, String);

impl Drop for LogOnDrop {
    fn drop(&mut self) {
        self.0.write(format!("-{}", self.1));
    }
}

impl Stage {
    fn child(&self, name: &str) -> Child {
        let (stage, own_name) = (self.clone(), name.to_owned());
        Child::task(name, move |life| stage.clone().play(own_name.clone(), life))
    }

    async fn play(self, name: String, life: Life) -> anyhow::Result<()> {
        self.write(format!("+{name}"));
        let _log = LogOnDrop(self.clone(), name.clone());
        let (cue, ending) = oneshot::channel();
        self.cues.borrow_mut().insert(name, cue);
        let mut _busy = None;
        match ending.await? {
            Ending::Finish => return Ok(()),
            Ending::Error => return Err(anyhow::anyhow!("disk full").context("saving")),
            Ending::Fail => life.fail("bad state"),
            Ending::Panic => panic!("boom"),
            Ending::Hang => _busy = Some(life.busy("a call", secs(3))),
            Ending::Lose => life.lost("the peer went"),
        }
        std::future::pending().await
    }

    async fn start(&self, tree: Tree) -> Root {
        let root = tree.start(&self.observer);
        root.started().await;
        root
    }

    fn cue(&self, name: &str, ending: Ending) {
        self.cues.borrow_mut().remove(name).unwrap().send(ending).unwrap();
    }

    async fn end(&self, name: &str, ending: Ending) {
        self.cue(name, ending);
        settle().await;
    }

    /// Spends the child's budget.
    async fn park(&self, name: &str) {
        for _ in 0..8 {
            self.end(name, Ending::Fail).await;
            pass(2).await;
        }
        self.end(name, Ending::Fail).await;
        self.log();
    }

    fn write(&self, entry: impl Into<String>) {
        self.log.borrow_mut().push(entry.into());
    }

    /// What happened since the last call.
    fn log(&self) -> String {
        self.log.take().join(" ")
    }

    fn at(&self, path: &str) -> Snapshot {
        self.observer.snapshot(path).unwrap()
    }

    fn last_exit(&self, path: &str) -> String {
        self.at(path).last_exit.unwrap().to_string()
    }
}
