//! One tunnel to another host: its port on the tunnel bridge, and the flow that lets its packets in.

use std::{convert::Infallible, rc::Rc};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_supervision::{Call, Child, Lease, Life, Mailbox, change_of};
use tokio::time::sleep;

use super::{
    bridge::Bridge,
    rows::{self, ADD_AGAIN},
    session::{Session, Sessions},
    tunnel_manager::TunnelManager,
};
use crate::{
    msgs::actors::{
        bridge::{FollowLink, Link, SetFlows, Withdraw},
        tunnels::{AttachTunnel, TunnelOpened},
    },
    plan::{
        flows::{Owner, tunnel},
        wiring::{Endpoint, TunnelSetup},
    },
};

pub(crate) struct TunnelLinks {
    pub setup: TunnelSetup,
    pub bridge: Addr<Bridge>,
    pub manager: Addr<TunnelManager>,
}

/// It acts only while it holds the lease on its endpoint.
#[derive(Clone)]
pub(crate) struct Tunnel {
    endpoint: Endpoint,
    links: Rc<TunnelLinks>,
    session: Rc<Session>,
    life: Life,
}

impl Actor for Tunnel {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.session.spawn(context, &self.life, self.clone().run());
    }
}

impl Tunnel {
    pub(crate) fn child(sessions: &Sessions, endpoint @ (kind, remote): Endpoint, links: Rc<TunnelLinks>) -> Child {
        let factory = move |session, life| Self { endpoint, links: links.clone(), session, life };
        sessions.actor(format!("{kind}-{remote}"), &Mailbox::new(), factory)
    }

    async fn run(self) -> Result<Infallible> {
        let lease = self.links.manager.call(AttachTunnel(self.endpoint)).await;
        lease.clone().follow(&self.life, "a network that needs it", async |()| self.keep(&lease).await).await
    }

    async fn keep(&self, lease: &Lease<()>) -> Result<()> {
        let (setup, ovsdb) = (&self.links.setup, &self.session.ovsdb);
        let mut link = self.links.bridge.call(FollowLink).await;
        loop {
            self.life.wait_until("the tunnel bridge", &mut link, |link| (*link != Link::Unknown).then_some(())).await;
            ovsdb.commit(rows::plan(ovsdb, |replica, change| setup.reconcile(replica, self.endpoint, change))).await?;
            self.wire(lease);
            let is_missing = ovsdb.read(|replica| setup.find(replica, self.endpoint).is_none());
            tokio::select! {
                biased;
                () = sleep(ADD_AGAIN), if is_missing => {}
                () = change_of(Some(&mut link)) => {}
            }
        }
    }

    fn wire(&self, lease: &Lease<()>) {
        let Self { endpoint: (kind, remote), links, life, .. } = self;
        let row = self.session.ovsdb.read(|replica| links.setup.find(replica, self.endpoint).cloned());
        let Some(row) = row.filter(|row| row.ofport.is_some()) else {
            return life.waiting("ovs-vswitchd to number the port");
        };
        let (owner, silence) = (Owner::Tunnel(*kind, *remote), links.setup.silence(&row));
        let port = row.number().ok_or_else(|| row.error.unwrap_or_else(|| "ovs-vswitchd cannot open it".to_owned()));
        match &port {
            Ok(number) => {
                match silence {
                    Some(what) => life.waiting(what),
                    None => life.ready(),
                }
                life.note(format_args!("{}, port {number}", row.name));
                links.bridge.cast(SetFlows(owner, tunnel::endpoint(*kind, *number).into()));
            }
            Err(error) => {
                life.waiting(format_args!("{}: {error}", row.name));
                links.bridge.cast(Withdraw(owner));
            }
        }
        links.manager.cast(TunnelOpened { endpoint: self.endpoint, port, lease: lease.clone() });
    }
}
