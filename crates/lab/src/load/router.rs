//! A project's router with wide port forwardings.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Project;
use crate::Resource;

/// The `description` of the floating IPs that a [`Router`] makes.
const FORWARDINGS: &str = "forwardings";
/// The most ports that a range can have and still be moved by one.
pub const WIDEST_FORWARDING: usize = 65_534;

impl Project {
    /// Deletes the floating IPs that its [`Router`] has made.
    pub fn clear_floating_ips(&self) -> Result<()> {
        let made = self.made_by(FORWARDINGS, "floatingips")?;
        made.iter().try_for_each(|address| self.delete_with_forwardings(address))
    }

    /// Deletes a floating IP, after its port forwardings.
    pub fn delete_with_forwardings(&self, address: &Resource) -> Result<()> {
        for forwarding in self.api().list(&format!("{}/port_forwardings", address.path()))? {
            self.api().delete(&forwarding)?;
        }
        self.api().delete(address)
    }
}

/// A router between a project's small network and an external one.
#[derive(Clone, Debug)]
pub struct Router {
    resource: Resource,
    external: Resource,
    /// The ports that forwardings lead to.
    targets: Vec<Resource>,
}

impl Router {
    /// Makes the router, and a port for each of `forwardings`.
    pub fn new(project: &Project, external: &Resource, forwardings: usize) -> Result<Self> {
        let (api, network) = (project.api(), &project.small_network);
        let router = api.create("routers", json!({"external_gateway_info": {"network_id": external.id()}}))?;
        api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": network["subnets"][0]}))?;
        let targets = (0..forwardings).map(|_| api.port(network)).collect::<Result<_>>()?;
        Ok(Self { resource: router, external: external.clone(), targets })
    }

    /// Gives each target a floating IP that forwards `width` ports to it. Every second range is moved by one.
    pub fn forward(&self, project: &Project, width: usize) -> Result<()> {
        for (index, target) in self.targets.iter().enumerate() {
            let (address, shift) = (self.floating_ip(project, None)?, index % 2);
            let inside = format!("{}:{}", 1 + shift, width + shift);
            let fields = json!({
                "protocol": "tcp", "external_port_range": format!("1:{width}"), "internal_port_range": inside,
                "internal_port_id": target.id(), "internal_ip_address": target.ip(),
            });
            let made = project.api().create(&format!("{}/port_forwardings", address.path()), fields)?;
            ensure!(made["internal_port_range"] == inside, "a forwarding leads to {}", made["internal_port_range"]);
        }
        Ok(())
    }

    /// Creates a floating IP. With a port of the small network, that is a change to the router.
    pub fn floating_ip(&self, project: &Project, port: Option<&Resource>) -> Result<Resource> {
        let (network, port) = (self.external.id(), port.map(|port| port.id()));
        let fields = json!({"description": FORWARDINGS, "floating_network_id": network, "port_id": port});
        project.api().create("floatingips", fields)
    }

    /// Its id.
    pub fn id(&self) -> &str {
        self.resource.id()
    }

    /// The ports that forwardings lead to.
    pub fn targets(&self) -> &[Resource] {
        &self.targets
    }
}
