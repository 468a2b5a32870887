//! Gives a network its segments and its MTU.

use isospin_model::{NetworkType, Segment, SegmentId};

use super::type_drivers::{SegmentRequest, driver};
use crate::{
    api::{Error, Result},
    server::{
        framework::Context,
        records::{Binding, Network, NetworkSegment, Port, VifType, id_space},
    },
};

/// Fills in the segments, and the MTU if that is 0.
pub(crate) fn network_creating(cx: &Context, network: &mut Network, requests: &[SegmentRequest]) -> Result<()> {
    for request in requests {
        let segment = reserve_segment(cx, request, &network.segments)?;
        network.segments.push(segment);
    }
    if requests.is_empty() {
        let ml2 = &cx.settings.ml2;
        let kinds = ml2.external_network_type.as_slice();
        let kinds = if network.is_external() && !kinds.is_empty() { kinds } else { &ml2.project_network_types };
        network.segments.push(first_free(cx, kinds)?);
    }
    fit_mtu(cx, network)
}

pub(super) fn network_changing(
    cx: &Context,
    before: &Network,
    network: &mut Network,
    segmentation_id: Option<u32>,
) -> Result<()> {
    if let Some(id) = segmentation_id {
        renumber(cx, network, id)?;
    }
    if network.mtu == before.mtu { Ok(()) } else { fit_mtu(cx, network) }
}

fn renumber(cx: &Context, network: &mut Network, id: u32) -> Result<()> {
    let [only] = &mut network.segments[..] else {
        let refusal = "Provider network attributes can be updated only in provider networks with a single segment";
        return Err(Error::invalid(refusal));
    };
    if only.segment.segmentation_id() != Some(id) {
        // Its guest would stay on the old VLAN, which another project's network may get.
        let is_tagged_by_nic = |it: &Binding| matches!(it.vif_type, VifType::HwVeb | VifType::HostdevPhysical);
        let ports = cx.find(Port::BY_NETWORK_ID, network.id)?;
        if let Some(port) = ports.iter().find(|port| port.bindings.iter().any(is_tagged_by_nic)) {
            let refusal = format!("The segmentation id cannot change while SR-IOV port {} is bound", port.id);
            return Err(Error::invalid(refusal));
        }
        let request = SegmentRequest {
            network_type: Some(only.segment.network_type().to_string()),
            physical_network: only.segment.physical_network().map(str::to_owned),
            segmentation_id: Some(id),
        };
        only.segment = reserve_segment(cx, &request, &[])?.segment;
    }
    Ok(())
}

fn fit_mtu(cx: &Context, network: &mut Network) -> Result<()> {
    let limits = network.segments.iter().map(|it| driver(it.segment.network_type()).mtu(cx.settings, &it.segment));
    let highest = limits.filter(|&limit| limit > 0).min().unwrap_or(cx.settings.server.global_physnet_mtu);
    if network.mtu == 0 {
        network.mtu = highest;
    } else if highest > 0 && network.mtu > highest {
        return Err(Error::invalid(format!("Requested MTU is too big, maximum is {highest}")));
    }
    Ok(())
}

/// A segment that is free and differs from its `siblings`, which are not stored yet. Storing its network claims it.
fn reserve_segment(cx: &Context, request: &SegmentRequest, siblings: &[NetworkSegment]) -> Result<NetworkSegment> {
    let name = request.network_type.as_deref().ok_or_else(|| Error::invalid("network_type required"))?;
    let kind = name.parse().ok().filter(|kind| cx.settings.ml2.type_drivers.contains(kind));
    let kind = kind.ok_or_else(|| Error::invalid(format!("network_type value '{name}' not supported")))?;
    let physical_network = request.physical_network.clone().filter(|name| !name.is_empty());
    let request = SegmentRequest { physical_network, ..request.clone() };
    driver(kind).check(cx.settings, &request)?;
    let physical_network = request.physical_network.as_deref();

    if request.segmentation_id.is_none() && driver(kind).pools(cx.settings).is_some() {
        let free = from_pools(cx, kind, physical_network, siblings)?;
        return free.ok_or_else(none_available);
    }
    let segment = Segment::new(kind, physical_network, request.segmentation_id).map_err(Error::invalid)?;
    if siblings.iter().any(|sibling| sibling.segment == segment) {
        return Err(Error::new(400, "SegmentsContainDuplicateEntry", "Duplicate segment entry in request."));
    }
    let reserved = NetworkSegment { id: SegmentId::random(), segment };
    match reserved.claim() {
        Some((space, value)) if cx.holder(&space, &value)?.is_some() => Err(in_use(&reserved.segment)),
        _ => Ok(reserved),
    }
}

fn first_free(cx: &Context, kinds: &[NetworkType]) -> Result<NetworkSegment> {
    for &kind in kinds {
        if kind == NetworkType::Local {
            return Ok(NetworkSegment { id: SegmentId::random(), segment: Segment::Local });
        }
        if let Some(segment) = from_pools(cx, kind, None, &[])? {
            return Ok(segment);
        }
    }
    Err(none_available())
}

fn from_pools(
    cx: &Context,
    kind: NetworkType,
    only_on: Option<&str>,
    siblings: &[NetworkSegment],
) -> Result<Option<NetworkSegment>> {
    for pool in driver(kind).pools(cx.settings).unwrap_or_default() {
        let physical_network = pool.physical_network.as_deref();
        if only_on.is_some() && only_on != physical_network {
            continue;
        }
        let mut ranges = vec![u128::from(*pool.ids.start())..=u128::from(*pool.ids.end())];
        while let Some(id) = cx.free_number(&id_space(kind, physical_network), &ranges)? {
            let segment = Segment::new(kind, physical_network, u32::try_from(id).ok()).map_err(Error::invalid)?;
            if siblings.iter().all(|sibling| sibling.segment != segment) {
                return Ok(Some(NetworkSegment { id: SegmentId::random(), segment }));
            }
            let split = ranges
                .iter()
                .flat_map(|ids| [*ids.start()..=(id - 1).min(*ids.end()), (id + 1).max(*ids.start())..=*ids.end()]);
            ranges = split.filter(|ids| !ids.is_empty()).collect();
        }
    }
    Ok(None)
}

fn none_available() -> Error {
    Error::new(
        503,
        "NoNetworkAvailable",
        "Unable to create the network. No project network is available for allocation.",
    )
}

fn in_use(segment: &Segment) -> Error {
    let kind = match segment {
        Segment::Vlan { .. } => "VlanIdInUse",
        Segment::Tunnel { .. } => "TunnelIdInUse",
        Segment::Flat { .. } | Segment::Local => "FlatNetworkInUse",
    };
    Error::new(409, kind, format!("Unable to create the network. The segment {segment} is in use."))
}
