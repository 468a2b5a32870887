//! A cloud with Neutron's API, on MariaDB and RabbitMQ, whoever plays its roles.

use std::{
    cell::OnceCell,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use isospin_lab::{Api, Database, Host, Lab, Mac, Process, Resource, Role, Value, json};

use super::Cloud;
use crate::{
    System,
    timing::{CLIENTS, in_parallel, until},
};

const AGENTS: [Role; 4] = [Role::Ovs, Role::Dhcp, Role::L3, Role::Metadata];

pub(crate) struct Neutron {
    lab: Lab,
    system: System,
    network: Resource,
    /// The project's default security group.
    group: OnceCell<Value>,
}

impl Neutron {
    /// `node1` has every agent, and `node2` an OVS agent.
    pub(crate) fn up(isospin: &Path, name: &str, system: System) -> Result<Self> {
        let mut builder = Lab::cloud(isospin, 2).named(name).database(Database::MariaDb).qos();
        builder = builder.role(Role::L3, &[1]).role(Role::Metadata, &[1]);
        builder = builder.set("quotas", "quota_security_group", "-1").set("quotas", "quota_security_group_rule", "-1");
        if system.has_stock_server() {
            builder = builder.stock(&[Role::Server]);
        }
        if system == System::Stock {
            builder = builder.stock(&AGENTS);
        }
        let lab = builder.up()?;
        let network = lab.api().network("10.0.0.0/16")?;
        Ok(Self { lab, system, network, group: OnceCell::new() })
    }

    pub(crate) fn network(&self) -> &Resource {
        &self.network
    }

    /// The body that creates a guest's port.
    pub(crate) fn bound_port(network: &Resource, host: &str, mac: Mac) -> Value {
        json!({"network_id": network.id(), "mac_address": mac, "device_owner": "compute:nova", "binding:host_id": host})
    }

    /// Creates ports in requests of a few each.
    pub(crate) fn create_all(&self, ports: &[Value]) -> Result<Vec<Resource>> {
        let (api, size) = (self.lab.api(), if self.system.has_stock_server() { 10 } else { 100 });
        let create = |ports: &&[Value]| api.create_all("ports", ports.to_vec());
        Ok(in_parallel(CLIENTS / 4, &Vec::from_iter(ports.chunks(size)), create)?.into_iter().flatten().collect())
    }
}

/// Looks at one port until it is as wanted, and only then at the others: a list would load the server that is timed.
pub(crate) fn wait_status(api: &Api, start: Instant, ports: &[&Resource], up: bool) -> Result<f64> {
    let (wanted, mut pending) = (if up { "ACTIVE" } else { "DOWN" }, ports.to_vec());
    until(start, &format!("{} ports to be {wanted}", ports.len()), || {
        let Some(last) = pending.iter().max_by_key(|port| port.id()) else { return Ok(true) };
        if api.get(&format!("{}?fields=status", last.path()))?["port"]["status"] != wanted {
            return Ok(false);
        }
        if pending.len() == 1 {
            return Ok(true);
        }
        let done = api.list(&format!("ports?network_id={}&status={wanted}&fields=id", last.text("network_id")))?;
        let done = std::collections::BTreeSet::from_iter(done.iter().map(Resource::id));
        pending.retain(|port| !done.contains(port.id()));
        Ok(pending.is_empty())
    })
}

impl Cloud for Neutron {
    fn lab(&self) -> &Lab {
        &self.lab
    }

    fn create_ports(&self, node: &Host, macs: &[Mac]) -> Result<Vec<Resource>> {
        let ports = Vec::from_iter(macs.iter().map(|&mac| Self::bound_port(&self.network, node.name(), mac)));
        let ports = self.create_all(&ports)?;
        ports.first().map(|port| self.group.get_or_init(|| port["security_groups"][0].clone()));
        Ok(ports)
    }

    fn wait(&self, start: Instant, ports: &[&Resource], up: bool) -> Result<f64> {
        wait_status(self.lab.api(), start, ports, up)
    }

    fn add_distant_members(&self, count: usize) -> Result<()> {
        let network = self.lab.api().create("networks", json!({}))?;
        self.lab.api().subnet(&network, "10.1.0.0/16", json!({"enable_dhcp": false}))?;
        self.create_all(&vec![json!({"network_id": network.id()}); count]).map(drop)
    }

    fn set_membership(&self, port: &Resource, member: bool) -> Result<()> {
        let api = self.lab.api();
        let group = match self.group.get().filter(|_| member) {
            Some(group) => group.clone(),
            None => api.create("security-groups", json!({}))?["id"].clone(),
        };
        api.update(port, json!({"security_groups": [group]})).map(drop)
    }

    fn agent(&self, node: &Host) -> Process {
        node.role(Role::Ovs)
    }

    fn control_plane(&self) -> Vec<Process> {
        let on_first = AGENTS.map(|role| self.lab.node(1).role(role));
        [self.lab.server(), self.lab.node(2).role(Role::Ovs)].into_iter().chain(on_first).collect()
    }

    fn longest_pause(&self) -> Duration {
        // The stock OVS agent looks for work every two seconds.
        Duration::from_millis(match self.system {
            System::Stock => 2400,
            System::Swap => 1000,
            _ => 400,
        })
    }
}
