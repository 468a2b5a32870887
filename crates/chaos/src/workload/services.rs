//! The workload's trunk, its limit on floating IPs, and its metering labels.

use anyhow::{Context, Result};
use isospin_lab::{Resource, Value, json};

use super::Workload;

/// The probes stay far below it.
const LIMIT_KBPS: u32 = 100_000;
const SUBPORT_VLAN: u16 = 100;

#[derive(Default)]
pub(super) struct Services {
    policy: Option<Resource>,
    is_roaming_limited: bool,
    /// The label that comes and goes.
    label: Option<Resource>,
    trunk: Option<Trunk>,
}

struct Trunk {
    resource: Resource,
    parent: Resource,
    /// It comes and goes. No guest uses it.
    subport: Resource,
    has_subport: bool,
}

impl Workload<'_> {
    /// Limits a floating IP, and counts every router's traffic.
    pub(super) fn add_services(&mut self, floating_ip: &Resource) -> Result<()> {
        let policy = self.client.create("qos/policies", json!({"name": "generous"}))?;
        for direction in ["egress", "ingress"] {
            let rule = json!({"bandwidth_limit_rule": {"direction": direction, "max_kbps": LIMIT_KBPS}});
            self.client.act("POST", &format!("{}/bandwidth_limit_rules", policy.path()), &rule, 409)?;
        }
        self.client.update(floating_ip, json!({"qos_policy_id": policy.id()}))?;
        self.services.policy = Some(policy);
        self.add_label(true).map(drop)
    }

    fn add_label(&self, shared: bool) -> Result<Resource> {
        let label = self.client.create("metering/metering-labels", json!({"shared": shared}))?;
        for direction in ["egress", "ingress"] {
            let rule =
                json!({"metering_label_id": label.id(), "direction": direction, "remote_ip_prefix": "0.0.0.0/0"});
            self.client.act("POST", "metering/metering-label-rules", &json!({"metering_label_rule": rule}), 409)?;
        }
        Ok(label)
    }

    /// Creates a guest's port as a trunk's parent, which must not be bound until the trunk is there.
    pub(super) fn create_parent_port(&mut self, mut fields: Value) -> Result<Resource> {
        let host = std::mem::replace(&mut fields["binding:host_id"], "".into());
        let parent = self.client.create("ports", fields)?;
        let resource = self.client.create("trunks", json!({"port_id": parent.id()}))?;
        let subport = self.client.create("ports", json!({"network_id": self.networks["blue"].resource.id()}))?;
        let parent = self.client.update(&parent, json!({"binding:host_id": host}))?;
        self.services.trunk = Some(Trunk { resource, parent: parent.clone(), subport, has_subport: false });
        self.toggle_subport().map(|()| parent)
    }

    /// A trunk cannot be deleted while its parent is bound.
    pub(super) fn unbind_parent_port(&mut self) -> Result<()> {
        let Some(trunk) = self.services.trunk.take() else { return Ok(()) };
        self.client.update(&trunk.parent, json!({"binding:host_id": ""})).map(drop)
    }

    pub(super) fn toggle_subport(&mut self) -> Result<()> {
        let trunk = self.services.trunk.as_mut().context("there is no trunk")?;
        trunk.has_subport = !trunk.has_subport;
        let (action, done) = if trunk.has_subport { ("add_subports", 409) } else { ("remove_subports", 404) };
        let subport =
            json!({"port_id": trunk.subport.id(), "segmentation_type": "vlan", "segmentation_id": SUBPORT_VLAN});
        self.client.act("PUT", &format!("{}/{action}", trunk.resource.path()), &json!({"sub_ports": [subport]}), done)
    }

    pub(super) fn toggle_limit(&mut self) -> Result<()> {
        self.services.is_roaming_limited = !self.services.is_roaming_limited;
        let policy = self.services.policy.as_ref().filter(|_| self.services.is_roaming_limited).map(Resource::id);
        let float = self.roaming.as_ref().context("there is no floating IP to limit")?;
        self.client.update(&float.resource, json!({"qos_policy_id": policy})).map(drop)
    }

    pub(super) fn toggle_label(&mut self) -> Result<()> {
        match self.services.label.take() {
            Some(label) => self.client.delete(&label)?,
            None => self.services.label = Some(self.add_label(false)?),
        }
        Ok(())
    }
}
