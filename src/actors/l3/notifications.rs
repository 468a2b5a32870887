//! Passes the server's notifications on to the cache, and to the routers that follow their subnets' ports.

use std::rc::Rc;

use actix::Addr;
use isospin_model::{NetworkId, PortId};
use isospin_supervision::Call;
use serde::Deserialize;

use super::{agent::Agent, cache::RouterCache, subnets::ArpUpdate};
use crate::{
    bus::Endpoint,
    host::files,
    msgs::{
        Failure, Version,
        actors::{
            l3::{FollowPorts, RefreshWhere},
            pulls::{PullAgain, Refresh, Withdraw},
        },
        agent::AgentUpdated,
        l2::NetworkUpdate,
        l3::{
            AddArpEntry, DelArpEntry, FipNamespaceDelete, RouterAddedToAgent, RouterDeleted, RouterRemovedFromAgent,
            RoutersUpdated,
        },
        objects::{self, Object, Port},
        resources::{Event, Push, ResourceType},
        topics,
    },
    plan::router::pushed_ports::PushedPorts,
    settings::AgentMode,
};

pub(crate) fn endpoints(agent: &Rc<Agent>, cache: &Addr<RouterCache>) -> [Endpoint; 3] {
    [routers(agent, cache), networks(cache.clone()), ports(agent.clone(), cache.clone())]
}

fn routers(agent: &Rc<Agent>, cache: &Addr<RouterCache>) -> Endpoint {
    let [updated, added, removed, deleted, disused, all] = std::array::from_fn(|_| cache.clone());
    let (came, went) = (agent.clone(), agent.clone());
    Endpoint::new(topics::L3_AGENT)
        .version(Version(1, 4))
        .on_cast(move |m: RoutersUpdated| m.routers.into_iter().for_each(|router| updated.cast(Refresh(router))))
        .on_cast(move |m: RouterAddedToAgent| m.payload.into_iter().for_each(|router| added.cast(Refresh(router))))
        .on_cast(move |m: RouterRemovedFromAgent| removed.cast(Withdraw(m.payload.router_id)))
        .on_cast(move |m: RouterDeleted| deleted.cast(Withdraw(m.router_id)))
        .on_cast(move |m: AddArpEntry| came.subnets.publish(ArpUpdate::Came(m.payload)))
        .on_cast(move |m: DelArpEntry| went.subnets.publish(ArpUpdate::Went(m.payload)))
        .on_cast(move |m: FipNamespaceDelete| {
            disused.cast(RefreshWhere(Box::new(move |router| {
                router.agent_gateway().is_some_and(|port| port.network_id == m.ext_net_id)
            })))
        })
        .on_cast(move |_: AgentUpdated| all.cast(PullAgain::Everything))
}

fn networks(cache: Addr<RouterCache>) -> Endpoint {
    Endpoint::fanouts("networks", [topics::NETWORK_UPDATE]).on_cast(move |m: NetworkUpdate| {
        let network = NetworkId::deserialize(&m.network["id"]).ok();
        cache.cast(RefreshWhere(Box::new(move |router| {
            router.interfaces.iter().chain(&router.gw_port).any(|port| Some(port.network_id) == network)
        })));
    })
}

/// Takes the pushes that are meant for OVS agents, in whichever version those have asked for.
fn ports(agent: Rc<Agent>, cache: Addr<RouterCache>) -> Endpoint {
    let topics = ResourceType::Port.versions().iter().map(|&version| ResourceType::Port.topic(version));
    Endpoint::fanouts("ports", topics).on(move |push: Push| {
        let (agent, cache) = (agent.clone(), cache.clone());
        async move {
            let is_distributed = agent.local.settings.l3.agent_mode != AgentMode::Legacy;
            if is_distributed || agent.subnets.updates.receiver_count() > 0 {
                let update = files::blocking(move || Ok(read(&push))).await.map_err(Failure::internal)?;
                if is_distributed && let ArpUpdate::Updated(ports) = &update {
                    cache.cast(FollowPorts(PushedPorts::of(ports)));
                }
                agent.subnets.publish(update);
            }
            Ok(())
        }
    })
}

fn read(push: &Push) -> ArpUpdate {
    let primitives = push.resource_list.iter();
    if push.event_type == Event::Deleted {
        ArpUpdate::Deleted(primitives.filter_map(|it| objects::id_of(it).ok()).map(PortId).collect())
    } else {
        ArpUpdate::Updated(primitives.filter_map(|it| Port::read(it).ok()).collect())
    }
}
