//! Guests: network namespaces on a veth, plugged in as os-vif plugs a virtual machine.

use std::{net::IpAddr, ops::Deref};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{Host, Lab, Mac, Namespace, Resource};

/// A guest with one interface, `eth0`. It is also its own [`Namespace`], and lasts as long as the lab.
#[derive(Clone, Debug)]
pub struct Guest {
    namespace: Namespace,
    node: Host,
    port: Resource,
    mtu: u64,
}

impl Deref for Guest {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Lab {
    /// Creates a port on a network and does [`boot_port`](Self::boot_port).
    pub fn boot(&self, node: usize, network: &Resource) -> Result<Guest> {
        self.boot_port(node, &self.api().port(network)?)
    }

    /// Plugs a guest into a port, waits until the port is ACTIVE, and takes a DHCP lease.
    pub fn boot_port(&self, node: usize, port: &Resource) -> Result<Guest> {
        let guest = self.plug(node, port)?;
        self.wait_booted(node, port)?;
        guest.dhcp()?;
        Ok(guest)
    }

    /// [`guest`](Self::guest), then [`Guest::plug`]. Nothing is waited for, and the guest has no address yet.
    pub fn plug(&self, node: usize, port: &Resource) -> Result<Guest> {
        let guest = self.guest(node, port)?;
        guest.plug()?;
        Ok(guest)
    }

    /// Binds a port to a node and makes a guest for it that is not plugged in.
    pub fn guest(&self, node: usize, port: &Resource) -> Result<Guest> {
        let node = self.node(node);
        let port = self.api().bind(port, node)?;
        let vif_type = &port["binding:vif_type"];
        ensure!(vif_type == "ovs", "port {} did not bind on {}: it is {vif_type}", port.id(), node.name());
        let network = self.api().find("networks", port.text("network_id"))?;
        Guest::new(node, &port, network["mtu"].as_u64().context("the network has no MTU")?)
    }
}

impl Host {
    /// Puts a guest with a static address, such as `10.0.0.1/24`, on any bridge. No server knows of it.
    pub fn attach(&self, bridge: &str, address: &str) -> Result<Guest> {
        let mac = Mac([0x02, 0, fastrand::u8(..), fastrand::u8(..), fastrand::u8(..), fastrand::u8(..)]);
        let fields = json!({
            "id": uuid::Uuid::new_v4(),
            "mac_address": mac,
            "fixed_ips": [{"ip_address": address.split('/').next()}],
            "binding:vif_details": {"bridge_name": bridge},
        });
        let guest = Guest::new(self, &Resource::new("ports", fields), 1500)?;
        guest.plug()?;
        guest.add_address(address)?;
        Ok(guest)
    }
}

impl Guest {
    /// Makes an unplugged guest without asking any server. The port needs an `id` and a `mac_address`.
    pub fn new(node: &Host, port: &Resource, mtu: u64) -> Result<Self> {
        let namespace = Host::open(&node.spec, "fabric")?.add_netns(&Self::name_for(port)?)?;
        Ok(Self { namespace, node: node.clone(), port: port.clone(), mtu })
    }

    /// The name of a port's guest, for [`Lab::namespace`].
    pub fn name_for(port: &Resource) -> Result<String> {
        let id: uuid::Uuid = port.id().parse().context("a port's id is a UUID")?;
        Ok(format!("g-{}", &id.to_string()[..8]))
    }

    /// Whether its veth exists.
    pub fn has_device(&self) -> bool {
        self.run(&["ip", "link", "show", "eth0"]).is_ok()
    }

    /// Its port, as it was when bound.
    pub fn port(&self) -> &Resource {
        &self.port
    }

    /// The node that it is on.
    pub fn node(&self) -> &Host {
        &self.node
    }

    /// Its port's first fixed address.
    #[track_caller]
    pub fn ip(&self) -> IpAddr {
        self.port.ip()
    }

    /// Its MAC address.
    pub fn mac(&self) -> Mac {
        self.port.mac()
    }

    fn device(&self, prefix: &str) -> String {
        format!("{prefix}{}", &self.port.id()[..11])
    }

    fn is_hybrid(&self) -> bool {
        self.port["binding:vif_details"]["ovs_hybrid_plug"] == true
    }

    /// The name of its port in Open vSwitch: `tap…`, or `qvo…` if the binding asks for hybrid plugging.
    pub fn interface(&self) -> String {
        self.device(if self.is_hybrid() { "qvo" } else { "tap" })
    }

    /// Adds an address, such as `10.0.0.1/24`, without DHCP.
    pub fn add_address(&self, address: &str) -> Result<()> {
        self.run(&["ip", "address", "replace", address, "dev", "eth0"]).map(drop)
    }

