//! Routers, floating IPs and port forwardings in the API.

use isospin_lab::{Api, Lab, Resource, Result, Value, json};

use crate::refused;

pub fn external_network(admin: &Api) -> Result<Resource> {
    let network = admin.create("networks", json!({"router:external": true}))?;
    admin.subnet(&network, "198.18.2.0/24", json!({"enable_dhcp": false}))?;
    Ok(network)
}

/// A project's router, between an external network and a subnet of its own.
struct Routed {
    lab: Lab,
    user: Api,
    outside: Resource,
    network: Resource,
    subnet: Resource,
    router: Resource,
}

impl Routed {
    fn up() -> Result<Self> {
        let lab = Lab::api_only(env!("CARGO_BIN_EXE_isospin"))
            .set("DEFAULT", "service_plugins", "router,port_forwarding")
            .up()?;
        let (user, outside) = (member(&lab, "one"), external_network(lab.api())?);
        let network = user.create("networks", json!({}))?;
        let subnet = user.subnet(&network, "10.0.0.0/24", json!({}))?;
        let router = user.create("routers", json!({"external_gateway_info": {"network_id": outside.id()}}))?;
        let routed = Self { lab, user, outside, network, subnet, router };
        routed.act("add_router_interface", json!({"subnet_id": routed.subnet.id()}))?;
        Ok(routed)
    }

    fn act(&self, action: &str, body: Value) -> Result<Value> {
        self.user.put(&format!("{}/{action}", self.router.path()), body)
    }

    #[track_caller]
    fn refuses(&self, action: &str, body: Value, status: u16, cause: &str) {
        refused(&self.user, &format!("PUT {}/{action}", self.router.path()), body, status, cause);
    }

    fn floating_ip(&self, port: Option<&Resource>) -> Result<Resource> {
        self.user
            .create("floatingips", json!({"floating_network_id": self.outside.id(), "port_id": port.map(Resource::id)}))
    }
}

fn member(lab: &Lab, project: &str) -> Api {
    lab.api().with_header("X-Project-Id", project).with_header("X-Roles", "member")
}

#[test]
fn interfaces_come_by_subnet_or_port_and_never_overlap() -> Result<()> {
    let it = Routed::up()?;
    let by_subnet = |subnet: &Resource| json!({"subnet_id": subnet.id()});
    let other = it.user.create("networks", json!({}))?;
    it.refuses("add_router_interface", by_subnet(&it.subnet), 400, "already has a port");
    it.refuses(
        "add_router_interface",
        by_subnet(&it.user.subnet(&other, "10.0.0.128/25", json!({}))?),
        400,
        "overlaps",
    );
    it.refuses(
        "add_router_interface",
        by_subnet(&it.user.subnet(&other, "198.18.2.0/25", json!({}))?),
        400,
        "overlaps",
    );
    it.refuses("add_router_interface", json!([]), 400, "Either subnet_id or port_id");

    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    let six = [
        it.user.subnet(&it.network, "fd00:1::/64", slaac.clone())?,
        it.user.subnet(&it.network, "fd00:2::/64", slaac)?,
    ];
    let shared = it.act("add_router_interface", by_subnet(&six[0]))?["port_id"].take();
    assert_eq!(it.act("add_router_interface", by_subnet(&six[1]))?["port_id"], shared);
    it.act("remove_router_interface", by_subnet(&six[0]))?;
    let shared = it.user.find("ports", shared.as_str().unwrap())?;
    assert_eq!(shared["fixed_ips"], json!([{"subnet_id": six[1].id(), "ip_address": six[1]["gateway_ip"]}]));

    let port = it.user.port(&it.user.network("10.1.0.0/24")?)?;
    it.act("add_router_interface", json!({"port_id": port.id()}))?;
    it.refuses("add_router_interface", json!({"port_id": port.id()}), 409, "PortInUse");
    refused(&it.user, &format!("DELETE {}", port.path()), Value::Null, 409, "ServicePortInUse");
    refused(&it.user, &format!("PUT {}", port.path()), json!({"port": {"device_id": ""}}), 409, "ServicePortInUse");
    refused(&it.user, &format!("DELETE {}", it.router.path()), Value::Null, 409, "RouterInUse");

    for body in [json!({"port_id": port.id()}), by_subnet(&six[1]), by_subnet(&it.subnet)] {
        it.act("remove_router_interface", body)?;
    }
    it.refuses("remove_router_interface", by_subnet(&it.subnet), 404, "RouterInterfaceNotFoundForSubnet");
    it.user.delete(&it.router)?;
    assert!(it.lab.api().list("ports")?.is_empty());
    Ok(())
}

