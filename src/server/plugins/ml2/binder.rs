//! Finds the driver and the segment by which a port is bound on a host.

use super::drivers::Mechanism;
use crate::{
    api::{Error, Result},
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
