//! The metering agent's answers to `isospin explain`, `verify` and `trace`.

use std::collections::BTreeMap;

use actix::Addr;
use anyhow::{Context, Result, anyhow};
use isospin_model::PortId;
use isospin_supervision::Call;
use tokio::{sync::watch, time::timeout};

use super::{
    ledger::LedgerOwner,
    namespaces,
    pull::{Puller, Wanted},
};
use crate::{
    actors::namespace::pull::VERIFY_WITHIN,
    host::{counters, netfilter, netns::Netns},
    msgs::{
        actors::metering::ListCounters,
        inspect::{Difference, Step},
        metering::{Label, MeteredRouter},
        objects::Direction,
        trace::{self, Crossing},
    },
    plan::metering::{
        ledger::CounterNames,
        matches,
        table::{self, Listing},
    },
    settings::MeteringDriver,
};

pub(crate) struct Inspector {
    pub puller: Puller,
    pub wanted: watch::Receiver<Wanted>,
    pub ledger: Addr<LedgerOwner>,
}

impl Inspector {
    /// A step for the router whose gateway the port is.
    pub(crate) async fn explain(&self, port: PortId) -> Result<Vec<Step>> {
        let routers = self.wanted.borrow().clone().unwrap_or_default();
        let Some(router) = routers.values().flatten().find(|router| router.gw_port_id == Some(port)) else {
            return Ok(Vec::new());
        };
        let labels = Vec::from_iter(router.labels.iter().map(|label| label.id.to_string())).join(", ");
        Ok(vec![match self.problems(router, &self.ledger.call(ListCounters).await).await?.first() {
            None => Step::done("metered", None, format_args!("router {} has the labels {labels}", router.id)),
            Some(problem) => Step::awaited("metered", format_args!("router {}: {problem}", router.id)),
        }])
    }

    pub(crate) async fn verify(&self) -> Result<Vec<Difference>> {
        let known = self.wanted.borrow().clone().context("the server has not yet said which labels this host has")?;
        let mut differences = Vec::new();
        let pulled = timeout(VERIFY_WITHIN, self.puller.pull()).await;
        let pulled = pulled.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")));
        if let Err(why) = &pulled {
            differences.push(Difference::new("server", format_args!("it could not be asked: {why:#}")));
        }
        let (routers, counters) = (pulled.as_ref().unwrap_or(&known), self.ledger.call(ListCounters).await);
        for (id, router) in routers {
            let problems = match router {
                Ok(router) => self.problems(router, &counters).await?,
                Err(why) => vec![why.clone()],
            };
            differences.extend(problems.iter().map(|problem| Difference::new(format_args!("router {id}"), problem)));
        }
        for name in namespaces::on_host().await? {
            if namespaces::router_of(&name).is_some_and(|router| !routers.contains_key(&router))
                && let Some(netns) = Netns::open(&name).await?
                && counters::list(&netns).await?.exists
            {
                differences.push(Difference::new(format_args!("namespace {name}"), "it has counters, but no label"));
            }
        }
        Ok(differences)
    }

    pub(crate) fn trace(&self, crossing: &Crossing) -> Vec<trace::Step> {
        let routers = self.wanted.borrow().clone().unwrap_or_default();
        let Some(Ok(router)) = routers.get(&crossing.router).filter(|_| self.counts()) else { return Vec::new() };
        let Crossing { arrived_as: old, leaves_as: new, .. } = crossing;
        // A distributed router's floating IP leaves by a port of the host's, and only there is just the source translated.
        let by_floating_ip = router.distributed && old.source != new.source && old.destination == new.destination;
        let direction = match crossing.from_outside {
            true => Direction::Ingress,
            false if router.gw_port_id == Some(crossing.exit) || by_floating_ip => Direction::Egress,
            false => return Vec::new(),
        };
        let labels =
            router.labels.iter().filter(|label| matches::counts(label, direction, old.source, new.destination));
        labels.map(|label| trace::Step::Metered { label: label.id, name: label.name.clone() }).collect()
    }

    fn counts(&self) -> bool {
        self.puller.settings.metering.driver != MeteringDriver::Noop
    }

    async fn problems(&self, router: &MeteredRouter, counters: &BTreeMap<String, CounterNames>) -> Result<Vec<String>> {
        if !self.counts() {
            return Ok(vec!["it has labels, but [DEFAULT] driver is noop, which counts nothing".to_owned()]);
        }
        let (mut problems, mut has_namespace) = (matches::left_out(&router.labels), false);
        for name in namespaces::of(router.id) {
            let Some(netns) = Netns::open(&name).await? else { continue };
            has_namespace = true;
            let problem = examine(&netns, &router.labels, counters.get(&name).cloned().unwrap_or_default()).await;
            let problem = problem.unwrap_or_else(|error| Some(format!("the rules cannot be compared: {error:#}")));
            problems.extend(problem.map(|problem| format!("in {name}, {problem}")));
        }
        if !has_namespace && router.gw_port_id.is_some() {
            problems.push("it has no namespace on this host to count in".to_owned());
        }
        Ok(problems)
    }
}

/// How the namespace's table differs from what the labels want. `nft` rewords rules, so they are tried out elsewhere.
async fn examine(netns: &Netns, labels: &[Label], mut names: CounterNames) -> Result<Option<String>> {
    let found = counters::list(netns).await?;
    names.retain(|id, name| labels.iter().any(|label| label.id == *id) && found.counters.contains_key(name));
    if let Some(label) = labels.iter().find(|label| !names.contains_key(&label.id)) {
        return Ok(Some(format!("label {} has no counter", label.id)));
    }
    if let Some(name) = found.spare_counters(&names).first() {
        return Ok(Some(format!("no label uses the counter {name}")));
    }
    let scratch = Netns::nameless().await?;
    netfilter::install(&scratch, &table::script(labels, &names, &Listing::default())).await?;
    let is_same = counters::list(&scratch).await?.chains == found.chains;
    Ok((!is_same).then(|| "the metering rules are not the wanted ones".to_owned()))
}
