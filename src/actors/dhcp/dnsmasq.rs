//! What dnsmasq needs beyond its files: leases to start with, and word of those that it must forget.

use std::{path::PathBuf, rc::Rc};

use anyhow::{Context, Result};
use isospin_model::NetworkId;
use tracing::debug;

use super::ready::{Moment, Ready};
use crate::{
    actors::daemon::Hooks,
    host::{files, netns::Netns, packets},
    plan::{
        dnsmasq::{Bindings, file, leases},
        namespace::Device,
    },
};

pub(super) struct Dnsmasq {
    pub network: NetworkId,
    pub directory: PathBuf,
    pub log_directory: Option<PathBuf>,
    pub device: Device,
    pub bindings: Bindings,
    pub ready: Rc<Ready>,
    /// When the files were planned.
    pub planned: Moment,
}

impl Hooks for Dnsmasq {
    /// The `host` file.
    type Earlier = String;

    async fn before_writing(&self) -> Result<String> {
        let hosts = self.directory.join(file::HOSTS);
        files::blocking(move || Ok(files::salvage(&hosts))).await
    }

    /// dnsmasq 2.90 crashes on SIGHUP once it has answered a host that has a tag, as a port with extra options does.
    fn survives_reload(earlier: &String) -> bool {
        !earlier.contains(",set:")
    }

    async fn before_start(&self, earlier: &String) -> Result<()> {
        let (directory, logs, earlier) = (self.directory.clone(), self.log_directory.clone(), earlier.clone());
        let prepared = files::blocking(move || {
            if let Some(logs) = logs {
                files::create_public_dir(&logs).with_context(|| format!("could not create {}", logs.display()))?;
            }
            let (leases, hosts) = (directory.join(file::LEASES), directory.join(file::HOSTS));
            let seed =
                leases::seed(&files::salvage(&leases), &leases::read_bindings(&earlier), &files::salvage(&hosts));
            files::replace(&leases, seed.as_bytes(), files::PUBLIC)
        });
        prepared.await
    }

    /// After the reload, so that the earlier holder cannot take the lease again.
    async fn after_reload(&self, netns: &Netns, earlier: &String) -> Result<()> {
        let path = self.directory.join(file::LEASES);
        let held = files::blocking(move || Ok(files::salvage(&path))).await?;
        let stale = leases::stale(&held, &leases::read_bindings(earlier), &self.bindings);
        if stale.is_empty() {
            return Ok(());
        }
        debug!(?stale, "releasing leases");
        packets::release_leases(netns, &self.device, stale).await
    }

    fn in_effect(&self) {
        self.ready.served(self.network, self.planned);
    }
}
