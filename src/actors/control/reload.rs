//! Reads the configuration again while the daemon runs.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
    sync::Arc,
};

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tracing::{info, warn};

use crate::{
    msgs::control::Reloaded,
    settings::{ConfigArgs, ConfigError, Settings},
    telemetry::logging::{self, LogLevel},
};

/// Reads the policy files again, and says whether they have changed.
type LoadPolicy = Box<dyn Fn() -> Result<bool, ConfigError>>;

#[derive(Clone)]
pub(crate) struct Reloader {
    source: Rc<ConfigArgs>,
    at_start: Arc<Settings>,
    latest: Rc<RefCell<Arc<Settings>>>,
    load_policy: Rc<OnceCell<LoadPolicy>>,
}

impl Reloader {
    pub(crate) fn new(source: ConfigArgs, at_start: Arc<Settings>) -> Self {
        let latest = Rc::new(RefCell::new(at_start.clone()));
        Self { source: Rc::new(source), latest, at_start, load_policy: Rc::default() }
    }

    /// Makes the server's policy files a part of each reload.
    pub(crate) fn with_policy(&self, load: impl Fn() -> Result<bool, ConfigError> + 'static) {
        _ = self.load_policy.set(Box::new(load));
    }

    pub(crate) fn reload(&self) -> Result<Reloaded> {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            sd_notify::notify(&[NotifyState::Reloading, now]).ok();
        }
        let reloaded = self.read().inspect_err(|error| warn!("{error:#}"));
        sd_notify::notify(&[NotifyState::Ready]).ok();
        reloaded
    }

    fn read(&self) -> Result<Reloaded> {
        logging::reopen()?;
        let newer = self.source.load(&self.at_start.program).context("the configuration in effect is kept")?;
        let names = |since: &Settings, reloadable| -> Vec<String> {
            let changes = since.changes(&newer).into_iter();
            changes.filter(|change| change.reloadable == reloadable).map(|change| change.to_string()).collect()
        };
        let mut reloaded =
            Reloaded { applied: names(&self.latest.borrow(), true), need_restart: names(&self.at_start, false) };
        if self.load_policy.get().map_or(Ok(false), |load| load()).context("the configuration in effect is kept")? {
            reloaded.applied.push("the policy files".to_owned());
        }
        LogLevel::configured(&newer).apply();
        self.latest.replace(Arc::new(newer));
        match reloaded.applied.as_slice() {
            [] => info!("reloaded; nothing to apply"),
            applied => info!("reloaded {}", applied.join(", ")),
        }
        if !reloaded.need_restart.is_empty() {
            warn!("a restart is needed for {}", reloaded.need_restart.join(", "));
        }
        Ok(reloaded)
    }
}
