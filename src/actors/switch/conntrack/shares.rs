//! Keeps a few ports from filling the host's table of connections. [`crate::plan::conntrack::shares`] decides how.
//!
//! The datapath's own limits are by zone, which projects may share, and the kernel's walk a list of all the zone's
//! connections to admit one.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use actix::Addr;
use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::{OpenFlow, Ovsdb};
use isospin_supervision::{Backoff, Call, Child, Life};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{
    actor::Conntrack,
    datapath::{Datapath, KeptAppctl},
    sweeper::REST,
};
use crate::{
    actors::switch::{
        bridge::Bridge,
        session::{Session, Sessions},
    },
    msgs::actors::{
        bridge::{SetFlows, Withdraw},
        conntrack::ReadConnectionOwners,
    },
    plan::{conntrack::ConnectionOwners, firewall, flows::Owner, local_ip, trunk, wiring},
};

/// A limit that is lowered below the number in use keeps that number from changing.
const CAPACITY_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct ConnectionShares {
    pub datapath: Datapath,
    pub conntrack: Addr<Conntrack>,
    pub integration: Addr<Bridge>,
    pub has_local_ips: bool,
}

impl ConnectionShares {
    pub(crate) fn child(self, sessions: &Sessions) -> Child {
        sessions.task("connection-shares", async move |session, life| self.run(session, life).await)
    }

    async fn run(&self, session: &Session, life: &Life) -> Result<Infallible> {
        let (mut closed, mut last, mut capacity_due) = (BTreeSet::new(), None, Instant::now());
        let appctl = KeptAppctl::default();
        self.integration.cast(Withdraw(Owner::ConnectionShares));
        loop {
            let what = "the number of tracked connections";
            if Instant::now() >= capacity_due {
                (last, capacity_due) = (None, Instant::now() + CAPACITY_EVERY);
            }
            let usage = life.wait_for_paced(what, Backoff::LOCAL, || self.datapath.usage(last, &appctl)).await;
            last = Some(usage);
            let began = Instant::now();
            if usage.is_crowded() {
                let owners = Arc::new(self.conntrack.call(ReadConnectionOwners).await);
                let (verdict, capacity) = (usage.judge(&owners, &self.datapath.count(&owners).await?), usage.capacity);
                for port in verdict.closed.difference(&closed) {
                    warn!(%port, "gets no new connections, for its project holds the most of the host's {capacity}");
                }
                closed = verdict.closed;
                self.close(&session.ovsdb, &closed);
                life.note(format_args!("{} of {capacity} in use; closed: {}", usage.used, names(&closed)));
                for (port, excess) in verdict.excess {
                    self.evict(&session.openflow, &appctl, &owners, port, excess).await?;
                }
            } else {
                if !std::mem::take(&mut closed).is_empty() {
                    self.integration.cast(Withdraw(Owner::ConnectionShares));
                }
                life.note("the table has room");
            }
            sleep(usage.next_look_in().max(began.elapsed() * REST)).await;
        }
    }

    fn close(&self, ovsdb: &Ovsdb, ports: &BTreeSet<PortId>) {
        let flows = ovsdb.read(|replica| {
            let closed =
                trunk::outside_trunks(replica).filter(|it| wiring::port_id(it).is_some_and(|id| ports.contains(&id)));
            let mut flows = Vec::new();
            for ofport in closed.filter_map(|it| it.number()) {
                flows.extend(firewall::no_new_connections(ofport));
                if self.has_local_ips {
                    flows.extend(local_ip::no_new_records(ofport));
                }
            }
            flows
        });
        self.integration.cast(SetFlows(Owner::ConnectionShares, flows.into()));
    }

    /// Established connections go last, so that a flood of handshakes costs its victim no stream.
    async fn evict(
        &self,
        openflow: &OpenFlow,
        appctl: &KeptAppctl,
        owners: &Arc<ConnectionOwners>,
        port: PortId,
        excess: usize,
    ) -> Result<()> {
        let Some(&zone) = owners.zones.get(&port) else { return Ok(()) };
        warn!(%port, "loses {excess} connections, since the host's table is nearly full");
        let left = Arc::new(AtomicUsize::new(excess));
        for spares_established in [true, false] {
            if left.load(Relaxed) == 0 {
                break;
            }
            let (owners, left) = (owners.clone(), left.clone());
            let is_excess = move |from, to, is_established| {
                !(spares_established && is_established)
                    && owners.of(zone, from, to) == Some(port)
                    && left.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
            };
            self.datapath.forget(openflow, appctl, zone, is_excess).await?;
        }
        Ok(())
    }
}

fn names(ports: &BTreeSet<PortId>) -> String {
    Vec::from_iter(ports.iter().map(PortId::to_string)).join(", ")
}
