//! Gets this host a port on each of its segments of a network, with an address in each subnet.

use std::{collections::BTreeMap, time::Duration};

use actix::Addr;
use anyhow::{Result, bail};
use isospin_model::{NetworkId, SegmentId, SubnetId};
use isospin_supervision::Call;
use tokio::time::sleep;

use super::{agent::Agent, cache::NetworkCache};
use crate::{
    bus::RpcError,
    msgs::{
        actors::{
            dhcp::{PortChanged, PortDeleted, ReadNetwork},
            pulls::{Refresh, Withdraw},
        },
        dhcp::{CreateDhcpPort, PortBody, ReleaseDhcpPort, UpdateDhcpPort},
        network_info::{FixedIp, NetworkInfo, Port},
    },
    plan::dnsmasq::{
        port::{self, Claim},
        segments::{self, LocalSegment},
    },
};

/// The server takes DHCP addresses away just before it deletes their subnet or network. Asking for them again at once
/// would make that deletion fail.
const GRACE: Duration = Duration::from_secs(2);
/// Replacing a port interrupts DHCP on its segment, so it is tried again only after so many refused updates.
const REFUSALS_PER_REPLACEMENT: u32 = 16;
const SUBNET_IS_FULL: &str = "IpAddressGenerationFailure";

#[derive(Default)]
pub(super) struct Claimant(BTreeMap<Option<SegmentId>, SegmentClaimant>);

pub(super) enum Settled {
    Yes,
    /// The network may have changed, and has to be looked at again.
    NotYet,
    /// With what is lacking. The other segments' ports are as they should be.
    Failed(String),
}

impl Claimant {
    pub(super) async fn settle(&mut self, agent: &Agent, cache: &Addr<NetworkCache>, network: &NetworkInfo) -> Settled {
        let mut outcome = Settled::Yes;
        // First, since a new port may need the same `device_id`.
        for port in segments::surplus(network, agent.host()) {
            match release(agent, cache, port).await {
                Ok(()) => return Settled::NotYet,
                Err(error) => outcome = Settled::Failed(format!("the release of DHCP port {}: {error}", port.id)),
            }
        }
        let local = segments::local(network, agent.host());
        self.0.retain(|id, _| local.iter().any(|segment| segment.id == *id));
        for segment in &local {
            match self.0.entry(segment.id).or_default().settle(agent, cache, network, segment).await {
                Ok(true) => {}
                Ok(false) => return Settled::NotYet,
                Err(error) => outcome = Settled::Failed(format!("a DHCP port{}: {error:#}", segment.place())),
            }
        }
        outcome
    }
}

#[derive(Default)]
struct SegmentClaimant {
    /// The subnets that the port was last seen to cover.
    covered: Vec<SubnetId>,
    /// The addresses that the server last granted, which may be more than were asked for.
    granted: Vec<FixedIp>,
    /// The subnets for which an update of the port was last refused, and how often.
    refused: (Vec<SubnetId>, u32),
}

impl SegmentClaimant {
    /// Says whether the port is as it should be. If not, the network may have changed and has to be looked at again.
    async fn settle(
        &mut self,
        agent: &Agent,
        cache: &Addr<NetworkCache>,
        network: &NetworkInfo,
        segment: &LocalSegment<'_>,
    ) -> Result<bool> {
        let subnets: Vec<_> = segment.subnets.iter().map(|subnet| subnet.id).collect();
        let claims = port::claims(network, segment, agent.host());
        let as_granted =
            |own: &Port| segment.is_covered_by(own) && own.fixed_ips == self.granted && self.covered == subnets;
        if claims.is_empty() || segment.own.is_some_and(as_granted) {
            (self.covered, self.refused) = (subnets, Default::default());
            return Ok(true);
        }
        if std::mem::take(&mut self.covered) == subnets {
            cache.cast(Refresh(network.id));
            sleep(GRACE).await;
            return Ok(false);
        }

        for claim in claims {
            let is_takeover = matches!(claim, Claim::Update(..)) && segment.own.is_none();
            if let (Claim::Replace { .. }, Some(own)) = (&claim, segment.own) {
                if !self.may_replace(&subnets) {
                    break;
                }
                release(agent, cache, own).await?;
            }
            let granted = match send(agent, claim).await {
                Ok(Some(granted)) => serde_json::from_value::<Port>(granted)?,
                Ok(None) => continue,
                Err(error) if error.is("NetworkNotFound") => {
                    cache.cast(Withdraw(network.id));
                    return Ok(false);
                }
                Err(error) => {
                    // Without an answer, the port may have been made all the same.
                    if !error.is(SUBNET_IS_FULL) {
                        cache.cast(Refresh(network.id));
                    }
                    return Err(error.into());
                }
            };
            let covers = segment.is_covered_by(&granted);
            self.granted.clone_from(&granted.fixed_ips);
            cache.cast(PortChanged(granted.clone()));
            let now = cache.call(ReadNetwork(network.id)).await;
            let is_known = now.is_some_and(|(now, _)| segments::serving(&now, agent.host()).contains(&granted));
            if !is_known || !(covers || is_takeover) {
                break;
            }
            self.covered = if covers { subnets } else { Vec::new() };
            return Ok(false);
        }
        cache.cast(Refresh(network.id));
        bail!("the server granted no port with an address in each subnet")
    }

    /// Counts a refused update. The first may only mean that a subnet has just been deleted.
    fn may_replace(&mut self, subnets: &[SubnetId]) -> bool {
        if self.refused.0 != subnets {
            self.refused = (subnets.to_vec(), 0);
        }
        self.refused.1 += 1;
        self.refused.1 % REFUSALS_PER_REPLACEMENT == 2
    }
}

async fn release(agent: &Agent, cache: &Addr<NetworkCache>, port: &Port) -> Result<(), RpcError> {
    agent.release_port(port.network_id, port.device_id.clone()).await?;
    cache.cast(PortDeleted(port.network_id, port.id));
    Ok(())
}

impl Agent {
    pub(super) async fn release_port(&self, network_id: NetworkId, device_id: String) -> Result<(), RpcError> {
        self.bus.call_server(&ReleaseDhcpPort { network_id, device_id, host: self.host().to_owned() }).await
    }
}

async fn send(agent: &Agent, claim: Claim) -> Result<Option<serde_json::Value>, RpcError> {
    let host = agent.host().to_owned();
    let create =
        async |port| agent.bus.call_server(&CreateDhcpPort { port: PortBody { port }, host: host.clone() }).await;
    match claim {
        Claim::Create(port) => create(port).await,
        Claim::Replace { wanted, unchanged } => match create(wanted).await {
            Err(error) if error.is(SUBNET_IS_FULL) => create(unchanged).await,
            outcome => outcome,
        },
        Claim::Update(port_id, port) => {
            agent.bus.call_server(&UpdateDhcpPort { port_id, port: PortBody { port }, host }).await
        }
    }
}
