//! Removes what the OVS role leaves behind after a return to the stock agent, which cleans only its own tables.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use isospin_ovs::{Action, Change, Flow, Match, OpenFlow, Timeouts};

use crate::{
    actors::{cache, ovsdb::OvsdbSession},
    plan::flows::{COOKIE, LEARNED_COOKIE, integration::table},
    plan::qos::queues,
    settings::Settings,
};

/// Says what it removed. Unless `force` is set, it refuses while traffic still enters a bridge by our flows.
pub(crate) async fn release(settings: &Settings, force: bool) -> Result<Vec<String>> {
    let ovsdb = OvsdbSession::new(settings)?.connect().await?;
    let ovs = &settings.ovs;
    let names = [&ovs.integration_bridge, &ovs.tunnel_bridge].into_iter().chain(ovs.bridge_mappings.values());
    let mut bridges = Vec::new();
    for name in names.filter(|name| ovsdb.read(|replica| replica.bridges.named(name).is_some())) {
        let socket = settings.isospin.ovs_run_dir.join(format!("{name}.mgmt"));
        let openflow = OpenFlow::connect(&socket, Timeouts::default()).await?;
        let flows = openflow.flows(None).await?;
        ensure!(
            force || !flows.iter().any(|flow| flow.table == table::ENTRY && is_ours(flow)),
            "{name} still forwards by isospin's flows. Start the stock agent and wait for it to clean up stale flows, \
             or pass --force to cut the host's traffic"
        );
        bridges.push((name, openflow, flows));
    }

    let mut removed = Vec::new();
    for (name, openflow, flows) in bridges {
        let (ours, theirs): (Vec<&Flow>, Vec<&Flow>) = flows.iter().partition(|flow| is_ours(flow));
        let in_use: BTreeSet<u32> = theirs.iter().filter_map(|flow| meter_of(flow)).collect();
        let mut meters = openflow.meters().await?;
        meters.retain(|meter| !in_use.contains(&meter.id));
        let by_cookie = |cookie| Change::RemoveAll { table: None, cookie, mask: u64::MAX, matches: Match::new() };
        let flow_changes = [COOKIE, LEARNED_COOKIE].map(by_cookie).into_iter();
        let changes: Vec<_> = flow_changes.chain(meters.iter().map(|meter| Change::RemoveMeter(meter.id))).collect();
        openflow.commit(&changes).await?;
        if !ours.is_empty() || !meters.is_empty() {
            removed.push(format!("{} flows and {} meters from {name}", ours.len(), meters.len()));
        }
    }
    let change = ovsdb.read(queues::release);
    if !change.is_empty() {
        ovsdb.commit(change).await?;
        removed.push("the uplinks' queues for minimum bandwidth".to_owned());
    }
    cache::discard(settings)?;
    Ok(removed)
}

fn is_ours(flow: &Flow) -> bool {
    matches!(flow.cookie, COOKIE | LEARNED_COOKIE)
}

fn meter_of(flow: &Flow) -> Option<u32> {
    if let Action::Meter(id) = flow.actions.first()? { Some(*id) } else { None }
}
