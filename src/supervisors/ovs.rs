//! The OVS agent.

use std::{rc::Rc, sync::Arc};

use anyhow::Result;
use isospin_supervision::{Child, Mailbox, Tree};
use tokio::sync::watch;

use super::{role::RoleContext, switch::SwitchTree};
use crate::{
    actors::{
        cache::{self, Fetcher, FileSystem, ResourceCache, Storage},
        rpc::Heartbeat,
        switch::{
            inspect::{Inspector, explain, trace, verify},
            linux::Linux,
            local_ips::{AssociationPuller, LocalIps},
            log::Puller,
            machine::Machine,
            trunks,
        },
    },
    bus::{Transport, link::Broker},
    host::systemd::Systemd,
    msgs::inspect::{Explain, Verify},
    settings::{AgentExtension, Role, Settings},
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    let machine = Rc::new(Linux::claim(&role.settings)?);
    let (tree, inspector) =
        build(&role.settings, &role.transport, machine, Arc::new(FileSystem), role.systemd.clone())?;
    answer_operators(role, Rc::new(inspector));
    Ok(tree)
}

/// The same tree on another machine than this one, such as the simulation's.
pub fn tree_on(
    settings: &Arc<Settings>,
    broker: impl Broker + 'static,
    machine: Rc<dyn Machine>,
    storage: Arc<dyn Storage>,
) -> Result<Tree> {
    build(settings, &Transport::over(broker, settings), machine, storage, None).map(|(tree, _)| tree)
}

fn build(
    settings: &Arc<Settings>,
    transport: &Transport,
    machine: Rc<dyn Machine>,
    storage: Arc<dyn Storage>,
    systemd: Option<Systemd>,
) -> Result<(Tree, Inspector)> {
    let (state, reported) = watch::channel(None);
    let heartbeat = Heartbeat::new(&transport.agent_bus("ovs"), settings, reported);
    let fetcher = Fetcher { heartbeat: heartbeat.clone(), profile: Rc::new(cache::profile(settings)) };
    let mailbox = Mailbox::new();
    let cache = mailbox.address();
    let (subports, trunk_pushes) = settings.ovs.trunk_enabled.then(trunks::server::pushes).unzip();
    let logs = settings.agent.extensions.contains(&AgentExtension::Log).then(|| Puller::new(&heartbeat));
    let local_ips =
        settings.agent.extensions.contains(&AgentExtension::LocalIp).then(|| AssociationPuller::new(&heartbeat));
    let optional = [subports, logs.as_ref().map(Puller::endpoint), local_ips.as_ref().map(AssociationPuller::endpoint)];
    let rpc = heartbeat
        .tree(cache::endpoints::all(&cache, &fetcher.profile).into_iter().chain(optional.into_iter().flatten()))
        .child(cache::pull::child(&cache, &fetcher))
        .child(cache::reports::child(&cache, &fetcher))
        .children(logs.as_ref().map(Puller::child))
        .children(local_ips.as_ref().map(AssociationPuller::child));
    let logs = logs.map(|puller| puller.logs());
    let local_ips =
        local_ips.map(|puller| LocalIps { associations: puller.known(), datapath: settings.ovs.datapath_type });
    let switch = SwitchTree::new(settings, machine, cache, fetcher, trunk_pushes, logs, local_ips)?;
    let tree = Tree::one_for_one()
        .child(ResourceCache::child(&mailbox, settings, &heartbeat, storage).restarts_from("cache"))
        .child(Child::tree("rpc", rpc))
        .child(Child::tree("switch", switch.tree(state, systemd)));
    Ok((tree, switch.inspector()))
}

fn answer_operators(role: &RoleContext, inspector: Rc<Inspector>) {
    let [explaining, tracing, verifying] = [(); 3].map(|()| inspector.clone());
    role.admin_handlers.answer(Role::Ovs, async move |Explain { port }| explain::steps(&explaining, port).await);
    role.admin_handlers.answer(Role::Ovs, async move |question| trace::answer(&tracing, question).await);
    role.admin_handlers.answer(Role::Ovs, async move |Verify {}| verify::differences(&verifying).await);
}
