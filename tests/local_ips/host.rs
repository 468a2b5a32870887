//! What isospin's agent does with local IPs.

use std::net::UdpSocket;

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
    assert!(explained.contains(&format!("it is associated with local IP {address}")), "{explained}");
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

#[test]
fn a_reply_that_comes_through_a_router_is_translated() -> Result<()> {
    let scene = Scene::new(Lab::cloud(ISOSPIN, 2).role(Role::L3, &[2]))?;
    let (Scene { lab, network, server, .. }, api) = (&scene, scene.lab.api());
    let (far, router) =
        (api.subnet(network, "198.19.1.0/24", json!({"enable_dhcp": false}))?, api.create("routers", json!({}))?);
    for subnet in api.show(network)?["subnets"].as_array().unwrap() {
        api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet}))?;
    }
    let client = boot(lab, network, 1, json!({"fixed_ips": [{"subnet_id": far.id()}]}))?;
    client.sh("ip route add default via 198.19.1.1")?;
    server.sh("ip route add default via 198.19.0.1")?;
    associate(lab, &scene.local_ip, server)?;
    wait_answered(&client, scene.address(), server, 100)?;
    wait_answered(&client, server.ip(), server, 100)
}

#[test]
fn nothing_is_diverted_without_the_plugin_or_once_the_address_has_been_given_up() -> Result<()> {
    let scene = scene()?;
    let (Scene { lab, network, owner, server, client, .. }, address) = (&scene, scene.address());
    associate(lab, &scene.local_ip, server)?;
    wait_answered(client, address, server, 100)?;
    let restart_with = |plugins: &str| {
        lab.server_host(1).set("DEFAULT", "service_plugins", plugins)?;
        lab.server().restart()?;
        lab.wait_api()?;
        lab.node(1).role(Role::Ovs).restart()?;
        eventually("verify to find no difference", || lab.node(1).isospin(&["verify"]).map(|_| true))?;
        client.sh("ip neighbour flush all")
    };
    restart_with("router")?;
    wait_answered(client, address, owner, 100)?;
    lab.api().delete(owner.port())?;
    let heir = boot(lab, network, 2, json!({"fixed_ips": [{"ip_address": address}]}))?;
    restart_with("router,local_ip")?;
    wait_answered(client, address, &heir, 100)
}

#[test]
fn guests_without_a_firewall_cannot_fill_the_table_of_connections() -> Result<()> {
    const CAPACITY: u16 = 800;
    let scene = scene()?;
    let (Scene { lab, network, client, .. }, address) = (&scene, scene.address());
    let unfiltered = || boot(lab, network, 1, json!({"port_security_enabled": false}));
    let (node, server, hog) = (lab.node(1), unfiltered()?, unfiltered()?);
    associate(lab, &scene.local_ip, &server)?;
    wait_answered(&hog, address, &server, 100)?;
    node.appctl(format!("dpctl/ct-set-maxconns {CAPACITY}"))?;
    let socket = hog.enter(|| Ok(UdpSocket::bind((hog.ip(), 4000))?))?;
    let flood =
        |first: u16| (first..first + CAPACITY).try_for_each(|port| socket.send_to(&[0], (address, port)).map(drop));
    let used = || anyhow::Ok(node.appctl("dpctl/ct-get-nconns")?.trim().parse::<u16>()?);
    eventually("the guest is closed and the table has room", || {
        flood(10_000)?;
        let shown = node.isospin(&["tree", "/ovs/switch/connection-shares"])?;
        Ok(shown.contains(hog.port().id()) && used()? < CAPACITY / 8 * 7)
    })?;
    for round in 0..5 {
        flood(20_000 + round * CAPACITY)?;
        assert!(is_answered(client, scene.server.ip(), &scene.server, 100)?, "{} are in use", used()?);
        assert!(used()? < CAPACITY / 16 * 15);
    }
    Ok(())
}
