use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    port::{Claim, Metadata},
    *,
};
use crate::{
    msgs::{
        dhcp,
        network_info::{NetworkInfo, Port},
    },
    settings::Settings,
};

const NETWORK: &str = "6826ede3-1a53-4209-b013-f7f4c8e84be2";

/// The id that is all one digit.
pub(crate) fn id(digit: u8) -> String {
    uuid::Uuid::from_bytes([digit * 0x11; 16]).to_string()
}

/// A port with addresses given as (subnet, address).
pub(crate) fn port(digit: u8, owner: &str, addresses: &[(u8, &str)]) -> Value {
    let fixed_ips: Vec<_> =
        addresses.iter().map(|(subnet, ip)| json!({"subnet_id": id(*subnet), "ip_address": ip})).collect();
    let device_id = if owner == Port::DHCP_OWNER { dhcp::device_id(NETWORK.parse().unwrap(), "node1") } else { id(15) };
    json!({
        "id": id(digit), "network_id": NETWORK, "mac_address": format!("fa:16:3e:00:00:0{digit}"),
        "device_owner": owner, "device_id": device_id, "fixed_ips": fixed_ips, "revision_number": 1,
    })
}

/// Two IPv4 subnets, one behind a router; stateful and stateless IPv6; and a subnet without DHCP.
pub(crate) fn dual_stack() -> Value {
    let subnet =
        |digit, cidr, gateway| json!({"id": id(digit), "cidr": cidr, "gateway_ip": gateway, "enable_dhcp": true});
    let mut network = json!({
        "id": NETWORK, "project_id": "demo", "admin_state_up": true, "mtu": 1450,
        "subnets": [
            subnet(10, "10.0.0.0/24", Some("10.0.0.1")),
            subnet(11, "10.0.1.0/24", None),
            subnet(12, "2001:db8:1::/64", Some("2001:db8:1::1")),
            subnet(13, "2001:db8:2::/64", None),
            subnet(14, "10.0.2.0/24", None),
        ],
        "ports": [
            port(1, "network:dhcp", &[(10, "10.0.0.2"), (11, "10.0.1.2"), (12, "2001:db8:1::2"), (13, "2001:db8:2::2")]),
            port(2, "network:router_interface", &[(10, "10.0.0.1")]),
            port(3, "compute:nova", &[(10, "10.0.0.3"), (12, "2001:db8:1::3"), (12, "2001:db8:1::33"), (13, "2001:db8:2::3")]),
            port(4, "", &[(11, "10.0.1.4"), (14, "10.0.2.4")]),
        ],
    });
    let subnets = &mut network["subnets"];
    subnets[0]["host_routes"] = json!([{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}]);
    subnets[0]["dns_nameservers"] = json!(["192.0.2.53", "192.0.2.54"]);
    subnets[1]["dns_nameservers"] = json!(["0.0.0.0"]);
    subnets[2]["ipv6_address_mode"] = json!("dhcpv6-stateful");
    subnets[2]["dns_nameservers"] = json!(["2001:db8::53"]);
    subnets[3]["ipv6_address_mode"] = json!("dhcpv6-stateless");
    subnets[4]["enable_dhcp"] = json!(false);
    let ports = &mut network["ports"];
    ports[2]["dns_assignment"] = json!([{"ip_address": "10.0.0.3", "hostname": "web", "fqdn": "web.example.org."}]);
    ports[2]["extra_dhcp_opts"] = json!([
        {"opt_name": "tag:!ipxe,bootfile-name", "opt_value": "undionly.kpxe", "ip_version": 4},
        {"opt_name": "tag:ipxe,67", "opt_value": "http://10.0.0.9/boot.ipxe", "ip_version": 4},
        {"opt_name": "ntp-server", "opt_value": "[2001:db8::123]", "ip_version": 6},
    ]);
    ports[3]["extra_dhcp_opts"] = json!([{"opt_name": "client-id", "opt_value": "ff:00:04", "ip_version": 4}]);
    network
}

fn read(network: &Value) -> NetworkInfo {
    serde_json::from_value(network.clone()).unwrap()
}

fn plan(network: &Value, ini: &str) -> Config {
    let network = read(network);
    config(&network, &segments::serving(&network, "node1"), Path::new("/state"), &Settings::for_tests(ini))
}

/// For each segment in turn.
fn claims(network: &Value, host: &str) -> Vec<Claim> {
    let network = read(network);
    segments::local(&network, host).iter().flat_map(|segment| port::claims(&network, segment, host)).collect()
}

