//! A project whose new ports must go ACTIVE beside the heavy one's work, or while a controller fails.

use anyhow::{Context, Result, ensure};
use isospin_lab::{Guest, Resource, json};

use crate::{client::Client, cloud::Cloud, report::NeighbourPort};

pub(crate) struct Neighbour<'a> {
    cloud: &'a Cloud,
    pub client: Client,
    network: Resource,
}

impl<'a> Neighbour<'a> {
    /// Its network has DHCP, so a port goes ACTIVE only if a notification reaches that agent too.
    pub(crate) fn new(cloud: &'a Cloud, project: &str) -> Result<Self> {
        let client = Client::new(cloud)?.in_project(project);
        let network = client.create("networks", json!({}))?;
        client.create("subnets", json!({"network_id": network.id(), "ip_version": 4, "cidr": "198.19.4.0/24"}))?;
        Ok(Self { cloud, client, network })
    }

    /// Creates a port, plugs it in, waits until it is ACTIVE and deletes it.
    pub(crate) fn plug_a_port(&self, node: usize) -> Result<NeighbourPort> {
        let (cloud, node) = (self.cloud, self.cloud.lab.node(node));
        let start = cloud.journal.now();
        let fields = json!({
            "name": "neighbour", "network_id": self.network.id(), "device_owner": "compute:nova",
            "binding:host_id": node.name(),
        });
        let port = self.client.create("ports", fields)?;
        let guest = Guest::new(node, &port, self.network["mtu"].as_u64().context("the network has no MTU")?)?;
        guest.plug()?;
        cloud.insist(&format!("the neighbour's port {} on {} is ACTIVE", port.id(), node.name()), || {
            let now = cloud.lab.api().show(&port)?;
            ensure!(now["status"] == "ACTIVE", "it is {}", now["status"]);
            Ok(())
        })?;
        let seconds = cloud.journal.now() - start;
        cloud.remove_guest(&guest)?;
        self.client.delete(&port)?;
        Ok(NeighbourPort { host: node.name().into(), start, seconds })
    }
}
