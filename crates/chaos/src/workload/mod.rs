//! The tenant: a fixed site whose traffic is watched, and changes around it.

mod changes;
mod guests;
mod services;

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::{Context, Result};
use fastrand::Rng;
use isospin_lab::{OUTSIDE_IP, Resource, Value, Vip, json};

use self::{
    guests::{Machine, Order},
    services::Services,
};
use crate::{
    client::Client,
    cloud::Cloud,
    policy::{FRIENDS, Grant, Id, OPEN, OUTSIDE, Path, Side, WEB},
    probe::{Identity, Prober},
};

/// An address on `blue` that two guests may take turns to hold.
const SHARED: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 100);

#[derive(Clone)]
struct Network {
    resource: Resource,
    subnet: Resource,
    side: Side,
}

struct Groups {
    everyone: Resource,
    web: Resource,
    friends: Resource,
}

/// A floating IP and the guest that it leads to.
struct Float {
    resource: Resource,
    address: Ipv4Addr,
    guest: Option<Id>,
}

pub(crate) struct Workload<'a> {
    cloud: &'a Cloud,
    pub client: Client,
    rng: Rng,
    pub external: Resource,
    router: Resource,
    groups: Groups,
    networks: BTreeMap<&'static str, Network>,
    machines: BTreeMap<Id, Machine>,
    last_id: Id,
    /// The guests that the workload changes, oldest first.
    movers: Vec<Id>,
    /// The two guests that may hold the shared address, its holder first, and the floating address that leads to it.
    shared: Option<([Id; 2], Ipv4Addr)>,
    roaming: Option<Float>,
    door: Option<Resource>,
    spare_router: Option<Resource>,
    /// Unbound ports that compete for the few addresses of the network `pool`.
    pooled: Vec<Resource>,
    outside: Option<Prober>,
    vip: Option<Vip>,
    services: Services,
}

impl<'a> Workload<'a> {
    pub(crate) fn build(cloud: &'a Cloud, seed: u64) -> Result<Self> {
        let client = Client::new(cloud)?;
        let flat =
            json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
        let external = client.create("networks", flat)?;
        client.create("subnets", subnet(&external, "198.18.2", 10..=250, false))?;
        let router = client.create("routers", json!({"external_gateway_info": {"network_id": external.id()}}))?;
        let group = |name| client.create("security-groups", json!({"name": name}));
        let groups = Groups { everyone: group("everyone")?, web: group("web")?, friends: group("friends")? };
        client.create("security-group-rules", rule(&groups.everyone, OPEN, None))?;
        client.create("security-group-rules", rule(&groups.web, WEB, None))?;
        client.create("security-group-rules", rule(&groups.friends, FRIENDS, Some(&groups.web)))?;
        let mut workload = Self {
            cloud,
            client,
            rng: Rng::with_seed(seed),
            external,
            router,
            groups,
            networks: BTreeMap::new(),
            machines: BTreeMap::new(),
            last_id: OUTSIDE,
            movers: Vec::new(),
            shared: None,
            roaming: None,
            door: None,
            spare_router: None,
            pooled: Vec::new(),
            outside: None,
            vip: None,
            services: Services::default(),
        };
        workload.add_networks()?;
        workload.add_anchors()?;
        Ok(workload)
    }

    fn add_networks(&mut self) -> Result<()> {
        let vlan = json!({
            "provider:network_type": "vlan", "provider:physical_network": "physnet1", "provider:segmentation_id": 1099,
        });
        self.add_network("blue", json!({}), ("198.19.0", 10..=99), Side::Routed)?;
        self.add_network("red", vlan, ("198.19.1", 10..=99), Side::Routed)?;
        self.add_network("twin", json!({}), ("198.19.0", 200..=250), Side::Isolated)?;
        self.add_network("pool", json!({}), ("198.19.3", 10..=21), Side::Isolated)?;
        // This one is for radvd to have work.
        let slaac = json!({
            "network_id": self.networks["blue"].resource.id(), "ip_version": 6, "cidr": "fd19::/64",
            "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac",
        });
        self.client.attach(&self.router, self.client.create("subnets", slaac)?.id(), true)
    }

