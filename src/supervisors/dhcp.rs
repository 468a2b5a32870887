//! The DHCP agent's tree. An owner of shared state starts empty, so whatever comes after it restarts with it.

use std::rc::Rc;

use anyhow::Result;
use isospin_model::NetworkId;
use isospin_supervision::{Call, Child, Group, Mailbox, Tree};
use tokio::sync::watch;
use tracing::info_span;

use super::RoleContext;
use crate::{
    actors::{
        dhcp::{
            Agent, Inspector, Network, NetworkCache, NetworkLinks, NetworkPuller, Starts, large, notifications, reports,
        },
        namespace::{Member, Subtrees, pull},
        rpc::Heartbeat,
    },
    msgs::{
        actors::dhcp::ListNetworks,
        inspect::{Explain, Verify},
        network_info::NetworkInfo,
        topics,
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let bus = role.bus_on(Role::Dhcp, topics::DHCP_AGENT);
    let agent = Agent::new(&role.settings, &role.daemons, &bus)?;
    let (mailbox, starts, networks) = (Mailbox::new(), Mailbox::new(), Group::new());
    let cache = mailbox.address();
    answer_operators(role, Inspector { agent: agent.clone(), cache: cache.clone() });

    let state = watch::Sender::new(None);
    let heartbeat = Heartbeat::new(&bus, &role.settings, state.subscribe());
    let describe = {
        let (agent, cache) = (agent.clone(), cache.clone());
        async move || agent.state(&cache.call(ListNetworks).await)
    };
    let links = NetworkLinks { agent: agent.clone(), cache: cache.clone(), starts: starts.address() };
    let subtrees = Subtrees {
        group: networks.clone(),
        owner: cache.clone().recipient(),
        build: Box::new(move |member| network(&links, member)),
    };
    let puller = NetworkPuller { agent: agent.clone(), cache: cache.clone() };
    Ok(Tree::one_for_one()
        .child(agent.local.ovsdb.child(role.systemd.clone()))
        .child(agent.local.device_monitor())
        .child(NetworkCache::child(&mailbox, role.settings.common.host.clone(), subtrees).restarts_from("cache"))
        .child(agent.local.reporter(&state, describe))
        .child(Child::tree("rpc", heartbeat.tree([notifications::endpoint(&cache)])))
        .child(pull::child(&heartbeat, puller.clone()))
        .child(large::child(puller))
        .child(reports::child(bus, cache))
        .child(Starts::child(&starts).restarts_from("starts"))
        .child(Child::group("networks", &networks)))
}

fn network(links: &NetworkLinks, member: Member<NetworkId, NetworkInfo>) -> Child {
    let (id, network) = (member.key, Network::new(links, member));
    let actors = Tree::one_for_one().child(network.namespace()).child(network.dnsmasq());
    Child::tree(id, actors.children(network.metadata_proxy()))
        .labelled(info_span!(parent: None, "network", network = %id))
}

fn answer_operators(role: &RoleContext, inspector: Inspector) {
    let explaining = Rc::new(inspector);
    let verifying = explaining.clone();
    role.admin_handlers.answer(Role::Dhcp, async move |Explain { port }| explaining.explain(port).await);
    role.admin_handlers.answer(Role::Dhcp, async move |Verify {}| verifying.verify().await);
}
