//! The Unix sockets of ovs-vswitchd, which only its own user and root can open, and what cannot work without them.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use rustix::process::geteuid;

use crate::{
    host::{checks, files},
    settings::{AgentExtension, DatapathType, Settings},
};

pub(crate) const HOW_TO_OPEN: &str = "give the agent CAP_DAC_OVERRIDE and a view of [isospin] ovs_run_dir";

/// Where a bridge takes OpenFlow connections.
pub(crate) fn management(settings: &Settings, bridge: &str) -> PathBuf {
    settings.isospin.ovs_run_dir.join(format!("{bridge}.mgmt"))
}

/// The socket that `ovs-appctl` talks to: the one that the pidfile leads to, or else the newest. Blocks.
pub(crate) fn control(settings: &Settings) -> PathBuf {
    let directory = &settings.isospin.ovs_run_dir;
    let pid = files::salvage(&directory.join("ovs-vswitchd.pid"));
    let usual = directory.join(format!("ovs-vswitchd.{}.ctl", pid.trim()));
    if usual.exists() {
        return usual;
    }
    let names = files::names_in(directory).into_iter();
    let sockets = names.filter(|name| name.starts_with("ovs-vswitchd.") && name.ends_with(".ctl"));
    let made = |socket: &PathBuf| socket.metadata().and_then(|found| found.modified()).ok();
    sockets.map(|name| directory.join(name)).max_by_key(made).unwrap_or(usual)
}

/// Whether this process may not open the socket, or is in a container that lacks its directory.
pub(crate) fn is_closed(socket: &Path) -> bool {
    match checks::may_write(socket).map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => true,
        Err(ErrorKind::NotFound) => !geteuid().is_root() && !socket.parent().is_some_and(Path::exists),
        _ => false,
    }
}

/// The user that ovs-vswitchd runs as, if that can be seen.
pub(super) fn owner(settings: &Settings, bridge: &str) -> Option<u32> {
    let found = fs::metadata(management(settings, bridge)).or_else(|_| fs::metadata(&settings.isospin.ovs_run_dir));
    found.ok().map(|found| found.uid())
}

/// Fails if the settings ask for something that takes a socket which is closed to this process.
pub(super) fn check(settings: &Settings) -> Result<()> {
    let ovs = &settings.ovs;
    let (control, openflow) = (control(settings), management(settings, &ovs.integration_bridge));
    let uses = [
        (ovs.datapath_type == DatapathType::Netdev, "[ovs] datapath_type = netdev", &control),
        (ovs.igmp_snooping_enable, "[ovs] igmp_snooping_enable", &control),
        // Their group takes a second connection, in OpenFlow 1.5, and a bridge makes only one to its controller.
        (!ovs.idc_lb_vxlan_remote_ips.is_empty(), "[ovs] idc_lb_vxlan_remote_ips", &openflow),
        // So do logged packets, which must not hold up the bundles.
        (settings.agent.extensions.contains(&AgentExtension::Log), "log in [agent] extensions", &openflow),
    ];
    for (is_set, option, socket) in uses {
        ensure!(
            !is_set || !is_closed(socket),
            "{option} needs {}, which this user cannot open; {HOW_TO_OPEN}",
            socket.display()
        );
    }
    Ok(())
}
