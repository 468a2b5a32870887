use serde_json::{Value, json};

use super::{
    connections::Connection,
    distributed::FipAllocation,
    nat::Nat,
    neighbours::{Listings, Neighbours},
    *,
};
use crate::{msgs::router_info::RouterInfo, plan::dnsmasq::tests::id, settings::Settings};

fn port(digit: u8, addresses: &[(&str, &str)]) -> Value {
    let fixed_ips: Vec<_> = addresses.iter().map(|(ip, _)| json!({"subnet_id": id(digit), "ip_address": ip})).collect();
    let subnets: Vec<_> = addresses.iter().map(|(_, cidr)| json!({"cidr": cidr})).collect();
    json!({
        "id": id(digit), "network_id": id(digit), "mac_address": format!("fa:16:3e:00:00:0{digit}"), "mtu": 1450,
        "fixed_ips": fixed_ips, "subnets": subnets, "address_scopes": {"4": null, "6": null},
    })
}

fn router() -> Value {
    let mut router = json!({
        "id": id(15),
        "gw_port": port(1, &[("192.0.2.10", "192.0.2.0/24")]),
        "_interfaces": [
            port(2, &[("10.0.0.1", "10.0.0.0/24")]),
            port(3, &[("2001:db8:1::1", "2001:db8:1::/64"), ("2001:db8:2::1", "2001:db8:2::/64")]),
        ],
        "_floatingips": [{"id": id(4), "floating_ip_address": "192.0.2.20", "fixed_ip_address": "10.0.0.5"}],
        "_pf_floatingips": [{"id": id(5), "floating_ip_address": "192.0.2.30", "status": "ACTIVE"}],
        "routes": [
            {"destination": "10.9.0.0/16", "nexthop": "10.0.0.8"},
            {"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"},
            {"destination": "10.8.0.0/16", "nexthop": "10.7.0.1"},
        ],
    });
    router["gw_port"]["subnets"][0]["gateway_ip"] = json!("192.0.2.1");
    router["gw_port"]["extra_subnets"] = json!([{"cidr": "198.51.100.0/24"}]);
    let subnets = &mut router["_interfaces"][1]["subnets"];
    subnets[0]["ipv6_ra_mode"] = json!("slaac");
    subnets[0]["dns_nameservers"] = json!(["2001:db8::53"]);
    subnets[1]["ipv6_ra_mode"] = json!("dhcpv6-stateful");
    router
}

fn planned(router: &Value) -> Router {
    planned_with(router, "")
}

fn planned_with(router: &Value, options: &str) -> Router {
    let forwarding = |protocol, outside, inside| {
        json!({
            "id": id(6), "floating_ip_address": "192.0.2.30", "internal_ip_address": "10.0.0.6",
            "protocol": protocol, "external_port_range": outside, "internal_port_range": inside,
        })
    };
    let forwardings = json!([
        forwarding("tcp", "2222:2222", "22:22"),
        forwarding("udp", "5000:5002", "6000:6002"),
        forwarding("tcp", "8000:8010", "8000:8010"),
        forwarding("tcp; flush ruleset", "1", "1"),
    ]);
    let mut router: RouterInfo = serde_json::from_value(router.clone()).unwrap();
    router.forwardings = serde_json::from_value(forwardings).unwrap();
    let mut neighbours = Neighbours::new();
    for own in router.interfaces.iter().flat_map(|port| &port.fixed_ips) {
        let mut listings = Listings::default();
        listings.add("10.0.0.5".parse().unwrap(), "fa:16:3e:00:00:55".parse().unwrap());
        neighbours.insert(own.subnet_id, listings.into());
    }
    let allocation =
        FipAllocation { veth: Some([169, 254, 64, 6].into()), priorities: [([192, 0, 2, 20].into(), 32770)].into() };
    plan(&router, &allocation, &neighbours, &settings(options))
}

fn settings(options: &str) -> Settings {
    Settings::for_tests(&format!("[DEFAULT]\nhost = here\n{options}"))
}

