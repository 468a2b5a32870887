//! What the DHCP role's actors share, and what the agent reports of itself.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{self, PathBuf},
    rc::Rc,
    sync::Arc,
};

use anyhow::Result;
use isospin_model::NetworkId;
use serde_json::json;

use super::{large_pulls::Large, ready::Ready, recent::Recent, starts::Starts};
use crate::{
    actors::namespace::{ResourceRegistry, Site},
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

/// What the role's actors share.
pub(crate) struct Agent {
    pub site: Rc<Site>,
    pub networks: Rc<ResourceRegistry<NetworkId, NetworkInfo>>,
    pub ready: Rc<Ready>,
    pub(super) bus: Bus,
    /// Absolute, because dnsmasq leaves its working directory.
    pub(super) files: PathBuf,
    pub(super) recent: Recent,
    pub(super) large: Large,
    pub(super) starts: Starts,
    /// What each network that is not fully served waits for.
    pub(super) awaited: RefCell<BTreeMap<NetworkId, String>>,
}

impl Agent {
    pub(crate) fn new(settings: &Arc<Settings>, daemons: &Daemons, bus: &Bus) -> Result<Rc<Self>> {
        let site = Rc::new(Site::claim("dhcp", NAMESPACE_PREFIX, settings, daemons)?);
        DNSMASQ.find()?;
        let files = path::absolute(&settings.dhcp.dhcp_confs)?;
        checks::writable(&files, "state_path or dhcp_confs")?;
        files::inherit_owners(&files, &settings.common.state_path);
        // That file may name another user.
        if settings.dhcp.dnsmasq_config_file.is_none() {
            checks::reachable_by_nobody(&files, DNSMASQ.name)?;
        }
        let (networks, ready) = (ResourceRegistry::new(), Ready::new(bus));
        Ok(Rc::new(Self {
            site,
            networks,
            ready,
            bus: bus.clone(),
            files,
            recent: Recent::default(),
            large: Large::default(),
            starts: Starts::default(),
            awaited: RefCell::default(),
        }))
    }

    pub(crate) fn state(&self) -> AgentState {
        let (settings, networks) = (&self.site.settings, self.networks.wanted());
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

    pub(super) fn set_awaited(&self, network: NetworkId, what: Option<String>) {
        match what {
            Some(what) => self.awaited.borrow_mut().insert(network, what),
            None => self.awaited.borrow_mut().remove(&network),
        };
    }

    pub(super) fn host(&self) -> &str {
        &self.site.settings.common.host
    }

    pub(super) fn directory(&self, network: NetworkId) -> PathBuf {
        self.files.join(network.to_string())
    }

    pub(super) fn dnsmasq(&self, network: NetworkId) -> Daemon {
        Daemon { program: DNSMASQ, owner: network.0, pid_file: self.directory(network).join(file::PID) }
    }
}
