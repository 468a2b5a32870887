//! What isospin's agent does with local IPs.

use isospin_lab::{Lab, Result, Role, eventually, json};

use crate::{
    ISOSPIN,
    scene::{Scene, associate, boot, is_answered, wait_answered, with_every_filter},
};

fn scene() -> Result<Scene> {
    Scene::new(Lab::cloud(ISOSPIN, 2))
}

#[test]
fn guests_on_the_host_reach_the_associated_port_until_it_is_dissociated() -> Result<()> {
    scene()?.guests_on_the_host_reach_the_associated_port_until_it_is_dissociated()
}

#[test]
fn packets_are_translated_whatever_filters_either_end() -> Result<()> {
    let Scene { lab, network, .. } = &scene()?;
    with_every_filter(lab, network, |client, address, server| {
        wait_answered(client, address, server, 100)?;
        wait_answered(client, server.ip(), server, 4000)?;
        assert!(!is_answered(client, address, server, 4000)?, "the userspace datapath would spoil these");
        client.ping(address)
    })
}

#[test]
fn rules_still_apply_and_the_serving_port_reaches_the_owner() -> Result<()> {
    let scene = scene()?;
    let (Scene { lab, network, owner, server, client, .. }, address) = (&scene, scene.address());
    let other = lab.api().create("security-groups", json!({}))?;
    let outsider = boot(lab, network, 1, json!({"security_groups": [other.id()]}))?;
    let second = boot(lab, network, 1, json!({}))?;
    associate(lab, &scene.local_ip, &second)?;
    wait_answered(client, address, &second, 100)?;
    associate(lab, &scene.local_ip, server)?;
    wait_answered(client, address, server, 100)?;
    wait_answered(server, address, owner, 100)?;
    assert!(!is_answered(&outsider, address, server, 100)?);

    let node = lab.node(1);
    let trace = |guest: &str| node.isospin_json(&["trace", guest, "--to", &address.to_string()]);
    let journey = trace(client.port().id())?;
    let steps = journey["steps"].as_array().unwrap();
    assert_eq!(steps[1], json!({"step": "local_ip", "port": server.port().id()}), "{journey:#}");
    assert!(steps.iter().all(|step| step["rules"] != json!([])), "{journey:#}");
    assert_eq!(steps.last().unwrap()["port"], server.port().id());
    assert_eq!(trace(outsider.port().id())?["outcome"], "dropped");
    let explained = node.isospin(&["explain", server.port().id()])?;
    assert!(explained.contains(&format!("it serves local IP {address}")), "{explained}");
    Ok(())
}

#[test]
fn a_connection_outlives_the_agent_and_the_address_outlives_the_switch() -> Result<()> {
    let scene = scene()?;
    let (Scene { lab, server, client, .. }, address) = (&scene, scene.address());
    associate(lab, &scene.local_ip, server)?;
    wait_answered(client, address, server, 100)?;
    let _echo = server.serve(80)?;
    let stream = client.stream_udp(None, address, 80)?;
    stream.wait_flowing()?;
    let node = lab.node(1);
    node.role(Role::Ovs).restart()?;
    eventually("verify to find no difference", || node.isospin(&["verify"]).map(|_| true))?;
    stream.stop().lossless()?;

    node.process("vswitchd").restart()?;
    wait_answered(client, address, server, 100)
}

#[test]
fn passthrough_leaves_the_address_alone() -> Result<()> {
    let scene = scene()?;
    let (Scene { lab, server, client, .. }, api) = (&scene, scene.lab.api());
    let local_ip = api.create("local_ips", json!({"network_id": scene.network.id(), "ip_mode": "passthrough"}))?;
    let address = local_ip.text("local_ip_address");
    api.update(server.port(), json!({"allowed_address_pairs": [{"ip_address": address}]}))?;
    server.add_address(&format!("{address}/32"))?;
    // Only the switch answers for it, then.
    server.sysctl(&[("ipv4/conf/all/arp_ignore", "8"), ("ipv4/conf/all/arp_announce", "2")])?;
    assert!(!client.can_ping(address)?);
    associate(lab, &local_ip, server)?;
    client.ping(address)?;
    server.sh(format!("ip address flush to {address}"))?;
    assert!(!client.can_ping(address)?);
    lab.node(1).isospin(&["verify"]).map(drop)
}
