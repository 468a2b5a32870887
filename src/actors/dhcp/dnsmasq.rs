//! What dnsmasq needs beyond its files: leases to start with, and word of those that it must forget.

use std::{path::PathBuf, sync::Arc};

use actix::Recipient;
use anyhow::{Context, Result};
use isospin_model::NetworkId;
use isospin_supervision::Call;
use tracing::debug;

use super::segment_files;
use crate::{
    actors::daemon::Hooks,
    host::{files, netns::Netns, packets},
    msgs::actors::dhcp::{Generation, Served},
    plan::{
        dnsmasq::{Bindings, file, leases},
        namespace::Device,
    },
};

pub(super) struct Dnsmasq {
    pub network: NetworkId,
    pub directory: PathBuf,
    pub log_directory: Option<PathBuf>,
    /// On a routed network, the directory of each segment.
    pub segments: Vec<PathBuf>,
    pub devices: Vec<Device>,
    pub bindings: Arc<Bindings>,
    pub cache: Recipient<Served>,
    /// Of the ports in the files.
    pub planned: Generation,
}

/// What the `host` file said.
#[derive(Default)]
pub(super) struct Hosts {
    text: Arc<str>,
    has_tags: bool,
}

impl Hooks for Dnsmasq {
    type Earlier = Hosts;

    async fn before_writing(&self) -> Result<Hosts> {
        let path = self.directory.join(file::HOSTS);
        let read = files::blocking(move || {
            let text = files::salvage(&path);
            Ok(Hosts { has_tags: text.contains(",set:"), text: text.into() })
        });
        read.await
    }

    /// dnsmasq 2.90 crashes on SIGHUP once it has answered a host that has a tag, as a port with extra options does.
    fn survives_reload(earlier: &Hosts) -> bool {
        !earlier.has_tags
    }

    async fn before_start(&self, earlier: &Hosts) -> Result<()> {
        let (directory, logs, earlier) = (self.directory.clone(), self.log_directory.clone(), earlier.text.clone());
        let (network, segments) = (self.network, self.segments.clone());
        let prepared = files::blocking(move || {
            if let Some(confs) = directory.parent().filter(|_| !segments.is_empty()) {
                segment_files::link(confs, network, &segments, &directory.join(file::PID))?;
            }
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
    async fn after_reload(&self, netns: &Netns, earlier: &Hosts) -> Result<()> {
        let (path, earlier, now) = (self.directory.join(file::LEASES), earlier.text.clone(), self.bindings.clone());
        let find = move || Ok(leases::stale(&files::salvage(&path), &leases::read_bindings(&earlier), &now));
        let stale = files::blocking(find).await?;
        if stale.is_empty() {
            return Ok(());
        }
        debug!(?stale, "releasing leases");
        for device in &self.devices {
            packets::release_leases(netns, device, stale.clone()).await?;
        }
        Ok(())
    }

    fn in_effect(&self) {
        self.cache.cast(Served(self.network, self.planned));
    }
}
