//! The segments of a network that this host serves, each through a DHCP port of its own.
//!
//! A stock agent runs a dnsmasq for each segment of a routed network, with its files in `<segmentation id>/<network>`.
//! Here one dnsmasq serves them all, since several in one namespace compete for the ports of DHCP and DNS. It reads each
//! segment's options from stock's directory, which also has a link to its pid file. A stock agent that returns finds
//! it by these two, and ends it before starting its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use isospin_model::{NetworkId, PortId, SegmentId};

use crate::msgs::{
    dhcp::{device_id, spare_device_suffix},
    network_info::{NetworkInfo, Port, Subnet},
};

/// Stock's directory for a segment that has no segmentation id, whose port's `device_id` has no suffix.
const UNNUMBERED: &str = "None";

/// The subnets with DHCP on one segment that this host reaches, or all of them if the network is not a routed one.
pub(crate) struct LocalSegment<'a> {
    /// `None` unless the network is routed.
    pub(crate) id: Option<SegmentId>,
    pub(crate) subnets: Vec<&'a Subnet>,
    /// This host's port on it.
    pub(crate) own: Option<&'a Port>,
    /// What that port's `device_id` should be.
    pub(crate) device_id: String,
}

impl LocalSegment<'_> {
    /// Whether the port has an address in each subnet.
    pub(crate) fn is_covered_by(&self, port: &Port) -> bool {
        self.subnets.iter().all(|subnet| port.address_in(subnet.id).is_some())
    }

    /// Whether the port's addresses put it on this segment.
    pub(crate) fn has(&self, port: &Port) -> bool {
        self.id.is_none() || self.subnets.iter().any(|subnet| port.address_in(subnet.id).is_some())
    }

    /// For a message about a port: where it is, if the network has several places.
    pub(crate) fn place(&self) -> String {
        self.id.map(|id| format!(" on segment {id}")).unwrap_or_default()
    }
}

/// This host's ports, on any segment.
pub(crate) fn own_ports<'a>(network: &'a NetworkInfo, host: &str) -> impl Iterator<Item = &'a Port> + use<'a> {
    let own = device_id(network.id, host);
    network.ports.values().filter(move |port| port.device_owner == Port::DHCP_OWNER && port.device_id.starts_with(&own))
}

pub(crate) fn local<'a>(network: &'a NetworkInfo, host: &str) -> Vec<LocalSegment<'a>> {
    let mut by_segment = BTreeMap::<_, Vec<_>>::new();
    for subnet in &network.subnets {
        by_segment.entry(subnet.segment_id).or_default().push(subnet);
    }
    let (ports, plain) = (Vec::from_iter(own_ports(network, host)), device_id(network.id, host));
    let mut segments = Vec::new();
    for (id, subnets) in by_segment {
        let number = network.segments.iter().find(|it| Some(it.id) == id).and_then(|it| it.segmentation_id);
        let stocks = number.map_or_else(|| plain.clone(), |number| format!("{plain}-{number}"));
        let is_free = ports.iter().all(|port| port.device_id != stocks);
        let mut segment = LocalSegment { id, subnets, own: None, device_id: stocks };
        let here = ports.iter().copied().filter(|port| segment.has(port));
        segment.own = here.min_by_key(|port| port.device_id != segment.device_id);
        match (segment.own, id) {
            // A port from before the network was routed gets the name by which a stock agent would look for it.
            (Some(own), _) if own.device_id == plain && is_free => {}
            (Some(own), _) => segment.device_id.clone_from(&own.device_id),
            // Segments of two physical networks may have the same segmentation id, or none.
            (None, Some(id)) if !is_free => segment.device_id = format!("{plain}-{}", spare_device_suffix(id)),
            (None, _) => {}
        }
        segments.push(segment);
    }
    segments
}

/// This host's port on each segment that has one.
pub(crate) fn serving(network: &NetworkInfo, host: &str) -> Vec<Port> {
    local(network, host).iter().filter_map(|segment| segment.own.cloned()).collect()
}

/// The ports of a routed network that are on a segment where this host should have a port, and has none.
pub(crate) fn unserved(network: &NetworkInfo, host: &str) -> BTreeSet<PortId> {
    if !network.is_routed() {
        return BTreeSet::new();
    }
    let segments = local(network, host).into_iter().filter(|segment| segment.own.is_none());
    segments
        .flat_map(|segment| network.ports.values().filter(move |port| segment.has(port)))
        .map(|port| port.id)
        .collect()
}

/// This host's ports that serve none of its segments, and can be released without one that does.
pub(crate) fn surplus<'a>(network: &'a NetworkInfo, host: &str) -> Vec<&'a Port> {
    if !network.is_routed() {
        return Vec::new();
    }
    let kept = Vec::from_iter(local(network, host).iter().filter_map(|segment| segment.own));
    own_ports(network, host).filter(|port| kept.iter().all(|kept| kept.device_id != port.device_id)).collect()
}

/// The directory of the segment that this host's port is on. `confs` is `dhcp_confs`.
pub(crate) fn directory(confs: &Path, own: &Port) -> PathBuf {
    let network = own.network_id.to_string();
    let suffix = own.device_id.split_once(&format!("{network}-")).map(|(_, suffix)| suffix);
    // Any user may choose the `device_id` of a port.
    confs.join(suffix.filter(|suffix| is_directory_name(suffix)).unwrap_or(UNNUMBERED)).join(network)
}

/// Whether an entry of `dhcp_confs` with this name holds segments' directories.
pub(crate) fn is_directory_name(name: &str) -> bool {
    let id = name.split_once('-').and_then(|(_, id)| id.parse().ok());
    name == UNNUMBERED || name.parse::<u32>().is_ok() || id.is_some_and(|id| spare_device_suffix(id) == name)
}

/// The `device_id` of the port for which there is a directory under this name.
pub(crate) fn device_id_for(name: &str, network: NetworkId, host: &str) -> String {
    let plain = device_id(network, host);
    if name == UNNUMBERED { plain } else { format!("{plain}-{name}") }
}
