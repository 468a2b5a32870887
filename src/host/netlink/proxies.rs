//! The IPv6 addresses that a device answers neighbour solicitations for, without having them.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr},
};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use nix::libc;
use rtnetlink::{NeighbourAddRequest, packet_route::neighbour::NeighbourFlags};

use super::{Netlink, plain, policy::read_neighbour, unless};
use crate::plan::namespace::{Found, Link};

impl Netlink {
    /// Each with the name of its device, which must be among those `found`.
    pub(super) async fn proxies(&self, found: &Found) -> Result<BTreeSet<(String, Ipv6Addr)>> {
        let entries: Vec<_> = self.handle.neighbours().get().proxies().execute().try_collect().await.map_err(plain)?;
        let mut proxies = BTreeSet::new();
        for entry in entries {
            let link = found.links.values().find(|link| link.index == entry.header.ifindex);
            if let (Some(link), (Some(IpAddr::V6(address)), _)) = (link, read_neighbour(&entry)) {
                proxies.insert((link.name.clone(), address));
            }
        }
        Ok(proxies)
    }

    pub(crate) async fn add_proxy(&self, link: &Link, address: Ipv6Addr) -> Result<()> {
        unless(self.proxy(link, address).execute().await, libc::EEXIST)
            .with_context(|| format!("could not add the NDP proxy for {address} to {}", link.name))
    }

    pub(crate) async fn delete_proxy(&self, link: &Link, address: Ipv6Addr) -> Result<()> {
        let entry = self.proxy(link, address).message_mut().clone();
        unless(self.handle.neighbours().del(entry).execute().await, libc::ENOENT)
            .with_context(|| format!("could not remove the NDP proxy for {address} from {}", link.name))
    }

    fn proxy(&self, link: &Link, address: Ipv6Addr) -> NeighbourAddRequest {
        self.handle.neighbours().add(link.index, address.into()).flags(NeighbourFlags::Proxy)
    }
}
