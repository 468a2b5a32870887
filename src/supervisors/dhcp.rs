//! The DHCP agent's tree. Its branches meet only in shared state, so none restarts another.

use anyhow::Result;
use isospin_supervision::{Child, Tree};
use tokio::sync::watch;
use tracing::info_span;

use super::RoleContext;
use crate::{
    actors::{
        dhcp::{Agent, Network},
        namespace::pull,
        rpc::Heartbeat,
    },
    msgs::{
        inspect::{Explain, Verify},
        topics,
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let bus = role.bus_on(Role::Dhcp, topics::DHCP_AGENT);
    let agent = Agent::new(&role.settings, &role.daemons, &bus)?;
    let state = watch::Sender::new(None);
    let heartbeat = Heartbeat::new(&bus, &role.settings, state.subscribe());
    let rpc = heartbeat.tree([agent.endpoint()]);

    let (explaining, verifying) = (agent.clone(), agent.clone());
    role.admin_handlers.answer(Role::Dhcp, async move |Explain { port }| explaining.explain(port).await);
    role.admin_handlers.answer(Role::Dhcp, async move |Verify {}| verifying.verify().await);

    let (described, served) = (agent.clone(), agent.clone());
    let networks = agent.networks.child("networks", move |member| {
        let (id, network) = (member.key, Network::new(&served, member));
        let actors = Tree::one_for_one().child(network.namespace()).child(network.dnsmasq());
        Child::tree(id, actors.children(network.metadata_proxy()))
            .labelled(info_span!(parent: None, "network", network = %id))
    });
    Ok(Tree::one_for_one()
        .child(agent.site.ovsdb.child(role.systemd.clone()))
        .child(agent.site.watcher())
        .child(agent.site.reporter(&state, move || described.state()))
        .child(Child::tree("rpc", rpc))
        .child(pull::child(&agent, &heartbeat))
        .child(agent.large_networks())
        .child(agent.ready.child())
        .child(networks))
}
