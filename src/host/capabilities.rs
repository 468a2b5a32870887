//! The capabilities that each role needs, so that it can run as any user.

use anyhow::{Context, Result, ensure};
use rustix::{
    process::geteuid,
    thread::{CapabilitySet, CapabilitySets, capabilities, configure_capability_in_ambient_set, set_capabilities},
};

use crate::settings::Role;

const OVS: [(CapabilitySet, &str); 2] = [
    (CapabilitySet::NET_ADMIN, "configure devices and end tracked connections"),
    (CapabilitySet::NET_RAW, "read the stock agent's iptables rules"),
];
const NAMESPACES: [(CapabilitySet, &str); 8] = [
    (CapabilitySet::NET_ADMIN, "configure devices"),
    (CapabilitySet::SYS_ADMIN, "create network namespaces"),
    (CapabilitySet::DAC_OVERRIDE, "name them in /run/netns"),
    (CapabilitySet::NET_RAW, "send DHCP and ARP packets"),
    (CapabilitySet::SETUID, "start daemons, which then change their user"),
    (CapabilitySet::SETGID, "start daemons, which then change their group"),
    (CapabilitySet::KILL, "signal daemons"),
    (CapabilitySet::SYS_PTRACE, "see which namespace a daemon is in"),
];
const METERING: [(CapabilitySet, &str); 3] = [
    (CapabilitySet::NET_ADMIN, "make and read nftables counters"),
    (CapabilitySet::SYS_ADMIN, "enter routers' network namespaces"),
    (CapabilitySet::DAC_OVERRIDE, "watch /run/netns"),
];
const LOW_PORTS: (CapabilitySet, &str) = (CapabilitySet::NET_BIND_SERVICE, "serve DHCP, DNS and metadata");

/// Each with what it is for.
fn needed(role: Role) -> Vec<(CapabilitySet, &'static str)> {
    match role {
        Role::Ovs => OVS.to_vec(),
        Role::Dhcp => NAMESPACES.into_iter().chain([LOW_PORTS]).collect(),
        Role::L3 => NAMESPACES.to_vec(),
        Role::Metering => METERING.to_vec(),
        Role::Server | Role::Metadata => Vec::new(),
    }
}

/// Those that the role uses if it is given them.
fn welcome(role: Role) -> CapabilitySet {
    let own = match role {
        // For the sockets of ovs-vswitchd.
        Role::Ovs => CapabilitySet::DAC_OVERRIDE,
        // For state files that belong to another user.
        Role::Dhcp | Role::L3 => CapabilitySet::CHOWN | CapabilitySet::FOWNER,
        Role::Metadata => CapabilitySet::empty(),
        // To give its directory to the owner of `state_path`, and to see a stock agent that runs as another user.
        Role::Metering => CapabilitySet::CHOWN | CapabilitySet::SYS_PTRACE,
        Role::Server => CapabilitySet::all(),
    };
    // Any role may be told to listen on a low port.
    own | CapabilitySet::NET_BIND_SERVICE
}

/// Puts into effect the permitted capabilities that the roles use, also for the programs that they run, and gives up
/// the others. Root is left as it is. Capabilities belong to a thread, so this must come before the second one starts.
///
/// A container engine gives a user other than root none, so an image permits them on the program's file.
pub(crate) fn assume(roles: &[Role]) -> Result<()> {
    let permitted = held()?.permitted;
    if geteuid().is_root() || permitted.is_empty() || roles == [Role::Server] {
        return Ok(());
    }
    let mut used = CapabilitySet::empty();
    for &role in roles {
        used |= welcome(role);
        used.extend(needed(role).into_iter().map(|(capability, _)| capability));
    }
    let kept = permitted & used;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })
        .context("could not put this process's capabilities into effect")?;
    for (name, capability) in kept.iter_names() {
        configure_capability_in_ambient_set(capability, true)
            .with_context(|| format!("could not pass CAP_{name} on to other programs"))?;
    }
    Ok(())
}

/// Fails, naming each capability that one of the roles lacks.
pub(crate) fn check(roles: &[Role]) -> Result<()> {
    let mut seen = held()?.effective;
    let mut missing = Vec::new();
    for (capability, purpose) in roles.iter().flat_map(|&role| needed(role)) {
        missing.extend((capability - seen).iter_names().map(|(name, _)| format!("CAP_{name} (to {purpose})")));
        seen |= capability;
    }
    ensure!(
        missing.is_empty(),
        "missing {}; run as root, or grant them: in a unit's CapabilityBoundingSet and AmbientCapabilities, \
         or to a container whose image permits them and which allows new privileges",
        missing.join(", ")
    );
    Ok(())
}

/// Whether this process is not root, but may start a program as root.
pub(super) fn may_become_root() -> bool {
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    !geteuid().is_root() && held().is_ok_and(|held| held.effective.contains(needed))
}

fn held() -> Result<CapabilitySets> {
    capabilities(None).context("could not read this process's capabilities")
}
