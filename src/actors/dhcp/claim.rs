//! Gets this host a port on a network, with an address in each subnet.

use std::time::Duration;

use actix::Addr;
use anyhow::{Result, bail};
use isospin_model::SubnetId;
use isospin_supervision::Call;
use tokio::time::sleep;

use super::{agent::Agent, cache::NetworkCache};
use crate::{
    bus::RpcError,
    msgs::{
        actors::{
            dhcp::{PortChanged, ReadNetwork},
            pulls::{Refresh, Withdraw},
        },
        dhcp::{CreateDhcpPort, PortBody, UpdateDhcpPort},
        network_info::{FixedIp, NetworkInfo, Port},
    },
    plan::dnsmasq::port::{self, Claim},
};

/// The server takes DHCP addresses away just before it deletes their subnet or network. Asking for them again at once
/// would make that deletion fail.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Claimant {
    /// The subnets that the port was last seen to cover.
    covered: Vec<SubnetId>,
    /// The addresses that the server last granted, which may be more than were asked for.
    granted: Vec<FixedIp>,
}

impl Claimant {
    /// Says whether the port is as it should be. If not, the network may have changed and has to be looked at again.
    pub(super) async fn settle(
        &mut self,
        agent: &Agent,
        cache: &Addr<NetworkCache>,
        network: &NetworkInfo,
    ) -> Result<bool> {
        let subnets: Vec<_> = network.subnets.iter().map(|subnet| subnet.id).collect();
        let claims = port::claims(network, agent.host());
        let as_granted =
            |own: &Port| port::covers(own, network) && own.fixed_ips == self.granted && self.covered == subnets;
        if claims.is_empty() || port::own(network, agent.host()).is_some_and(as_granted) {
            self.covered = subnets;
            return Ok(true);
        }
        if std::mem::take(&mut self.covered) == subnets {
            cache.cast(Refresh(network.id));
            sleep(GRACE).await;
            return Ok(false);
        }

        for claim in claims {
            let is_takeover = matches!(claim, Claim::Update(..)) && port::own(network, agent.host()).is_none();
            let granted = match send(agent, claim).await {
                Ok(Some(granted)) => serde_json::from_value::<Port>(granted)?,
                Ok(None) => continue,
                Err(error) if error.is("NetworkNotFound") => {
                    cache.cast(Withdraw(network.id));
                    return Ok(false);
                }
                Err(error) => {
                    // Without an answer, the port may have been made all the same.
                    if !error.is("IpAddressGenerationFailure") {
                        cache.cast(Refresh(network.id));
                    }
                    return Err(error.into());
                }
            };
            let covers = port::covers(&granted, network);
            self.granted.clone_from(&granted.fixed_ips);
            cache.cast(PortChanged(granted.clone()));
            let now = cache.call(ReadNetwork(network.id)).await;
            let is_known = now.is_some_and(|(now, _)| port::own(&now, agent.host()) == Some(&granted));
            if !is_known || !(covers || is_takeover) {
                break;
            }
            self.covered = if covers { subnets } else { Vec::new() };
            return Ok(false);
        }
        cache.cast(Refresh(network.id));
        bail!("the server granted no port with an address in each subnet")
    }
}

async fn send(agent: &Agent, claim: Claim) -> Result<Option<serde_json::Value>, RpcError> {
    let host = agent.host().to_owned();
    match claim {
        Claim::Create(port) => agent.bus.call_server(&CreateDhcpPort { port: PortBody { port }, host }).await,
        Claim::Update(port_id, port) => {
            agent.bus.call_server(&UpdateDhcpPort { port_id, port: PortBody { port }, host }).await
        }
    }
}
