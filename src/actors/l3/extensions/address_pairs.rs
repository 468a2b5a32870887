//! The actor that points a distributed router's neighbour entry at the guest that holds the address, where several
//! ports list it. It hears the gratuitous ARP or advertisement of a hand-over, and asks in case it has missed one.
//! For a pair that is a prefix, it passes the kernel's own requests on to the guests that list it.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    net::IpAddr,
    time::Duration,
};

use anyhow::Result;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, try_join_all},
};
use ipnet::IpNet;
use isospin_model::{Mac, RouterId};
use isospin_supervision::{Backoff, Child};
use tokio::{
    task::yield_now,
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, info};

use super::{
    extension::{Applied, Extension, RouterExtension},
    targets::Targets,
};
use crate::{
    host::{netlink::Netlink, netns::Netns, packets::NeighbourSocket},
    plan::{
        namespace::Layout,
        router::probes::{self, Claim},
    },
    settings::AgentMode,
};

/// How long a holder is believed without a word from it.
const TRUST: Duration = Duration::from_secs(10);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), TRUST);
/// A guest that floods its network with ARP gets no more of the agent's time than this allows.
const FRAMES_BETWEEN_PAUSES: u32 = 64;
const PAUSE: Duration = Duration::from_millis(10);
/// The kernel asks again for an address whose request is forgotten.
const OPEN_QUESTIONS: usize = 1024;

/// Only a distributed router's copies have to be told who holds an address.
pub(crate) struct AddressPairs(pub AgentMode);

impl Extension for AddressPairs {
    fn for_router(&self, _: RouterId) -> Option<Box<dyn RouterExtension>> {
        (self.0 != AgentMode::Legacy).then(|| Box::new(Targets::<Interface>::new()) as _)
    }
}

impl RouterExtension for Targets<Interface> {
    fn children(&self) -> Vec<Child> {
        vec![self.child("address-pairs", describe, follow_all)]
    }

    fn update<'a>(&'a self, applied: &'a Applied<'a>) -> LocalBoxFuture<'a, Result<()>> {
        let interfaces = interfaces(&applied.plan.main.layout);
        // An entry that has just been written has a mere guess at the holder.
        let mut shared = interfaces.iter().flat_map(|interface| interface.shared.keys());
        let has_guess = shared.any(|address| applied.progress.new_neighbours.contains(address));
        self.set(applied.netns, interfaces, has_guess);
        ready(Ok(())).boxed_local()
    }

    fn remove<'a>(&'a self, _: Option<&'a Netns>) -> LocalBoxFuture<'a, Result<()>> {
        self.clear();
        ready(Ok(())).boxed_local()
    }
}

/// One of the router's devices that has shared addresses or prefixes.
#[derive(Clone, PartialEq)]
struct Interface {
    name: String,
    mac: Mac,
    shared: BTreeMap<IpAddr, BTreeSet<Mac>>,
    prefixes: BTreeSet<(IpNet, Mac)>,
}

fn interfaces(layout: &Layout) -> Vec<Interface> {
    let Some(policy) = &layout.policy else { return Vec::new() };
    let all = layout.devices.iter().map(|device| Interface {
        name: device.name.clone(),
        mac: device.mac,
        shared: policy.shared.get(&device.name).cloned().unwrap_or_default(),
        prefixes: policy.prefixes.get(&device.name).cloned().unwrap_or_default(),
    });
    all.filter(|interface| !(interface.shared.is_empty() && interface.prefixes.is_empty())).collect()
}

fn describe(interfaces: &[Interface]) -> String {
    let count = |of: fn(&Interface) -> usize| interfaces.iter().map(of).sum::<usize>();
    format!("{} shared addresses, {} prefixes", count(|it| it.shared.len()), count(|it| it.prefixes.len()))
}

async fn follow_all(netns: &Netns, interfaces: &[Interface]) -> Result<()> {
    let netlink = Netlink::within(netns).await?;
    try_join_all(interfaces.iter().map(|interface| interface.follow(netns, &netlink))).await.map(drop)
}

