//! The right of one server to send from an outbox queue to an outside service.

use std::time::Duration;

use chrono::{DateTime, Utc};
use isospin_store::{Document, Upgrade};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{api::Result, server::framework::Context};

/// It keeps the queue's order without a transaction that is open while the service thinks.
#[derive(Serialize, Deserialize)]
pub(crate) struct Lease {
    queue: String,
    holder: Uuid,
    until: DateTime<Utc>,
}

impl Document for Lease {
    const KIND: &'static str = "lease";
    const UPGRADES: &'static [Upgrade] = &[Upgrade::Rewrite(|lease| lease["queue"] = "nova".into())];

    fn id(&self) -> String {
        self.queue.clone()
    }
}

impl Lease {
    /// Locks the queue, and says whether no other server is sending from it.
    pub fn is_free(cx: &Context, queue: &str, holder: Uuid) -> Result<bool> {
        cx.lock_name(queue)?;
        Ok(cx.lock::<Self>(queue)?.is_none_or(|lease| lease.holder == holder || lease.until <= cx.now))
    }

    /// For a queue that [`Self::is_free`].
    pub fn take(cx: &Context, queue: &str, holder: Uuid, length: Duration) -> Result<()> {
        Ok(cx.put(&Self { queue: queue.to_owned(), holder, until: cx.now + length })?)
    }

    pub fn renew(cx: &Context, queue: &str, holder: Uuid, length: Duration) -> Result<()> {
        if let Some(lease) = cx.lock::<Self>(queue)?.filter(|lease| lease.holder == holder) {
            cx.update(&Self { until: cx.now + length, ..lease })?;
        }
        Ok(())
    }

    /// Locks the queue, and says whether the lease was still this server's. One that has taken over has the same rows.
    pub fn release(cx: &Context, queue: &str, holder: Uuid) -> Result<bool> {
        cx.lock_name(queue)?;
        let Some(lease) = cx.lock::<Self>(queue)?.filter(|lease| lease.holder == holder) else { return Ok(false) };
        cx.delete(&lease)?;
        Ok(true)
    }
}
