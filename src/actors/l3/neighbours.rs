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

use anyhow::Result;
use isospin_model::{PortId, RouterId, SubnetId};
use serde::Deserialize;
use tokio::{
    sync::{Notify, SemaphorePermit, watch},
    time::sleep,
};

use super::{agent::Agent, subnets::ArpUpdate};
use crate::{
    actors::namespace::Member,
    bus::Endpoint,
    host::files,
    msgs::{
        Failure, Target,
        l3::GetPortsBySubnet,
        objects::{self, Object, Port},
        resources::{Event, Push, ResourceType},
        router_info::{Neighbour, RouterInfo},
        topics,
    },
    plan::router::neighbours::Listings,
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
    pub(super) fn hear(&self, news: ArpUpdate) {
        self.subnets.news.send(Arc::new(news)).ok();
    }

    /// How a distributed router's neighbours differ from what the server says now.
    pub(super) async fn stale_neighbours(&self, router: RouterId) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for (subnet_id, listings) in self.subnets.neighbours(router) {
            if !listings.is_pulled() {
                problems.push(format!("only notifications have said who is on subnet {subnet_id}"));
                continue;
            }
            let answer = self.ports_on(subnet_id).await?;
            let Some(known) = self.subnets.neighbours(router).remove(&subnet_id) else { continue };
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
        let call = GetPortsBySubnet { host: self.site.settings.common.host.clone(), subnet_id };
        let answer = self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
        files::blocking(move || Ok(answer.iter().map(Neighbour::deserialize).collect::<Result<_, _>>()?)).await
    }

    /// Takes the pushes that are meant for OVS agents, in whichever version those have asked for.
    pub(crate) fn port_endpoint(self: &Rc<Self>) -> Endpoint {
        let (agent, kind) = (self.clone(), ResourceType::Port);
        let topics = kind.versions().iter().map(|&version| kind.topic(version));
        Endpoint::fanouts("ports", topics).on(move |push: Push| {
            let agent = agent.clone();
            async move {
                if agent.subnets.news.receiver_count() > 0 {
                    agent.hear(files::blocking(move || Ok(read(&push))).await.map_err(Failure::internal)?);
                }
                Ok(())
            }
        })
    }
}

fn read(push: &Push) -> ArpUpdate {
    let primitives = push.resource_list.iter();
    if push.event_type == Event::Deleted {
        ArpUpdate::Deleted(primitives.filter_map(|it| objects::id_of(it).ok()).map(PortId).collect())
    } else {
        ArpUpdate::Updated(primitives.filter_map(|it| Port::read(it).ok()).collect())
    }
}

/// What outlasts a restart of the actor.
#[derive(Clone)]
pub(super) struct Follower {
    pub agent: Rc<Agent>,
    pub member: Member<RouterId, RouterInfo>,
    pub pulls: watch::Receiver<u64>,
    /// Rung when the router's neighbours have changed.
    pub changed: Rc<Notify>,
}

fn ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    }
}
