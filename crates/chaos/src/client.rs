//! Writes to the API until it acknowledges them, and remembers what it has acknowledged.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use isospin_lab::{Api, Resource, Value, json, wait_within};

use crate::{cloud::Cloud, journal::Journal, lock, report::Check};

/// In an order in which they can be deleted.
const COLLECTIONS: [&str; 13] = [
    "trunks",
    "floatingips",
    "routers",
    "ports",
    "subnets",
    "networks",
    "security-group-rules",
    "security-groups",
    "address-groups",
    "subnetpools",
    "address-scopes",
    "qos/policies",
    "metering/metering-labels",
];
/// Those that a lab without services lacks.
const OF_SERVICES: [&str; 3] = ["trunks", "qos/policies", "metering/metering-labels"];
/// What the server chooses and must then keep.
const ASSIGNED: [&str; 3] = ["mac_address", "fixed_ips", "floating_ip_address"];

pub(crate) struct Client {
    servers: Vec<Api>,
    /// Those that the lab has, in an order in which they can be deleted.
    pub collections: Vec<&'static str>,
    /// Keeps its labels apart from another client's.
    project: String,
    turn: AtomicUsize,
    labels: AtomicUsize,
    patience: Duration,
    journal: Arc<Journal>,
    /// By path: the acknowledged fields, or nothing after an acknowledged deletion.
    acknowledged: Mutex<BTreeMap<String, Option<BTreeMap<String, Value>>>>,
    /// What took several attempts to create, each with the query for its label.
    repeated: Mutex<Vec<(String, Resource)>>,
}

impl Client {
    pub(crate) fn new(cloud: &Cloud) -> Result<Self> {
        let servers = cloud.servers()?;
        let (project, turn, labels, acknowledged, repeated) = Default::default();
        let is_served = |collection: &&str| cloud.setup.has_services() || !OF_SERVICES.contains(collection);
        Ok(Self {
            servers,
            collections: COLLECTIONS.into_iter().filter(is_served).collect(),
            project,
            turn,
            labels,
            acknowledged,
            repeated,
            patience: cloud.setup.patience(),
            journal: cloud.journal.clone(),
        })
    }

    /// Acts as an admin of that project, as Nova does when it binds a port.
    pub(crate) fn in_project(self, project: &str) -> Self {
        let servers = self.servers.iter().map(|server| server.with_header("X-Project-Id", project)).collect();
        Self { servers, project: project.into(), ..self }
    }

    /// Asks the servers in turn. `attempt` is told whether an earlier one may have taken effect.
    fn insist<T>(&self, what: &str, mut attempt: impl FnMut(&Api, bool) -> Result<T>) -> Result<T> {
        let mut again = false;
        wait_within(self.patience, what, || {
            let server = &self.servers[self.turn.fetch_add(1, Ordering::Relaxed) % self.servers.len()];
            attempt(server, std::mem::replace(&mut again, true)).map(Some)
        })
    }

    pub(crate) fn list(&self, path: &str) -> Result<Vec<Resource>> {
        self.insist(&format!("the API lists {path}"), |api, _| api.list(path))
    }

    pub(crate) fn create(&self, collection: &str, mut fields: Value) -> Result<Resource> {
        // By the label, a creation whose answer was lost is found and not made twice.
        let label = format!("chaos{}-{}", self.project, self.labels.fetch_add(1, Ordering::Relaxed));
        fields["description"] = label.clone().into();
        let query = format!("{collection}?description={label}");
        let (made, again) = self.insist(&format!("the API creates one of {collection}"), |api, again| {
            let found = if again { api.list(&query)?.pop() } else { None };
            Ok((found.map_or_else(|| api.create(collection, fields.clone()), Ok)?, again))
        })?;
        if again {
            lock(&self.repeated).push((query, made.clone()));
        }
        self.acknowledge(&made, &fields);
        Ok(made)
    }

    /// A frozen server may carry out a request after HAProxy has given it up and the client has repeated it.
    pub(crate) fn delete_late_copies(&self) -> Result<()> {
        let repeated = std::mem::take(&mut *lock(&self.repeated));
        for (query, kept) in repeated {
            self.list(&query)?.iter().filter(|copy| copy.id() != kept.id()).try_for_each(|copy| self.delete(copy))?;
        }
        Ok(())
    }

    pub(crate) fn update(&self, resource: &Resource, fields: Value) -> Result<Resource> {
        let what = format!("the API updates {}", resource.path());
        let changed = self.insist(&what, |api, _| match api.update(resource, fields.clone()) {
            Err(_) if api.request("GET", &resource.path(), Value::Null)?.status == 404 => Ok(None),
            other => other.map(Some),
        })?;
        let Some(changed) = changed else { return Ok(self.lost(resource)) };
        self.acknowledge(&changed, &fields);
        Ok(changed)
    }

    pub(crate) fn delete(&self, resource: &Resource) -> Result<()> {
        let was_ours = lock(&self.acknowledged).insert(resource.path(), None).is_some();
        self.insist(&format!("the API deletes {}", resource.path()), |api, again| {
            match api.request("DELETE", &resource.path(), Value::Null)? {
                reply if reply.status != 404 => drop(reply.ok()?),
                _ if was_ours && !again => drop(self.lost(resource)),
                _ => {}
            }
            Ok(())
        })?;
        self.journal.record(|report| report.writes += 1);
        Ok(())
    }

