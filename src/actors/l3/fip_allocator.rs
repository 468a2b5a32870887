//! The actor that gives distributed routers their veth pairs' addresses and their floating IPs' priorities.

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, Context, Handler, ResponseActFuture, WrapFuture};
use anyhow::Result;
use isospin_supervision::{Child, Mailbox, fault_point, handlers};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::allocations::Allocations;
use crate::{
    host::files,
    msgs::actors::l3::{Allocate, FollowVethPairs, ReadAllocation, ReleaseAllocation, SaveAllocations},
    plan::router::distributed::{FipAllocation, FipVethPair},
    settings::Settings,
};

/// A fresh one reads the files. Routers use only what has been saved, so it lacks nothing that is on the host.
pub(crate) struct FipAllocator {
    settings: Arc<Settings>,
    allocations: Allocations,
    /// How many of the allocations' changes are on disk.
    saved: u64,
    /// The pairs in `allocations`.
    veth_pairs: watch::Sender<Vec<FipVethPair>>,
    /// A write outlives the incarnation that began it, and must come before the next write or read.
    disk: Arc<Mutex<()>>,
}

handlers!(FipAllocator {
    Allocate => allocate,
    ReleaseAllocation => release,
    ReadAllocation => read,
    FollowVethPairs => follow_veth_pairs,
});

impl Actor for FipAllocator {
    type Context = Context<Self>;
}

impl Handler<SaveAllocations> for FipAllocator {
    type Result = ResponseActFuture<Self, Result<()>>;

    fn handle(&mut self, _: SaveAllocations, _: &mut Context<Self>) -> Self::Result {
        let turn = self.disk.clone().lock_owned().into_actor(self);
        let written = turn.then(|turn, allocator, _| allocator.write(turn).into_actor(allocator));
        Box::pin(written.map(|written, allocator, _| written.map(|(changes, _turn)| allocator.saved = changes)))
    }
}

impl FipAllocator {
    pub(crate) fn child(mailbox: &Mailbox<Self>, settings: Arc<Settings>) -> Child {
        let disk = Arc::new(Mutex::new(()));
        Child::actor("fip-allocator", mailbox, async move |_| {
            let _turn = disk.lock().await;
            let allocations = Allocations::read(&settings.common.state_path);
            let veth_pairs = watch::Sender::new(allocations.veth_pairs().collect());
            Self { settings: settings.clone(), allocations, saved: 0, veth_pairs, disk: disk.clone() }
        })
    }

    fn allocate(&mut self, Allocate(router): Allocate) -> Result<FipAllocation> {
        let allocation = self.allocations.allocate(&router, &self.settings);
        self.publish();
        allocation
    }

    fn release(&mut self, ReleaseAllocation(router): ReleaseAllocation) -> Result<bool> {
        let had_pair = self.allocations.release(router);
        self.publish();
        had_pair
    }

    fn read(&mut self, ReadAllocation(router): ReadAllocation) -> FipAllocation {
        self.allocations.allocation(router)
    }

    fn follow_veth_pairs(&mut self, _: FollowVethPairs) -> watch::Receiver<Vec<FipVethPair>> {
        self.veth_pairs.subscribe()
    }

    /// A message only adds a pair or only removes one, so their number tells.
    fn publish(&self) {
        fault_point();
        if self.veth_pairs.borrow().len() != self.allocations.veth_pairs().len() {
            self.veth_pairs.send_replace(self.allocations.veth_pairs().collect());
        }
    }

    /// Says how many changes are on disk then.
    fn write(&self, turn: OwnedMutexGuard<()>) -> impl Future<Output = Result<(u64, OwnedMutexGuard<()>)>> + use<> {
        let (changes, state_path) = (self.allocations.changes, self.settings.common.state_path.clone());
        let contents = (changes != self.saved).then(|| self.allocations.files());
        async move {
            let Some(contents) = contents else { return Ok((changes, turn)) };
            let write = move || {
                for (name, text) in contents {
                    let file = state_path.join(name);
                    files::update(&file, &text)?;
                    files::own_like(&file, &state_path);
                }
                Ok((changes, turn))
            };
            files::blocking(write).await
        }
    }
}
