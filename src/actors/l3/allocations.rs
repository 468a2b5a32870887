//! Numbers that distributed routers draw from a pool, kept in the files in which a stock agent keeps them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::Range,
    path::Path,
    str::FromStr,
};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use isospin_model::RouterId;

use crate::{
    host::files,
    msgs::router_info::RouterInfo,
    plan::router::{
        distributed::{self, FipAllocation, FipVethPair},
        vrrp::FIP_VETH_ADDRESSES,
    },
    settings::Settings,
};

const PRIORITIES: Range<u32> = 32768..72768;

pub(super) struct Allocations {
    veths: BTreeMap<RouterId, Ipv4Net>,
    priorities: BTreeMap<Ipv4Addr, u32>,
    /// The file does not say whose a floating IP is, so an entry from an earlier run has no owner until it is claimed.
    owners: BTreeMap<Ipv4Addr, RouterId>,
    /// How many there have been since the files were read.
    pub changes: u64,
}

impl Allocations {
    const VETHS: &str = "fip-linklocal-networks";
    const PRIORITIES: &str = "fip-priorities";

    pub(super) fn read(state_path: &Path) -> Self {
        let mut veths: BTreeMap<_, Ipv4Net> = entries(&files::salvage(&state_path.join(Self::VETHS)));
        veths.retain(|_, pair| pair.prefix_len() == 31 && FIP_VETH_ADDRESSES.contains(&*pair));
        let priorities = entries(&files::salvage(&state_path.join(Self::PRIORITIES)));
        Self { veths, priorities, owners: BTreeMap::new(), changes: 0 }
    }

    pub(super) fn veth_pairs(&self) -> impl ExactSizeIterator<Item = FipVethPair> {
        self.veths.iter().map(|(router, pair)| FipVethPair { router: *router, near: pair.network() })
    }

    pub(super) fn allocation(&self, router: RouterId) -> FipAllocation {
        let own = self.owners.iter().filter(|(_, owner)| **owner == router);
        let priorities = own.filter_map(|(address, _)| Some((*address, *self.priorities.get(address)?))).collect();
        FipAllocation { veth: self.veths.get(&router).map(Ipv4Net::network), priorities }
    }

    /// Gives the router what it needs, and takes back the priorities that it no longer does.
    pub(super) fn allocate(&mut self, router: &RouterInfo, settings: &Settings) -> Result<FipAllocation> {
        if distributed::needs_fip_namespace(router, settings) && !self.veths.contains_key(&router.id) {
            let is_free = |pair: &Ipv4Net| !self.veths.values().any(|taken| taken.trunc() == *pair);
            let pair = FIP_VETH_ADDRESSES.subnets(31)?.find(is_free).context("the host has too many routers")?;
            self.veths.insert(router.id, pair);
            self.changes += 1;
        }
        let local = distributed::local_floating_ips(router, settings);
        self.hold(router.id, &local.iter().map(|ip| ip.floating_ip_address).collect())?;
        Ok(self.allocation(router.id))
    }

    /// For a router whose veth pair is gone. Says whether it had one.
    pub(super) fn release(&mut self, router: RouterId) -> Result<bool> {
        let had_pair = self.veths.remove(&router).is_some();
        self.changes += u64::from(had_pair);
        self.hold(router, &BTreeSet::new()).map(|()| had_pair)
    }

    fn hold(&mut self, router: RouterId, addresses: &BTreeSet<Ipv4Addr>) -> Result<()> {
        for (address, _) in
            self.owners.extract_if(.., |address, owner| *owner == router && !addresses.contains(address))
        {
            self.changes += u64::from(self.priorities.remove(&address).is_some());
        }
        self.owners.extend(addresses.iter().map(|address| (*address, router)));
        let new: Vec<_> = addresses.iter().filter(|address| !self.priorities.contains_key(address)).collect();
        if new.is_empty() {
            return Ok(());
        }
        if self.priorities.len() + new.len() > PRIORITIES.len() {
            self.priorities.retain(|address, _| self.owners.contains_key(address));
        }
        let taken: BTreeSet<_> = self.priorities.values().copied().collect();
        let mut free = PRIORITIES.filter(|priority| !taken.contains(priority));
        for address in new {
            self.priorities.insert(*address, free.next().context("the host has too many floating IPs")?);
            self.changes += 1;
        }
        Ok(())
    }

    /// The files' names and contents.
    pub(super) fn files(&self) -> [(&'static str, String); 2] {
        [(Self::VETHS, lines(&self.veths)), (Self::PRIORITIES, lines(&self.priorities))]
    }
}

fn entries<K: FromStr + Ord, V: FromStr>(text: &str) -> BTreeMap<K, V> {
    let pairs = text.lines().filter_map(|line| line.trim().split_once(','));
    pairs.filter_map(|(key, value)| Some((key.parse().ok()?, value.parse().ok()?))).collect()
}

fn lines(entries: &BTreeMap<impl ToString, impl ToString>) -> String {
    entries.iter().map(|(key, value)| key.to_string() + "," + &value.to_string() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stocks_entries_are_kept_and_damaged_ones_dropped() {
        let state = tempfile::tempdir().unwrap();
        let (router, other) = (RouterId::random(), RouterId::random());
        let veths = format!("{router},169.254.77.200/31\r\n{other},10.0.0.0/8\nhalf a li");
        std::fs::write(state.path().join(Allocations::VETHS), veths).unwrap();
        std::fs::write(state.path().join(Allocations::PRIORITIES), "192.0.2.7,32768\n192.0.2.8,many\n").unwrap();
        let [known, new] = [7, 8].map(|last| Ipv4Addr::new(192, 0, 2, last));

        let mut allocations = Allocations::read(state.path());
        allocations.hold(router, &[new, known].into()).unwrap();
        let allocation = allocations.allocation(router);
        assert_eq!((allocation.veth, allocations.allocation(other).veth), (Some([169, 254, 77, 200].into()), None));
        assert_eq!(allocation.priorities, [(known, 32768), (new, 32769)].into());

        allocations.hold(other, &[new].into()).unwrap();
        allocations.release(router).unwrap();
        let saved = allocations.files().map(|(_, text)| text);
        assert_eq!(saved, ["", "192.0.2.8,32769\n"]);
    }
}
