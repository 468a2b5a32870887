//! Stock Neutron's agents under isospin's server.

#[path = "../server/agents.rs"]
#[expect(dead_code, reason = "shared with the quick tests, which use the rest")]
mod agents;
#[path = "../routers/pair.rs"]
#[expect(dead_code, reason = "shared with the quick tests, which use the rest")]
mod pair;
mod router_kinds;
#[path = "../routers/site.rs"]
#[expect(dead_code, reason = "shared with the quick tests, which use the rest")]
mod site;

use std::fs;

use agents::Agents;
use anyhow::ensure;
use isospin_lab::{Guest, Lab, OUTSIDE_IP, Process, Resource, Result, Role, Stock, Value, eventually, json};

const STOCK_ROLES: [Role; 3] = [Role::Ovs, Role::Dhcp, Role::L3];

#[test]
fn the_newest_stock_agents_serve_guests() -> Result<()> {
    serve_guests(Stock::NEWEST)
}

#[test]
fn the_oldest_stock_agents_serve_guests() -> Result<()> {
    serve_guests(Stock::OLDEST)
}

/// One lab for all the steps, since stock agents are slow to start.
fn serve_guests(release: &str) -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).role(Role::L3, &[1]).qos();
    let lab = lab.stock(&STOCK_ROLES).stock_release(release).set(
        "DEFAULT",
        "service_plugins",
        "router,qos,port_forwarding,segments",
    );
    let lab = lab.prepare()?;
    let l3_options = lab.node(1).path("etc/l3_agent.ini");
    fs::write(&l3_options, fs::read_to_string(&l3_options)? + "[agent]\nextensions = port_forwarding\n")?;
    lab.start()?;

    let network = lab.api().network("198.19.0.0/24")?;
    let (a, b) = (lab.boot(1, &network)?, lab.boot(2, &network)?);
    a.ping(b.ip())?;
    security_groups_are_enforced(&lab, &network, &a)?;
    policies_reach_the_switch(&lab, &network, &b)?;
    routers_carry_traffic(&lab, &network, &a, &b)?;
    a_routed_network_gives_leases(&lab)?;
    objects_load_in_stock(&lab, release)?;
    nobody_complained(&lab)
}

fn admit(lab: &Lab, group: &Value, remote: &str, value: &str) -> Result<Resource> {
    lab.api().create("security-group-rules", json!({"security_group_id": group, "direction": "ingress", remote: value}))
}

fn security_groups_are_enforced(lab: &Lab, network: &Resource, from: &Guest) -> Result<()> {
    let api = lab.api();
    let group = api.create("security-groups", json!({"name": "guarded"}))?;
    let fields = json!({
        "security_groups": [group.id()],
        "allowed_address_pairs": [{"ip_address": "198.19.9.0/24"}],
        "extra_dhcp_opts": [{"opt_name": "bootfile-name", "opt_value": "boot.img"}],
    });
    let guest = lab.boot_port(2, &api.port_with(network, fields)?)?;
    let blocked = || eventually("the guest stops answering", || Ok(!from.can_ping(guest.ip())?));
    blocked()?;

    let rule = admit(lab, &group["id"], "remote_group_id", from.port()["security_groups"][0].as_str().unwrap())?;
    from.ping(guest.ip())?;
    api.delete(&rule)?;
    blocked()?;

    let addresses = api.create("address-groups", json!({"name": "friends", "addresses": ["198.19.8.0/24"]}))?;
    admit(lab, &group["id"], "remote_address_group_id", addresses.id())?;
    api.put(&format!("{}/add_addresses", addresses.path()), json!({"addresses": [format!("{}/32", from.ip())]}))?;
    from.ping(guest.ip())?;

    api.update(guest.port(), json!({"admin_state_up": false}))?;
    api.wait_status(guest.port(), "DOWN")?;
    api.update(guest.port(), json!({"admin_state_up": true}))?;
    api.wait_active(guest.port())
}

fn policies_reach_the_switch(lab: &Lab, network: &Resource, guest: &Guest) -> Result<()> {
    let api = lab.api();
    let policy = api.create("qos/policies", json!({"name": "limited"}))?;
    let rules = format!("qos/policies/{}", policy.id());
    api.post(&format!("{rules}/bandwidth_limit_rules"), json!({"bandwidth_limit_rule": {"max_kbps": 50_000}}))?;
    // These two concern only scheduling, and must not keep the others from the switch.
    api.post(
        &format!("{rules}/minimum_packet_rate_rules"),
        json!({"minimum_packet_rate_rule": {"min_kpps": 1, "direction": "any"}}),
    )?;
    api.post(
        &format!("{rules}/minimum_bandwidth_rules"),
        json!({"minimum_bandwidth_rule": {"min_kbps": 1, "direction": "ingress"}}),
    )?;
    api.update(network, json!({"qos_policy_id": policy.id()}))?;
    let rate = format!("get Interface {} ingress_policing_rate", guest.interface());
    eventually("the limit is on the switch", || Ok(guest.node().vsctl(&rate)? == "50000"))?;
    api.post(&format!("{rules}/dscp_marking_rules"), json!({"dscp_marking_rule": {"dscp_mark": 26}}))?;
    let marks = |flow: &String| flow.contains("26->ip_dscp") || flow.contains("mod_nw_tos:104");
    eventually("the mark is on the switch", || Ok(guest.node().flows("br-int")?.iter().any(marks)))?;
    api.update(network, json!({"qos_policy_id": null}))?;
    eventually("the limit goes", || Ok(guest.node().vsctl(&rate)? == "0"))
}