fn distributed() -> Value {
    let mut router = router();
    let mut agent_gateway = port(7, &[("192.0.2.11", "192.0.2.0/24")]);
    agent_gateway["network_id"] = json!(id(1));
    agent_gateway["subnets"][0]["gateway_ip"] = json!("192.0.2.1");
    let mut snat = [port(8, &[("10.0.0.2", "10.0.0.0/24")]), port(9, &[("2001:db8:1::2", "2001:db8:1::/64")])];
    (snat[0]["network_id"], snat[1]["network_id"]) = (json!(id(2)), json!(id(3)));
    let floating = |digit, host: &str| {
        json!({
            "id": id(digit), "floating_ip_address": format!("192.0.2.{}", digit + 16),
            "fixed_ip_address": format!("10.0.0.{}", digit + 1), "host": host, "dvr_snat_bound": host.is_empty(),
        })
    };
    router["distributed"] = json!(true);
    router["gw_port_host"] = json!("here");
    router["_floatingip_agent_interfaces"] = json!([agent_gateway]);
    router["_snat_router_interfaces"] = json!(snat);
    router["_floatingips"] = json!([floating(4, "here"), floating(6, "there"), floating(7, "")]);
    router["routes"][2]["nexthop"] = json!("192.0.2.2");
    router
}

fn highly_available(mut router: Value) -> Value {
    (router["ha"], router["ha_vr_id"]) = (json!(true), json!(42));
    router["_ha_interface"] = port(0, &[("169.254.192.5", "169.254.192.0/18")]);
    router
}

#[test]
fn a_distributed_router_on_its_network_node() {
    let Router { main, snat, fip_attachment, floating_ips, refused, .. } =
        planned_with(&distributed(), "agent_mode = dvr_snat");
    let fip_attachment = fip_attachment.unwrap();
    let fip = distributed::FipLayout {
        port: fip_attachment.port.clone(),
        attachments: [(fip_attachment.veth.router, fip_attachment)].into(),
    };
    let namespaces = [("qrouter", main), ("snat", snat.unwrap()), ("fip", fip.plan([], &settings("")))];
    let text = namespaces
        .map(|(name, Contents { layout, rules, .. })| format!("# {name}\n{layout}\n{}\n", rules.script()))
        .concat();
    expectorate::assert_contents("src/plan/router/golden/distributed.txt", &text);
    assert_eq!((floating_ips.len(), refused.len()), (3, 1), "{refused:?}");
}

#[test]
fn each_mode_has_its_own_parts_of_a_distributed_router() {
    let parts = |router: &Value, mode| {
        let planned = planned_with(router, &format!("agent_mode = {mode}"));
        (
            planned.fip_attachment.is_some(),
            planned.snat.map(|snat| snat.layout.vrrp.is_some()),
            planned.floating_ips.len(),
        )
    };
    let mut elsewhere = distributed();
    elsewhere["gw_port_host"] = json!("there");
    assert_eq!(parts(&distributed(), "dvr"), (true, None, 1));
    assert_eq!(parts(&distributed(), "dvr_no_external"), (false, None, 0));
    assert_eq!(parts(&elsewhere, "dvr_snat"), (true, None, 1));
    assert_eq!(parts(&highly_available(elsewhere), "dvr_snat"), (true, Some(true), 3));
    assert_eq!(parts(&highly_available(distributed()), "dvr"), (true, None, 1));
}

#[test]
fn a_subnet_in_the_gateways_scope_leaves_from_its_own_host() {
    let mut router = distributed();
    router["gw_port"]["address_scopes"]["4"] = json!(id(9));
    router["_interfaces"][0]["address_scopes"]["4"] = json!(id(9));
    let layout = |mode| planned_with(&router, &format!("agent_mode = {mode}")).main.layout.to_string();
    let ways = |layout: String| ["80000: from 10.0.0.0/24 lookup 16", "via 10.0.0.2"].map(|way| layout.contains(way));
    assert_eq!((ways(layout("dvr")), ways(layout("dvr_no_external"))), ([true, false], [false, true]));
}

