//! The broker that a process's roles use, and how long they wait for it.

use std::{sync::Arc, time::Duration};

use anyhow::Context;

use super::{link::Broker, memory, rabbit};
use crate::settings::Settings;

/// Where a process's roles find their peers.
#[derive(Clone)]
pub(crate) struct Transport {
    pub(super) broker: Arc<dyn Broker>,
    pub(super) host: String,
    pub(super) first_timeout: Duration,
    pub(super) longest_timeout: Duration,
    pub(super) answers_ping: bool,
}

impl Transport {
    /// Joins only the roles that are given clones of this value.
    pub(crate) fn memory(settings: &Settings) -> Self {
        Self::over(memory::Memory::default(), settings)
    }

    /// What `transport_url` names. Reads the certificates, but does not connect.
    pub(crate) fn from_settings(settings: &Settings) -> anyhow::Result<Self> {
        if settings.common.uses_memory_bus() {
            return Ok(Self::memory(settings));
        }
        let rabbit = rabbit::Rabbit::new(settings).context("cannot use transport_url")?;
        Ok(Self::over(rabbit, settings))
    }

    pub(crate) fn over(broker: impl Broker + 'static, settings: &Settings) -> Self {
        Self {
            broker: Arc::new(broker),
            host: settings.common.host.clone(),
            first_timeout: settings.common.rpc_response_timeout,
            longest_timeout: settings.common.rpc_response_max_timeout.max(settings.common.rpc_response_timeout),
            answers_ping: settings.common.rpc_ping_enabled,
        }
    }

    /// The same broker, seen from another host.
    #[cfg(test)]
    pub(crate) fn on_host(&self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self.clone() }
    }
}
