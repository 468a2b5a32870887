//! Keeps the lease of an outbox queue while a batch from it is on its way.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;
use uuid::Uuid;

use crate::server::{framework::Database, records::Lease};

/// A batch's lease is short and is renewed, since a dead server's holds up the whole queue.
pub(super) const BATCH_LEASE: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn keep_lease(database: &Database, queue: &str, holder: Uuid) -> Infallible {
    loop {
        sleep(RENEW_EVERY).await;
        let queue = queue.to_owned();
        // Without it the lease lapses, and the batch is sent twice.
        _ = database.write(move |cx| Lease::renew(cx, &queue, holder, BATCH_LEASE)).await;
    }
}
