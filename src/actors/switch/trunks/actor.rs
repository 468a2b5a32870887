//! One trunk's bridge: which of its ports have an actor, and the removal of what it should not have.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
    time::Duration,
};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_model::{PortId, TrunkId};
use isospin_ovs::{Changed, Replica, Transaction};
use isospin_supervision::{
    Child, Group, Lease, Life, Mailbox, MemberFactory, Members, change_of, fault_point, handlers, until_changed,
};
use tokio::{
    sync::{broadcast, watch},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::sync::{Syncer, Wanted};
use crate::{
    actors::{
        cache::ResourceCache,
        rpc::Heartbeat,
        switch::{
            machine::Machine,
            rows,
            session::{Session, Sessions},
        },
    },
    msgs::actors::trunks::AttachTrunkPort,
    plan::trunk::{Patch, TrunkBridge},
};

/// os-vif makes the bridge a moment before it plugs the guest in, and does not always delete it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct TrunkLinks {
    pub bridge: Rc<TrunkBridge>,
    pub machine: Rc<dyn Machine>,
    pub cache: Addr<ResourceCache>,
    pub heartbeat: Heartbeat,
    pub pushes: broadcast::Sender<TrunkId>,
    pub group: Group<PortId>,
    pub port: MemberFactory<PortId, Patch>,
}

/// Until the server has answered it keeps the patches that it finds, so a restart costs no packet.
#[derive(Clone)]
pub(crate) struct Trunk {
    /// A patch's rows are deleted only after its member has been removed.
    ports: Rc<RefCell<Members<PortId, Patch>>>,
    links: Rc<TrunkLinks>,
    session: Rc<Session>,
    life: Life,
}

handlers!(Trunk { AttachTrunkPort => attach });

impl Actor for Trunk {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.session.spawn(context, &self.life, self.clone().run());
    }
}

