//! Networks on DHCP agents.

use std::collections::BTreeSet;

use isospin_model::{NetworkId, SegmentId};
use uuid::Uuid;

use super::{Hosted, pending::Task};
use crate::{
    msgs::{
        agent::DHCP_AGENT,
        dhcp::{RESERVED, device_id},
    },
    server::{
        Context, Error, Result,
        agents::Agent,
        ipam::routed,
        ml2, notify,
        records::{Network, Port, Subnet},
    },
    settings::{DhcpLoadType, Settings},
};

/// Whether that is the agent's own `device_id`. On a routed network, stock agents append the segmentation id.
pub(crate) fn is_device_of(port_device: &str, network: NetworkId, host: &str) -> bool {
    port_device.strip_prefix(&device_id(network, host)).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// Whether some host's agent may take a port with that `device_id` for its own. A stock one asks nothing else.
pub(crate) fn attracts_agents(port_device: &str, network: NetworkId) -> bool {
    port_device == RESERVED || (port_device.starts_with("dhcp") && port_device.contains(&network.to_string()))
}

/// Where DHCP is wanted: on each of these segments, or with `None` on the network as a whole.
fn domains(cx: &Context, network: &Network) -> Result<BTreeSet<Option<SegmentId>>> {
    let mut domains = BTreeSet::new();
    for id in &network.subnets {
        domains.extend(cx.shared::<Subnet>(id)?.filter(|subnet| subnet.enable_dhcp).map(|subnet| subnet.segment_id));
    }
    Ok(domains)
}

/// How many more agents each segment of a routed network should have.
fn shortfalls(cx: &Context, network: &Network, serving: &[Agent]) -> Result<Vec<(SegmentId, usize)>> {
    let mut served = Vec::new();
    for agent in serving {
        served.extend(routed::segments_on(cx, network, &agent.host)?);
    }
    let lacking =
        |id| cx.settings.server.dhcp_agents_per_network.saturating_sub(served.iter().filter(|&&it| it == id).count());
    Ok(domains(cx, network)?.into_iter().flatten().map(|id| (id, lacking(id))).collect())
}

impl Hosted for Network {
    const AGENT_TYPE: &'static str = DHCP_AGENT;
    const NOT_HOSTED: &'static str = "NetworkNotHostedByDhcpAgent";
    const TASK: Task = Task::ScheduleNetworks;

    fn uuid(&self) -> Uuid {
        self.id.0
    }

    fn wanted(&self, cx: &Context) -> Result<usize> {
        if routed::is_routed(cx, self)? {
            let serving = super::agents(cx, self.id.0)?;
            let lacking: usize = shortfalls(cx, self, &serving)?.iter().map(|(_, lacking)| lacking).sum();
            return Ok(serving.len() + lacking);
        }
        Ok(domains(cx, self)?.len() * cx.settings.server.dhcp_agents_per_network)
    }

    fn zone_hints(&self) -> &[String] {
        &self.availability_zone_hints
    }

    fn suits(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        let reached = routed::segments_on(cx, self, &agent.host)?;
        if routed::is_routed(cx, self)? {
            // A lost agent's segment needs a successor.
            let mut serving = super::agents(cx, self.id.0)?;
            serving.retain(|agent| !super::is_lost(cx, agent));
            let short = shortfalls(cx, self, &serving)?;
            return Ok(short.iter().any(|(segment, lacking)| *lacking > 0 && reached.contains(segment)));
        }
        Ok(!reached.is_empty())
    }

    fn admit(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        if agent.agent_type != DHCP_AGENT || !agent.admin_state_up {
            let refusal = format!("Agent {} is not a valid DHCP Agent or has been disabled.", agent.id);
            return Err(Error::not_found("InvalidDHCPAgent", refusal));
        }
        if super::serves(cx, agent.id, self.id.0)? {
            let refusal = format!("The network {} has been already hosted by the DHCP Agent {}.", self.id, agent.id);
            return Err(Error::conflict("NetworkHostedByDHCPAgent", refusal));
        }
        Ok(true)
    }

    fn schedules_itself(settings: &Settings) -> bool {
        settings.server.network_auto_schedule
    }

    fn reported_load(settings: &Settings, agent: &Agent) -> u64 {
        match settings.server.dhcp_load_type {
            // The assignments count these, and are never behind as a report is.
            DhcpLoadType::Networks => 0,
            DhcpLoadType::Subnets => agent.setting("subnets").as_u64().unwrap_or(0),
            DhcpLoadType::Ports => agent.setting("ports").as_u64().unwrap_or(0),
        }
    }

    fn assigned(&self, cx: &Context, host: &str) -> Result<()> {
        notify::dhcp::network_assigned(cx, self.id, host)
    }

    fn unassigned(&self, cx: &Context, host: &str) -> Result<()> {
        let own = device_id(self.id, host);
        let per_segment =
            self.segments.iter().filter_map(|it| Some(format!("{own}-{}", it.segment.segmentation_id()?)));
        let ports = cx.find_any::<Port>("device_id", per_segment.chain([own.clone()]))?;
        for port in ports.iter().filter(|it| it.network_id == self.id) {
            ml2::edit_port(cx, port.id, |port| {
                port.device_id = RESERVED.to_owned();
                Ok(())
            })?;
            // Unbound, it carries nothing even if the old agent is alive and merely cut off.
            ml2::move_port(cx, port.id, "")?;
        }
        ml2::release_unserved(cx, self.id)?;
        notify::dhcp::network_unassigned(cx, self.id, host)
    }
}

/// The hosts of the network's enabled agents, dead or alive.
pub(crate) fn serving_hosts(cx: &Context, network: NetworkId) -> Result<Vec<String>> {
    Ok(super::agents(cx, network.0)?.into_iter().filter(|it| it.admin_state_up).map(|it| it.host).collect())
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

fn schedule(cx: &Context, network: NetworkId) -> Result<()> {
    cx.get::<Network>(network)?.map_or(Ok(()), |network| super::schedule(cx, &network))
}

pub(crate) fn precommit(cx: &Context) -> Result<()> {
    for change in cx.changes::<Network>()? {
        if let (Some(network), None) = (&change.before, &change.after) {
            super::forget(cx, network.id.0)?;
        }
    }
    let mut switched = BTreeSet::new();
    for change in cx.changes::<Subnet>()? {
        let [before, after] = [&change.before, &change.after].map(|it| it.as_ref().filter(|it| it.enable_dhcp));
        switched.extend(before.xor(after).map(|subnet| subnet.network_id));
    }
    for network in switched {
        schedule(cx, network)?;
        ml2::release_unserved(cx, network)?;
    }
    for change in cx.changes::<Agent>()? {
        if let (Some(before), Some(after)) = (change.before, change.after)
            && before.admin_state_up
            && !after.admin_state_up
        {
            super::served_by::<Network>(cx, after.id)?.iter().try_for_each(|it| ml2::release_unserved(cx, it.id))?;
        }
    }
    super::follow_agents::<Network>(cx)
}
