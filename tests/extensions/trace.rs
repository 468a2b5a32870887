//! `isospin trace`.

use std::net::TcpListener;

use anyhow::ensure;
use isospin_lab::{Host, Lab, OUTSIDE_IP, Result, Role, Value, eventually, json};

use crate::support::{ISOSPIN, Site, connects, ports, v4, with};

fn trace(node: &Host, arguments: &str) -> Result<Value> {
    node.isospin_json(&["trace"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

/// The kinds of step, then the outcome.
fn outline(journey: &Value) -> String {
    let steps = journey["steps"].as_array().into_iter().flatten().map(|step| &step["step"]);
    steps.chain([&journey["outcome"]]).filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_trace_names_the_network_the_rules_and_the_tunnel() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[]).up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let group = site.group()?;
    let ssh = site.allow(&group, with(ports("tcp", 22, 22), "remote_group_id", group.id()))?;
    site.allow(&group, ports("tcp", 80, 80))?;
    let (a, b) = (site.guest(10, &[&group])?, site.guest(11, &[&group])?);
    site.guest_with(2, 12, json!({"security_groups": [group.id()]}))?;
    let (id, key) = (a.port().id(), &site.network["provider:segmentation_id"]);
    let to_other_host = format!("{id} --to 198.19.0.12 --dport 22");
    // The userspace datapath also shows how the tunnel's own packet leaves.
    eventually("the other host's guest to be known", || {
        let journey = trace(node, &to_other_host)?;
        ensure!(outline(&journey) == "entered allowed tunnelled bridged forwarded", "{journey:#}");
        Ok(true)
    })?;
    let tunnel = json!({"step": "tunnelled", "kind": "vxlan", "remote_ip": "198.18.1.12", "key": key});
    assert_eq!(trace(node, &to_other_host)?["steps"][2], tunnel);

    for (packet, expected) in [
        ("--to 198.19.0.11 --dport 22", "entered allowed allowed delivered delivered"),
        ("--to 198.19.0.11 --dport 23", "entered allowed denied dropped"),
        ("--to fd19::b", "entered allowed denied dropped"),
        ("--to 198.19.0.11 --address 198.19.0.66", "entered dropped dropped"),
        ("--to 198.19.0.11 -p udp --sport 67 --dport 68", "entered dropped dropped"),
        ("--from 198.19.0.12 --dport 22", "entered allowed delivered delivered"),
        ("--from 198.19.0.66 --dport 22", "entered denied dropped"),
        ("--from 198.19.0.66 -p tcp --sport 443 --reply", "entered allowed delivered delivered"),
        ("--from 198.19.0.11 --dport 80", "entered allowed allowed delivered delivered"),
        ("--from 198.19.0.2 -p udp --sport 67 --dport 68", "entered exempt delivered delivered"),
    ] {
        let journey = trace(node, &format!("{id:.8} {packet}"))?;
        assert_eq!(outline(&journey), expected, "{packet}: {journey:#}");
        let mut allowed = journey["steps"].as_array().into_iter().flatten().filter(|step| step["step"] == "allowed");
        assert!(allowed.all(|step| step["rules"].as_array().is_some_and(|rules| rules.len() == 1)), "{journey:#}");
    }

    let text = node.isospin(&["trace", &a.interface(), "--to", "198.19.0.11", "--dport", "22"])?;
    println!("{text}");
    for words in [
        format!("enters network {} (vxlan {key}) from port {id}", site.network.id()),
        format!("rule {} of group {1}: ingress IPv4 tcp 22 from group {1}", ssh.id(), group.id()),
        format!("delivered to port {}", b.port().id()),
    ] {
        assert!(text.contains(&words), "{words}");
    }
    for (arguments, complaint) in [
        ("nothing --to 198.19.0.11".to_owned(), "no port \"nothing\" is plugged in"),
        (format!("{id} --to 198.19.0.11 --address fd19::a"), "different IP versions"),
        (format!("{id} --to 198.19.0.11 -p smtp"), "is not an IP protocol"),
    ] {
        let refusal = format!("{:#}", trace(node, &arguments).unwrap_err());
        assert!(refusal.contains(complaint), "{refusal}");
    }
    Ok(())
}

#[test]
fn a_trace_goes_on_through_a_router_as_real_packets_do() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).role(Role::L3, &[1]).up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let flat =
        json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let external = site.api.create("networks", flat)?;
    let pool = json!([{"start": "198.18.2.10", "end": "198.18.2.250"}]);
    site.api.subnet(
        &external,
        "198.18.2.0/24",
        json!({"enable_dhcp": false, "gateway_ip": OUTSIDE_IP, "allocation_pools": pool}),
    )?;
    let router = site.api.create("routers", json!({"external_gateway_info": {"network_id": external.id()}}))?;
    let subnet = site.api.list("subnets?cidr=198.19.0.0/20")?.remove(0);
    site.api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": subnet.id()}))?;
    let group = site.group()?;
    site.allow(&group, ports("tcp", 22, 22))?;
    let (client, server) = (site.guest(10, &[&group])?, site.guest(11, &[&group])?);
    let floating =
        site.api.create("floatingips", json!({"floating_network_id": external.id(), "port_id": server.port().id()}))?;
    let (floating, id) = (floating.text("floating_ip_address"), client.port().id());
    let shared = &router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"];

    [&client, &server]
        .into_iter()
        .try_for_each(|guest| guest.sh("ip route add 198.18.0.0/15 via 198.19.0.1").map(drop))?;
    let listener = server.enter(|| Ok(TcpListener::bind((v4(11), 22))?))?;
    connects(&client, floating.parse()?, 22)?;
    let seen = listener.accept()?.1.ip();
    let hairpin = trace(node, &format!("{id} --to {floating} --dport 22"))?;
    assert_eq!(outline(&hairpin), "entered allowed delivered routed entered allowed delivered delivered");
    assert_eq!(
        hairpin["steps"][3]["leaves_as"],
        json!({"source": seen, "destination": v4(11), "destination_port": 22})
    );
    println!("{}", node.isospin(&["trace", id, "--to", floating, "--dport", "22"])?);

    let outward = trace(node, &format!("{id} --to 192.0.2.7"))?;
    assert_eq!(outline(&outward), "entered allowed delivered routed entered flooded bridged forwarded");
    assert_eq!(
        (&outward["steps"][3]["leaves_as"]["source"], &outward["steps"][3]["via"]),
        (shared, &json!(OUTSIDE_IP))
    );
    assert_eq!(
        outline(&trace(node, &format!("{id} --to 198.19.0.1"))?),
        "entered allowed delivered for_router delivered"
    );
    assert_eq!(outline(&trace(node, &format!("{id} --to fd20::1"))?), "entered allowed delivered dropped dropped");
    Ok(())
}
