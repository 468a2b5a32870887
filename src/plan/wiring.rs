//! The rows that the OVS agent keeps in OVSDB, under the stock agent's names. Each function adds to a transaction
//! what is missing or wrong, and so adds nothing to a host that is in order.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use blake2::{Blake2b, digest::consts::U20};
use isospin_model::{NetworkId, PortId, Segment, TunnelType};
use isospin_ovs::{Bridge, Controller, FlowTable, Interface, Map, Port, Replica, Transaction, Values};
use sha1::{Digest, Sha1};

use super::flows::{LocalVlan, learned::LearnedTable, vlans::Record};

const LONGEST_NAME: usize = 15;
const USUAL_VXLAN_PORT: u16 = 4789;
/// What an empty list of `protocols` allows. It is written out since a stock agent adds to the list as it starts, and
/// can die when that makes a bridge which has a controller reconnect.
const EVERY_VERSION: [&str; 6] = ["OpenFlow10", "OpenFlow11", "OpenFlow12", "OpenFlow13", "OpenFlow14", "OpenFlow15"];

/// The peer of a patch port that must carry nothing yet.
const NO_PEER: &str = "nonexistent-peer";

/// How a bridge is to be set up.
#[derive(Debug, Clone)]
pub(crate) struct BridgeSetup {
    pub name: String,
    /// Whether to make the bridge if it is missing. Physical bridges are the operator's.
    pub create: bool,
    pub datapath_type: &'static str,
    /// Nothing listens there. The row is for a returning stock agent, because adding a first one wipes the flows.
    pub controller: SocketAddr,
    pub probe_ms: i64,
    /// Whether it may get a group that hashes on chosen fields, which takes OpenFlow 1.5.
    pub hashing: bool,
    pub snooping: Option<bool>,
    /// The table that its flows teach, and the most entries that this may hold; 0 for any number.
    pub learned: Option<(LearnedTable, u32)>,
    pub other_config: Map,
}

impl BridgeSetup {
    pub(crate) fn reconcile(&self, replica: &Replica, change: &mut Transaction) {
        let found = replica.bridges.named(&self.name);
        if found.is_none() && !self.create {
            return;
        }
        let blank = Bridge::default();
        let (bridge, name) = (found.unwrap_or(&blank), &self.name);
        if found.is_none() {
            change.add_bridge(name, Values::new());
        }
        if bridge.fail_mode.as_deref() != Some("secure") {
            change.set(name, Bridge::FAIL_MODE, Some("secure".to_owned()));
        }
        let datapath_type = if bridge.datapath_type.is_empty() { "system" } else { &bridge.datapath_type };
        if datapath_type != self.datapath_type {
            change.set(name, Bridge::DATAPATH_TYPE, self.datapath_type);
        }
        let versions = if bridge.protocols.is_empty() {
            Vec::from(EVERY_VERSION)
        } else {
            Vec::from_iter(["OpenFlow14"].into_iter().chain(self.hashing.then_some("OpenFlow15")))
        };
        if !versions.iter().all(|&version| bridge.protocols.contains(version)) {
            change.add(name, Bridge::PROTOCOLS, versions);
        }
        if let Some(snooping) = self.snooping.filter(|&wanted| wanted != bridge.mcast_snooping_enable) {
            change.set(name, Bridge::MCAST_SNOOPING_ENABLE, snooping);
        }
        if !includes(&bridge.other_config, &self.other_config) {
            change.put(name, Bridge::OTHER_CONFIG, &self.other_config);
        }
        if let Some((table, most)) = self.learned {
            self.bound(replica, bridge, table, most, change);
        }
        match controller_of(replica, bridge) {
            Some(row) => {
                if row.inactivity_probe != Some(self.probe_ms) {
                    change.set(row.id, Controller::INACTIVITY_PROBE, Some(self.probe_ms));
                }
                // Any user may listen on a port that the agent does not hold.
                let named = row.target.strip_prefix("tcp:").and_then(|address| address.parse::<SocketAddr>().ok());
                if named.is_some_and(|named| named.ip() == self.controller.ip() && named != self.controller) {
                    change.set(row.id, Controller::TARGET, format!("tcp:{}", self.controller));
                }
            }
            None => {
                let row = Values::new()
                    .set(Controller::TARGET, format!("tcp:{}", self.controller))
                    .set(Controller::INACTIVITY_PROBE, Some(self.probe_ms));
                let row = change.insert(row);
                change.add(name, Bridge::CONTROLLER, [row]);
            }
        }
    }

