//! A port's further bindings, which let its next host get ready before a live migration.

use super::{
    binder::{bind, check_profile},
    sriov,
};
use crate::{
    api::{Error, Result},
    server::{
        framework::Context,
        plugins::core::port_steps::port_changing,
        records::{Binding, Port, VifType},
    },
};

/// Where the binding for `host` stands among the port's; 0 is the active one.
pub(crate) fn binding_on(port: &Port, host: &str) -> Result<usize> {
    port.bindings.iter().position(|binding| binding.host == host).ok_or_else(|| {
        Error::not_found(
            "PortBindingNotFound",
            format!("Binding for port {} for host {host} could not be found.", port.id),
        )
    })
}

/// Adds an inactive binding.
pub(crate) fn add_binding(cx: &Context, port: &mut Port, mut binding: Binding) -> Result<()> {
    require_movable(port)?;
    if binding_on(port, &binding.host).is_ok() {
        let refusal = format!("Binding for port {} on host {} already exists.", port.id, binding.host);
        return Err(Error::conflict("PortBindingAlreadyExists", refusal));
    }
    check_profile(&binding)?;
    bind(cx, port, &mut binding)?;
    require_bound(port, &binding)?;
    port.bindings.push(binding);
    cx.save(port)
}

/// Changes the VNIC type or the profile of the binding on the same host.
pub(crate) fn change_binding(cx: &Context, port: &mut Port, mut binding: Binding) -> Result<()> {
    require_movable(port)?;
    let (before, place) = (port.clone(), binding_on(port, &binding.host)?);
    if place > 0 {
        check_profile(&binding)?;
        bind(cx, port, &mut binding)?;
    }
    port.bindings[place] = binding;
    port_changing(cx, Some(&before), port)?;
    require_bound(port, &port.bindings[place])?;
    cx.save(port)
}

/// Swaps the binding on `host` with the active one. The port is DOWN until its new host reports it.
pub(crate) fn activate_binding(cx: &Context, port: &mut Port, host: &str) -> Result<()> {
    require_movable(port)?;
    let place = binding_on(port, host)?;
    if place == 0 {
        let refusal = format!("Binding for port {} on host {host} is already active.", port.id);
        return Err(Error::conflict("PortBindingAlreadyActive", refusal));
    }
    let (before, mut next) = (port.clone(), port.bindings[place].clone());
    if next.level.is_none() {
        bind(cx, port, &mut next)?;
        require_bound(port, &next)?;
    }
    let mut former = std::mem::replace(&mut port.bindings[0], next);
    former.unbind();
    if former.host.is_empty() {
        port.bindings.remove(place);
    } else {
        port.bindings[place] = former;
    }
    port.await_wiring();
    port.settle();
    sriov::follow_device_mac(cx, Some(&before), port)?;
    cx.save(port)
}

/// Without its active binding, the port is on no host.
pub(crate) fn delete_binding(cx: &Context, port: &mut Port, host: &str) -> Result<()> {
    match binding_on(port, host)? {
        0 => {
            let before = port.clone();
            port.bindings[0] = Binding { vnic_type: port.binding().vnic_type.clone(), ..Binding::default() };
            port.await_wiring();
            sriov::follow_device_mac(cx, Some(&before), port)?;
        }
        place => _ = port.bindings.remove(place),
    }
    cx.save(port)
}

fn require_movable(port: &Port) -> Result<()> {
    if ["compute:", "manila:"].iter().any(|prefix| port.device_owner.starts_with(prefix)) {
        return Ok(());
    }
    let refusal =
        format!("Bad port request: only compute and share ports have several bindings, and {} is neither.", port.id);
    Err(Error::bad_request("BadRequest", refusal))
}

fn require_bound(port: &Port, binding: &Binding) -> Result<()> {
    if binding.vif_type != VifType::BindingFailed {
        return Ok(());
    }
    let cause = format!("Binding for port {} on host {} could not be created or updated.", port.id, binding.host);
    Err(Error::new(500, "PortBindingError", cause))
}
