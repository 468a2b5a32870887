//! What becomes of tracked connections when an address or a local VLAN changes hands.

use std::{
    net::{IpAddr, UdpSocket},
    time::Duration,
};

use isospin_lab::{Guest, Host, Lab, Resource, Result, Role, eventually, json};

use crate::support::{ISOSPIN, Site, v4, v6};

/// A guest that takes anything, and goes on answering whoever has once asked it.
struct Server {
    guest: Guest,
    sockets: [UdpSocket; 2],
}

impl Server {
    fn new(site: &Site) -> Result<Self> {
        let open = site.group()?;
        site.allow(&open, json!({}))?;
        site.allow(&open, json!({"ethertype": "IPv6"}))?;
        let guest = site.guest(20, &[&open])?;
        guest.ping(v6(20))?;
        let sockets = guest.enter(|| Ok([UdpSocket::bind((v4(20), 7))?, UdpSocket::bind((v6(20), 7))?]))?;
        Ok(Self { guest, sockets })
    }

    fn socket(&self, address: IpAddr) -> &UdpSocket {
        &self.sockets[usize::from(address.is_ipv6())]
    }

    /// A socket of `client` that has asked nothing, at an address where the server knows to find it.
    fn meet(&self, client: &Guest, address: IpAddr) -> Result<UdpSocket> {
        let server = self.socket(address).local_addr()?.ip();
        self.guest.sh(format!("ip neighbour replace {address} lladdr {} dev eth0", client.mac()))?;
        eventually("the address to be in use", || {
            client.sh(format!("ping -c1 -W1 -I {address} {server}")).map(|_| true)
        })?;
        client.enter(|| Ok(UdpSocket::bind((address, 4000))?))
    }

    fn is_asked_by(&self, client: &Guest, address: IpAddr) -> Result<UdpSocket> {
        let socket = self.meet(client, address)?;
        eventually("the question", || arrives(&socket, self.socket(address)))?;
        assert!(self.reaches(&socket)?);
        Ok(socket)
    }

    fn reaches(&self, client: &UdpSocket) -> Result<bool> {
        arrives(self.socket(client.local_addr()?.ip()), client)
    }
}

fn arrives(from: &UdpSocket, to: &UdpSocket) -> Result<bool> {
    to.set_read_timeout(Some(Duration::from_millis(500)))?;
    from.send_to(&[0], to.local_addr()?)?;
    Ok(to.recv(&mut [0]).is_ok())
}

fn remove(site: &Site, guest: &Guest) -> Result<()> {
    guest.unplug()?;
    site.api.delete(guest.port())
}

fn is_tracked(node: &Host, address: IpAddr) -> Result<bool> {
    let dump = node.appctl("dpctl/dump-conntrack")?;
    Ok(dump.contains(&format!("={address},")))
}

/// Like [`Site::guest`], but for an agent that is away.
fn plug(site: &Site, host: u8, group: &Resource) -> Result<Guest> {
    let fields = json!({"security_groups": [group.id()], "fixed_ips": [{"ip_address": v4(host)}]});
    let guest = site.lab.plug(1, &site.api.port_with(&site.network, fields)?)?;
    guest.add_address(&format!("{}/20", v4(host)))?;
    Ok(guest)
}

#[test]
fn the_next_owner_of_an_address_or_a_zone_inherits_no_connection_and_a_bystander_loses_none() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).role(Role::Dhcp, &[]).up()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    let site = Site::new(&lab, "first", json!({}))?;
    let (server, closed) = (Server::new(&site)?, site.group()?);
    let bystander = site.guest(30, &[&closed])?;
    let kept = server.is_asked_by(&bystander, v4(30))?;

    // A port is deleted, and another gets its addresses.
    let old = site.guest(10, &[&closed])?;
    server.is_asked_by(&old, v4(10))?;
    server.is_asked_by(&old, v6(10))?;
    remove(&site, &old)?;
    eventually("its connections to go, pings too", || Ok(!is_tracked(node, v4(10))? && !is_tracked(node, v6(10))?))?;
    let second = site.guest(10, &[&closed])?;
    assert!(!server.reaches(&server.meet(&second, v4(10))?)?);

    // A prefix moves from one port to another, and a port with a wildcard pair comes and goes.
    let pairs = |prefixes: &[&str]| json!({"allowed_address_pairs": Vec::from_iter(prefixes.iter().map(|prefix| json!({"ip_address": prefix})))});
    let other = site.guest(11, &[&closed])?;
    site.api.update(second.port(), pairs(&["198.19.0.64/28"]))?;
    [&second, &other].into_iter().try_for_each(|guest| guest.add_address(&format!("{}/20", v4(65))))?;
    server.is_asked_by(&second, v4(65))?;
    site.api.update(second.port(), pairs(&[]))?;
    site.api.update(other.port(), pairs(&["198.19.0.64/28"]))?;
    assert!(!server.reaches(&server.meet(&other, v4(65))?)?);
    remove(&site, &site.guest_with(1, 12, pairs(&["0.0.0.0/0"]))?)?;

    // A port that is not on this host gets an address that a guest here has spoken to.
    server.guest.sh(format!("ip neighbour replace {} lladdr 02:00:00:00:00:01 dev eth0", v4(50)))?;
    server.socket(v4(50)).send_to(&[0], (v4(50), 4000))?;
    eventually("the connection", || is_tracked(node, v4(50)))?;
    site.api.port_with(&site.network, json!({"fixed_ips": [{"ip_address": v4(50)}]}))?;
    eventually("the connection to go", || Ok(!is_tracked(node, v4(50))?))?;
    assert!(server.reaches(&kept)?);

    // While the agent is away, one address goes to a new port and one to an old port, and a network leaves.
    let leaving = Site::new(&lab, "second", json!({}))?;
    let (far, near) = (Server::new(&leaving)?, leaving.guest(40, &[&leaving.group()?])?);
    let zone = node.tag(&near.interface())?;
    far.is_asked_by(&near, v4(40))?;
    server.is_asked_by(&second, v4(10))?;
    server.is_asked_by(&other, v4(11))?;
    agent.stop()?;
    [&far.guest, &near].into_iter().try_for_each(|guest| remove(&leaving, guest))?;
    remove(&site, &other)?;
    site.api.update(second.port(), json!({"fixed_ips": [{"ip_address": v4(11)}]}))?;
    second.add_address(&format!("{}/20", v4(11)))?;
    second.sh(format!("ip address delete {}/20 dev eth0; ip address replace {}/20 dev eth0", v4(10), v4(11)))?;
    let third = plug(&site, 10, &closed)?;
    agent.start()?;
    site.api.wait_active(third.port())?;
    assert!(!server.reaches(&server.meet(&third, v4(10))?)?);
    assert!(!server.reaches(&server.meet(&second, v4(11))?)?);

    // None of the new network's ports has an address of the connection, so only the change of zone can end it.
    let arriving = Site::new(&lab, "third", json!({}))?;
    assert!(is_tracked(node, v4(40))?);
    let first = arriving.guest(41, &[&arriving.group()?])?;
    assert_eq!(node.tag(&first.interface())?, zone);
    assert!(!is_tracked(node, v4(40))?);
    assert!(server.reaches(&kept)?);
    Ok(())
}