#[test]
fn keepalived_gets_every_address_and_route() {
    let options = "ha_vrrp_auth_password = s3cret\nha_vrrp_health_check_interval = 5";
    let layout = planned_with(&highly_available(router()), options).main.layout;
    let files = vrrp::keepalived_files(&layout, &settings(options), "/ha".as_ref());
    let text: String = files.iter().map(|(path, text)| format!("# {}\n{text}\n", path.display())).collect();
    expectorate::assert_contents("src/plan/router/golden/keepalived.txt", &text);
}

#[test]
fn conntrackd_and_a_short_interval() {
    let options = "ha_conntrackd_enabled = true\nha_vrrp_advert_int = 0.07\nha_confs_path = /ha";
    let Contents { layout, rules, .. } = planned_with(&highly_available(router()), options).main;
    let mut files = vrrp::keepalived_files(&layout, &settings(options), "/ha".as_ref());
    let configuration = conntrackd::configuration(&layout, &settings(options), "/ha".as_ref());
    files.push((conntrackd::CONFIGURATION.into(), configuration.unwrap()));
    let script = rules.script();
    let chains = script.split_inclusive("}\n").filter(|chain| chain.contains("chain conntrackd"));
    files.push(("nftables".into(), chains.collect()));
    let text: String = files.iter().map(|(path, text)| format!("# {}\n{text}\n", path.display())).collect();
    expectorate::assert_contents("src/plan/router/golden/conntrackd.txt", &text);
}

#[test]
fn each_ndp_proxy_is_answered_for_in_one_place() {
    let settings = settings("agent_mode = dvr_snat\n[agent]\nextensions = ndp_proxy");
    let mut router = highly_available(distributed());
    for (pointer, address) in [("/gw_port", "2001:db8::a"), ("/_floatingip_agent_interfaces/0", "2001:db8::b")] {
        let outside = router.pointer_mut(pointer).unwrap();
        outside["fixed_ips"] = json!([{"subnet_id": id(1), "ip_address": address}]);
        outside["subnets"] = json!([{"cidr": "2001:db8::/64", "gateway_ip": "2001:db8::1"}]);
    }
    let mut router: RouterInfo = serde_json::from_value(router).unwrap();
    // The last has no port.
    let guests = [("1::5", "here"), ("1::6", "there"), ("1::7", "inland"), ("9::8", "here"), ("1::9", "")];
    let (mut listed, mut ports) = (Vec::new(), Vec::new());
    for (digit, (address, host)) in (1..).zip(guests) {
        let address = format!("2001:db8:{address}");
        listed.push(serde_json::from_value(json!({"port_id": id(digit), "ip_address": address})).unwrap());
        let port = json!({
            "id": id(digit), "revision": 1, "network_id": id(3), "mac": "fa:16:3e:00:00:55", "status": "ACTIVE",
            "fixed_ips": [address], "security_groups": [], "bindings": [{"host": host}],
        });
        ports.push(serde_json::from_value(port).unwrap());
    }
    let exits = ["here", "there"].map(str::to_owned).into();
    ndp_proxy::place(&mut router, listed, &ports[..4], &exits, true, &settings);

    let allocation = FipAllocation { veth: Some([169, 254, 64, 6].into()), ..FipAllocation::default() };
    let Router { main, snat, fip_attachment, .. } = plan(&router, &allocation, &Neighbours::new(), &settings);
    let (snat, fip_attachment) = (snat.unwrap(), fip_attachment.unwrap());
    let fip =
        distributed::FipLayout { port: fip_attachment.port.clone(), attachments: [(router.id, fip_attachment)].into() };
    let (fip, script) = (fip.plan([], &settings).layout, snat.rules.script());
    let chains = script.split_inclusive("\n  }\n").filter(|chain| chain.contains("chain ndp_proxy"));
    let (chains, left_out) = (String::from_iter(chains), router.left_out.join("\n"));
    let text = format!("# qrouter\n{}\n# fip\n{fip}\n# snat\n{}\n{chains}\n{left_out}\n", main.layout, snat.layout);
    expectorate::assert_contents("src/plan/router/golden/ndp_proxy.txt", &text);
}

