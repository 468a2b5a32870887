//! What the DHCP and L3 roles share: each keeps one namespace, plugged into the switch, for each thing that it serves.

mod converge;
mod device_monitor;
mod left_out;
mod plug;
pub(crate) mod pull;
mod pull_queue;
mod registry;
mod release;
mod slot;

use std::{rc::Rc, sync::Arc};

use anyhow::Result;
pub(crate) use converge::{Namespace, Progress};
use device_monitor::DeviceMonitor;
use isospin_supervision::{Child, Mailbox};
pub(crate) use left_out::LeftOut;
pub(crate) use pull_queue::PullQueue;
pub(crate) use registry::{Member, Registry, Subtrees};
pub(crate) use release::release;
pub(crate) use slot::MetadataSlot;
use tokio::{sync::watch, time::sleep};

use super::ovsdb::OvsdbSession;
use crate::{
    host::{checks, daemon::Daemons, files, lock::HostLock, netlink::Netlink, netns::Netns},
    msgs::agent::AgentState,
    settings::Settings,
};

/// One role's hold on the host.
pub(crate) struct LocalHost {
    pub settings: Arc<Settings>,
    pub daemons: Daemons,
    pub ovsdb: OvsdbSession,
    /// What the names of the role's namespaces start with.
    prefix: &'static str,
    netlink: Netlink,
    devices: Mailbox<DeviceMonitor>,
    _lock: HostLock,
}

impl LocalHost {
    /// Fails, with the fix, if the role may not work here.
    pub(crate) fn claim(role: &str, prefix: &'static str, settings: &Arc<Settings>, daemons: &Daemons) -> Result<Self> {
        checks::allow_many_files()?;
        Ok(Self {
            _lock: HostLock::take(role, &format!("neutron-{role}-agent"), &settings.common.state_path)?,
            settings: settings.clone(),
            daemons: daemons.clone(),
            ovsdb: OvsdbSession::new(settings)?,
            prefix,
            netlink: Netlink::host()?,
            devices: Mailbox::new(),
        })
    }

    pub(crate) fn device_monitor(&self) -> Child {
        DeviceMonitor::child(&self.devices, self.ovsdb.clone(), self.settings.ovs.integration_bridge.clone())
    }

    /// The actor that keeps the agent's report up to date, and withholds it while there is no switch to plug into.
    pub(crate) fn reporter(
        &self,
        state: &watch::Sender<Option<AgentState>>,
        describe: impl AsyncFn() -> AgentState + 'static,
    ) -> Child {
        let (state, describe, ovsdb) = (state.clone(), Rc::new(describe), self.ovsdb.clone());
        let recount = self.settings.agent.report_interval / 2;
        Child::task("state", move |_| {
            let (state, describe, mut client) = (state.clone(), describe.clone(), ovsdb.subscribe());
            async move {
                loop {
                    let can_work = client.borrow_and_update().is_some();
                    state.send_replace(if can_work { Some(describe().await) } else { None });
                    tokio::select! {
                        () = sleep(recount) => {}
                        changed = client.changed() => changed?,
                    }
                }
            }
        })
    }

    pub(crate) fn namespace_name(&self, owner: impl std::fmt::Display) -> String {
        format!("{}{owner}", self.prefix)
    }

    /// The ids of whatever has a namespace or a switch port of this role's.
    pub(crate) async fn owners(&self) -> Vec<String> {
        self.owners_by(self.prefix).await
    }

    /// The same, for the role's namespaces of another kind.
    pub(crate) async fn owners_by(&self, prefix: &'static str) -> Vec<String> {
        let named = files::blocking(move || Ok(Netns::list(prefix))).await.unwrap_or_default();
        let plugged = self.ovsdb.current().map(|ovsdb| plug::marks(&ovsdb)).unwrap_or_default();
        let plugged = plugged.iter().filter_map(|(namespace, _)| namespace.strip_prefix(prefix));
        named.into_iter().chain(plugged.map(str::to_owned)).collect()
    }
}
