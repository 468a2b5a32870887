//! One of the L3 agent's namespaces, made to match its plan.

use std::{collections::BTreeSet, net::IpAddr, rc::Rc, time::Duration};

use anyhow::Result;
use tracing::info;

use super::announce::Announcements;
use crate::{
    actors::namespace::{Progress, Site, Space},
    host::{
        netfilter::{self, RuleChanges},
        netns::Netns,
    },
    plan::router::Contents,
    settings::DatapathType,
};

pub(super) const PATIENCE: Duration = Duration::from_secs(180);
pub(super) const RETRY: Duration = Duration::from_secs(2);
/// Keeps a fight with someone who changes the namespace from using a whole core.
pub(super) const SPACING: Duration = Duration::from_millis(20);

/// What one incarnation of an actor holds of a namespace, and has done to it.
pub(super) struct Keeper {
    pub space: Space,
    rule_changes: RuleChanges,
    /// `None` until the first rules are in; empty after someone has changed them.
    rules: Option<String>,
    sysctls: Vec<(String, &'static str)>,
    announcements: Announcements,
    stood_by: bool,
}

impl Keeper {
    pub(super) async fn open(site: &Rc<Site>, name: &str) -> Result<Self> {
        let space = Space::open(site, name, site.settings.ovs.datapath_type == DatapathType::Netdev).await?;
        let rule_changes = RuleChanges::watch(space.netns()).await?;
        let (sysctls, announcements) = Default::default();
        Ok(Self { space, rule_changes, rules: None, sysctls, announcements, stood_by: false })
    }

    pub(super) fn netns(&self) -> &Netns {
        self.space.netns()
    }

    /// The rules go in first, so that a new device or address is never without them.
    /// `proxied` are addresses that the namespace answers for without having them.
    pub(super) async fn apply(&mut self, contents: &Contents, proxied: BTreeSet<IpAddr>) -> Result<Progress> {
        let (netns, layout) = (self.netns().clone(), &contents.layout);
        if self.rules.as_ref() != Some(&contents.rules) {
            self.install(contents).await?;
        }
        if self.sysctls.is_empty() {
            // Some decide what the kernel gives a new device.
            let mut general = contents.sysctls(false);
            general.retain(|(name, _)| name.contains("/all/"));
            netns.set_sysctls(general).await?;
        }
        let mut progress = self.space.converge(layout).await?;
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
            self.announcements.add(&progress.added, proxied);
            self.announcements.send(&netns, layout).await;
        }
        Ok(progress)
    }

    async fn install(&mut self, contents: &Contents) -> Result<()> {
        netfilter::install(self.netns(), &contents.rules).await?;
        if self.rules.is_none() {
            netfilter::remove_stock_chains(self.netns()).await?;
        }
        self.rule_changes.forget();
        self.rules = Some(contents.rules.clone());
        let nat = contents.nat.clone();
        match netfilter::forget_connections(self.netns(), move |connection| nat.forbids(connection)).await? {
            0 => {}
            count => info!(count, "ended connections that had lost their translation"),
        }
        Ok(())
    }

    /// Waits until there may be something to do, although the plan is the same.
    pub(super) async fn disturbed(&mut self) -> Result<()> {
        tokio::select! {
            disturbed = self.space.disturbed() => disturbed,
            changed = self.rule_changes.any() => changed.map(|()| self.rules = Some(String::new())),
            () = self.announcements.due() => Ok(()),
        }
    }
}
