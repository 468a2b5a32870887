//! The mechanism driver for the ports of Ironic's nodes, each of which `ironic-neutron-agent` reports as an agent.

use isospin_model::Segment;

use super::drivers::{MechanismDriver, Plug};
use crate::{
    api::Result,
    msgs::agent::BAREMETAL_AGENT,
    server::{
        framework::{Context, rest::object},
        records::{Agent, Binding, Network, Port, VifType},
    },
};

pub(super) struct Baremetal;

impl MechanismDriver for Baremetal {
    fn name(&self) -> &'static str {
        "baremetal"
    }

    fn bind(&self, cx: &Context, _: &Port, binding: &Binding, network: &Network) -> Result<Option<Plug>> {
        if binding.agent_type() != BAREMETAL_AGENT {
            return Ok(None);
        }
        let Some(node) = Agent::on(cx, BAREMETAL_AGENT, &binding.host)?.filter(|node| node.is_alive(cx)) else {
            return Ok(None);
        };
        // A VLAN would have to be set up on the node's switch, which takes a vendor's driver.
        let mut flat = network.segments.iter().filter(|it| matches!(it.segment, Segment::Flat { .. }));
        Ok(flat.find(|it| node.reaches(&it.segment)).map(|segment| Plug {
            segment: segment.clone(),
            vif_type: VifType::Other,
            vif_details: object! {"connectivity": "l2"},
        }))
    }
}