#[test]
fn routes_need_a_next_hop_on_an_attached_subnet() -> Result<()> {
    let it = Routed::up()?;
    let via = |nexthop| json!({"router": {"routes": [{"destination": "10.9.0.0/16", "nexthop": nexthop}]}});
    it.refuses("add_extraroutes", via("10.5.0.1"), 400, "not connected");
    it.refuses("add_extraroutes", via("10.0.0.1"), 400, "used by router");
    for nexthop in ["10.0.0.9", "198.18.2.1", "10.0.0.9"] {
        it.act("add_extraroutes", via(nexthop))?;
    }
    assert_eq!(it.user.show(&it.router)?["routes"].as_array().unwrap().len(), 2);
    it.refuses("remove_router_interface", json!({"subnet_id": it.subnet.id()}), 409, "RouterInterfaceInUseByRoute");
    it.refuses("", json!({"router": {"external_gateway_info": null}}), 400, "not connected");

    it.act("remove_extraroutes", via("198.18.2.1"))?;
    assert_eq!(it.user.update(&it.router, json!({"external_gateway_info": {}}))?["external_gateway_info"], Value::Null);
    Ok(())
}

#[test]
fn floating_ips_follow_their_ports() -> Result<()> {
    let it = Routed::up()?;
    let (a, b) = (it.user.port(&it.network)?, it.user.port(&it.network)?);
    let floating = it.floating_ip(Some(&a))?;
    assert_eq!([floating.text("router_id"), floating.text("fixed_ip_address")], [it.router.id(), &a.ip().to_string()]);
    let to = |port: &Resource| json!({"floatingip": {"floating_network_id": it.outside.id(), "port_id": port.id()}});
    refused(&it.user, "POST floatingips", to(&a), 409, "FloatingIPPortAlreadyAssociated");
    let unrouted = it.user.port(&it.user.network("10.1.0.0/24")?)?;
    refused(&it.user, "POST floatingips", to(&unrouted), 404, "ExternalGatewayForFloatingIPNotFound");

    it.refuses("remove_router_interface", json!({"subnet_id": it.subnet.id()}), 409, "InUseByFloatingIP");
    it.refuses("", json!({"router": {"external_gateway_info": null}}), 409, "InUseByFloatingIp");
    refused(&it.user, &format!("PUT {}", a.path()), json!({"port": {"fixed_ips": []}}), 400, "has floating IP");
    let internal = json!({"network": {"router:external": false}});
    refused(it.lab.api(), &format!("PUT {}", it.outside.path()), internal, 409, "ExternalNetworkInUse");

    assert_eq!(it.user.update(&floating, json!({"port_id": b.id()}))?["port_details"]["mac_address"], b["mac_address"]);
    it.user.delete(&b)?;
    assert!(it.user.show(&floating)?["router_id"].is_null());
    let holders = || it.lab.api().list("ports?device_owner=network:floatingip");
    refused(it.lab.api(), &format!("DELETE {}", holders()?[0].path()), Value::Null, 409, "ServicePortInUse");
    it.user.delete(&floating)?;
    assert!(holders()?.is_empty(), "refused requests leave no port either");
    Ok(())
}

