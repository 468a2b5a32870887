//! Gratuitous ARP for a router's new addresses, and neighbour advertisements for its new NDP proxies.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tracing::debug;

use crate::{
    host::{netns::Netns, packets},
    plan::{namespace::Layout, router::distributed::MigrationState},
};

/// The pauses between repeats. A new device reaches nobody until the OVS agent has bound it.
const PAUSES: [Duration; 4] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(6)];

#[derive(Default)]
pub(super) struct Announcements {
    /// For each address, when it is next announced and how often it has been.
    queue: BTreeMap<IpAddr, (Instant, usize)>,
    /// Addresses that the namespace answers for without having them.
    proxied: BTreeMap<Ipv4Addr, MigrationState>,
}

impl Announcements {
    pub(super) fn add(
        &mut self,
        added: &BTreeSet<IpAddr>,
        layout: &Layout,
        proxied: BTreeMap<Ipv4Addr, MigrationState>,
    ) {
        // The kernel announces its own IPv6 addresses.
        let is_unannounced =
            |address: IpAddr| address.is_ipv4() || layout.proxies.iter().flatten().any(|(_, it)| *it == address);
        for &address in added.iter().filter(|address| is_unannounced(**address)) {
            self.queue.insert(address, (Instant::now(), 0));
        }
        for (&address, &stay) in &proxied {
            // A repeat for a guest that is leaving could draw its address back from the new host.
            _ = match (self.proxied.get(&address), stay) {
                (None | Some(MigrationState::Leaving), MigrationState::Settled) => {
                    self.queue.insert(address.into(), (Instant::now(), 0))
                }
                (None, MigrationState::Leaving) => self.queue.insert(address.into(), (Instant::now(), PAUSES.len())),
                (Some(MigrationState::Settled), MigrationState::Leaving) => self.queue.remove(&address.into()),
                _ => None,
            };
        }
        self.proxied = proxied;
    }

    /// Waits until one is due.
    pub(super) async fn due(&self) {
        match self.queue.values().map(|(at, _)| *at).min() {
            Some(first) => sleep_until(first).await,
            None => std::future::pending().await,
        }
    }

    /// Sends those that are due, unless the router has lost the address since.
    pub(super) async fn send(&mut self, netns: &Netns, layout: &Layout) {
        let now = Instant::now();
        let due: BTreeMap<_, _> = self.queue.extract_if(.., |_, (at, _)| *at <= now).collect();
        self.queue.extend(
            due.iter().filter_map(|(address, (_, sent))| Some((*address, (now + *PAUSES.get(*sent)?, sent + 1)))),
        );
        for device in &layout.devices {
            let is_its = |address: &IpAddr| match address {
                IpAddr::V4(v4) => self.proxied.contains_key(v4) || device.addresses.iter().any(|own| own.addr() == *v4),
                IpAddr::V6(v6) => layout.proxies.as_ref().is_some_and(|all| all.contains(&(device.name.clone(), *v6))),
            };
            let addresses: Vec<_> = due.keys().copied().filter(is_its).collect();
            if !addresses.is_empty()
                && let Err(error) = packets::announce(netns, device, addresses).await
            {
                debug!("{error:#}");
            }
        }
    }
}
