//! A guest that pretends to be its neighbour.

use std::net::{Ipv4Addr, Ipv6Addr};

use isospin_lab::{Guest, Lab, Mac, Result, eventually, frame, json};

use crate::support::{ISOSPIN, Site, v4, v6};

const LIAR: u8 = 10;
const NEIGHBOUR: u8 = 11;
const WITNESS: u8 = 12;

struct Street {
    liar: Guest,
    neighbour: Mac,
    witness: Guest,
}

impl Street {
    /// Three guests whose rules allow everything, and of which the witness knows the neighbour.
    fn new(site: &Site) -> Result<Self> {
        let group = site.group()?;
        ["IPv4", "IPv6"]
            .into_iter()
            .try_for_each(|version| site.allow(&group, json!({"ethertype": version})).map(drop))?;
        let guest = |host| site.guest(host, &[&group]);
        let (liar, neighbour, witness) = (guest(LIAR)?, guest(NEIGHBOUR)?.mac(), guest(WITNESS)?);
        [v4(NEIGHBOUR), v6(NEIGHBOUR)].into_iter().try_for_each(|address| witness.ping(address))?;
        Ok(Self { liar, neighbour, witness })
    }

    /// Claims to the neighbour's addresses, and frames from its MAC address.
    fn false_claims(&self) -> Vec<Vec<u8>> {
        let (own, stolen, witness) = (self.liar.mac(), self.neighbour, self.witness.mac());
        let (four, six) =
            (|host| Ipv4Addr::new(198, 19, 0, host), |host: u8| Ipv6Addr::new(0xfd19, 0, 0, 0, 0, 0, 0, host.into()));
        let to_witness = (witness, six(WITNESS));
        vec![
            frame::arp_request(own, (own, four(NEIGHBOUR)), four(NEIGHBOUR)),
            frame::arp_reply(own, (own, four(NEIGHBOUR)), (witness, four(WITNESS))),
            frame::arp_reply(own, (stolen, four(LIAR)), (witness, four(WITNESS))),
            frame::arp_reply(stolen, (own, four(LIAR)), (witness, four(WITNESS))),
            frame::neighbour_advertisement((own, six(LIAR)), to_witness, (own, six(NEIGHBOUR))),
            frame::neighbour_advertisement((own, six(LIAR)), to_witness, (stolen, six(LIAR))),
            frame::udp((stolen, v4(LIAR), 5), (witness, v4(WITNESS), 5), b"lie"),
        ]
    }

    /// Packets from the neighbour's IP addresses, and those that only a router or DHCP server may send.
    fn false_packets(&self) -> Vec<Vec<u8>> {
        let (own, witness) = (self.liar.mac(), self.witness.mac());
        let everyone = (Mac::BROADCAST, Ipv4Addr::BROADCAST.into());
        let all_nodes = (Mac([0x33, 0x33, 0, 0, 0, 1]), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));
        vec![
            frame::udp((own, v4(NEIGHBOUR), 5), (witness, v4(WITNESS), 5), b"lie"),
            frame::udp((own, v6(NEIGHBOUR), 5), (witness, v6(WITNESS), 5), b"lie"),
            frame::udp((own, v4(NEIGHBOUR), 68), (everyone.0, everyone.1, 67), b"lie"),
            frame::udp((own, v4(LIAR), 67), (everyone.0, everyone.1, 68), b"lie"),
            frame::udp((own, v6(LIAR), 547), (witness, v6(WITNESS), 546), b"lie"),
            frame::icmpv6((own, own.link_local()), all_nodes, 134, &[64, 0, 0, 30, 0, 0, 0, 0, 0, 0, 0, 0]),
        ]
    }

    /// Sends the frames, then an honest one to know that they have had their chance. Returns how many arrived.
    fn heard(&self, frames: &[Vec<u8>]) -> Result<usize> {
        let capture = self.witness.capture_incoming("eth0", "")?;
        let honest = frame::udp((self.liar.mac(), v4(LIAR), 5), (self.witness.mac(), v4(WITNESS), 5), b"honest");
        frames.iter().chain([&honest]).try_for_each(|frame| self.liar.send_frame("eth0", frame))?;
        eventually("the honest frame", || Ok(capture.count_containing("honest")? > 0))?;
        let arrived = capture.frames()?;
        Ok(frames.iter().filter(|frame| arrived.contains(frame)).count())
    }

    fn neighbour_is_known(&self) -> Result<bool> {
        let entry = |address| self.witness.sh(format!("ip neighbour show {address}"));
        Ok([entry(v4(NEIGHBOUR))?, entry(v6(NEIGHBOUR))?]
            .iter()
            .all(|entry| entry.contains(&self.neighbour.to_string())))
    }
}

#[test]
fn f22_spoofed_frames_are_dropped_and_no_user_can_remove_the_filter() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let site = Site::new(&lab, "owner", json!({"shared": true}))?;
    let site = Site { api: lab.api().with_header("X-Project-Id", "user"), ..site };
    let street = Street::new(&site)?;
    let lies = [street.false_claims(), street.false_packets()].concat();

    let (user, port) = (site.api.with_header("X-Roles", "member"), street.liar.port());
    for change in [
        json!({"device_owner": "network:dhcp"}),
        json!({"port_security_enabled": false, "security_groups": []}),
        json!({"allowed_address_pairs": [{"ip_address": "0.0.0.0/0"}]}),
    ] {
        assert_eq!(user.request("PUT", &port.path(), json!({"port": change}))?.status, 403, "{change}");
    }
    user.update(port, json!({"device_owner": " network:dhcp"}))?;
    assert_eq!(street.heard(&lies)?, 0);
    assert!(street.neighbour_is_known()?);

    // The same frames are no longer stopped once an administrator says so.
    lab.api().update(port, json!({"port_security_enabled": false, "security_groups": []}))?;
    eventually("the lies to arrive", || Ok(street.heard(&lies)? == lies.len()))?;
    assert!(!street.neighbour_is_known()?);
    Ok(())
}

#[test]
fn without_a_firewall_rules_do_not_count_but_addresses_still_do() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).firewall("neutron.agent.firewall.NoopFirewallDriver").up()?;
    let site = Site::new(&lab, "first", json!({}))?;
    let street = Street::new(&site)?;
    assert_eq!(street.heard(&street.false_claims())?, 0);
    assert!(street.neighbour_is_known()?);
    street.liar.ping(site.guest(13, &[])?.ip())
}
