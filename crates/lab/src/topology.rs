//! The wires between hosts.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;

use crate::{Host, Lab, Namespace};

/// The address of [`Lab::outside`]: the gateway of a flat network on `physnet1` with the subnet 198.18.2.0/24.
pub const OUTSIDE_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 2, 1);

impl Host {
    /// A node's `local_ip`, which sits on its bridge `br-underlay`.
    pub fn tunnel_ip(&self) -> IpAddr {
        self.spec.tunnel_ip(self.number())
    }
}

pub(crate) fn wire(lab: &Lab) -> Result<()> {
    let (spec, fabric) = (&lab.spec, lab.fabric());
    for host in lab.hosts() {
        // With the userspace datapath the kernel also sees every frame on a switch port, and must not answer it.
        host.sysctl(&[
            ("ipv4/conf/all/arp_ignore", "1"),
            ("ipv4/ip_forward", "0"),
            ("ipv6/conf/default/disable_ipv6", "1"),
        ])?;
    }

    let has_switches = spec.switches && spec.nodes > 0;
    let mut wires = Vec::new();
    if lab.hosts().len() > 2 || (spec.broker && spec.servers > 0) {
        wires.push(("mgmt".to_owned(), "mgmt".to_owned()));
    }
    if has_switches && !spec.tunnel_types.is_empty() {
        wires.push(("underlay".into(), "tun".into()));
    }
    if has_switches {
        wires.extend((1..=spec.physnets).map(|number| (format!("physnet{number}"), format!("phys{number}"))));
    }
    for (wire, device) in &wires {
        fabric.run(&["ip", "link", "add", "name", wire, "up", "type", "bridge", "mcast_snooping", "0"])?;
        let joins =
            |host: &&Host| if host.is_balancer() { wire == "underlay" } else { wire == "mgmt" || host.is_node() };
        for host in lab.hosts()[1..].iter().filter(joins) {
            cable(fabric, wire, host, &host.holder().to_string(), device)?;
            if wire == "mgmt" {
                host.run(&["ip", "address", "add", &format!("{}/24", host.management_ip()), "dev", device])?;
            }
        }
    }

    if has_switches && spec.physnets > 0 {
        let outside = fabric.add_netns("outside")?;
        cable(fabric, "physnet1", &outside, "outside", "eth0")?;
        outside.run(&["ip", "address", "add", &format!("{OUTSIDE_IP}/24"), "dev", "eth0"])?;
    }
    Ok(())
}

/// Joins `device` in `to`, which `ip` knows as `netns`, to one of the fabric's wires.
fn cable(fabric: &Host, wire: &str, to: &Namespace, netns: &str, device: &str) -> Result<()> {
    let end = format!("{}-{device}", to.name());
    // The userspace datapath does not fill in checksums that the sender left to its device.
    fabric.sh(format!(
        "ip link add {end} up master {wire} type veth peer name {device} netns {netns}
         ethtool -K {end} tx off"
    ))?;
    to.sh(format!("ethtool -K {device} tx off; ip link set {device} up")).map(drop)
}

impl Host {
    /// Makes a network namespace for a machine that does not route, and whose IPv6 addresses work at once.
    pub(crate) fn add_netns(&self, name: &str) -> Result<Namespace> {
        let namespace = self.netns(name);
        if self.netns_names()?.iter().any(|existing| existing == name) {
            return Ok(namespace);
        }
        self.run(&["ip", "netns", "add", name])?;
        namespace.sysctl(&[("ipv4/ip_forward", "0"), ("ipv6/conf/default/accept_dad", "0")])?;
        namespace.run(&["ip", "link", "set", "lo", "up"])?;
        Ok(namespace)
    }
}
