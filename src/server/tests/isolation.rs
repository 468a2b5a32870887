//! Every route, tried by a member of one project on the resources of another.
//!
//! The routes come from the catalog, so a new one fails here until it has an example. Each refusal is paired with the
//! same request from someone entitled to it, which shows that the request was refused for who sent it.

use std::collections::BTreeMap;

use actix_web::http::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::fixture::Fixture;
use crate::{
    api::{Caller, Error, Reply, Request, RouteId},
    server::{framework::rest, records::Agent},
};

pub(super) const VICTIM: &str = "victim";
pub(super) const INTRUDER: &str = "intruder";

/// What each project has: the path that creates it, and the body. `$name` is the id of the project's own resource
/// in the collection `name`.
const RESOURCES: &[(&str, &str)] = &[
    ("networks", r#"{"network": {"mtu": 1400}}"#),
    ("segments", r#"{"segment": {"network_id": "$networks", "network_type": "vxlan"}}"#),
    ("subnets", r#"{"subnet": {"network_id": "$networks", "ip_version": 4, "cidr": "10.0.0.0/24"}}"#),
    (
        "ports",
        r#"{"port": {"network_id": "$networks", "device_owner": "compute:nova",
            "fixed_ips": [{"ip_address": "10.0.0.9"}]}}"#,
    ),
    ("routers", r#"{"router": {"external_gateway_info": {"network_id": "$public"}, "enable_ndp_proxy": true}}"#),
    ("ndp_proxies", r#"{"ndp_proxy": {"router_id": "$routers", "port_id": "$six-port"}}"#),
    ("routers/$routers/conntrack_helpers", r#"{"conntrack_helper": {"helper": "sip", "protocol": "tcp", "port": 9}}"#),
    ("floatingips", r#"{"floatingip": {"floating_network_id": "$public"}}"#),
    (
        "floatingips/$floatingips/port_forwardings",
        r#"{"port_forwarding": {"internal_port_id": "$ports", "internal_ip_address": "10.0.0.9",
            "protocol": "tcp", "internal_port": 80, "external_port": 80}}"#,
    ),
    (
        "trunks",
        r#"{"trunk": {"port_id": "$trunk-parent",
            "sub_ports": [{"port_id": "$trunk-member", "segmentation_type": "vlan", "segmentation_id": 1}]}}"#,
    ),
    ("metering/metering-labels", r#"{"metering_label": {}}"#),
    (
        "metering/metering-label-rules",
        r#"{"metering_label_rule": {"metering_label_id": "$metering-labels", "direction": "ingress",
            "source_ip_prefix": "10.5.0.0/24"}}"#,
    ),
    ("log/logs", r#"{"log": {"resource_type": "security_group", "target_id": "$ports"}}"#),
    ("local_ips", r#"{"local_ip": {"network_id": "$networks"}}"#),
    ("local_ips/$local_ips/port_associations", r#"{"port_association": {"fixed_port_id": "$ports"}}"#),
    ("address-scopes", r#"{"address_scope": {"ip_version": 4}}"#),
    ("subnetpools", r#"{"subnetpool": {"name": "p", "prefixes": ["10.1.0.0/16"]}}"#),
    ("security-groups", r#"{"security_group": {}}"#),
    (
        "security-group-rules",
        r#"{"security_group_rule": {"security_group_id": "$security-groups", "direction": "ingress"}}"#,
    ),
    ("address-groups", r#"{"address_group": {"addresses": ["10.2.0.0/24"]}}"#),
    ("qos/policies", r#"{"policy": {}}"#),
    ("qos/policies/$policies/bandwidth_limit_rules", r#"{"bandwidth_limit_rule": {"max_kbps": 9}}"#),
    ("qos/policies/$policies/packet_rate_limit_rules", r#"{"packet_rate_limit_rule": {"max_kpps": 9}}"#),
    ("qos/policies/$policies/minimum_bandwidth_rules", r#"{"minimum_bandwidth_rule": {"min_kbps": 1}}"#),
    ("qos/policies/$policies/minimum_packet_rate_rules", r#"{"minimum_packet_rate_rule": {"min_kpps": 1}}"#),
    ("qos/policies/$policies/dscp_marking_rules", r#"{"dscp_marking_rule": {"dscp_mark": 8}}"#),
    (
        "rbac-policies",
        r#"{"rbac_policy": {"object_type": "network", "object_id": "$networks", "action": "access_as_shared",
            "target_tenant": "friend"}}"#,
    ),
];

/// What else each project has, for the requests that need something unused: name, path and body.
const SPARES: &[(&str, &str, &str)] = &[
    ("bare", "networks", r#"{"network": {}}"#),
    ("spare", "networks", r#"{"network": {}}"#),
    ("spare-subnet", "subnets", r#"{"subnet": {"network_id": "$spare", "ip_version": 4, "cidr": "10.8.0.0/24"}}"#),
    ("spare-port", "ports", r#"{"port": {"network_id": "$spare"}}"#),
    ("trunk-parent", "ports", r#"{"port": {"network_id": "$spare"}}"#),
    ("trunk-member", "ports", r#"{"port": {"network_id": "$spare"}}"#),
    ("six", "networks", r#"{"network": {}}"#),
    ("six-subnet", "subnets", r#"{"subnet": {"network_id": "$six", "ip_version": 6, "use_default_subnetpool": true}}"#),
    ("six-port", "ports", r#"{"port": {"network_id": "$six"}}"#),
    ("private-exit", "networks", r#"{"network": {}}"#),
    (
        "exit-subnet",
        "subnets",
        r#"{"subnet": {"network_id": "$private-exit", "ip_version": 4, "cidr": "10.9.0.0/24"}}"#,
    ),
    (
        "exit-grant",
        "rbac-policies",
        r#"{"rbac_policy": {"object_type": "network", "object_id": "$private-exit",
            "action": "access_as_external", "target_tenant": "PROJECT"}}"#,
    ),
];

/// The bodies of the other requests that need one, by method and the last word of the path.
const BODIES: &[(&str, &str)] = &[
    ("PUT tags", r#"{"tags": ["other"]}"#),
    ("POST tags", r#"{"tags": ["other"]}"#),
    ("PUT add_prefixes", r#"{"prefixes": ["10.3.0.0/16"]}"#),
    ("PUT remove_prefixes", r#"{"prefixes": ["10.1.0.0/17"]}"#),
    ("PUT add_addresses", r#"{"addresses": ["10.4.0.0/24"]}"#),
    ("PUT remove_addresses", r#"{"addresses": ["10.2.0.0/24"]}"#),
    ("POST bindings", r#"{"binding": {"host": "node"}}"#),
    ("PUT bindings", r#"{"binding": {"host": "node"}}"#),
    ("PUT agents", r#"{"agent": {}}"#),
    ("POST agents", r#"{"agent": {}}"#),
    ("POST dhcp-networks", r#"{"network_id": "$networks"}"#),
    ("POST l3-routers", r#"{"router_id": "$routers"}"#),
    ("PUT add_router_interface", r#"{"subnet_id": "$spare-subnet"}"#),
    ("PUT remove_router_interface", r#"{"subnet_id": "$subnets"}"#),
    ("PUT add_extraroutes", r#"{"router": {"routes": []}}"#),
    ("PUT remove_extraroutes", r#"{"router": {"routes": []}}"#),
    (
        "PUT add_subports",
        r#"{"sub_ports": [{"port_id": "$spare-port", "segmentation_type": "vlan", "segmentation_id": 2}]}"#,
    ),
    ("PUT remove_subports", r#"{"sub_ports": [{"port_id": "$trunk-member"}]}"#),
    ("PUT quotas", r#"{"quota": {"network": 9}}"#),
    ("PUT rbac-policies", r#"{"rbac_policy": {"target_tenant": "other"}}"#),
];

/// Requests on a project's own resources that name another resource, written `@name`.
const REFERENCES: &[(&str, &str)] = &[
    ("POST local_ips", r#"{"local_ip": {"network_id": "@networks"}}"#),
    ("POST local_ips", r#"{"local_ip": {"local_port_id": "@ports"}}"#),
    ("POST local_ips/$local_ips/port_associations", r#"{"port_association": {"fixed_port_id": "@spare-port"}}"#),
    ("POST networks", r#"{"network": {"qos_policy_id": "@policies"}}"#),
    ("PUT networks/$networks", r#"{"network": {"qos_policy_id": "@policies"}}"#),
    (
        "POST subnets",
        r#"{"subnet": {"network_id": "$bare", "ip_version": 4, "prefixlen": 24, "subnetpool_id": "@subnetpools"}}"#,
    ),
    ("POST ports", r#"{"port": {"network_id": "$networks", "fixed_ips": [{"subnet_id": "@subnets"}]}}"#),
    ("POST ports", r#"{"port": {"network_id": "$networks", "security_groups": ["@security-groups"]}}"#),
    ("PUT ports/$ports", r#"{"port": {"fixed_ips": [{"subnet_id": "@subnets"}]}}"#),
    ("PUT ports/$ports", r#"{"port": {"security_groups": ["@security-groups"]}}"#),
    ("PUT ports/$ports", r#"{"port": {"qos_policy_id": "@policies"}}"#),
    ("PUT subnetpools/$subnetpools", r#"{"subnetpool": {"address_scope_id": "@address-scopes"}}"#),
    (
        "POST security-group-rules",
        r#"{"security_group_rule": {"security_group_id": "$security-groups", "direction": "ingress",
            "remote_group_id": "@security-groups"}}"#,
    ),
    (
        "POST security-group-rules",
        r#"{"security_group_rule": {"security_group_id": "$security-groups", "direction": "ingress",
            "remote_address_group_id": "@address-groups"}}"#,
    ),
    ("GET qos/policies/$policies/dscp_marking_rules/@dscp_marking_rules", "null"),
    ("PUT routers/$routers/add_router_interface", r#"{"subnet_id": "@spare-subnet"}"#),
    ("PUT routers/$routers/add_router_interface", r#"{"port_id": "@spare-port"}"#),
    ("PUT routers/$routers/remove_router_interface", r#"{"subnet_id": "@subnets"}"#),
    ("GET routers/$routers/conntrack_helpers/@conntrack_helpers", "null"),
    ("POST ndp_proxies", r#"{"ndp_proxy": {"router_id": "@routers", "port_id": "$six-port"}}"#),
    ("POST ndp_proxies", r#"{"ndp_proxy": {"router_id": "$routers", "port_id": "@six-port"}}"#),
    ("POST routers", r#"{"router": {"external_gateway_info": {"network_id": "@private-exit"}}}"#),
    ("POST floatingips", r#"{"floatingip": {"floating_network_id": "@private-exit"}}"#),
    ("POST floatingips", r#"{"floatingip": {"floating_network_id": "$public", "port_id": "@ports"}}"#),
    (
        "POST floatingips/$floatingips/port_forwardings",
        r#"{"port_forwarding": {"internal_port_id": "@ports", "internal_ip_address": "10.0.0.9",
            "protocol": "udp", "internal_port": 80, "external_port": 80}}"#,
    ),
    ("GET floatingips/$floatingips/port_forwardings/@port_forwardings", "null"),
    ("PUT floatingips/$floatingips", r#"{"floatingip": {"qos_policy_id": "@policies"}}"#),
    (
        "PUT routers/$routers",
        r#"{"router": {"external_gateway_info": {"network_id": "$public", "qos_policy_id": "@policies"}}}"#,
    ),
    ("POST trunks", r#"{"trunk": {"port_id": "@spare-port"}}"#),
    (
        "PUT trunks/$trunks/add_subports",
        r#"{"sub_ports": [{"port_id": "@spare-port", "segmentation_type": "vlan", "segmentation_id": 2}]}"#,
    ),
    ("PUT trunks/$trunks/remove_subports", r#"{"sub_ports": [{"port_id": "@trunk-member"}]}"#),
    (
        "POST metering/metering-label-rules",
        r#"{"metering_label_rule": {"metering_label_id": "@metering-labels", "direction": "egress",
            "source_ip_prefix": "10.5.0.0/24"}}"#,
    ),
    ("POST log/logs", r#"{"log": {"resource_type": "security_group", "target_id": "@ports"}}"#),
    ("POST log/logs", r#"{"log": {"resource_type": "security_group", "resource_id": "@security-groups"}}"#),
    ("GET ports?limit=1&marker=@ports", "null"),
];

/// Paths whose parameter names nothing of a project's.
const PUBLIC: &[&str] = &["extensions/{}", "qos/rule-types/{}"];

pub(super) type Ids = BTreeMap<String, String>;

pub(super) struct Cloud {
    pub fixture: Fixture,
    /// An external network that all may use.
    public: String,
}

pub(super) fn caller(project: &str, roles: &[&str]) -> Caller {
    Caller {
        project_id: project.to_owned(),
        roles: roles.iter().map(|&role| role.to_owned()).collect(),
        ..Caller::default()
    }
}

pub(super) fn entitled(project: &str) -> Caller {
    caller(project, &["admin", "service"])
}

/// A manager is a member who may do most.
pub(super) fn member(project: &str) -> Caller {
    caller(project, &["manager", "member", "reader"])
}

pub(super) fn fill(template: &str, sign: char, ids: &Ids) -> String {
    // Backwards, so that `spare` is not taken for the start of a longer name.
    ids.iter().rev().fold(template.to_owned(), |text, (name, id)| text.replace(&format!("{sign}{name}"), id))
}

fn private(ids: &Ids) -> impl Iterator<Item = &String> {
    ids.iter().filter(|(name, _)| *name != "public").map(|(_, id)| id)
}

fn last_word(path: &str) -> &str {
    path.rsplit('/').find(|word| *word != "{}").unwrap_or_default()
}

impl Cloud {
    pub fn new() -> Self {
        let fixture = Fixture::new(
            "service_plugins = router,qos,segments,port_forwarding,trunk,metering,conntrack_helper,ndp_proxy,log,local_ip\n\
             [ml2_type_vxlan]\nvni_ranges = 1:99",
        );
        for agent_type in ["Open vSwitch agent", "DHCP agent", "L3 agent"] {
            fixture.report(agent_type);
        }
        let mut cloud = Self { fixture, public: String::new() };
        cloud.public = cloud.create("staff", "networks", r#"{"network": {"router:external": true}}"#);
        let subnet = json!({"subnet": {"network_id": cloud.public, "ip_version": 4, "cidr": "192.0.2.0/24"}});
        cloud.create("staff", "subnets", &subnet.to_string());
        let scope = cloud.create("staff", "address-scopes", r#"{"address_scope": {"ip_version": 6}}"#);
        let pool = json!({"subnetpool": {
            "name": "default", "prefixes": ["2001:db8::/48"], "address_scope_id": scope, "is_default": true, "shared": true,
        }});
        cloud.create("staff", "subnetpools", &pool.to_string());
        let subnet = json!({"subnet": {"network_id": cloud.public, "ip_version": 6, "use_default_subnetpool": true}});
        cloud.create("staff", "subnets", &subnet.to_string());
        cloud
    }

    /// Gives the project one of everything.
    pub fn populate(&self, project: &str) -> Ids {
        let mut ids = Ids::from([("public".to_owned(), self.public.clone())]);
        let put = |path: &str, body: &str, ids: &Ids| {
            self.send(&entitled(project), "PUT", &fill(path, '$', ids), &fill(body, '$', ids), true)
        };
        for (name, path, body) in SPARES {
            ids.insert(
                (*name).to_owned(),
                self.create(project, path, &fill(body, '$', &ids).replace("PROJECT", project)),
            );
        }
        for (path, body) in RESOURCES {
            let name = last_word(path);
            ids.insert(name.to_owned(), self.create(project, &fill(path, '$', &ids), &fill(body, '$', &ids)));
            put(&format!("{path}/${name}/tags/mine"), "null", &ids);
            if name == "routers" {
                put("routers/$routers/add_router_interface", r#"{"subnet_id": "$subnets"}"#, &ids);
                put("routers/$routers/add_router_interface", r#"{"subnet_id": "$six-subnet"}"#, &ids);
            }
        }
        put("ports/$ports", r#"{"port": {"binding:host_id": "node"}}"#, &ids);
        ids
    }

    fn create(&self, project: &str, path: &str, body: &str) -> String {
        let (status, answer) = self.send(&entitled(project), "POST", path, body, true);
        assert_eq!(status, 201, "{path}: {answer}");
        let created: BTreeMap<String, Value> = serde_json::from_str(&answer).unwrap();
        let created = created.values().next().unwrap();
        created.get("id").unwrap_or(&created["fixed_port_id"]).as_str().unwrap().to_owned()
    }

    /// Runs a request, and undoes it unless it is to be kept.
    pub fn send(&self, caller: &Caller, method: &str, target: &str, body: &str, keep: bool) -> (u16, String) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let segments: Vec<String> = path.split('/').filter(|part| !part.is_empty()).map(str::to_owned).collect();
        let mut reply = None;
        let outcome = rest::find_route(self.fixture.routes(), &method.parse().unwrap(), &segments).and_then(
            |(RouteId(position), params)| {
                let route = &self.fixture.routes()[position];
                let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
                let (base_url, path, body) = (String::new(), path.to_owned(), serde_json::from_str(body).unwrap());
                let request =
                    Request { base_url, path, params, query, body, if_match: None, remote_checks: Default::default() };
                self.fixture.server.write(caller, |cx| {
                    reply = Some(self.fixture.server.handle(cx, RouteId(position), &request, route.writes)?);
                    if keep { Ok(()) } else { Err(Error::internal("undone")) }
                })
            },
        );
        let reply = reply.unwrap_or_else(|| Reply::from(outcome.unwrap_err()));
        (reply.status, String::from_utf8(reply.body).unwrap())
    }
}

/// The routes for QoS rules take the rule type as a parameter; this writes it out.
fn spelt_out(pattern: String) -> Vec<String> {
    let rule_types = RESOURCES.iter().filter_map(|(path, _)| path.strip_prefix("qos/policies/$policies/"));
    match pattern.strip_prefix("qos/policies/{}/{}") {
        Some(rest) => rule_types.map(|rules| format!("qos/policies/{{}}/{rules}{rest}")).collect(),
        None if pattern == "qos/{}/{}" => {
            rule_types.map(|rules| format!("qos/alias-{}/{{}}", rules.replace('_', "-"))).collect()
        }
        None => vec![pattern],
    }
}

/// The route's path with the victim's ids in it.
fn example_path(pattern: &str, ids: &Ids) -> String {
    let agent = Agent::id_of(if pattern.contains("l3") { "L3 agent" } else { "DHCP agent" }, "node").to_string();
    let mut path: Vec<&str> = Vec::new();
    for part in pattern.split('/') {
        let before = path.last().copied().unwrap_or_default();
        path.push(match (part, before) {
            ("{}", "tags") => "mine",
            ("{}", "quotas" | "auto-allocated-topology") => VICTIM,
            ("{}", "agents") => &agent,
            ("{}", "bindings") => "node",
            ("{}", "network-ip-availabilities" | "dhcp-networks") => &ids["networks"],
            ("{}", "l3-routers") => &ids["routers"],
            ("{}", _) => {
                let collection =
                    before.strip_prefix("alias-").map_or(before.to_owned(), |rules| rules.replace('-', "_"));
                ids.get(&collection).unwrap_or_else(|| panic!("{pattern} needs an example"))
            }
            _ => part,
        });
    }
    path.join("/")
}

fn example_body(method: &Method, pattern: &str, ids: &Ids) -> String {
    let word = last_word(pattern);
    if let Some((_, body)) = BODIES.iter().find(|(name, _)| *name == format!("{method} {word}")) {
        return fill(body, '$', ids);
    }
    let plain = word.strip_prefix("alias-").map_or(word.to_owned(), |rules| rules.replace('-', "_"));
    let Some((_, body)) = RESOURCES.iter().find(|(path, _)| last_word(path) == plain) else { return "null".to_owned() };
    let body: BTreeMap<String, Value> = serde_json::from_str(&fill(body, '$', ids)).unwrap();
    let (key, mut fields) = body.into_iter().next().unwrap();
    match *method {
        // What refers to nothing of the victim's is aimed at the victim by name.
        Method::POST if !pattern.contains("{}") && !private(ids).any(|id| fields.to_string().contains(id)) => {
            fields["project_id"] = VICTIM.into();
            json!({key: fields}).to_string()
        }
        // A second one must differ from the first.
        Method::POST => json!({key: fields}).to_string().replace("10.0.0.0/", "10.0.1.0/").replace("tcp", "udp"),
        Method::PUT if plain != word => json!({format!("alias_{key}"): {}}).to_string(),
        Method::PUT => json!({key: {}}).to_string(),
        _ => "null".to_owned(),
    }
}

/// A request on the victim's resources for each route: method, pattern, path and body.
pub(super) fn examples(cloud: &Cloud, victims: &Ids) -> Vec<(Method, String, String, String)> {
    let mut examples = Vec::new();
    for route in cloud.fixture.routes().iter().filter(|route| !PUBLIC.contains(&route.pattern.join("/").as_str())) {
        for pattern in spelt_out(route.pattern.join("/")) {
            let (path, body) = (example_path(&pattern, victims), example_body(&route.method, &pattern, victims));
            examples.push((route.method.clone(), pattern, path, body));
        }
    }
    examples
}

#[test]
fn no_route_shows_or_changes_another_projects_resources() {
    let cloud = Cloud::new();
    let victims = cloud.populate(VICTIM);
    let mut faults = Vec::new();
    for (method, pattern, path, body) in examples(&cloud, &victims) {
        let send = |caller| cloud.send(&caller, method.as_str(), &path, &body, false);
        let ((control, why), (status, answer)) = (send(entitled(VICTIM)), send(member(INTRUDER)));
        let refused = if method == Method::GET && !pattern.contains("{}") {
            let (_, aimed) =
                cloud.send(&member(INTRUDER), "GET", &format!("{path}?project_id={VICTIM}"), "null", false);
            let answer = answer.clone() + &aimed;
            !answer.contains(VICTIM) && !private(&victims).any(|id| answer.contains(id))
        } else {
            matches!(status, 403..=405)
                || answer.contains("other than the authenticated")
                || answer.contains("may share")
        };
        if !refused {
            faults.push(format!("{method} {pattern} gave the intruder {status} {answer}"));
        }
        if !matches!(control, 200..300 | 405 | 409) {
            faults.push(format!("{method} {pattern} needs a better example: {control} {why}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn another_projects_resource_cannot_be_named_and_looks_like_none() {
    let cloud = Cloud::new();
    let (victims, own) = (cloud.populate(VICTIM), cloud.populate(INTRUDER));
    let absent: Ids = victims.keys().map(|name| (name.clone(), Uuid::new_v4().to_string())).collect();
    let mut faults = Vec::new();
    for (request, body) in REFERENCES {
        let (method, path) = request.split_once(' ').unwrap();
        let [control, foreign, missing] = [&own, &victims, &absent].map(|named| {
            let fill = |template| fill(&fill(template, '$', &own), '@', named);
            cloud.send(&member(INTRUDER), method, &fill(path), &fill(body), false)
        });
        if !matches!(control.0, 200..300 | 409) || !(400..500).contains(&foreign.0) || foreign.0 != missing.0 {
            faults.push(format!("{request} {body}: own {control:?}, foreign {foreign:?}, missing {missing:?}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
