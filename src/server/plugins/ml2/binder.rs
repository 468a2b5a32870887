//! Finds the driver and the segment by which a port is bound on a host.

use isospin_store::Change;
use tracing::{info, warn};

use super::drivers::Mechanism;
use crate::{
    api::{Error, Result},
    msgs::agent::OVS_AGENT,
    server::{
        framework::Context,
        plugins::core::ipam::routed,
        records::{Binding, BindingLevel, Network, Port, VifType},
    },
};

const LONGEST_PROFILE: usize = 4095;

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
    for Mechanism(driver) in cx.catalog.all() {
        if let Some(plug) = driver.bind(cx, port, binding, &network)? {
            binding.level = Some(BindingLevel { driver: driver.name().into(), segment: plug.segment });
            (binding.vif_type, binding.vif_details) = (plug.vif_type, plug.vif_details);
            break;
        }
    }
    Ok(())
}

/// Logs each port that has been bound, or could not be.
pub(super) fn log_bindings(ports: &[Change<Port>]) {
    let outcome = |port: &Port| (port.binding().host.clone(), port.binding().vif_type);
    for change in ports {
        let Some(port) = &change.after else { continue };
        if change.before.as_ref().map(outcome) == Some(outcome(port)) {
            continue;
        }
        let Binding { host, vif_type, vnic_type, .. } = port.binding();
        if let Some(segment) = port.binding().segment() {
            info!(port = %port.id, "bound on {host:?} to {segment}");
        } else if *vif_type == VifType::BindingFailed {
            warn!(port = %port.id, "no live {} on {host:?} can plug a {vnic_type} port into its network", agent_name(port.binding().agent_type()));
        }
    }
}

/// What operators call an L2 agent.
pub(super) fn agent_name(agent_type: &str) -> &str {
    if agent_type == OVS_AGENT { "OVS agent" } else { agent_type }
}
