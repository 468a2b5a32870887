//! Removes what the OVS role leaves behind after a return to the stock agent, which cleans only its own tables.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use isospin_model::TunnelType;
use isospin_ovs::{Action, Bridge, Change, Field, Flow, FragmentMode, Match, Ovsdb, Port, Replica, Transaction};
use tokio::signal::unix::{SignalKind, signal};

use super::{controller::SecondController, layout};
use crate::{
    actors::{cache, ovsdb::OvsdbSession},
    plan::flows::{COOKIE, LEARNED_COOKIE, addresses, balanced::GROUP, integration::table, learned},
    plan::{qos::queues, wiring},
    settings::Settings,
};

/// Says what it removed. Unless `force` is set, it refuses while traffic still enters a bridge by our flows.
pub(crate) async fn release(settings: &Settings, force: bool) -> Result<Vec<String>> {
    let ovsdb = OvsdbSession::new(settings)?.connect().await?;
    let mut controller = SecondController::default();
    // A row that stayed would have the bridge take orders from whoever listens on our port next.
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let removed = tokio::select! {
        removed = remove_all(settings, &ovsdb, &mut controller, force) => removed,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    controller.leave(&ovsdb).await?;
    removed
}

async fn remove_all(
    settings: &Settings,
    ovsdb: &Ovsdb,
    controller: &mut SecondController,
    force: bool,
) -> Result<Vec<String>> {
    let ovs = &settings.ovs;
    let names = [&ovs.integration_bridge, &ovs.tunnel_bridge].into_iter().chain(ovs.bridge_mappings.values());
    let mut bridges = Vec::new();
    for name in names.filter(|name| ovsdb.read(|replica| replica.bridges.named(name).is_some())) {
        let openflow = controller.connect(settings, ovsdb, name).await?;
        let flows = openflow.flows(None).await?;
        ensure!(
            force || !flows.iter().any(|flow| flow.table == table::ENTRY && is_ours(flow)),
            "{name} still forwards by isospin's flows. Start the stock agent and wait for it to clean up stale flows, \
             which it does once a port here changes, or pass --force to cut the host's traffic"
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
        let flow_changes = flow_changes.chain([addresses::removal()]);
        let mut changes: Vec<_> =
            flow_changes.chain(meters.iter().map(|meter| Change::RemoveMeter(meter.id))).collect();
        let has_group = openflow.groups().await?.iter().any(|group| group.id == GROUP);
        changes.extend(has_group.then_some(Change::RemoveGroup(GROUP)));
        openflow.commit(&changes).await?;
        openflow.set_fragment_mode(FragmentMode::Normal).await?;
        if !ours.is_empty() || !meters.is_empty() {
            removed.push(format!("{} flows and {} meters from {name}", ours.len(), meters.len()));
        }
        removed.extend(has_group.then(|| format!("the load balancers' group from {name}")));
        let change = ovsdb.read(|replica| idle_balancer_tunnels(settings, replica, name, &theirs));
        if !change.is_empty() {
            ovsdb.commit(change).await?;
            removed.push(format!("the tunnels to the load balancers from {name}"));
        }
    }
    ovsdb.commit(ovsdb.read(|replica| unbound_learning(settings, replica))).await?;
    let change = ovsdb.read(queues::release);
    if !change.is_empty() {
        ovsdb.commit(change).await?;
        removed.push("the uplinks' queues for minimum bandwidth".to_owned());
    }
    ovsdb.commit(ovsdb.read(unrecord_addresses)).await?;
    cache::discard(settings)?;
    Ok(removed)
}

/// Removes the records of who had which address, which a stock agent would not keep up to date.
fn unrecord_addresses(replica: &Replica) -> Transaction {
    let mut change = Transaction::new();
    for row in replica.ports.iter().filter(|row| row.external_ids.contains_key(wiring::ADDRESSES)) {
        change.remove_keys(row.id, Port::EXTERNAL_IDS, [wiring::ADDRESSES]);
    }
    change
}

/// Removes the limits on the tables in which the bridges learned addresses for us.
fn unbound_learning(settings: &Settings, replica: &Replica) -> Transaction {
    let ovs = &settings.ovs;
    let mut change = Transaction::new();
    for (name, table) in [(&ovs.integration_bridge, learned::INTEGRATION), (&ovs.tunnel_bridge, learned::TUNNEL)] {
        let mut tables = replica.bridges.named(name).map(|row| row.flow_tables.clone()).unwrap_or_default();
        if tables.remove(&table.number.into()).is_some() {
            change.set(name, Bridge::FLOW_TABLES, tables);
        }
    }
    change
}

/// Deletes the tunnels to load balancers, but for those that one of the flows that stay on `bridge` listens to.
fn idle_balancer_tunnels(settings: &Settings, replica: &Replica, bridge: &str, staying: &[&Flow]) -> Transaction {
    let mut change = Transaction::new();
    let Some(setup) = layout::tunnel_setup(settings).filter(|setup| setup.bridge == bridge) else { return change };
    let heard = BTreeSet::from_iter(staying.iter().filter_map(|flow| flow.matches.value(Field::InPort)));
    let tunnels = setup.balancers.iter().filter_map(|&address| setup.find(replica, (TunnelType::Vxlan, address)));
    let idle = tunnels.filter(|tunnel| tunnel.number().is_none_or(|port| !heard.contains(&port.0.into())));
    for port in idle.filter_map(|tunnel| replica.port_of(tunnel)) {
        change.delete_port(port.id);
    }
    change
}

fn is_ours(flow: &Flow) -> bool {
    matches!(flow.cookie, COOKIE | LEARNED_COOKIE) || addresses::is_ours(flow)
}

fn meter_of(flow: &Flow) -> Option<u32> {
    if let Action::Meter(id) = flow.actions.first()? { Some(*id) } else { None }
}
