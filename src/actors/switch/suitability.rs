//! Hosts that the agent must not take over as they are. Each error reads "problem; fix".

use anyhow::{Result, ensure};
use isospin_ovs::Replica;

use super::sockets;
use crate::{actors::cache::OWN_PROBE_MS, plan::wiring, settings::Settings};

/// Which kind of agent set the integration bridge up last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LastAgent {
    Isospin,
    Stock,
}

/// `None` on a host where no agent has run.
pub(super) fn last_agent(settings: &Settings, replica: &Replica) -> Option<LastAgent> {
    let bridge = replica.bridges.named(&settings.ovs.integration_bridge)?;
    let probe = wiring::controller_of(replica, bridge)?.inactivity_probe;
    let is_ours = probe.is_some_and(|probe| probe % 1000 == OWN_PROBE_MS as i64);
    Some(if is_ours { LastAgent::Isospin } else { LastAgent::Stock })
}

pub(crate) fn check(settings: &Settings, replica: &Replica) -> Result<()> {
    // The defaults differ, and ours would cut off guests whose rules have never mattered.
    let by_default =
        settings.securitygroup.enable_security_group && !settings.report.is_given("securitygroup", "firewall_driver");
    ensure!(
        !by_default || last_agent(settings, replica) != Some(LastAgent::Stock),
        "a stock agent has run on this host, and without [securitygroup] firewall_driver it enforces no security group; \
         write `firewall_driver = openvswitch` to enforce them, or `firewall_driver = noop` to leave guests unfiltered"
    );
    sockets::check(settings)
}
