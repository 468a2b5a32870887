//! An HA router on nodes 1 and 2, with a guest on node 3.

use std::{net::IpAddr, time::Duration};

use isospin_lab::{Guest, Host, Namespace, OUTSIDE_IP, Resource, Result, Role, eventually, json, wait_within};

use crate::site::Site;

/// Long enough for stock Neutron on a busy machine.
pub const SLOW: Duration = Duration::from_secs(180);
pub const IPV6_GATEWAY: &str = "2001:db8::1";

pub struct Pair {
    pub site: Site,
    pub network: Resource,
    /// It has no floating IP.
    pub guest: Guest,
}

impl Pair {
    pub fn new(site: Site) -> Result<Self> {
        let api = site.lab.api();
        let network = api.create("networks", json!({"port_security_enabled": false}))?;
        let subnet = api.subnet(&network, "198.19.0.0/24", json!({"enable_dhcp": false}))?;
        let guest = plug(&site, 3, &network)?;
        let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac", "gateway_ip": IPV6_GATEWAY});
        site.attach(subnet.id())?;
        site.attach(api.subnet(&network, "2001:db8::/64", slaac)?.id())?;
        wait_within(SLOW, "the guest gets out", || Ok(guest.can_ping(OUTSIDE_IP)?.then_some(())))?;
        Ok(Self { site, network, guest })
    }

    /// The namespace in which a node holds the election.
    pub fn namespace(&self, node: &Host) -> Namespace {
        let prefix = if self.site.router["distributed"] == true { "snat" } else { "qrouter" };
        node.netns(&format!("{prefix}-{}", self.site.router.id()))
    }

    pub fn has(&self, node: &Host, address: IpAddr) -> Result<bool> {
        Ok(!self.namespace(node).sh(format!("ip -o address show to {address}"))?.is_empty())
    }

    /// The active node and the standby, once the server agrees with where the gateway's address is.
    pub fn settled(&self) -> Result<(&Host, &Host)> {
        let (lab, gateway) = (&self.site.lab, self.site.gateway_ip()?);
        wait_within(SLOW, "one node is active and the other a standby", || {
            let mut nodes = (lab.node(1), lab.node(2));
            if !self.has(nodes.0, gateway)? {
                nodes = (nodes.1, nodes.0);
            }
            let is_one = self.has(nodes.0, gateway)? && !self.has(nodes.1, gateway)?;
            let is_known = self.reported(nodes.0)? == "active" && self.reported(nodes.1)? == "standby";
            Ok((is_one && is_known && self.keepalived(nodes.1).is_ok()).then_some(nodes))
        })
    }

    pub fn reported(&self, node: &Host) -> Result<String> {
        let agents = self.site.lab.api().get(&format!("{}/l3-agents", self.site.router.path()))?;
        let own = agents["agents"].as_array().into_iter().flatten().find(|agent| agent["host"] == node.name());
        Ok(own.and_then(|agent| agent["ha_state"].as_str()).unwrap_or_default().to_owned())
    }

    /// The id of the node's keepalived.
    pub fn keepalived(&self, node: &Host) -> Result<u32> {
        Ok(node.daemon("keepalived", self.site.router.id())?.id())
    }

    /// Pulls all of a node's cables.
    pub fn cut_off(&self, node: &Host) -> Result<()> {
        self.set_wires(node, "down")
    }

    /// Brings a node back as a standby. Alone it has gone on leading, and might win when it meets the other leader.
    pub fn rejoin(&self, node: &Host) -> Result<()> {
        let set_ha_port =
            |state| self.namespace(node).sh(format!("ip link set $(ip -o link | grep -o 'ha-[^:@]*') {state}"));
        let gateway = self.site.gateway_ip()?;
        // The agent would raise the port at once, and keepalived's wait for a peer would begin with the wires down.
        node.role(Role::L3).freeze()?;
        set_ha_port("down")?;
        eventually("it stands down", || Ok(!self.has(node, gateway)?))?;
        // Not before, or one advertisement from the higher address would depose the other leader.
        self.set_wires(node, "up")?;
        let peer = if node.name() == self.site.lab.node(1).name() { "198.18.1.12" } else { "198.18.1.11" };
        eventually("the tunnel's ends reach each other", || node.sh(format!("ping -c1 -W1 {peer}")).map(|_| true))?;
        set_ha_port("up")?;
        node.role(Role::L3).thaw()
    }

    fn set_wires(&self, node: &Host, state: &str) -> Result<()> {
        let name = node.name();
        self.site.lab.fabric().sh(format!("for wire in mgmt tun phys1; do ip link set {name}-$wire {state}; done"))?;
        Ok(())
    }
}

/// A guest with the port's first address, and the subnet's first as its gateway.
pub fn plug(site: &Site, node: usize, network: &Resource) -> Result<Guest> {
    let guest = site.lab.plug(node, &site.lab.api().port(network)?)?;
    wait_within(SLOW, "the port is active", || site.lab.api().wait_active(guest.port()).map(Some))?;
    let address = guest.port().ips().into_iter().find(IpAddr::is_ipv4).map(|ip| ip.to_string()).unwrap_or_default();
    guest.add_address(&format!("{address}/24"))?;
    guest.sh(format!("ip route add default via {}.1", address.rsplit_once('.').unwrap_or_default().0))?;
    Ok(guest)
}

/// Waits until the node's L3 agent has nothing left to do or to repair.
pub fn wait_verified(node: &Host) -> Result<()> {
    node.role(Role::L3).wait_until("verify finds no difference", || {
        node.wait_running("/l3")?;
        node.isospin(&["verify", "--socket", "/run/isospin/l3.sock"]).map(|_| true)
    })
}
