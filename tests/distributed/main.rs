//! Distributed routers, with real packets across three nodes.

#[path = "../routers/limits.rs"]
pub mod limits;
mod migration;
mod notifications;
#[path = "../broker/operator.rs"]
pub mod operator;
mod pairs;
pub mod scene;
#[path = "../routers/site.rs"]
pub mod site;
mod unheard;

use isospin_lab::{Flavor, Result};
use scene::{Scene, cloud};

#[test]
fn routing_and_floating_ips_outlive_the_network_node_and_snat_returns_with_it() -> Result<()> {
    let scene = Scene::new(cloud().up()?, &["vxlan", "vlan"])?;
    scene.translates()?;
    scene.outlives_crashes_in_the_l3_agent()?;
    unheard::what_is_routed_to_an_unknown_address_reaches_no_open_port(&scene)?;
    pairs::the_routers_copies_follow_the_holder(&scene.site)?;
    notifications::a_router_follows_notifications_while_a_pull_hangs(&scene)?;
    scene.outlives_the_network_node()
}

#[test]
fn a_migrating_guest_is_routed_to_before_its_binding_is_activated() -> Result<()> {
    migration::the_router_follows_before_the_binding_is_activated(Flavor::Isospin)
}

#[test]
fn a_floating_ip_is_limited_on_its_guests_host_and_the_gateway_on_the_network_node() -> Result<()> {
    let site = site::Site::new(cloud().qos().up()?)?;
    limits::limits_hold(&site, 2, (site.lab.node(2), "qrouter"), (site.node(), "snat"))
}
