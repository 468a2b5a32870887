//! Who may answer a guest's connections to another host.

use std::{net::IpAddr, time::Duration};

use isospin_lab::{Capture, Guest, Lab, Mac, Result, Role, Value, eventually, frame, holds_for, json};

use crate::support::{ISOSPIN, Site, connects, ports, v4, v6};

/// A second MAC address of a port, where a load balancer's or another router's would be.
const ASIDE: Mac = Mac([0xfa, 0x16, 0x3e, 1, 2, 3]);
/// A VRRP group's.
const VIRTUAL: Mac = Mac([0, 0, 0x5e, 0, 1, 7]);
const OTHER_SUBNET: &str = "198.19.16.0/24";

type End = (Mac, IpAddr, u16);

struct Talker {
    guest: Guest,
    heard: Capture,
}

impl Talker {
    fn new(guest: Guest) -> Result<Self> {
        Ok(Self { heard: guest.capture_incoming("eth0", "udp")?, guest })
    }

    fn at(&self, address: IpAddr, port: u16) -> End {
        (self.guest.mac(), address, port)
    }

    /// Sends until `listener` has heard one more.
    fn tells(&self, from: End, listener: &Self, to: End, text: &str) -> Result<()> {
        let before = listener.heard.count_containing(text)?;
        eventually(&format!("{text:?} to arrive"), || {
            self.guest.send_frame("eth0", &frame::udp(from, to, text.as_bytes()))?;
            Ok(listener.heard.count_containing(text)? > before)
        })
    }
}

#[test]
fn a_new_owner_on_another_host_cannot_answer_for_the_old_one_though_the_agent_never_hears_of_it() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[]).up()?;
    let site = Site::new(&lab, "first", json!({}))?;
    let (closed, open) = (site.group()?, site.group()?);
    site.allow(&closed, ports("udp", 9, 9))?;
    for ethertype in ["IPv4", "IPv6"] {
        site.allow(&open, json!({"ethertype": ethertype}))?;
    }
    site.api.subnet(&site.network, OTHER_SUBNET, json!({"enable_dhcp": false}))?;
    let (afar, next_door) = (IpAddr::from([192, 0, 2, 9]), IpAddr::from([198, 19, 16, 9]));
    let to_virtual = json!({"ip_address": v4(98), "mac_address": VIRTUAL});
    let pairs = [v4(98), v4(99), afar, next_door]
        .map(|ip| [json!({"ip_address": ip}), json!({"ip_address": ip, "mac_address": ASIDE})]);
    let server = |host: u8, pairs: &[Value]| {
        Talker::new(site.guest_with(
            2,
            host,
            json!({"security_groups": [open.id()], "allowed_address_pairs": pairs}),
        )?)
    };
    let client = Talker::new(site.guest(10, &[&closed])?)?;
    let (old, other) = (server(20, &[])?, server(21, &[pairs.as_flattened(), &[to_virtual]].concat())?);

    // Beyond the guest's own subnet an answer may come by another way, and so may one for a virtual MAC address.
    for (mac, far) in [(ASIDE, afar), (ASIDE, next_door), (VIRTUAL, v4(98))] {
        client.tells(client.at(v4(10), 4000), &other, (mac, far, 7), &format!("a question to {far}"))?;
        other.tells(other.at(far, 7), &client, client.at(v4(10), 4000), &format!("the answer of {far}"))?;
    }
    other.tells((ASIDE, v4(98), 7), &client, client.at(v4(10), 4000), "after a fail-over")?;
    // So may one over TCP.
    other.guest.sh(format!(
        "ip link add aside link eth0 address {ASIDE} up type macvlan; ip address add {}/32 dev lo",
        v4(99)
    ))?;
    other.guest.sysctl(&[("ipv4/conf/all/rp_filter", "0"), ("ipv4/conf/aside/rp_filter", "0")])?;
    client.guest.sh(format!("ip neighbour replace {} lladdr {ASIDE} dev eth0", v4(99)))?;
    let _listener = other.guest.enter(|| Ok(std::net::TcpListener::bind((v4(99), 80))?))?;
    connects(&client.guest, v4(99), 80)?;

    // The connections from port 4000 have been answered, and those from port 4001 have not.
    let ends = [(v4(10), v4(20)), (v6(10), v6(20))];
    for (near, far) in ends {
        for port in [4000, 4001] {
            client.tells(client.at(near, port), &old, old.at(far, 7), &format!("from {near} {port}"))?;
        }
        old.tells(old.at(far, 7), &client, client.at(near, 4000), &format!("the answer to {near}"))?;
    }
    lab.node(1).role(Role::Ovs).stop()?;
    old.guest.unplug()?;
    site.api.delete(old.guest.port())?;
    let new = server(20, &[])?;
    new.tells(new.at(v4(20), 7), &client, client.at(v4(10), 9), "what a rule allows")?;
    holds_for(Duration::from_millis(400), "the new owner is not heard", || {
        for ((near, far), port) in ends.into_iter().flat_map(|ends| [(ends, 4000), (ends, 4001)]) {
            new.guest.send_frame("eth0", &frame::udp(new.at(far, 7), client.at(near, port), b"unasked"))?;
        }
        Ok(client.heard.count_containing("unasked")? == 0)
    })?;

    // Once it has been asked it may answer, as the next holder of a virtual IP must.
    for (near, far) in ends {
        client.tells(client.at(near, 4000), &new, new.at(far, 7), &format!("from {near}"))?;
        new.tells(new.at(far, 7), &client, client.at(near, 4000), &format!("the next answer to {near}"))?;
    }
    Ok(())
}
