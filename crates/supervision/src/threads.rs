//! Work that blocks, done away from the thread that the actors share.

use std::any::Any;

use futures::TryFutureExt;
use tokio::task::{JoinError, JoinHandle};

type Outcome = Box<dyn Any + Send>;

/// As tokio's, which is compiled anew for each closure. That would be a megabyte of the daemon's code.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, JoinError>> + Send {
    let outcome = spawn_boxed(Box::new(move || Box::new(work())));
    outcome.map_ok(|outcome| *outcome.downcast().expect("the work's own outcome"))
}

fn spawn_boxed(work: Box<dyn FnOnce() -> Outcome + Send>) -> JoinHandle<Outcome> {
    tokio::task::spawn_blocking(work)
}
