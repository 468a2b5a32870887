//! A trunk's parent or one of its subports: its pair of patch ports.

use std::{convert::Infallible, rc::Rc};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::Transaction;
use isospin_supervision::{Call, Child, Life, Mailbox, fault_point};
use tokio::time::sleep;

use super::actor::Trunk;
use crate::{
    actors::switch::{
        rows::{self, ADD_AGAIN},
        session::{Session, Sessions},
    },
    msgs::actors::trunks::AttachTrunkPort,
    plan::trunk::{Patch, TrunkBridge},
};

/// It acts only while it holds the lease on its patch. The trunk's actor deletes the rows.
#[derive(Clone)]
pub(crate) struct TrunkPort {
    id: PortId,
    bridge: Rc<TrunkBridge>,
    trunk: Addr<Trunk>,
    session: Rc<Session>,
    life: Life,
}

impl Actor for TrunkPort {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.session.spawn(context, &self.life, self.clone().run());
    }
}

impl TrunkPort {
    pub(crate) fn child(sessions: &Sessions, id: PortId, bridge: Rc<TrunkBridge>, trunk: Addr<Trunk>) -> Child {
        let factory = move |session, life| Self { id, bridge: bridge.clone(), trunk: trunk.clone(), session, life };
        sessions.actor(id, &Mailbox::new(), factory)
    }

    async fn run(self) -> Result<Infallible> {
        let lease = self.trunk.call(AttachTrunkPort(self.id)).await;
        lease.follow(&self.life, "its trunk", async |patch| self.keep(&patch).await).await
    }

    async fn keep(&self, patch: &Patch) -> Result<()> {
        let (Self { bridge, life, .. }, ovsdb) = (self, &self.session.ovsdb);
        life.note(patch.vlan.map_or_else(|| "the parent".to_owned(), |vlan| format!("VLAN {}", vlan.get())));
        loop {
            let mut change = Transaction::new();
            let is_free = ovsdb.read(|replica| bridge.reconcile(replica, patch, &mut change)).is_ok();
            if is_free && rows::has_bridge(ovsdb, &bridge.name) {
                fault_point();
                match ovsdb.commit(change).await {
                    // The guest was unplugged meanwhile.
                    Err(_) if !rows::has_bridge(ovsdb, &bridge.name) => {}
                    outcome => outcome?,
                }
            }
            let Some(what) = ovsdb.read(|replica| bridge.awaited(replica, patch)) else {
                life.ready();
                return Ok(());
            };
            life.waiting(what);
            sleep(ADD_AGAIN).await;
        }
    }
}
