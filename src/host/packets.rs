//! The few packets that an agent sends itself.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6, UdpSocket},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use isospin_model::Mac;
use nix::{
    ifaddrs::getifaddrs,
    net::if_::if_nametoindex,
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, setsockopt, socket, sockopt::BindToDevice},
};

use super::netns::Netns;
use crate::plan::{
    dnsmasq::leases::{self, Release},
    namespace::Device,
};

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

/// Sends gratuitous ARP for each of the device's `addresses`, so that neighbours forget an earlier owner.
pub(crate) async fn announce(netns: &Netns, device: &Device, addresses: Vec<Ipv4Addr>) -> Result<()> {
    let (name, mac) = (device.name.clone(), device.mac);
    let sent = netns.enter(move || {
        let mut ours = getifaddrs()?.filter(|found| found.interface_name == name);
        let Some(link) = ours.find_map(|found| found.address?.as_link_addr().copied()) else { return Ok(()) };
        let socket =
            socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
        for frame in addresses.into_iter().flat_map(|address| gratuitous_arp(mac, address)) {
            sendto(socket.as_raw_fd(), &frame, &link, MsgFlags::empty())?;
        }
        Ok(())
    });
    sent.await.with_context(|| format!("could not announce addresses on {}", device.name))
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