    /// Makes a full table give up an entry of the network that has the most, so that none can crowd the others out.
    fn bound(&self, replica: &Replica, bridge: &Bridge, table: LearnedTable, most: u32, change: &mut Transaction) {
        let (limit, policy, groups) = ((most > 0).then_some(most), Some("evict".to_owned()), table.eviction_groups());
        let found = bridge.flow_tables.get(&table.number.into()).and_then(|&id| replica.flow_tables.get(id));
        if found.is_some_and(|row| row.flow_limit == limit && row.overflow_policy == policy && row.groups == groups) {
            return;
        }
        let row = Values::new()
            .set(FlowTable::FLOW_LIMIT, limit)
            .set(FlowTable::OVERFLOW_POLICY, policy)
            .set(FlowTable::GROUPS, groups);
        let mut tables = bridge.flow_tables.clone();
        tables.insert(table.number.into(), change.insert(row));
        change.set(&self.name, Bridge::FLOW_TABLES, tables);
    }
}

pub(crate) fn controller_of<'a>(replica: &'a Replica, bridge: &Bridge) -> Option<&'a Controller> {
    bridge.controller.iter().find_map(|&id| replica.controllers.get(id))
}

/// The pair of ports that joins another bridge to the integration bridge.
#[derive(Debug, Clone)]
pub(crate) struct Pair {
    /// On the integration bridge.
    pub inner: End,
    pub outer: End,
    pub veth: bool,
    pub inner_config: Map,
}

#[derive(Debug, Clone)]
pub(crate) struct End {
    pub bridge: String,
    pub name: String,
}

impl Pair {
    /// Adds the ends that are missing. They carry nothing until [`Pair::join`].
    pub(crate) fn reconcile(&self, replica: &Replica, change: &mut Transaction) {
        for End { bridge, name } in [&self.inner, &self.outer] {
            let found = replica.ports.named(name);
            if found.and_then(|port| replica.bridge_of(port)).is_none_or(|holder| holder.name != *bridge) {
                if let Some(misplaced) = found {
                    change.delete_port(misplaced.id);
                }
                change.add_port(bridge, name, Values::new(), Values::patch(NO_PEER));
            }
        }
        if replica.ports.named(&self.inner.name).is_none_or(|port| !includes(&port.other_config, &self.inner_config)) {
            change.put(&self.inner.name, Port::OTHER_CONFIG, &self.inner_config);
        }
    }

    /// Has the switch let go of both ends.
    pub(crate) fn part(&self, change: &mut Transaction) {
        change.update(&self.inner.name, Values::patch(NO_PEER)).update(&self.outer.name, Values::patch(NO_PEER));
    }

    pub(crate) fn join(&self, replica: &Replica, change: &mut Transaction) {
        for (name, peer) in [(&self.inner.name, &self.outer.name), (&self.outer.name, &self.inner.name)] {
            let joined = replica.interfaces.named(name).is_some_and(|end| match self.veth {
                true => is_kernel_device(end),
                false => end.kind == "patch" && end.options.get("peer") == Some(peer),
            });
            if !joined {
                let device = || Values::new().set(Interface::KIND, "").set(Interface::OPTIONS, Map::new());
                change.update(name, if self.veth { device() } else { Values::patch(peer) });
            }
        }
    }
}

/// The Neutron port that an interface was plugged in for.
pub(crate) fn port_id(interface: &Interface) -> Option<PortId> {
    interface.external_ids.get("attached-mac").and(interface.external_ids.get("iface-id"))?.parse().ok()
}

pub(crate) fn interfaces_on<'a>(replica: &'a Replica, bridge: &str) -> impl Iterator<Item = &'a Interface> + use<'a> {
    let ports = replica.bridges.named(bridge).into_iter().flat_map(|bridge| replica.ports_of(bridge));
    ports.flat_map(|port| replica.interfaces_of(port))
}

/// Whether the interface is a device that somebody other than the switch makes.
pub(crate) fn is_kernel_device(interface: &Interface) -> bool {
    matches!(interface.kind.as_str(), "" | "system")
}

