//! Where the L3 role keeps things on the host, and what it reports of itself.

use std::{
    path::{self, Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use anyhow::{Result, bail};
use isospin_model::RouterId;
use serde_json::json;
use tracing::warn;

use super::{
    names::{FIP_PREFIX, NAMESPACE_PREFIX, SNAT_PREFIX},
    subnets::Subnets,
};
use crate::{
    actors::namespace::LocalHost,
    bus::Bus,
    host::{checks, daemon::Daemons, files, netns::Netns, program::NFT},
    msgs::{
        agent::{self, AgentState},
        router_info::RouterInfo,
        topics,
    },
    plan::router::{self as plan, distributed::FipAllocation, neighbours::Neighbours, vrrp},
    settings::{AgentMode, Settings},
};

/// Nothing in it changes after the start.
pub(crate) struct Agent {
    pub local: Rc<LocalHost>,
    pub(super) bus: Bus,
    /// Absolute, because the daemons leave their working directory.
    pub(super) pid_files: PathBuf,
    pub(super) ha_files: PathBuf,
    pub(super) subnets: Subnets,
}

impl Agent {
    pub(crate) fn new(settings: &Arc<Settings>, daemons: &Daemons, bus: &Bus) -> Result<Rc<Self>> {
        let local = Rc::new(LocalHost::claim("l3", NAMESPACE_PREFIX, settings, daemons)?);
        refuse_distributed_in_legacy_mode(settings)?;
        NFT.find()?;
        let pid_files = path::absolute(&settings.common.external_pids)?;
        checks::writable(&pid_files, "state_path or external_pids")?;
        let ha_files = path::absolute(&settings.l3.ha_confs_path)?;
        for directory in [&pid_files, &ha_files] {
            files::inherit_owners(directory, &settings.common.state_path);
        }
        protect_passwords(&ha_files, &settings.common.state_path);
        Ok(Rc::new(Self { local, bus: bus.clone(), pid_files, ha_files, subnets: Subnets::new() }))
    }

    pub(super) fn host(&self) -> String {
        self.local.settings.common.host.clone()
    }

    /// Has the files of the router's keepalived and conntrackd.
    pub(super) fn ha_directory(&self, router: RouterId) -> PathBuf {
        self.ha_files.join(router.to_string())
    }

    pub(crate) fn state(&self, routers: &[Arc<RouterInfo>], extensions: &[&str]) -> AgentState {
        let settings = &self.local.settings;
        let count = |of: fn(&RouterInfo) -> usize| json!(routers.iter().map(|router| of(router)).sum::<usize>());
        let configurations = [
            ("agent_mode", json!(settings.l3.agent_mode.to_string())),
            ("interface_driver", json!("openvswitch")),
            ("extensions", json!(extensions)),
            ("handle_internal_only_routers", json!(settings.l3.handle_internal_only_routers)),
            ("log_agent_heartbeats", json!(settings.agent.log_agent_heartbeats)),
            ("routers", json!(routers.len())),
            ("ex_gw_ports", count(|router| router.gw_port.iter().len())),
            ("interfaces", count(|router| router.interfaces.len())),
            ("floating_ips", count(|router| router.floating_ips.len())),
        ];
        let answers = settings.l3.agent_mode == AgentMode::DvrSnat && extensions.contains(&"ndp_proxy");
        let configurations =
            configurations.into_iter().chain(answers.then_some((agent::ANSWERS_FOR_GUESTS, json!(true))));
        AgentState {
            agent_type: agent::L3_AGENT.to_owned(),
            binary: "neutron-l3-agent".to_owned(),
            host: settings.common.host.clone(),
            topic: topics::L3_AGENT.to_owned(),
            configurations: configurations.map(|(key, value)| (key.to_owned(), value)).collect(),
            availability_zone: Some(settings.agent.availability_zone.clone()),
            ..AgentState::default()
        }
    }

    /// Plans off the thread that the actors share, since a router may have many neighbours and forwardings.
    pub(super) async fn plan(
        &self,
        router: &Arc<RouterInfo>,
        allocation: FipAllocation,
        neighbours: Neighbours,
    ) -> Result<plan::Router> {
        let (router, settings) = (router.clone(), self.local.settings.clone());
        files::blocking(move || Ok(plan::plan(&router, &allocation, &neighbours, &settings))).await
    }
}

/// The server would take those routers away from an agent that reports this mode.
fn refuse_distributed_in_legacy_mode(settings: &Settings) -> Result<()> {
    for prefix in [SNAT_PREFIX, FIP_PREFIX].iter().filter(|_| settings.l3.agent_mode == AgentMode::Legacy) {
        if let Some(id) = Netns::list(prefix).first() {
            bail!(
                "namespace {prefix}{id} belongs to a distributed router, but agent_mode is legacy; \
                 set it to dvr or dvr_snat, or delete the namespace if it is left over"
            );
        }
    }
    Ok(())
}

/// Closes the configurations that are already on the host, which hold the VRRP password. Blocks.
fn protect_passwords(ha_files: &Path, state_path: &Path) {
    let directories = files::names_in(ha_files).into_iter().map(|name| ha_files.join(name));
    for directory in directories.filter(|directory| !directory.is_symlink()) {
        for name in files::names_in(&directory).iter().filter(|name| name.starts_with(vrrp::CONFIGURATION)) {
            if let Err(error) = files::make_private(&directory.join(name), state_path) {
                warn!("{error:#}");
            }
        }
    }
}
