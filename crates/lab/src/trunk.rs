//! A guest on a trunk. Not every kernel has 802.1Q devices, so it tags its frames with a bridge of its own.

use anyhow::{Context, Result};
use serde_json::json;

use crate::{Api, Guest, Host, Lab, Resource};

/// Each of its interfaces is a [`Guest`]. They stay on its first node, and a migration moves only its link to a trunk.
#[derive(Clone, Debug)]
pub struct TrunkGuest {
    /// The parent port, as it was when bound.
    parent: Resource,
    home: Host,
    mtu: u64,
}

impl Lab {
    /// Binds a trunk's parent port to a node and plugs a guest into it. Nothing is waited for.
    pub fn trunk_guest(&self, node: usize, parent: &Resource) -> Result<TrunkGuest> {
        let home = self.node(node).clone();
        let parent = self.api().bind(parent, &home)?;
        let mtu = self.api().find("networks", parent.text("network_id"))?["mtu"].as_u64().context("no MTU")?;
        let guest = TrunkGuest { parent, home, mtu };
        guest.home.vsctl(guest.add_bridge(&guest.own_bridge()))?;
        guest.plug(&guest.home)?;
        guest.run_on(&guest.home)?;
        Ok(guest)
    }
}

impl Api {
    /// A trunk on a port that is not bound, with subports in VLANs.
    pub fn trunk(&self, parent: &Resource, subports: &[(&Resource, u16)]) -> Result<Resource> {
        self.create("trunks", json!({"port_id": parent.id(), "sub_ports": listed(subports)}))
    }

    /// Adds subports in VLANs to a trunk.
    pub fn add_subports(&self, trunk: &Resource, subports: &[(&Resource, u16)]) -> Result<()> {
        self.put(&format!("{}/add_subports", trunk.path()), json!({"sub_ports": listed(subports)})).map(drop)
    }

    /// Removes one subport from a trunk.
    pub fn remove_subport(&self, trunk: &Resource, port: &Resource) -> Result<()> {
        self.put(&format!("{}/remove_subports", trunk.path()), json!({"sub_ports": [{"port_id": port.id()}]})).map(drop)
    }
}

fn listed(subports: &[(&Resource, u16)]) -> serde_json::Value {
    let item = |(port, vlan): &(&Resource, u16)| json!({"port_id": port.id(), "segmentation_type": "vlan", "segmentation_id": vlan});
    subports.iter().map(item).collect()
}

impl TrunkGuest {
    /// The trunk's bridge, `tbr-…`.
    pub fn bridge(&self) -> &str {
        self.parent["binding:vif_details"]["bridge_name"].as_str().unwrap_or_default()
    }

    /// The name of its port on the trunk's bridge.
    pub fn tap(&self) -> String {
        format!("tap{:.11}", self.parent.id())
    }

    fn own_bridge(&self) -> String {
        format!("vm-{:.11}", self.parent.id())
    }

    /// The other end of its tap on `node`.
    pub fn link_to(&self, node: &Host) -> String {
        format!("{}-{:.8}", node.name(), self.parent.id())
    }

    fn add_bridge(&self, name: &str) -> String {
        format!("--may-exist add-br {name} -- set Bridge {name} datapath_type={}", self.home.spec.datapath_type())
    }

    /// Gives it an interface with a port's MAC address, in a VLAN or with 0 untagged. It has no IP address yet.
    pub fn interface(&self, port: &Resource, vlan: u16) -> Result<Guest> {
        let guest = Guest::new(&self.home, port, self.mtu)?;
        let (end, mtu, mac, home) = (format!("vif{:.11}", port.id()), self.mtu, port.mac(), self.home.holder());
        guest.sh(format!(
            "ip link add eth0 address {mac} mtu {mtu} up type veth peer name {end} mtu {mtu} netns {home}
             ethtool -K eth0 tx off"
        ))?;
        self.home.run(&["ip", "link", "set", &end, "up"])?;
        self.home.vsctl(format!("add-port {} {end} vlan_mode=access tag={vlan}", self.own_bridge()))?;
        Ok(guest)
    }

    /// Makes the trunk's bridge and a tap on it, as os-vif does.
    pub fn plug(&self, node: &Host) -> Result<()> {
        let (tap, link, bridge, home) = (self.tap(), self.link_to(node), self.bridge(), self.home.holder());
        // The userspace datapath leaves no room for a tag beyond a device's MTU.
        let mtu = self.mtu + 4;
        node.sh(format!("ip link add {tap} mtu {mtu} up type veth peer name {link} mtu {mtu} netns {home}"))?;
        self.home.run(&["ip", "link", "set", &link, "up"])?;
        node.vsctl(self.add_bridge(bridge))?;
        let (id, mac) = (self.parent.id(), self.parent.mac());
        let ids = format!("external_ids:iface-id={id} external_ids:attached-mac={mac}");
        node.vsctl(format!("add-port {bridge} {tap} -- set Interface {tap} {ids}")).map(drop)
    }

    /// Has it send and receive through its tap on `node`.
    pub fn run_on(&self, node: &Host) -> Result<()> {
        let links = self.home.vsctl(format!("list-ports {}", self.own_bridge()))?;
        let old = links.lines().filter(|name| !name.starts_with("vif")).map(|name| format!("del-port {name} -- "));
        let new = format!("add-port {} {}", self.own_bridge(), self.link_to(node));
        self.home.vsctl(old.chain([new]).collect::<String>()).map(drop)
    }

    /// Deletes its tap on `node` and the trunk's bridge there, as os-vif does.
    pub fn unplug(&self, node: &Host) -> Result<()> {
        node.vsctl(format!("del-port {}", self.tap()))?;
        node.vsctl(format!("--if-exists del-br {}", self.bridge()))?;
        self.home.vsctl(format!("--if-exists del-port {}", self.link_to(node)))?;
        node.run(&["ip", "link", "delete", &self.tap()]).map(drop)
    }
}