/// `prefix` and `bridge`, shortened with a hash where that is too long for a device.
pub(crate) fn end_name(prefix: &str, bridge: &str) -> String {
    let whole = format!("{prefix}{bridge}");
    if whole.len() <= LONGEST_NAME {
        return whole;
    }
    let hash = hex::encode(&Sha1::digest(bridge)[..3]);
    whole.chars().take(LONGEST_NAME - hash.len()).chain(hash.chars()).collect()
}

/// The far end of a tunnel.
pub(crate) type Endpoint = (TunnelType, IpAddr);

/// What all tunnels of a host have in common.
#[derive(Debug, Clone)]
pub(crate) struct TunnelSetup {
    pub bridge: String,
    pub local_ip: IpAddr,
    pub vxlan_udp_port: u16,
    pub dont_fragment: bool,
    pub checksum: bool,
    /// A number, or `inherit`.
    pub tos: Option<String>,
    /// The external load balancers, whose VXLAN tunnels have BFD.
    pub balancers: BTreeSet<IpAddr>,
}

impl TunnelSetup {
    /// A tunnel is known by its remote address, since releases of Neutron name IPv6 tunnels differently.
    pub(crate) fn find<'a>(&self, replica: &'a Replica, endpoint: Endpoint) -> Option<&'a Interface> {
        let leads_there = |interface: &&Interface| endpoint_of(interface) == Some(endpoint);
        replica.interfaces.named(&tunnel_name(endpoint)).filter(leads_there).or_else(|| {
            let ports = replica.ports_of(replica.bridges.named(&self.bridge)?);
            ports.flat_map(|port| replica.interfaces_of(port)).find(leads_there)
        })
    }

    pub(crate) fn reconcile(&self, replica: &Replica, endpoint: Endpoint, change: &mut Transaction) {
        let offloaded = replica.switch().is_some_and(|switch| is_on(&switch.other_config, "hw-offload"));
        let options = self.options(endpoint, offloaded);
        let kind = match endpoint {
            (TunnelType::Gre, IpAddr::V6(_)) => "ip6gre",
            (kind, _) => kind.as_str(),
        };
        let name = tunnel_name(endpoint);
        let found = self.find(replica, endpoint).or_else(|| replica.interfaces.named(&name));
        match found {
            Some(found) if found.kind == kind && found.options == options => {}
            Some(found) => _ = change.update(found.id, Values::tunnel(kind, options)),
            None => _ = change.add_port(&self.bridge, &name, Values::new(), Values::tunnel(kind, options)),
        }
        // The other keys, such as the intervals, are the operator's.
        let bfd = Map::from_iter([("enable".to_owned(), "true".to_owned())]);
        if self.leads_to_balancer(endpoint) && found.is_none_or(|found| !includes(&found.bfd, &bfd)) {
            change.put(found.map_or(&name, |found| &found.name), Interface::BFD, &bfd);
        }
    }

    /// This host's own address, and those of another family, get no tunnel.
    pub(crate) fn can_reach(&self, &(_, remote): &Endpoint) -> bool {
        remote != self.local_ip && remote.is_ipv4() == self.local_ip.is_ipv4()
    }

    pub(crate) fn leads_to_balancer(&self, (kind, remote): Endpoint) -> bool {
        kind == TunnelType::Vxlan && self.balancers.contains(&remote)
    }

    /// Why the switch sends nothing to the balancer behind this tunnel, if it is one and BFD does not see it.
    pub(crate) fn silence(&self, tunnel: &Interface) -> Option<String> {
        let status = |key| tunnel.bfd_status.get(key).map_or("unknown", String::as_str);
        let silent = self.leads_to_balancer(endpoint_of(tunnel)?) && status("forwarding") != "true";
        silent.then(|| {
            format!("BFD from the load balancer: the session is {} ({})", status("state"), status("diagnostic"))
        })
    }

    fn options(&self, (kind, remote): Endpoint, offloaded: bool) -> Map {
        let when = |holds: bool, value: &str| holds.then(|| value.to_owned());
        let unusual_port = kind == TunnelType::Vxlan && self.vxlan_udp_port != USUAL_VXLAN_PORT;
        let options = [
            ("local_ip", Some(self.local_ip.to_string())),
            ("remote_ip", Some(remote.to_string())),
            ("in_key", when(true, "flow")),
            ("out_key", when(true, "flow")),
            ("df_default", Some(self.dont_fragment.to_string())),
            ("egress_pkt_mark", when(!offloaded, "0")),
            ("dst_port", when(unusual_port, &self.vxlan_udp_port.to_string())),
            ("csum", when(self.checksum, "true")),
            ("tos", self.tos.clone()),
            ("packet_type", when(kind == TunnelType::Gre && remote.is_ipv6(), "legacy_l2")),
        ];
        options.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}