fn routers_carry_traffic(lab: &Lab, network: &Resource, a: &Guest, b: &Guest) -> Result<()> {
    let (api, outside) = (lab.api(), lab.outside());
    let fields =
        json!({"router:external": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let external = api.create("networks", fields)?;
    api.subnet(&external, "198.18.2.0/24", json!({"enable_dhcp": false}))?;
    let router = api.create("routers", json!({"external_gateway_info": {"network_id": external.id()}}))?;
    api.put(
        &format!("{}/add_router_interface", router.path()),
        json!({"subnet_id": api.show(network)?["subnets"][0]}),
    )?;
    b.ping(OUTSIDE_IP)?;

    admit(lab, &a.port()["security_groups"][0], "remote_ip_prefix", "198.18.2.0/24")?;
    let address = |floating: &Resource| floating.text("floating_ip_address").parse::<std::net::IpAddr>();
    let floating =
        api.create("floatingips", json!({"floating_network_id": external.id(), "port_id": b.port().id()}))?;
    api.wait_status(&floating, "ACTIVE")?;
    outside.ping(address(&floating)?)?;

    let (shared, _echo) = (api.create("floatingips", json!({"floating_network_id": external.id()}))?, a.serve(22)?);
    let ssh = json!({"protocol": "tcp", "external_port": 2222, "internal_port": 22, "internal_port_id": a.port().id()});
    let forwardings = format!("{}/port_forwardings", shared.path());
    let made = api.post(&forwardings, json!({"port_forwarding": ssh}))?;
    eventually("the port is forwarded", || outside.can_connect(address(&shared)?, 2222))?;
    api.wait_status(&shared, "ACTIVE")?;

    api.update(&floating, json!({"port_id": null}))?;
    eventually("the floating IP goes", || Ok(!outside.can_ping(address(&floating)?)?))?;
    let second = json!({"protocol": "tcp", "external_port_range": "30:32", "internal_port_range": "21:23", "internal_port_id": b.port().id()});
    api.post(&forwardings, json!({"port_forwarding": second}))?;
    api.request("DELETE", &format!("{forwardings}/{}", made["port_forwarding"]["id"].as_str().unwrap()), Value::Null)?
        .ok()?;
    eventually("the forwarding goes", || Ok(!outside.can_connect(address(&shared)?, 2222)?))
}

fn a_routed_network_gives_leases(lab: &Lab) -> Result<()> {
    let (api, vlan) = (lab.api(), json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1"}));
    let network = api.create("networks", vlan)?;
    let segment = api.list(&format!("segments?network_id={}", network.id()))?.remove(0);
    api.subnet(&network, "198.19.5.0/24", json!({"segment_id": segment.id()}))?;
    let guest = lab.boot_port(2, &api.port_with(&network, json!({"binding:host_id": "node2"}))?)?;
    assert_eq!(guest.dhcp()?.ip, guest.ip());
    Ok(())
}

fn objects_load_in_stock(lab: &Lab, release: &str) -> Result<()> {
    let python = Stock::install(Some(release))?.program("python");
    let subnet = &lab.api().list("subnets?enable_dhcp=true")?[0];
    let routes = json!([{"destination": "198.19.7.0/24", "nexthop": "198.19.0.9"}]);
    lab.api().update(subnet, json!({"dns_nameservers": ["198.19.0.9"], "host_routes": routes}))?;

    let agents = Agents::connect(lab, &[])?;
    let mut objects = Vec::new();
    // Neutron 21's versions load in every release.
    for (kind, oldest) in [
        ("Port", "1.7"),
        ("Network", "1.1"),
        ("Subnet", "1.1"),
        ("SecurityGroup", "1.5"),
        ("SecurityGroupRule", "1.2"),
        ("AddressGroup", "1.2"),
        ("QosPolicy", "1.10"),
        ("PortForwarding", "1.3"),
    ] {
        for version in [json!(oldest)].into_iter().chain((release == Stock::NEWEST).then_some(Value::Null)) {
            let pulled = agents.call("bulk_pull", json!({"resource_type": kind, "version": version}))?;
            ensure!(pulled.get(0).is_some(), "the lab has no {kind}");
            objects.extend(pulled.as_array().unwrap().clone());
        }
    }
    let file = lab.ctl().path("tmp/objects.json");
    fs::write(&file, json!(objects).to_string())?;
    assert_eq!(lab.ctl().run(&[&python, "-c", include_str!("objects.py"), &file])?, objects.len().to_string());
    Ok(())
}

fn nobody_complained(lab: &Lab) -> Result<()> {
    let roles = STOCK_ROLES.map(|role| lab.node(1).role(role));
    understood(roles.into_iter().chain([lab.node(2).role(Role::Ovs), lab.server()]))
}

fn understood(processes: impl Iterator<Item = Process>) -> Result<()> {
    for process in processes {
        let log = process.log();
        let complaints =
            ["RemoteError", "KeyError", "AttributeError", "NotImplementedError", "TypeError", "refused \""];
        let complaint = log.lines().find(|line| complaints.iter().any(|text| line.contains(text)));
        ensure!(complaint.is_none(), "{} did not understand its peer: {complaint:?}", process.name());
    }
    Ok(())
}
