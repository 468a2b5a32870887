//! Asks the server who owns the addresses on other hosts to which connections lead, and asks again whenever pushes may
//! have been missed. The answers are kept on disk for the next agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::IpAddr,
    time::Duration,
};

use anyhow::Result;
use ipnet::IpNet;
use isospin_model::NetworkId;
use isospin_supervision::Life;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::userspace;
use crate::{
    actors::switch::Switch,
    host::{conntrack_zone, files},
    plan::conntrack::Peers,
    settings::DatapathType,
};

pub(super) const FILE: &str = "isospin/ovs-peers.json";
const PRIVATE: u32 = 0o600;
const INTERVAL: Duration = Duration::from_secs(10);
/// With very many connections, the interval is this many times as long as it takes to read them.
const REST: u32 = 50;
const PER_CALL: usize = 100;
/// Of one network in one interval, so that a guest that scans its subnet costs the server little.
const MOST_ASKED: usize = 500;

/// What the server has said about a network since pushes may last have been missed.
#[derive(Default)]
struct Asked {
    subnets: Option<Vec<IpNet>>,
    addresses: BTreeSet<IpAddr>,
}

pub(super) async fn run(switch: &Switch, life: &Life) -> Result<Infallible> {
    let (conntrack, path) = (&switch.conntrack, switch.settings.common.state_path.join(FILE));
    let file = path.clone();
    let text = files::blocking(move || Ok(files::salvage(&file))).await?;
    let mut saved: Peers = serde_json::from_str(&text).unwrap_or_default();
    conntrack.zones.borrow_mut().recall(saved.clone());
    life.ready();
    let (mut pulls, mut completion) = (switch.cache.full_pulls(), switch.takeover.completion());
    let mut asked = BTreeMap::<NetworkId, Asked>::new();
    pulls.wait_for(|&round| round > 0).await?;
    loop {
        // Before that, a network without ports may only be waiting for them.
        completion.wait_for(|&is_complete| is_complete).await?;
        let (began, mut pause) = (Instant::now(), INTERVAL);
        match tracked(switch).await {
            Ok(tracked) => {
                pause = pause.max(began.elapsed() * REST);
                asked.retain(|network, _| tracked.contains_key(network));
                for (network, addresses) in tracked {
                    if let Err(error) = ask(switch, network, addresses, asked.entry(network).or_default()).await {
                        warn!(%network, "cannot learn who owns the addresses that connections lead to: {error:#}");
                    }
                }
            }
            Err(error) => warn!("cannot list the tracked connections: {error:#}"),
        }
        if let Some(peers) = once_swept(switch).await.filter(|peers| *peers != saved) {
            let (file, text) = (path.clone(), serde_json::to_vec(&peers)?);
            match files::blocking(move || files::replace(&file, &text, PRIVATE)).await {
                Ok(()) => saved = peers,
                Err(error) => warn!("{error:#}"),
            }
        }
        tokio::select! {
            biased;
            changed = pulls.changed() => {
                changed?;
                asked.clear();
            }
            () = conntrack.missed_pushes.notified() => asked.clear(),
            () = sleep(pause) => {}
        }
    }
}

async fn tracked(switch: &Switch) -> Result<BTreeMap<NetworkId, BTreeSet<IpAddr>>> {
    let has_ports = switch.conntrack.zones.borrow().has_ports();
    let destinations = match switch.settings.ovs.datapath_type {
        _ if !has_ports => BTreeSet::new(),
        DatapathType::System => files::blocking(|| Ok(conntrack_zone::destinations()?)).await?,
        DatapathType::Netdev => userspace::destinations(switch).await?,
    };
    // Open vSwitch may have gone meanwhile, and the ports with it.
    anyhow::ensure!(switch.takeover.is_complete(), "the switch is being taken over");
    Ok(switch.conntrack.zones.borrow_mut().track(destinations))
}

async fn ask(switch: &Switch, network: NetworkId, mut tracked: BTreeSet<IpAddr>, asked: &mut Asked) -> Result<()> {
    asked.addresses.retain(|address| tracked.remove(address));
    if switch.cache.server_trouble().is_some() {
        return Ok(());
    }
    if asked.subnets.is_none() {
        asked.subnets = Some(switch.cache.pull_subnets(network).await?);
    }
    tracked.retain(|address| asked.subnets.iter().flatten().any(|subnet| subnet.contains(address)));
    for page in Vec::from_iter(tracked.into_iter().take(MOST_ASKED)).chunks(PER_CALL) {
        let question = switch.conntrack.zones.borrow().question(network, page);
        let owners = switch.cache.pull_owners(network, page).await?;
        switch.conntrack.change(|zones| zones.answer(question, &owners));
        asked.addresses.extend(page);
    }
    Ok(())
}

/// The owners, as soon as the connections to their predecessors have gone. `None` if that takes long.
async fn once_swept(switch: &Switch) -> Option<Peers> {
    let (zones, mut swept) = (&switch.conntrack.zones, switch.conntrack.swept.subscribe());
    drop(timeout(INTERVAL, swept.wait_for(|()| zones.borrow().peers().is_some())).await);
    zones.borrow().peers().cloned()
}