pub(crate) fn endpoint_of(interface: &Interface) -> Option<Endpoint> {
    let kind = if interface.kind == "ip6gre" { TunnelType::Gre } else { interface.kind.parse().ok()? };
    Some((kind, interface.options.get("remote_ip")?.parse().ok()?))
}

fn tunnel_name((kind, remote): Endpoint) -> String {
    let IpAddr::V4(remote) = remote else {
        let digest = Blake2b::<U20>::digest(remote.to_string());
        let bits = digest[..8].iter().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        let base32 = (0..12).map(|digit| b"abcdefghijklmnopqrstuvwxyz234567"[(bits >> (59 - 5 * digit)) as usize & 31]);
        return format!("{kind}-").chars().chain(base32.map(char::from)).take(LONGEST_NAME).collect();
    };
    format!("{kind}-{:08x}", u32::from(remote))
}

/// Records on a port's row which network it is in. Switching does not read it, but the next agent to start does.
pub(crate) fn bind(port: &Port, vlan: LocalVlan, network: NetworkId, segment: &Segment, change: &mut Transaction) {
    if port.tag != Some(vlan.get()) || port.vlan_mode.as_deref() == Some("trunk") || !port.trunks.is_empty() {
        let access = Values::new().set(Port::TAG, Some(vlan.get())).set(Port::VLAN_MODE, None).set(Port::TRUNKS, []);
        change.update(port.id, access);
    }
    let entries = Record::entries(vlan, network, segment);
    if entries.iter().any(|(key, value)| port.other_config.get(*key) != value.as_ref()) {
        change.remove_keys(port.id, Port::OTHER_CONFIG, entries.iter().map(|(key, _)| key));
        change.put(port.id, Port::OTHER_CONFIG, entries.into_iter().filter_map(|(key, value)| Some((key, value?))));
    }
}

/// Marks a port as being in no network.
pub(crate) fn set_dead_vlan(port: &Port, change: &mut Transaction) {
    if port.tag != Some(LocalVlan::DEAD) {
        let dead = Values::new()
            .set(Port::TAG, Some(LocalVlan::DEAD))
            .set(Port::VLAN_MODE, Some("trunk".to_owned()))
            .set(Port::TRUNKS, [LocalVlan::DEAD]);
        change.update(port.id, dead);
    }
}

/// In the `external_ids` of a port's row: the port, and the addresses whose tracked connections are its own.
pub(crate) const ADDRESSES: &str = "isospin-addresses";

pub(crate) fn record_addresses(port: &Port, record: String, change: &mut Transaction) {
    if port.external_ids.get(ADDRESSES) != Some(&record) {
        change.put(port.id, Port::EXTERNAL_IDS, [(ADDRESSES, record)]);
    }
}

/// Reads a setting that is off by default as Open vSwitch does, which takes `True` as well as `true`.
pub(crate) fn is_on(settings: &Map, key: &str) -> bool {
    settings.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn includes(found: &Map, wanted: &Map) -> bool {
    wanted.iter().all(|(key, value)| found.get(key) == Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_in_any_case() {
        let read = |value: &str| is_on(&Map::from_iter([("hw-offload".to_owned(), value.to_owned())]), "hw-offload");
        assert_eq!(["true", "True", "TRUE", "False", "1", ""].map(read), [true, true, true, false, false, false]);
        assert!(!is_on(&Map::new(), "hw-offload"));
    }

    #[test]
    fn names_are_the_stock_agents() {
        assert_eq!(end_name("int-", "br-ex"), "int-br-ex");
        assert_eq!(end_name("phy-", "br-provider-2"), "phy-br-pr6863cc");
        assert_eq!(tunnel_name((TunnelType::Vxlan, "198.18.1.12".parse().unwrap())), "vxlan-c612010c");
        assert_eq!(tunnel_name((TunnelType::Gre, "2001:db8::12".parse().unwrap())), "gre-utjmqyzkelq");
    }
}
