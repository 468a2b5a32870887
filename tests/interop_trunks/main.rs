//! Trunks with stock Neutron as the server or as the agents, and a host that is swapped under a trunk.

#[path = "../trunks/scene.rs"]
pub mod scene;

use isospin_lab::{Builder, Flavor, Host, Lab, Result, Role};

use self::scene::{Scene, lossless};

fn cloud() -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).service("trunk").role(Role::Dhcp, &[])
}

fn from_boot_to_deletion(lab: Lab) -> Result<()> {
    let scene = Scene::new(lab)?;
    scene.each_port_reaches_only_its_own_network()?;
    scene.a_subport_has_its_own_rules()?;
    scene.subports_come_and_go()?;
    scene.the_guest_migrates(|| scene.parent.near.ping(scene.parent.far.ip()))?;
    scene.the_guest_is_deleted(2)
}

#[test]
fn our_agents_serve_a_stock_servers_trunk() -> Result<()> {
    from_boot_to_deletion(cloud().stock(&[Role::Server]).up()?)
}

#[test]
fn stock_agents_serve_our_servers_trunk() -> Result<()> {
    from_boot_to_deletion(cloud().stock(&[Role::Ovs]).up()?)
}

#[test]
fn a_host_with_a_trunk_is_taken_over_and_handed_back() -> Result<()> {
    let scene = Scene::new(cloud().stock(&[Role::Server]).stock_on(1, &[Role::Ovs]).up()?)?;
    let node = scene.lab.node(1);
    scene.lab.nodes().try_for_each(Host::disable_datapath_cache)?;
    let rows = || node.vsctl("--bare --columns=_uuid find Interface type=patch");
    let (before, streams) = (rows()?, scene.streams()?);
    node.take_over(&[Role::Ovs])?;
    assert_eq!(rows()?, before, "no patch port was made anew");
    lossless(streams)?;
    scene.subports_come_and_go()?;

    let streams = scene.streams()?;
    scene.lab.return_switch_to_stock(node, || node.swap(Role::Ovs, Flavor::Stock))?;
    lossless(streams)?;
    scene.subports_come_and_go()?;
    scene.the_guest_is_deleted(1)
}
