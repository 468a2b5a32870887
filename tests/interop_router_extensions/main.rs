//! The L3 agent's optional extensions, with stock Neutron as the server or as the L3 agent.

#[path = "../router_extensions/helpers.rs"]
pub mod helpers;
#[path = "../routers/pair.rs"]
pub mod pair;
#[path = "../routers/site.rs"]
pub mod site;

use isospin_lab::{Builder, Lab, Result, Role, eventually};

use self::{
    pair::{plug, wait_verified},
    site::Site,
};

fn cloud(nodes: usize, extension: &str) -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).role(Role::L3, &[1]).service(extension)
}

#[test]
fn our_agent_attaches_a_stock_servers_conntrack_helpers() -> Result<()> {
    let site = Site::new(cloud(1, "conntrack_helper").stock(&[Role::Server]).up()?)?;
    let guest = plug(&site, 1, &site.network("198.19.0.0/24")?)?;
    // A stock server allows it by default, and the kernel's helper is for UDP.
    let amanda = helpers::add(&site, "amanda", "tcp", 10080)?;
    helpers::only_helped_ports_work(&site, &guest)?;
    eventually("verify names it", || {
        Ok(String::from_utf8(site.node().try_isospin(&["verify"])?.stdout)?.contains("\"amanda\" on tcp port 10080"))
    })?;
    site.lab.api().delete(&amanda)?;
    wait_verified(site.node())
}

#[test]
fn a_stock_agent_attaches_our_servers_conntrack_helpers_and_is_taken_over() -> Result<()> {
    let site = Site::new(cloud(1, "conntrack_helper").stock(&[Role::L3]).up()?)?;
    let guest = plug(&site, 1, &site.network("198.19.0.0/24")?)?;
    let transfer = helpers::only_helped_ports_work(&site, &guest)?;
    site.node().take_over(&[Role::L3])?;
    assert!(!site.namespace().sh("iptables-save")?.contains("--helper"));
    transfer.flows()?;
    helpers::Transfer::open(&site, &guest)?.flows()
}