impl Trunk {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: TrunkLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("trunk", mailbox, move |session, life| {
            let ports = Rc::new(RefCell::new(Members::new(&links.group, &links.port)));
            Self { ports, links: links.clone(), session, life }
        })
    }

    fn attach(&mut self, AttachTrunkPort(id): AttachTrunkPort) -> Lease<Patch> {
        self.ports.borrow().lease(&id)
    }

    async fn run(self) -> Result<Infallible> {
        let (ovsdb, bridge) = (&self.session.ovsdb, &self.links.bridge);
        let parent_in = |replica: &Replica| bridge.guest(replica).map(|(_, parent)| parent);
        loop {
            let parent = ovsdb.read(parent_in);
            let work = async {
                match parent {
                    Some(parent) => self.serve(parent).await,
                    None => self.await_guest().await,
                }
            };
            tokio::select! {
                biased;
                changed = ovsdb.until(|replica| parent_in(replica) != parent) => changed?,
                Err(error) = work => return Err(error),
            }
        }
    }

    async fn await_guest(&self) -> Result<Infallible> {
        self.life.waiting_for_item("a guest's interface on the bridge");
        self.remove_unwanted(&Wanted::default()).await?;
        loop {
            sleep(ABANDONED_AFTER).await;
            self.delete_bridge().await?;
        }
    }

    async fn serve(&self, parent: Patch) -> Result<Infallible> {
        let (TrunkLinks { bridge, cache, heartbeat, pushes, .. }, ovsdb) = (&*self.links, &self.session.ovsdb);
        let found = ovsdb.read(|replica| bridge.patches(replica));
        let was_wired = found.contains_key(&parent.port);
        let wanted = &watch::Sender::new(Wanted { patches: found, ..Wanted::default() });
        let syncer = Syncer { bridge, parent, ovsdb, cache, heartbeat, pushes, wanted, life: &self.life };
        tokio::select! {
            biased;
            ended = self.keep_rows(wanted.subscribe()) => ended,
            ended = self.raise_taps(was_wired) => ended,
            ended = self.leave_after_migration(wanted.subscribe()) => ended,
            never = syncer.run() => match never {},
        }
    }

    async fn keep_rows(&self, mut wanted: watch::Receiver<Wanted>) -> Result<Infallible> {
        let (ovsdb, bridge) = (&self.session.ovsdb, &self.links.bridge);
        let (mut changes, mut disturbed) = (ovsdb.subscribe(), Vec::new());
        loop {
            let now = wanted.borrow_and_update().clone();
            // A VLAN's last port goes before its next comes, or the bridge would join their networks.
            self.remove_unwanted(&now).await?;
            fault_point();
            let mut owners = BTreeMap::new();
            for (&id, patch) in &now.patches {
                if self.ports.borrow().get(&id) != Some(*patch) || disturbed.binary_search(&id).is_ok() {
                    self.ports.borrow_mut().assign(id, *patch);
                }
                owners.extend(patch.ends().map(|name| (name, id)));
            }
            self.life.note(format_args!("{} subports", now.patches.values().filter(|it| it.vlan.is_some()).count()));
            let record = rows::plan(ovsdb, |replica, change| {
                if let Some((trunk, (guest, _))) = now.trunk.zip(bridge.guest(replica)) {
                    bridge.record(guest, trunk, &now.patches, change);
                }
            });
            ovsdb.commit(record).await?;

            disturbed = loop {
                let Changed { bridges, ports, interfaces } = tokio::select! {
                    biased;
                    () = change_of(Some(&mut wanted)) => break Vec::new(),
                    changed = changes.next() => changed?,
                };
                let own = Vec::from_iter(ports.union(&interfaces).filter_map(|name| owners.get(name).copied()));
                if !own.is_empty() || bridges.contains(&bridge.name) {
                    break own;
                }
            };
            disturbed.sort_unstable();
        }
    }

    async fn remove_unwanted(&self, wanted: &Wanted) -> Result<()> {
        let mut kept = wanted.patches.clone();
        {
            let mut ports = self.ports.borrow_mut();
            for id in self.links.group.keys() {
                // A port that has come back in another VLAN is made anew.
                let has_moved = ports.get(&id).is_some_and(|old| kept.get(&id).is_some_and(|new| new.vlan != old.vlan));
                if has_moved || !kept.contains_key(&id) {
                    kept.remove(&id);
                    ports.remove(&id);
                }
            }
        }
        let names = BTreeSet::from_iter(kept.values().flat_map(Patch::ends));
        let remove = |replica: &Replica, change: &mut Transaction| {
            self.links.bridge.remove_others(replica, |name| names.contains(name), change);
        };
        Ok(self.session.ovsdb.commit(rows::plan(&self.session.ovsdb, remove)).await?)
    }

    /// The name and index of the guest's device, if it exists.
    fn device(&self, replica: &Replica) -> Option<(String, Option<i64>)> {
        let (guest, _) = self.links.bridge.guest(replica)?;
        (guest.number().is_some() && !rows::has_vanished(guest)).then(|| (guest.name.clone(), guest.ifindex))
    }

    /// A tap that was wired before is left as it is, since an operator may have set it down.
    async fn raise_taps(&self, was_wired: bool) -> Result<Infallible> {
        let ovsdb = &self.session.ovsdb;
        let mut seen = ovsdb.read(|replica| self.device(replica)).filter(|_| was_wired);
        loop {
            ovsdb.until(|replica| self.device(replica) != seen).await?;
            seen = ovsdb.read(|replica| self.device(replica));
            if let Some((name, _)) = &seen
                && let Err(error) = self.links.machine.raise_tap(name).await
            {
                warn!("{error:#}");
            }
        }
    }

    /// Nova may leave the row of a guest that has migrated, and so the bridge.
    async fn leave_after_migration(&self, mut wanted: watch::Receiver<Wanted>) -> Result<Infallible> {
        let ovsdb = &self.session.ovsdb;
        loop {
            let has_moved = wanted.borrow_and_update().has_moved;
            let leave = async {
                loop {
                    ovsdb.until(|replica| self.device(replica).is_none()).await?;
                    if timeout(ABANDONED_AFTER, ovsdb.until(|replica| self.device(replica).is_some())).await.is_err() {
                        return self.delete_bridge().await;
                    }
                }
            };
            until_changed(async { if has_moved { leave.await } else { Ok(()) } }, change_of(Some(&mut wanted))).await?;
        }
    }

    async fn delete_bridge(&self) -> Result<()> {
        info!("deleting the bridge, which has had no guest for {ABANDONED_AFTER:?}");
        let delete = |replica: &Replica, change: &mut Transaction| {
            if let Some(row) = replica.bridges.named(&self.links.bridge.name) {
                change.delete_bridge(row.id);
            }
        };
        Ok(self.session.ovsdb.commit(rows::plan(&self.session.ovsdb, delete)).await?)
    }
}
