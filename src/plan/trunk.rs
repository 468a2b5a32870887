//! The rows that join a trunk's bridge to the integration bridge, under the stock agent's names.
//!
//! The trunk's bridge is a plain learning switch. Each port of the trunk has a pair of patch ports: the outer end is an
//! access port of its VLAN on the trunk's bridge, and the inner end is an ordinary port of the integration bridge.

use std::collections::BTreeMap;

use isospin_model::{Mac, PortId, TrunkId, VlanId};
use isospin_ovs::{Interface, Port, Replica, Transaction, Values};
use serde_json::json;

use super::wiring::{self, port_id};
use crate::msgs::trunk::BRIDGE_PREFIX;

/// The start of the inner and of the outer end's name: the parent's, then a subport's.
const PREFIXES: [(&str, &str); 2] = [("tpi-", "tpt-"), ("spi-", "spt-")];
const ACCESS: &str = "access";

pub(crate) type Patches = BTreeMap<PortId, Patch>;

/// The pair of patch ports for one port of a trunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Patch {
    pub port: PortId,
    pub mac: Mac,
    /// `None` for the parent, whose frames have no tag.
    pub vlan: Option<VlanId>,
}

/// A trunk's bridge, and the integration bridge.
#[derive(Debug, Clone)]
pub(crate) struct TrunkBridge {
    pub name: String,
    pub integration: String,
}

pub(crate) fn is_trunk_bridge(name: &str) -> bool {
    name.starts_with(BRIDGE_PREFIX)
}

pub(crate) fn is_inner_end(name: &str) -> bool {
    PREFIXES.iter().any(|(inner, _)| name.starts_with(inner))
}

fn is_end(name: &str) -> bool {
    PREFIXES.iter().any(|(inner, outer)| name.starts_with(inner) || name.starts_with(outer))
}

/// The names of the inner and the outer end, given either.
pub(crate) fn ends_of(name: &str) -> Option<[String; 2]> {
    PREFIXES.iter().find_map(|(inner, outer)| {
        let rest = name.strip_prefix(inner).or_else(|| name.strip_prefix(outer))?;
        Some([format!("{inner}{rest}"), format!("{outer}{rest}")])
    })
}

/// Every interface but those of trunks' bridges, which have their ports' ids but other OpenFlow numbers.
pub(crate) fn outside_trunks(replica: &Replica) -> impl Iterator<Item = &Interface> {
    let bridges = replica.bridges.iter().filter(|bridge| !is_trunk_bridge(&bridge.name));
    bridges.flat_map(|bridge| replica.ports_of(bridge)).flat_map(|port| replica.interfaces_of(port))
}

/// Deletes an inner end that has lost its outer one, as happens to all of them when a trunk's bridge is deleted.
pub(crate) fn remove_if_orphan(replica: &Replica, name: &str, change: &mut Transaction) {
    if let Some([inner, outer]) = ends_of(name)
        && replica.ports.named(&outer).is_none()
        && replica.interfaces.named(&inner).is_some_and(|end| end.options.get("peer") == Some(&outer))
        && let Some(row) = replica.ports.named(&inner)
    {
        change.delete_port(row.id);
    }
}

impl Patch {
    /// The inner, then the outer.
    pub(crate) fn ends(&self) -> [String; 2] {
        let (inner, outer) = PREFIXES[usize::from(self.vlan.is_some())];
        [inner, outer].map(|prefix| format!("{prefix}{:.11}", self.port.to_string()))
    }

    fn tag(&self) -> u16 {
        self.vlan.map_or(0, VlanId::get)
    }

    /// Of the guest's own interface, or of an outer end.
    pub(crate) fn read(replica: &Replica, interface: &Interface) -> Option<Self> {
        let is_subport = interface.name.starts_with(PREFIXES[1].1);
        let tag = || VlanId::try_from(u32::from(replica.port_of(interface)?.tag?)).ok();
        Some(Self {
            port: port_id(interface)?,
            mac: interface.external_ids.get("attached-mac")?.parse().ok()?,
            vlan: if is_subport { Some(tag()?) } else { None },
        })
    }
}