/// What is known of one address's holder.
struct Search {
    holder: Option<Mac>,
    /// The rounds of probes since it was last heard. The first goes to the holder alone, and the others to all.
    rounds: u32,
    next_round: Instant,
}

impl Search {
    /// Says whether the holder is another now.
    fn hear(&mut self, claim: Claim) -> bool {
        let is_new = self.holder != Some(claim.mac);
        // Two guests may both hold the address, and answer different hosts. Each host stays with its own.
        if is_new && claim.is_answer && self.rounds < 2 {
            return false;
        }
        *self = Self { holder: Some(claim.mac), rounds: 0, next_round: Instant::now() + TRUST };
        is_new
    }
}

impl Interface {
    /// Returns if the device is not there. A new one gets new entries, and the actor starts afresh then.
    async fn follow(&self, netns: &Netns, netlink: &Netlink) -> Result<()> {
        let socket = NeighbourSocket::open(netns, &self.name).await?;
        let Some((socket, link)) = socket.zip(netlink.link(&self.name).await?) else { return Ok(()) };
        let entries = netlink.permanent_neighbours().await?.remove(&link.index).unwrap_or_default();
        let start = |address| Search { holder: entries.get(address).copied(), rounds: 0, next_round: Instant::now() };
        let mut searches: BTreeMap<_, _> = self.shared.keys().map(|address| (*address, start(address))).collect();
        drop(entries);

        let (mut next_round, mut frames, mut asked) = (Instant::now(), 0, BTreeSet::new());
        loop {
            let frame = tokio::select! {
                // A device that goes down says so once.
                frame = socket.receive() => frame.unwrap_or_default(),
                () = sleep_until(next_round) => {
                    next_round = self.probe(&socket, &mut searches).await;
                    continue;
                }
            };
            frames += 1;
            if let Some(address) = probes::question(&frame, self.mac) {
                if asked.len() >= OPEN_QUESTIONS {
                    asked.clear();
                }
                asked.insert(address);
                for guest in self.prefix_listers(address) {
                    socket.send(&probes::probe(self.mac, guest, address));
                    frames += 1;
                    yield_now().await;
                }
            } else if let Some(claim @ Claim { address, mac, is_answer }) = probes::claim(&frame) {
                let written = match searches.get_mut(&address) {
                    Some(search) => {
                        if self.shared[&address].contains(&mac) && search.hear(claim) {
                            info!(%address, %mac, "a shared address has moved");
                            netlink.set_neighbour(&link, address, mac).await
                        } else {
                            Ok(())
                        }
                    }
                    None if is_answer && self.prefix_listers(address).any(|it| it == mac) && asked.remove(&address) => {
                        netlink.resolve_neighbour(&link, address, mac).await
                    }
                    None => Ok(()),
                };
                // The device may just have gone.
                written.unwrap_or_else(|error| debug!("{error:#}"));
            }
            if frames >= FRAMES_BETWEEN_PAUSES {
                sleep(PAUSE * (frames / FRAMES_BETWEEN_PAUSES)).await;
                frames = 0;
            }
        }
    }

    fn prefix_listers(&self, address: IpAddr) -> impl Iterator<Item = Mac> {
        self.prefixes.iter().filter(move |(prefix, _)| prefix.contains(&address)).map(|(_, mac)| *mac)
    }

    /// Sends the probes that are due, and says when the next are.
    async fn probe(&self, socket: &NeighbourSocket, searches: &mut BTreeMap<IpAddr, Search>) -> Instant {
        let now = Instant::now();
        for (address, search) in searches.iter_mut().filter(|(_, search)| search.next_round <= now) {
            for guest in self.shared[address].iter().filter(|mac| search.rounds > 0 || search.holder == Some(**mac)) {
                socket.send(&probes::probe(self.mac, *guest, *address));
                yield_now().await;
            }
            search.next_round = now + RETRY.delay(search.rounds);
            search.rounds = search.rounds.saturating_add(1);
        }
        searches.values().map(|search| search.next_round).min().unwrap_or(now + TRUST)
    }
}
