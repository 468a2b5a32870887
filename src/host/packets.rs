//! The few packets that an agent sends and receives itself.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use isospin_model::Mac;
use nix::{
    ifaddrs::getifaddrs,
    libc,
    net::if_::if_nametoindex,
    sys::socket::{
        AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType, bind, recv, send, sendto, setsockopt,
        socket, sockopt::BindToDevice,
    },
};
use socket2::{SockFilter, SockRef};
use tokio::io::{Interest, unix::AsyncFd};

use super::netns::Netns;
use crate::plan::{
    dnsmasq::leases::{self, Release},
    namespace::Device,
    packet,
};

const NEIGHBOUR_SOLICITATION: i32 = 135;
const NEIGHBOUR_ADVERTISEMENT: i32 = 136;
const HEARD_BYTES: u32 = 128;
const DHCP_SERVER_PORT: u16 = 67;
const DHCPV6_SERVER_PORT: u16 = 547;
const DHCPV6_SERVERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2);

/// Tells the dnsmasq that listens on `device` that guests have given these leases back.
pub(crate) async fn release_leases(netns: &Netns, device: &Device, releases: Vec<Release>) -> Result<()> {
    let device = device.clone();
    let sent = netns.enter(move || {
        for release in releases {
            match release {
                Release::V4 { address, mac } => {
                    let beside = device.addresses.iter().find(|own| own.contains(&IpAddr::V4(address)));
                    let Some(IpAddr::V4(server)) = beside.map(|own| own.addr()) else { continue };
                    let socket = UdpSocket::bind((server, 0))?;
                    // dnsmasq picks the subnet by the device that a packet came in on.
                    setsockopt(&socket, BindToDevice, &device.name.clone().into())?;
                    socket.send_to(&leases::release_v4(address, mac, server), (server, DHCP_SERVER_PORT))?;
                }
                Release::V6 { address, association, client, server } => {
                    let to = SocketAddrV6::new(DHCPV6_SERVERS, DHCPV6_SERVER_PORT, 0, if_nametoindex(&*device.name)?);
                    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
                    socket.send_to(&leases::release_v6(address, association, &client, &server), to)?;
                }
            }
        }
        Ok(())
    });
    sent.await.context("could not release stale leases")
}

/// Tells the neighbours that the device has these addresses, so that they forget an earlier owner.
pub(crate) async fn announce(netns: &Netns, device: &Device, addresses: Vec<IpAddr>) -> Result<()> {
    let (name, mac) = (device.name.clone(), device.mac);
    let sent = netns.enter(move || {
        let Some(link) = link_address(&name)? else { return Ok(()) };
        let socket = packet_socket(None)?;
        let frames = |address| match address {
            IpAddr::V4(address) => gratuitous_arp(mac, address).to_vec(),
            IpAddr::V6(address) => vec![packet::advertisement(mac, address)],
        };
        for frame in addresses.into_iter().flat_map(frames) {
            sendto(socket.as_raw_fd(), &frame, &link, MsgFlags::empty())?;
        }
        Ok(())
    });
    sent.await.with_context(|| format!("could not announce addresses on {}", device.name))
}

/// A socket on one device that sends whole frames, and hears ARP and neighbour discovery in both directions.
pub(crate) struct NeighbourSocket(Option<AsyncFd<OwnedFd>>);

impl NeighbourSocket {
    /// `None` if the device is not there.
    pub(crate) async fn open(netns: &Netns, device: &str) -> Result<Option<Self>> {
        Self::filtered(netns, device, neighbour_filter().into()).await
    }

    /// One that hears only the reverse ARP with which a migrated guest announces itself.
    pub(crate) async fn for_reverse_arp(netns: &Netns, device: &str, guest: Mac) -> Result<Option<Self>> {
        Self::filtered(netns, device, reverse_arp_filter(guest).into()).await
    }

