//! isospin's OVS and DHCP agents under a stock server, beside a node of stock agents.

mod minimum;

use anyhow::ensure;
use isospin_lab::{Builder, Guest, Lab, Resource, Result, Role, Stock, eventually, json};

const OURS: usize = 1;
const STOCK: usize = 2;
const RABBIT: &str = "oslo_messaging_rabbit";

fn mixed_cloud(release: &str) -> Builder {
    let cloud = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).role(Role::Dhcp, &[OURS, STOCK]).qos();
    cloud.stock(&[Role::Server]).stock_on(STOCK, &[Role::Ovs, Role::Dhcp]).stock_release(release)
}

#[test]
fn agents_serve_guests_under_the_newest_stock_server() -> Result<()> {
    serve_guests(&mixed_cloud(Stock::NEWEST).up()?)
}

#[test]
fn agents_serve_guests_under_the_oldest_stock_server() -> Result<()> {
    serve_guests(&mixed_cloud(Stock::OLDEST).up()?)
}

#[test]
fn agents_share_quorum_queues_and_streams_with_stock() -> Result<()> {
    let options = ["rabbit_quorum_queue", "rabbit_transient_quorum_queue", "rabbit_stream_fanout"];
    let cloud = options.iter().fold(mixed_cloud(Stock::NEWEST), |cloud, option| cloud.set(RABBIT, option, "true"));
    let lab =
        cloud.set(RABBIT, "rabbit_qos_prefetch_count", "16").set(RABBIT, "rabbit_quorum_delivery_limit", "5").up()?;
    let (network, [ours, stock]) = meet(&lab, "vxlan", "198.19.0.0/24", OURS)?;
    rules_and_members_are_followed(&lab, &network, [&ours, &stock])
}

/// One lab for all the steps, since a stock server takes a minute to start.
fn serve_guests(lab: &Lab) -> Result<()> {
    let (network, [ours, stock]) = meet(lab, "vxlan", "198.19.0.0/24", OURS)?;
    meet(lab, "vlan", "198.19.1.0/24", STOCK)?;
    rules_and_members_are_followed(lab, &network, [&ours, &stock])?;
    policies_are_followed(lab, &ours)?;
    a_restart_loses_nothing(lab, &ours, &stock)?;
    for role in [Role::Ovs, Role::Dhcp] {
        let log = lab.node(OURS).role(role).log();
        let complaints = ["cannot read", "cannot be read", "malformed", "refused \"", "failed: "];
        let complaint = log.lines().find(|line| complaints.iter().any(|text| line.contains(text)));
        ensure!(complaint.is_none(), "the {role} agent and the server misunderstood each other: {complaint:?}");
    }
    a_port_created_as_the_broker_returns_goes_active(lab, &network, &ours)
}

/// A network whose DHCP server is on `dhcp_node`, with a guest on each node that has a lease and reaches the other.
fn meet(lab: &Lab, kind: &str, cidr: &str, dhcp_node: usize) -> Result<(Resource, [Guest; 2])> {
    let api = lab.api();
    let physical = (kind == "vlan").then_some(("provider:physical_network", "physnet1"));
    let fields = [("provider:network_type", kind)].into_iter().chain(physical);
    let network = api.create("networks", fields.collect())?;
    let agent = api.agent(lab.node(dhcp_node), Role::Dhcp)?;
    api.post(&format!("{}/dhcp-networks", agent.path()), json!({"network_id": network.id()}))?;
    api.subnet(&network, cidr, json!({}))?;

    let [ours, stock] = [lab.boot(OURS, &network)?, lab.boot(STOCK, &network)?];
    ours.ping(stock.ip())?;
    stock.ping(ours.ip())?;
    let servers = api.list(&format!("ports?device_owner=network:dhcp&network_id={}", network.id()))?;
    let hosts = Vec::from_iter(servers.iter().map(|port| port.text("binding:host_id")));
    assert_eq!(hosts, [lab.node(dhcp_node).name()]);
    Ok((network, [ours, stock]))
}

