//! Where the DHCP role keeps things on the host, and what it reports of itself.

use std::{
    collections::BTreeSet,
    path::{self, PathBuf},
    rc::Rc,
    sync::Arc,
};

use anyhow::Result;
use isospin_model::NetworkId;
use serde_json::json;

use super::segment_files;
use crate::{
    actors::namespace::LocalHost,
    bus::Bus,
    host::{
        checks,
        daemon::{Daemon, Daemons},
        files,
        program::DNSMASQ,
    },
    msgs::{
        agent::{self, AgentState},
        network_info::NetworkInfo,
        topics,
    },
    plan::dnsmasq::file,
    settings::Settings,
};

pub(crate) const NAMESPACE_PREFIX: &str = "qdhcp-";

/// Nothing in it changes after the start.
pub(crate) struct Agent {
    pub local: Rc<LocalHost>,
    pub(super) bus: Bus,
    /// Absolute, because dnsmasq leaves its working directory.
    pub(super) files: PathBuf,
}

impl Agent {
    pub(crate) fn new(settings: &Arc<Settings>, daemons: &Daemons, bus: &Bus) -> Result<Rc<Self>> {
        let local = Rc::new(LocalHost::claim("dhcp", NAMESPACE_PREFIX, settings, daemons)?);
        DNSMASQ.find()?;
        let files = path::absolute(&settings.dhcp.dhcp_confs)?;
        checks::writable(&files, "state_path or dhcp_confs")?;
        files::inherit_owners(&files, &settings.common.state_path);
        // That file may name another user.
        if settings.dhcp.dnsmasq_config_file.is_none() {
            checks::reachable_by_nobody(&files, DNSMASQ.name)?;
        }
        Ok(Rc::new(Self { local, bus: bus.clone(), files }))
    }

    pub(crate) fn state(&self, networks: &[Arc<NetworkInfo>]) -> AgentState {
        let settings = &self.local.settings;
        let configurations = [
            ("dhcp_driver", json!("neutron.agent.linux.dhcp.Dnsmasq")),
            ("dhcp_lease_duration", json!(settings.dhcp.dhcp_lease_duration)),
            ("log_agent_heartbeats", json!(settings.agent.log_agent_heartbeats)),
            ("networks", json!(networks.len())),
            ("subnets", json!(networks.iter().map(|network| network.subnets.len()).sum::<usize>())),
            ("ports", json!(networks.iter().map(|network| network.ports.len()).sum::<usize>())),
        ];
        AgentState {
            agent_type: agent::DHCP_AGENT.to_owned(),
            binary: "neutron-dhcp-agent".to_owned(),
            host: self.host().to_owned(),
            topic: topics::DHCP_AGENT.to_owned(),
            configurations: configurations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            availability_zone: Some(settings.agent.availability_zone.clone()),
            ..AgentState::default()
        }
    }

    /// Those for which the role, or a stock agent before it, has left something on the host.
    pub(super) async fn networks_on_host(&self) -> BTreeSet<NetworkId> {
        let directory = self.files.clone();
        let list = move || Ok([files::names_in(&directory), segment_files::networks(&directory)].concat());
        let with_files = files::blocking(list).await.unwrap_or_default();
        self.local.owners().await.iter().chain(&with_files).filter_map(|id| id.parse().ok()).collect()
    }

    pub(super) fn host(&self) -> &str {
        &self.local.settings.common.host
    }

    pub(super) fn directory(&self, network: NetworkId) -> PathBuf {
        self.files.join(network.to_string())
    }

    pub(super) fn dnsmasq(&self, network: NetworkId) -> Daemon {
        Daemon { program: DNSMASQ, owner: network.0, pid_file: self.directory(network).join(file::PID) }
    }
}
