//! Binds ports, and holds each back from ACTIVE until its L2 and DHCP agents have both reported it.

use std::collections::BTreeSet;

use isospin_model::PortId;
use isospin_store::Mark;

use super::{
    binder::{bind, check_profile},
    distributed, sriov,
};
use crate::{
    api::{Error, Result},
    server::{
        framework::Context,
        plugins::{
            core::{
                ipam::{self, routed},
                port_steps::port_changing,
            },
            nova,
        },
        records::{Network, Port, PortStatus},
    },
};

/// Sets or clears a plugin's block on a port that has been bound and is about to be stored. It is also given the
/// port as it was.
pub(crate) struct ProvisioningBlock(pub fn(&Context, Option<&Port>, &mut Port) -> Result<()>);

impl Port {
    fn is_moving_to(&self, host: &str) -> bool {
        self.binding().migrating_to() == Some(host) || self.bindings[1..].iter().any(|binding| binding.host == host)
    }

    /// Goes DOWN until the agent on its host reports it, or until it settles if it needs no agent.
    pub fn await_wiring(&mut self) {
        self.blocks.l2 = self.binding().vif_type.needs_agent();
        if self.status != PortStatus::NotApplicable {
            self.status = PortStatus::Down;
        }
    }

    /// Goes ACTIVE if nothing holds it back.
    pub fn settle(&mut self) {
        if self.is_distributed() {
            let is_up = self.admin_state_up && !self.distributed_bindings.wired.is_empty();
            self.status = if is_up { PortStatus::Active } else { PortStatus::Down };
        } else if self.is_wired() && !self.blocks.dhcp && self.admin_state_up {
            self.status = PortStatus::Active;
        }
    }
}

/// Brings the binding, blocks and status in line with a port that is about to be stored.
pub(super) fn update_binding(cx: &Context, before: Option<&Port>, port: &mut Port) -> Result<()> {
    let was = before.map(Port::binding);
    if let Some(before) = before.filter(|before| before.mac_address != port.mac_address)
        && before.binding().level.is_some()
    {
        let refusal = format!("Unable to complete operation on port {}, it is bound: its MAC cannot change.", port.id);
        return Err(Error::new(409, "PortBound", refusal));
    }

    if port.is_distributed() {
        port.bindings[0].host.clear();
    }
    let mut binding = port.binding().clone();
    let same_place = was.is_some_and(|was| (&was.host, &was.vnic_type) == (&binding.host, &binding.vnic_type));
    check_profile(&binding)?;
    // New addresses may tie it to another segment of the same host.
    let readdressed = before.is_some_and(|before| before.fixed_ips != port.fixed_ips);
    let tied_to = if readdressed { routed::segment_of(cx, port)? } else { None };
    let misplaced = binding.level.as_ref().is_none_or(|level| tied_to.is_some_and(|id| id != level.segment.id));
    if !same_place || misplaced {
        bind(cx, port, &mut binding)?;
        let host = binding.host.clone();
        let others = port.bindings.drain(..).skip(1).filter(|other| other.host != host);
        port.bindings = std::iter::once(binding).chain(others).collect();
        port.await_wiring();
    }
    // No agent will report it down.
    if !port.admin_state_up && !port.binding().vif_type.needs_agent() {
        port.await_wiring();
    }
    sriov::follow_device_mac(cx, before, port)?;
    distributed::bind_on_each_host(cx, port)?;
    // A standby's copy is wired already, so a fail-over leaves the port ACTIVE.
    if port.distributed_bindings.is_wired_on(&port.binding().host) {
        port.blocks.l2 = false;
    }
    for ProvisioningBlock(decide) in cx.catalog.all() {
        decide(cx, before, port)?;
    }
    // Only the agent ends BUILD, by reporting the port again.
    if port.status != PortStatus::Build {
        port.settle();
    }
    Ok(())
}

/// Locks the port, lets `edit` change it, and stores it if that did. `None` if there is no such port.
pub(crate) fn edit_port(cx: &Context, id: PortId, edit: impl FnOnce(&mut Port) -> Result<()>) -> Result<Option<Port>> {
    let Some(mut port) = cx.lock::<Port>(id)? else { return Ok(None) };
    let mut before = port.clone();
    edit(&mut port)?;
    // No agent goes by what others have reported, so a change to that alone is no new revision and wakes none.
    before.blocks = port.blocks;
    before.distributed_bindings.wired.clone_from(&port.distributed_bindings.wired);
    if port == before {
        cx.update(&port)?;
    } else {
        cx.save(&mut port)?;
    }
    Ok(Some(port))
}

/// Puts one of Neutron's own ports on the host of the agent that serves it.
pub(crate) fn move_port(cx: &Context, id: PortId, host: &str) -> Result<Option<Port>> {
    spread_port(cx, id, host, &BTreeSet::new())
}

/// Binds a router's port to `host`, or nowhere if that is empty, and gives it a distributed binding on each of `hosts`.
pub(crate) fn spread_port(cx: &Context, id: PortId, host: &str, hosts: &BTreeSet<String>) -> Result<Option<Port>> {
    edit_port(cx, id, |port| {
        let before = port.clone();
        port.bindings[0].host = host.to_owned();
        port.distributed_bindings.spread(hosts);
        // A host that has no address for it must not undo the scheduling.
        ipam::end_deferral_if_possible(cx, port);
        port_changing(cx, Some(&before), port)
    })
}

/// Keeps bindings true to networks whose segments this transaction changed.
pub(super) fn follow_segments(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Network>(since)? {
        let (Some(before), Some(network)) = (change.before, change.after) else { continue };
        if before.segments == network.segments {
            continue;
        }
        for found in cx.find(Port::BY_NETWORK_ID, network.id)? {
            edit_port(cx, found.id, |port| {
                let before = port.clone();
                for binding in &mut port.bindings {
                    let Some(level) = &mut binding.level else { continue };
                    match network.segments.iter().find(|segment| segment.id == level.segment.id) {
                        Some(segment) => level.segment = segment.clone(),
                        None => binding.unbind(),
                    }
                }
                port_changing(cx, Some(&before), port)
            })?;
        }
    }
    Ok(())
}

/// An L2 agent has the port on its switch. Only a host with the active binding or a copy is believed.
pub(crate) fn device_up(cx: &Context, id: PortId, host: Option<&str>) -> Result<Option<Port>> {
    edit_port(cx, id, |port| {
        port.report_copy(host, true);
        if port.is_distributed() {
            port.settle();
        } else if port.binding().level.is_some() && host.is_none_or(|host| host == port.binding().host) {
            port.blocks.l2 = false;
            port.settle();
        } else if host.is_some_and(|host| port.is_moving_to(host)) {
            nova::plugged_elsewhere(cx, port)?;
        }
        Ok(())
    })
}

pub(crate) fn device_down(cx: &Context, id: PortId, host: Option<&str>) -> Result<Option<Port>> {
    edit_port(cx, id, |port| {
        port.report_copy(host, false);
        if port.is_distributed() {
            port.settle();
        } else if host.is_none_or(|host| host == port.binding().host) {
            port.await_wiring();
        }
        Ok(())
    })
}