fn rules_and_members_are_followed(lab: &Lab, network: &Resource, [ours, stock]: [&Guest; 2]) -> Result<()> {
    let api = lab.api();
    let group = |name| api.create("security-groups", json!({"name": name}));
    let (guarded, friends) = (group("guarded")?, group("friends")?);
    let guest = lab.boot_port(OURS, &api.port_with(network, json!({"security_groups": [guarded.id()]}))?)?;
    let blocked = |from: &Guest| eventually("the guest stops answering", || Ok(!from.can_ping(guest.ip())?));
    let admit = |remote: &str, id: &str| {
        api.create(
            "security-group-rules",
            json!({"security_group_id": guarded.id(), "direction": "ingress", remote: id}),
        )
    };
    blocked(stock)?;

    let default = &stock.port()["security_groups"][0];
    admit("remote_group_id", friends.id())?;
    api.update(stock.port(), json!({"security_groups": [default, friends.id()]}))?;
    stock.ping(guest.ip())?;
    api.update(stock.port(), json!({"security_groups": [default]}))?;
    blocked(stock)?;

    let addresses = api.create("address-groups", json!({"name": "admins"}))?;
    let rule = admit("remote_address_group_id", addresses.id())?;
    api.put(&format!("{}/add_addresses", addresses.path()), json!({"addresses": [format!("{}/32", ours.ip())]}))?;
    ours.ping(guest.ip())?;
    api.delete(&rule)?;
    blocked(ours)?;

    guest.unplug()?;
    api.wait_status(guest.port(), "DOWN").map(drop)
}

fn policies_are_followed(lab: &Lab, ours: &Guest) -> Result<()> {
    let api = lab.api();
    let policy = api.create("qos/policies", json!({"name": "marked"}))?;
    // It concerns only scheduling, and must not keep the others from the switch.
    api.post(
        &format!("{}/minimum_packet_rate_rules", policy.path()),
        json!({"minimum_packet_rate_rule": {"min_kpps": 1, "direction": "any"}}),
    )?;
    let rules = format!("{}/dscp_marking_rules", policy.path());
    let rule = api.post(&rules, json!({"dscp_marking_rule": {"dscp_mark": 26}}))?;
    let marks = |mark: u8| {
        let spellings = [format!("mod_nw_tos:{}", mark << 2), format!("set_field:{mark}->ip_dscp")];
        eventually("the flows set the mark", || {
            let flows = ours.node().flows("br-int")?.concat();
            Ok(spellings.iter().any(|action| flows.contains(action)))
        })
    };
    api.update(ours.port(), json!({"qos_policy_id": policy.id()}))?;
    marks(26)?;
    let id = rule["dscp_marking_rule"]["id"].as_str().unwrap_or_default();
    api.put(&format!("{rules}/{id}"), json!({"dscp_marking_rule": {"dscp_mark": 10}}))?;
    marks(10)
}

fn a_restart_loses_nothing(lab: &Lab, ours: &Guest, stock: &Guest) -> Result<()> {
    let (node, ping) = (lab.node(OURS), ours.stream_ping(stock.ip())?);
    node.role(Role::Ovs).crash_and_start()?;
    eventually("the node is in step with the server", || node.isospin(&["verify"]).map(|_| true))?;
    ping.wait_flowing()?;
    ping.stop().lossless()?;

    // With the disk copy gone, only `refresh_tunnels` can bring the forwarding entries back.
    node.role(Role::Ovs).kill()?;
    std::fs::remove_file(node.path("lib/isospin/ovs-cache.json"))?;
    node.vswitchd().crash_and_start()?;
    node.role(Role::Ovs).start()?;
    ours.ping(stock.ip())
}

/// Its peer is on our node, because a stock agent does not make up for the pushes that it misses meanwhile.
fn a_port_created_as_the_broker_returns_goes_active(lab: &Lab, network: &Resource, ours: &Guest) -> Result<()> {
    lab.broker().crash_and_start()?;
    lab.wait_broker()?;
    lab.boot(OURS, network)?.ping(ours.ip())
}
