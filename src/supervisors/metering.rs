//! The metering role.
//!
//! ```text
//! metering            one_for_one
//! ├─ rpc              connection, consumers, heartbeat
//! ├─ notifications    the connection that notifications take, if they go to a broker
//! ├─ pull             which labels this host's routers have
//! ├─ ledger           what has been read and reported; the two that follow restart with it
//! ├─ counters         the rules and counters in routers' namespaces
//! └─ reports          the notifications
//! ```

use std::rc::Rc;

use anyhow::Result;
use isospin_supervision::{Child, Mailbox, Tree};
use tokio::sync::{Notify, watch};

use super::RoleContext;
use crate::{
    actors::{
        metering::{
            self, Inspector, LedgerOwner, counters,
            pull::{self, Puller},
            reports,
        },
        rpc::{self, Heartbeat},
    },
    bus::EventSender,
    msgs::{
        inspect::{Explain, Verify},
        topics,
        trace::Crossing,
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let settings = &role.settings;
    let lock = metering::claim_host(settings)?;
    let bus = role.bus_on(Role::Metering, topics::METERING_AGENT);
    let events = EventSender::new(Role::Metering.as_str(), settings)?;
    let heartbeat = Heartbeat::new(&bus, settings, watch::channel(Some(metering::state(settings))).1);
    let (stale, wanted, ledger) = (Rc::new(Notify::new()), watch::Sender::new(None), Mailbox::new());
    let puller = Puller { settings: settings.clone(), heartbeat: heartbeat.clone() };
    answer_operators(role, Inspector { puller: puller.clone(), wanted: wanted.subscribe(), ledger: ledger.address() });

    Ok(Tree::one_for_one()
        .child(Child::tree("rpc", heartbeat.tree([pull::endpoint(&stale)])))
        .children(events.bus().map(|bus| Child::tree("notifications", rpc::tree(bus, []))))
        .child(puller.child(stale, wanted.clone()))
        .child(LedgerOwner::child(&ledger, settings.clone(), lock).restarts_from("ledger"))
        .child(counters::child(settings.clone(), ledger.address(), wanted.subscribe()))
        .child(reports::child(settings.metering.report_interval, ledger.address(), events)))
}

fn answer_operators(role: &RoleContext, inspector: Inspector) {
    let inspector = Rc::new(inspector);
    let [explaining, verifying, tracing] = [(); 3].map(|()| inspector.clone());
    role.admin_handlers.answer(Role::Metering, async move |Explain { port }| explaining.explain(port).await);
    role.admin_handlers.answer(Role::Metering, async move |Verify {}| verifying.verify().await);
    role.admin_handlers.answer(Role::Metering, async move |crossing: Crossing| Ok(tracing.trace(&crossing)));
}
