//! The metering table of one namespace.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::Result;

use crate::{
    host::{counters, netfilter, netns::Netns},
    msgs::metering::Label,
    plan::metering::{
        ledger::CounterNames,
        table::{self, Listing},
    },
};

pub(super) struct Meter {
    /// Keeps the counters readable when the L3 agent has removed the namespace's name.
    netns: Netns,
    /// A hash of the rules that were last installed, and of what the kernel made of them.
    installed: Option<u64>,
}

impl Meter {
    pub(super) async fn open(namespace: &str) -> Result<Option<Self>> {
        Ok(Netns::open(namespace).await?.map(|netns| Self { netns, installed: None }))
    }

    pub(super) async fn is_removed(&self) -> Result<bool> {
        Ok(!self.netns.is_named().await?)
    }

    pub(super) async fn read(&self) -> Result<Listing> {
        counters::list(&self.netns).await
    }

    /// Installs the labels' rules unless `found` has them. Answers with the table as it is then, in which the spare
    /// counters have stopped.
    pub(super) async fn apply(&mut self, labels: &[Label], names: &CounterNames, found: Listing) -> Result<Listing> {
        let rules = table::script(labels, names, &Listing::default());
        let hash = |listing: &Listing| BuildHasherDefault::<DefaultHasher>::new().hash_one((&rules, &listing.chains));
        if self.installed == Some(hash(&found)) || (labels.is_empty() && !found.exists) {
            return Ok(found);
        }
        netfilter::install(&self.netns, &table::script(labels, names, &found)).await?;
        let made = self.read().await?;
        self.installed = Some(hash(&made));
        Ok(made)
    }

    /// Deletes the counters of `found` that are not used, or the whole table if none is.
    pub(super) async fn prune(&self, used: &CounterNames, found: &Listing) -> Result<()> {
        let script = match used.is_empty() {
            true => table::script_to_delete_table(),
            false => table::script_to_delete(&found.spare_counters(used)),
        };
        netfilter::install(&self.netns, &script).await
    }
}