#[test]
fn the_token_avoids_the_ha_network() {
    let mut router = highly_available(router());
    router["_ha_interface"] = port(0, &[("169.254.0.5", "169.254.0.0/18")]);
    assert_eq!(planned(&router).main.layout.vrrp.unwrap().token.to_string(), "169.254.128.42/24");
}

fn assert_golden(name: &str, router: &Value) {
    let Router { main: Contents { layout, rules, .. }, radvd, refused, .. } = planned(router);
    let (rules, radvd, refused) = (rules.script(), radvd.unwrap_or_default(), refused.join("\n"));
    let text = format!("# namespace\n{layout}\n# nftables\n{rules}\n# radvd\n{radvd}\n# refused\n{refused}\n");
    expectorate::assert_contents(format!("src/plan/router/golden/{name}.txt"), &text);
}

#[test]
fn a_router_with_everything() {
    assert_golden("everything", &router());
}

#[test]
fn address_scopes() {
    let mut router = router();
    router["gw_port"]["address_scopes"]["4"] = json!(id(9));
    router["_interfaces"][0]["address_scopes"]["4"] = json!(id(9));
    router["_interfaces"][1] = port(3, &[("10.0.1.1", "10.0.1.0/24")]);
    assert_golden("scopes", &router);
}

#[test]
fn without_a_gateway_nothing_is_translated() {
    let mut router = router();
    router["gw_port"] = Value::Null;
    let planned = planned(&router);
    let rules = planned.main.rules.script();
    assert!(!rules.contains("nat ip to") && planned.floating_ips.is_empty(), "{rules}");
}

/// From the ends as they arrived and as they left.
fn connection(protocol: u8, text: &str) -> Connection {
    let ends: Vec<_> = text.split(' ').map(|end| end.parse().unwrap()).collect();
    let from_inside = text.starts_with("10.");
    Connection { protocol, arrived: (ends[0], ends[1]), left: (ends[2], ends[3]), from_inside, is_expected: false }
}

#[test]
fn connections_that_lack_a_translation_are_forbidden() {
    let plain = |from: &str, to: &str| connection(17, &format!("{from}:9 {to}:80 {from}:9 {to}:80"));
    let shared = |protocol, from: &str| connection(protocol, &format!("{from}:9 8.0.0.1:80 192.0.2.10:7 8.0.0.1:80"));
    let connections = [
        ("plain", plain("10.0.0.6", "8.0.0.1")),
        ("plain with a floating IP", plain("10.0.0.5", "8.0.0.1")),
        ("called directly", plain("8.0.0.1", "10.0.0.6")),
        ("the router's own", plain("192.0.2.10", "192.0.2.1")),
        ("from a subnet that has left", plain("10.1.0.6", "10.0.0.6")),
        ("to a port that is forwarded", connection(6, "8.0.0.1:9 192.0.2.30:2222 8.0.0.1:9 192.0.2.30:2222")),
        ("to a subnet that has come", connection(17, "10.0.0.6:9 10.9.0.1:80 192.0.2.10:7 10.9.0.1:80")),
        ("shared", shared(17, "10.0.0.6")),
        ("UDP shared with a floating IP", shared(17, "10.0.0.5")),
        ("TCP shared with a floating IP", shared(6, "10.0.0.5")),
    ];
    let allowed = |nat: Nat| -> Vec<_> {
        connections.iter().filter(|(_, connection)| !nat.forbids(connection)).map(|(name, _)| *name).collect()
    };
    let with_snat = ["called directly", "the router's own", "shared", "TCP shared with a floating IP"];
    assert_eq!(allowed(planned(&router()).main.nat), with_snat);

    let (mut unshared, mut scoped) = (router(), router());
    unshared["enable_snat"] = json!(false);
    scoped["gw_port"]["address_scopes"]["4"] = json!(id(9));
    scoped["_interfaces"][0]["address_scopes"]["4"] = json!(id(9));
    for router in [unshared, scoped] {
        assert_eq!(allowed(planned(&router).main.nat), ["plain", "called directly", "the router's own"]);
    }
    let copy = planned_with(&distributed(), "agent_mode = dvr").main.nat;
    assert_eq!([0, 1].map(|number| copy.forbids(&connections[number].1)), [false, true]);
}