    async fn filtered(netns: &Netns, device: &str, filter: Vec<SockFilter>) -> Result<Option<Self>> {
        let name = device.to_owned();
        let opened = netns.enter(move || {
            let Some(link) = link_address(&name)? else { return Ok(None) };
            let socket = packet_socket(Some(SockProtocol::EthAll))?;
            SockRef::from(&socket).attach_filter(&filter)?;
            bind(socket.as_raw_fd(), &link)?;
            // What came before the filter and the binding may be anything, from any device.
            while recv(socket.as_raw_fd(), &mut [0], MsgFlags::empty()).is_ok() {}
            Ok(Some(Self(Some(super::readable(socket)?))))
        });
        opened.await.with_context(|| format!("could not listen on {device}"))
    }

    /// A frame that cannot be sent is lost like any other.
    pub(crate) fn send(&self, frame: &[u8]) {
        if let Some(socket) = &self.0 {
            send(socket.as_raw_fd(), frame, MsgFlags::empty()).ok();
        }
    }

    /// The start of the next frame.
    pub(crate) async fn receive(&self) -> io::Result<Vec<u8>> {
        let (socket, mut frame) = (self.0.as_ref().ok_or(io::ErrorKind::NotConnected)?, vec![0; HEARD_BYTES as usize]);
        let read = |socket: &OwnedFd| Ok(recv(socket.as_raw_fd(), &mut frame, MsgFlags::empty())?);
        let length = socket.async_io(Interest::READABLE, read).await?;
        frame.truncate(length);
        Ok(frame)
    }
}

impl Drop for NeighbourSocket {
    /// Closing a packet socket waits until no processor can be using it.
    fn drop(&mut self) {
        let socket = self.0.take().map(AsyncFd::into_inner);
        std::thread::Builder::new().spawn(move || drop(socket)).ok();
    }
}

fn load(size: u32, offset: u32) -> SockFilter {
    SockFilter::new((libc::BPF_LD | libc::BPF_ABS | size) as u16, 0, 0, offset)
}

/// How many instructions to skip if the loaded value is this one, and how many if not.
fn test(value: i32, yes: u8, no: u8) -> SockFilter {
    SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ) as u16, yes, no, value as u32)
}

fn keep(bytes: u32) -> SockFilter {
    SockFilter::new(libc::BPF_RET as u16, 0, 0, bytes)
}

fn reverse_arp_filter(Mac([a, b, c, d, e, f]): Mac) -> [SockFilter; 8] {
    [
        load(libc::BPF_H, 12),
        test(libc::ETH_P_RARP, 0, 5),
        load(libc::BPF_H, 6),
        test(u16::from_be_bytes([a, b]).into(), 0, 3),
        load(libc::BPF_W, 8),
        test(i32::from_be_bytes([c, d, e, f]), 0, 1),
        keep(HEARD_BYTES),
        keep(0),
    ]
}

fn neighbour_filter() -> [SockFilter; 10] {
    [
        load(libc::BPF_H, 12),
        test(libc::ETH_P_ARP, 6, 0),
        test(libc::ETH_P_IPV6, 0, 6),
        load(libc::BPF_B, 20),
        test(libc::IPPROTO_ICMPV6, 0, 4),
        load(libc::BPF_B, 54),
        test(NEIGHBOUR_SOLICITATION, 1, 0),
        test(NEIGHBOUR_ADVERTISEMENT, 0, 1),
        keep(HEARD_BYTES),
        keep(0),
    ]
}

fn link_address(device: &str) -> io::Result<Option<LinkAddr>> {
    let mut ours = getifaddrs()?.filter(|found| found.interface_name == device);
    Ok(ours.find_map(|found| found.address?.as_link_addr().copied()))
}

fn packet_socket(hears: Option<SockProtocol>) -> io::Result<OwnedFd> {
    Ok(socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, hears)?)
}

/// A request and a reply, since some equipment heeds only one of the two.
fn gratuitous_arp(mac: Mac, address: Ipv4Addr) -> [Vec<u8>; 2] {
    const ARP_FOR_IPV4_OVER_ETHERNET: [u8; 8] = [8, 6, 0, 1, 8, 0, 6, 4];
    let address = address.octets();
    [(1, Mac::ZERO), (2, mac)].map(|(operation, target)| {
        let arp = [&ARP_FOR_IPV4_OVER_ETHERNET[..], &[0, operation], &mac.0, &address, &target.0, &address].concat();
        [&Mac::BROADCAST.0[..], &mac.0, &arp].concat()
    })
}
