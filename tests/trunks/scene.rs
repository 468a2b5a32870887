//! A guest with a trunk on the first node, a peer for each of its networks on the second, and what every mix of isospin
//! and stock Neutron must do with them.

use isospin_lab::{Api, Guest, Host, Lab, Resource, Result, Traffic, TrunkGuest, Value, eventually, json};

/// One port of the trunk.
pub struct Leg {
    pub network: Resource,
    pub near: Guest,
    pub far: Guest,
}

pub struct Scene {
    pub lab: Lab,
    pub trunk: Resource,
    pub guest: TrunkGuest,
    pub parent: Leg,
    /// In VLAN 100.
    pub subport: Leg,
}

/// All networks have the same subnet, so that a leak between two would be answered.
pub fn network(lab: &Lab, mut fields: Value) -> Result<Resource> {
    fields["mtu"] = 1400.into();
    let network = lab.api().create("networks", fields)?;
    let subnet = json!({"enable_dhcp": false, "allocation_pools": Api::upper_half("198.19.0.0/20")?});
    lab.api().subnet(&network, "198.19.0.0/20", subnet)?;
    Ok(network)
}

pub fn port_at(lab: &Lab, network: &Resource, host: u8) -> Result<Resource> {
    lab.api().port_with(network, json!({"fixed_ips": [{"ip_address": format!("198.19.0.{host}")}]}))
}

impl Leg {
    /// The peer's address ends in `host`.
    pub fn new(lab: &Lab, guest: &TrunkGuest, port: &Resource, vlan: u16, host: u8) -> Result<Self> {
        let network = lab.api().find("networks", port.text("network_id"))?;
        let (near, far) = (guest.interface(port, vlan)?, lab.plug(2, &port_at(lab, &network, host)?)?);
        for end in [&near, &far] {
            end.add_address(&format!("{}/20", end.ip()))?;
        }
        Ok(Self { network, near, far })
    }

    pub fn wait_working(&self, lab: &Lab) -> Result<()> {
        lab.api().wait_active(self.near.port())?;
        self.near.ping(self.far.ip())?;
        self.far.ping(self.near.ip())
    }
}

impl Scene {
    pub fn new(lab: Lab) -> Result<Self> {
        let vlan = json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1"});
        let parent = port_at(&lab, &network(&lab, json!({}))?, 10)?;
        let subport = port_at(&lab, &network(&lab, vlan)?, 10)?;
        let trunk = lab.api().trunk(&parent, &[(&subport, 100)])?;
        let guest = lab.trunk_guest(1, &parent)?;
        assert_eq!(guest.bridge(), format!("tbr-{:.10}", trunk.id()));
        let (parent, subport) = (Leg::new(&lab, &guest, &parent, 0, 20)?, Leg::new(&lab, &guest, &subport, 100, 21)?);
        let scene = Self { lab, trunk, guest, parent, subport };
        scene.wait_working()?;
        Ok(scene)
    }

    pub fn wait_working(&self) -> Result<()> {
        self.parent.wait_working(&self.lab)?;
        self.subport.wait_working(&self.lab)?;
        self.lab.api().wait_status(&self.trunk, "ACTIVE").map(drop)
    }

    /// A ping each way on each port.
    pub fn streams(&self) -> Result<Vec<Traffic>> {
        let ways = [&self.parent, &self.subport].map(|leg| [(&leg.near, &leg.far), (&leg.far, &leg.near)]);
        ways.into_iter().flatten().map(|(from, to)| from.stream_ping(to.ip())).collect()
    }

    pub fn each_port_reaches_only_its_own_network(&self) -> Result<()> {
        assert!(!self.parent.near.can_ping(self.subport.far.ip())?);
        assert!(!self.subport.near.can_ping(self.parent.far.ip())?);
        let port = self.lab.api().show(self.subport.near.port())?;
        assert_eq!((port.text("device_owner"), port.text("binding:host_id")), ("trunk:subport", "node1"));
        Ok(())
    }

    pub fn a_subport_has_its_own_rules(&self) -> Result<()> {
        let (api, Leg { near, far, .. }) = (self.lab.api(), &self.subport);
        let (closed, before) = (api.create("security-groups", json!({"name": "closed"}))?, near.port());
        api.update(before, json!({"security_groups": [closed.id()]}))?;
        eventually("the subport's rules to shut its peer out", || Ok(!far.can_ping(near.ip())?))?;
        self.parent.far.ping(self.parent.near.ip())?;
        api.update(before, json!({"security_groups": before["security_groups"]}))?;
        self.subport.wait_working(&self.lab)
    }

