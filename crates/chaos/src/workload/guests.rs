//! Booting, moving and deleting guests, as Nova does.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, bail};
use isospin_lab::{Guest, Resource, Value, json};

use super::{SHARED, Workload};
use crate::{
    lock,
    policy::{Grant, Id},
    probe::{Identity, Prober},
};

pub(super) struct Order {
    pub network: &'static str,
    pub node: usize,
    pub web: bool,
    pub friends: bool,
    /// Whether it may use the shared address.
    pub shares: bool,
    /// Whether its port is a trunk's parent.
    pub trunk: bool,
}

pub(super) struct Machine {
    pub port: Resource,
    pub network: &'static str,
    pub address: Ipv4Addr,
    inside: isospin_lab::Namespace,
    prober: Prober,
}

impl Workload<'_> {
    pub(super) fn group_ids(&self, web: bool, friends: bool) -> Value {
        let all = [(true, &self.groups.everyone), (web, &self.groups.web), (friends, &self.groups.friends)];
        all.into_iter().filter(|(member, _)| *member).map(|(_, group)| group.id()).collect()
    }

    pub(super) fn boot(&mut self, order: Order) -> Result<Id> {
        self.last_id += 1;
        let (id, cloud, network) = (self.last_id, self.cloud, self.networks[order.network].clone());
        let (name, node) = (format!("{}-{id}", order.network), cloud.lab.node(order.node));
        let pairs: Vec<_> = order.shares.then(|| json!({"ip_address": SHARED})).into_iter().collect();
        let fields = json!({
            "name": name, "network_id": network.resource.id(), "device_owner": "compute:nova",
            "binding:host_id": node.name(), "security_groups": self.group_ids(order.web, order.friends),
            "allowed_address_pairs": pairs,
        });
        let port = if order.trunk { self.create_parent_port(fields)? } else { self.client.create("ports", fields)? };
        let Some(IpAddr::V4(address)) = port.ips().into_iter().min() else { bail!("{name} has no IPv4 address") };
        cloud.traffic.policy(|policy| {
            policy.add(id, &name, network.side, address);
            policy.set(Grant::Web(id), order.web);
            policy.set(Grant::Friends(id), order.friends);
        });

        let guest = Guest::new(node, &port, network.resource["mtu"].as_u64().context("the network has no MTU")?)?;
        {
            let mut guests = lock(&cloud.guests);
            guest.add_device()?;
            guests.insert(id, guest.clone());
        }
        let gateway = network.subnet.text("gateway_ip");
        guest.sh(format!("ip address add {address}/24 dev eth0; ip route add default via {gateway}"))?;
        let addresses = [address].into_iter().chain(order.shares.then_some(SHARED)).collect();
        let prober = Prober::start(&guest, Identity { id, mac: Some(port.mac()), addresses }, cloud.traffic.clone())?;
        cloud.insist(&format!("{name} is plugged in on {}", node.name()), || guest.add_to_switch())?;
        let inside = isospin_lab::Namespace::clone(&guest);
        self.machines.insert(id, Machine { port, network: order.network, address, inside, prober });
        Ok(id)
    }

    pub(super) fn migrate(&self, id: Id, node: usize) -> Result<()> {
        let node = self.cloud.lab.node(node);
        self.client.update(&self.machines[&id].port, json!({"binding:host_id": node.name()}))?;
        self.cloud.insist(&format!("a guest moves to {}", node.name()), || {
            let mut guests = lock(&self.cloud.guests);
            let guest = guests.get_mut(&id).context("it is not plugged in")?;
            if guest.node().name() == node.name() { guest.add_to_switch() } else { guest.move_to(node) }
        })
    }

    /// Deletes a guest and its port, in either order.
    pub(super) fn destroy(&mut self, id: Id) -> Result<()> {
        if self.roaming.as_ref().is_some_and(|float| float.guest == Some(id)) {
            self.point_roaming(None)?;
        }
        self.movers.retain(|&other| other != id);
        let machine = self.machines.remove(&id).context("there is no such guest")?;
        let port = machine.port.clone();
        self.cloud.traffic.policy(|policy| policy.remove(id));
        if self.rng.bool() {
            self.client.delete(&port)?;
            self.unplug(id, machine)
        } else {
            self.unplug(id, machine)?;
            self.client.delete(&port)
        }
    }

    pub(super) fn unplug(&self, id: Id, machine: Machine) -> Result<()> {
        drop(machine.prober);
        let guest = lock(&self.cloud.guests).remove(&id).context("the guest is not plugged in")?;
        self.cloud.remove_guest(&guest)
    }

    /// Hands the shared address to the other guest, as keepalived inside them would. The API is not told.
    pub(super) fn move_shared(&mut self) -> Result<()> {
        let ([old, new], floating) = self.shared.context("there is no shared address")?;
        self.shared = Some(([new, old], floating));
        for (id, holds) in [(old, false), (new, true)] {
            self.set(Grant::Holds(id, SHARED), holds);
            self.set(Grant::Floats(id, floating), holds);
        }
        self.machines[&old].inside.sh(format!("ip address flush dev eth0 to {SHARED}/32"))?;
        self.machines[&new].inside.sh(format!("ip address add {SHARED}/32 dev eth0"))?;
        self.announce_shared()
    }

    /// Sends a gratuitous ARP. A storm may have swallowed the last, and keepalived repeats its own too.
    pub(crate) fn announce_shared(&self) -> Result<()> {
        let ([holder, _], _) = self.shared.context("there is no shared address")?;
        let arping = ["busybox", "arping", "-q", "-U", "-c", "1", "-w", "0", "-I", "eth0", &SHARED.to_string()];
        self.machines[&holder].inside.run(&arping).map(drop)
    }
}
