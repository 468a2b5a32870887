//! Asks the server for this host's routers and their labels.

use std::{collections::BTreeMap, future::pending, rc::Rc, sync::Arc};

use anyhow::Result;
use isospin_model::RouterId;
use isospin_supervision::{Child, Life, publish};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::namespaces;
use crate::{
    actors::{namespace::pull::read_each, rpc::Heartbeat},
    bus::Endpoint,
    msgs::{
        Method, Target,
        agent::AgentUpdated,
        l3::RouterDeleted,
        metering::{
            AddMeteringLabel, AddMeteringLabelRule, GetSyncDataMetering, MeteredRouter, MeteredRoutersUpdated,
            RemoveMeteringLabel, RemoveMeteringLabelRule, UpdateMeteringLabelRules,
        },
        topics,
    },
    settings::Settings,
};

/// Each router that has labels, or why it cannot be read.
pub(super) type Routers = BTreeMap<RouterId, Result<MeteredRouter, String>>;

/// `None` until the server has answered.
pub(crate) type Wanted = Option<Rc<Routers>>;

/// Every cast makes the agent pull, so that no order of casts and pulls leaves it with stale labels.
pub(crate) fn endpoint(stale: &Rc<Notify>) -> Endpoint {
    fn on<M: Method<Reply = ()>>(endpoint: Endpoint, stale: Rc<Notify>) -> Endpoint {
        endpoint.on_cast(move |_: M| stale.notify_one())
    }
    let casts = [
        on::<MeteredRoutersUpdated>,
        on::<AddMeteringLabel>,
        on::<RemoveMeteringLabel>,
        on::<UpdateMeteringLabelRules>,
        on::<AddMeteringLabelRule>,
        on::<RemoveMeteringLabelRule>,
        on::<RouterDeleted>,
        on::<AgentUpdated>,
    ];
    casts.iter().fold(Endpoint::new(topics::METERING_AGENT), |endpoint, add| add(endpoint, stale.clone()))
}

#[derive(Clone)]
pub(crate) struct Puller {
    pub settings: Arc<Settings>,
    pub heartbeat: Heartbeat,
}

impl Puller {
    pub(crate) fn child(&self, stale: Rc<Notify>, wanted: watch::Sender<Wanted>) -> Child {
        let puller = self.clone();
        Child::task("pull", move |life| puller.clone().run(life, stale.clone(), wanted.clone()))
    }

    async fn run(self, life: Life, stale: Rc<Notify>, wanted: watch::Sender<Wanted>) -> Result<()> {
        let mut pulls = self.heartbeat.pulls();
        life.wait_until("the server to hear of this agent", &mut pulls, |count| (*count > 0).then_some(())).await;
        life.waiting("the server's first answer");
        loop {
            let routers = life.wait_for("the server", || self.pull()).await;
            life.note(format_args!("{} wanted", routers.len()));
            publish(&wanted, Some(Rc::new(routers)));
            // A stock server says nothing of new routers, and nothing at all to a distributed router's other hosts.
            let poll = async {
                match self.heartbeat.server_is_isospin() {
                    true => pending().await,
                    false => sleep(self.settings.metering.measure_interval).await,
                }
            };
            tokio::select! {
                () = stale.notified() => {}
                () = poll => {}
                changed = pulls.changed() => changed?,
            }
        }
    }

    pub(super) async fn pull(&self) -> Result<Routers> {
        // A stock server lists a distributed router only for its gateway's host, but its floating IPs may be here.
        let asks_for_all = !self.heartbeat.server_is_isospin() && namespaces::has_fip_namespace().await?;
        let call = GetSyncDataMetering { host: (!asks_for_all).then(|| self.settings.common.host.clone()) };
        let answer = self.heartbeat.bus().call(&Target::any(topics::METERING_PLUGIN), &call).await?;
        let mut routers = read_each::<RouterId, MeteredRouter>(answer.unwrap_or_default()).await?;
        if asks_for_all {
            let here = namespaces::on_host().await?;
            routers.retain(|&router, _| namespaces::of(router).iter().any(|name| here.contains(name)));
        }
        Ok(routers.into_iter().filter_map(|(id, router)| Some((id, router.transpose()?))).collect())
    }
}
