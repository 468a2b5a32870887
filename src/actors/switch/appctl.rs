//! Commands to ovs-vswitchd, as `ovs-appctl` sends them.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use isospin_ovs::{Timeouts, appctl};

use super::sockets;
use crate::{host::files, settings::Settings};

/// For every connection to ovs-vswitchd.
pub(super) fn timeouts(settings: &Settings) -> Timeouts {
    const PRACTICALLY_NEVER: Duration = Duration::from_secs(365 * 86_400);
    let ovs = &settings.ovs;
    let probe = if ovs.of_inactivity_probe.is_zero() { PRACTICALLY_NEVER } else { ovs.of_inactivity_probe };
    Timeouts { probe, request: ovs.of_request_timeout }
}

/// The control socket of the ovs-vswitchd that runs now.
pub(super) struct Appctl {
    socket: PathBuf,
    timeouts: Timeouts,
}

impl Appctl {
    pub(super) async fn find(settings: &Arc<Settings>) -> Result<Self> {
        let settings = settings.clone();
        let find = move || {
            let (socket, directory) = (sockets::control(&settings), settings.isospin.ovs_run_dir.display());
            let how = sockets::HOW_TO_OPEN;
            ensure!(!sockets::is_closed(&socket), "this user cannot open {}; {how}", socket.display());
            ensure!(socket.exists(), "ovs-vswitchd has no control socket in {directory}");
            Ok(Self { socket, timeouts: timeouts(&settings) })
        };
        files::blocking(find).await
    }

    pub(super) async fn run(&self, command: &str, arguments: &[&str]) -> isospin_ovs::Result<String> {
        appctl(&self.socket, command, arguments, self.timeouts).await
    }
}
