//! The mechanism driver for ports that are a virtual or physical function of a NIC.

use isospin_model::{Mac, Segment};
use serde_json::Value;

use super::drivers::{MechanismDriver, Plug};
use crate::{
    api::{Error, Result},
    msgs::agent::NIC_SWITCH_AGENT,
    server::{
        framework::{Context, rest, rest::object},
        plugins::core::ipam,
        records::{Agent, Binding, Network, NetworkSegment, Port, VifType},
    },
};

const PHYSICAL_FUNCTION: &str = "direct-physical";

pub(super) struct SriovNicSwitch;

impl MechanismDriver for SriovNicSwitch {
    fn name(&self) -> &'static str {
        "sriovnicswitch"
    }

    fn bind(&self, cx: &Context, _: &Port, binding: &Binding, network: &Network) -> Result<Option<Plug>> {
        let is_prohibited = cx.settings.sriov_driver.vnic_type_prohibit_list.contains(&binding.vnic_type);
        if binding.agent_type() != NIC_SWITCH_AGENT || is_prohibited {
            return Ok(None);
        }
        let agent = Agent::on(cx, NIC_SWITCH_AGENT, &binding.host)?;
        let reached_by = |agent: &Agent| network.segments.iter().find(|it| agent.reaches(&it.segment));
        Ok(if binding.vnic_type == PHYSICAL_FUNCTION {
            // The guest gets the whole NIC, so the host needs no agent.
            let any = || network.segments.iter().find(|it| it.segment.physical_network().is_some());
            agent.as_ref().and_then(reached_by).or_else(any).map(|segment| plug(segment, VifType::HostdevPhysical))
        } else {
            let agent = agent.filter(|agent| agent.is_alive(cx));
            agent.as_ref().and_then(reached_by).map(|segment| plug(segment, VifType::HwVeb))
        })
    }
}

fn plug(segment: &NetworkSegment, vif_type: VifType) -> Plug {
    let vlan = if let Segment::Vlan { .. } = segment.segment { segment.segment.segmentation_id() } else { None };
    let vif_details = object! {"port_filter": false, "connectivity": "l2", "vlan": vlan.unwrap_or(0).to_string()};
    Plug { segment: segment.clone(), vif_type, vif_details }
}

/// A physical function's MAC cannot be set, so its port takes it, and gives it up for the next port on that NIC.
pub(super) fn follow_device_mac(cx: &Context, before: Option<&Port>, port: &mut Port) -> Result<()> {
    let wanted = match device_mac(port.binding()).map(|mac| mac.as_str().and_then(|mac| mac.parse::<Mac>().ok())) {
        Some(Some(mac)) if mac == port.mac_address => return Ok(()),
        Some(Some(mac)) if !mac.is_multicast() && mac != Mac::ZERO => Some(mac),
        Some(_) => return Err(Error::invalid("device_mac_address in binding:profile is not a NIC's MAC address")),
        None if before.is_some_and(|before| has_left_device(before, port)) => None,
        None => return Ok(()),
    };
    port.set_mac(cx, wanted)?;
    ipam::reassign(cx, &rest::fetch_in_use(&cx.elevated(), port.network_id)?, port, None)
}

fn device_mac(binding: &Binding) -> Option<&Value> {
    let mac = binding.profile.get("device_mac_address").filter(|mac| !mac.is_null());
    mac.filter(|_| binding.vif_type == VifType::HostdevPhysical)
}

/// An older Nova sets the port's MAC itself, and names none in the profile.
fn has_left_device(before: &Port, port: &Port) -> bool {
    let is_detached = !before.device_id.is_empty() && port.device_id.is_empty();
    before.binding().vif_type == VifType::HostdevPhysical
        && before.mac_address == port.mac_address
        && (device_mac(before.binding()).is_some() || is_detached)
}
