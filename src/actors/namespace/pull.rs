//! The actor that asks the server for whatever the DHCP or the L3 agent's cache lacks.

use std::{mem, str::FromStr, time::Duration};

use actix::{Actor, Addr, Context, Handler};
use anyhow::Result;
use futures::future::OptionFuture;
use isospin_supervision::{Backoff, Call, Child, Life};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::{
    actors::rpc::Heartbeat,
    host::files,
    msgs::{
        actors::pulls::{AwaitFullPull, AwaitPull, PullAgain, PullStatus, PullTrouble, Pulled},
        inspect::Difference,
    },
};

pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// Leaves time to look at the host before the control socket gives up on the role's answer.
pub(crate) const VERIFY_WITHIN: Duration = Duration::from_secs(20);

/// How a role asks the server.
pub(crate) trait Puller: Clone + 'static {
    type Cache: Actor<Context = Context<Self::Cache>> + Handler<AwaitPull> + Handler<PullAgain>;

    fn cache(&self) -> &Addr<Self::Cache>;

    /// Asks the cache what to pull, and gives it the answers.
    async fn pull(&self) -> PullStatus;

    /// The server has told of a restore of its database. A pull of everything follows.
    fn database_restored(&self) {}
}

/// Pulls everything whenever the heartbeat says so, and single keys as the cache asks.
pub(crate) fn child(heartbeat: &Heartbeat, puller: impl Puller) -> Child {
    let heartbeat = heartbeat.clone();
    Child::task("pull", move |life| run(life, puller.clone(), heartbeat.clone()))
}

/// Has everything pulled, so that the host is compared with what the server wants now, and says what could not be.
/// `None` if the server has never said what it wants.
pub(crate) async fn for_verify(cache: &impl Call<AwaitFullPull>) -> Option<Vec<Difference>> {
    let failures = timeout(VERIFY_WITHIN, cache.call(AwaitFullPull).await?.wait()).await;
    let failures = failures.unwrap_or_else(|_| vec!["it did not answer in time".to_owned()]);
    Some(failures.iter().map(|why| Difference::new("server", format_args!("it could not be asked: {why}"))).collect())
}

/// Reads each of the server's dictionaries by itself, off the thread that the actors share. One that cannot be read is
/// not taken for absent.
pub(crate) async fn read_each<K, V>(dictionaries: Vec<Value>) -> Result<Pulled<K, V>>
where
    K: FromStr + Ord + Send + 'static,
    V: DeserializeOwned + Send + 'static,
{
    let read = |dictionary: Value| {
        let key = dictionary["id"].as_str()?.parse().ok()?;
        Some((key, V::deserialize(dictionary).map(Some).map_err(|error| format!("it cannot be read: {error}"))))
    };
    files::blocking(move || Ok(dictionaries.into_iter().filter_map(read).collect())).await
}

async fn run(life: Life, puller: impl Puller, heartbeat: Heartbeat) -> Result<()> {
    let (cache, mut pulls, mut restores) = (puller.cache().clone(), heartbeat.pulls(), 0);
    life.wait_until("the server to hear of this agent", &mut pulls, |count| (*count > 0).then_some(())).await;
    // Until then the cache is empty, and the tree would show a host with nothing left to do.
    life.waiting("the server's first answer");
    cache.cast(PullAgain::Everything);
    let (mut retry, mut retries) = (None, 0);
    loop {
        let asked = cache.call(AwaitPull).await;
        tokio::select! {
            () = asked.wait() => {}
            changed = pulls.changed() => {
                changed?;
                cache.cast(PullAgain::Everything);
            }
            Some(()) = OptionFuture::from(retry.as_mut()) => {
                retry = None;
                cache.cast(PullAgain::Failed);
            }
        }
        if mem::replace(&mut restores, heartbeat.restores()) != restores {
            puller.database_restored();
        }
        let PullStatus { wanted, trouble } = puller.pull().await;
        life.note(format_args!("{wanted} wanted"));
        match trouble {
            Some(trouble) => {
                match trouble {
                    PullTrouble::Listing(why) => life.waiting(why),
                    PullTrouble::Item(why) => life.waiting_for_item(why),
                }
                if retry.is_none() {
                    retry = Some(Box::pin(sleep(RETRY.delay(retries))));
                    retries = retries.saturating_add(1);
                }
            }
            None => {
                life.ready();
                (retry, retries) = (None, 0);
            }
        }
    }
}
