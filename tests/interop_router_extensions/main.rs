//! The L3 agent's optional extensions, with stock Neutron as the server or as the L3 agent.

#[path = "../router_extensions/helpers.rs"]
pub mod helpers;
#[path = "../routers/pair.rs"]
pub mod pair;
#[path = "../router_extensions/proxies.rs"]
pub mod proxies;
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

fn with_stock_network_node(lab: Builder) -> Result<Site> {
    let lab = lab.stock_on(1, &[Role::L3]).up()?;
    // Stock routes IPv6 only if, as it starts, the host's new devices get IPv6. A lab node's do not.
    lab.node(1).sysctl(&[("ipv6/conf/default/disable_ipv6", "0")])?;
    lab.node(1).role(Role::L3).restart()?;
    Site::new(lab)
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

#[test]
fn our_agents_answer_for_a_stock_servers_ndp_proxies() -> Result<()> {
    let lab = cloud(3, "ndp_proxy").distributed(&[1]).l3_mode(3, "dvr_no_external");
    let site = Site::new(lab.stock(&[Role::Server]).up()?)?;
    let guests = proxies::each_guest_is_answered_for_from_its_way_out(&site)?;
    // It deletes their proxies with them, and pushes only the ports.
    guests.iter().try_for_each(|guest| site.lab.api().delete(guest.port()))?;
    proxies::wait_entries(&proxies::ways_out(&site).1, &[])
}

#[test]
fn a_stock_agent_answers_for_our_servers_ndp_proxies_and_is_taken_over() -> Result<()> {
    let site = with_stock_network_node(cloud(1, "ndp_proxy"))?;
    let [public, private] = proxies::only_proxied_addresses_are_reached(&site, 1)?;
    let pings = site.lab.outside().stream_ping(public.ip())?;
    site.node().take_over(&[Role::L3])?;
    pings.stop().lossless()?;
    proxies::wait_reached(&site, &private, false)
}

#[test]
fn a_stock_network_node_answers_for_the_ndp_proxies_that_our_compute_nodes_do_not() -> Result<()> {
    let lab = cloud(3, "ndp_proxy").distributed(&[1]).l3_mode(3, "dvr_no_external");
    let site = with_stock_network_node(lab)?;
    proxies::each_guest_is_answered_for_from_its_way_out(&site).map(drop)
}
