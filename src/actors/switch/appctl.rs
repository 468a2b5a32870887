//! Commands to ovs-vswitchd, as `ovs-appctl` sends them.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use isospin_ovs::{Appctl, Timeouts};

use super::sockets;
use crate::{host::files, settings::Settings};

/// For every connection to ovs-vswitchd.
pub(super) fn timeouts(settings: &Settings) -> Timeouts {
    const PRACTICALLY_NEVER: Duration = Duration::from_secs(365 * 86_400);
    let ovs = &settings.ovs;
    let probe = if ovs.of_inactivity_probe.is_zero() { PRACTICALLY_NEVER } else { ovs.of_inactivity_probe };
    Timeouts { probe, request: ovs.of_request_timeout }
}

/// To the ovs-vswitchd that runs now.
pub(super) async fn connect(settings: &Arc<Settings>) -> Result<Appctl> {
    let its_settings = settings.clone();
    let socket = files::blocking(move || find_socket(&its_settings)).await?;
    Ok(Appctl::connect(&socket, timeouts(settings)).await?)
}

fn find_socket(settings: &Settings) -> Result<PathBuf> {
    let (socket, directory) = (sockets::control(settings), settings.isospin.ovs_run_dir.display());
    ensure!(!sockets::is_closed(&socket), "this user cannot open {}; {}", socket.display(), sockets::HOW_TO_OPEN);
    ensure!(socket.exists(), "ovs-vswitchd has no control socket in {directory}");
    Ok(socket)
}
