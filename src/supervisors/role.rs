//! What the root hands to each role's tree.

use std::sync::Arc;

use anyhow::{Result, bail};

use crate::{
    actors::control::AdminHandlers,
    bus::{Bus, Transport},
    host::{
        daemon::{Daemons, Detached, Transient},
        lock,
        systemd::Systemd,
    },
    settings::{DaemonBackend, Role, Settings},
};

pub(crate) struct RoleContext {
    pub settings: Arc<Settings>,
    pub transport: Transport,
    pub admin_handlers: AdminHandlers,
    pub daemons: Daemons,
    /// `None` on a host that systemd does not manage.
    pub systemd: Option<Systemd>,
}

impl RoleContext {
    pub(super) fn new(settings: &Arc<Settings>) -> Result<Self> {
        let systemd = Systemd::if_booted();
        let daemons = match (settings.isospin.daemon_backend, &systemd) {
            (DaemonBackend::Pidfd, _) | (DaemonBackend::Auto, None) => Daemons::new(Detached),
            (_, Some(systemd)) => Daemons::new(Transient(systemd.clone())),
            (DaemonBackend::Systemd, None) => {
                bail!("[isospin] daemon_backend is systemd, but systemd does not manage this host; use auto or pidfd")
            }
        };
        Ok(Self {
            settings: settings.clone(),
            transport: Transport::from_settings(settings)?,
            admin_handlers: AdminHandlers::default(),
            daemons,
            systemd,
        })
    }

    /// The bus of an agent that listens to `topic` for this host.
    pub(super) fn bus_on(&self, role: Role, topic: &str) -> Bus {
        // Elsewhere a stock agent's process can be seen, and a connection from before a power cut would delay the start.
        if lock::is_in_container() {
            self.transport.yielding_to(role.stock_program(), topic).agent_bus(role.as_str())
        } else {
            self.transport.agent_bus(role.as_str())
        }
    }
}