    /// [`add_device`](Self::add_device), then [`add_to_switch`](Self::add_to_switch).
    pub fn plug(&self) -> Result<()> {
        Self::plug_all(std::slice::from_ref(self))
    }

    /// Plugs in guests of one node with one OVSDB transaction.
    pub fn plug_all(guests: &[Self]) -> Result<()> {
        guests.iter().try_for_each(Self::add_device)?;
        let commands: Vec<String> = guests.iter().flat_map(Self::add_port_command).collect();
        guests.first().map_or(Ok(()), |first| first.vsctl(commands))
    }

    /// Takes it off the switch and deletes its device. Plugged in again, it has no address.
    pub fn unplug(&self) -> Result<()> {
        self.remove_from_switch()?;
        self.remove_device()
    }

    /// Makes its veth, with `eth0` inside and `tap…` on the node.
    pub fn add_device(&self) -> Result<()> {
        let (tap, mtu, mac, node) = (self.device("tap"), self.mtu, self.mac(), self.node.holder());
        self.sh(format!(
            "ip link add eth0 address {mac} mtu {mtu} up type veth peer name {tap} mtu {mtu} netns {node}
             ethtool -K eth0 tx off"
        ))?;
        self.raise_tap()
    }

    fn raise_tap(&self) -> Result<()> {
        let [tap, qbr, qvb, qvo] = ["tap", "qbr", "qvb", "qvo"].map(|prefix| self.device(prefix));
        let mut script = format!("ip link set {tap} up\n");
        if self.is_hybrid() {
            let mtu = self.mtu;
            script += &format!(
                "ip link add name {qbr} up type bridge ageing_time 0 mcast_snooping 0
                 ip link add name {qvb} mtu {mtu} up master {qbr} type veth peer name {qvo} mtu {mtu}
                 ip link set {tap} master {qbr}
                 ip link set {qvo} up"
            );
        }
        self.node.sh(script).map(drop)
    }

    /// Deletes its veth, and leaves any row in OVSDB.
    pub fn remove_device(&self) -> Result<()> {
        self.remove_hybrid_bridge()?;
        self.node.run(&["ip", "link", "delete", &self.device("tap")]).map(drop)
    }

    fn remove_hybrid_bridge(&self) -> Result<()> {
        if self.is_hybrid() {
            self.node.sh(format!("ip link delete {}; ip link delete {}", self.device("qvo"), self.device("qbr")))?;
        }
        Ok(())
    }

    /// Adds its port to the bridge, whether or not its device exists.
    pub fn add_to_switch(&self) -> Result<()> {
        self.vsctl(self.add_port_command())
    }

    fn bridge(&self) -> &str {
        self.port["binding:vif_details"]["bridge_name"].as_str().unwrap_or("br-int")
    }

    /// A trunk's parent has a bridge of its own, which comes and goes with it.
    fn is_on_trunk(&self) -> bool {
        self.bridge().starts_with("tbr-")
    }

    fn add_port_command(&self) -> Vec<String> {
        let (bridge, interface) = (self.bridge(), self.interface());
        let datapath = format!("datapath_type={}", self.node.spec.datapath_type());
        let own_bridge = ["--", "--may-exist", "add-br", bridge, "--", "set", "Bridge", bridge, &datapath];
        let id = format!("external_ids:iface-id={}", self.port.id());
        let mac = format!("external_ids:attached-mac=\"{}\"", self.mac());
        let add = ["--", "--may-exist", "add-port", bridge, &interface];
        let set = ["--", "set", "Interface", &interface, &id, &mac, "external_ids:iface-status=active"];
        let own_bridge = own_bridge.into_iter().filter(|_| self.is_on_trunk());
        own_bridge.chain(add).chain(set).map(str::to_owned).collect()
    }

    /// Removes its port from the bridge, and leaves its device.
    pub fn remove_from_switch(&self) -> Result<()> {
        self.vsctl(vec!["--if-exists".into(), "del-port".into(), self.interface()])?;
        if self.is_on_trunk() {
            self.vsctl(vec!["--if-exists".into(), "del-br".into(), self.bridge().into()])?;
        }
        Ok(())
    }

    fn vsctl(&self, arguments: Vec<String>) -> Result<()> {
        self.node.run(&[vec!["ovs-vsctl".into(), "--timeout=60".into()], arguments].concat()).map(drop)
    }

    /// Moves it to another node with its addresses and connections, as a hypervisor does. The API is not told.
    pub fn move_to(&mut self, node: &Host) -> Result<()> {
        self.remove_from_switch()?;
        self.remove_hybrid_bridge()?;
        self.node.run(&["ip", "link", "set", &self.device("tap"), "netns", &node.holder().to_string()])?;
        self.node = node.clone();
        self.raise_tap()?;
        self.add_to_switch()
    }
}
