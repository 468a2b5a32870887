//! Seeded bad requests on every route: none may cause a 500 or a panic, and a refused one may change nothing.
//!
//! `ISOSPIN_API_SEEDS=FIRST..END` runs other seeds.

use std::collections::BTreeMap;

use actix_web::http::Method;
use fastrand::Rng;
use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::{api::Caller, server::framework::rest::Route};

const SETTINGS: &str = "service_plugins = router,port_forwarding,qos,segments,trunk,metering,conntrack_helper,ndp_proxy,log,local_ip\n\
                        [ml2]\nextension_drivers = port_security,qos,dns\n\
                        [ml2_type_vlan]\nnetwork_vlan_ranges = physnet1:100:110\n";

/// Lines of `NAME METHOD PATH BODY`, which all succeed. Later lines say `$NAME` for the id that one returned.
const EXAMPLES: &str = include_str!("examples.txt");

const ODD_TEXTS: &str = "| |\n|\0|é🕸|*|%|'|-1|0|1|4|6|67|4095|65536|true|default|ingress|icmp|58|slaac|vlan|flat|vxlan|\
    network:dhcp|network:router_interface|compute:nova|a.|fa:16:3e:00:00:01|ff:ff:ff:ff:ff:ff|0.0.0.0|10.0.0.1|\
    10.0.0.255|255.255.255.255|::|2001:db8::|0.0.0.0/0|0.0.0.0/1|10.0.0.0/8|10.0.0.0/31|10.0.0.1/32|255.255.255.252/30|\
    ::/0|8000::/1|2001:db8::/64|ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128|00000000-0000-0000-0000-000000000000";

