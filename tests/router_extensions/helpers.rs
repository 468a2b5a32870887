//! Conntrack helpers, with TFTP and FTP from a guest behind SNAT to the lab's outside host.

use std::{
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use isospin_lab::{Guest, Namespace, OUTSIDE_IP, PATIENCE, Resource, Result, eventually, json, wait_for};

use crate::site::Site;

const SILENCE: Duration = Duration::from_secs(1);

pub fn add(site: &Site, helper: &str, protocol: &str, port: u16) -> Result<Resource> {
    let path = format!("{}/conntrack_helpers", site.router.path());
    site.lab.api().create(&path, json!({"helper": helper, "protocol": protocol, "port": port}))
}

/// Waits until a TFTP server's first block, which comes from a new port, `passes` to the guest or does not.
pub fn wait_tftp(site: &Site, guest: &Guest, port: u16, passes: bool) -> Result<()> {
    let bind = |namespace: &Namespace, port: u16| -> Result<UdpSocket> {
        let socket = namespace.enter(|| Ok(UdpSocket::bind(("0.0.0.0", port))?))?;
        socket.set_read_timeout(Some(SILENCE))?;
        Ok(socket)
    };
    eventually(&format!("TFTP on port {port} passes: {passes}"), || {
        let (client, server) = (bind(guest, 0)?, bind(&site.lab.outside(), port)?);
        client.send_to(b"\0\x01file\0octet\0", (OUTSIDE_IP, port))?;
        let (_, asker) = server.recv_from(&mut [0; 64]).context("the request did not arrive")?;
        ensure!(asker.ip() == site.gateway_ip()?, "the request came from {asker}");
        bind(&site.lab.outside(), 0)?.send_to(b"\0\x03\0\x01block", asker)?;
        Ok(client.recv(&mut [0; 64]).is_ok() == passes)
    })
}

/// The data connection of active FTP, which the server opens to the address that the client has named.
pub struct Transfer {
    _control: [TcpStream; 2],
    server: TcpStream,
    client: TcpStream,
}

impl Transfer {
    /// Waits until the router rewrites the client's `PORT` command.
    pub fn open(site: &Site, guest: &Guest) -> Result<Self> {
        wait_for("an FTP data connection", || Self::attempt(site, guest).map(Some))
    }

    fn attempt(site: &Site, guest: &Guest) -> Result<Self> {
        let outside = site.lab.outside();
        let service = outside.enter(|| Ok(TcpListener::bind((OUTSIDE_IP, 21))?))?;
        let asking = guest.enter(|| Ok(TcpStream::connect_timeout(&(OUTSIDE_IP, 21).into(), SILENCE)?))?;
        let (answering, _) = service.accept()?;
        // The helper reads a command only after the end of an earlier line.
        say(&asking, &answering, "USER anonymous")?;

        let own = asking.local_addr()?.ip();
        let listener = guest.enter(|| Ok(TcpListener::bind((own, 0))?))?;
        let [high, low] = listener.local_addr()?.port().to_be_bytes();
        let heard = say(&asking, &answering, &format!("PORT {},{high},{low}", own.to_string().replace('.', ",")))?;
        let numbers = heard.trim_start_matches("PORT ").split(',').map(str::parse).collect::<Result<Vec<u8>, _>>()?;
        let [a, b, c, d, high, low] = numbers[..] else { bail!("the server heard {heard:?}") };
        let named = SocketAddr::from((Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low])));
        ensure!(named.ip() == site.gateway_ip()?, "the server heard {heard:?}");

        let server = outside.enter(|| Ok(TcpStream::connect_timeout(&named, SILENCE)?))?;
        Ok(Self { _control: [asking, answering], server, client: listener.accept()?.0 })
    }

    pub fn flows(&self) -> Result<()> {
        for (from, to) in [(&self.server, &self.client), (&self.client, &self.server)] {
            ensure!(say(from, to, "data").context("the data connection has broken")? == "data");
        }
        Ok(())
    }
}

/// Returns the line as it has arrived.
fn say(mut from: &TcpStream, to: &TcpStream, line: &str) -> Result<String> {
    from.write_all(format!("{line}\r\n").as_bytes())?;
    to.set_read_timeout(Some(PATIENCE))?;
    let mut heard = String::new();
    BufReader::new(to).read_line(&mut heard)?;
    Ok(heard.trim_end().to_owned())
}

/// Adds, moves and deletes a helper for TFTP, and leaves one for FTP.
pub fn only_helped_ports_work(site: &Site, guest: &Guest) -> Result<Transfer> {
    wait_tftp(site, guest, 69, false)?;
    let tftp = add(site, "tftp", "udp", 69)?;
    wait_tftp(site, guest, 69, true)?;
    site.lab.api().update(&tftp, json!({"port": 6969}))?;
    wait_tftp(site, guest, 6969, true)?;
    wait_tftp(site, guest, 69, false)?;

    add(site, "ftp", "tcp", 21)?;
    let transfer = Transfer::open(site, guest)?;
    site.lab.api().delete(&tftp)?;
    wait_tftp(site, guest, 6969, false)?;
    transfer.flows()?;
    Ok(transfer)
}
