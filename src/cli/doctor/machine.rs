//! Privileges, directories, programs and the clock.

use std::path::{Path, absolute};

use anyhow::{Context, Result};

use super::{finding::Finding, selinux};
use crate::{
    host::{
        capabilities, checks,
        program::{CONNTRACKD, DNSMASQ, KEEPALIVED, NFT, RADVD},
    },
    settings::{AgentMode, DaemonBackend, Role, Settings},
};

pub(super) fn examine(settings: &Settings) -> Vec<Finding> {
    let (dhcp, l3) = (settings.has_role(Role::Dhcp), settings.has_role(Role::L3));
    let metering = settings.has_role(Role::Metering);
    let mut findings = Vec::new();
    if dhcp || l3 || metering || settings.has_role(Role::Ovs) {
        let held = capabilities::check(settings.program.roles());
        findings.push(Finding::advised("privileges", held.map(|()| "has the capabilities that it needs")));
    }
    for (option, directory) in [("state_path", &settings.common.state_path), ("run_dir", &settings.isospin.run_dir)] {
        let fix = format!("run as its owner, change its owner, or set {option}");
        findings.push(Finding::of(option, writable(directory), fix));
    }
    if dhcp {
        let directory = &settings.dhcp.dhcp_confs;
        let reachable = nearest(directory).and_then(|nearest| checks::reachable_by_nobody(&nearest, DNSMASQ.name));
        findings.push(Finding::advised("dhcp_confs", reachable.map(|()| directory.display())));
    }
    let keeps_connections = l3 && settings.l3.ha_conntrackd_enabled;
    for (program, needed) in [(DNSMASQ, dhcp), (NFT, l3 || metering), (RADVD, l3), (CONNTRACKD, keeps_connections)] {
        let finding = Finding::advised(program.name, program.find().map(|path| path.display().to_string()));
        findings.extend(needed.then_some(finding));
    }
    if l3 && matches!(settings.l3.agent_mode, AgentMode::Legacy | AgentMode::DvrSnat) {
        let found = KEEPALIVED.find().map(|path| path.display().to_string()).context("HA routers cannot run here");
        findings.push(Finding::advised(KEEPALIVED.name, found).at_worst_a_warning());
    }
    if (dhcp || l3) && settings.isospin.daemon_backend != DaemonBackend::Pidfd {
        findings.extend(selinux::examine(Path::new("/")));
    }
    findings.push(clock(settings));
    findings
}

fn writable(directory: &Path) -> Result<String> {
    let nearest = nearest(directory)?;
    checks::may_write(&nearest.join(".")).with_context(|| format!("cannot write to {}", nearest.display()))?;
    Ok(format!("{} {}", directory.display(), if directory.exists() { "is writable" } else { "can be created" }))
}

/// The directory, or the closest of its parents that exists.
fn nearest(directory: &Path) -> Result<std::path::PathBuf> {
    absolute(directory)?.ancestors().find(|path| path.exists()).map(Path::to_owned).context("/ does not exist")
}

fn clock(settings: &Settings) -> Finding {
    let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    if checks::clock_is_synchronised() {
        Finding::ok("clock", format!("{now}, synchronised"))
    } else if settings.common.uses_memory_bus() {
        Finding::ok("clock", format!("{now}, not synchronised, which one host does not need"))
    } else {
        let risk = "a server discards reports dated before its start, and tokens expire at the wrong time";
        let fix = "run chrony or systemd-timesyncd (`timedatectl set-ntp true`)";
        Finding::failed("clock", format!("{now}, not synchronised: {risk}"), fix).at_worst_a_warning()
    }
}
