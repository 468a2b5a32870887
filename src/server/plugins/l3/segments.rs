//! Which hosts reach the segments that a router's ports are on.

use std::collections::BTreeSet;

use isospin_model::SegmentId;

use crate::{
    api::Result,
    server::{
        framework::Context,
        plugins::core::ipam::{routed, serves},
        records::{Network, Port, Router, Subnet},
    },
    settings::ServicePlugin,
};

/// For each of a router's ports on a routed network, that network and the segments on which the port would work.
pub(super) struct RoutedPorts(Vec<(Network, BTreeSet<SegmentId>)>);

impl RoutedPorts {
    pub(super) fn of(cx: &Context, router: &Router) -> Result<Self> {
        let mut found = Vec::new();
        if !cx.settings.server.service_plugins.contains(&ServicePlugin::Segments) {
            return Ok(Self(found));
        }
        for port in cx.get_many::<Port>(router.port_ids())? {
            let mut segments = BTreeSet::from_iter(routed::segment_of(cx, &port)?);
            if segments.is_empty() && !port.fixed_ips.is_empty() {
                continue;
            }
            let Some(network) = cx.get::<Network>(port.network_id)? else { continue };
            // A gateway may wait for a host before it gets an address.
            if port.fixed_ips.is_empty() {
                let subnets = cx.get_many::<Subnet>(&network.subnets)?;
                segments.extend(subnets.iter().filter(|it| serves(it, &port)).filter_map(|it| it.segment_id));
            }
            if !segments.is_empty() {
                found.push((network, segments));
            }
        }
        Ok(Self(found))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of the ports would not work on the host.
    pub(super) fn unreached_from(&self, cx: &Context, host: &str) -> Result<usize> {
        let mut count = 0;
        for (network, segments) in &self.0 {
            let is_reached = routed::segments_on(cx, network, host)?.iter().any(|id| segments.contains(id));
            count += usize::from(!is_reached);
        }
        Ok(count)
    }
}
