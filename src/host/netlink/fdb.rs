//! The MAC addresses that a NIC takes in besides its own, as `bridge fdb` shows them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use isospin_model::Mac;
use nix::libc;
use rtnetlink::{
    NeighbourAddRequest,
    packet_route::{
        AddressFamily,
        neighbour::{NeighbourAttribute, NeighbourFlags},
    },
};

use super::{Netlink, plain, unless};
use crate::plan::namespace::Link;

impl Netlink {
    pub(crate) async fn fdb_entries(&self, link: &Link) -> Result<BTreeSet<Mac>> {
        let mut request = self.handle.neighbours().get();
        request.message_mut().header.family = AddressFamily::Bridge;
        let all: Vec<_> = request.execute().try_collect().await.map_err(plain)?;
        let own =
            all.iter().filter(|it| it.header.ifindex == link.index && it.header.flags.contains(NeighbourFlags::Own));
        let macs = own.flat_map(|entry| &entry.attributes).filter_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(octets) => octets.as_slice().try_into().ok().map(Mac),
            _ => None,
        });
        Ok(macs.collect())
    }

    pub(crate) async fn add_fdb_entry(&self, link: &Link, mac: Mac) -> Result<()> {
        let added = self.fdb_entry(link, mac).execute().await;
        unless(added, libc::EEXIST).with_context(|| format!("could not add {mac} to {}", link.name))
    }

    pub(crate) async fn delete_fdb_entry(&self, link: &Link, mac: Mac) -> Result<()> {
        let deleted = self.handle.neighbours().del(self.fdb_entry(link, mac).message_mut().clone()).execute().await;
        unless(deleted, libc::ENOENT).with_context(|| format!("could not remove {mac} from {}", link.name))
    }

    fn fdb_entry(&self, link: &Link, mac: Mac) -> NeighbourAddRequest {
        self.handle.neighbours().add_bridge(link.index, &mac.0).flags(NeighbourFlags::Own)
    }
}
