//! Subnets, pools, and the addresses of ports.

use std::net::IpAddr;

use isospin_lab::{Result, Value, json};

use crate::{body, delete, member_of, put, refused, server};

#[test]
fn contradictory_subnets_are_refused() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let network = api.create("networks", json!({}))?;
    let first = api.subnet(&network, "10.0.0.7/24", json!({}))?;
    assert_eq!((first.text("cidr"), first.text("gateway_ip")), ("10.0.0.0/24", "10.0.0.1"));
    assert_eq!(first["allocation_pools"], json!([{"start": "10.0.0.2", "end": "10.0.0.254"}]));

    let pool = |start: u8, end: u8| json!({"start": format!("10.1.0.{start}"), "end": format!("10.1.0.{end}")});
    for (fields, status, cause) in [
        (json!({"cidr": "10.0.0.128/25"}), 400, "overlaps with another subnet"),
        (json!({"cidr": "10.1.0.0"}), 400, "not a valid IP subnet"),
        (json!({"cidr": "10.1.0.0/31"}), 400, "incompatible with DHCP"),
        (json!({"cidr": "224.0.0.0/24"}), 400, "Multicast"),
        (json!({"cidr": "::ffff:10.1.0.0/120", "ip_version": 6}), 400, "IPv4-mapped"),
        (json!({"cidr": null}), 400, "subnetpool must be specified"),
        (json!({"ip_version": 6}), 400, "does not match the ip_version"),
        (json!({"gateway_ip": "10.1.0.255"}), 400, "Gateway is not valid"),
        (json!({"allocation_pools": [pool(9, 5)]}), 400, "InvalidAllocationPool"),
        (json!({"allocation_pools": [pool(9, 255)]}), 400, "OutOfBounds"),
        (json!({"allocation_pools": [pool(5, 9), pool(9, 12)]}), 409, "Overlapping"),
        (json!({"allocation_pools": [pool(1, 9)]}), 409, "GatewayConflict"),
        (json!({"dns_nameservers": ["::1"]}), 400, "dns_nameserver"),
        (json!({"host_routes": [{"destination": "10.2.0.0/24"}]}), 400, "nexthop"),
        (json!({"ipv6_ra_mode": "slaac"}), 400, "ip_version is 4"),
        (json!({"cidr": "fd00::/80", "ip_version": 6, "ipv6_address_mode": "slaac"}), 400, "/64"),
    ] {
        let base = json!({"network_id": network.id(), "ip_version": 4, "cidr": "10.1.0.0/24"});
        refused(api, "POST subnets", body("subnet", base, fields), status, cause);
    }
    assert_eq!(api.show(&network)?["subnets"], json!([first.id()]));

    let port = api.port(&network)?;
    refused(api, &delete(&first), Value::Null, 409, "SubnetInUse");
    refused(api, &delete(&network), Value::Null, 409, port.id());
    api.update(&port, json!({"device_owner": "network:dhcp"}))?;
    api.delete(&network)?;
    assert!(api.list("ports")?.is_empty() && api.list("subnets")?.is_empty());
    Ok(())
}

#[test]
fn ports_get_and_keep_their_addresses() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let network = api.create("networks", json!({}))?;
    let small = api.subnet(&network, "10.0.0.0/30", json!({}))?;
    let large = api.subnet(&network, "10.0.1.0/24", json!({}))?;
    let first = api.port_with(&network, json!({"mac_address": "FA-16-3E-00-00-01"}))?;
    assert_eq!(first["fixed_ips"], json!([{"subnet_id": small.id(), "ip_address": "10.0.0.2"}]));
    let second = api.port(&network)?;
    assert_eq!(second["fixed_ips"][0]["subnet_id"], large.id());

    for (fields, status, cause) in [
        (json!({"fixed_ips": [{"subnet_id": small.id()}]}), 409, "IpAddressGenerationFailure"),
        (json!({"fixed_ips": [{"ip_address": "10.0.0.2"}]}), 409, "IpAddressAlreadyAllocated"),
        (json!({"fixed_ips": [{"ip_address": "10.0.1.255"}]}), 400, "InvalidIpForNetwork"),
        (json!({"fixed_ips": [{"ip_address": "10.0.1.1", "subnet_id": small.id()}]}), 400, "InvalidIpForSubnet"),
        (json!({"fixed_ips": [{"ip_address": "10.0.1.1"}, {"ip_address": "10.0.1.1"}]}), 400, "Duplicate"),
        (json!({"mac_address": "fa:16:3e:00:00:01"}), 409, "MacAddressInUse"),
        (json!({"mac_address": "01:00:5e:00:00:01"}), 400, "unicast"),
    ] {
        refused(api, "POST ports", body("port", json!({"network_id": network.id()}), fields), status, cause);
    }

    let grown = api.update(&second, json!({"fixed_ips": [{"subnet_id": large.id()}, {"subnet_id": large.id()}]}))?;
    assert!(grown.ips().len() == 2 && grown.ip() == second.ip() && grown.ips()[1] != second.ip());
    let found = |term: &str| api.list(&format!("ports?fixed_ips={term}"));
    assert_eq!(found("ip_address%3D10.0.0.2")?, std::slice::from_ref(&first));
    assert_eq!(found("ip_address_substr%3D0.0.1.")?, std::slice::from_ref(&grown));
    assert_eq!(found(&format!("subnet_id%3D{}", large.id()))?, [grown]);

    let slaac = api.subnet(&network, "2001:db8::/64", json!({"ipv6_address_mode": "slaac"}))?;
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    assert_eq!(api.show(&first)?.ips(), [first.ip(), address("2001:db8::f816:3eff:fe00:1")]);
    let renamed = api.update(&first, json!({"mac_address": "fa:16:3e:00:00:02"}))?;
    assert_eq!(renamed.ips(), [first.ip(), address("2001:db8::f816:3eff:fe00:2")]);
    refused(api, &put(&first), json!({"port": {"fixed_ips": [{"ip_address": "2001:db8::5"}]}}), 400, "AutoAddress");

    let usage = &api.get(&format!("network-ip-availabilities/{}", network.id()))?["network_ip_availability"];
    assert_eq!(usage["used_ips"], 5);
    assert_eq!(api.get("network-ip-availabilities?ip_version=4")?["network_ip_availabilities"][0]["total_ips"], 254);

    api.delete(&slaac)?;
    assert_eq!(api.show(&first)?.ips(), [first.ip()]);
    api.subnet(&network, "2001:db8:1::/64", json!({"ipv6_address_mode": "dhcpv6-stateful"}))?;
    api.delete(&first)?;
    let third = api.port(&network)?.ips();
    assert!(third[0] == first.ip() && third[1].is_ipv6());
    Ok(())
}

