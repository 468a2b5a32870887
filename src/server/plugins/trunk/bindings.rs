//! Keeps subports bound where their parent is, also while its guest migrates.

use isospin_model::{PortId, TrunkId};
use isospin_store::Mark;

use super::documents::{SubPort, Trunk};
use crate::{
    api::{Error, Result},
    msgs::{owners::SUBPORT_OWNER, trunk::TrunkStatus},
    server::{
        framework::Context,
        plugins::{
            core::{ipam, port_steps::port_changing},
            ml2::edit_port,
        },
        records::{IpAllocation, Port, TrunkRole, VifType},
    },
};

/// Where a trunk's guest is.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Location {
    /// Empty if it is on no host.
    pub host: String,
    migrating_to: Option<String>,
}

impl Location {
    pub fn of(parent: &Port) -> Self {
        let host = parent.binding().host.clone();
        // A migration's source keeps an inactive binding afterwards, which is not bound.
        let prepared = parent.bindings[1..].iter().find(|binding| binding.level.is_some());
        let target = parent.binding().migrating_to().or(prepared.map(|binding| binding.host.as_str()));
        let migrating_to = target.filter(|&target| !host.is_empty() && target != host).map(str::to_owned);
        Self { host, migrating_to }
    }
}

pub(super) fn follow_parents(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Port>(since)? {
        let (Some(before), Some(parent)) = (change.before, change.after) else { continue };
        let (Some(TrunkRole::Parent(id)), location) = (parent.trunk, Location::of(&parent)) else { continue };
        if location == Location::of(&before) {
            continue;
        }
        if location.host.is_empty() {
            set_status(cx, id, TrunkStatus::Down)?;
        }
        let subports = cx.find_ids(SubPort::BY_TRUNK_ID, [id])?;
        cx.lock_many::<Port>(&subports)?;
        for subport in subports.iter().filter_map(|id| id.parse().ok()) {
            if bind(cx, subport, &location)?.is_some_and(|port| has_failed(&port)) {
                set_status(cx, id, TrunkStatus::Error)?;
            }
        }
    }
    Ok(())
}

/// Binds a subport's port, or unbinds it if the guest is on no host.
pub(super) fn bind(cx: &Context, id: PortId, location: &Location) -> Result<Option<Port>> {
    edit_port(cx, id, |port| {
        let before = port.clone();
        let binding = &mut port.bindings[0];
        binding.host.clone_from(&location.host);
        match &location.migrating_to {
            Some(target) => binding.profile.insert("migrating_to".into(), target.as_str().into()),
            None => binding.profile.remove("migrating_to"),
        };
        if !location.host.is_empty() {
            port.device_owner = SUBPORT_OWNER.to_owned();
            // A host that has no address for it must not undo its parent's binding.
            ipam::end_deferral_if_possible(cx, port);
        }
        port_changing(cx, Some(&before), port)
    })
}

/// Makes a subport's port an ordinary one that is on no host.
pub(super) fn release(cx: &Context, id: PortId) -> Result<()> {
    edit_port(cx, id, |port| {
        let before = port.clone();
        port.trunk = None;
        if port.device_owner == SUBPORT_OWNER {
            port.device_owner.clear();
            port.bindings[0].host.clear();
            port.bindings[0].profile.remove("migrating_to");
        }
        port_changing(cx, Some(&before), port)
    })
    .map(drop)
}

/// The services that own such ports plug them into the integration bridge, and delete them without asking.
pub(super) fn check_owner(_: &Context, _: Option<&Port>, port: &mut Port) -> Result<()> {
    if port.trunk.is_some() && port.is_trusted() {
        let refusal = format!("Port {} is in a trunk, so it cannot belong to {}.", port.id, port.device_owner);
        return Err(Error::conflict("TrunkPortInUse", refusal));
    }
    Ok(())
}

pub(super) fn has_failed(port: &Port) -> bool {
    let lacks_address = port.ip_allocation == IpAllocation::Deferred && port.fixed_ips.is_empty();
    port.binding().vif_type == VifType::BindingFailed || (lacks_address && !port.binding().host.is_empty())
}

/// Locks a trunk's parent with `others`, in the order in which agents' reports lock ports, and then the trunk.
pub(super) fn lock(
    cx: &Context,
    id: TrunkId,
    others: impl IntoIterator<Item = PortId>,
) -> Result<Option<(Trunk, Port)>> {
    let Some(trunk) = cx.get::<Trunk>(id)? else { return Ok(None) };
    cx.lock_many::<Port>(others.into_iter().chain([trunk.port_id]))?;
    let parent = cx.lock::<Port>(trunk.port_id)?;
    Ok(cx.lock::<Trunk>(id)?.zip(parent))
}

pub(super) fn set_status(cx: &Context, id: TrunkId, status: TrunkStatus) -> Result<()> {
    let Some(mut trunk) = cx.lock::<Trunk>(id)? else { return Ok(()) };
    trunk.status = status;
    cx.save(&mut trunk)
}
