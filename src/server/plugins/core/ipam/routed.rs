//! Routed provider networks: each subnet lives on one segment, so a port's addresses depend on its host.

use std::{collections::BTreeSet, rc::Rc};

use isospin_model::SegmentId;

use crate::{
    api::{Error, Result},
    server::{
        framework::{Context, rest},
        records::{Agent, HostRoute, IpAllocation, Network, Port, Subnet},
    },
};

/// Whether the network's subnets are on segments. Either all are, or none.
pub(crate) fn is_routed(cx: &Context, network: &Network) -> Result<bool> {
    let first = network.subnets.first().map(|id| cx.shared::<Subnet>(id));
    Ok(are_routed(first.transpose()?.flatten().as_deref()))
}

/// Like [`is_routed`], from any of the network's subnets.
pub(crate) fn are_routed<'a>(subnets: impl IntoIterator<Item = &'a Subnet>) -> bool {
    subnets.into_iter().any(|subnet| subnet.segment_id.is_some())
}

/// The network's segments that the switch on `host` carries, in the network's order.
pub(crate) fn segments_on(cx: &Context, network: &Network, host: &str) -> Result<Vec<SegmentId>> {
    Ok(reached_by(Agent::switch_on(cx, host)?.as_ref(), network))
}

/// Those that a port could be bound to on its host, which for a NIC's function or a bare-metal node is not by the switch.
pub(super) fn segments_for(cx: &Context, network: &Network, port: &Port) -> Result<Vec<SegmentId>> {
    let binding = port.binding();
    Ok(reached_by(Agent::on(cx, binding.agent_type(), &binding.host)?.as_ref(), network))
}

fn reached_by(agent: Option<&Agent>, network: &Network) -> Vec<SegmentId> {
    let carried = network.segments.iter().filter(|it| agent.is_some_and(|agent| agent.reaches(&it.segment)));
    carried.map(|it| it.id).collect()
}

/// The segment that the port's addresses tie it to.
pub(crate) fn segment_of(cx: &Context, port: &Port) -> Result<Option<SegmentId>> {
    let subnet = port.fixed_ips.first().map(|ip| cx.shared::<Subnet>(ip.subnet_id)).transpose()?;
    Ok(subnet.flatten().and_then(|subnet| subnet.segment_id))
}

/// The segment that the subnets of one request must share.
pub(super) fn common_segment<'a>(subnets: impl IntoIterator<Item = &'a Subnet>) -> Result<Option<SegmentId>> {
    let mut segments: BTreeSet<_> = subnets.into_iter().filter_map(|subnet| subnet.segment_id).collect();
    if segments.len() > 1 {
        let refusal = "Cannot allocate addresses from different segments.";
        return Err(Error::bad_request("FixedIpsSubnetsNotOnSameSegment", refusal));
    }
    Ok(segments.pop_first())
}

/// Whether an address in the subnet would work where the port is. One that still waits for a host is nowhere yet.
pub(crate) fn can_join(cx: &Context, port: &Port, subnet: &Subnet) -> Result<bool> {
    let Some(segment) = subnet.segment_id else { return Ok(true) };
    let (own, host) = (segment_of(cx, port)?, &port.binding().host);
    if own.is_some_and(|own| own != segment) {
        return Ok(false);
    }
    if host.is_empty() {
        return Ok(own.is_some() || port.ip_allocation != IpAllocation::Deferred);
    }
    let network: Network = rest::fetch(&cx.elevated(), port.network_id)?;
    Ok(segments_for(cx, &network, port)?.contains(&segment))
}

/// Refuses a host on which the port's addresses would not work.
pub(crate) fn check_host(cx: &Context, port: &Port) -> Result<()> {
    let host = &port.binding().host;
    let Some(segment) = segment_of(cx, port)?.filter(|_| !host.is_empty()) else { return Ok(()) };
    if segments_for(cx, &rest::fetch(&cx.elevated(), port.network_id)?, port)?.contains(&segment) {
        return Ok(());
    }
    let refusal =
        format!("Host {host} is not connected to segment {segment}, where port {} has its addresses.", port.id);
    Err(Error::conflict("HostNotCompatibleWithFixedIps", refusal))
}

/// Refuses to put `subnet` on its segment, or on none, beside `siblings`. `was` is where an existing one has been.
pub(crate) fn check_subnet(
    network: &Network,
    siblings: &[Rc<Subnet>],
    subnet: &Subnet,
    was: Option<Option<SegmentId>>,
) -> Result<()> {
    let (kind, refusal) = match (was, subnet.segment_id) {
        (Some(was), now) if was == now => return Ok(()),
        (Some(Some(_)), _) => {
            ("SubnetSegmentAssociationChangeNotAllowed", "A subnet cannot leave its segment.".to_owned())
        }
        (_, now) if siblings.iter().any(|it| it.id != subnet.id && it.segment_id.is_some() != now.is_some()) => (
            "SubnetsNotAllAssociatedWithSegments",
            format!("Either every subnet of network {} is on a segment, or none is.", network.id),
        ),
        (_, Some(id)) if network.segments.iter().all(|segment| segment.id != id) => {
            ("NetworkIdsDontMatch", format!("Segment {id} is not a segment of network {}.", network.id))
        }
        // Its ports may be bound to any of them.
        (Some(None), _) if network.segments.len() > 1 => (
            "NoUpdateSubnetWhenMultipleSegmentsOnNetwork",
            format!("An existing subnet can be put on a segment only while network {} has no other.", network.id),
        ),
        _ => return Ok(()),
    };
    Err(Error::bad_request(kind, refusal))
}

/// Routes to the subnets of the other segments, through this subnet's gateway. They are derived, never stored.
pub(crate) fn peer_routes(cx: &Context, network: &Network, subnet: &Subnet) -> Result<Vec<HostRoute>> {
    let Some(nexthop) = subnet.gateway_ip.filter(|_| subnet.segment_id.is_some()) else { return Ok(Vec::new()) };
    let mut routes = Vec::new();
    for id in &network.subnets {
        let peer = cx.shared::<Subnet>(id)?;
        let peer = peer.filter(|it| it.segment_id != subnet.segment_id && it.ip_version() == subnet.ip_version());
        routes.extend(peer.map(|peer| HostRoute { destination: peer.cidr, nexthop }));
    }
    Ok(routes)
}
