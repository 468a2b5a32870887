//! The messages of a bridge's actor.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use actix::{Actor, AsyncContext, Context, Handler, ResponseActFuture, WrapFuture};
use anyhow::{Context as _, Result};
use isospin_supervision::{Child, Later, Mailbox, handlers};
use tokio::sync::watch;

use super::{
    connection::{BridgeLinks, Connection},
    flows::BridgeFlows,
};
use crate::{
    actors::switch::{layout::BridgeSpec, session::Sessions},
    msgs::actors::bridge::*,
    plan::flows::{FlowSet, Owner},
};

/// It starts with nothing wanted, so it leaves the flows that it finds alone until every owner has spoken.
pub(crate) struct Bridge(Rc<Connection>);

handlers!(Bridge {
    SetFlows => set_flows,
    SetPortFlows => set_port_flows,
    Withdraw => withdraw,
    SetGroup => set_group,
    ChangeAddresses => change_addresses,
    Await => wait_for,
    IsVacating => is_vacating,
    ReadRefusal => read_refusal,
    FollowLink => follow_link,
    FollowProgress => follow_progress,
});

impl Actor for Bridge {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (connection, myself) = (self.0.clone(), context.address().recipient());
        self.0.session.spawn(context, &self.0.life, async move { connection.run(myself).await });
    }
}

impl Handler<VerifyFlows> for Bridge {
    type Result = ResponseActFuture<Self, Result<Vec<String>>>;

    fn handle(&mut self, _: VerifyFlows, _: &mut Context<Self>) -> Self::Result {
        let connection = self.0.clone();
        let verify = async move {
            let openflow = connection.openflow.borrow().clone().context("the bridge is not connected")?;
            connection.flows.drift(&openflow).await
        };
        Box::pin(verify.into_actor(self))
    }
}

impl Bridge {
    pub(crate) fn child(
        sessions: &Sessions,
        mailbox: &Mailbox<Self>,
        spec: Rc<BridgeSpec>,
        links: Rc<BridgeLinks>,
    ) -> Child {
        sessions.actor(spec.name().to_owned(), mailbox, move |session, life| {
            Self(Rc::new(Connection {
                links: links.clone(),
                session,
                life,
                flows: BridgeFlows::new(spec.clone()),
                link: watch::Sender::default(),
                openflow: RefCell::default(),
                has_writer: Cell::new(false),
            }))
        })
    }

    fn set_flows(&mut self, SetFlows(owner, wanted): SetFlows) {
        self.0.flows.revise(|desired| desired.set(owner, wanted));
    }

    fn set_port_flows(&mut self, SetPortFlows { port, vlan, ofport, wanted }: SetPortFlows) {
        self.0.flows.desired.borrow_mut().backlog.place(port, vlan, ofport);
        self.set_flows(SetFlows(Owner::Port(port), wanted));
    }

    fn withdraw(&mut self, Withdraw(owner): Withdraw) {
        self.set_flows(SetFlows(owner, FlowSet::default()));
    }

    fn set_group(&mut self, SetGroup(group): SetGroup) {
        self.0.flows.revise(|_| self.0.flows.groups.want(group));
    }

    fn change_addresses(&mut self, ChangeAddresses(set, change): ChangeAddresses) {
        self.0.flows.revise(|desired| {
            let addresses = &mut desired.addresses;
            match change {
                AddressChange::Refill => {
                    addresses.begin_refill(set);
                    false
                }
                AddressChange::Inherit => {
                    addresses.inherit(set);
                    false
                }
                AddressChange::Edit(edits) => addresses.edit(set, edits),
                AddressChange::Complete => {
                    addresses.end_refill(set) | addresses.end_inheritance(set, self.0.has_writer.get())
                }
                AddressChange::Withdraw => addresses.withdraw(set),
            }
        });
    }

    fn wait_for(&mut self, Await(condition): Await) -> Later<Result<(), String>> {
        self.0.flows.wait_for(condition)
    }

    fn is_vacating(&mut self, IsVacating(port, ofport): IsVacating) -> bool {
        self.0.flows.desired.borrow().backlog.is_vacating(Owner::Port(port), ofport)
    }

    fn read_refusal(&mut self, ReadRefusal(owner): ReadRefusal) -> Option<String> {
        let desired = self.0.flows.desired.borrow();
        desired.flows.refusals().find(|&(refused, _)| refused == owner).map(|(_, refusal)| refusal.to_owned())
    }

    fn follow_link(&mut self, _: FollowLink) -> watch::Receiver<Link> {
        self.0.link.subscribe()
    }

    fn follow_progress(&mut self, _: FollowProgress) -> watch::Receiver<Progress> {
        self.0.flows.follow_progress()
    }
}
