//! Inputs that hold only their latest value, and work that a change to one cuts short.

use std::future::pending;

use tokio::sync::watch;

/// Runs `pass`, and waits for `changed`. The pass is never polled after a change, so it cannot act on stale inputs.
pub fn until_changed(
    pass: impl Future<Output = anyhow::Result<()>>,
    changed: impl Future<Output = ()>,
) -> impl Future<Output = anyhow::Result<()>> {
    // As an argument of an `async fn` it would take its room twice, in every port's actor.
    let pass = Box::pin(pass);
    async {
        tokio::select! {
            biased;
            () = changed => Ok(()),
            Err(error) = pass => Err(error),
        }
    }
}

/// Resolves when the watched value changes, which without a value or a writer is never.
pub async fn change_of<T>(watched: Option<&mut watch::Receiver<T>>) {
    if let Some(watched) = watched
        && watched.changed().await.is_ok()
    {
        return;
    }
    pending().await
}

/// Waits until the watched value meets the condition, which without a writer may be never.
pub async fn until<T>(watched: &mut watch::Receiver<T>, condition: impl FnMut(&T) -> bool) {
    if watched.wait_for(condition).await.is_err() {
        pending().await
    }
}

/// Sets a watched value, waking its watchers only if that changes it.
pub fn publish<T: PartialEq>(watched: &watch::Sender<T>, value: T) {
    watched.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}