    /// A VLAN goes from one network to another, beside ports that must not feel it.
    pub fn subports_come_and_go(&self) -> Result<()> {
        let (lab, api) = (&self.lab, self.lab.api());
        let [first, second] = [(); 2].map(|()| port_at(lab, &network(lab, json!({}))?, 10));
        let (first, second) = (first?, second?);
        let (old, new) = (Leg::new(lab, &self.guest, &first, 200, 22)?, Leg::new(lab, &self.guest, &second, 200, 23)?);
        api.add_subports(&self.trunk, &[(&first, 200)])?;
        old.wait_working(lab)?;
        api.wait_status(&self.trunk, "ACTIVE")?;

        api.remove_subport(&self.trunk, &first)?;
        api.wait_status(&self.trunk, "ACTIVE")?;
        api.wait_status(&first, "DOWN")?;
        api.add_subports(&self.trunk, &[(&second, 200)])?;
        // The two interfaces have the same address, and are in the same VLAN of the guest.
        old.near.sh("ip link set eth0 down")?;
        new.wait_working(lab)?;
        assert!(!new.near.can_ping(old.far.ip())?);
        assert!(!ends(lab.node(1))?.iter().any(|name| name.ends_with(&first.id()[..11])));
        api.delete(&first)?;
        api.remove_subport(&self.trunk, &second)?;
        eventually("its patch ports to go", || Ok(ends(lab.node(1))?.len() == 4))?;
        self.wait_working()
    }

    /// With Nova's calls in Nova's order, to the second node. `during` runs while both nodes have the trunk.
    pub fn the_guest_migrates(&self, during: impl FnOnce() -> Result<()>) -> Result<()> {
        let (source, target, parent) = (self.lab.node(1), self.lab.node(2), self.parent.near.port());
        let api = self.lab.api().with_header("X-Roles", "admin,service");
        let bindings = format!("{}/bindings", parent.path());
        api.post(&bindings, json!({"binding": {"host": target.name()}}))?;
        api.update(parent, json!({"binding:profile": {"migrating_to": target.name()}}))?;
        self.guest.plug(target)?;
        for (prefix, leg) in [("tpi-", &self.parent), ("spi-", &self.subport)] {
            let end = format!("{prefix}{:.11}", leg.near.port().id());
            eventually("the target to wire the port", || Ok(target.tag(&end)?.is_some_and(|tag| tag < 4095)))?;
        }
        during()?;

        self.guest.run_on(target)?;
        api.put(&format!("{bindings}/{}/activate", target.name()), Value::Null)?;
        api.update(parent, json!({"binding:host_id": target.name(), "binding:profile": {}}))?;
        self.guest.unplug(source)?;
        api.request("DELETE", &format!("{bindings}/{}", source.name()), Value::Null)?.ok()?;
        eventually("the source's patch ports to go", || Ok(ends(source)?.is_empty()))?;
        self.wait_working()?;
        let subport = api.show(self.subport.near.port())?;
        assert_eq!((subport.text("binding:host_id"), &subport["binding:profile"]), (target.name(), &json!({})));
        Ok(())
    }

    pub fn the_guest_is_deleted(&self, node: usize) -> Result<()> {
        let (api, node, parent) = (self.lab.api(), self.lab.node(node), self.parent.near.port());
        self.guest.unplug(node)?;
        eventually("the patch ports to go", || Ok(ends(node)?.is_empty()))?;
        api.update(parent, json!({"binding:host_id": "", "device_owner": "", "device_id": ""}))?;
        api.wait_status(&self.trunk, "DOWN")?;
        api.wait_status(self.subport.near.port(), "DOWN")?;
        [&self.trunk, parent, self.subport.near.port()].into_iter().try_for_each(|resource| api.delete(resource))
    }
}

/// The names of trunks' patch ports on a node.
pub fn ends(node: &Host) -> Result<Vec<String>> {
    let names = node.vsctl("--bare --columns=name list Port")?;
    let is_end = |name: &&str| ["tpi-", "tpt-", "spi-", "spt-"].iter().any(|prefix| name.starts_with(prefix));
    Ok(names.lines().filter(is_end).map(str::to_owned).collect())
}

pub fn lossless(streams: Vec<Traffic>) -> Result<()> {
    streams.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))
}