    /// Gives a router an interface on a subnet, or takes it away.
    pub(crate) fn attach(&self, router: &Resource, subnet: &str, attached: bool) -> Result<()> {
        let action = format!("{}/{}_router_interface", router.path(), if attached { "add" } else { "remove" });
        self.act("PUT", &action, &json!({"subnet_id": subnet}), if attached { 400 } else { 404 })
    }

    /// Makes a request that is answered with the status `done` if an earlier attempt has taken effect.
    pub(crate) fn act(&self, method: &str, path: &str, body: &Value, done: u16) -> Result<()> {
        self.insist(&format!("the API does {path}"), |api, again| {
            let reply = api.request(method, path, body.clone())?;
            let done_before = again && reply.status == done;
            ensure!(
                matches!(reply.status, 200 | 201) || done_before,
                "it answered {}: {}",
                reply.status,
                reply.message()
            );
            Ok(())
        })?;
        self.journal.record(|report| report.writes += 1);
        Ok(())
    }

    fn lost(&self, resource: &Resource) -> Resource {
        self.journal.violation(Check::Writes, format!("{} was acknowledged and is gone", resource.path()));
        resource.clone()
    }

    fn acknowledge(&self, answer: &Resource, asked: &Value) {
        let names = asked.as_object().into_iter().flat_map(|fields| fields.keys()).map(String::as_str).chain(ASSIGNED);
        let fields = names.filter_map(|name| Some((name.to_owned(), unordered(answer.get(name)?))));
        lock(&self.acknowledged).entry(answer.path()).or_default().get_or_insert_default().extend(fields);
        self.journal.record(|report| report.writes += 1);
    }

    /// How the API differs from what it has acknowledged, and the addresses that it has given twice.
    pub(crate) fn audit(&self) -> Result<Vec<String>> {
        let mut stored = Vec::new();
        for collection in &self.collections {
            stored.extend(self.list(collection)?);
        }
        let mut acknowledged = lock(&self.acknowledged);
        let problems = [contradictions(&acknowledged, &stored), given_twice(&stored)].concat();
        acknowledged.retain(|_, fields| fields.is_some());
        Ok(problems)
    }
}

fn unordered(value: &Value) -> Value {
    let mut value = value.clone();
    if let Some(items) = value.as_array_mut() {
        items.sort_by_key(Value::to_string);
    }
    value
}

fn contradictions(
    acknowledged: &BTreeMap<String, Option<BTreeMap<String, Value>>>,
    stored: &[Resource],
) -> Vec<String> {
    let mut problems = Vec::new();
    for (path, fields) in acknowledged {
        match (fields, stored.iter().find(|resource| resource.path() == *path)) {
            (Some(_), None) => problems.push(format!("{path} was acknowledged and is gone")),
            (None, Some(_)) => problems.push(format!("{path} was deleted and is still there")),
            (Some(fields), Some(now)) => {
                let changed = fields.iter().filter(|(name, value)| unordered(&now[name]) != **value);
                problems.extend(changed.map(|(name, value)| format!("{path} has {name} {}, not {value}", now[name])));
            }
            (None, None) => {}
        }
    }
    problems
}

fn given_twice(stored: &[Resource]) -> Vec<String> {
    let (mut seen, mut problems) = (BTreeSet::new(), Vec::new());
    for port in stored.iter().filter(|resource| resource["mac_address"].is_string()) {
        for address in port.ips().iter().map(ToString::to_string).chain([port.text("mac_address").into()]) {
            if !seen.insert((port.text("network_id"), address.clone())) {
                problems.push(format!("{address} is given twice on network {}", port.text("network_id")));
            }
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(id: &str, network: &str, address: &str) -> Resource {
        let fields = json!({
            "id": id, "network_id": network, "mac_address": id, "fixed_ips": [{"ip_address": address}], "name": "old",
        });
        Resource::new("ports", fields)
    }

    #[test]
    fn an_address_may_be_given_once_on_each_network() {
        let ports = [port("a", "blue", "198.19.0.5"), port("b", "twin", "198.19.0.5"), port("c", "blue", "198.19.0.5")];
        assert_eq!(given_twice(&ports), ["198.19.0.5 is given twice on network blue"]);
    }

    #[test]
    fn each_way_of_losing_a_write_is_seen() {
        let named = |name: &str| Some(BTreeMap::from([("name".to_owned(), json!(name))]));
        let acknowledged = [("a", named("new")), ("b", None), ("c", named("old")), ("d", named("old")), ("e", None)];
        let acknowledged = acknowledged.into_iter().map(|(id, fields)| (format!("ports/{id}"), fields)).collect();
        assert_eq!(
            contradictions(&acknowledged, &["a", "b", "d"].map(|id| port(id, "blue", "198.19.0.5"))),
            [
                r#"ports/a has name "old", not "new""#,
                "ports/b was deleted and is still there",
                "ports/c was acknowledged and is gone"
            ]
        );
    }
}
