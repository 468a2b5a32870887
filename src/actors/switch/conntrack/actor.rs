//! Has the datapath forget the firewall's connections when an address or a local VLAN changes hands. A port gets no
//! flows for an address before that is done. [`crate::plan::conntrack`] decides which connections go.

use std::{cell::RefCell, collections::BTreeSet, convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Later, Life, Mailbox, Waiters, handlers, until};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, warn};

use super::datapath::Datapath;
use crate::{
    actors::{
        cache::ResourceCache,
        switch::{
            bridge::Bridge,
            bridges,
            session::{Session, Sessions},
            takeover::Takeover,
        },
    },
    msgs::{
        actors::{
            bridge::{Condition, FollowProgress, Progress},
            cache::FollowPushedPorts,
            conntrack::*,
            takeover::FollowTakeover,
        },
        objects::Placement,
    },
    plan::{
        conntrack::{Past, Payers, Sweep, Withheld, Zones},
        flows::{LocalVlan, vlans::Record},
        wiring,
    },
};

const RETRY: Duration = Duration::from_secs(1);
/// After work on the table, whatever no port waits for stays away this many times as long as it took.
pub(super) const REST: u32 = 5;

pub(crate) struct ConntrackLinks {
    pub datapath: Datapath,
    pub cache: Addr<ResourceCache>,
    pub takeover: Addr<Takeover>,
    pub integration: Addr<Bridge>,
}

/// A fresh one learns who had which address from the records in the ports' rows.
pub(crate) struct Conntrack(Rc<State>);

/// One incarnation's state, which its handlers change while its sweeps wait for the datapath.
struct State {
    zones: RefCell<Zones>,
    /// The ports that something is withheld from.
    withheld: RefCell<Waiters<PortId, ()>>,
    changed: Notify,
    links: Rc<ConntrackLinks>,
    session: Rc<Session>,
    life: Life,
}

handlers!(Conntrack {
    OpenZone => open_zone,
    PortArrives => port_arrives,
    PortWired => port_wired,
    PortLeft => port_left,
    RemoteAddresses => remote_addresses,
    ReadRecord => read_record,
    ReadPayers => read_payers,
});

impl Actor for Conntrack {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let state = self.0.clone();
        self.0.session.spawn(context, &self.0.life, async move { state.sweep_zones().await });
    }
}

impl Conntrack {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: ConntrackLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("conntrack", mailbox, move |session, life| {
            let (zones, withheld) = (RefCell::default(), RefCell::default());
            Self(Rc::new(State { zones, withheld, changed: Notify::new(), links: links.clone(), session, life }))
        })
    }

    fn open_zone(&mut self, OpenZone { vlan, network, is_new }: OpenZone) {
        self.change(|zones| zones.open(vlan, network, is_new));
    }

    fn port_arrives(&mut self, PortArrives { known, vlan, row }: PortArrives) -> (Withheld, Later<()>) {
        let was_here = Record::read(row.tag, &row.other_config).is_some_and(|record| record.vlan == vlan);
        let past = match row.external_ids.get(wiring::ADDRESSES) {
            _ if !was_here => Past::None,
            // The stock agent leaves the rows' records as they are while addresses change.
            Some(record) if !self.0.session.origin.is_other_agent => Past::Recorded(record),
            _ => Past::Unrecorded,
        };
        let is_roaming = !matches!(known.placement, Placement::Here(_)) || known.port.is_replicated();
        let withheld = self.change(|zones| zones.arrive(&known.port, vlan, is_roaming, past));
        let cleared = self.0.withheld.borrow_mut().add(known.port.id, (withheld == Withheld::Nothing).then_some(()));
        (withheld, cleared)
    }

    fn port_wired(&mut self, PortWired(port): PortWired) {
        self.change(|zones| zones.wired(&port));
    }

    fn port_left(&mut self, PortLeft(port): PortLeft) {
        self.change(|zones| zones.leave(port));
    }

    fn remote_addresses(&mut self, RemoteAddresses(vlan, entries): RemoteAddresses) {
        self.change(|zones| zones.hear_entries(vlan, &entries));
    }

    fn read_record(&mut self, ReadRecord(port): ReadRecord) -> Option<String> {
        self.0.zones.borrow().record(port)
    }

    fn read_payers(&mut self, _: ReadPayers) -> Payers {
        self.0.zones.borrow().payers()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Zones) -> T) -> T {
        self.0.changed.notify_one();
        change(&mut self.0.zones.borrow_mut())
    }
}

impl State {
    /// Zones are swept side by side, so that one with very many connections delays only its own ports.
    async fn sweep_zones(&self) -> Result<Infallible> {
        let mut pushed = self.links.cache.call(FollowPushedPorts).await;
        let mut progress = self.links.integration.call(FollowProgress).await;
        let is_taken_over = self.links.takeover.call(FollowTakeover).await;
        let (mut sweeps, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        // Until the bridge has a writer, the old flows go on making records.
        let (mut rested_at, mut has_writer) = (Instant::now(), false);
        loop {
            let is_rested = rested_at <= Instant::now();
            let due = if has_writer { self.zones.borrow().due() } else { Vec::new() };
            for (vlan, is_awaited) in due {
                if (is_awaited || (is_rested && busy.is_empty())) && busy.insert(vlan) {
                    let zones = self.zones.borrow();
                    sweeps.push(self.attempt(zones.sweep(vlan, *is_taken_over.borrow()), zones.losers(vlan)));
                }
            }
            let has_work = !self.zones.borrow().is_settled();
            tokio::select! {
                biased;
                Some((vlan, took)) = sweeps.next() => {
                    busy.remove(&vlan);
                    rested_at = Instant::now() + RETRY.min(took * REST);
                }
                () = self.changed.notified() => {}
                port = pushed.recv() => {
                    let more = std::iter::from_fn(|| pushed.try_recv().ok());
                    for port in port.into_iter().chain(more) {
                        self.zones.borrow_mut().hear(&port);
                    }
                }
                () = until(&mut progress, |now| matches!(now, Progress::Committed(_))), if !has_writer => {
                    has_writer = true;
                }
                () = sleep_until(rested_at), if has_work && !is_rested => {}
            }
        }
    }

    /// Says which zone it was, and how long the datapath took. After a failure the zone is still due.
    async fn attempt(&self, sweep: Sweep, losers: Vec<PortId>) -> (LocalVlan, Duration) {
        if !losers.is_empty() {
            _ = bridges::wait_for(&self.links.integration, Condition::PortsConfirmed(losers)).await;
        }
        let (began, sweep) = (Instant::now(), Arc::new(sweep));
        match self.links.datapath.sweep(&self.session.openflow, sweep.clone()).await {
            Ok(()) => {
                debug!(zone = %sweep.zone, "swept");
                self.zones.borrow_mut().swept(&sweep);
                self.life.ready();
                let zones = self.zones.borrow();
                self.withheld.borrow_mut().answer(|&port| (!zones.is_withholding(port)).then_some(()));
            }
            Err(error) => {
                warn!(zone = %sweep.zone, "cannot end the connections of past owners: {error:#}");
                self.life.waiting(format_args!("the datapath to forget connections in zone {}: {error:#}", sweep.zone));
                sleep(RETRY).await;
            }
        }
        (sweep.zone, began.elapsed())
    }
}
