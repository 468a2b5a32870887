//! The actor that fills a [`Roster`] from the server. Only an answer removes anything; silence never does.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    mem,
    rc::Rc,
    str::FromStr,
    time::Duration,
};

use anyhow::Result;
use isospin_supervision::{Backoff, Child, Life};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use super::Roster;
use crate::host::files;

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// For each key: how it is wanted, that it is not, or why that is unknown.
pub(crate) type Pulled<K, V> = BTreeMap<K, Result<Option<V>, String>>;

/// How a role asks the server.
pub(crate) trait Source: 'static {
    type Key: Copy + Ord + Display + FromStr;
    type Wanted: Clone + PartialEq;

    fn roster(&self) -> &Rc<Roster<Self::Key, Self::Wanted>>;

    /// All that is scheduled to this host.
    async fn everything(&self) -> Result<Pulled<Self::Key, Self::Wanted>>;

    /// An entry for each of the keys.
    async fn some(&self, keys: &[Self::Key]) -> Pulled<Self::Key, Self::Wanted>;

    /// The ids in the names of whatever the role, or a stock agent before it, has left on the host.
    async fn on_host(&self) -> Vec<String>;

    /// What is on the host although the roster lacks it.
    async fn strays(&self) -> BTreeSet<Self::Key> {
        let on_host = self.on_host().await.into_iter().filter_map(|id| id.parse().ok());
        on_host.filter(|key| self.roster().get(*key).is_none()).collect()
    }
}

/// Pulls everything whenever `pulls` ticks, and single keys as the roster asks.
pub(crate) fn child<S: Source>(source: &Rc<S>, pulls: watch::Receiver<u64>) -> Child {
    let source = source.clone();
    Child::task("pull", move |life| run(life, source.clone(), pulls.clone()))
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

async fn run<S: Source>(life: Life, source: Rc<S>, mut pulls: watch::Receiver<u64>) -> Result<()> {
    let roster = source.roster();
    life.wait_until("the server to hear of this agent", &mut pulls, |count| (*count > 0).then_some(())).await;
    roster.refresh_all();
    // `None` stands for the pull of everything.
    let mut failed = BTreeMap::<Option<S::Key>, String>::new();
    let mut retry = None;
    let mut retries = 0;
    loop {
        tokio::select! {
            () = roster.was_asked.notified() => {}
            changed = pulls.changed() => {
                changed?;
                roster.refresh_all();
                continue;
            }
            Some(()) = futures::future::OptionFuture::from(retry.as_mut()) => {
                retry = None;
                failed.keys().for_each(|key| key.map_or_else(|| roster.refresh_all(), |key| roster.refresh(key)));
                continue;
            }
        }
        pull(&*source, &mut failed).await;
        life.note(format_args!("{} wanted", roster.wanted().len()));
        match failed.first_key_value() {
            Some((None, why)) => life.waiting(format_args!("the server: {why}")),
            Some((Some(key), why)) => life.waiting(format_args!("{key}: {why}")),
            None => {
                life.ready();
                (retry, retries) = (None, 0);
            }
        }
        if !failed.is_empty() && retry.is_none() {
            retry = Some(Box::pin(sleep(RETRY.delay(retries))));
            retries = retries.saturating_add(1);
        }
    }
}

async fn pull<S: Source>(source: &S, failed: &mut BTreeMap<Option<S::Key>, String>) {
    let roster = source.roster();
    let (everything, keys) = {
        let mut asked = roster.asked.borrow_mut();
        asked.withdrawn.clear();
        (mem::take(&mut asked.everything), Vec::from_iter(mem::take(&mut asked.keys)))
    };
    let (mut complete, mut strays) = (None, BTreeSet::new());
    if everything {
        // Nothing may be awaited between the answer and its use, or news of that moment would be lost.
        strays = source.strays().await;
        complete = source.everything().await.map_err(|error| failed.insert(None, format!("{error:#}"))).ok();
    }
    let pulled = match complete {
        Some(mut pulled) => {
            failed.clear();
            roster.asked.borrow_mut().is_complete = true;
            for key in roster.keys().into_iter().chain(strays) {
                pulled.entry(key).or_insert(Ok(None));
            }
            pulled
        }
        None => source.some(&keys).await,
    };

    for (key, outcome) in pulled {
        failed.remove(&Some(key));
        match outcome {
            _ if roster.asked.borrow().withdrawn.contains(&key) => {}
            Ok(wanted) => roster.set(key, wanted),
            Err(why) => drop(failed.insert(Some(key), why)),
        }
    }
}