    fn add_network(&mut self, name: &'static str, mut fields: Value, range: Range, side: Side) -> Result<()> {
        fields["name"] = name.into();
        let resource = self.client.create("networks", fields)?;
        let subnet = self.client.create("subnets", subnet(&resource, range.0, range.1, name != "pool"))?;
        if side == Side::Routed {
            self.client.attach(&self.router, subnet.id(), true)?;
        }
        self.networks.insert(name, Network { resource, subnet, side });
        Ok(())
    }

    /// Boots the guests that stay. There is one in `friends` on each node, so every host shows what it believes.
    fn add_anchors(&mut self) -> Result<()> {
        let last = usize::from(self.cloud.setup.nodes);
        let mut blue = Vec::new();
        for node in 1..=last {
            let order =
                Order { network: "blue", node, web: node == 1, friends: true, shares: node + 2 > last, trunk: false };
            blue.push(self.boot(order)?);
        }
        let plain = |network, node| Order { network, node, web: false, friends: false, shares: false, trunk: false };
        let red = self.boot(Order { trunk: self.cloud.setup.has_services(), ..plain("red", last) })?;
        let twins = [self.boot(plain("twin", 1))?, self.boot(plain("twin", 2))?];

        let identity = Identity { id: OUTSIDE, mac: None, addresses: vec![OUTSIDE_IP] };
        self.cloud.traffic.policy(|policy| policy.add(OUTSIDE, "outside", Side::Outside, OUTSIDE_IP));
        self.outside = Some(Prober::start(&self.cloud.lab.outside(), identity, self.cloud.traffic.clone())?);
        let mut fixed = self.new_float()?;
        self.point(&mut fixed, Some(red))?;
        if self.cloud.setup.has_services() {
            self.add_services(&fixed.resource)?;
        }
        self.roaming = Some(self.new_float()?);
        self.add_shared([blue[last - 2], blue[last - 1]])?;

        let path = |from, to| Path { from, to, port: OPEN };
        let address = |id| self.machines[&id].address;
        let mut watched = vec![("twin, node1 to node2".to_owned(), path(twins[0], address(twins[1])))];
        for node in 2..=last {
            watched.push((format!("blue, node1 to node{node}"), path(blue[0], address(blue[node - 1]))));
        }
        watched.extend([
            ("routed, blue to red".into(), path(blue[1], address(red))),
            ("SNAT, blue to outside".into(), path(blue[1], OUTSIDE_IP)),
            ("floating IP, outside to red".into(), path(OUTSIDE, fixed.address)),
            ("DHCP, red".into(), Path::dhcp(red)),
        ]);
        if self.cloud.setup.balancers > 0 {
            let vip = self.vip.insert(self.cloud.lab.vip(&self.networks["blue"].resource)?);
            let to = vip.port().ips().into_iter().min().context("the VIP has no address")?.to_string().parse()?;
            self.cloud.traffic.policy(|policy| policy.vip = Some(to));
            watched.push(("VIP, blue".into(), Path { from: blue[1], to, port: Vip::ECHO_PORT }));
        }
        self.cloud.traffic.watch(watched);
        Ok(())
    }

    fn add_shared(&mut self, holders: [Id; 2]) -> Result<()> {
        let blue = &self.networks["blue"];
        let fixed = json!([{"subnet_id": blue.subnet.id(), "ip_address": SHARED}]);
        let port = self.client.create("ports", json!({"network_id": blue.resource.id(), "fixed_ips": fixed}))?;
        let float = self.new_float()?;
        self.client.update(&float.resource, json!({"port_id": port.id(), "fixed_ip_address": SHARED}))?;
        self.shared = Some((holders, float.address));
        // A distributed router, stock or not, pins an address pair to one of its ports.
        self.cloud.traffic.policy(|policy| policy.unrouted = self.cloud.setup.distributed.then_some(SHARED));
        self.move_shared()
    }

