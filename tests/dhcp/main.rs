//! The DHCP agent, with a real dnsmasq and real clients.

mod client;
mod leases;
mod mock;
mod notifications;
mod racks;
mod recovery;
mod routed;

use isospin_lab::{Host, Lab, Namespace, Pid, Resource, Result, eventually};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

fn dnsmasq(lab: &Lab, network: &Resource) -> Result<Pid> {
    lab.node(1).daemon("dnsmasq", network.id())
}

fn namespace(node: &Host, network: &Resource) -> Namespace {
    node.netns(&format!("qdhcp-{}", network.id()))
}

fn dhcp_ports(lab: &Lab, network: &Resource) -> Result<Vec<Resource>> {
    lab.api().list(&format!("ports?device_owner=network:dhcp&network_id={}", network.id()))
}

/// The paths that have restarted in the DHCP role, each with why.
fn restarts(node: &Host) -> Result<Vec<(String, String)>> {
    let tree = node.isospin_json(&["tree"])?;
    let all = tree["restarts"].as_array().into_iter().flatten();
    let all = all.map(|restart| (restart["path"].as_str().unwrap_or_default().to_owned(), restart["exit"].to_string()));
    Ok(all.filter(|(path, _)| path.starts_with("/dhcp/networks")).collect())
}

fn wait_verified(node: &Host) -> Result<()> {
    eventually("verify finds no difference", || node.isospin(&["verify"]).map(|_| true))
}
