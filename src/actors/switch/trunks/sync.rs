//! A trunk's dealings with the server: which patches it is to have, and its status.
//!
//! A push only names the trunk, which is then pulled whole. So a lost or late one cannot mislead.

use std::{collections::BTreeSet, convert::Infallible, future::pending, time::Duration};

use actix::Addr;
use anyhow::Result;
use isospin_model::{PortId, TrunkId};
use isospin_ovs::{Ovsdb, Replica};
use isospin_supervision::{Backoff, Call, Life, change_of, fault_point, publish};
use tokio::{
    sync::{broadcast, watch},
    time::{sleep, timeout},
};

use super::server;
use crate::{
    actors::{cache::ResourceCache, rpc::Heartbeat},
    msgs::{
        actors::cache::{Changes, ReadPort, Snapshot},
        objects::Placement,
        trunk::{self, SubPort, TrunkStatus},
    },
    plan::{
        cache::Lookup,
        trunk::{Patch, Patches, TrunkBridge},
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// A trunk whose patches take longer than this is DEGRADED until they are there.
const WIRED_WITHIN: Duration = Duration::from_secs(30);

/// What a trunk's bridge is to have.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Wanted {
    /// `None` until the server has told of the trunk.
    pub trunk: Option<TrunkId>,
    pub patches: Patches,
    pub has_moved: bool,
}

/// Where the server has the guest.
#[derive(Debug, Clone, PartialEq)]
enum Guest {
    Here,
    /// To or from this host.
    Migrating,
    On(String),
    /// It is unbound, or the cache has not asked yet, which it does once the parent's patch is there.
    Unknown,
}

pub(super) struct Syncer<'a> {
    pub bridge: &'a TrunkBridge,
    pub parent: Patch,
    pub ovsdb: &'a Ovsdb,
    pub cache: &'a Addr<ResourceCache>,
    pub heartbeat: &'a Heartbeat,
    pub pushes: &'a broadcast::Sender<TrunkId>,
    /// It begins as what was found on the bridge.
    pub wanted: &'a watch::Sender<Wanted>,
    pub life: &'a Life,
}

/// What a pull has left to do.
struct Outcome {
    trunk: TrunkId,
    /// As the server has it.
    status: TrunkStatus,
    unbound: Vec<PortId>,
}

