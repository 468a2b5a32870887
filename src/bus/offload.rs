//! Keeps the work on large messages off the thread that actors share.

/// JSON of up to this size is read or written in less time than other actors would notice.
pub(super) const SMALL: usize = 64 << 10;

/// Does `work` on so many `bytes` of a message, on another thread if they are many.
pub(crate) async fn off_arbiter<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= SMALL {
        return work();
    }
    match isospin_supervision::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
