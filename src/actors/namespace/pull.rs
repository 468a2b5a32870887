//! The actor that fills a [`ResourceRegistry`] from the server. Only an answer removes anything; silence never does.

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
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::ResourceRegistry;
use crate::{actors::rpc::Heartbeat, host::files, msgs::inspect::Difference};

pub(crate) const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// Leaves time to look at the host before the control socket gives up on the role's answer.
pub(crate) const VERIFY_WITHIN: Duration = Duration::from_secs(20);
/// How many keys that the registry lacks are pulled before those that it has get another turn.
const NEW_KEYS_AT_ONCE: usize = 32;

/// For each key: how it is wanted, that it is not, or why that is unknown.
pub(crate) type Pulled<K, V> = BTreeMap<K, Result<Option<V>, String>>;

/// How a role asks the server.
pub(crate) trait Source: 'static {
    type Key: Copy + Ord + Display + FromStr;
    type Wanted: Clone + PartialEq;

    fn registry(&self) -> &Rc<ResourceRegistry<Self::Key, Self::Wanted>>;

    /// All that is scheduled to this host.
    async fn everything(&self) -> Result<Pulled<Self::Key, Self::Wanted>>;

    /// An entry for each of the keys, but for those that are pulled apart.
    async fn some(&self, keys: &[Self::Key]) -> Pulled<Self::Key, Self::Wanted>;

    /// Whether the role has set the key aside, and fills its place in the registry by itself.
    fn is_pulled_apart(&self, _: Self::Key) -> bool {
        false
    }

    /// The server has told of a restore of its database. A pull of everything follows.
    fn database_restored(&self) {}

    /// The ids in the names of whatever the role, or a stock agent before it, has left on the host.
    async fn on_host(&self) -> Vec<String>;

    /// What is on the host although the registry lacks it.
    async fn strays(&self) -> BTreeSet<Self::Key> {
        let on_host = self.on_host().await.into_iter().filter_map(|id| id.parse().ok());
        on_host.filter(|key| self.registry().get(*key).is_none()).collect()
    }
}

/// Pulls everything whenever the heartbeat says so, and single keys as the registry asks.
pub(crate) fn child<S: Source>(source: &Rc<S>, heartbeat: &Heartbeat) -> Child {
    let (source, heartbeat) = (source.clone(), heartbeat.clone());
    Child::task("pull", move |life| run(life, source.clone(), heartbeat.clone()))
}

/// Has everything pulled, so that the host is compared with what the server wants now, and says what could not be.
pub(crate) async fn for_verify<S: Source>(source: &S) -> Vec<Difference> {
    let (verifier, outcome) = oneshot::channel();
    let registry = source.registry();
    registry.asked.borrow_mut().verifiers.retain(|earlier| !earlier.is_closed());
    registry.asked.borrow_mut().verifiers.push(verifier);
    registry.refresh_all();
    let failures = timeout(VERIFY_WITHIN, outcome).await.ok().and_then(Result::ok);
    let failures = failures.unwrap_or_else(|| vec!["it did not answer in time".to_owned()]);
    failures.iter().map(|why| Difference::new("server", format_args!("it could not be asked: {why}"))).collect()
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

async fn run<S: Source>(life: Life, source: Rc<S>, heartbeat: Heartbeat) -> Result<()> {
    let (registry, mut pulls, mut restores) = (source.registry(), heartbeat.pulls(), 0);
    life.wait_until("the server to hear of this agent", &mut pulls, |count| (*count > 0).then_some(())).await;
    // Until then the registry is empty, and the tree would show a host with nothing left to do.
    life.waiting("the server's first answer");
    registry.refresh_all();
    // `None` stands for the pull of everything.
    let mut failed = BTreeMap::<Option<S::Key>, String>::new();
    let mut retry = None;
    let mut retries = 0;
    loop {
        tokio::select! {
            () = registry.was_asked.notified() => {}
            changed = pulls.changed() => {
                changed?;
                registry.refresh_all();
                continue;
            }
            Some(()) = futures::future::OptionFuture::from(retry.as_mut()) => {
                retry = None;
                failed.keys().for_each(|key| key.map_or_else(|| registry.refresh_all(), |key| registry.refresh(key)));
                continue;
            }
        }
        if mem::replace(&mut restores, heartbeat.restores()) != restores {
            source.database_restored();
        }
        let verifiers = mem::take(&mut registry.asked.borrow_mut().verifiers);
        pull(&*source, &mut failed).await;
        for verifier in verifiers {
            let each = failed.iter().map(|(key, why)| key.map_or_else(|| why.clone(), |key| format!("{key}: {why}")));
            verifier.send(each.collect()).ok();
        }
        life.note(format_args!("{} wanted", registry.wanted().len()));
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
    let registry = source.registry();
    let (everything, keys) = {
        let mut asked = registry.asked.borrow_mut();
        asked.withdrawn.clear();
        let (mut keys, mut new): (Vec<_>, Vec<_>) =
            mem::take(&mut asked.keys).into_iter().partition(|key| registry.get(*key).is_some());
        if !asked.everything && new.len() > NEW_KEYS_AT_ONCE {
            asked.keys.extend(new.drain(NEW_KEYS_AT_ONCE..));
            registry.was_asked.notify_one();
        }
        keys.append(&mut new);
        (mem::take(&mut asked.everything), keys)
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
            registry.asked.borrow_mut().is_complete = true;
            for key in registry.keys().into_iter().chain(strays) {
                pulled.entry(key).or_insert(Ok(None));
            }
            pulled
        }
        None => source.some(&keys).await,
    };

    failed.retain(|key, _| key.is_none_or(|key| !source.is_pulled_apart(key)));
    for (key, outcome) in pulled {
        failed.remove(&Some(key));
        match outcome {
            _ if registry.asked.borrow().withdrawn.contains(&key) || source.is_pulled_apart(key) => {}
            Ok(wanted) => registry.set(key, wanted),
            Err(why) => drop(failed.insert(Some(key), why)),
        }
    }
}
