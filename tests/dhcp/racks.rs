//! A routed network, with the subnet 198.19.N.0/24 on its segment N. Node 1 serves it.

use std::{collections::BTreeSet, time::Duration};

use isospin_lab::{Guest, Lab, Resource, Result, Value, json, wait_within};

/// Long enough for stock Neutron on a busy machine.
pub const SLOW: Duration = Duration::from_secs(180);

pub struct Racks {
    pub lab: Lab,
    pub network: Resource,
    pub subnets: Vec<Resource>,
}

impl Racks {
    /// Each segment is a physical network and a VLAN, or none if it is flat.
    pub fn new(lab: Lab, segments: &[(&str, Option<u16>)]) -> Result<Self> {
        let api = lab.api();
        let fields = |prefix: &str, (physnet, vlan): (&str, Option<u16>)| {
            let mut fields = json!({});
            fields[format!("{prefix}network_type")] = if vlan.is_some() { "vlan" } else { "flat" }.into();
            fields[format!("{prefix}physical_network")] = physnet.into();
            if let Some(vlan) = vlan {
                fields[format!("{prefix}segmentation_id")] = vlan.into();
            }
            fields
        };
        let network = api.create("networks", fields("provider:", segments[0]))?;
        let mut made = api.list(&format!("segments?network_id={}", network.id()))?;
        for &segment in &segments[1..] {
            let mut fields: Value = fields("", segment);
            fields["network_id"] = network.id().into();
            made.push(api.create("segments", fields)?);
        }
        let mut subnets = Vec::new();
        for (number, segment) in made.iter().enumerate() {
            subnets.push(api.subnet(
                &network,
                &format!("198.19.{number}.0/24"),
                json!({"segment_id": segment.id()}),
            )?);
        }
        Ok(Self { lab, network, subnets })
    }

    /// A new guest on the last node, which has taken a lease in the subnet from a server in that subnet.
    pub fn boot(&self, subnet: &Resource) -> Result<Guest> {
        let port = self.lab.api().port_with(&self.network, json!({"fixed_ips": [{"subnet_id": subnet.id()}]}))?;
        let guest = self.lab.plug(self.lab.nodes().count(), &port)?;
        let lease = wait_within(SLOW, "the guest gets a lease", || guest.dhcp_once(2).map(Some))?;
        assert_eq!((lease.ip, &lease["router"]), (port.ip(), subnet.text("gateway_ip")));
        guest.ping(&lease["serverid"])?;
        self.lab.api().wait_active(&port)?;
        Ok(guest)
    }

    /// [`boot`](Self::boot) on each segment.
    pub fn boot_everywhere(&self) -> Result<Vec<Guest>> {
        self.subnets.iter().map(|subnet| self.boot(subnet)).collect()
    }

    pub fn dhcp_ports(&self) -> Result<Vec<Resource>> {
        self.lab.api().list(&format!("ports?device_owner=network:dhcp&network_id={}", self.network.id()))
    }

    pub fn wait_verified(&self) -> Result<()> {
        // Until the DHCP agent answers, `verify` asks only the other daemons.
        self.lab.node(1).wait_running("/dhcp")?;
        wait_within(SLOW, "verify finds no difference", || self.lab.node(1).isospin(&["verify"]).map(Some)).map(drop)
    }

    /// The last segment gets a second subnet, and then loses DHCP. At last the network leaves node 1.
    pub fn follow_changes(&self) -> Result<()> {
        let (api, node, last) = (self.lab.api(), self.lab.node(1), &self.subnets[self.subnets.len() - 1]);
        let wait_for_ports = |count| {
            wait_within(SLOW, "the ports are released", || Ok((self.dhcp_ports()?.len() == count).then_some(())))
        };
        let macs = || Ok(BTreeSet::from_iter(self.dhcp_ports()?.iter().map(|it| it.text("mac_address").to_owned())));
        let before: Result<_> = macs();
        let added = api.subnet(&self.network, "198.19.9.0/24", json!({"segment_id": last["segment_id"]}))?;
        self.boot(&added)?;
        assert_eq!(macs()?, before?);

        // A subnet with no room for the agent's port costs the others nothing.
        let full = api.subnet(
            &self.network,
            "198.19.8.0/30",
            json!({"segment_id": last["segment_id"], "enable_dhcp": false}),
        )?;
        let occupant = api.port_with(&self.network, json!({"fixed_ips": [{"subnet_id": full.id()}]}))?;
        api.update(&full, json!({"enable_dhcp": true}))?;
        wait_within(SLOW, "the agent says what it lacks", || {
            Ok(node.isospin(&["tree", "/dhcp/networks"])?.contains("a DHCP port on segment").then_some(()))
        })?;
        self.boot(&added)?;
        api.delete(&occupant)?;
        api.update(&full, json!({"enable_dhcp": false}))?;

        for subnet in [&added, last] {
            api.update(subnet, json!({"enable_dhcp": false}))?;
        }
        wait_for_ports(self.subnets.len() - 1)?;
        self.boot(&self.subnets[0])?;
        self.wait_verified()?;

        api.update(&self.network, json!({"admin_state_up": false}))?;
        wait_for_ports(0)?;
        wait_within(SLOW, "nothing is left", || {
            let files = node.sh(format!("find {} -name {}", node.path("lib/dhcp"), self.network.id()))?;
            Ok((files.is_empty() && node.netns_names()?.iter().all(|name| !name.starts_with("qdhcp-"))).then_some(()))
        })
    }
}
