//! What a router's routes and rules do with the first packet of a connection, for `isospin trace`.

use std::net::{IpAddr, SocketAddrV4};

use isospin_model::PortId;

use super::Router;
use crate::{
    msgs::{
        router_info::RouterInfo,
        trace::{Arrival, Ends, Step},
    },
    plan::namespace::{Device, METADATA_V4, METADATA_V6},
};

impl Router {
    /// `None` if the packet does not arrive at a port of this router.
    pub(crate) fn cross(&self, info: &RouterInfo, arrival: &Arrival) -> Option<Step> {
        let entry = self.layout.devices.iter().find(|device| device.port == arrival.port)?;
        let (router, asked) = (info.id, arrival.ends);
        let dropped = |why: String| Some(Step::Dropped { reason: format!("router {router} {why}") });

        let mut ends = asked;
        if let IpAddr::V4(address) = asked.destination
            && let Some(inside) =
                self.nat.destination(arrival.protocol, SocketAddrV4::new(address, asked.destination_port))
        {
            (ends.destination, ends.destination_port) = ((*inside.ip()).into(), inside.port());
        }
        let own = self.layout.devices.iter().flat_map(|device| &device.addresses).map(|address| address.addr());
        if own.chain([METADATA_V4.into(), METADATA_V6.into()]).any(|address| address == ends.destination) {
            return Some(Step::ForRouter { router });
        }
        let Some((exit, via)) = self.way_to(ends.destination) else {
            return dropped(format!("has no route to {}", ends.destination));
        };

        let is_gateway = |port| info.gw_port.as_ref().is_some_and(|gateway| gateway.id == port);
        let scope = |port: PortId| {
            let version = if asked.source.is_ipv4() { "4" } else { "6" };
            info.interfaces.iter().chain(&info.gw_port).find(|leg| leg.id == port)?.scope(version)
        };
        let (redirected, leaving) = (ends != asked, is_gateway(exit.port));
        let same_scope = scope(entry.port) == scope(exit.port);
        let floating =
            self.nat.floating.iter().find(|&(_, &fixed)| fixed == asked.source).map(|(&floating, _)| floating);
        let masqueraded = leaving && self.nat.masquerades && !(same_scope && scope(exit.port).is_some());
        let shared = self.nat.shared.filter(|_| masqueraded || (redirected && !is_gateway(entry.port)));
        let source = floating.filter(|_| leaving || redirected).or(shared).filter(|_| asked.source.is_ipv4());
        if !same_scope && !redirected && source.is_none() {
            return dropped("does not route between address scopes".to_owned());
        }
        let leaves_as = Ends { source: source.map_or(asked.source, IpAddr::V4), ..ends };
        Some(Step::Routed { router, port: exit.port, via, arrived_as: asked, leaves_as })
    }

    /// The device and next hop of the longest prefix that holds `destination`.
    fn way_to(&self, destination: IpAddr) -> Option<(&Device, Option<IpAddr>)> {
        let devices = &self.layout.devices;
        let connected =
            devices.iter().flat_map(|device| device.addresses.iter().map(move |prefix| (prefix, device, None)));
        let routed = self.layout.routes.iter().filter_map(|(prefix, hops)| {
            let hop = hops.first()?;
            Some((prefix, devices.iter().find(|device| device.name == hop.device)?, hop.via))
        });
        let ways = connected.chain(routed).filter(|(prefix, ..)| prefix.contains(&destination));
        ways.max_by_key(|(prefix, ..)| prefix.prefix_len()).map(|(_, device, via)| (device, via))
    }
}
