//! Follows the policy files.

use std::{sync::Arc, time::Duration};

use isospin_supervision::{Child, Life, spawn_blocking};
use tokio::time::sleep;
use tracing::warn;

use crate::{
    server::framework::{Catalog, Database, policy::Files},
    settings::Settings,
};

const READ_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn child(database: &Database) -> Child {
    let (catalog, settings) = (database.catalog.clone(), database.settings.clone());
    Child::task("policy", move |life| run(catalog.clone(), settings.clone(), life))
}

async fn run(catalog: Arc<Catalog>, settings: Arc<Settings>, life: Life) -> anyhow::Result<()> {
    life.ready();
    let (mut seen, mut is_refused) = (None, false);
    loop {
        sleep(READ_EVERY).await;
        let (catalog, settings) = (catalog.clone(), settings.clone());
        let reading = settings.clone();
        let files = spawn_blocking(move || Files::read(&reading)).await?;
        // A file that is being written may lack rules, so it must read the same twice.
        if seen.replace(files.clone()).as_ref() != Some(&files) {
            is_refused = false;
            continue;
        }
        // Files that are in force are offered again, since a reload may have taken others meanwhile.
        if is_refused {
            continue;
        }
        match spawn_blocking(move || catalog.load_policy(&settings, files)).await? {
            Ok(_) => life.ready(),
            Err(error) => {
                is_refused = true;
                warn!("the policy in force is kept: {error}");
                let first = error.to_string().lines().next().unwrap_or_default().to_owned();
                life.waiting_for_item(format_args!("policy files without mistakes: {first}"));
            }
        }
    }
}