#[test]
fn what_a_helper_expected_lasts_as_long_as_its_translation() {
    let expected = [
        "8.0.0.1:20 192.0.2.10:7 8.0.0.1:20 10.0.0.6:9",
        "8.0.0.1:9 192.0.2.30:7 8.0.0.1:9 10.0.0.6:7",
        "10.0.0.6:20 8.0.0.1:9 192.0.2.30:20 8.0.0.1:9",
        "8.0.0.1:20 192.0.2.20:7 8.0.0.1:20 10.0.0.5:9",
    ];
    let forbidden = |router: &Value, is_expected| {
        let nat = planned(router).main.nat;
        expected.map(|text| nat.forbids(&Connection { is_expected, ..connection(6, text) }))
    };
    assert_eq!((forbidden(&router(), true), forbidden(&router(), false)), ([false; 4], [true; 4]));

    let mut changed = router();
    changed["enable_snat"] = json!(false);
    changed["_floatingips"][0]["fixed_ip_address"] = json!("10.0.0.7");
    assert_eq!(forbidden(&changed, true), [true, false, false, true]);
}

#[test]
fn a_change_writes_only_its_chains() {
    let mut unshared = router();
    unshared["enable_snat"] = json!(false);
    let script = planned(&unshared).main.rules.script_from(&planned(&router()).main.rules);
    assert!(script.contains("flush chain inet isospin postrouting"), "{script}");
    assert!(["ports_", "shift_", "delete"].iter().all(|word| !script.contains(word)), "{script}");
}

#[test]
fn f30_only_connections_that_lost_their_mapping_are_forbidden() {
    let connections = [
        ("in", "192.0.2.1:9 192.0.2.20:80 192.0.2.1:9 10.0.0.5:80"),
        ("out", "10.0.0.5:9 192.0.2.1:80 192.0.2.20:9 192.0.2.1:80"),
        ("hairpin", "10.0.0.6:9 192.0.2.20:80 192.0.2.10:7 10.0.0.5:80"),
        ("shared", "10.0.0.6:9 192.0.2.1:80 192.0.2.10:7 192.0.2.1:80"),
        ("forwarded", "192.0.2.1:9 192.0.2.30:2222 192.0.2.1:9 10.0.0.6:22"),
        ("routed", "10.0.0.5:9 10.9.0.1:80 10.0.0.5:9 10.9.0.1:80"),
        ("metadata", "10.0.0.5:9 169.254.169.254:80 10.0.0.5:9 10.0.0.1:9697"),
    ];
    let forbidden = |router: &Value| {
        let nat = planned(router).main.nat;
        connections
            .iter()
            .filter(|(_, text)| nat.forbids(&connection(6, text)))
            .map(|(name, _)| *name)
            .collect::<Vec<_>>()
    };
    assert_eq!(forbidden(&router()), [""; 0]);

    let mut moved = router();
    moved["_floatingips"][0]["fixed_ip_address"] = json!("10.0.0.7");
    assert_eq!(forbidden(&moved), ["in", "out", "hairpin"]);

    let mut unshared = router();
    unshared["enable_snat"] = json!(false);
    assert_eq!(forbidden(&unshared), ["shared"]);

    let mut cut_off = router();
    cut_off["gw_port"] = Value::Null;
    assert_eq!(forbidden(&cut_off), ["in", "out", "hairpin", "shared", "forwarded"]);
}
