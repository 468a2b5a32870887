//! Adding subports to a trunk, and removing them.

use std::collections::BTreeSet;

use isospin_model::{PortId, Segment, TrunkId, VlanId};
use serde::Deserialize;

use super::{
    bindings::{self, Location},
    documents::SubPort,
};
use crate::{
    api::{Error, Result},
    msgs::trunk::SegmentationType,
    server::{
        framework::{
            Context,
            rest::{self, Field, Kind, Object, object},
        },
        records::{Network, NetworkSegment, Port, TrunkRole},
    },
};

/// One for each VLAN.
const MOST: usize = 4094;

pub(super) const LIST: Kind = Kind::List(
    &Kind::Record(&[
        Field::Required("port_id", Kind::Uuid),
        Field::Optional("segmentation_type", Kind::Nullable(&Kind::Text(32))),
        Field::Optional("segmentation_id", Kind::Any),
    ]),
    MOST,
);

/// An item of [`LIST`].
#[derive(Deserialize)]
pub(super) struct Requested {
    pub port_id: PortId,
    segmentation_type: Option<String>,
    segmentation_id: Option<serde_json::Value>,
}

/// A port to add, with its VLAN unless it is to inherit its network's.
pub(super) type Addition = (PortId, Option<VlanId>);

impl Requested {
    fn vlan(&self) -> Result<Option<VlanId>> {
        let refuse = |problem: &str| Error::invalid(format!("subport {} {problem}", self.port_id));
        match (self.segmentation_type.as_deref(), &self.segmentation_id) {
            (Some("inherit"), _) => Ok(None),
            (Some("vlan"), Some(number)) => {
                let number = Kind::Int(1, MOST as i64).read(number).ok();
                let vlan = number.and_then(|number| VlanId::deserialize(number).ok());
                vlan.map(Some).ok_or_else(|| refuse("needs a segmentation_id from 1 to 4094"))
            }
            (Some(_), Some(_)) => Err(refuse("needs the segmentation_type vlan or inherit")),
            _ => Err(refuse("needs both a segmentation_type and a segmentation_id")),
        }
    }
}

/// Refuses what is wrong whatever the database holds.
pub(super) fn additions(requested: &[Requested]) -> Result<Vec<Addition>> {
    check_distinct(requested)?;
    let additions = requested.iter().map(|it| Ok((it.port_id, it.vlan()?))).collect::<Result<Vec<Addition>>>()?;
    let mut vlans = BTreeSet::new();
    match additions.iter().filter_map(|&(_, vlan)| vlan).find(|&vlan| !vlans.insert(vlan)) {
        Some(repeated) => Err(Error::invalid(format!("segmentation_id {} is given twice", repeated.get()))),
        None => Ok(additions),
    }
}

fn check_distinct(requested: &[Requested]) -> Result<()> {
    let mut ids = BTreeSet::new();
    match requested.iter().find(|request| !ids.insert(request.port_id)) {
        Some(repeated) => Err(Error::invalid(format!("subport {} is given twice", repeated.port_id))),
        None => Ok(()),
    }
}

fn inherited_vlan(port: PortId, network: &Network) -> Result<VlanId> {
    match network.segments.as_slice() {
        [NetworkSegment { segment: Segment::Vlan { vlan, .. }, .. }] => Ok(*vlan),
        _ => Err(Error::invalid(format!("subport {port} can inherit only from a network of one VLAN segment"))),
    }
}

impl SubPort {
    pub(super) fn view(&self) -> Object {
        object! {"port_id": self.port_id, "segmentation_type": SegmentationType::Vlan, "segmentation_id": self.vlan}
    }
}

pub(super) fn of(cx: &Context, trunk: TrunkId) -> Result<Vec<SubPort>> {
    Ok(cx.find(SubPort::BY_TRUNK_ID, trunk)?)
}

/// Says whether each could be bound, if the parent is. The parent and the trunk are locked.
pub(super) fn add(cx: &Context, trunk: TrunkId, parent: &Port, additions: Vec<Addition>) -> Result<bool> {
    cx.lock_many::<Port>(additions.iter().map(|&(port, _)| port))?;
    let network_of = |port: &Port| rest::fetch::<Network>(&cx.elevated(), port.network_id);
    let (parent_mtu, location, mut all_bound) = (network_of(parent)?.mtu, Location::of(parent), true);
    for (id, vlan) in additions {
        let mut port: Port = rest::fetch_to_change(cx, id, "update_port")?;
        let network = network_of(&port)?;
        let vlan = vlan.map_or_else(|| inherited_vlan(id, &network), Ok)?;
        if id == parent.id {
            return Err(unfit_parent(id));
        }
        if network.mtu > parent_mtu {
            let refusal = format!("The MTU of subport {id}, {}, is above its parent's, {parent_mtu}.", network.mtu);
            return Err(Error::conflict("SubPortMtuGreaterThanTrunkPortMtu", refusal));
        }
        check_untrunked(&port)?;
        if !port.device_id.is_empty() || port.is_trusted() {
            let refusal =
                format!("Port {id} cannot be a subport: it belongs to {} {}.", port.device_owner, port.device_id);
            return Err(Error::conflict("PortInUse", refusal));
        }
        if let Some(holder) = cx.holder(&SubPort::vlan_space(trunk), vlan.get())? {
            let refusal = format!("VLAN {} of trunk {trunk} is taken by subport {holder}.", vlan.get());
            return Err(Error::conflict("DuplicateSubPort", refusal));
        }
        cx.insert(&SubPort { port_id: id, trunk_id: trunk, vlan })?;
        port.trunk = Some(TrunkRole::SubPort(trunk));
        cx.save(&mut port)?;
        if !location.host.is_empty() {
            all_bound &= !bindings::bind(cx, id, &location)?.is_some_and(|port| bindings::has_failed(&port));
        }
    }
    Ok(all_bound)
}

/// The parent and the trunk are locked.
pub(super) fn remove(cx: &Context, trunk: TrunkId, requested: Vec<Requested>) -> Result<()> {
    check_distinct(&requested)?;
    for Requested { port_id, .. } in requested {
        let Some(subport) = cx.get::<SubPort>(port_id)?.filter(|subport| subport.trunk_id == trunk) else {
            return Err(Error::not_found("SubPortNotFound", format!("Trunk {trunk} has no subport {port_id}.")));
        };
        cx.delete(&subport)?;
        bindings::release(cx, port_id)?;
    }
    Ok(())
}

pub(super) fn check_untrunked(port: &Port) -> Result<()> {
    match port.trunk {
        Some(TrunkRole::Parent(_)) => Err(unfit_parent(port.id)),
        Some(TrunkRole::SubPort(_)) => {
            Err(Error::conflict("TrunkPortInUse", format!("Port {} is a subport of a trunk already.", port.id)))
        }
        None => Ok(()),
    }
}

pub(super) fn unfit_parent(port: PortId) -> Error {
    let refusal = format!("Port {port} is in use: it is bound, is a network's own, or is a trunk's parent already.");
    Error::conflict("ParentPortInUse", refusal)
}
