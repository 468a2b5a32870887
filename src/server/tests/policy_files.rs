//! What policy files are refused for, and that the rules of the others are enforced.

use std::collections::BTreeMap;

use actix_web::http::Method;
use expectorate::assert_contents;
use serde_json::{Value, json};

use super::isolation::{Cloud, INTRUDER, Ids, VICTIM, caller, entitled, examples, fill, member};
use crate::{
    api::Caller,
    server::{
        framework::policy::{self, Files},
        registry,
    },
    settings::{ConfigError, Settings},
};

/// Rules that no example in `isolation` meets: their lists are empty.
const WITHOUT_EFFECT_ON_EXAMPLES: [&str; 2] = ["get_availability_zone", "get_service_provider"];

struct Scene {
    cloud: Cloud,
    ids: Ids,
}

impl Scene {
    fn new() -> Self {
        let cloud = Cloud::new();
        Self { ids: cloud.populate(VICTIM), cloud }
    }

    fn load(&self, options: &str, rules: &str) -> Result<bool, ConfigError> {
        self.cloud.fixture.server.catalog.load_policy(&Settings::for_tests(options), Files::of(rules))
    }

    /// The rules for whole requests.
    fn actions(&self) -> Vec<&str> {
        let names = self.cloud.fixture.server.catalog.policy.names();
        names.filter(|name| !name.contains(':') || name.ends_with(":tags")).collect()
    }

    fn send(&self, caller: &Caller, request: &str, body: Value) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let (path, body) = (fill(path, '$', &self.ids), fill(&body.to_string(), '$', &self.ids));
        let (status, answer) = self.cloud.send(caller, method, &path, &body, false);
        (status, serde_json::from_str(&answer).unwrap_or_default())
    }
}

#[test]
fn every_action_is_refused_by_its_own_rule() {
    let scene = Scene::new();
    let (actions, examples) = (scene.actions(), examples(&scene.cloud, &scene.ids));
    let rules = BTreeMap::from_iter(actions.iter().map(|name| (name, format!("not role:no_{name}"))));
    scene.load("", &json!(rules).to_string()).unwrap();
    let mut unenforced = Vec::new();
    for action in actions.iter().filter(|action| !WITHOUT_EFFECT_ON_EXAMPLES.contains(action)) {
        let (allowed, refused) = (entitled("staff"), caller("staff", &["admin", "service", &format!("no_{action}")]));
        // The likeliest routes first, to save time.
        let mut candidates = Vec::from_iter(examples.iter().filter(|it| (it.0 == "GET") == action.starts_with("get_")));
        let words = Vec::from_iter(action.split(['_', ':', '-']).map(|word| word.trim_end_matches('y')));
        candidates.sort_by_cached_key(|it| (words.iter().filter(|word| !it.1.contains(*word)).count(), it.1.len()));
        let is_enforced = candidates.into_iter().any(|(method, _, path, body)| {
            let send = |caller| scene.cloud.send(caller, method.as_str(), path, body, false);
            let (status, answer) = send(&refused);
            match status {
                200 if method == Method::GET => answer.len() < send(&allowed).1.len(),
                404 => send(&allowed).0 < 300,
                _ => answer.contains(&format!("rule:{action} is disallowed")),
            }
        });
        if !is_enforced {
            unenforced.push(action);
        }
    }
    assert!(unenforced.is_empty(), "{unenforced:#?}");
}

#[test]
fn no_rule_opens_another_projects_resources() {
    let scene = Scene::new();
    let names = scene.cloud.fixture.server.catalog.policy.names();
    // These are about no project's resources, or are meant to be about other projects.
    let names = names.filter(|name| !["quota", "agent", "segment"].iter().any(|word| name.ends_with(word)));
    scene.load("", &json!(BTreeMap::from_iter(names.map(|name| (name, "@")))).to_string()).unwrap();
    for (method, pattern, path, body) in examples(&scene.cloud, &scene.ids) {
        let (status, answer) = scene.cloud.send(&member(INTRUDER), method.as_str(), &path, &body, false);
        let is_list = method == Method::GET && status == 200 && !answer.contains(VICTIM) && !pattern.ends_with("tags");
        assert!(is_list || (400..500).contains(&status), "{method} {pattern}: {status} {answer}");
    }
}

