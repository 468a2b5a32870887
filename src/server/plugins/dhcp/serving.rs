//! Which DHCP agents serve a network.

use isospin_model::NetworkId;

use crate::{
    api::Result,
    server::{
        framework::Context,
        plugins::{agents::scheduling, core::ipam::routed},
        records::Network,
    },
};

/// The hosts of the agents that may serve the network, dead or alive.
pub(crate) fn serving_hosts(cx: &Context, network: NetworkId) -> Result<Vec<String>> {
    Ok(scheduling::agents(cx, network.0)?.into_iter().filter(|it| it.may_serve(cx)).map(|it| it.host).collect())
}

/// Schedules the network if it lacks agents, and answers whether any will report its ports.
pub(crate) fn ensure_served(cx: &Context, network: NetworkId) -> Result<bool> {
    // The agents of a routed network may all be on other segments.
    let is_routed = cx.shared::<Network>(network)?.map_or(Ok(false), |it| routed::is_routed(cx, &it))?;
    if !is_routed && serving_hosts(cx, network)?.len() >= cx.settings.server.dhcp_agents_per_network {
        return Ok(true);
    }
    schedule(cx, network)?;
    Ok(!serving_hosts(cx, network)?.is_empty())
}

pub(super) fn schedule(cx: &Context, network: NetworkId) -> Result<()> {
    cx.get::<Network>(network)?.map_or(Ok(()), |network| scheduling::schedule(cx, &network))
}
