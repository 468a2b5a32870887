//! Security group logging with stock Neutron as the server or as the OVS agent.

#[path = "../logging/scene.rs"]
pub mod scene;

use isospin_lab::{Lab, Result, Role, eventually, json};

use self::scene::{LOGS, Scene};

fn scene_with_stock(role: Role) -> Result<Scene> {
    Scene::new(Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).service("log").role(Role::Dhcp, &[]).stock(&[role]))
}

#[test]
fn our_agent_serves_a_stock_servers_logs() -> Result<()> {
    let scene = scene_with_stock(Role::Server)?;
    let (api, node) = (scene.lab.api(), scene.lab.node(1));
    let admins = json!({"project_id": "admin", "resource_type": "security_group", "resource_id": scene.web.id(), "event": "DROP"});
    let admins = api.create(LOGS, admins)?;
    scene.wait_logged("DROP", &scene.client, &scene.server, 1)?;
    node.role(Role::Ovs).restart()?;
    eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))?;
    scene.wait_logged("DROP", &scene.client, &scene.server, 2)?;
    api.delete(&admins)?;
    scene.a_log_follows_its_group_until_it_is_deleted(scene.by_group())
}

#[test]
fn a_stock_agent_serves_our_servers_logs() -> Result<()> {
    let scene = scene_with_stock(Role::Ovs)?;
    // A stock agent's log misses a rule that names both a remote group and a protocol: it expects another conjunction.
    scene.a_log_follows_its_group_until_it_is_deleted(json!({"remote_ip_prefix": "198.19.0.0/24"}))?;
    let log = scene.lab.node(1).role(Role::Ovs).log();
    assert!(!log.contains("Traceback"), "{log}");
    Ok(())
}
