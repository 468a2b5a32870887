//! A port's actor, which makes a pass whenever the port's device or its description changes.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    rc::Rc,
};

use actix::{Actor, Addr, AsyncContext, Context, Recipient};
use anyhow::Result;
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Life, Mailbox, handlers, until_changed};
use tracing::info_span;

use super::{
    flows,
    links::PortLinks,
    pass::{Pass, PortState},
};
use crate::{
    actors::switch::session::{Session, Sessions},
    msgs::actors::{
        cache::{Changes, PortStatus, ReadPort, ReportPort, Snapshot},
        ports::{AttachPort, InspectPort, PluggedPort, PortProgress, PortProgressed},
        takeover::Started,
    },
    plan::flows::Owner,
};

/// A port whose actor ends this often in a row before it gets anywhere loses its flows, which may be out of date.
const MOST_FALSE_STARTS: u8 = 3;

/// Its flows, its local VLAN and its connections outlast its restarts, in the actors that own them.
pub(crate) struct Port {
    state: Rc<PortState>,
    monitor: Recipient<AttachPort>,
    session: Rc<Session>,
}

handlers!(Port { InspectPort => inspect });

impl Actor for Port {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let run = run(self.state.clone(), self.monitor.clone(), context.address());
        self.session.spawn(context, &self.state.life, run);
    }
}

impl Port {
    pub(crate) fn child(
        sessions: &Sessions,
        id: PortId,
        links: Rc<PortLinks>,
        monitor: Recipient<AttachPort>,
        progressed: Recipient<PortProgressed>,
    ) -> Child {
        let factory = move |session: Rc<Session>, life: Life| {
            let state = PortState {
                id,
                links: links.clone(),
                life,
                origin: session.origin,
                progress: RefCell::default(),
                to_monitor: Cell::new(Some(progressed.clone())),
                found: Cell::new(None),
            };
            Self { state: Rc::new(state), monitor: monitor.clone(), session }
        };
        sessions.actor(id, &Mailbox::new(), factory).labelled(info_span!(parent: None, "port", port = %id))
    }

    fn inspect(&mut self, _: InspectPort) -> PortProgress {
        self.state.progress.borrow().clone()
    }
}

async fn run(port: Rc<PortState>, monitor: Recipient<AttachPort>, myself: Addr<Port>) -> Result<Infallible> {
    let start = monitor.call(AttachPort(port.id, myself.recipient())).await;
    port.found.set(start.found);
    if start.lease.is_held() {
        port.links.takeover.cast(Started(Owner::Port(port.id)));
        if start.false_starts >= MOST_FALSE_STARTS {
            port.links.leave_network(port.id);
            let status = PortStatus::NoLongerUp;
            port.links.cache.cast(ReportPort { port: port.id, status, unless: Changes::default() });
        }
    }
    let mut withdrawals = 0;
    let follow = async |plugged: &PluggedPort| {
        if std::mem::replace(&mut withdrawals, plugged.withdrawals) != plugged.withdrawals {
            port.note_unwired();
        }
        loop {
            let Snapshot { value: known, changes } = port.links.cache.call(ReadPort(port.id)).await;
            let (device, has_reopened) = (&plugged.device, plugged.withdrawals > 0);
            let pass = Pass { port: &port, device, lease: &start.lease, has_reopened, changes: &changes };
            let act = async {
                match pass.judge(known).await? {
                    Some(bound) => flows::wire(&pass, bound).await,
                    None => Ok(()),
                }
            };
            until_changed(act, changes.clone().wait()).await?;
        }
    };
    start.lease.clone().follow_unless(&port.life, "its row in OVSDB", differ_only_in_row, follow).await
}

/// Every port edits its own row, and its flows do not depend on what the row says.
fn differ_only_in_row(one: &PluggedPort, other: &PluggedPort) -> bool {
    // The monitor counts a withdrawal whenever the device's state changes, or it has another row.
    (one.withdrawals, one.plugged, &one.device.name, &one.device.ancillary)
        == (other.withdrawals, other.plugged, &other.device.name, &other.device.ancillary)
}
