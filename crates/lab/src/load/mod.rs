//! The heaviest things that a member of one project may do, for chaos runs and the benchmark.
//!
//! Each load checks that the server made what was asked for. It writes its name in the `description` of what it makes,
//! so [`Project::clear`] also finds what was made by a request whose answer was lost.

mod router;

use std::{
    net::Ipv4Addr,
    ops::Range,
    panic::resume_unwind,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
pub use router::{Router, WIDEST_FORWARDING};
use serde_json::{Value, json};

use crate::{Api, Guest, Mac, Resource, frame};

/// The API's limit for one port.
pub const MOST_FIXED_IPS: usize = 1000;
/// The API's limit for one address group.
pub const MOST_GROUP_ADDRESSES: usize = 50_000;
/// A `bridge_mac_table_size` that the userspace datapath can fill in a few seconds.
pub const SMALL_MAC_TABLE: u32 = 2000;

const FRAMES_A_SECOND: u32 = 500;
const ADDRESS_GROUPS: &str = "address-groups";

/// A member's client, and what its loads need.
#[derive(Clone, Debug)]
pub struct Project {
    name: String,
    api: Api,
    /// For guests. Its subnet is a /24.
    pub small_network: Resource,
    /// For ports in great numbers. Its subnet is a /14.
    pub large_network: Resource,
    /// A security group that admits its own members.
    pub group: Resource,
}

/// A client that acts as a member of a project.
pub fn member(server: &Api, project: &str) -> Api {
    server.with_header("X-Project-Id", project).with_header("X-Roles", "member,reader")
}

impl Project {
    /// Makes its networks, which have no DHCP, and its group.
    pub fn new(server: &Api, name: &str) -> Result<Self> {
        let api = member(server, name);
        let network = |cidr| {
            let network = api.create("networks", json!({}))?;
            api.subnet(&network, cidr, json!({"enable_dhcp": false}))?;
            api.show(&network)
        };
        let (small_network, large_network) = (network("10.1.0.0/24")?, network("10.8.0.0/14")?);
        let group = api.create("security-groups", json!({"name": name}))?;
        let rule = json!({"security_group_id": group.id(), "direction": "ingress", "remote_group_id": group.id()});
        api.create("security-group-rules", rule)?;
        Ok(Self { name: name.into(), api, small_network, large_network, group })
    }

    /// Its id.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The member's client.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The same project with a client for another server.
    pub fn through(&self, server: &Api) -> Self {
        Self { api: member(server, &self.name), ..self.clone() }
    }

    /// Creates a port for a guest in the group.
    pub fn filtered_port(&self, network: &Resource) -> Result<Resource> {
        self.api.port_with(
            network,
            json!({"name": format!("{}-filtered", self.name), "security_groups": [self.group.id()]}),
        )
    }

    /// Creates a port for a guest that may send from any address.
    pub fn open_port(&self) -> Result<Resource> {
        let fields = json!({"name": format!("{}-open", self.name), "port_security_enabled": false});
        self.api.port_with(&self.small_network, fields)
    }

    /// The ids of what a load has made in a collection.
    pub fn made_by(&self, load: &str, collection: &str) -> Result<Vec<Resource>> {
        self.api.list(&format!("{collection}?project_id={}&description={load}&fields=id", self.name))
    }

    /// Deletes what a load has made in a collection.
    pub fn clear(&self, load: &str, collection: &str) -> Result<()> {
        self.made_by(load, collection)?.iter().try_for_each(|resource| self.api.delete(resource))
    }

    /// The fields of an unbound port on the large network. As a member of the group, its addresses reach each node
    /// that has a filtered guest.
    pub fn port_fields(&self, load: &str, addresses: usize, in_group: bool) -> Value {
        let fixed = vec![json!({"subnet_id": self.large_network["subnets"][0]}); addresses];
        let groups = Vec::from_iter(in_group.then(|| self.group.id()));
        json!({"description": load, "network_id": self.large_network.id(), "fixed_ips": fixed, "security_groups": groups})
    }

    /// Creates `count` ports with the same [`port_fields`](Self::port_fields) in one request.
    pub fn ports_in_bulk(&self, count: usize, fields: &Value) -> Result<Vec<Resource>> {
        let ports = self.api.create_all("ports", vec![fields.clone(); count])?;
        check_ports(ports, count, fields)
    }

    /// Creates them in a request each, all at once.
    pub fn ports_in_parallel(&self, count: usize, fields: &Value) -> Result<Vec<Resource>> {
        let answers = thread::scope(|scope| {
            let clients = Vec::from_iter((0..count).map(|_| scope.spawn(|| self.api.create("ports", fields.clone()))));
            Vec::from_iter(clients.into_iter().map(|client| client.join().unwrap_or_else(|panic| resume_unwind(panic))))
        });
        check_ports(answers.into_iter().collect::<Result<_>>()?, count, fields)
    }

    /// Creates an address group for each number, and then in one request the rules of the group that name them.
    pub fn admit_address_groups(&self, numbers: Range<u8>, addresses: usize) -> Result<()> {
        let mut rules = Vec::new();
        for number in numbers {
            let made = self.api.create("address-groups", address_group_fields(number, addresses))?;
            let stored = made["addresses"].as_array().map_or(0, Vec::len);
            ensure!(stored == addresses, "an address group has {stored} addresses, not {addresses}");
            rules.push(json!({
                "description": ADDRESS_GROUPS, "security_group_id": self.group.id(), "direction": "ingress",
                "protocol": "tcp", "remote_address_group_id": made.id(),
            }));
        }
        self.api.create_all("security-group-rules", rules).map(drop)
    }

    /// Undoes [`admit_address_groups`](Self::admit_address_groups).
    pub fn clear_address_groups(&self) -> Result<()> {
        self.clear(ADDRESS_GROUPS, "security-group-rules")?;
        self.clear(ADDRESS_GROUPS, "address-groups")
    }
}

/// The fields of an address group that shares no address with one of another number. No two of its addresses are
/// adjacent, so they cannot be merged into prefixes.
pub fn address_group_fields(number: u8, addresses: usize) -> Value {
    let first = Ipv4Addr::new(100, 0, 0, 0).to_bits() + (u32::from(number) << 20);
    let all = (first..).step_by(2).take(addresses).map(|bits| format!("{}/32", Ipv4Addr::from_bits(bits)));
    json!({"name": "large", "description": ADDRESS_GROUPS, "addresses": Vec::from_iter(all)})
}

fn check_ports(ports: Vec<Resource>, count: usize, fields: &Value) -> Result<Vec<Resource>> {
    let wanted = count * fields["fixed_ips"].as_array().context("the fields have no addresses")?.len();
    let given: usize = ports.iter().map(|port| port.ips().len()).sum();
    ensure!(ports.len() == count && given == wanted, "{} ports got {given} addresses, not {wanted}", ports.len());
    Ok(ports)
}

impl Guest {
    /// Sends a frame from a MAC address for each number, no faster than the userspace datapath learns them.
    pub fn send_from_many_macs(&self, numbers: Range<u32>) -> Result<()> {
        let (start, nobody) = (Instant::now(), Mac([0x02, 0xaa, 0, 0, 0, 1]));
        let frames = numbers.zip(0..).map(|(number, sent): (u32, u32)| {
            sleep((Duration::from_secs(1) * sent / FRAMES_A_SECOND).saturating_sub(start.elapsed()));
            let [a, b, c, d] = number.to_be_bytes();
            frame::ethernet(Mac([0x02, 0, a, b, c, d]), nobody, frame::EXPERIMENTAL, &[])
        });
        self.send_frames("eth0", frames)
    }
}
