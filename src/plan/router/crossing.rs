//! What a router's routes and rules do with the first packet of a connection, for `isospin trace`.

use std::net::{IpAddr, SocketAddrV4};

use isospin_model::PortId;

use super::{
    contents::{Contents, Kind},
    helpers, limits, ndp_proxy,
    planner::Router,
};
use crate::{
    msgs::{
        objects::Direction,
        router_info::{RouterInfo, RouterPort},
        trace::{Arrival, Ends, Step},
    },
    plan::namespace::{Hop, METADATA_V4, METADATA_V6},
};

impl Router {
    /// `None` if the packet does not arrive at a port of this router.
    pub(crate) fn cross(&self, info: &RouterInfo, arrival: &Arrival) -> Option<Step> {
        // The veth pair stands for the port of the `fip-` namespace, which only passes packets on.
        let outlet = self.fip_attachment.as_ref().map(|fip_attachment| &fip_attachment.port);
        let is_served = |address| match address {
            IpAddr::V4(address) if self.main.nat.floating.contains_key(&address) => true,
            _ => self.main.layout.devices.iter().any(|device| device.is_beside(address)),
        };
        if outlet.is_some_and(|port| port.id == arrival.port) && is_served(arrival.ends.destination) {
            return self.main.cross(info, arrival, outlet);
        }
        let has_port = |own: &&Contents| own.layout.devices.iter().any(|device| device.port == arrival.port);
        [&self.main].into_iter().chain(&self.snat).find(has_port)?.cross(info, arrival, outlet)
    }
}

impl Contents {
    fn cross(&self, info: &RouterInfo, arrival: &Arrival, outlet: Option<&RouterPort>) -> Option<Step> {
        let entry = arrival.port;
        let is_gateway = |port| info.gw_port.iter().chain(outlet).any(|gateway| gateway.id == port);
        let (router, asked) = (info.id, arrival.ends);
        let dropped = |why: String| Some(Step::Dropped { reason: format!("router {router} {why}") });

        let mut ends = asked;
        if let IpAddr::V4(address) = asked.destination
            && (is_gateway(entry) || !self.nat.only_from_outside)
            && let Some(inside) =
                self.nat.destination(arrival.protocol, SocketAddrV4::new(address, asked.destination_port))
        {
            (ends.destination, ends.destination_port) = ((*inside.ip()).into(), inside.port());
        }
        let own = self.layout.devices.iter().flat_map(|device| &device.addresses).map(|address| address.addr());
        if own.chain([METADATA_V4.into(), METADATA_V6.into()]).any(|address| address == ends.destination) {
            return Some(Step::ForRouter { router });
        }
        if is_gateway(entry) && ndp_proxy::hides(info, ends.destination) {
            return dropped(format!("has no NDP proxy for {}", ends.destination));
        }
        let Some((exit, via)) = self.way_to(ends, outlet) else {
            return dropped(format!("has no route to {}", ends.destination));
        };

        let scope = |port: PortId| {
            let version = if asked.source.is_ipv4() { "4" } else { "6" };
            let inside = info.interfaces.iter().chain(&info.snat_interfaces);
            inside.chain(&info.gw_port).chain(outlet).find(|port_device| port_device.id == port)?.scope(version)
        };
        let (redirected, leaving) = (ends != asked, is_gateway(exit));
        let same_scope = scope(entry) == scope(exit);
        let floating =
            self.nat.floating.iter().find(|&(_, &fixed)| fixed == asked.source).map(|(&floating, _)| floating);
        let masqueraded = leaving && self.nat.masquerades && !(same_scope && scope(exit).is_some());
        let shared = self.nat.shared.filter(|_| masqueraded || (redirected && !is_gateway(entry)));
        let source = floating.filter(|_| leaving || redirected).or(shared).filter(|_| asked.source.is_ipv4());
        if !same_scope && !redirected && source.is_none() {
            return dropped("does not route between address scopes".to_owned());
        }
        let leaves_as = Ends { source: source.map_or(asked.source, IpAddr::V4), ..ends };
        let helper = helpers::on_port(&info.attached_helpers, arrival.protocol, asked.destination_port);
        let helper = helper.filter(|_| self.kind != Kind::Copy).map(|attached| attached.helper.clone());
        let limit = if leaving {
            limits::describe(info, leaves_as.source, Direction::Egress)
        } else if is_gateway(entry) {
            limits::describe(info, asked.destination, Direction::Ingress)
        } else {
            None
        };
        Some(Step::Routed { router, port: exit, via, arrived_as: asked, leaves_as, helper, limit })
    }

    /// The port and next hop of the longest prefix that holds the destination, or else of the first rule that fits.
    fn way_to(&self, ends: Ends, outlet: Option<&RouterPort>) -> Option<(PortId, Option<IpAddr>)> {
        let devices = &self.layout.devices;
        let follow = |hop: &Hop| match devices.iter().find(|device| device.name == hop.device) {
            Some(device) => Some((device.port, hop.via)),
            None => outlet.map(|port| {
                let is_near = port.subnets.iter().any(|subnet| subnet.cidr.contains(&ends.destination));
                let mut gateways = port.subnets.iter().filter_map(|subnet| subnet.gateway_ip);
                let upstream = gateways.find(|gateway| gateway.is_ipv4() == ends.destination.is_ipv4());
                (port.id, upstream.filter(|_| !is_near))
            }),
        };
        let connected = devices.iter().flat_map(|device| device.addresses.iter().map(|own| (own, (device.port, None))));
        let routed = self.layout.routes.iter().filter_map(|(prefix, hops)| Some((prefix, follow(hops.first()?)?)));
        let ways = connected.chain(routed).filter(|(prefix, _)| prefix.contains(&ends.destination));
        ways.max_by_key(|(prefix, _)| prefix.prefix_len()).map(|(_, way)| way).or_else(|| {
            let policy = self.layout.policy.as_ref()?;
            let rule = policy.rules.iter().find(|rule| rule.from.contains(&ends.source))?;
            follow(policy.tables.get(&rule.table)?.values().flatten().next()?)
        })
    }
}
