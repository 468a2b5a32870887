//! Keeps the cloud's associations of local IPs in memory, where they outlast the broker and Open vSwitch.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use isospin_model::PortId;
use isospin_supervision::{Child, Life, change_of, fault_point, publish};
use tokio::sync::{broadcast, watch};
use uuid::Uuid;

use crate::{
    actors::{
        rpc::Heartbeat,
        switch::bulk_pull::{self, bulk_pull},
    },
    bus::Endpoint,
    msgs::{
        inspect::Difference,
        local_ip::{ASSOCIATION_OBJECT, ASSOCIATION_PUSHES, Association},
        resources::{Event, Push},
    },
};

/// With more pushed associations waiting than this, all are pulled.
const MOST_UNREAD: usize = 1024;

type Associations = BTreeMap<(PortId, Uuid), Association>;

/// `None` until the server has answered.
#[derive(Clone)]
pub(crate) struct KnownAssociations(watch::Receiver<Option<Associations>>);

impl KnownAssociations {
    pub(crate) fn of(&self, port: PortId) -> Option<Vec<Association>> {
        let all = self.0.borrow();
        Some(all.as_ref()?.range((port, Uuid::nil())..=(port, Uuid::max())).map(|(_, &it)| it).collect())
    }

    /// Resolves once the port has others than `before`.
    pub(super) async fn change_for(mut self, port: PortId, before: Option<Vec<Association>>) {
        while self.of(port) == before {
            change_of(Some(&mut self.0)).await;
        }
    }

    /// How those of `ports` differ from the server's.
    pub(crate) async fn differences(&self, heartbeat: &Heartbeat, ports: &[PortId]) -> Vec<Difference> {
        let problem = |problem: String| vec![Difference::new("local IPs", problem)];
        let wanted = match all(heartbeat).await {
            Ok(wanted) => wanted,
            Err(error) => return problem(format!("cannot ask the server for them: {error:#}")),
        };
        let held = self.0.borrow();
        let Some(held) = held.as_ref() else { return problem("the server has not listed them".to_owned()) };
        let here = BTreeSet::from_iter(wanted.keys().chain(held.keys()).filter(|(port, _)| ports.contains(port)));
        let stale = here.into_iter().filter(|key| wanted.get(key) != held.get(key));
        let difference = |(port, id): &(PortId, Uuid)| {
            Difference::new(format!("local IP {id} at port {port}"), "the agent's copy differs from the server's")
        };
        stale.map(difference).collect()
    }
}

#[derive(Clone)]
pub(crate) struct AssociationPuller {
    heartbeat: Heartbeat,
    pushed: broadcast::Sender<(Event, Association)>,
    associations: watch::Sender<Option<Associations>>,
}

impl AssociationPuller {
    pub(crate) fn new(heartbeat: &Heartbeat) -> Self {
        Self {
            heartbeat: heartbeat.clone(),
            pushed: broadcast::Sender::new(MOST_UNREAD),
            associations: watch::Sender::new(None),
        }
    }

    pub(crate) fn known(&self) -> KnownAssociations {
        KnownAssociations(self.associations.subscribe())
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let (pushed, (kind, _)) = (self.pushed.clone(), ASSOCIATION_OBJECT);
        Endpoint::fanouts(kind, [ASSOCIATION_PUSHES]).on_cast(move |push: Push| {
            for association in push.resource_list.iter().filter_map(|primitive| bulk_pull::read(kind, primitive)) {
                _ = pushed.send((push.event_type, association));
            }
        })
    }

    pub(crate) fn child(&self) -> Child {
        let puller = self.clone();
        Child::task("local-ips", move |life| puller.clone().run(life))
    }

    async fn run(self, life: Life) -> Result<()> {
        let mut rounds = self.heartbeat.pulls();
        life.wait_until("the first state report", &mut rounds, |&round| (round > 0).then_some(())).await;
        loop {
            // What is pushed during the pull is applied after it, in order.
            let pushed = self.pushed.subscribe();
            rounds.mark_unchanged();
            let associations = life.wait_for("the server", || all(&self.heartbeat)).await;
            publish(&self.associations, Some(associations));
            tokio::select! {
                biased;
                () = change_of(Some(&mut rounds)) => {}
                () = self.follow(pushed) => {}
            }
        }
    }

    /// Returns when it has missed a push.
    async fn follow(&self, mut pushed: broadcast::Receiver<(Event, Association)>) {
        while let Ok((event, association)) = pushed.recv().await {
            fault_point();
            self.associations.send_modify(|all| {
                let all = all.get_or_insert_default();
                if event == Event::Deleted {
                    all.remove(&key(&association));
                } else {
                    all.insert(key(&association), association);
                }
            });
        }
    }
}

fn key(association: &Association) -> (PortId, Uuid) {
    (association.fixed_port_id, association.local_ip_id)
}

async fn all(heartbeat: &Heartbeat) -> Result<Associations> {
    let pulled = bulk_pull::<Association>(heartbeat, ASSOCIATION_OBJECT, None).await?;
    Ok(pulled.into_iter().map(|association| (key(&association), association)).collect())
}
