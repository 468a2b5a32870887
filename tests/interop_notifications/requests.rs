//! One request of each kind that has a notification, and some that have none.

use isospin_lab::{Api, Lab, Result, Role, Value, json};

const NOBODY: &str = "11111111-1111-1111-1111-111111111111";

struct Client<'a>(&'a Api);

impl Client<'_> {
    fn send(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        self.0.request(method, path, body)?.ok()
    }

    fn refused(&self, method: &str, path: &str, body: Value, status: u16) -> Result<()> {
        assert_eq!(self.0.request(method, path, body)?.status, status, "{method} {path}");
        Ok(())
    }

    /// Answers with its id.
    fn create(&self, path: &str, key: &str, fields: Value) -> Result<String> {
        Ok(self.send("POST", path, json!({key: fields}))?[key]["id"].as_str().unwrap_or_default().to_owned())
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.send("DELETE", path, Value::Null).map(drop)
    }

    /// Creates one, changes it unless `change` is null, and deletes it.
    fn cycle(&self, path: &str, key: &str, fields: Value, change: Value) -> Result<()> {
        let member = format!("{path}/{}", self.create(path, key, fields)?);
        if !change.is_null() {
            self.send("PUT", &member, json!({key: change}))?;
        }
        self.delete(&member)
    }
}

/// The last event is of a network called `last`.
pub fn send_all(lab: &Lab) -> Result<()> {
    // Bindings are for services only.
    let api = lab.api().with_header("X-Roles", "admin,service");
    let client = Client(&api);
    let network = client.create("networks", "network", json!({"name": "inside"}))?;
    let subnet = client.create("subnets", "subnet", subnet_on(&network, "10.0.0.0/24"))?;
    let port = client.create("ports", "port", port_on(&network, "10.0.0.9"))?;
    core(&client, &network)?;
    tags(&client, &network)?;
    let router = routers(&client, &subnet, &port)?;
    services(&client, &network, &port)?;
    agents(&client, lab, &network, &router)?;
    client.send("PUT", &format!("routers/{router}/remove_router_interface"), json!({"subnet_id": subnet}))?;
    client.delete(&format!("routers/{router}"))?;
    client.create("networks", "network", json!({"name": "last"})).map(drop)
}

fn subnet_on(network: &str, cidr: &str) -> Value {
    json!({"network_id": network, "cidr": cidr, "ip_version": 4})
}

fn port_on(network: &str, address: &str) -> Value {
    json!({"network_id": network, "fixed_ips": [{"ip_address": address}], "name": address})
}

fn renamed() -> Value {
    json!({"name": "renamed"})
}

fn core(client: &Client, network: &str) -> Result<()> {
    client.cycle("networks", "network", json!({}), renamed())?;
    client.cycle("subnets", "subnet", subnet_on(network, "10.0.1.0/24"), renamed())?;
    client.cycle("ports", "port", port_on(network, "10.0.0.10"), json!({"mac_address": "12:22:33:44:55:66"}))?;
    client.send("POST", "networks?fields=id", json!({"networks": [{"name": "a"}, {"name": "b"}]}))?;
    client.cycle("subnetpools", "subnetpool", json!({"name": "a", "prefixes": ["10.8.0.0/16"]}), renamed())?;
    client.cycle("address-scopes", "address_scope", json!({"name": "a", "ip_version": 4}), renamed())?;
    let sharing =
        json!({"object_type": "network", "object_id": network, "action": "access_as_shared", "target_tenant": NOBODY});
    client.cycle("rbac-policies", "rbac_policy", sharing, json!({"target_tenant": "*"}))?;

    client.refused("POST", "networks", json!({"network": {"colour": "red"}}), 400)?;
    client.refused("PUT", &format!("networks/{NOBODY}"), json!({"network": renamed()}), 404)?;
    client.refused("DELETE", &format!("networks/{network}"), Value::Null, 409)?;
    client.send("PUT", "quotas/fake_project_id", json!({"quota": {"network": 3}}))?;
    client.refused("POST", "networks", json!({"network": {}}), 409)?;
    client.delete("quotas/fake_project_id")
}

fn tags(client: &Client, network: &str) -> Result<()> {
    let group = client.create("security-groups", "security_group", json!({"name": "tagged"}))?;
    for tags in [format!("networks/{network}/tags"), format!("security-groups/{group}/tags")] {
        client.send("PUT", &format!("{tags}/a"), Value::Null)?;
        client.send("POST", &tags, json!({"tags": ["b"]}))?;
        client.send("PUT", &tags, json!({"tags": ["c", "d"]}))?;
        client.delete(&format!("{tags}/c"))?;
        client.delete(&tags)?;
    }
    let rule = json!({"security_group_id": group, "direction": "ingress"});
    client.cycle("security-group-rules", "security_group_rule", rule, Value::Null)
}

