//! conntrackd, which copies an HA router's tracked connections to its standbys: its files, and the rules that it needs.
//!
//! A standby keeps the copies in conntrackd's cache, and commits them to its kernel when it becomes active. Written to
//! the kernel as they come, they would time out there while their connections live on.

use std::path::Path;

use super::{
    device::{RouterDevice, name},
    nat::Nat,
    syntax::block,
    table::Table,
};
use crate::{
    plan::namespace::{Layout, Vrrp},
    settings::Settings,
};

pub(crate) const CONFIGURATION: &str = "conntrackd.conf";
pub(crate) const LOCK: &str = "conntrackd.lock";
pub(crate) const PID: &str = "conntrackd.pid";
const SOCKET: &str = "conntrackd.ctl";
pub(super) const SCRIPT: &str = "conntrackd_notify.sh";

const MID_STREAM: &str = "tcp flags & (syn | ack) != syn";

/// `None` if the namespace is to have no conntrackd. `directory` is the router's own.
pub(crate) fn configuration(layout: &Layout, settings: &Settings, directory: &Path) -> Option<String> {
    let (l3, vrrp) = (&settings.l3, layout.vrrp.as_ref()?);
    let port = vrrp.conntrackd_port?;
    let device = layout.devices.iter().find(|device| device.name == vrrp.device)?;
    let own = device.addresses.iter().find(|own| own.addr().is_ipv4())?;

    let ignored =
        ["IPv4_address 127.0.0.1".to_owned(), "IPv6_address ::1".to_owned(), format!("IPv4_address {}", own.trunc())];
    let general = [
        format!("HashSize {}", l3.ha_conntrackd_hashsize),
        format!("HashLimit {}", l3.ha_conntrackd_hashlimit),
        format!("NetlinkBufferSize {}", l3.ha_conntrackd_socketbuffersize),
        format!("NetlinkBufferSizeMaxGrowth {}", l3.ha_conntrackd_socketbuffersize_max_grown),
        "Syslog on".to_owned(),
        // By default one project's connections are copied at real-time priority 99, ahead of the switch and of every
        // keepalived. The kernel refuses this priority, and conntrackd goes on as an ordinary process.
        block("Scheduler", ["Type RR".to_owned(), "Priority 0".to_owned()]),
        format!("LockFile {}", directory.join(LOCK).display()),
        block("UNIX", [format!("Path {}", directory.join(SOCKET).display())]),
        block("Filter From Userspace", [block("Address Ignore", ignored)]),
    ];
    let multicast = [
        format!("IPv4_address {}", l3.ha_conntrackd_ipv4_mcast_addr.0),
        format!("Group {port}"),
        format!("IPv4_interface {}", own.addr()),
        format!("Interface {}", device.name),
        format!("SndSocketBuffer {}", l3.ha_conntrackd_sndsocketbuffer),
        format!("RcvSocketBuffer {}", l3.ha_conntrackd_rcvsocketbuffer),
        "Checksum on".to_owned(),
    ];
    let sync = ["Mode FTFW {\n}".to_owned(), block("Multicast Default", multicast)];
    Some(block("General", general) + &block("Sync", sync))
}

/// Tells conntrackd whether this host is active. keepalived runs it at each change, so a fail-over needs no agent.
///
/// keepalived does not wait for one run before it starts the next, so each takes a lock and then looks for the token.
pub(crate) fn script(Vrrp { device, token, .. }: &Vrrp, directory: &Path) -> String {
    let (directory, token) = (directory.display(), token.addr());
    format!(
        r#"#!/bin/sh
set -e
PATH=$PATH:/usr/sbin:/sbin
exec 9<'{directory}'
flock -w 10 9
tell() {{ conntrackd -C '{directory}/{CONFIGURATION}' "$@"; }}
token=$(ip -o address show dev {device} to {token})
if [ -n "$token" ]; then
    # Commit the copies, then send the standbys what the kernel has.
    tell -c
    tell -f
    tell -R
    tell -B
else
    # Empty the kernel's table in a minute, and ask for fresh copies.
    tell -t
    tell -f external
    tell -n
fi
"#
    )
}

pub(super) fn add_chains(table: &mut Table, vrrp: &Vrrp, nat: &Nat, gateway: Option<&RouterDevice>) {
    let Some(port) = vrrp.conntrackd_port else { return };
    // conntrackd listens on every address, and believes whoever writes to it.
    let mut input = vec![format!("iifname != \"{}\" udp dport {port} drop", vrrp.device)];

    // A new active host has its addresses a moment before the commit. A packet of a connection that it does not know
    // yet must not draw a reset, nor take another source port, nor leave an entry that is in the commit's way.
    input.push(format!("ct state invalid,new {MID_STREAM} drop"));
    input.extend(gateway.map(|gateway| format!("iifname {} ct state new ip protocol udp drop", name(gateway))));
    table.add_base_chain("conntrackd_input", "filter hook input priority -1", input);
    let shared = nat.shared.map(|shared| format!("ct state new ip saddr {shared} {MID_STREAM} drop"));
    table.add_base_chain("conntrackd_postrouting", "filter hook postrouting priority 150", Vec::from_iter(shared));
}