    fn new_float(&self) -> Result<Float> {
        let resource = self.client.create("floatingips", json!({"floating_network_id": self.external.id()}))?;
        Ok(Float { address: resource.text("floating_ip_address").parse()?, resource, guest: None })
    }

    fn point(&self, float: &mut Float, guest: Option<Id>) -> Result<()> {
        if let Some(old) = float.guest {
            self.set(Grant::Floats(old, float.address), false);
        }
        if let Some(new) = guest {
            self.set(Grant::Floats(new, float.address), true);
        }
        let port = guest.map(|id| self.machines[&id].port.id());
        self.client.update(&float.resource, json!({"port_id": port}))?;
        float.guest = guest;
        Ok(())
    }

    fn point_roaming(&mut self, guest: Option<Id>) -> Result<()> {
        let mut float = self.roaming.take().context("there is no floating IP to move")?;
        self.point(&mut float, guest)?;
        self.roaming = Some(float);
        Ok(())
    }

    fn set(&self, grant: Grant, granted: bool) {
        self.cloud.traffic.policy(|policy| policy.set(grant, granted));
    }

    fn has(&self, grant: Grant) -> bool {
        self.cloud.traffic.policy(|policy| policy.has(grant))
    }

    /// The ports of enabled guests, and the subports, that are not ACTIVE.
    pub(crate) fn inactive_ports(&self) -> Result<Vec<String>> {
        let ports = self.client.list("ports?device_owner=compute:nova&device_owner=trunk:subport")?;
        let inactive = ports.iter().filter(|port| port["admin_state_up"] == true && port["status"] != "ACTIVE");
        Ok(inactive.map(|port| format!("the port of {} is {}", port.text("name"), port.text("status"))).collect())
    }

    /// Unplugs every guest and deletes every resource.
    pub(crate) fn delete_everything(&mut self) -> Result<()> {
        (self.outside, self.vip) = (None, None);
        for (id, machine) in std::mem::take(&mut self.machines) {
            self.unplug(id, machine)?;
        }
        self.unbind_parent_port()?;
        for &collection in self.client.collections.iter().filter(|&&collection| collection != "security-group-rules") {
            for resource in self.client.list(collection)? {
                if collection == "routers" {
                    self.detach_all(&resource)?;
                }
                // The server's own ports go with their networks, and it makes the default group again at once.
                if !resource["device_owner"].as_str().is_some_and(|owner| owner.starts_with("network:"))
                    && resource["name"] != "default"
                {
                    self.client.delete(&resource)?;
                }
            }
        }
        Ok(())
    }

    fn detach_all(&self, router: &Resource) -> Result<()> {
        let interfaces = ["router_interface", "router_interface_distributed", "ha_router_replicated_interface"];
        let owners = interfaces.map(|owner| format!("&device_owner=network:{owner}")).concat();
        for port in self.client.list(&format!("ports?device_id={}{owners}", router.id()))? {
            let mut subnets =
                port["fixed_ips"].as_array().into_iter().flatten().flat_map(|ip| ip["subnet_id"].as_str());
            subnets.try_for_each(|subnet| self.client.attach(router, subnet, false))?;
        }
        Ok(())
    }
}

/// The first three bytes of a /24, and the last byte's pool.
type Range = (&'static str, std::ops::RangeInclusive<u8>);

fn subnet(network: &Resource, prefix: &str, pool: std::ops::RangeInclusive<u8>, dhcp: bool) -> Value {
    json!({
        "network_id": network.id(), "ip_version": 4, "cidr": format!("{prefix}.0/24"), "enable_dhcp": dhcp,
        "allocation_pools": [{"start": format!("{prefix}.{}", pool.start()), "end": format!("{prefix}.{}", pool.end())}],
    })
}

fn rule(group: &Resource, port: u16, remote: Option<&Resource>) -> Value {
    json!({
        "security_group_id": group.id(), "direction": "ingress", "ethertype": "IPv4", "protocol": "udp",
        "port_range_min": port, "port_range_max": port, "remote_group_id": remote.map(|remote| remote.id()),
    })
}
