//! The `qos` extension: each port's meters and marks, and an actor for the queues that ports share.

use std::{collections::BTreeMap, convert::Infallible, rc::Rc};

use actix::{Actor, Addr, AsyncContext, Context};
use anyhow::Result;
use futures::future::LocalBoxFuture;
use isospin_model::PortId;
use isospin_ovs::{Ovsdb, Replica, Transaction};
use isospin_supervision::{Call, Child, Life, Mailbox, change_of, handlers};
use tokio::sync::watch;

use super::extension::{Extension, Plan, Wired};
use crate::{
    actors::{
        cache::ResourceCache,
        switch::{
            bridge::Bridge,
            bridges, rows,
            session::{self, Session, Sessions},
            takeover::{self, Takeover},
        },
    },
    msgs::actors::{
        bridge::Condition,
        cache::ReadQosPolicy,
        extensions::{ReadGuarantees, SetGuarantee},
    },
    plan::{
        qos::{
            self,
            queues::{self, Guarantee},
        },
        wiring,
    },
};

pub(crate) struct Qos {
    pub cache: Addr<ResourceCache>,
    pub queues: Addr<QosQueues>,
}

impl Extension for Qos {
    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        let &Wired { known, network, ofport, .. } = wired;
        Box::pin(async move {
            let mut policy = None;
            if let Some(id) = qos::policy_of(&known.port, known.qos_policy) {
                let found = plan.read(self.cache.call(ReadQosPolicy(id)).await);
                policy = plan.rely_on(found, || format!("the server to describe QoS policy {id}"));
            }
            let rules = policy.as_ref().map_or(&[][..], |policy| &policy.rules);
            // Tunnels leave by whatever route the host has, where we keep no queues.
            let kbps = qos::guarantee(rules).filter(|_| network.segment.physical_network().is_some());
            if kbps != qos::guarantee(rules) {
                plan.remarks.push("its minimum bandwidth is not kept, for its network is not flat or VLAN".to_owned());
            }
            let (queues, guarantee) = (self.queues.clone(), kbps.map(|kbps| Guarantee { ofport, kbps }));
            let port = known.port.id;
            plan.send_with_flows(move || queues.cast(SetGuarantee(port, guarantee)));
            let wanted = qos::port(ofport, rules, kbps.is_some());
            let allowances = (plan.filtered && qos::limits_ingress(&wanted.meters)).then(|| qos::allowances(ofport));
            for set in [wanted].into_iter().chain(allowances) {
                plan.wanted.flows.extend(set.flows);
                plan.wanted.meters.extend(set.meters);
            }
        })
    }

    fn release(&self, port: PortId) {
        self.queues.cast(SetGuarantee(port, None));
    }
}

pub(crate) struct QosQueuesLinks {
    /// The bridges of `bridge_mappings`.
    pub uplink_bridges: Vec<String>,
    pub takeover: Addr<Takeover>,
    pub integration: Addr<Bridge>,
}

/// Keeps a queue on the uplinks for each port with a minimum bandwidth.
pub(crate) struct QosQueues {
    guarantees: BTreeMap<PortId, Guarantee>,
    revised: watch::Sender<()>,
    links: Rc<QosQueuesLinks>,
    session: Rc<Session>,
    life: Life,
}

handlers!(QosQueues { SetGuarantee => set_guarantee, ReadGuarantees => read_guarantees });

impl Actor for QosQueues {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (links, ovsdb, life) = (self.links.clone(), self.session.ovsdb.clone(), self.life.clone());
        let keep = keep_queues(links, ovsdb, life, context.address(), self.revised.subscribe());
        self.session.spawn(context, &self.life, keep);
    }
}

impl QosQueues {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: QosQueuesLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("qos", mailbox, move |session, life| Self {
            guarantees: BTreeMap::new(),
            revised: watch::Sender::default(),
            links: links.clone(),
            session,
            life,
        })
    }

    fn set_guarantee(&mut self, SetGuarantee(port, wanted): SetGuarantee) {
        let before = match wanted {
            Some(wanted) => self.guarantees.insert(port, wanted),
            None => self.guarantees.remove(&port),
        };
        if before != wanted {
            self.revised.send_replace(());
        }
    }

    fn read_guarantees(&mut self, _: ReadGuarantees) -> BTreeMap<PortId, Guarantee> {
        self.guarantees.clone()
    }
}

async fn keep_queues(
    links: Rc<QosQueuesLinks>,
    ovsdb: Ovsdb,
    life: Life,
    myself: Addr<QosQueues>,
    mut revised: watch::Receiver<()>,
) -> Result<Infallible> {
    takeover::wait_visibly(&links.takeover, &myself, &life, "the limits and queues that it found stay in force").await;
    bridges::wait_for(&links.integration, Condition::Committed).await?;
    let stock_limits = |replica: &Replica, change: &mut Transaction| {
        for interface in replica.interfaces.iter().filter(|interface| wiring::port_id(interface).is_some()) {
            queues::remove_stock_limits(replica, interface, change);
        }
    };
    let remove = async || Ok(ovsdb.commit(rows::plan(&ovsdb, stock_limits)).await?);
    session::until_accepted(&life, "remove the stock agent's limits", remove).await?;

    let (bridges, mut changes) = (&links.uplink_bridges, ovsdb.subscribe());
    loop {
        let reconcile = async || {
            revised.mark_unchanged();
            let guarantees = myself.call(ReadGuarantees).await;
            ovsdb.commit(ovsdb.read(|replica| queues::reconcile(replica, bridges, &guarantees))).await?;
            life.note(format_args!("{} ports with a minimum bandwidth", guarantees.len()));
            Ok(())
        };
        session::until_accepted(&life, "change the uplinks' queues", reconcile).await?;
        let uplinks_changed = async {
            loop {
                let changed = changes.next().await?;
                if ovsdb.read(|replica| queues::concerns_uplinks(replica, bridges, &changed)) {
                    return anyhow::Ok(());
                }
            }
        };
        tokio::select! {
            biased;
            () = change_of(Some(&mut revised)) => {}
            outcome = uplinks_changed => outcome?,
        }
    }
}
