//! A trunk with as many subports as a Kubernetes node has pods.

#[path = "../trunks/scene.rs"]
pub mod scene;

use std::time::{Duration, Instant};

use isospin_lab::{Lab, Result, Role, eventually, json, wait_within};

use self::scene::{Leg, Scene, ends, lossless};

const SUBPORTS: usize = 500;
/// How many are added singly, at the start and at the end.
const TIMED: usize = 10;

/// Prints what a subport costs, which is of use only on an idle machine and with a release build.
#[test]
fn five_hundred_subports_are_wired_and_outlast_a_restart() -> Result<()> {
    let scene = Scene::new(Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).service("trunk").role(Role::Dhcp, &[]).up()?)?;
    let (lab, api, node) = (&scene.lab, scene.lab.api(), scene.lab.node(1));
    let fields = json!({"network_id": scene.subport.network.id()});
    let ports = api.create_all("ports", vec![fields; SUBPORTS])?;
    let subports = Vec::from_iter(ports.iter().zip(1000..));
    let add_singly = |subports: &[(_, u16)]| -> Result<Duration> {
        let mut times = Vec::new();
        for &(port, vlan) in subports {
            let began = Instant::now();
            api.add_subports(&scene.trunk, &[(port, vlan)])?;
            api.wait_active(port)?;
            times.push(began.elapsed());
            api.wait_status(&scene.trunk, "ACTIVE")?;
        }
        times.sort_unstable();
        Ok(times[times.len() / 2])
    };

    let first = add_singly(&subports[..TIMED])?;
    let began = Instant::now();
    api.add_subports(&scene.trunk, &subports[TIMED..SUBPORTS - TIMED])?;
    let down = "ports?device_owner=trunk:subport&status=DOWN&limit=1";
    wait_within(Duration::from_secs(600), "every subport to be ACTIVE", || {
        Ok(api.list(down)?.is_empty().then_some(()))
    })?;
    let together = began.elapsed();
    let last = add_singly(&subports[SUBPORTS - TIMED..])?;
    println!("a subport is ACTIVE after {first:?} at first and {last:?} at last; the rest took {together:?} together");

    let (port, vlan) = subports[SUBPORTS - 1];
    Leg::new(lab, &scene.guest, port, vlan, 22)?.wait_working(lab)?;
    let streams = scene.streams()?;
    node.role(Role::Ovs).restart()?;
    eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))?;
    lossless(streams)?;
    assert_eq!(ends(node)?.len(), 2 * (SUBPORTS + 2));
    scene.guest.unplug(node)?;
    eventually("the patch ports to go", || Ok(ends(node)?.is_empty()))
}

#[test]
fn bridges_that_nova_leaves_behind_are_deleted() -> Result<()> {
    let scene = Scene::new(Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).service("trunk").role(Role::Dhcp, &[]).up()?)?;
    let node = scene.lab.node(1);
    // One never gets its guest, and the other's has migrated and left its row.
    node.add_bridge("tbr-0a1b2c3d-4")?;
    scene.lab.api().update(scene.parent.near.port(), json!({"binding:host_id": "node2"}))?;
    node.run(&["ip", "link", "delete", &scene.guest.tap()])?;
    wait_within(Duration::from_secs(150), "the bridges and their patch ports to go", || {
        Ok((!node.vsctl("list-br")?.contains("tbr-") && ends(node)?.is_empty()).then_some(()))
    })?;
    eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))
}
