//! The actor that keeps routers' metering tables as the labels want them, and reads their counters into the ledger.
//!
//! One actor serves all namespaces, so that a round of readings is one write of the ledger. A namespace that fails is
//! named, and tried again at the next round.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use anyhow::Result;
use isospin_supervision::{Call, Child, Life};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval_at, sleep_until},
};

use super::{
    ledger::{self, LedgerOwner},
    meter::Meter,
    namespaces,
    pull::Wanted,
};
use crate::{
    host::netns::NameChanges,
    msgs::{
        actors::metering::{ListCounters, Measure},
        metering::Label,
    },
    plan::metering::{
        ledger::{CounterNames, Measurement, Subject},
        matches,
        table::Listing,
    },
    settings::{MeteringDriver, Settings},
};

/// A namespace's name appears a moment before the namespace does, so it is looked at again after this long.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(500);
/// For one step in one namespace.
const STUCK_AFTER: Duration = Duration::from_secs(120);

pub(crate) fn child(settings: Arc<Settings>, ledger: Addr<LedgerOwner>, wanted: watch::Receiver<Wanted>) -> Child {
    Child::task("counters", move |life| {
        let counters = Counters {
            settings: settings.clone(),
            ledger: ledger.clone(),
            routers: None,
            meters: BTreeMap::new(),
            failures: BTreeMap::new(),
        };
        counters.run(life, wanted.clone())
    })
}

struct Counters {
    settings: Arc<Settings>,
    ledger: Addr<LedgerOwner>,
    routers: Wanted,
    /// By namespace, as are the failures.
    meters: BTreeMap<String, Meter>,
    failures: BTreeMap<String, String>,
}

/// A namespace's table, and the counters that its labels are to use.
struct Reading {
    namespace: String,
    found: Listing,
    names: CounterNames,
}

