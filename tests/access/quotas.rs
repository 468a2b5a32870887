use std::thread;

use isospin_lab::{Database, Result, Value, json, refused};

use crate::{acting_as, server, status};

fn competing_requests_fill_a_quota_exactly(database: Database) -> Result<()> {
    let lab = server().database(database).set("quotas", "quota_port", "7").set("DEFAULT", "api_workers", "4").up()?;
    let red = acting_as(&lab, "red", "member");
    // A network each, so that nothing but the quota makes them take turns.
    let networks = red.create_all("networks", vec![json!({}); 24])?;
    let mut statuses = thread::scope(|scope| {
        let ask = |network: &isospin_lab::Resource| {
            let (red, body) = (&red, json!({"port": {"network_id": network.id()}}));
            scope.spawn(move || status(red, "POST", "ports", body))
        };
        let askers: Vec<_> = networks.iter().map(ask).collect();
        askers.into_iter().map(|asker| asker.join().unwrap()).collect::<Result<Vec<u16>>>()
    })?;
    statuses.sort();
    assert_eq!(statuses, [vec![201; 7], vec![409; 17]].concat());
    assert_eq!(red.list("ports")?.len(), 7);
    Ok(())
}

#[test]
fn quotas_hold_under_concurrency_on_sqlite() -> Result<()> {
    competing_requests_fill_a_quota_exactly(Database::Sqlite)
}

#[test]
fn quotas_hold_under_concurrency_on_postgresql() -> Result<()> {
    competing_requests_fill_a_quota_exactly(Database::Postgres)
}

#[test]
fn quotas_hold_under_concurrency_on_mariadb() -> Result<()> {
    competing_requests_fill_a_quota_exactly(Database::MariaDb)
}

#[test]
fn an_admin_sets_a_projects_limits_and_the_project_reads_them() -> Result<()> {
    let lab = server().set("quotas", "quota_network", "100").up()?;
    let (admin, red) = (lab.api(), acting_as(&lab, "red", "member"));
    let limit = |value: Value| json!({"quota": {"network": value}});
    assert_eq!(admin.put("quotas/red", limit(json!(2)))?["quota"]["network"], 2);
    assert_eq!(admin.get("quotas")?["quotas"][0]["project_id"], "red");
    assert_eq!(red.get("quotas/red/default")?["quota"]["network"], 100);

    let bulk = red.request("POST", "networks", json!({"networks": [{}, {}, {}]}))?;
    assert_eq!((bulk.status, bulk.message().as_str()), (409, "Quota exceeded for resources: ['network']."));
    let networks = red.create_all("networks", vec![json!({}); 2])?;
    assert_eq!(status(admin, "POST", "networks", json!({"network": {"project_id": "red"}}))?, 409);
    assert_eq!(red.get("quotas/red/details")?["quota"]["network"], json!({"limit": 2, "used": 2, "reserved": 0}));

    for refused in [json!(1), json!(-2), json!("many")] {
        assert_eq!(status(admin, "PUT", "quotas/red", limit(refused))?, 400);
    }
    admin.put("quotas/red", json!({"quota": {"network": 1, "force": true}}))?;
    red.update(&networks[0], json!({"name": "a project over its quota can still change things"}))?;
    assert_eq!(status(&red, "PUT", "quotas/red", limit(json!(9)))?, 403);

    assert_eq!(status(admin, "DELETE", "quotas/red", Value::Null)?, 204);
    red.create("networks", json!({})).map(drop)
}

#[test]
fn the_default_group_is_never_refused() -> Result<()> {
    let lab =
        server().set("quotas", "quota_security_group", "0").set("quotas", "quota_security_group_rule", "0").up()?;
    let red = acting_as(&lab, "red", "member");
    red.port(&red.create("networks", json!({}))?)?;
    assert_eq!(status(&red, "POST", "security-groups", json!({"security_group": {}}))?, 409);
    Ok(())
}

