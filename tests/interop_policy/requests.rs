//! The same policy files and requests, given to a stock server and to ours.

use std::{collections::BTreeMap, fs, thread, time::Duration};

use fastrand::Rng;
use isospin_lab::{Api, Builder, Lab, Result, Role, Stock, Value, json, wait_within};

use crate::seeded::{pick, rng, rule};

const REQUESTS_PER_FILE: usize = 60;

const CHECKS: &[&str] = &[
    "@",
    "role:member",
    "role:helper",
    "rule:admin_only",
    "rule:admin_or_owner",
    "project_id:%(project_id)s",
    "rule:network_owner",
    "rule:shared",
    "rule:service_api",
    "user_id:ann",
    "is_admin:True",
];

const RULES: &str = "create_network create_network:shared create_network:mtu get_network get_network:mtu \
    get_network:provider:network_type update_network update_network:shared delete_network \
    create_subnet get_subnet update_subnet create_port create_port:fixed_ips \
    create_port:fixed_ips:ip_address create_port:fixed_ips:subnet_id create_port:mac_address create_port:device_owner \
    create_port:allowed_address_pairs create_port:allowed_address_pairs:ip_address create_port:binding:host_id \
    get_port get_port:binding:host_id update_port update_port:port_security_enabled update_port:binding:vnic_type \
    delete_port create_router create_router:external_gateway_info create_router:external_gateway_info:enable_snat \
    get_router update_router create_security_group_rule get_security_group_rule create_rbac_policy \
    create_rbac_policy:target_tenant default";

/// Project, user and roles.
const CALLERS: &[[&str; 3]] = &[
    ["staff", "root", "admin,member,reader"],
    ["staff", "nova", "service"],
    ["staff", "olga", "operator"],
    ["red", "ann", "member,reader"],
    ["red", "ann", "member,reader"],
    ["red", "bob", "reader"],
    ["red", "max", "manager,member,reader,helper"],
    ["red", "old", "helper"],
    ["blue", "ann", "member,reader"],
    ["blue", "eve", "member,reader,helper"],
];