fn assert_golden(name: &str, ini: &str) {
    let (config, network) = (plan(&dual_stack(), ini), read(&dual_stack()));
    assert_eq!(config.refused, [""; 0]);
    assert_eq!(config.bindings, leases::read_bindings(&config.files[file::HOSTS]));
    let layout = port::layout(&network, &segments::serving(&network, "node1"), &Settings::for_tests(ini));
    let files: String = config.files.iter().map(|(name, contents)| format!("\n# {name}\n{contents}")).collect();
    let text = format!("# namespace\n{layout}\n# arguments\n{}\n{files}", config.args.join("\n"));
    expectorate::assert_contents(format!("src/plan/dnsmasq/golden/{name}.txt"), &text);
}

#[test]
fn default_settings() {
    assert_golden("defaults", "");
}

#[test]
fn every_setting() {
    assert_golden(
        "every_setting",
        "[DEFAULT]\novs_use_veth = true\ndns_domain = example.org\ndhcp_lease_duration = -1\ndhcp_renewal_time = 60\n\
         dhcp_rebinding_time = 90\ndhcp_broadcast_reply = true\ndnsmasq_dns_servers = 192.0.2.1\n\
         dnsmasq_config_file = /dev/zero\ndnsmasq_base_log_dir = /logs\ndnsmasq_lease_max = 1000\n\
         dnsmasq_enable_addr6_list = true\nenable_isolated_metadata = true\ndnsmasq_txt_record = a.example,b",
    );
}

#[test]
fn a_port_change_leaves_the_arguments_alone() {
    let mut network = dual_stack();
    network["ports"].as_array_mut().unwrap().push(port(5, "compute:nova", &[(10, "10.0.0.5")]));
    let (before, after) = (plan(&dual_stack(), ""), plan(&network, ""));
    assert_eq!(before.args, after.args);
    assert_ne!(before.files, after.files);
}

#[test]
fn the_device_id_is_stock_neutrons() {
    let device_id = dhcp::device_id(NETWORK.parse().unwrap(), "node1.example.org");
    assert_eq!(device_id, format!("dhcp8461c769-9756-5dd2-a662-868702182d0e-{NETWORK}"));
}

#[test]
fn the_own_port_comes_first_then_a_reserved_one_then_a_new_one() {
    let mut network = dual_stack();
    assert_eq!(claims(&network, "node1"), []);

    network["subnets"][4]["enable_dhcp"] = json!(true);
    let [Claim::Update(_, body)] = &claims(&network, "node1")[..] else { panic!("no single update") };
    assert_eq!(body["fixed_ips"][0], json!({"subnet_id": id(10), "ip_address": "10.0.0.2"}));
    assert_eq!(body["fixed_ips"][4], json!({"subnet_id": id(14)}));

    assert!(matches!(claims(&network, "node2")[..], [Claim::Create(_)]));
    network["ports"][0]["device_id"] = json!("reserved_dhcp_port");
    assert!(matches!(claims(&network, "node2")[..], [Claim::Update(..), Claim::Create(_)]));
}

/// Subnets 10 and 11 on segments 6 and 7, which this host reaches, and subnet 12 on one that it does not.
fn routed(numbers: [Option<u32>; 2], ports: &[Value]) -> Value {
    let subnet = |digit: u8| {
        let (cidr, gateway) = (format!("10.0.{digit}.0/24"), format!("10.0.{digit}.1"));
        json!({"id": id(digit), "cidr": cidr, "gateway_ip": gateway, "enable_dhcp": true, "segment_id": id(digit - 4)})
    };
    json!({
        "id": NETWORK, "subnets": [subnet(10), subnet(11)], "non_local_subnets": [subnet(12)], "ports": ports,
        "segments": [{"id": id(6), "segmentation_id": numbers[0]}, {"id": id(7), "segmentation_id": numbers[1]}],
    })
}

/// This host's port in a subnet of [`routed`].
fn segment_port(subnet: u8, suffix: &str) -> Value {
    let mut port = port(subnet - 9, Port::DHCP_OWNER, &[(subnet, &format!("10.0.{subnet}.2"))]);
    port["device_id"] = json!(dhcp::device_id(NETWORK.parse().unwrap(), "node1") + suffix);
    port
}

#[test]
fn one_dnsmasq_serves_two_segments() {
    let network = read(&routed([None, Some(200)], &[segment_port(10, ""), segment_port(11, "-200")]));
    let (own, settings) =
        (segments::serving(&network, "node1"), Settings::for_tests("[DEFAULT]\nforce_metadata = true"));
    let config = config(&network, &own, &Path::new("/dhcp").join(NETWORK), &settings);
    let mut text = format!("# namespace\n{}\n", port::layout(&network, &own, &settings));
    text += &format!("# arguments\n{}\n\n# opts\n{}", config.args.join("\n"), config.files[file::OPTIONS]);
    text.extend(config.segment_options.iter().map(|(path, options)| format!("\n# {}\n{options}", path.display())));
    expectorate::assert_contents("src/plan/dnsmasq/golden/routed.txt", &text);
}

