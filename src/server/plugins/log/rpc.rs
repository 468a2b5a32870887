//! Stock agents' calls on the topic `logging-plugin`. isospin's agents pull the logs, and know the rest.

use serde_json::{Value, json};

use super::document::Log;
use crate::{
    api::Result,
    bus::Endpoint,
    msgs::log::{GetSgLogInfoForLogResources, GetSgLogInfoForPort, SECURITY_GROUP, TOPIC},
    server::{
        framework::{
            Catalog, Context, Meta,
            rpc::{RpcMethods, RpcTopic},
        },
        plugins::security_groups::rule_terms,
        records::{Port, SecurityGroupRule},
    },
};

pub(super) fn register(catalog: &mut Catalog) {
    catalog.add(RpcTopic(|_, _| Endpoint::new(TOPIC).without_fanout().workers(2)));
    catalog.add(RpcMethods(TOPIC, |topic| topic.read(for_port).read(for_log_resources)));
}

fn for_port(cx: &Context, call: &GetSgLogInfoForPort) -> Result<Vec<Value>> {
    let is_ours = call.resource_type.as_deref().is_none_or(|kind| kind == SECURITY_GROUP);
    let Some(port) = cx.get::<Port>(call.port_id)?.filter(|_| is_ours) else { return Ok(Vec::new()) };
    let logs = cx.find(Meta::by_project::<Log>(), &port.meta.project_id)?;
    logs.iter().filter(|log| log.covers(&port)).map(|log| describe(cx, log, &[&port])).collect()
}

fn for_log_resources(cx: &Context, call: &GetSgLogInfoForLogResources) -> Result<Vec<Value>> {
    let mut described = Vec::new();
    let logs = cx.get_many::<Log>(call.log_resources.iter().map(|log| log.id))?;
    // Told that a disabled log has no ports, the agent would forget whose flows the coming push is to remove.
    for log in logs.into_iter().filter(|log| log.enabled) {
        let candidates = match (log.target_id, log.resource_id) {
            (Some(port), _) => cx.get_many([port])?,
            (None, Some(group)) => cx.find(Port::BY_SECURITY_GROUPS, group)?,
            (None, None) => cx.find(Meta::by_project::<Port>(), &log.meta.project_id)?,
        };
        let is_filtered = |port: &Port| port.binding().level.is_some() && !port.is_trusted();
        let ports = Vec::from_iter(candidates.iter().filter(|port| log.covers(port) && is_filtered(port)));
        described.push(describe(cx, &log, &ports)?);
    }
    Ok(described)
}

fn describe(cx: &Context, log: &Log, ports: &[&Port]) -> Result<Value> {
    let mut ports_log = Vec::new();
    for port in ports {
        let mut rules = Vec::new();
        for &group in port.security_groups.iter().filter(|&&group| log.resource_id.is_none_or(|only| only == group)) {
            for rule in cx.find_shared(SecurityGroupRule::BY_SECURITY_GROUP_ID, group)? {
                let mut terms = rule_terms(&rule);
                terms.insert("security_group_id".into(), json!(group));
                rules.push(terms);
            }
        }
        ports_log.push(json!({"port_id": port.id, "security_group_rules": rules}));
    }
    Ok(json!({"id": log.id, "event": log.event, "project_id": log.meta.project_id, "ports_log": ports_log}))
}
