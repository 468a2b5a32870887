//! The exchanges that udhcpc cannot be made to have on demand.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv6Addr, SocketAddrV6, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::{Context, bail};
use isospin_lab::{Guest, Result};

const SILENCE: Option<Duration> = Some(Duration::from_secs(2));

/// The first IPv4 address of `name`, asked for over UDP and over TCP, which must agree.
pub fn resolve(guest: &Guest, server: IpAddr, name: &str) -> Result<IpAddr> {
    let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    let query = [vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], labels.collect(), vec![0, 0, 1, 0, 1]].concat();
    let address = |answer: &[u8]| match answer.last_chunk::<4>() {
        Some(octets) if answer[7] == 1 => Ok(IpAddr::from(*octets)),
        _ => bail!("{name} has no address"),
    };
    guest.enter(|| {
        let mut answer = [0; 512];
        let udp = UdpSocket::bind("0.0.0.0:0")?;
        udp.set_read_timeout(SILENCE)?;
        udp.send_to(&query, (server, 53))?;
        let length = udp.recv(&mut answer)?;
        let over_udp = address(&answer[..length])?;

        let mut tcp = TcpStream::connect((server, 53))?;
        tcp.set_read_timeout(SILENCE)?;
        tcp.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat())?;
        tcp.read_exact(&mut answer[..2])?;
        let length = usize::from(answer[1]);
        tcp.read_exact(&mut answer[..length])?;
        anyhow::ensure!(address(&answer[..length])? == over_udp, "TCP and UDP disagree");
        Ok(over_udp)
    })
}

/// Takes a DHCPv6 lease by rapid commit, and returns its address.
pub fn lease_v6(guest: &Guest) -> Result<IpAddr> {
    let option = |code: u8, value: &[u8]| [&[0, code, 0, value.len() as u8], value].concat();
    let client = [&[0, 3, 0, 1], &guest.mac().0[..]].concat();
    let association = [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0];
    let solicit = [vec![1, 0, 0, 1], option(1, &client), option(3, &association), option(14, &[])].concat();
    guest.enter(|| {
        let socket = UdpSocket::bind("[::]:546")?;
        socket.set_read_timeout(SILENCE)?;
        let servers = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 1, 2);
        socket.send_to(&solicit, SocketAddrV6::new(servers, 547, 0, nix::net::if_::if_nametoindex("eth0")?))?;
        let mut reply = [0; 1024];
        let length = socket.recv(&mut reply)?;
        let address = reply[..length].windows(20).find_map(|bytes| bytes.strip_prefix(&[0, 5, 0, 24]));
        Ok(<[u8; 16]>::try_from(address.context("the reply has no address")?)?.into())
    })
}
