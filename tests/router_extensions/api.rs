//! What the service plugins accept, refuse and clean up.

use isospin_lab::{Api, Lab, Resource, Result, Value, json, refused};

use crate::{ISOSPIN, proxies::Scope};

fn server(plugins: &str) -> Result<Lab> {
    Lab::api_only(ISOSPIN).set("DEFAULT", "service_plugins", plugins).up()
}

fn acting_as(lab: &Lab, role: &str) -> Api {
    lab.api().with_header("X-Project-Id", "red").with_header("X-Roles", role)
}

fn restart_with(lab: &Lab, plugins: &str) -> Result<()> {
    lab.node(1).set("DEFAULT", "service_plugins", plugins)?;
    lab.server().restart()?;
    lab.wait_api()
}

#[test]
fn conntrack_helpers_are_checked_counted_and_go_with_their_router() -> Result<()> {
    let lab = server("router,conntrack_helper")?;
    let api = &acting_as(&lab, "member");
    let (router, other) = (api.create("routers", json!({}))?, api.create("routers", json!({}))?);
    let path = format!("{}/conntrack_helpers", router.path());
    let fields =
        |helper: &str, protocol: &str, port: u32| json!({"helper": helper, "protocol": protocol, "port": port});
    let ftp = api.create(&path, fields("ftp", "tcp", 21))?;
    let shown = api.show(&router)?;
    assert_eq!(shown["conntrack_helpers"], json!([fields("ftp", "tcp", 21)]));
    assert!(shown["revision_number"].as_u64() > router["revision_number"].as_u64());

    let (post, sip) = (format!("POST {path}"), api.create(&path, fields("sip", "TCP", 5060))?);
    for (wrong, cause) in [
        (fields("ftp", "tcp", 21), "duplicate"),
        (fields("ftp", "udp", 21), "InvalidProtocolForHelper"),
        (fields("ftp; flush ruleset", "tcp", 21), "ConntrackHelperNotAllowed"),
        (fields("ftp", "icmp", 21), "protocol"),
        (fields("ftp", "tcp", 65536), "port"),
    ] {
        refused(api, &post, json!({"conntrack_helper": wrong}), 400, cause);
        refused(api, &format!("PUT {}", sip.path()), json!({"conntrack_helper": wrong}), 400, cause);
    }
    assert_eq!(api.list(&format!("{path}?port=21"))?, std::slice::from_ref(&ftp));
    let astray = format!("DELETE {}/conntrack_helpers/{}", other.path(), ftp.id());
    refused(api, &astray, Value::Null, 404, "ConntrackHelperNotFound");

    let (reader, one_more) = (acting_as(&lab, "reader"), json!({"conntrack_helper": fields("tftp", "udp", 69)}));
    assert_eq!(reader.show(&ftp)?, ftp);
    refused(&reader, &post, one_more.clone(), 403, "create_router_conntrack_helper");
    lab.api().put("quotas/red", json!({"quota": {"conntrack_helper": 2}}))?;
    refused(api, &format!("POST {}/conntrack_helpers", other.path()), one_more, 409, "['conntrack_helper']");

    restart_with(&lab, "router")?;
    assert!(api.show(&router)?.get("conntrack_helpers").is_none());
    api.delete(&router)
}

#[test]
fn ndp_proxies_are_checked_hold_their_way_out_and_go_with_their_address() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).set("DEFAULT", "service_plugins", "router,ndp_proxy");
    let lab = lab.set("DEFAULT", "enable_ndp_proxy_by_default", "true").up()?;
    let (api, external) = (lab.api(), json!({"router:external": true}));
    let (public, ipv4_only) =
        (api.network_with("198.18.2.0/24", external.clone())?, api.network_with("198.18.3.0/24", external)?);
    let Scope { network, subnet } = Scope::new(api, &public)?;
    let router = api.create("routers", json!({"external_gateway_info": {"network_id": ipv4_only.id()}}))?;
    assert_eq!(router["enable_ndp_proxy"], false);
    let (port, put) = (api.port(&network)?, format!("PUT {}", router.path()));
    let proxy = |port: &Resource, address: Value| json!({"ndp_proxy": {"router_id": router.id(), "port_id": port.id(), "ip_address": address}});
    refused(api, &put, json!({"router": {"enable_ndp_proxy": true}}), 409, "RouterGatewayNotValid");
    refused(api, "POST ndp_proxies", proxy(&port, Value::Null), 409, "RouterNDPProxyNotEnable");
    assert_eq!(
        api.update(&router, json!({"external_gateway_info": {"network_id": public.id()}}))?["enable_ndp_proxy"],
        true
    );
    refused(api, "POST ndp_proxies", proxy(&port, Value::Null), 409, "PortUnreachableRouter");

    let unscoped = api.network("2001:db8:9::/64")?;
    for id in [&subnet["id"], &unscoped["subnets"][0]] {
        api.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": id}))?;
    }
    refused(api, "POST ndp_proxies", proxy(&api.port(&unscoped)?, Value::Null), 409, "AddressScopeConflict");
    refused(api, "POST ndp_proxies", proxy(&api.port(&ipv4_only)?, Value::Null), 400, "no IPv6 address");
    let link_local = api.port(&api.network("fe80::/64")?)?;
    refused(api, "POST ndp_proxies", proxy(&link_local, Value::Null), 400, "that can be routed");
    refused(api, "POST ndp_proxies", proxy(&port, json!("2001:db8:6::1:1")), 400, "InvalidAddress");
    assert_eq!(api.post("ndp_proxies", proxy(&port, Value::Null))?["ndp_proxy"]["ip_address"], json!(port.ip()));
    refused(api, "POST ndp_proxies", proxy(&port, json!(port.ip())), 409, "already has");

    let without_ipv6 = json!({"network_id": public.id(), "external_fixed_ips": [{"subnet_id": public["subnets"][0]}]});
    refused(api, &put, json!({"router": {"external_gateway_info": without_ipv6}}), 409, "RouterIPv6GatewayInUse");
    refused(api, &put, json!({"router": {"external_gateway_info": {}}}), 409, "RouterGatewayInUseByNDPProxy");
    let (remove, interface) = (format!("{put}/remove_router_interface"), json!({"subnet_id": subnet.id()}));
    refused(api, &remove, interface, 409, "RouterInterfaceInUseByNDPProxy");

    api.update(&port, json!({"fixed_ips": []}))?;
    assert_eq!(api.list("ndp_proxies")?, []);
    api.update(&router, json!({"enable_ndp_proxy": false}))?;
    assert_eq!(api.update(&router, json!({"name": "renamed"}))?["enable_ndp_proxy"], false);
    Ok(())
}
