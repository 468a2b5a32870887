//! Hearing that the kernel has announced a change over netlink, for those who then look at everything.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket},
};
use tokio::io::unix::AsyncFd;

use super::netns::Netns;

/// A socket whose messages are dropped unread, so it needs no buffer.
pub(crate) struct KernelEvents(AsyncFd<OwnedFd>);

impl KernelEvents {
    /// `groups` has a bit for each of the protocol's multicast groups.
    pub(super) async fn watch(netns: &Netns, protocol: SockProtocol, groups: u32) -> io::Result<Self> {
        let open = move || {
            let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
            let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
            bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
            super::readable(socket)
        };
        netns.enter(open).await.map(Self)
    }

    /// Waits for one, and takes all that have piled up.
    pub(crate) async fn any(&self) -> anyhow::Result<()> {
        loop {
            self.0.readable().await?.clear_ready();
            if self.forget() {
                return Ok(());
            }
        }
    }

    /// Drops those so far, and says whether there were any.
    pub(crate) fn forget(&self) -> bool {
        let next = || matches!(recv(self.0.as_raw_fd(), &mut [0], MsgFlags::empty()), Ok(_) | Err(Errno::ENOBUFS));
        std::iter::repeat_with(next).take_while(|found| *found).count() > 0
    }
}
