//! Virtual machines under a real Nova. `scripts/test-nova` installs what these tests need.

mod instance;
mod machines;
mod scenarios;
#[path = "../interop_tempest/tempest.rs"]
mod tempest;

use isospin_lab::{Builder, Lab, Resource, Result, Role, json};

/// Distributed routers are the default. Every node has a hypervisor, and L3 and metadata agents.
fn cloud(nodes: usize, network_nodes: &[usize]) -> Builder {
    let cloud = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).nova();
    cloud.distributed(network_nodes).role(Role::Metadata, &Vec::from_iter(1..=nodes))
}

fn external_network(lab: &Lab) -> Result<Resource> {
    let fields = json!({"name": "public", "router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let public = lab.api().create("networks", fields)?;
    lab.api().subnet(&public, "198.18.2.0/24", json!({"enable_dhcp": false}))?;
    Ok(public)
}