/// Answers with a router that has an interface on the subnet.
fn routers(client: &Client, subnet: &str, port: &str) -> Result<String> {
    let outside = client.create("networks", "network", json!({"router:external": true}))?;
    client.create("subnets", "subnet", subnet_on(&outside, "10.1.0.0/24"))?;
    client.cycle("routers", "router", json!({}), renamed())?;
    let gateway = json!({"network_id": outside, "external_fixed_ips": [{"ip_address": "10.1.0.8"}]});
    let router = client.create("routers", "router", json!({"external_gateway_info": gateway}))?;
    client.send("PUT", &format!("routers/{router}/add_router_interface"), json!({"subnet_id": subnet}))?;
    client.send("PUT", &format!("routers/{router}/add_extraroutes"), json!({"router": {"routes": []}}))?;

    let floating = json!({"floating_network_id": outside, "floating_ip_address": "10.1.0.9"});
    client.cycle("floatingips", "floatingip", floating.clone(), json!({"port_id": port}))?;
    let floating = format!("floatingips/{}", client.create("floatingips", "floatingip", floating)?);
    let forwarding = json!({
        "internal_port_id": port, "internal_ip_address": "10.0.0.9", "internal_port": 1, "external_port": 2, "protocol": "tcp",
    });
    client.cycle(
        &format!("{floating}/port_forwardings"),
        "port_forwarding",
        forwarding,
        json!({"description": "a"}),
    )?;
    client.delete(&floating)?;
    let helper = json!({"protocol": "tcp", "port": 21, "helper": "ftp"});
    client.cycle(&format!("routers/{router}/conntrack_helpers"), "conntrack_helper", helper, json!({"port": 22}))?;
    Ok(router)
}

fn services(client: &Client, network: &str, port: &str) -> Result<()> {
    client.cycle("security-groups", "security_group", json!({"name": "a"}), renamed())?;
    client.cycle("address-groups", "address_group", json!({"name": "a"}), renamed())?;
    client.cycle("trunks", "trunk", json!({"port_id": port}), renamed())?;
    client.cycle("log/logs", "log", json!({"resource_type": "security_group"}), renamed())?;
    client.cycle("metering/metering-labels", "metering_label", json!({"name": "a"}), Value::Null)?;
    let segment = json!({"network_id": network, "network_type": "vxlan", "segmentation_id": 77_777});
    client.cycle("segments", "segment", segment, renamed())?;

    let policy = format!("qos/policies/{}", client.create("qos/policies", "policy", json!({"name": "a"}))?);
    let (limits, limit) = (format!("{policy}/bandwidth_limit_rules"), json!({"max_kbps": 1}));
    client.cycle(&limits, "bandwidth_limit_rule", limit.clone(), json!({"max_kbps": 2}))?;
    let alias = format!("qos/alias-bandwidth-limit-rules/{}", client.create(&limits, "bandwidth_limit_rule", limit)?);
    client.send("PUT", &alias, json!({"alias_bandwidth_limit_rule": {"max_kbps": 3}}))?;
    client.delete(&alias)?;
    client.delete(&policy)?;

    let local = json!({"network_id": network, "local_ip_address": "10.0.0.11"});
    let local = format!("local_ips/{}", client.create("local_ips", "local_ip", local)?);
    client.create(&format!("{local}/port_associations"), "port_association", json!({"fixed_port_id": port}))?;
    client.delete(&format!("{local}/port_associations/{port}"))?;
    client.delete(&local)?;

    let bindings = format!("ports/{port}/bindings");
    client.send("PUT", &format!("ports/{port}"), json!({"port": {"device_owner": "compute:nova"}}))?;
    client.create(&bindings, "binding", json!({"host": "node1"}))?;
    client.delete(&format!("{bindings}/node1"))
}

fn agents(client: &Client, lab: &Lab, network: &str, router: &str) -> Result<()> {
    for (role, duties, key, id) in
        [(Role::Dhcp, "dhcp-networks", "network_id", network), (Role::L3, "l3-routers", "router_id", router)]
    {
        let duties = format!("{}/{duties}", lab.api().agent(lab.node(1), role)?.path());
        client.delete(&format!("{duties}/{id}"))?;
        client.send("POST", &duties, json!({key: id}))?;
    }
    Ok(())
}