struct World {
    fixture: Fixture,
    rng: Rng,
    /// Method, path segments and body.
    examples: Vec<(Method, Vec<String>, Value)>,
    ids: Vec<String>,
    /// The values seen for each key, in requests and in replies.
    vocabulary: BTreeMap<String, Vec<Value>>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            fixture: Fixture::new(SETTINGS),
            rng: Rng::with_seed(seed),
            examples: Vec::new(),
            ids: Vec::new(),
            vocabulary: BTreeMap::new(),
        };
        let mut names = BTreeMap::<String, String>::new();
        for line in EXAMPLES.lines() {
            let line = names.iter().rev().fold(line.to_owned(), |line, (name, id)| line.replace(name, id));
            let [name, method, path, body] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let (method, body) = (method.parse().unwrap(), serde_json::from_str(body).unwrap());
            let path: Vec<String> = path.split('/').map(str::to_owned).collect();
            let reply = world.fixture.send(&caller("admin,service"), &method, &path, Vec::new(), &body);
            let reply = reply.unwrap_or_else(|error| panic!("{line}: {error}"));
            if let Some(id) = reply.as_object().and_then(|reply| reply.values().next()?["id"].as_str()) {
                names.insert(format!("${name}"), id.to_owned());
                world.ids.push(id.to_owned());
            }
            world.learn(&body);
            world.learn(&reply);
            world.examples.push((method, path, body));
        }
        world
    }

    fn learn(&mut self, value: &Value) {
        for (key, value) in value.as_object().into_iter().flatten() {
            self.vocabulary.entry(key.clone()).or_default().push(value.clone());
            self.learn(value);
        }
        for item in value.as_array().into_iter().flatten() {
            self.learn(item);
        }
    }

    /// Every list that needs no id.
    fn snapshot(&self) -> Vec<Value> {
        let lists = self
            .fixture
            .routes()
            .iter()
            .filter(|route| route.method == Method::GET && !route.pattern.join("").contains("{}"));
        let read =
            |route: &Route| self.fixture.send(&caller("admin"), &Method::GET, &route.pattern, Vec::new(), &Value::Null);
        lists.map(|route| read(route).unwrap_or_else(|error| panic!("{:?}: {error}", route.pattern))).collect()
    }

    fn text(&self, rng: &mut Rng) -> String {
        match rng.u8(..10) {
            0 => "x".repeat(rng.usize(60..300)),
            1..4 => rng.choice(&self.ids).unwrap().clone(),
            _ => rng.choice(ODD_TEXTS.split('|').collect::<Vec<_>>()).unwrap().to_owned(),
        }
    }

    /// A key, and a value that it has had somewhere.
    fn word(&self, rng: &mut Rng) -> (String, Value) {
        let (key, values) = rng.choice(&self.vocabulary).unwrap();
        (key.clone(), rng.choice(values).unwrap().clone())
    }

    fn mutate(&self, rng: &mut Rng, value: &mut Value, depth: usize) {
        let descend = depth == 0 || rng.u8(..8) > 0;
        match value {
            Value::Object(entries) if descend => {
                match (rng.u8(..8), rng.choice(entries.keys().cloned().collect::<Vec<_>>())) {
                    (0, Some(key)) if depth > 0 => drop(entries.remove(&key)),
                    (1, Some(key)) if self.vocabulary.contains_key(&key) => {
                        entries[&key] = rng.choice(&self.vocabulary[&key]).unwrap().clone();
                    }
                    (3.., Some(key)) => self.mutate(rng, &mut entries[&key], depth + 1),
                    _ => entries.extend([self.word(rng)]),
                }
            }
            Value::Array(items) if descend && !items.is_empty() => match (rng.usize(..items.len()), rng.u8(..4)) {
                (index, 0) => items.push(items[index].clone()),
                (index, _) => self.mutate(rng, &mut items[index], depth + 1),
            },
            _ if rng.u8(..3) > 0 => *value = self.text(rng).into(),
            _ => {
                let odd = json!([null, true, false, 0, -1, 1.5, 129, 65535, u32::MAX, u64::MAX, [], [null], [{}], {}]);
                *value = rng.choice(odd.as_array().unwrap()).unwrap().clone();
            }
        }
    }

    /// Sends one request to a route, and returns its status.
    fn try_route(&mut self, route: usize) -> u16 {
        let mut rng = self.rng.fork();
        let Route { method, pattern, .. } = &self.fixture.routes()[route];
        let related =
            self.examples.iter().filter(|(_, path, _)| path.iter().zip(pattern).all(|(a, b)| b == "{}" || a == b));
        let score = |(verb, path, _): &&(Method, Vec<String>, Value)| {
            (path.len() == pattern.len(), path.len() >= pattern.len(), verb == method)
        };
        let best = related.clone().map(|example| score(&example)).max();
        let example = rng.choice(related.filter(|example| Some(score(example)) == best).collect::<Vec<_>>());
        let fill = |(position, part): (usize, &String)| match example.and_then(|(_, path, _)| path.get(position)) {
            _ if part != "{}" => part.clone(),
            Some(known) if rng.u8(..8) > 0 => known.clone(),
            _ => self.text(&mut rng),
        };
        let path: Vec<String> = pattern.iter().enumerate().map(fill).collect();
        let (mut body, mut query) = (Value::Null, Vec::new());
        for _ in 0..rng.u8(1..3) {
            if matches!(*method, Method::POST | Method::PUT) {
                body =
                    Some(body).filter(|body| !body.is_null()).or(example.map(|it| it.2.clone())).unwrap_or(json!({}));
                self.mutate(&mut rng, &mut body, 0);
            } else {
                let special =
                    ["limit", "marker", "sort_key", "sort_dir", "fields", "tags", "changed_since", "fixed_ips"];
                let key = if rng.bool() { rng.choice(special).unwrap().to_owned() } else { self.word(&mut rng).0 };
                query.push((key, self.text(&mut rng)));
            }
        }
        let caller = caller(if rng.u8(..4) == 0 { "member" } else { "admin,service" });
        let before = (*method != Method::GET && rng.u8(..40) == 0).then(|| self.snapshot());
        let request = format!("{method} {path:?} {query:?} {body}");
        let Err(error) = self.fixture.send(&caller, method, &path, query, &body) else { return 200 };
        assert!(error.status != 500 && !error.message.contains("conflict with other changes"), "{request}: {error}");
        assert!(before.is_none_or(|before| before == self.snapshot()), "{request} was refused, yet changed something");
        error.status
    }
}

fn caller(roles: &str) -> Caller {
    Caller { project_id: "p".into(), roles: roles.split(',').map(str::to_owned).collect(), ..Caller::default() }
}

#[test]
fn no_request_causes_a_server_error_or_a_partial_write() {
    let seeds = std::env::var("ISOSPIN_API_SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut statuses = BTreeMap::<u16, usize>::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut world = World::new(seed);
        let routes = world.fixture.routes().iter().enumerate();
        let (mut deletions, mut others): (Vec<_>, Vec<_>) =
            routes.flat_map(|(n, route)| [(n, route.method == Method::DELETE); 20]).partition(|(_, deletes)| *deletes);
        world.rng.shuffle(&mut others);
        world.rng.shuffle(&mut deletions);
        for (route, _) in others.into_iter().chain(deletions) {
            *statuses.entry(world.try_route(route)).or_default() += 1;
        }
        world.snapshot();
    }
    println!("{statuses:?}");
    assert!([200, 400, 403, 404, 409].iter().all(|status| statuses.contains_key(status)), "too shallow: {statuses:?}");
}
