//! Distributed routers, with real packets across three nodes.

mod pairs;
pub mod scene;
#[path = "../routers/site.rs"]
pub mod site;

use isospin_lab::Result;
use scene::{Scene, cloud};

#[test]
fn routing_and_floating_ips_outlive_the_network_node_and_snat_returns_with_it() -> Result<()> {
    let scene = Scene::new(cloud().up()?, &["vxlan", "vlan"])?;
    scene.translates()?;
    pairs::the_routers_copies_follow_the_holder(&scene.site)?;
    scene.outlives_the_network_node()
}
