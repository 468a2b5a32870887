//! Whether starting the OVS agent will stop broadcast and multicast that reach ports now.

use std::collections::BTreeSet;

use anyhow::Result;
use isospin_ovs::{Field, Match, OpenFlow, Timeouts};

use super::{deadline::in_time, finding::Finding};
use crate::{
    plan::{firewall, flows::flood},
    settings::{FirewallDriver, Settings},
};

const CHECK: &str = "multicast";

/// `None` if there is nothing to say. A bridge that cannot be read has no flows that the agent could replace.
pub(super) async fn examine(settings: &Settings, timeouts: Timeouts) -> Option<Finding> {
    let options = &settings.securitygroup;
    if !options.enable_security_group || options.firewall_driver == FirewallDriver::Noop {
        return None;
    }
    let finding = if settings.isospin.unfiltered_multicast {
        Finding::failed(
            CHECK,
            "broadcast and multicast reach every port without passing its ingress rules",
            "add the rules that guests need for them, then remove [isospin] unfiltered_multicast",
        )
    } else {
        let count = in_time(unfiltered_ports(settings, timeouts)).await.ok().filter(|&count| count > 0)?;
        Finding::failed(
            CHECK,
            format!(
                "{count} filtered ports now get all broadcast and multicast, and under this agent only what their \
                 ingress rules allow; VRRP between guests, for one, needs a rule for protocol 112"
            ),
            "add the rules that guests need before you start the agent, or set [isospin] unfiltered_multicast = true",
        )
    };
    Some(finding.at_worst_a_warning())
}

/// How many ports the bridge's present flows filter, if those do not judge what is flooded.
async fn unfiltered_ports(settings: &Settings, timeouts: Timeouts) -> Result<usize> {
    let socket = settings.isospin.ovs_run_dir.join(format!("{}.mgmt", settings.ovs.integration_bridge));
    let openflow = OpenFlow::connect(&socket, timeouts).await?;
    let floods = openflow.flows(Some(flood::table::FILTER)).await?;
    if floods.iter().any(|flow| flow.matches == Match::new().ipv4()) {
        return Ok(0);
    }
    let sources = openflow.flows(Some(firewall::table::SOURCE)).await?;
    Ok(sources.iter().filter_map(|flow| flow.matches.value(Field::InPort)).collect::<BTreeSet<_>>().len())
}
