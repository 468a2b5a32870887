//! Empties the userspace datapath's cache after the flows have changed, on the releases that need it.
//!
//! Where two cached flows overlap, they can update the wrong one. The other keeps its old actions for as long as
//! packets use it, so a revoked rule goes on passing them. A purge costs each stream one lookup in the tables.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future::select_all;
use isospin_supervision::{Call, Child, Life, change_of};
use tokio::{sync::watch, time::timeout};

use super::{appctl, bridges::Bridges, session::Sessions};
use crate::{
    msgs::actors::bridge::{FollowProgress, Progress},
    settings::{DatapathType, Settings},
};

/// A purge waits until no bundle has been written for this long, but no longer than [`LONGEST_DELAY`].
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(3);

/// `None` on the kernel's datapath.
pub(crate) fn child(sessions: &Sessions, settings: Arc<Settings>, bridges: Bridges) -> Option<Child> {
    let is_userspace = settings.ovs.datapath_type == DatapathType::Netdev;
    is_userspace.then(|| sessions.task("purge", async move |_, life| run(&settings, &bridges, life).await))
}

async fn run(settings: &Arc<Settings>, all: &Bridges, life: &Life) -> Result<Infallible> {
    let release = life.wait_for("the control socket of ovs-vswitchd", || release(settings)).await;
    if !keeps_stale_flows(&release) {
        life.note("not needed with this Open vSwitch");
        return std::future::pending().await;
    }
    let mut bridges = Vec::new();
    for bridge in all.iter() {
        bridges.push(bridge.address.call(FollowProgress).await);
    }
    let mut purges = 0u64;
    loop {
        let quiet = async { while timeout(QUIET, next_bundle(&mut bridges)).await.is_ok() {} };
        timeout(LONGEST_DELAY, quiet).await.ok();
        let purge = || async {
            // These releases do not stop their revalidators for a purge, so it comes just after a round of theirs.
            let appctl = appctl::connect(settings).await?;
            appctl.run("revalidator/wait", &[]).await?;
            anyhow::Ok(appctl.run("revalidator/purge", &[]).await?)
        };
        life.wait_for("ovs-vswitchd to purge its cache", purge).await;
        purges += 1;
        life.note(format_args!("{purges} times"));
        next_bundle(&mut bridges).await;
    }
}

async fn next_bundle(bridges: &mut [watch::Receiver<Progress>]) {
    select_all(bridges.iter_mut().map(|bridge| Box::pin(change_of(Some(bridge))))).await;
}

/// The numbers of ovs-vswitchd's release. OVSDB has them only if a start-up script wrote them.
async fn release(settings: &Arc<Settings>) -> Result<Vec<u32>> {
    let version = appctl::connect(settings).await?.run("version", &[]).await?;
    let release = version.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    Ok(release.split(['.', '-']).map_while(|number| number.parse().ok()).collect())
}

fn keeps_stale_flows(release: &[u32]) -> bool {
    matches!(release, [2, 0..17, ..] | [2, 17, 0..8, ..] | [3, 0, 0..5, ..] | [3, 1, 0..3, ..])
}

#[test]
fn only_the_releases_before_each_branchs_fix_are_purged() {
    let is_purged = |release: [u32; 3]| keeps_stale_flows(&release);
    assert!([[2, 17, 7], [3, 0, 4], [3, 1, 0], [3, 1, 2]].into_iter().all(is_purged));
    assert!(![[2, 17, 8], [3, 0, 5], [3, 1, 3], [3, 1, 10], [3, 2, 0], [4, 0, 0]].into_iter().any(is_purged));
}