#[test]
fn each_segments_port_has_a_device_id_of_its_own() {
    let suffixes = |numbers, ports: &[Value]| -> Vec<String> {
        let network = read(&routed(numbers, ports));
        let suffix = |segment: &segments::LocalSegment| segment.device_id.split_once(NETWORK).unwrap().1.to_owned();
        segments::local(&network, "node1").iter().map(suffix).collect()
    };
    let spare = format!("-segment-{}", id(7));
    assert_eq!(suffixes([None, Some(200)], &[]), ["", "-200"]);
    assert_eq!(suffixes([Some(100), Some(200)], &[segment_port(10, "")]), ["-100", "-200"]);
    assert_eq!(suffixes([Some(100), Some(100)], &[segment_port(10, "-100")]), ["-100", &spare]);
    assert_eq!(suffixes([None, None], &[segment_port(11, &spare)]), ["", &spare]);
}

#[test]
fn a_segment_takes_only_its_own_reserved_port_and_a_port_on_no_local_segment_is_surplus() {
    let mut reserved = segment_port(11, "");
    reserved["device_id"] = json!(dhcp::RESERVED);
    let network = routed([Some(100), Some(200)], &[reserved, segment_port(12, "-300")]);
    assert!(matches!(claims(&network, "node1")[..], [Claim::Create(_), Claim::Update(..), Claim::Create(_)]));
    assert_eq!(Vec::from_iter(segments::surplus(&read(&network), "node1").iter().map(|it| it.id.to_string())), [id(3)]);
}

#[test]
fn a_device_id_cannot_choose_a_directory() {
    let port = serde_json::from_value(segment_port(10, "-../../etc")).unwrap();
    assert_eq!(segments::directory(Path::new("/dhcp"), &port), Path::new("/dhcp/None").join(NETWORK));
}

#[test]
fn metadata_is_served_where_no_router_does() {
    let wanted =
        |network: &Value, ini: &str| port::metadata(&read(network), &Settings::for_tests(&format!("[DEFAULT]\n{ini}")));
    let mut network = dual_stack();
    assert_eq!(wanted(&network, ""), None);
    assert_eq!(wanted(&network, "enable_isolated_metadata = true"), Some(Metadata::Network));

    network["subnets"].as_array_mut().unwrap().truncate(1);
    assert_eq!(wanted(&network, "enable_isolated_metadata = true"), None);
    assert_eq!(wanted(&network, "force_metadata = true"), Some(Metadata::Network));

    network["subnets"][0]["cidr"] = json!("169.254.169.0/24");
    let through_router = wanted(&network, "enable_isolated_metadata = true\nenable_metadata_network = true");
    assert_eq!(through_router, Some(Metadata::Router(id(15).parse().unwrap())));
}

#[test]
fn f26_a_client_id_cannot_capture_another_guest() {
    let mut network = dual_stack();
    network["ports"][3]["extra_dhcp_opts"][0]["opt_value"] = json!("1:FA:16:3e:0:00:03");
    let config = plan(&network, "");
    assert!(!config.files[file::HOSTS].contains("id:"));
    assert_eq!(config.refused.len(), 1);
}

proptest! {
    #[test]
    fn f26_users_text_adds_no_line_or_field(
        [name, value, client_id, host, fqdn, server] in proptest::array::uniform6("(tag:|[a-c1.,:# \"\\\\\n\r\t\0]){0,8}|1{60}|a{1100}")
    ) {
        let mut network = dual_stack();
        network["subnets"][1]["dns_nameservers"] = json!(["0.0.0.0", server]);
        let mut guest = port(5, "compute:nova", &[(10, "10.0.0.5")]);
        guest["dns_assignment"] = json!([{"ip_address": "10.0.0.5", "hostname": host, "fqdn": fqdn}]);
        guest["extra_dhcp_opts"] =
            json!([{"opt_name": name, "opt_value": value}, {"opt_name": "client-id", "opt_value": client_id}]);
        network["ports"].as_array_mut().unwrap().push(guest);

        let (plain, hostile) = (plan(&dual_stack(), "").files, plan(&network, "").files);
        let added = |name| hostile[name].strip_prefix(&plain[name]).expect("the other guests' lines are unchanged");
        for name in [file::HOSTS, file::NAMES, file::OPTIONS] {
            let line = added(name).strip_suffix('\n').unwrap_or_default();
            prop_assert!(!line.contains(char::is_control) || (name == file::NAMES && !line.contains(['\n', '\r', '\0'])));
            prop_assert!(line.len() < 1000);
        }
        let fields = added(file::HOSTS).split(',').filter(|field| !field.starts_with("id:") && !field.starts_with("set:"));
        prop_assert_eq!(fields.count(), 3);
        prop_assert_eq!(added(file::NAMES).split_whitespace().count(), 3);
        let own_tag = format!("tag:port-{},", id(5));
        prop_assert!(added(file::OPTIONS).is_empty() || added(file::OPTIONS).starts_with(&own_tag));
    }
}
