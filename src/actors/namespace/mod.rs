//! What the DHCP and L3 roles share: each keeps one namespace, plugged into the switch, for each thing that it serves.

mod alarms;
mod left_out;
mod plug;
pub(crate) mod pull;
mod registry;
mod release;
mod slot;
mod space;

use std::{rc::Rc, sync::Arc, time::Duration};

use alarms::Alarms;
use anyhow::Result;
use isospin_supervision::{Child, Life};
pub(crate) use left_out::LeftOut;
pub(crate) use registry::{Member, ResourceRegistry};
pub(crate) use release::release;
pub(crate) use slot::MetadataSlot;
pub(crate) use space::{Progress, Space};
use tokio::{sync::watch, time::sleep};

use super::ovsdb::OvsdbSession;
use crate::{
    host::{
        checks,
        daemon::Daemons,
        files,
        lock::HostLock,
        netlink::Netlink,
        netns::{Netns, Removals},
    },
    msgs::agent::AgentState,
    settings::Settings,
};

/// How often the counts in the agent's reports are renewed.
const RECOUNT: Duration = Duration::from_secs(2);

/// One role's hold on the host.
pub(crate) struct Site {
    pub settings: Arc<Settings>,
    pub daemons: Daemons,
    pub ovsdb: OvsdbSession,
    /// What the names of the role's namespaces start with.
    prefix: &'static str,
    netlink: Netlink,
    alarms: Alarms,
    switch_is_there: watch::Sender<bool>,
    _lock: HostLock,
}

impl Site {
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
            alarms: Alarms::default(),
            switch_is_there: watch::Sender::new(false),
        })
    }

    /// The actor that wakes a namespace's own when its name, its devices or its switch ports change.
    pub(crate) fn watcher(self: &Rc<Self>) -> Child {
        let site = self.clone();
        Child::task("devices", move |life| site.clone().watch(life))
    }

    /// The actor that keeps the agent's report up to date, and withholds it while there is no switch to plug into.
    pub(crate) fn reporter(
        &self,
        state: &watch::Sender<Option<AgentState>>,
        describe: impl Fn() -> AgentState + 'static,
    ) -> Child {
        let shared = Rc::new((state.clone(), describe, self.switch_is_there.subscribe()));
        Child::task("state", move |_| {
            let shared = shared.clone();
            async move {
                let (state, describe, mut can_work) = (&shared.0, &shared.1, shared.2.clone());
                loop {
                    state.send_replace(can_work.borrow_and_update().then(describe));
                    tokio::select! {
                        () = sleep(RECOUNT) => {}
                        changed = can_work.changed() => changed?,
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

    async fn watch(self: Rc<Self>, life: Life) -> Result<()> {
        let removals = Removals::watch().await?;
        let (_socket, mut links) = Netlink::watch_host()?;
        let names = async {
            loop {
                tokio::select! {
                    names = removals.next() => names?.iter().for_each(|name| self.alarms.ring(name)),
                    name = links.next_device() => self.alarms.ring(&name?),
                }
            }
        };
        tokio::select! {
            failed = names => failed,
            failed = self.watch_switch(&life) => failed,
        }
    }

    async fn watch_switch(&self, life: &Life) -> Result<()> {
        let bridge = &self.settings.ovs.integration_bridge;
        loop {
            self.switch_is_there.send_replace(false);
            let ovsdb = self.ovsdb.connected(life).await;
            self.switch_is_there.send_replace(true);
            let (mut rows, mut known_bridge) = (ovsdb.subscribe(), None);
            while let Ok(changed) = rows.next().await {
                let found = Some(ovsdb.read(|replica| replica.bridges.named(bridge).map(|bridge| bridge.id)));
                if std::mem::replace(&mut known_bridge, found) != found {
                    self.alarms.ring_all();
                }
                changed.interfaces.iter().for_each(|name| self.alarms.ring(name));
            }
            // Lets the session's actor notice the same loss.
            sleep(Duration::from_millis(5)).await;
        }
    }
}
