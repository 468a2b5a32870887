//! Networks on DHCP agents.

use std::collections::BTreeSet;

use isospin_model::SegmentId;
use isospin_store::{Change, Mark};
use uuid::Uuid;

use super::{blocks, notifications, serving};
use crate::{
    api::{Error, Result},
    msgs::{
        agent::{DHCP_AGENT, OVS_AGENT},
        dhcp::{RESERVED, device_id, spare_device_suffix},
    },
    server::{
        framework::Context,
        plugins::{
            agents::scheduling::{self, Hosted},
            core::ipam::routed,
            ml2,
        },
        records::{Agent, Network, Port, Subnet},
    },
    settings::{DhcpLoadType, Scheduler, Settings},
};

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
    const SERVICE: &'static str = "dhcp";
    const NOT_HOSTED: &'static str = "NetworkNotHostedByDhcpAgent";
    const TASK: &'static str = "ScheduleNetworks";

    fn uuid(&self) -> Uuid {
        self.id.0
    }

    fn wanted(&self, cx: &Context) -> Result<usize> {
        if routed::is_routed(cx, self)? {
            let serving = scheduling::agents(cx, self.id.0)?;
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
            let mut serving = scheduling::agents(cx, self.id.0)?;
            serving.retain(|agent| !scheduling::is_lost(cx, agent));
            let short = shortfalls(cx, self, &serving)?;
            return Ok(short.iter().any(|(segment, lacking)| *lacking > 0 && reached.contains(segment)));
        }
        Ok(!reached.is_empty())
    }

    fn admit(&self, cx: &Context, agent: &Agent) -> Result<bool> {
        if agent.agent_type != DHCP_AGENT || !agent.may_serve(cx) {
            let refusal = format!("Agent {} is not a valid DHCP Agent or has been disabled.", agent.id);
            return Err(Error::not_found("InvalidDHCPAgent", refusal));
        }
        if scheduling::serves(cx, agent.id, self.id.0)? {
            let refusal = format!("The network {} has been already hosted by the DHCP Agent {}.", self.id, agent.id);
            return Err(Error::conflict("NetworkHostedByDHCPAgent", refusal));
        }
        Ok(true)
    }

    fn schedules_itself(settings: &Settings) -> bool {
        settings.server.network_auto_schedule
    }

    fn scheduler(settings: &Settings) -> Scheduler {
        settings.server.network_scheduler_driver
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
        notifications::network_assigned(cx, self.id, host)
    }

    fn unassigned(&self, cx: &Context, host: &str) -> Result<()> {
        let own = device_id(self.id, host);
        let numbers = self.segments.iter().filter_map(|it| Some(it.segment.segmentation_id()?.to_string()));
        let suffixes = numbers.chain(self.segments.iter().map(|it| spare_device_suffix(it.id)));
        let per_segment = suffixes.map(|suffix| format!("{own}-{suffix}"));
        let ports = cx.find_any(Port::BY_DEVICE_ID, per_segment.chain([own.clone()]))?;
        for port in ports.iter().filter(|it| it.network_id == self.id) {
            ml2::edit_port(cx, port.id, |port| {
                port.device_id = RESERVED.to_owned();
                Ok(())
            })?;
            // Unbound, it carries nothing even if the old agent is alive and merely cut off.
            ml2::move_port(cx, port.id, "")?;
        }
        blocks::release_unserved(cx, self.id)?;
        notifications::network_unassigned(cx, self.id, host)
    }
}

/// Has a DHCP agent look at its routed networks again when its host reaches other segments.
fn follow_switch(cx: &Context, change: &Change<Agent>) -> Result<()> {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return Ok(()) };
    let is_same = ["bridge_mappings", "tunnel_types"].iter().all(|name| before.setting(name) == after.setting(name));
    if after.agent_type != OVS_AGENT || is_same {
        return Ok(());
    }
    for network in scheduling::served_by::<Network>(cx, Agent::id_of(DHCP_AGENT, &after.host))? {
        if routed::is_routed(cx, &network)? {
            notifications::network_assigned(cx, network.id, &after.host)?;
        }
    }
    Ok(())
}

/// Schedules the networks that need it after a change of subnets or agents.
pub(super) fn follow_changes(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Network>(since)? {
        if let (Some(network), None) = (&change.before, &change.after) {
            scheduling::forget(cx, network.id.0)?;
        }
    }
    let mut switched = BTreeSet::new();
    for change in cx.changes_since::<Subnet>(since)? {
        let [before, after] = [&change.before, &change.after].map(|it| it.as_ref().filter(|it| it.enable_dhcp));
        switched.extend(before.xor(after).map(|subnet| subnet.network_id));
    }
    for network in switched {
        serving::schedule(cx, network)?;
        blocks::release_unserved(cx, network)?;
    }
    for change in cx.changes_since::<Agent>(since)? {
        follow_switch(cx, &change)?;
        if let (Some(before), Some(after)) = (change.before, change.after)
            && before.admin_state_up
            && !after.admin_state_up
        {
            scheduling::served_by::<Network>(cx, after.id)?
                .iter()
                .try_for_each(|it| blocks::release_unserved(cx, it.id))?;
        }
    }
    scheduling::follow_agents::<Network>(cx, since)
}