impl Syncer<'_> {
    pub(super) async fn run(&self) -> Infallible {
        let mut rounds = self.heartbeat.pulls();
        self.life.wait_until("the first state report", &mut rounds, |&round| (round > 0).then_some(())).await;
        let mut failures = 0;
        loop {
            let pushes = self.pushes.subscribe();
            rounds.mark_unchanged();
            let (guest, _) = self.guest().await;
            // A pull is never given up for a push, or a stream of them would hold every subport back.
            let pulled = self.pull(&guest).await;
            let finish = async {
                match self.finish(pulled, &guest).await {
                    Ok(()) => {
                        failures = 0;
                        pending().await
                    }
                    Err(awaited) => {
                        self.life.waiting_for_item(awaited);
                        failures += 1;
                        sleep(RETRY.delay(failures)).await;
                    }
                }
            };
            tokio::select! {
                biased;
                () = self.push(pushes) => {}
                () = change_of(Some(&mut rounds)) => {}
                () = self.guest_leaves(&guest) => {}
                () = finish => {}
            }
        }
    }

    /// Publishes what is wanted. `None` if the server has no such trunk.
    async fn pull(&self, guest: &Guest) -> Result<Option<Outcome>> {
        let pulled = server::pull(self.heartbeat.bus(), self.parent.port).await?;
        let Some(trunk) = pulled.filter(|trunk| trunk::bridge_name(trunk.id) == self.bridge.name) else {
            publish(self.wanted, Wanted::default());
            return Ok(None);
        };
        let has_moved = matches!(guest, Guest::On(_));
        let (mut patches, mut to_bind) = (Patches::from([(self.parent.port, self.parent)]), Vec::new());
        // A guest that runs on after its host was evacuated must not keep its subports.
        for subport in trunk.sub_ports.into_iter().filter(|_| !has_moved) {
            let known = self.wanted.borrow().patches.get(&subport.port_id).copied();
            let known = known.filter(|known| known.vlan == Some(subport.segmentation_id));
            patches.extend(known.map(|known| (known.port, known)));
            let needs_binding = match guest {
                Guest::Here => known.is_none() || self.is_misplaced(subport.port_id).await,
                Guest::Migrating => known.is_none(),
                Guest::On(_) | Guest::Unknown => false,
            };
            to_bind.extend(needs_binding.then_some(subport));
        }
        publish(self.wanted, Wanted { trunk: Some(trunk.id), patches, has_moved });

        let mut outcome = Outcome { trunk: trunk.id, status: trunk.status, unbound: Vec::new() };
        for batch in to_bind.chunks(server::BOUND_PER_CALL) {
            fault_point();
            let macs = server::bind(self.heartbeat.bus(), batch).await?;
            outcome.status = TrunkStatus::Build;
            for &SubPort { port_id: port, segmentation_id, .. } in batch {
                let Some(&mac) = macs.get(&port) else {
                    outcome.unbound.push(port);
                    continue;
                };
                let patch = Patch { port, mac, vlan: Some(segmentation_id) };
                self.wanted.send_modify(|wanted| _ = wanted.patches.insert(port, patch));
            }
        }
        // One that has left the trunk meanwhile is no error.
        if !outcome.unbound.is_empty() {
            let now = server::pull(self.heartbeat.bus(), self.parent.port).await?;
            let members = BTreeSet::from_iter(now.iter().flat_map(|now| &now.sub_ports).map(|it| it.port_id));
            outcome.unbound.retain(|port| members.contains(port));
        }
        Ok(Some(outcome))
    }

    /// As after a migration that was aborted, or that went to a host which lacks the subport's network.
    async fn is_misplaced(&self, subport: PortId) -> bool {
        let Snapshot { value, .. } = self.cache.call(ReadPort(subport)).await;
        matches!(value, Lookup::Confirmed(known) if !matches!(known.placement, Placement::Here(_)))
    }

    /// Tells the server how the trunk stands. The error is what another pull may bring.
    async fn finish(&self, pulled: Result<Option<Outcome>>, guest: &Guest) -> Result<(), String> {
        let trouble = |error| format!("the server: {error:#}");
        let outcome = pulled.map_err(trouble)?;
        let mut outcome =
            outcome.ok_or_else(|| format!("the server to have this trunk on port {}", self.parent.port))?;
        if let Guest::On(_) | Guest::Unknown = guest {
            let elsewhere =
                if let Guest::On(host) = guest { format!("; it is bound to {host}") } else { String::new() };
            self.life.waiting_for_item(format_args!("its parent to be bound to this host{elsewhere}"));
            return Ok(());
        }
        let mut report = async |status| {
            if std::mem::replace(&mut outcome.status, status) != status {
                server::report(self.heartbeat.bus(), outcome.trunk, status).await.map_err(trouble)?;
            }
            Ok::<_, String>(())
        };
        if let Some(first) = outcome.unbound.first() {
            report(TrunkStatus::Error).await?;
            return Err(format!(
                "the server to bind {} subports on this host; the first: {first}",
                outcome.unbound.len()
            ));
        }
        self.life.ready();
        let is_wired = |replica: &Replica| {
            self.wanted.borrow().patches.values().all(|patch| self.bridge.awaited(replica, patch).is_none())
        };
        let wired = async || self.ovsdb.until(is_wired).await.map_err(|error| error.to_string());
        if timeout(WIRED_WITHIN, wired()).await.is_err() {
            report(TrunkStatus::Degraded).await?;
        }
        wired().await?;
        report(TrunkStatus::Active).await
    }

    async fn push(&self, mut pushes: broadcast::Receiver<TrunkId>) {
        while pushes.recv().await.is_ok_and(|id| trunk::bridge_name(id) != self.bridge.name) {}
    }

    async fn guest(&self) -> (Guest, Changes) {
        let Snapshot { value, changes } = self.cache.call(ReadPort(self.parent.port)).await;
        let guest = match value {
            Lookup::Confirmed(known) => match known.placement {
                Placement::Elsewhere(host) => Guest::On(host),
                Placement::Here(_) => Guest::Here,
                Placement::Arriving(_) | Placement::Leaving(_) => Guest::Migrating,
                Placement::Unbound | Placement::Failed => Guest::Unknown,
            },
            _ => Guest::Unknown,
        };
        (guest, changes)
    }

    /// Returns when the cache has the guest anywhere else than `before`.
    async fn guest_leaves(&self, before: &Guest) {
        loop {
            let (now, changes) = self.guest().await;
            if now != *before {
                return;
            }
            changes.wait().await;
        }
    }
}
