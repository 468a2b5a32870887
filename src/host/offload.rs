//! Checksum offload, which leaves packets unfinished when no real network card follows.

use std::{io, net::UdpSocket, os::fd::AsRawFd};

use anyhow::{Context, Result};
use nix::libc;

use super::netns::Netns;

const ETHTOOL_STXCSUM: u32 = 0x17;

nix::ioctl_readwrite_bad!(ethtool, libc::SIOCETHTOOL, libc::ifreq);

/// Makes the kernel fill in checksums before a packet leaves the device.
pub(crate) async fn fill_checksums(netns: &Netns, device: &str) -> Result<()> {
    let name = device.to_owned();
    let done = netns.enter(move || turn_off_transmit_offload(&name)).await;
    done.with_context(|| format!("could not turn off checksum offload on {device}"))
}

fn turn_off_transmit_offload(device: &str) -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut command_and_value = [ETHTOOL_STXCSUM, 0];
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: command_and_value.as_mut_ptr().cast() };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
    for (to, from) in request.ifr_name.iter_mut().zip(device.bytes().take(libc::IFNAMSIZ - 1)) {
        *to = from as libc::c_char;
    }
    // SAFETY: the name ends in a zero, and the data is a `struct ethtool_value` that outlives the call.
    unsafe { ethtool(socket.as_raw_fd(), &mut request) }?;
    Ok(())
}
