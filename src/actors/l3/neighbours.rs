//! The actor that follows the ports on one router's subnets.
//!
//! A distributed router needs them for its neighbour entries. A gateway needs them to forget the connections of an
//! address that changes hands. Each router pulls its own, so that a large subnet holds up no other router.

mod following;

use std::{
    net::{IpAddr, Ipv4Addr},
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::Addr;
use anyhow::Result;
use isospin_model::{PortId, RouterId, SubnetId};
use isospin_supervision::Call;
use serde::Deserialize;
use tokio::{
    sync::{SemaphorePermit, watch},
    time::sleep,
};

use super::{agent::Agent, cache::RouterCache};
use crate::{
    actors::namespace::Member,
    host::files,
    msgs::{
        Target,
        actors::l3::ReadNeighbours,
        l3::GetPortsBySubnet,
        router_info::{Neighbour, RouterInfo},
        topics,
    },
    plan::router::neighbours::{Listings, Neighbours},
};

/// A pull that takes longer makes way for others. A stock server never answers one that is too large for the broker.
const SLOW: Duration = Duration::from_secs(2);

/// What the server says of one subnet.
struct Answer {
    listings: Arc<Listings>,
    /// Each port with its revision and its IPv4 addresses there.
    ports: Vec<(PortId, u64, Vec<Ipv4Addr>)>,
}

impl Answer {
    fn of(ports: &[Neighbour], subnet: SubnetId) -> Self {
        let summary = |port: &Neighbour| -> (PortId, u64, Vec<Ipv4Addr>) {
            let here = port.fixed_ips.iter().filter(|fixed| fixed.subnet_id == subnet);
            (port.id, port.revision_number, here.filter_map(|fixed| ipv4(fixed.ip_address)).collect())
        };
        Self { listings: Arc::new(Listings::of(ports, subnet)), ports: ports.iter().map(summary).collect() }
    }
}

impl Agent {
    /// How a distributed router's neighbours differ from what the server says now.
    pub(super) async fn stale_neighbours(&self, router: RouterId, cache: &Addr<RouterCache>) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for (subnet_id, listings) in cache.call(ReadNeighbours(router)).await {
            if !listings.is_pulled() {
                problems.push(format!("only notifications have said who is on subnet {subnet_id}"));
                continue;
            }
            let answer = self.ports_on(subnet_id).await?;
            let Some(known) = cache.call(ReadNeighbours(router)).await.remove(&subnet_id) else { continue };
            let stale = files::blocking(move || Ok(known.stale_address(&Listings::of(&answer, subnet_id)))).await?;
            problems.extend(stale.map(|address| format!("the agent and the server differ on who has {address}")));
        }
        Ok(problems)
    }

    async fn pull_subnet(&self, subnet: SubnetId, permit: SemaphorePermit<'_>) -> Result<Answer> {
        let mut call = pin!(self.ports_on(subnet));
        let make_way = async {
            sleep(SLOW).await;
            self.subnets.slow_pulls.acquire().await
        };
        let ports = tokio::select! {
            biased;
            ports = &mut call => ports?,
            _slow_permit = make_way => {
                drop(permit);
                call.await?
            }
        };
        files::blocking(move || Ok(Answer::of(&ports, subnet))).await
    }

    async fn ports_on(&self, subnet_id: SubnetId) -> Result<Vec<Neighbour>> {
        let call = GetPortsBySubnet { host: self.host(), subnet_id };
        let answer = self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
        files::blocking(move || Ok(answer.iter().map(Neighbour::deserialize).collect::<Result<_, _>>()?)).await
    }
}

#[derive(Clone)]
pub(super) struct Follower {
    pub agent: Rc<Agent>,
    pub cache: Addr<RouterCache>,
    pub member: Member<RouterId, RouterInfo>,
    pub pulls: watch::Receiver<u64>,
    /// Only this actor writes it, and each incarnation leaves it empty.
    pub known: watch::Sender<Neighbours>,
}

fn ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    }
}
