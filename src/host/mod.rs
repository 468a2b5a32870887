//! The only code that touches the machine: netlink, namespaces, processes and files.

pub(crate) mod capabilities;
pub(crate) mod checks;
pub(crate) mod conntrack_zone;
pub(crate) mod counters;
pub(crate) mod daemon;
pub(crate) mod files;
pub(crate) mod http_client;
pub(crate) mod kernel_events;
pub(crate) mod lock;
pub(crate) mod memory;
pub(crate) mod name;
pub(crate) mod netfilter;
pub(crate) mod netlink;
pub(crate) mod netns;
pub(crate) mod offload;
pub(crate) mod packets;
pub(crate) mod program;
pub(crate) mod systemd;
pub(crate) mod tcp;

use std::{io, os::fd::OwnedFd};

use tokio::io::{Interest, unix::AsyncFd};

/// Lets tokio wait for a descriptor to turn readable.
fn readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}
