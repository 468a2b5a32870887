//! Binds ports, and holds each back from ACTIVE until its L2 and DHCP agents have both reported it.

use std::collections::BTreeSet;

use isospin_model::{NetworkId, PortId, Segment};

use super::{Binding, BindingLevel, PortStatus, VifType, copies, drivers, l2population};
use crate::server::{
    Context, Error, Result,
    ipam::routed,
    nova,
    records::{Network, Port, Subnet},
    scheduling,
};

const LONGEST_PROFILE: usize = 4095;

impl Port {
    /// The active binding.
    pub fn binding(&self) -> &Binding {
        &self.bindings[0]
    }

    /// What ML2 looks ports up by.
    pub fn ml2_keys(&self) -> Vec<(&'static str, String)> {
        let Binding { host, vif_type, .. } = self.binding();
        let failed = (*vif_type == VifType::BindingFailed).then_some(host).into_iter().chain(self.copies.failed());
        let mut keys: Vec<_> = failed.map(|host| ("failed_on", host.clone())).collect();
        keys.extend(self.blocks.dhcp.then(|| ("awaits_dhcp", self.network_id.to_string())));
        keys.extend(self.wirings().iter().map(|(host, _)| ("wired", l2population::place(self.network_id, host))));
        keys.extend(self.copies.hosts().map(|host| ("copy_on", host.clone())));
        keys.extend(self.binding().migrating_to().map(|host| ("migrating_to", host.to_owned())));
        keys
    }

    /// Whether the agent of the active binding has the port on its switch.
    pub fn is_wired(&self) -> bool {
        self.binding().level.is_some() && !self.blocks.l2
    }

    /// The hosts whose agents have the port on their switch, each with its segment there.
    pub(super) fn wirings(&self) -> Vec<(&String, &Segment)> {
        if self.copies.is_empty() {
            let segment = self.binding().segment().filter(|_| self.is_wired());
            return segment.map(|segment| (&self.binding().host, segment)).into_iter().collect();
        }
        let wired = self.copies.bound().filter(|(host, _)| self.copies.is_wired_on(host));
        wired.map(|(host, level)| (host, &level.segment.segment)).collect()
    }

    fn is_moving_to(&self, host: &str) -> bool {
        self.binding().migrating_to() == Some(host) || self.bindings[1..].iter().any(|binding| binding.host == host)
    }

    /// Goes DOWN until the agent on its host reports it.
    pub fn await_wiring(&mut self) {
        self.blocks.l2 = true;
        if self.status != PortStatus::NotApplicable {
            self.status = PortStatus::Down;
        }
    }

    fn settle(&mut self) {
        if self.is_distributed() {
            let is_up = self.admin_state_up && !self.copies.wired.is_empty();
            self.status = if is_up { PortStatus::Active } else { PortStatus::Down };
        } else if self.is_wired() && !self.blocks.dhcp && self.admin_state_up {
            self.status = PortStatus::Active;
        }
    }
}

/// Brings the binding, blocks and status in line with a port that is about to be stored.
pub(crate) fn port_changing(cx: &Context, before: Option<&Port>, port: &mut Port) -> Result<()> {
    drivers::extensions(cx.settings).try_for_each(|driver| driver.process_port(cx, before, port))?;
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
    copies::bind_copies(cx, port)?;
    // A standby's copy is wired already, so a fail-over leaves the port ACTIVE.
    if port.copies.is_wired_on(&port.binding().host) {
        port.blocks.l2 = false;
    }

    let addressed_anew =
        before.is_none_or(|before| (&before.fixed_ips, before.mac_address) != (&port.fixed_ips, port.mac_address));
    if port.is_trusted() {
        port.blocks.dhcp = false;
    } else if addressed_anew && port.status != PortStatus::Active {
        port.blocks.dhcp = uses_dhcp(cx, port)? && scheduling::dhcp::ensure_served(cx, port.network_id)?;
    }
    // Only the agent ends BUILD, by reporting the port again.
    if port.status != PortStatus::Build {
        port.settle();
    }
    Ok(())
}

