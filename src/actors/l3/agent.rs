//! What the L3 role's actors share, and what the agent reports of itself.

use std::{
    cell::{Cell, RefCell},
    path::{self, Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use anyhow::{Result, bail};
use isospin_model::RouterId;
use nix::unistd::{User, geteuid};
use serde_json::json;
use tracing::warn;

use super::{
    fip_allocator::FipAllocator,
    fip_namespaces::FipNamespaces,
    ha_states::HaStates,
    names::{FIP_PREFIX, NAMESPACE_PREFIX, SNAT_PREFIX},
    subnets::Subnets,
};
use crate::{
    actors::namespace::{ResourceRegistry, Site},
    bus::Bus,
    host::{
        checks,
        daemon::Daemons,
        files,
        netns::Netns,
        program::{NFT, RADVD},
    },
    msgs::{
        agent::{self, AgentState},
        router_info::RouterInfo,
        topics,
    },
    plan::router::{self as plan, distributed::Allotment, vrrp},
    settings::{AgentMode, Settings},
};

pub(super) const ROOT: &str = "root";

/// What the role's actors share.
pub(crate) struct Agent {
    pub site: Rc<Site>,
    pub routers: Rc<ResourceRegistry<RouterId, RouterInfo>>,
    pub(super) bus: Bus,
    /// Absolute, because radvd leaves its working directory.
    pub(super) radvd_files: PathBuf,
    pub(super) radvd_user: String,
    pub(super) pid_files: PathBuf,
    pub(super) ha_files: PathBuf,
    pub(super) ha_states: HaStates,
    /// The host had no router when the agent started, so the server may still show its HA ports as they once were.
    pub(super) has_rebooted: Cell<bool>,
    pub(super) fip_namespaces: FipNamespaces,
    pub(super) fip_allocator: RefCell<FipAllocator>,
    saving_allocations: Arc<tokio::sync::Mutex<()>>,
    pub(super) subnets: Subnets,
}

impl Agent {
    pub(crate) fn new(settings: &Arc<Settings>, daemons: &Daemons, bus: &Bus) -> Result<Rc<Self>> {
        let site = Rc::new(Site::claim("l3", NAMESPACE_PREFIX, settings, daemons)?);
        refuse_distributed_in_legacy_mode(settings)?;
        NFT.find()?;
        RADVD.find()?;
        let radvd_files = path::absolute(&settings.l3.ra_confs)?;
        let pid_files = path::absolute(&settings.common.external_pids)?;
        checks::writable(&radvd_files, "state_path or ra_confs")?;
        checks::writable(&pid_files, "state_path or external_pids")?;
        let ha_files = path::absolute(&settings.l3.ha_confs_path)?;
        for directory in [&radvd_files, &pid_files, &ha_files] {
            files::inherit_owners(directory, &settings.common.state_path);
        }
        protect_passwords(&ha_files, &settings.common.state_path);
        Ok(Rc::new(Self {
            site,
            routers: ResourceRegistry::new(),
            bus: bus.clone(),
            radvd_files,
            radvd_user: radvd_user(settings),
            pid_files,
            ha_files,
            ha_states: HaStates::default(),
            has_rebooted: Cell::new(Netns::list(NAMESPACE_PREFIX).is_empty()),
            fip_namespaces: FipNamespaces::new(),
            fip_allocator: RefCell::new(FipAllocator::read(&settings.common.state_path)),
            saving_allocations: Arc::default(),
            subnets: Subnets::new(),
        }))
    }

    pub(crate) fn state(&self) -> AgentState {
        let (settings, routers) = (&self.site.settings, self.routers.wanted());
        let count = |of: fn(&RouterInfo) -> usize| json!(routers.iter().map(|router| of(router)).sum::<usize>());
        let configurations = [
            ("agent_mode", json!(settings.l3.agent_mode.to_string())),
            ("interface_driver", json!("openvswitch")),
            ("extensions", json!(["port_forwarding"])),
            ("handle_internal_only_routers", json!(settings.l3.handle_internal_only_routers)),
            ("log_agent_heartbeats", json!(settings.agent.log_agent_heartbeats)),
            ("routers", json!(routers.len())),
            ("ex_gw_ports", count(|router| router.gw_port.iter().len())),
            ("interfaces", count(|router| router.interfaces.len())),
            ("floating_ips", count(|router| router.floating_ips.len())),
        ];
        AgentState {
            agent_type: agent::L3_AGENT.to_owned(),
            binary: "neutron-l3-agent".to_owned(),
            host: settings.common.host.clone(),
            topic: topics::L3_AGENT.to_owned(),
            configurations: configurations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            availability_zone: Some(settings.agent.availability_zone.clone()),
            ..AgentState::default()
        }
    }

    /// Plans off the thread that the actors share, since a router may have many neighbours and forwardings.
    pub(super) async fn plan(&self, router: &Arc<RouterInfo>, allotment: Allotment) -> Result<plan::Router> {
        let (router, settings) = (router.clone(), self.site.settings.clone());
        let neighbours = self.subnets.neighbours(router.id);
        files::blocking(move || Ok(plan::plan(&router, &allotment, &neighbours, &settings))).await
    }

    /// Returns once every change to the allocations so far is on disk.
    pub(super) async fn save_allocations(&self) -> Result<()> {
        // A write outlives an actor that is stopped, and must not overtake the next.
        let turn = self.saving_allocations.clone().lock_owned().await;
        let (changes, contents) = {
            let fip_allocator = self.fip_allocator.borrow();
            if fip_allocator.saved == fip_allocator.changes {
                return Ok(());
            }
            (fip_allocator.changes, fip_allocator.files())
        };
        let state_path = self.site.settings.common.state_path.clone();
        let written = files::blocking(move || {
            for (name, text) in contents {
                let file = state_path.join(name);
                files::update(&file, &text)?;
                files::own_like(&file, &state_path);
            }
            Ok(turn)
        });
        let _turn = written.await?;
        self.fip_allocator.borrow_mut().saved = changes;
        Ok(())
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

/// The user that radvd is started for: as in stock, the agent's own unless `radvd_user` is set. Blocks.
fn radvd_user(settings: &Settings) -> String {
    let own = || User::from_uid(geteuid()).ok().flatten().map(|user| user.name);
    settings.l3.radvd_user.clone().or_else(own).unwrap_or_else(|| ROOT.to_owned())
}