#[test]
fn rules_are_about_attributes_parents_and_callers() {
    let scene = Scene::new();
    let rules = r#"
        context_is_admin: role:operator
        context_with_global_access: role:auditor
        get_network: role:auditor or not field:networks:mtu=1400
        get_port:mac_address: "!"
        create_network: not field:networks:admin_state_up=True
        create_network:description: "!"
        create_router:project_id: "!"
        update_port: role:member and rule:network_owner
        update_port:extra_dhcp_opts:ip_version: "!"
        update_router:external_gateway_info:enable_snat: role:member
        delete_routers_tags: "!"
        update_floatingip_port_forwarding: rule:ext_parent_owner and field:port_forwardings:protocol=tcp
        create_rbac_policy:action: not field:rbac_policy:action=access_as_external
    "#;
    scene.load("", rules).unwrap();
    let (owner, auditor) = (member(VICTIM), caller("staff", &["auditor"]));
    let (operator, admin) = (caller("staff", &["operator"]), caller("staff", &["admin"]));
    let options = |option| json!({"port": {"extra_dhcp_opts": [option]}});
    let gateway = json!({"router": {"external_gateway_info": {"network_id": "$public", "enable_snat": true}}});
    let forwarding = "PUT floatingips/$floatingips/port_forwardings/$port_forwardings";
    let grant = |action, to| json!({"rbac_policy": {"object_type": "network", "object_id": "$bare", "action": action, "target_project": to}});
    for (caller, request, body, expected) in [
        (&operator, "GET routers/$routers", Value::Null, 200),
        (&admin, "GET routers/$routers", Value::Null, 404),
        (&auditor, "GET networks/$networks", Value::Null, 200),
        (&auditor, "DELETE networks/$bare", Value::Null, 403),
        (&owner, "GET networks/$networks", Value::Null, 404),
        (&owner, "POST ports", json!({"port": {"network_id": "$networks"}}), 201),
        (&owner, "POST networks", json!({"network": {}}), 403),
        (&owner, "POST networks", json!({"network": {"admin_state_up": "false"}}), 201),
        (&owner, "POST networks", json!({"network": {"admin_state_up": false, "description": "a"}}), 403),
        (&owner, "POST networks", json!({"network": {"admin_state_up": false, "shared": true}}), 403),
        (&owner, "PUT ports/$ports", options(json!({"opt_name": "mtu", "opt_value": "1400"})), 200),
        (&owner, "PUT ports/$ports", options(json!({"opt_name": "mtu", "opt_value": "1400", "ip_version": 4})), 403),
        (&owner, "POST routers", json!({"router": {"tenant_id": VICTIM}}), 403),
        (&owner, "DELETE ports/$ports", Value::Null, 403),
        (&owner, "PUT routers/$routers", gateway, 200),
        (&owner, "DELETE routers/$routers/tags", Value::Null, 403),
        (&owner, forwarding, json!({"port_forwarding": {"internal_port": 81}}), 200),
        (&owner, forwarding, json!({"port_forwarding": {"protocol": "udp"}}), 403),
        (&owner, "POST rbac-policies", grant("access_as_shared", "other"), 201),
        (&owner, "POST rbac-policies", grant("access_as_shared", "*"), 403),
        (&owner, "POST rbac-policies", grant("access_as_external", "other"), 403),
    ] {
        let (status, answer) = scene.send(caller, request, body.clone());
        assert_eq!(status, expected, "{request} {body}: {answer}");
    }
    let (_, shown) = scene.send(&owner, "GET ports/$ports", Value::Null);
    let has = |name| shown["port"].get(name).is_some();
    assert!(has("name") && !has("mac_address") && !has("binding:host_id"), "{shown}");

    // A bad load changes nothing.
    scene.load("", "get_network: rule:admin_onyl").unwrap_err();
    assert_eq!(scene.send(&auditor, "GET networks/$networks", Value::Null).0, 200);

    let (no_role, network) = (caller(VICTIM, &["_member_"]), json!({"network": {}}));
    scene.load("", "").unwrap();
    assert_eq!(scene.send(&no_role, "POST networks", network.clone()).0, 403);
    scene.load("[oslo_policy]\nenforce_new_defaults = false", "delete_network: '!'").unwrap();
    assert_eq!(scene.send(&no_role, "POST networks", network).0, 201);
    assert_eq!(scene.send(&owner, "DELETE networks/$bare", Value::Null).0, 403);
    assert_eq!(scene.send(&admin, "DELETE networks/$bare", Value::Null).0, 204);
}