pub(super) fn check_profile(binding: &Binding) -> Result<()> {
    if serde_json::to_string(&binding.profile).is_ok_and(|text| text.len() <= LONGEST_PROFILE) {
        return Ok(());
    }
    Err(Error::invalid("binding:profile value too large"))
}

/// Offers the binding to each mechanism driver in turn.
pub(super) fn bind(cx: &Context, port: &Port, binding: &mut Binding) -> Result<()> {
    binding.unbind();
    if binding.host.is_empty() {
        return Ok(());
    }
    binding.vif_type = VifType::BindingFailed;
    let Some(mut network) = cx.get::<Network>(port.network_id)? else { return Ok(()) };
    if let Some(only) = routed::segment_of(cx, port)? {
        network.segments.retain(|segment| segment.id == only);
    }
    for driver in drivers::mechanisms(cx.settings) {
        if let Some(plug) = driver.bind(cx, port.id, binding, &network)? {
            binding.level = Some(BindingLevel { driver: driver.name().into(), segment: plug.segment });
            (binding.vif_type, binding.vif_details) = (plug.vif_type, plug.vif_details);
            break;
        }
    }
    Ok(())
}

fn uses_dhcp(cx: &Context, port: &Port) -> Result<bool> {
    for fixed_ip in &port.fixed_ips {
        if cx.shared::<Subnet>(fixed_ip.subnet_id)?.is_some_and(|subnet| subnet.enable_dhcp) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Locks the port, lets `edit` change it, and stores it if that did. `None` if there is no such port.
pub(crate) fn edit_port(cx: &Context, id: PortId, edit: impl FnOnce(&mut Port) -> Result<()>) -> Result<Option<Port>> {
    let Some(mut port) = cx.lock::<Port>(id)? else { return Ok(None) };
    let mut before = port.clone();
    edit(&mut port)?;
    // No agent goes by what others have reported, so a change to that alone is no new revision and wakes none.
    before.blocks = port.blocks;
    before.copies.wired.clone_from(&port.copies.wired);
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

/// Binds a router's port to `host`, or nowhere if that is empty, and gives it a copy on each of `copies`.
pub(crate) fn spread_port(cx: &Context, id: PortId, host: &str, copies: &BTreeSet<String>) -> Result<Option<Port>> {
    edit_port(cx, id, |port| {
        let before = port.clone();
        port.bindings[0].host = host.to_owned();
        port.copies.spread(copies);
        // A host that has no address for it leaves the port without, and must not undo the scheduling.
        let mut addressed = port.clone();
        if routed::end_deferral(cx, &mut addressed).is_ok() {
            *port = addressed;
        }
        port_changing(cx, Some(&before), port)
    })
}

pub(crate) fn has_failed_ports(cx: &Context, host: &str) -> Result<bool> {
    Ok(cx.count::<Port>("failed_on", host)? > 0)
}

/// Tries again to bind a port.
pub(crate) fn rebind(cx: &Context, id: PortId) -> Result<()> {
    edit_port(cx, id, |port| port_changing(cx, Some(&port.clone()), port)).map(drop)
}

/// Keeps bindings true to networks whose segments this transaction changed.
pub(super) fn follow_segments(cx: &Context) -> Result<()> {
    for change in cx.changes::<Network>()? {
        let (Some(before), Some(network)) = (change.before, change.after) else { continue };
        if before.segments == network.segments {
            continue;
        }
        for found in cx.find::<Port>("network_id", network.id)? {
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

/// A DHCP agent answers for the port.
pub(crate) fn dhcp_ready(cx: &Context, id: PortId) -> Result<()> {
    let release = |port: &mut Port| {
        if std::mem::take(&mut port.blocks.dhcp) {
            port.settle();
        }
        Ok(())
    };
    edit_port(cx, id, release).map(drop)
}

/// Stops the network's ports waiting for a DHCP report that no agent is going to make.
pub(crate) fn release_unserved(cx: &Context, network: NetworkId) -> Result<()> {
    let served = !scheduling::dhcp::serving_hosts(cx, network)?.is_empty();
    for port in cx.find::<Port>("awaits_dhcp", network)? {
        if !served || !uses_dhcp(cx, &port)? {
            dhcp_ready(cx, port.id)?;
        }
    }
    Ok(())
}