impl Counters {
    async fn run(mut self, life: Life, mut wanted: watch::Receiver<Wanted>) -> Result<()> {
        let name_changes = NameChanges::all().await?;
        let period = self.settings.metering.measure_interval;
        let mut rounds = interval_at(Instant::now() + period, period);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut unsettled, mut second_look) = (BTreeSet::new(), Instant::now());
        let mut due = self.all_namespaces().await;
        loop {
            let routers = wanted.borrow_and_update().clone();
            due.extend(self.follow(routers).await?);
            self.pass(due, &life).await;
            self.show(&life);
            due = tokio::select! {
                changed = wanted.changed() => changed.map(|()| BTreeSet::new())?,
                _ = rounds.tick() => self.all_namespaces().await,
                names = name_changes.next() => {
                    let (names, mut known) = (names?, self.all_namespaces().await);
                    known.retain(|namespace| names.iter().any(|name| name == namespace || name.is_empty()));
                    unsettled.extend(known.iter().cloned());
                    second_look = Instant::now() + SECOND_LOOK_AFTER;
                    known
                }
                () = sleep_until(second_look), if !unsettled.is_empty() => std::mem::take(&mut unsettled),
            };
        }
    }

    /// Those that have counters, or should have them if they exist.
    async fn all_namespaces(&self) -> BTreeSet<String> {
        let wanted = self.routers.iter().flat_map(|routers| routers.keys()).flat_map(|&id| namespaces::of(id));
        let others = self.meters.keys().chain(self.failures.keys()).cloned();
        self.ledger.call(ListCounters).await.into_keys().chain(wanted).chain(others).collect()
    }

    /// Takes the server's latest answer, and says which namespaces that concerns.
    async fn follow(&mut self, routers: Wanted) -> Result<BTreeSet<String>> {
        let Some(new) = routers else { return Ok(BTreeSet::new()) };
        // At the first answer, any namespace may have a table that is left over.
        let Some(old) = self.routers.replace(new.clone()) else { return namespaces::on_host().await };
        let changed = old.keys().chain(new.keys()).filter(|&id| old.get(id) != new.get(id));
        Ok(changed.flat_map(|&id| namespaces::of(id)).collect())
    }

    /// The labels that a namespace is to have, and what they count. `None` while that is not known, and then its rules
    /// stay as they are.
    fn wanted(&self, namespace: &str) -> Option<(Vec<Label>, Vec<Subject>)> {
        match self.routers.as_ref()?.get(&namespaces::router_of(namespace)?) {
            Some(Ok(router)) if self.settings.metering.driver != MeteringDriver::Noop => {
                Some((router.labels.clone(), router.labels.iter().map(|label| Subject::new(router, label)).collect()))
            }
            Some(Err(_)) => None,
            _ => Some((Vec::new(), Vec::new())),
        }
    }

    /// The ledger is saved between the steps, so that it knows each counter from before its first packet to after its last.
    async fn pass(&mut self, due: BTreeSet<String>, life: &Life) {
        let mut readings = Vec::new();
        for namespace in due {
            let _busy = life.busy(format_args!("reading the counters of {namespace}"), STUCK_AFTER);
            let has_failed = self.failures.remove(&namespace).is_some();
            let outcome = self.measure(&namespace).await;
            // A meter may be all that holds a removed namespace's last counts, so it gets a second try.
            if has_failed && outcome.is_err() {
                self.meters.remove(&namespace);
            }
            readings.extend(self.unless_failed(namespace, outcome));
        }
        ledger::save(&self.ledger, life).await;

        let mut with_spares = Vec::new();
        for reading in readings {
            let _busy = life.busy(format_args!("writing the rules of {}", reading.namespace), STUCK_AFTER);
            let (namespace, outcome) = (reading.namespace.clone(), self.apply(reading).await);
            with_spares.extend(self.unless_failed(namespace, outcome));
        }
        ledger::save(&self.ledger, life).await;

        for Reading { namespace, found, names } in with_spares {
            let _busy = life.busy(format_args!("deleting counters of {namespace}"), STUCK_AFTER);
            let outcome = self.meters[&namespace].prune(&names, &found).await;
            self.unless_failed(namespace, outcome.map(Some));
        }
    }

    async fn measure(&mut self, namespace: &str) -> Result<Option<Reading>> {
        if let Some(old) = self.meters.get(namespace)
            && old.is_removed().await?
        {
            let last = old.read().await?;
            self.record(namespace, &last, Vec::new()).await;
            self.meters.remove(namespace);
        }
        if !self.meters.contains_key(namespace) {
            self.meters.extend(Meter::open(namespace).await?.map(|meter| (namespace.to_owned(), meter)));
        }
        let Some(meter) = self.meters.get(namespace) else {
            self.record(namespace, &Listing::default(), Vec::new()).await;
            return Ok(None);
        };
        let found = meter.read().await?;
        let subjects = self.wanted(namespace).map(|(_, subjects)| subjects).unwrap_or_default();
        let names = self.record(namespace, &found, subjects).await;
        if !found.exists && names.is_empty() {
            self.meters.remove(namespace);
            return Ok(None);
        }
        Ok(Some(Reading { namespace: namespace.to_owned(), found, names }))
    }

    /// Answers with the last reading of the counters that can now be deleted, if there are any.
    async fn apply(&mut self, Reading { namespace, found, names }: Reading) -> Result<Option<Reading>> {
        let (Some((labels, _)), Some(meter)) = (self.wanted(&namespace), self.meters.get_mut(&namespace)) else {
            return Ok(None);
        };
        let found = meter.apply(&labels, &names, found).await?;
        if !names.is_empty() && found.spare_counters(&names).is_empty() {
            return Ok(None);
        }
        self.record(&namespace, &found, Vec::new()).await;
        Ok(Some(Reading { namespace, found, names }))
    }

    async fn record(&self, namespace: &str, found: &Listing, wanted: Vec<Subject>) -> CounterNames {
        let measurement = Measurement { namespace: namespace.to_owned(), readings: found.counters.clone(), wanted };
        self.ledger.call(Measure(measurement)).await
    }

    fn unless_failed<T>(&mut self, namespace: String, outcome: Result<Option<T>>) -> Option<T> {
        outcome.unwrap_or_else(|error| {
            self.failures.insert(namespace, format!("{error:#}"));
            None
        })
    }

    fn show(&self, life: &Life) {
        match self.settings.metering.driver {
            MeteringDriver::Iptables => life.note(format_args!("{} namespaces", self.meters.len())),
            MeteringDriver::Noop => life.note("the driver is noop, so nothing is counted"),
        }
        let mut troubles = Vec::from_iter(self.failures.iter().map(|(name, why)| format!("namespace {name}: {why}")));
        for (id, router) in self.routers.iter().flat_map(|routers| routers.iter()) {
            let problems = router.as_ref().map_or_else(|why| vec![why.clone()], |it| matches::left_out(&it.labels));
            troubles.extend(problems.iter().map(|problem| format!("router {id}: {problem}")));
        }
        match troubles.split_first() {
            None => life.ready(),
            Some((first, [])) => life.waiting_for_item(first),
            Some((first, others)) => life.waiting_for_item(format_args!("{first}; and {} more", others.len())),
        }
    }
}
