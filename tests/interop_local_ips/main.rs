//! Local IPs with stock Neutron as the server or as the OVS agent.

#[path = "../local_ips/scene.rs"]
pub mod scene;

use isospin_lab::{Lab, Result, Role};

use self::scene::Scene;

fn scene_with_stock(role: Role) -> Result<Scene> {
    Scene::new(Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).stock(&[role]))
}

#[test]
fn our_agent_serves_a_stock_servers_local_ips() -> Result<()> {
    let scene = scene_with_stock(Role::Server)?;
    scene.guests_on_the_host_reach_the_associated_port_until_it_is_dissociated()?;
    scene::associate(&scene.lab, &scene.local_ip, &scene.server)?;
    let node = scene.lab.node(1);
    node.role(Role::Ovs).restart()?;
    isospin_lab::eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))?;
    scene::wait_answered(&scene.client, scene.address(), &scene.server, 100)
}

#[test]
fn a_stock_agent_serves_our_servers_local_ips() -> Result<()> {
    let scene = scene_with_stock(Role::Ovs)?;
    scene.guests_on_the_host_reach_the_associated_port_until_it_is_dissociated()?;
    let log = scene.lab.node(1).role(Role::Ovs).log();
    assert!(!log.contains("Traceback"), "{log}");
    Ok(())
}