#[test]
fn what_a_project_creates_is_counted_and_only_growth_is_refused() -> Result<()> {
    let lab =
        server().set("DEFAULT", "service_plugins", "router,port_forwarding,qos").set("DEFAULT", "max_routes", "7");
    let lab = lab.set("ml2", "extension_drivers", "port_security,qos").set("quotas", "quota_qos_rule", "8").up()?;
    let (admin, red) = (lab.api(), &acting_as(&lab, "red", "manager"));
    let defaults = red.get("quotas/red/default")?;
    assert_eq!([&defaults["quota"]["router_route"], &defaults["quota"]["qos_rule"]], [7, 8]);

    let outside = admin.network_with("198.18.2.0/24", json!({"router:external": true}))?;
    let network = red.network("10.0.0.0/24")?;
    let router = red.create("routers", json!({"external_gateway_info": {"network_id": outside.id()}}))?;
    red.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": network["subnets"][0]}))?;
    let (port, policy) = (red.port(&network)?, red.create("qos/policies", json!({}))?);
    let (target, group) = (red.port(&network)?, red.create("address-groups", json!({}))?);
    let floating_ip = red.create("floatingips", json!({"floating_network_id": outside.id()}))?;

    // For each quota, a request that brings its use to `n` from one less.
    let requests = |n: usize| {
        let list = |count: usize, item: &dyn Fn(usize) -> Value| (0..count).map(item).collect::<Value>();
        let addresses = list(n + 1, &|_| json!({"subnet_id": network["subnets"][0]}));
        let options = list(n, &|n| json!({"opt_name": format!("15{n}"), "opt_value": "x"}));
        let routes = list(n, &|n| json!({"destination": format!("10.9.{n}.0/24"), "nexthop": "10.0.0.9"}));
        let forwarding =
            json!({"protocol": "tcp", "external_port": n, "internal_port": n, "internal_port_id": target.id()});
        let rule = json!({"max_kbps": 1, "direction": if n % 2 == 1 { "ingress" } else { "egress" }});
        let rule_type = if n > 2 { "packet_rate_limit" } else { "bandwidth_limit" };
        let rule = if n > 2 { json!({"max_kpps": 1}) } else { rule };
        [
            ("secondary_ip", format!("PUT {}", port.path()), json!({"port": {"fixed_ips": addresses}})),
            ("extra_dhcp_opt", format!("PUT {}", port.path()), json!({"port": {"extra_dhcp_opts": options}})),
            ("router_route", format!("PUT {}", router.path()), json!({"router": {"routes": routes}})),
            (
                "address_group_address",
                format!("PUT {}/add_addresses", group.path()),
                json!({"addresses": [format!("10.9.0.{n}")]}),
            ),
            (
                "port_forwarding",
                format!("POST {}/port_forwardings", floating_ip.path()),
                json!({"port_forwarding": forwarding}),
            ),
            (
                "qos_rule",
                format!("POST {}/{rule_type}_rules", policy.path()),
                json!({format!("{rule_type}_rule"): rule}),
            ),
            ("subnetpool", "POST subnetpools".into(), json!({"subnetpool": {"name": "p", "prefixes": ["10.0.0.0/8"]}})),
            ("address_scope", "POST address-scopes".into(), json!({"address_scope": {"ip_version": 4}})),
            ("address_group", "POST address-groups".into(), json!({"address_group": {}})),
            ("qos_policy", "POST qos/policies".into(), json!({"policy": {}})),
        ]
    };
    let send = |request: &str, body: Value| {
        let (method, path) = request.split_once(' ').unwrap();
        red.request(method, path, body)?.ok().map(drop)
    };
    for (position, (name, request, body)) in requests(1).into_iter().enumerate() {
        let limit = if matches!(name, "address_group" | "qos_policy") { 3 } else { 2 };
        admin.put("quotas/red", json!({"quota": {name: limit}}))?;
        send(&request, body)?;
        let [(_, second, fits), (_, third, too_much)] = [2, 3].map(|n| requests(n)[position].clone());
        send(&second, fits)?;
        refused(red, &third, too_much, 409, &format!("['{name}']"));
        assert_eq!(
            red.get("quotas/red/details")?["quota"][name],
            json!({"limit": limit, "used": limit, "reserved": 0})
        );
        admin.put("quotas/red", json!({"quota": {name: 0, "force": true}}))?;
    }

    // The project is now over every one of them.
    for resource in [&port, &router, &group, &policy] {
        red.update(resource, json!({"name": "renamed"}))?;
    }
    requests(1).into_iter().take(3).try_for_each(|(_, request, body)| send(&request, body))?;
    red.put(&format!("{}/remove_addresses", group.path()), json!({"addresses": ["10.9.0.1"]}))?;
    red.port(&network)?;
    [&port, &target, &group, &policy].into_iter().try_for_each(|resource| red.delete(resource))?;
    let details = red.get("quotas/red/details")?;
    assert!(
        requests(1)
            .iter()
            .take(6)
            .all(|(name, ..)| details["quota"][name]["used"] == u8::from(*name == "router_route"))
    );
    Ok(())
}
