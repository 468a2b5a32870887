//! The L3 agent's tree. An owner of shared state starts empty, so whatever comes after it restarts with it.

use std::rc::Rc;

use actix::Addr;
use anyhow::Result;
use isospin_model::RouterId;
use isospin_supervision::{Call, Child, Group, Mailbox, Tree};
use tokio::sync::watch;
use tracing::info_span;

use super::RoleContext;
use crate::{
    actors::{
        l3::{
            Agent, FipAllocator, FipNamespace, FipNamespaces, HaStates, Inspector, Router, RouterCache, RouterLinks,
            RouterPuller,
            extensions::{
                AddressPairs, ConntrackHelpers, Extension, Extensions, FloatingIpStatuses, Limited, MetadataProxies,
                Migrations, NdpProxies, PortForwardings, Radvd, RateLimits,
            },
            notifications,
        },
        namespace::{Member, Subtrees, pull},
        rpc::Heartbeat,
    },
    bus::Bus,
    msgs::{
        actors::l3::ListRouters,
        agent::AgentState,
        inspect::{Explain, Verify},
        router_info::RouterInfo,
        topics,
        trace::Arrival,
    },
    settings::{AgentExtension, Role},
};

/// The one list of the agent's extensions.
fn extensions(agent: &Rc<Agent>, bus: &Bus, cache: &Addr<RouterCache>) -> Result<Extensions> {
    let (settings, mode) = (&agent.local.settings, agent.local.settings.l3.agent_mode);
    let mut extensions: Vec<Box<dyn Extension>> = vec![
        Box::new(PortForwardings { bus: bus.clone(), cache: cache.clone(), mode }),
        Box::new(AddressPairs(mode)),
        Box::new(Migrations(settings.clone())),
        Box::new(MetadataProxies(settings.clone())),
        Box::new(Radvd::new(agent)?),
        Box::new(FloatingIpStatuses(bus.clone())),
    ];
    for (name, limited) in
        [(AgentExtension::FipQos, Limited::FloatingIps), (AgentExtension::GatewayIpQos, Limited::Gateway)]
    {
        if settings.agent.extensions.contains(&name) {
            extensions.push(Box::new(RateLimits { limited, bus: bus.clone(), cache: cache.clone() }));
        }
    }
    if settings.agent.extensions.contains(&AgentExtension::ConntrackHelper) {
        extensions.push(Box::new(ConntrackHelpers::new(cache.clone(), settings.clone())));
    }
    if settings.agent.extensions.contains(&AgentExtension::NdpProxy) {
        extensions.push(Box::new(NdpProxies { bus: bus.clone(), cache: cache.clone(), settings: settings.clone() }));
    }
    Ok(extensions.into())
}

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let bus = role.bus_on(Role::L3, topics::L3_AGENT);
    let agent = Agent::new(&role.settings, &role.daemons, &bus)?;
    let (cache, ha_states) = (Mailbox::new(), Mailbox::new());
    let (fip_allocator, fip_namespaces) = (Mailbox::new(), Mailbox::new());
    let links = RouterLinks {
        agent: agent.clone(),
        cache: cache.address(),
        ha_states: ha_states.address(),
        fip_allocator: fip_allocator.address(),
        fip_namespaces: fip_namespaces.address(),
        extensions: extensions(&agent, &bus, &cache.address())?,
    };
    answer_operators(role, &links);

    let state = watch::Sender::new(None);
    let heartbeat = Heartbeat::new(&bus, &role.settings, state.subscribe());
    let endpoints = links.extensions.iter().filter_map(|extension| extension.endpoint());
    let rpc = heartbeat.tree(notifications::endpoints(&agent, &links.cache).into_iter().chain(endpoints));

    let (routers, external_networks) = (Group::new(), Group::new());
    let router_subtrees = {
        let (links, pulls) = (links.clone(), heartbeat.pulls());
        let owner = links.cache.clone().recipient();
        Subtrees { group: routers.clone(), owner, build: Box::new(move |member| router(&links, member, &pulls)) }
    };
    let fip_subtrees = {
        let (allocator, manager) = (links.fip_allocator.clone(), links.fip_namespaces.clone());
        let (owner, namespace) =
            (manager.clone().recipient(), FipNamespace { agent: agent.clone(), allocator, manager });
        Subtrees { group: external_networks.clone(), owner, build: Box::new(move |member| namespace.child(member)) }
    };
    Ok(Tree::one_for_one()
        .child(agent.local.ovsdb.child(role.systemd.clone()))
        .child(agent.local.device_monitor())
        .child(RouterCache::child(&cache, &role.settings.common.host, router_subtrees).restarts_from("cache"))
        .child(reporter(&links, &state))
        .child(Child::tree("rpc", rpc))
        .child(HaStates::child(&ha_states, agent.clone()).restarts_from("ha-states"))
        .child(FipAllocator::child(&fip_allocator, role.settings.clone()).restarts_from("fip-allocator"))
        .child(FipNamespaces::child(&fip_namespaces, fip_subtrees).restarts_from("fip-namespaces"))
        .child(pull::child(&heartbeat, RouterPuller { links }))
        .child(Child::group("external-networks", &external_networks))
        .child(Child::group("routers", &routers)))
}

fn router(links: &RouterLinks, member: Member<RouterId, RouterInfo>, pulls: &watch::Receiver<u64>) -> Child {
    let (id, router) = (member.key, Router::new(links, member));
    let actors = Tree::one_for_one().children([router.namespace(), router.neighbours(pulls.clone())]);
    Child::tree(id, actors.children(router.ha_daemons()).children(router.extensions()))
        .labelled(info_span!(parent: None, "router", router = %id))
}

fn reporter(links: &RouterLinks, state: &watch::Sender<Option<AgentState>>) -> Child {
    let (agent, cache) = (links.agent.clone(), links.cache.clone());
    let aliases = Vec::from_iter(links.extensions.iter().filter_map(|extension| extension.alias()));
    links.agent.local.reporter(state, async move || agent.state(&cache.call(ListRouters).await, &aliases))
}

fn answer_operators(role: &RoleContext, links: &RouterLinks) {
    let inspector = Rc::new(Inspector { links: links.clone() });
    let [explaining, verifying, tracing] = [(); 3].map(|()| inspector.clone());
    role.admin_handlers.answer(Role::L3, async move |Explain { port }| explaining.explain(port).await);
    role.admin_handlers.answer(Role::L3, async move |Verify {}| verifying.verify().await);
    role.admin_handlers.answer(Role::L3, async move |arrival: Arrival| Ok(tracing.trace(&arrival).await));
}
