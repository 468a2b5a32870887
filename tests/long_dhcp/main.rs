//! Two DHCP agents on one network, over RabbitMQ and VXLAN.

use std::{
    net::{IpAddr, Ipv4Addr, UdpSocket},
    time::Duration,
};

use isospin_lab::{Guest, Lab, Resource, Result, Role, eventually, wait_for};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");
const ACK: u8 = 5;

fn dhcp_ports(lab: &Lab) -> Result<Vec<Resource>> {
    lab.api().list("ports?device_owner=network:dhcp")
}

fn octets(address: IpAddr) -> [u8; 4] {
    let IpAddr::V4(address) = address else { panic!("{address} is not IPv4") };
    address.octets()
}

/// Sends a DHCPREQUEST to `to`, and returns the type of each answer. With `chosen` it accepts that server's offer;
/// without, it renews.
fn request(guest: &Guest, to: IpAddr, chosen: Option<IpAddr>) -> Result<Vec<u8>> {
    let mut packet = vec![0; 236];
    packet[..8].copy_from_slice(&[1, 1, 6, 0, 1, 2, 3, 4]);
    packet[28..34].copy_from_slice(&guest.mac().0);
    packet.extend([99, 130, 83, 99, 53, 1, 3]);
    match chosen {
        Some(server) => packet.extend([&[50, 4], &octets(guest.ip())[..], &[54, 4], &octets(server)].concat()),
        None => packet[12..16].copy_from_slice(&octets(guest.ip())),
    }
    packet.push(255);
    guest.enter(|| {
        let socket = UdpSocket::bind("0.0.0.0:68")?;
        socket.set_broadcast(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.send_to(&packet, (to, 67))?;
        let mut answer = [0; 1024];
        // dnsmasq puts the message type first.
        Ok(std::iter::from_fn(|| socket.recv(&mut answer).ok().map(|_| answer[242])).collect())
    })
}

#[test]
fn f25_no_valid_renewal_is_refused() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[1, 2]).set("DEFAULT", "dhcp_agents_per_network", "2").up()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let guest = lab.boot(1, &network)?;
    let ports = wait_for("two agents serve", || Ok(Some(dhcp_ports(&lab)?).filter(|ports| ports.len() == 2)))?;
    ports.iter().try_for_each(|port| guest.ping(port.ip()))?;
    let everyone = Ipv4Addr::BROADCAST.into();
    for port in &ports {
        assert_eq!(request(&guest, everyone, Some(port.ip()))?, [ACK], "only the chosen server answers");
    }

    // Whichever agent the guest last chose has lost its lease file, and now gives shorter leases.
    for node in lab.nodes() {
        let before = node.daemon("dnsmasq", network.id())?;
        node.role(Role::Dhcp).stop()?;
        std::fs::remove_file(node.state_dir().join("dhcp").join(network.id()).join("leases"))?;
        node.set("DEFAULT", "dhcp_lease_duration", "120")?;
        node.role(Role::Dhcp).start()?;
        before.wait_exit()?;
        eventually("dnsmasq is back", || Ok(node.isospin(&["verify"]).is_ok()))?;
        for port in &ports {
            assert_eq!(request(&guest, port.ip(), None)?, [ACK]);
        }
        assert_eq!(request(&guest, everyone, None)?, [ACK, ACK]);
    }
    assert_eq!(&guest.dhcp()?["lease"], "120");
    Ok(())
}

#[test]
fn f36_a_returning_agent_gives_up_the_network_that_moved() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[1, 2]).set("agent", "report_interval", "1");
    let lab = lab.set("DEFAULT", "agent_down_time", "8").broker_proxies().up()?;
    let network = lab.api().network("198.19.0.0/24")?;
    let port = wait_for("an agent serves", || Ok(dhcp_ports(&lab)?.pop()))?;
    let (cut_off, other) = if port["binding:host_id"] == "node1" { (1, 2) } else { (2, 1) };
    let guest = lab.boot(other, &network)?;
    let (cut_off, other) = (lab.node(cut_off), lab.node(other));
    let abandoned = cut_off.daemon("dnsmasq", network.id())?;

    lab.broker_link(cut_off).cut();
    other.daemon("dnsmasq", network.id())?;
    assert!(abandoned.is_running(), "silence took the network away");
    lab.broker_link(cut_off).restore();

    abandoned.wait_exit()?;
    eventually("the namespace is gone", || Ok(cut_off.netns_names()?.is_empty()))?;
    let [moved] = &dhcp_ports(&lab)?[..] else { panic!("{:?}", dhcp_ports(&lab)?) };
    assert_eq!((moved.id(), moved.text("binding:host_id")), (port.id(), other.name()));
    assert_eq!(&guest.dhcp()?["serverid"], port.ip().to_string());
    Ok(())
}