#[test]
fn mistakes_are_named_with_their_line() {
    let settings = Settings::for_tests("");
    let catalog = registry::catalog(&settings);
    let doubling = (0..20).map(|n| format!("r{n}: rule:r{0} and rule:r{0}\n", n + 1)).collect::<String>();
    let chain = (0..200).map(|n| format!("r{n}: rule:r{}\n", n + 1)).collect::<String>();
    let mut said = String::new();
    for file in [
        "create_network: role:a or\nget_port:\n",
        "a: '@'\n  b: '!'",
        "create_netwrok: '!'\nCreate_Network: '!'\ncreate_port:fixed_ips:ip_adress: '!'\nget_network_shared: '!'",
        "create_network: rule:admin_onyl\nget_port: rol:admin\nget_router: http://judge/\ndelete_port: http:judge",
        "create_network: not field:networks:shard=True and field:networks:router:external=True",
        "context_is_admin: rule:admin_only",
        "admin_only: http://judge/",
        "get_port:fixed_ips:ip_address: '!'\ndelete_port:name: '!'\ncreate_default_security_group: '!'",
        &doubling,
        &chain,
        // The rest can be used.
        "create_pool: '!'\ncreate_port:colour: '!'\nadd_external_gateways: '!'\nget_port: rule:gone or tenant:x",
        "get_port: '!'\nget_port: '@'\nget_ports_tags: '!'\nget_port:tags: '@'",
        "mine: role:a\ncreate_network: rule:mine\nowner: (project_id:%(project_id)s)\nget_networks_tags: '!'",
    ] {
        let review = policy::review(&catalog.policy, &settings, &Files::of(file));
        said.extend(review.problems.iter().map(|remark| format!("refused: {remark}\n")));
        said.extend(review.ignored.iter().map(|remark| format!("ignored: {remark}\n")));
        let in_force = review.differences.iter().filter(|_| review.problems.is_empty());
        said.extend(in_force.map(|it| format!("differs: {}: {}: {}\n", it.origin, it.name, it.rule)));
        said += "\n";
    }
    assert_contents("tests/output/policy_remarks.txt", &said);
}

/// A request that is added must declare its rule, which takes it off this list.
#[test]
fn the_rules_of_neutron_that_judge_no_request_are_listed() {
    let settings = Settings::for_tests("");
    let names = include_str!("../framework/policy/neutron_rules.tsv").lines().filter_map(|it| it.split('\t').next());
    let file = json!(BTreeMap::from_iter(names.map(|name| (name, "role:a"))));
    let review = policy::review(&registry::catalog(&settings).policy, &settings, &Files::of(&file.to_string()));
    let is_for_request = |name: &&str| {
        ["get", "create", "update", "delete", "add", "remove", "onboard"].iter().any(|verb| name.starts_with(verb))
    };
    let names = review.ignored.iter().map(|remark| remark.option.as_str()).filter(is_for_request);
    assert_contents("tests/output/policy_rules_unused.txt", &String::from_iter(names.map(|name| format!("{name}\n"))));
}

#[test]
fn rules_for_other_actions_neither_open_nor_hide_a_resource() {
    let scene = Scene::new();
    scene.load("", "context_is_admin: role:operator\nget_port:hints: http://judge/").unwrap();
    assert_eq!(scene.send(&member(VICTIM), "GET ports/$ports", Value::Null).0, 200);

    let group = json!({"object_type": "address_group", "object_id": "$address-groups"});
    let mut grant = json!({"rbac_policy": group});
    (grant["rbac_policy"]["action"], grant["rbac_policy"]["target_project"]) =
        (json!("access_as_shared"), json!(INTRUDER));
    let grant = fill(&grant.to_string(), '$', &scene.ids);
    assert_eq!(scene.cloud.send(&member(VICTIM), "POST", "rbac-policies", &grant, true).0, 201);
    assert_eq!(scene.send(&member(INTRUDER), "GET address-groups/$address-groups", Value::Null).0, 200);

    scene.load("", "get_agent: role:ops").unwrap();
    let rule = json!({"security_group_rule": {"security_group_id": "$security-groups", "direction": "ingress"}});
    let (status, answer) = scene.send(&caller(INTRUDER, &["member", "service"]), "POST security-group-rules", rule);
    assert_eq!(status, 404, "{answer}");
}