/// Name, path and body. `$name` is the id of an earlier one.
const SCENE: &[(&str, &str, &str)] = &[
    ("public", "networks", r#"{"project_id": "staff", "router:external": true}"#),
    ("closed", "networks", r#"{"project_id": "red"}"#),
    ("open", "networks", r#"{"project_id": "red", "shared": true}"#),
    (
        "range",
        "subnets",
        r#"{"project_id": "red", "network_id": "$open", "ip_version": 4, "cidr": "10.0.0.0/16",
        "enable_dhcp": false, "allocation_pools": [{"start": "10.0.8.0", "end": "10.0.9.0"}]}"#,
    ),
    ("own", "ports", r#"{"project_id": "red", "network_id": "$closed"}"#),
    ("guest", "ports", r#"{"project_id": "blue", "network_id": "$open", "security_groups": []}"#),
    ("router", "routers", r#"{"project_id": "red"}"#),
    ("group", "security-groups", r#"{"project_id": "red"}"#),
    (
        "entry",
        "security-group-rules",
        r#"{"project_id": "red", "security_group_id": "$group", "direction": "ingress"}"#,
    ),
];

/// `#` is the number of the request. A DELETE's body first creates what it deletes.
const REQUESTS: &[(&str, &str)] = &[
    ("POST networks", "{}"),
    ("POST networks", r#"{"shared": false, "mtu": 1300}"#),
    ("POST networks", r#"{"shared": true}"#),
    ("GET networks", ""),
    ("GET networks/$closed", ""),
    ("GET networks/$open", ""),
    ("PUT networks/$closed", r#"{"name": "n#"}"#),
    ("PUT networks/$open", r#"{"shared": true}"#),
    ("DELETE networks", r#"{"project_id": "red"}"#),
    ("POST subnets", r#"{"network_id": "$closed", "ip_version": 6, "cidr": "fd00:#::/64", "enable_dhcp": false}"#),
    ("GET subnets/$range", ""),
    ("PUT subnets/$range", r#"{"name": "n#"}"#),
    ("POST ports", r#"{"network_id": "$closed"}"#),
    ("POST ports", r#"{"network_id": "$open", "fixed_ips": [{"subnet_id": "$range"}]}"#),
    ("POST ports", r#"{"network_id": "$open", "fixed_ips": [{"ip_address": "10.0.%.9"}]}"#),
    ("POST ports", r#"{"network_id": "$open", "device_owner": "network:other"}"#),
    ("POST ports", r#"{"network_id": "$open", "allowed_address_pairs": [{"ip_address": "10.9.9.9"}]}"#),
    ("POST ports", r#"{"network_id": "$open", "binding:host_id": ""}"#),
    ("GET ports", ""),
    ("GET ports/$own", ""),
    ("GET ports/$guest", ""),
    ("PUT ports/$own", r#"{"binding:vnic_type": "normal"}"#),
    ("PUT ports/$guest", r#"{"port_security_enabled": true}"#),
    ("DELETE ports", r#"{"project_id": "blue", "network_id": "$open"}"#),
    ("DELETE ports", r#"{"project_id": "red", "network_id": "$open", "device_owner": "compute:nova"}"#),
    ("POST routers", r#"{"external_gateway_info": {"network_id": "$public"}}"#),
    ("POST routers", r#"{"external_gateway_info": {"network_id": "$public", "enable_snat": false}}"#),
    ("GET routers", ""),
    ("PUT routers/$router", r#"{"name": "n#"}"#),
    (
        "POST security-group-rules",
        r#"{"security_group_id": "$group", "direction": "ingress", "protocol": "tcp",
        "port_range_min": #, "port_range_max": #}"#,
    ),
    ("GET security-group-rules/$entry", ""),
    (
        "POST rbac-policies",
        r#"{"object_type": "network", "object_id": "$public", "action": "access_as_shared",
        "target_tenant": "00000000000000000000000000000&"}"#,
    ),
];

/// Stock's pipeline, with the filter that makes a caller of the headers that Keystone's middleware would have set.
fn believing_headers() -> Result<String> {
    let pipeline = fs::read_to_string(Stock::install(None)?.program("../etc/neutron/api-paste.ini"))?;
    Ok(pipeline.replace("request_id fake_project_id", "request_id keystonecontext"))
}

struct Server {
    lab: Lab,
    is_stock: bool,
    ids: BTreeMap<&'static str, String>,
}

impl Server {
    fn start(is_stock: bool, new_defaults: bool) -> Result<Self> {
        let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 0).service("router");
        let lab = lab.set("oslo_policy", "enforce_new_defaults", &new_defaults.to_string());
        let lab = lab.set("quotas", "quota_router", "-1").set("quotas", "quota_rbac_policy", "-1");
        let stock = |lab: Builder| lab.stock(&[Role::Server]).set("DEFAULT", "api_paste_config", "headers.ini");
        let lab = if is_stock { stock(lab) } else { lab }.prepare()?;
        fs::write(lab.ctl().path("etc/headers.ini"), believing_headers()?)?;
        fs::write(lab.ctl().path("etc/policy.yaml"), "{}")?;
        lab.server().start()?;
        let mut server = Self { lab, is_stock, ids: BTreeMap::new() };
        let api = server.acting_as(CALLERS[0]);
        wait_within(Duration::from_secs(180), "the API answers", || Ok(api.get("networks").ok()))?;
        for (name, path, body) in SCENE {
            let id = server.create(path, body)?;
            server.ids.insert(name, id);
        }
        Ok(server)
    }

    fn acting_as(&self, [project, user, roles]: [&str; 3]) -> Api {
        self.lab.api().with_header("X-Project-Id", project).with_header("X-User-Id", user).with_header("X-Roles", roles)
    }

    fn fill(&self, text: &str) -> String {
        self.ids.iter().fold(text.to_owned(), |text, (name, id)| text.replace(&format!("${name}"), id))
    }

    /// Every rule lets this caller pass.
    fn create(&self, path: &str, body: &str) -> Result<String> {
        let api = self.acting_as(["staff", "setup", "admin,member,reader,setup"]);
        Ok(api.create(path, serde_json::from_str(&self.fill(body))?)?.id().to_owned())
    }

    fn use_rules(&self, rules: &Value) -> Result<()> {
        fs::write(self.lab.ctl().path("etc/policy.yaml"), rules.to_string())?;
        if !self.is_stock {
            return self.lab.ctl().isospin(&["reload"]).map(drop);
        }
        // Each of stock's workers notices the change in the middle of a request, and may answer that by both files.
        let api = self.acting_as(CALLERS[0]);
        thread::scope(|scope| {
            let warming = Vec::from_iter((0..16).map(|_| scope.spawn(|| api.get("networks"))));
            warming.into_iter().try_for_each(|request| request.join().unwrap().map(drop))
        })
    }

    /// The status, and which of the scene's resources and guarded attributes the answer shows.
    fn outcome(&self, caller: [&str; 3], request: &str, body: &str, with_tags: bool) -> Result<String> {
        let request = self.fill(request);
        let (method, path) = request.split_once(' ').unwrap();
        let collection = path.split('/').next().unwrap().replace('-', "_");
        let kind = collection.replace("ies", "ys").strip_suffix('s').unwrap().to_owned();
        let (path, body) = match method {
            "GET" => (path.to_owned(), Value::Null),
            "DELETE" => (format!("{path}/{}", self.create(path, body)?), Value::Null),
            _ => (path.to_owned(), json!({&kind: serde_json::from_str::<Value>(&self.fill(body))?})),
        };
        let reply = self.acting_as(caller).request(method, &path, body)?;
        let tags = (with_tags && kind != "security_group_rule").then_some("tags");
        let guarded = ["mtu", "provider:network_type", "binding:host_id"].into_iter().chain(tags);
        let attributes = guarded.filter(|name| reply.body[&kind].get(name).is_some());
        let listed = reply.body[&collection].as_array().cloned().unwrap_or_default();
        let names = self.ids.iter().filter(|(_, id)| listed.iter().any(|item| item["id"] == **id)).map(|it| *it.0);
        // For a parent that is out of reach, the two differ in which of these they answer.
        let status = if method == "POST" && reply.status == 404 { 403 } else { reply.status };
        Ok(format!("{status} {:?}", Vec::from_iter(attributes.chain(names))))
    }
}

fn rules(rng: &mut Rng) -> Value {
    let mut rules = json!({});
    for name in RULES.split_whitespace() {
        if rng.u8(..5) < 2 {
            rules[name] = format!("role:setup or ({})", rule(rng, CHECKS, 3)).into();
        }
    }
    for name in ["context_is_admin", "context_with_global_access"] {
        if rng.bool() {
            rules[name] = "role:admin or role:operator".into();
        }
    }
    rules
}

fn compare(new_defaults: bool, files: usize) -> Result<()> {
    let servers = [Server::start(true, new_defaults)?, Server::start(false, new_defaults)?];
    let (mut rng, mut differences, mut statuses) = (rng(), Vec::new(), BTreeMap::<String, usize>::new());
    for file in 0..files {
        let rules = rules(&mut rng);
        servers.iter().try_for_each(|server| server.use_rules(&rules))?;
        // The built-in defaults are not Neutron's text for callers without its usual roles.
        let is_all_evaluated = !new_defaults || rules.get("context_is_admin").is_some();
        let callers = Vec::from_iter(CALLERS.iter().copied().filter(|it| is_all_evaluated || it[2].contains("reader")));
        let before = differences.len();
        for number in (1..=REQUESTS_PER_FILE).map(|number| file * REQUESTS_PER_FILE + number) {
            let (caller, (request, body)) = (*pick(&mut rng, &callers), pick(&mut rng, REQUESTS));
            let body = body.replace('#', &number.to_string()).replace('&', &format!("{number:03}"));
            let body = body.replace("%.9", &format!("{}.{}", 1 + number / 200, 1 + number % 200));
            let [stock, ours] =
                servers.each_ref().map(|server| server.outcome(caller, request, &body, is_all_evaluated));
            let (stock, ours) = (stock?, ours?);
            *statuses.entry(stock[..3].to_owned()).or_default() += 1;
            if stock != ours {
                differences.push(format!("{caller:?} {request} {body}: stock {stock}, ours {ours}"));
            }
        }
        if differences.len() > before {
            differences.push(format!("under {rules:#}"));
        }
    }
    println!("stock's statuses: {statuses:?}");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(["200", "201", "204", "403", "404"].iter().all(|status| statuses.contains_key(*status)));
    Ok(())
}

#[test]
fn answers_are_those_of_stock() -> Result<()> {
    compare(true, 8)
}

#[test]
fn answers_under_the_old_defaults_are_those_of_stock() -> Result<()> {
    compare(false, 4)
}
