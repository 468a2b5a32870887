//! One of the L3 agent's namespaces, made to match its plan.

use std::{collections::BTreeMap, net::Ipv4Addr, rc::Rc, time::Duration};

use anyhow::Result;
use tracing::info;

use super::announce::Announcements;
use crate::{
    actors::namespace::{LocalHost, Namespace, Progress},
    host::{
        kernel_events::KernelEvents,
        netfilter::{self, Tracked},
        netns::Netns,
    },
    plan::router::{
        Contents,
        distributed::MigrationState,
        nat::Nat,
        table::{self, Table},
    },
    settings::DatapathType,
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(180);
pub(super) const RETRY: Duration = Duration::from_secs(2);
/// Keeps a fight with someone who changes the namespace from using a whole core.
pub(super) const SPACING: Duration = Duration::from_millis(20);

/// What one incarnation of an actor holds of a namespace, and has done to it.
pub(super) struct NamespaceReconciler {
    pub namespace: Namespace,
    rule_changes: KernelEvents,
    /// `None` until the first rules are in, and after someone has changed them.
    rules: Option<Table>,
    may_have_stock_rules: bool,
    /// What the tracked connections are known to agree with.
    nat: Option<Nat>,
    sysctls: Vec<(String, &'static str)>,
    announcements: Announcements,
    /// At the end of the last pass.
    pub stood_by: bool,
}

impl NamespaceReconciler {
    pub(super) async fn open(local: &Rc<LocalHost>, name: &str) -> Result<Self> {
        let namespace = Namespace::open(local, name, local.settings.ovs.datapath_type == DatapathType::Netdev).await?;
        let rule_changes = netfilter::watch_rules(namespace.netns()).await?;
        Ok(Self {
            namespace,
            rule_changes,
            rules: None,
            may_have_stock_rules: true,
            nat: None,
            sysctls: Vec::new(),
            announcements: Announcements::default(),
            stood_by: false,
        })
    }

    pub(super) fn netns(&self) -> &Netns {
        self.namespace.netns()
    }

    /// The rules go in first, so that a new device or address is never without them.
    /// `proxied` are addresses that the namespace answers for without having them.
    pub(super) async fn apply(
        &mut self,
        contents: &Contents,
        proxied: BTreeMap<Ipv4Addr, MigrationState>,
    ) -> Result<Progress> {
        let (netns, layout) = (self.netns().clone(), &contents.layout);
        if self.rules.as_ref() != Some(&contents.rules) {
            self.install(contents).await?;
        }
        if self.nat.as_ref() != Some(&contents.nat) {
            self.forget_stale_connections(&contents.nat).await?;
        }
        if self.sysctls.is_empty() {
            // Some decide what the kernel gives a new device.
            let mut general = contents.sysctls(false);
            general.retain(|(name, _)| name.contains("/all/"));
            netns.set_sysctls(general).await?;
        }
        let mut progress = self.namespace.converge(layout).await?;
        let sysctls = contents.sysctls(progress.stands_by);
        if !progress.new_devices.is_empty() || !progress.added.is_empty() || sysctls != self.sysctls {
            netns.set_sysctls(sysctls.clone()).await?;
            self.sysctls = sysctls;
        }

        if std::mem::replace(&mut self.stood_by, progress.stands_by) {
            progress.added.extend(layout.devices.iter().flat_map(|device| &device.addresses).map(|own| own.addr()));
        }
        if progress.stands_by {
            self.announcements = Announcements::default();
        } else {
            self.announcements.add(&progress.added, layout, proxied);
            self.announcements.send(&netns, layout).await;
        }
        // A packet that came between the rules and the routes has opened its connection along the old way.
        if progress.rerouted {
            self.forget_stale_connections(&contents.nat).await?;
        }
        Ok(progress)
    }

    async fn install(&mut self, contents: &Contents) -> Result<()> {
        // The new rules know nothing of a device that goes, and would let anything leave by it.
        self.namespace.silence_strays(&contents.layout).await?;
        let script = match self.rules.take().filter(|_| !self.rule_changes.forget()) {
            Some(installed) => contents.rules.script_from(&installed),
            None => {
                self.nat = None;
                contents.rules.script()
            }
        };
        netfilter::install(self.netns(), &script).await?;
        if std::mem::take(&mut self.may_have_stock_rules) {
            netfilter::remove_stock_chains(self.netns()).await?;
        }
        self.rule_changes.forget();
        self.rules = Some(contents.rules.clone());
        Ok(())
    }

    pub(super) async fn forget_stale_connections(&mut self, nat: &Nat) -> Result<()> {
        let (netns, wanted) = (self.namespace.netns(), nat.clone());
        let stale = Tracked::find(netns, move |connection| wanted.forbids(connection)).await?;
        if let Some(script) = table::script_before_forgetting(&stale.connections) {
            netfilter::install(netns, &script).await?;
            self.rule_changes.forget();
        }
        match stale.forget(netns).await? {
            0 => {}
            count => info!(count, "forgot connections whose translation has changed"),
        }
        self.nat = Some(nat.clone());
        Ok(())
    }

    /// Waits until there may be something to do, although the plan is the same.
    pub(super) async fn disturbed(&mut self) -> Result<()> {
        tokio::select! {
            disturbed = self.namespace.disturbed() => disturbed,
            changed = self.rule_changes.any() => changed.map(|()| self.rules = None),
            () = self.announcements.due() => Ok(()),
        }
    }
}
