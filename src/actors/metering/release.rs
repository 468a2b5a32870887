//! Removes what the metering role leaves behind.

use anyhow::Result;

use super::{ledger, namespaces};
use crate::{
    host::{counters, files, netfilter, netns::Netns},
    plan::metering::table,
    settings::Settings,
};

/// Says what it removed. Counts that have not been reported go with it.
pub(crate) async fn release(settings: &Settings) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    for name in namespaces::on_host().await? {
        if let Some(netns) = Netns::open(&name).await?
            && counters::list(&netns).await?.exists
        {
            netfilter::install(&netns, &table::script_to_delete_table()).await?;
            removed.push(format!("the counters of {name}"));
        }
    }
    let ledger = ledger::path(settings);
    if ledger.exists() {
        files::remove(&ledger)?;
        removed.push(ledger.display().to_string());
    }
    Ok(removed)
}