#[test]
fn subnets_come_from_pools_in_scopes() -> Result<()> {
    let lab = server().up()?;
    let api = &member_of(&lab, "p");
    let scope = api.create("address-scopes", json!({"ip_version": 4}))?;
    let fields = |prefixes: Value| json!({"name": "p", "prefixes": prefixes, "min_prefixlen": 25, "address_scope_id": scope.id()});
    let pool = api.create("subnetpools", fields(json!(["10.0.0.0/25", "10.0.0.128/25"])))?;
    assert_eq!(pool["prefixes"], json!(["10.0.0.0/24"]));
    refused(api, "POST subnetpools", json!({"subnetpool": fields(json!(["10.0.0.0/8"]))}), 409, "PrefixConflict");

    let network = api.create("networks", json!({}))?;
    let base = json!({"network_id": network.id(), "ip_version": 4, "subnetpool_id": pool.id()});
    let take = |fields: Value| {
        api.post("subnets", body("subnet", base.clone(), fields)).map(|it| it["subnet"]["cidr"].clone())
    };
    assert_eq!(take(json!({"cidr": "10.0.0.64/26"}))?, "10.0.0.64/26");
    assert_eq!(take(json!({"prefixlen": 26}))?, "10.0.0.0/26");
    assert_eq!(take(json!({}))?, "10.0.0.128/25");
    assert_eq!(api.show(&network)?["ipv4_address_scope"], scope.id());
    for (fields, status, cause) in [
        (json!({}), 409, "SubnetAllocationError"),
        (json!({"prefixlen": 24}), 400, "MinPrefix"),
        (json!({"subnetpool_id": null, "cidr": "10.9.0.0/24"}), 400, "Affinity"),
    ] {
        refused(api, "POST subnets", body("subnet", base.clone(), fields), status, cause);
    }
    refused(api, &format!("{}/remove_prefixes", put(&pool)), json!({"prefixes": ["10.0.0.0/30"]}), 400, "in use");
    api.put(&format!("{}/add_prefixes", pool.path()), json!({"prefixes": ["10.0.1.0/24"]}))?;
    api.update(&pool, json!({"default_quota": 300}))?;
    refused(api, "POST subnets", json!({"subnet": base}), 409, "QuotaExceeded");
    refused(api, &delete(&pool), Value::Null, 400, "existing allocations");
    refused(api, &delete(&scope), Value::Null, 409, "AddressScopeInUse");
    Ok(())
}

#[test]
fn f26_user_text_cannot_become_dnsmasq_configuration() -> Result<()> {
    let lab = server().up()?;
    let api = lab.api();
    let network = api.network("10.0.0.0/24")?;
    let option = |name: &str, value: &str| json!({"extra_dhcp_opts": [{"opt_name": name, "opt_value": value}]});
    let port = api.port_with(&network, option("tag:!ipxe,bootfile-name", "undionly.kpxe"))?;
    for text in ["a\nb", "a\r", "a\0b", "a\u{85}b"] {
        refused(api, &put(&port), json!({"port": option("router", text)}), 400, "line break");
        refused(api, &put(&port), json!({"port": option(text, "x")}), 400, "line break");
    }
    for text in ["a\nb.", "a.\n", "a,b.", "a b.", "-a.", "a..b."] {
        refused(api, &put(&port), json!({"port": {"dns_name": text}}), 400, "dns_name");
        refused(api, &put(&network), json!({"network": {"dns_domain": text}}), 400, "dns_domain");
    }
    let servers = json!({"subnet": {"dns_nameservers": ["1".repeat(60)]}});
    refused(api, &format!("PUT subnets/{}", network["subnets"][0].as_str().unwrap()), servers, 400, "not a valid IP");
    assert_eq!((api.show(&port)?, api.show(&network)?), (port.clone(), network));

    refused(api, &put(&port), json!({"port": {"dns_name": "web.example.com."}}), 400, "example.org");
    assert_eq!(api.update(&port, json!({"dns_name": "Web"}))?["dns_assignment"][0]["fqdn"], "web.example.org.");
    let removal = json!({"extra_dhcp_opts": [{"opt_name": "tag:!ipxe,bootfile-name", "opt_value": null}]});
    assert_eq!(api.update(&port, removal)?["extra_dhcp_opts"], json!([]));
    Ok(())
}
