//! An egress minimum bandwidth with stock Neutron at one end. `tests/kernel` shows what such a queue does.

use isospin_lab::{Lab, OUTSIDE_IP, Result, Role, eventually, json};

fn the_port_gets_a_queue(stock: Role) -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).stock(&[stock]).qos().up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let network = api.create("networks", flat)?;
    api.subnet(&network, "198.18.2.0/24", json!({"gateway_ip": OUTSIDE_IP}))?;
    let policy = api.create("qos/policies", json!({"name": "assured"}))?;
    let rule = json!({"minimum_bandwidth_rule": {"min_kbps": 8000}});
    api.post(&format!("{}/minimum_bandwidth_rules", policy.path()), rule)?;
    let guest = lab.boot_port(1, &api.port_with(&network, json!({"qos_policy_id": policy.id()}))?)?;
    let has_class = || Ok(node.sh("tc class show dev phys1")?.contains("rate 8Mbit"));
    eventually("a class on the uplink", has_class)?;
    guest.ping(OUTSIDE_IP)?;
    api.update(guest.port(), json!({"qos_policy_id": null}))?;
    eventually("the class to go", || Ok(!has_class()?))
}

#[test]
fn a_stock_servers_minimum_gets_a_queue() -> Result<()> {
    the_port_gets_a_queue(Role::Server)
}

#[test]
fn a_stock_agent_makes_a_queue_for_our_minimum() -> Result<()> {
    the_port_gets_a_queue(Role::Ovs)
}
