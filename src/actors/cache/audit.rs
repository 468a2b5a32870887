//! How the cache differs from what the server says now, for `isospin verify`.

use std::time::Duration;

use actix::Addr;
use anyhow::Result;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{actor::ResourceCache, fetch::Fetcher};
use crate::msgs::{
    actors::cache::{Audit, BeginAudit, Compare},
    inspect::Difference,
};

/// Less than the control socket waits for a role's answer.
const TIMEOUT: Duration = Duration::from_secs(25);
/// A server that is away shows sooner.
const TIMEOUT_WITH_ONE_CALL: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 4;
const MOST_SHOWN: usize = 20;

/// What `verify` and `explain` say of a group whose list does not come.
pub(crate) const PARTIAL: &str = "the server does not list its members, which may be too many for one message; \
                                  rules that name it admit only the members that this host knows of";

/// Asks for everything again, and changes nothing.
pub(crate) async fn differences(cache: &Addr<ResourceCache>, fetcher: &Fetcher) -> Result<Vec<Difference>> {
    let Audit { partial_groups, pull_requests } = cache.send(BeginAudit).await?;
    let partial = partial_groups.into_iter().map(|id| Difference::new(format_args!("security group {id}"), PARTIAL));
    let mut found = Vec::from_iter(partial);
    let pull_requests = match pull_requests {
        Ok(pull_requests) => pull_requests,
        Err(trouble) => {
            found.push(Difference::new("server", trouble));
            return Ok(found);
        }
    };
    let deadline = Instant::now() + TIMEOUT;
    let answers = stream::iter(pull_requests).map(async |pull_request| {
        let deadline =
            if pull_request.ask.is_listing() { deadline } else { deadline.min(Instant::now() + TIMEOUT_WITH_ONE_CALL) };
        let answer = match timeout_at(deadline, fetcher.fetch(&pull_request)).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err("it did not answer in time".to_owned()),
        };
        (pull_request, answer)
    });
    let mut answers = answers.buffer_unordered(AT_ONCE);
    while let Some((pull_request, answer)) = answers.next().await {
        match answer {
            Ok(answer) => found.extend(cache.send(Compare(pull_request, answer)).await?),
            Err(why) => {
                found.push(Difference::new(&pull_request, format_args!("the server could not be asked: {why}")));
                if !pull_request.ask.is_listing() {
                    break;
                }
            }
        }
    }
    if found.len() > MOST_SHOWN {
        let more = found.drain(MOST_SHOWN..).count();
        found.push(Difference::new("cache", format_args!("and {more} more")));
    }
    Ok(found)
}