impl TrunkBridge {
    fn interfaces<'a>(&self, replica: &'a Replica) -> impl Iterator<Item = &'a Interface> + use<'a> {
        wiring::interfaces_on(replica, &self.name)
    }

    /// The guest's interface, with the patch that its port needs.
    pub(crate) fn guest<'a>(&self, replica: &'a Replica) -> Option<(&'a Interface, Patch)> {
        let devices = self.interfaces(replica).filter(|interface| !is_end(&interface.name));
        devices.filter_map(|device| Some((device, Patch::read(replica, device)?))).max_by_key(|(it, _)| it.number())
    }

    /// The patches that have an outer end here.
    pub(crate) fn patches(&self, replica: &Replica) -> Patches {
        let ends = self.interfaces(replica).filter(|interface| is_end(&interface.name));
        ends.filter_map(|end| Patch::read(replica, end)).map(|patch| (patch.port, patch)).collect()
    }

    /// Adds what the patch lacks. The error says whose rows are in its way.
    pub(crate) fn reconcile(&self, replica: &Replica, patch: &Patch, change: &mut Transaction) -> Result<(), String> {
        let [inner, outer] = &patch.ends();
        for name in [inner, outer] {
            if let Some(other) = replica.interfaces.named(name).and_then(port_id).filter(|&id| id != patch.port) {
                return Err(format!("port {other} to give up the name {name}"));
            }
        }
        let holder = |name: &str| Some(replica.bridge_of(replica.ports.named(name)?)?.name.as_str());
        if let Some(other) = holder(outer).filter(|&bridge| bridge != self.name && is_trunk_bridge(bridge)) {
            return Err(format!("the trunk on bridge {other} to give it up"));
        }
        let ends = [(&self.integration, inner, outer), (&self.name, outer, inner)];
        let is_whole = ends.iter().all(|&(bridge, name, peer)| {
            let leads_there = |end: &Interface| end.kind == "patch" && end.options.get("peer") == Some(peer);
            let end = replica.interfaces.named(name).filter(|end| leads_there(end));
            holder(name) == Some(bridge) && end.and_then(port_id).is_some()
        });
        let access = || Values::new().set(Port::TAG, Some(patch.tag())).set(Port::VLAN_MODE, Some(ACCESS.to_owned()));
        if is_whole {
            let is_access = |row: &Port| row.tag == Some(patch.tag()) && row.vlan_mode.as_deref() == Some(ACCESS);
            if !replica.ports.named(outer).is_some_and(is_access) {
                change.update(outer, access());
            }
            return Ok(());
        }
        // Both are made anew, so that the port is reported again for a guest that has been plugged in again.
        for (bridge, name, peer) in ends {
            if let Some(row) = replica.ports.named(name) {
                change.delete_port(row.id);
            }
            let ids = [("iface-id", patch.port.to_string()), ("attached-mac", patch.mac.to_string())];
            let port = if name == outer { access() } else { Values::new() };
            change.add_port(bridge, name, port, Values::patch(peer).map(Interface::EXTERNAL_IDS, ids));
        }
        Ok(())
    }

    /// Why the patch carries nothing yet, if it does not.
    pub(crate) fn awaited(&self, replica: &Replica, patch: &Patch) -> Option<String> {
        let mut change = Transaction::new();
        if let Err(obstacle) = self.reconcile(replica, patch, &mut change) {
            return Some(obstacle);
        }
        if !change.is_empty() {
            return Some("its patch ports to be made".to_owned());
        }
        let ends = patch.ends();
        let closed =
            ends.iter().filter_map(|name| replica.interfaces.named(name)).find(|end| end.number().is_none())?;
        let error = closed.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        Some(format!("ovs-vswitchd to open {}{error}", closed.name))
    }

    /// Deletes both ends of each patch here that has a name which `is_wanted` does not know.
    pub(crate) fn remove_others(&self, replica: &Replica, is_wanted: impl Fn(&str) -> bool, change: &mut Transaction) {
        let unwanted = self.interfaces(replica).filter(|end| !is_wanted(&end.name));
        for name in unwanted.filter_map(|end| ends_of(&end.name)).flatten() {
            if let Some(row) = replica.ports.named(&name) {
                change.delete_port(row.id);
            }
        }
    }

    /// Notes on the guest's interface what a returning stock agent needs to take the trunk apart.
    pub(crate) fn record(&self, guest: &Interface, trunk: TrunkId, patches: &Patches, change: &mut Transaction) {
        let subports = Vec::from_iter(patches.values().filter(|patch| patch.vlan.is_some()).map(|patch| patch.port));
        let entries = [
            ("bridge_name", self.name.clone()),
            ("trunk_id", trunk.to_string()),
            ("subport_ids", json!(subports).to_string()),
        ];
        if entries.iter().any(|(key, value)| guest.external_ids.get(*key) != Some(value)) {
            change.put(guest.id, Interface::EXTERNAL_IDS, entries);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_stock_agents() {
        let (port, mac) = ("0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d".parse().unwrap(), Mac::ZERO);
        let [parent, subport] = [None, VlanId::try_from(7).ok()].map(|vlan| Patch { port, mac, vlan }.ends());
        assert_eq!(
            [&parent, &subport],
            [&["tpi-0a1b2c3d-4e", "tpt-0a1b2c3d-4e"], &["spi-0a1b2c3d-4e", "spt-0a1b2c3d-4e"]]
        );
        assert_eq!(ends_of(&subport[1]), Some(subport));
        assert_eq!(
            (ends_of("tap0a1b2c3d-4e"), is_inner_end(&parent[0]), is_inner_end(&parent[1])),
            (None, true, false)
        );
        assert_eq!(crate::msgs::trunk::bridge_name(TrunkId(port.0)), "tbr-0a1b2c3d-4");
    }
}
