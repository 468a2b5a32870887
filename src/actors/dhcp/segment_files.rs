//! The directories that a routed network has for its segments. `plan::dnsmasq::segments` says why. All of this blocks.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use isospin_model::NetworkId;

use crate::{
    host::files,
    plan::dnsmasq::{file, segments},
};

fn parents(confs: &Path) -> impl Iterator<Item = String> {
    files::names_in(confs).into_iter().filter(|name| segments::is_directory_name(name))
}

/// The ids of the networks that have any.
pub(super) fn networks(confs: &Path) -> Vec<String> {
    parents(confs).flat_map(|name| files::names_in(&confs.join(name))).collect()
}

/// The network's, each after the name of its parent.
pub(super) fn find(confs: &Path, network: NetworkId) -> Vec<(String, PathBuf)> {
    let all = parents(confs).map(|name| (name.clone(), confs.join(name).join(network.to_string())));
    all.filter(|(_, directory)| directory.exists()).collect()
}

/// Links each of `wanted` to the pid file, and removes the network's other directories.
pub(super) fn link(confs: &Path, network: NetworkId, wanted: &[PathBuf], pid_file: &Path) -> Result<()> {
    for (_, directory) in find(confs, network) {
        if !wanted.contains(&directory) {
            files::remove(&directory)?;
            continue;
        }
        let link = directory.join(file::PID);
        files::remove(&link)?;
        symlink(pid_file, &link).with_context(|| format!("could not create {}", link.display()))?;
    }
    Ok(())
}