#[test]
fn forwarded_ports_never_collide() -> Result<()> {
    let it = Routed::up()?;
    let (floating, a, b) = (it.floating_ip(None)?, it.user.port(&it.network)?, it.user.port(&it.network)?);
    let path = format!("{}/port_forwardings", floating.path());
    let rule = |external: &str, port: &Resource, internal: &str| json!({"port_forwarding": {"protocol": "tcp", "external_port_range": external, "internal_port_id": port.id(), "internal_port_range": internal}});
    let made = it.user.post(&path, rule("8000:8010", &a, "80:90"))?["port_forwarding"].take();
    for (body, cause) in [
        (rule("8010", &b, "22"), "collide"),
        (rule("22", &a, "85"), "collide"),
        (rule("1:3", &b, "1:2"), "as many as"),
        (rule("9:1", &b, "1"), "first:last"),
    ] {
        refused(&it.user, &format!("POST {path}"), body, 400, cause);
    }
    refused(&it.user, &format!("PUT {}", floating.path()), json!({"floatingip": {"port_id": b.id()}}), 409, "FipInUse");
    let own = json!({"floatingip": {"floating_network_id": it.outside.id(), "port_id": a.id()}});
    refused(&it.user, "POST floatingips", own, 409, "PortHasPortForwarding");

    let member = format!("{path}/{}", made["id"].as_str().unwrap());
    let changed =
        it.user.put(&member, json!({"port_forwarding": {"internal_port_id": b.id(), "internal_port": 80}}))?;
    assert_eq!(changed["port_forwarding"]["internal_ip_address"], b.ip().to_string());
    assert_eq!(it.user.show(&floating)?.text("router_id"), it.router.id());
    it.user.request("DELETE", &member, Value::Null)?.ok()?;
    assert!(it.user.show(&floating)?["router_id"].is_null());
    Ok(())
}

#[test]
fn another_project_gets_no_way_in() -> Result<()> {
    let it = Routed::up()?;
    let (stranger, port) = (member(&it.lab, "two"), it.user.port(&it.network)?);
    let (floating, own) = (it.floating_ip(None)?, stranger.create("routers", json!({}))?);
    let request = |resource: &Resource, action: &str| format!("PUT {}/{action}", resource.path());
    refused(
        &stranger,
        &request(&it.router, "add_router_interface"),
        json!({"port_id": port.id()}),
        404,
        "RouterNotFound",
    );
    refused(&stranger, &request(&own, "add_router_interface"), json!({"port_id": port.id()}), 404, "PortNotFound");
    refused(&stranger, &format!("GET {}/port_forwardings", floating.path()), Value::Null, 404, "FloatingIPNotFound");
    let theirs = json!({"floatingip": {"floating_network_id": it.outside.id(), "port_id": port.id()}});
    refused(&stranger, "POST floatingips", theirs, 404, "PortNotFound");
    assert!(stranger.list("floatingips")?.is_empty());

    it.lab.api().update(&it.network, json!({"shared": true}))?;
    refused(&stranger, &request(&own, "add_router_interface"), json!({"subnet_id": it.subnet.id()}), 400, "not owned");
    let gateway = |more: Value| json!({"router": {"external_gateway_info": more}});
    refused(&stranger, &request(&own, ""), gateway(json!({"network_id": it.network.id()})), 400, "external network");
    let untranslated = gateway(json!({"network_id": it.outside.id(), "enable_snat": false}));
    refused(&stranger, &request(&own, ""), untranslated, 403, "enable_snat");

    // Naming a router as a port's device does not make the port one of its interfaces.
    let claim = json!({"device_owner": "network:router_interface", "device_id": it.router.id()});
    let network = stranger.network("10.7.0.0/24")?;
    let (_, guest) = (stranger.port_with(&network, claim), stranger.port(&network)?);
    let through = json!({"floatingip": {"floating_network_id": it.outside.id(), "port_id": guest.id()}});
    refused(&stranger, "POST floatingips", through, 404, "not reachable");
    Ok(())
}
