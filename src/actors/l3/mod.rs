//! The L3 agent: a namespace with its ports, translations and radvd for each router that is scheduled to this host.

mod announce;
mod cache;
mod inspect;
mod router;
mod status;

use std::{
    path::{self, PathBuf},
    rc::Rc,
    sync::Arc,
};

use anyhow::{Result, bail};
use isospin_model::RouterId;
pub(crate) use router::Router;
use serde_json::json;

use super::namespace::{Roster, Site};
use crate::{
    bus::Bus,
    host::{
        checks,
        daemon::{Daemon, Daemons},
        files,
        netns::Netns,
        program::{NFT, RADVD},
    },
    msgs::{
        agent::{self, AgentState},
        router_info::RouterInfo,
        topics,
    },
    settings::Settings,
};

pub(crate) const NAMESPACE_PREFIX: &str = "qrouter-";

/// What the role's actors share.
pub(crate) struct Agent {
    pub site: Rc<Site>,
    pub routers: Rc<Roster<RouterId, RouterInfo>>,
    bus: Bus,
    /// Absolute, because radvd leaves its working directory.
    radvd_files: PathBuf,
    pid_files: PathBuf,
}

impl Agent {
    pub(crate) fn new(settings: &Arc<Settings>, daemons: &Daemons, bus: &Bus) -> Result<Rc<Self>> {
        let site = Rc::new(Site::claim("l3", NAMESPACE_PREFIX, settings, daemons)?);
        refuse_ha_and_distributed(settings)?;
        NFT.find()?;
        RADVD.find()?;
        let radvd_files = path::absolute(&settings.l3.ra_confs)?;
        let pid_files = path::absolute(settings.common.state_path.join("external/pids"))?;
        checks::writable(&radvd_files, "state_path or ra_confs")?;
        checks::writable(&pid_files, "state_path")?;
        Ok(Rc::new(Self { site, routers: Roster::new(), bus: bus.clone(), radvd_files, pid_files }))
    }

    pub(crate) fn state(&self) -> AgentState {
        let (settings, routers) = (&self.site.settings, self.routers.wanted());
        let count = |of: fn(&RouterInfo) -> usize| json!(routers.iter().map(|router| of(router)).sum::<usize>());
        let configurations = [
            ("agent_mode", json!("legacy")),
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

    fn radvd(&self, router: RouterId) -> Daemon {
        Daemon { program: RADVD, owner: router.0, pid_file: self.pid_files.join(format!("{router}.pid.radvd")) }
    }

    fn radvd_file(&self, router: RouterId) -> PathBuf {
        self.radvd_files.join(format!("{router}.radvd.conf"))
    }

    fn radvd_args(&self, router: RouterId) -> Vec<String> {
        let (file, pid_file) = (self.radvd_file(router), self.radvd(router).pid_file);
        let user = self.site.settings.l3.radvd_user.as_deref().unwrap_or("root");
        let args = ["-C", &file.to_string_lossy(), "-p", &pid_file.to_string_lossy(), "-m", "syslog", "-u", user];
        args.map(String::from).into()
    }
}

/// Taking over half of such a router would break it.
fn refuse_ha_and_distributed(settings: &Settings) -> Result<()> {
    let advice = "move such routers to another host, or keep the stock L3 agent on this one";
    for prefix in ["snat-", "fip-"] {
        if let Some(id) = Netns::list(prefix).first() {
            bail!("namespace {prefix}{id} belongs to a distributed router, which isospin does not run; {advice}");
        }
    }
    let ha_files = settings.common.state_path.join("ha_confs");
    let is_here = |name: &String| Netns::list(NAMESPACE_PREFIX).contains(name);
    match files::names_in(&ha_files).into_iter().find(is_here) {
        Some(id) => bail!("router {id} is highly available, which isospin does not support; {advice}"),
        None => Ok(()),
    }
}
