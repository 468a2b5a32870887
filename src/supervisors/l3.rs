//! The L3 agent's tree. Its branches meet only in shared state, so none restarts another.

use anyhow::Result;
use isospin_supervision::{Child, Tree};
use tokio::sync::watch;
use tracing::info_span;

use super::RoleContext;
use crate::{
    actors::{
        l3::{Agent, Router},
        namespace::pull,
        rpc::Heartbeat,
    },
    msgs::{
        inspect::{Explain, Verify},
        topics,
        trace::Arrival,
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let bus = role.bus_on(Role::L3, topics::L3_AGENT);
    let agent = Agent::new(&role.settings, &role.daemons, &bus)?;
    let state = watch::Sender::new(None);
    let heartbeat = Heartbeat::new(&bus, &role.settings, state.subscribe());
    let rpc = heartbeat.tree(agent.endpoints().into_iter().chain([agent.port_endpoint()]));

    let (explaining, verifying) = (agent.clone(), agent.clone());
    role.admin_handlers.answer(Role::L3, async move |Explain { port }| explaining.explain(port).await);
    role.admin_handlers.answer(Role::L3, async move |Verify {}| verifying.verify().await);
    let tracing = agent.clone();
    role.admin_handlers.answer(Role::L3, async move |arrival: Arrival| Ok(tracing.trace(&arrival)));

    let (described, served, pulls) = (agent.clone(), agent.clone(), heartbeat.pulls());
    let routers = agent.routers.child("routers", move |member| {
        let (id, router) = (member.key, Router::new(&served, member));
        let actors = Tree::one_for_one().children([router.namespace(), router.floating_ips(), router.radvd()]);
        let actors = actors.child(router.neighbours(pulls.clone())).children(router.address_pairs());
        let actors = actors.children(router.migrations()).children(router.keepalived());
        Child::tree(id, actors.children(router.metadata_proxy()))
            .labelled(info_span!(parent: None, "router", router = %id))
    });
    Ok(Tree::one_for_one()
        .child(agent.site.ovsdb.child(role.systemd.clone()))
        .child(agent.site.watcher())
        .child(agent.site.reporter(&state, move || described.state()))
        .child(Child::tree("rpc", rpc))
        .child(pull::child(&agent, &heartbeat))
        .child(agent.ha_reports())
        .child(agent.fip_namespaces())
        .child(routers))
}
