//! The actor that tells the server which of a router's floating IPs work.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use isospin_model::{FloatingIpId, RouterId};
use isospin_supervision::Life;
use tokio::sync::watch;

use crate::{
    bus::Bus,
    msgs::{Target, l3::UpdateFloatingipStatuses, topics},
};

/// The floating IPs that work, each with whether the server is known to say so and its revision; `None` until
/// that is known.
pub(super) type Working = Option<BTreeMap<FloatingIpId, (bool, Option<u64>)>>;

pub(super) async fn run(
    life: Life,
    bus: Bus,
    router_id: RouterId,
    mut working: watch::Receiver<Working>,
    is_distributed: impl Fn() -> bool,
) -> Result<()> {
    let server = Target::any(topics::L3_PLUGIN);
    // Even an empty first report makes the server look for floating IPs that were removed while the agent was down.
    let mut reported = None::<BTreeSet<FloatingIpId>>;
    loop {
        let now = working.wait_for(Option::is_some).await?.clone().unwrap_or_default();
        let gone: Vec<_> = reported.iter().flatten().filter(|id| !now.contains_key(id)).collect();
        // One that has left a distributed router here may already work on another host.
        let down = gone.iter().filter(|_| !is_distributed()).map(|id| (**id, "DOWN".to_owned()));
        let new = now.iter().filter(|(_, (is_shown, _))| !is_shown).map(|(id, _)| (*id, "ACTIVE".to_owned()));
        let report = UpdateFloatingipStatuses { router_id, fip_statuses: down.chain(new).collect() };
        if reported.is_none() || !gone.is_empty() || !report.fip_statuses.is_empty() {
            life.wait_for("the server", || bus.call(&server, &report)).await;
        }
        reported = Some(now.into_keys().collect());
        working.changed().await?;
    }
}
