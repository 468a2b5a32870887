//! The tunnel endpoints and each network's forwarding entries, as they are held.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{Mac, NetworkId, PortId, Segment, TunnelType};
use serde::{Deserialize, Serialize};

use super::sync_state::{FROM_DISK, Tick};
use crate::msgs::{
    l2::FdbEntry,
    objects::{Placement, Port},
};

/// Where a network's frames go.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Forwarding {
    pub flood: BTreeSet<IpAddr>,
    pub unicast: BTreeMap<Mac, IpAddr>,
    pub arp: BTreeMap<IpAddr, Mac>,
}

/// [`Forwarding`], with when each entry was added.
#[derive(Default)]
pub(super) struct Table {
    pub flood: BTreeMap<IpAddr, Tick>,
    pub unicast: BTreeMap<Mac, (IpAddr, Tick)>,
    pub arp: BTreeMap<IpAddr, (Mac, Tick)>,
    /// The keys of the entries that a pushed port contradicts, which are not used.
    pub masked_macs: BTreeSet<Mac>,
    pub masked_ips: BTreeSet<IpAddr>,
    /// Each with when it was last heard of.
    pub migrations: BTreeMap<PortId, (Migration, Tick)>,
    pub seeded: bool,
}

impl Table {
    pub(super) fn size(&self) -> usize {
        self.flood.len() + self.unicast.len() + self.arp.len()
    }

    /// Says whether anything changed.
    pub(super) fn add(&mut self, remote: IpAddr, entry @ FdbEntry(mac, ip): FdbEntry, now: Tick) -> bool {
        if entry == FdbEntry::FLOOD {
            return self.flood.insert(remote, now).is_none();
        }
        let moved = self.unicast.insert(mac, (remote, now)).is_none_or(|(old, _)| old != remote);
        let unmasked = self.masked_macs.remove(&mac) | self.masked_ips.remove(&ip);
        self.arp.insert(ip, (mac, now)).is_none_or(|(old, _)| old != mac) || moved || unmasked
    }

    /// After a migration the old host's removal may follow the new host's addition, and must not undo it.
    pub(super) fn remove(&mut self, remote: IpAddr, entry @ FdbEntry(mac, _): FdbEntry) {
        if entry == FdbEntry::FLOOD {
            self.flood.remove(&remote);
        } else if self.unicast.get(&mac).is_none_or(|&(at, _)| at == remote) {
            self.unicast.remove(&mac);
            self.remove_address(entry);
        }
    }

    pub(super) fn remove_address(&mut self, FdbEntry(mac, ip): FdbEntry) -> bool {
        self.arp.get(&ip).is_some_and(|&(owner, _)| owner == mac) && self.arp.remove(&ip).is_some()
    }

    pub(super) fn remove_endpoint(&mut self, remote: IpAddr) {
        self.flood.remove(&remote);
        self.arp.retain(|_, (mac, _)| self.unicast.get(mac).is_none_or(|&(at, _)| at != remote));
        self.unicast.retain(|_, (at, _)| *at != remote);
    }

    /// Takes the entries that nothing newer contradicts.
    pub(super) fn fill(&mut self, Forwarding { flood, unicast, arp }: Forwarding, when: Tick) {
        fn fill<K: Ord, V>(table: &mut BTreeMap<K, (V, Tick)>, entries: BTreeMap<K, V>, when: Tick) {
            for (key, value) in entries {
                if table.get(&key).is_none_or(|&(_, added)| added == FROM_DISK && when != FROM_DISK) {
                    table.insert(key, (value, when));
                }
            }
        }
        for remote in flood {
            self.flood.entry(remote).or_insert(when);
        }
        fill(&mut self.unicast, unicast, when);
        fill(&mut self.arp, arp, when);
    }
}

pub(super) struct Endpoint {
    pub host: Option<String>,
    pub heard: Tick,
}

#[derive(Default)]
pub(super) struct Overlay {
    pub endpoints: BTreeMap<(TunnelType, IpAddr), Endpoint>,
    /// Deletions that a `tunnel_sync` in flight may not know of.
    pub withdrawn: BTreeMap<(TunnelType, IpAddr), Tick>,
    pub tables: BTreeMap<NetworkId, Table>,
    /// Ports that were not ACTIVE when a pull let entries stand for their sake. Their removal may have been missed,
    /// and then no other is cast when they go.
    pub suspects: BTreeMap<PortId, NetworkId>,
}

impl Overlay {
    pub(super) fn endpoints(&self) -> BTreeSet<(TunnelType, IpAddr)> {
        self.endpoints.keys().copied().collect()
    }

    pub(super) fn networks(&self) -> impl Iterator<Item = NetworkId> {
        self.tables.keys().copied()
    }

    /// The host of each endpoint with this address, if it is known.
    pub(super) fn hosts_at(&self, remote: IpAddr) -> impl Iterator<Item = Option<&String>> {
        let kinds = [TunnelType::Vxlan, TunnelType::Gre, TunnelType::Geneve];
        kinds.into_iter().filter_map(move |kind| self.endpoints.get(&(kind, remote))).map(|it| it.host.as_ref())
    }
}

/// A port that is bound on two hosts.
#[derive(PartialEq, Eq)]
pub(super) struct Migration {
    pub mac: Mac,
    pub hosts: BTreeSet<String>,
    /// The host that has the guest, unless it may be on either.
    pub resident_on: Option<String>,
    pub is_arriving: bool,
}

impl Migration {
    pub(super) fn of(port: &Port, this_host: &str) -> Option<Self> {
        let hosts: BTreeSet<&String> = port.hosts().filter(|host| !host.is_empty()).collect();
        let is_tunnelled = port.bindings.iter().any(|it| matches!(it.segment, Some((_, Segment::Tunnel { .. }))));
        if hosts.len() < 2 || !is_tunnelled || port.is_replicated() {
            return None;
        }
        let settled = port.bindings.iter().find(|binding| binding.active && binding.migrating_to.is_none());
        Some(Self {
            mac: port.mac,
            hosts: hosts.into_iter().cloned().collect(),
            resident_on: settled.map(|binding| binding.host.clone()),
            is_arriving: matches!(port.placement(this_host, None), Placement::Arriving(_)),
        })
    }
}
