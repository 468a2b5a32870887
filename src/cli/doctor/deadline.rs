//! How long a check waits for an answer.

use std::time::Duration;

use anyhow::{Context, Result};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn in_time<T, E: Into<anyhow::Error>>(attempt: impl Future<Output = Result<T, E>>) -> Result<T> {
    let outcome = tokio::time::timeout(TIMEOUT, attempt).await;
    outcome.ok().with_context(|| format!("no answer within {} s", TIMEOUT.as_secs()))?.map_err(Into::into)
}
