//! Agents' calls on the topic `trunk`.

use std::collections::{BTreeMap, BTreeSet};

use isospin_model::{PortId, TrunkId};
use serde_json::Value;

use super::bindings::{self, Location};
use crate::{
    api::Result,
    bus::Endpoint,
    msgs::trunk::{TOPIC, TrunkStatus, UpdateSubportBindings, UpdateTrunkStatus},
    server::{
        framework::{
            Catalog, Context,
            rpc::{RpcMethods, RpcTopic, view},
        },
        records::{Port, TrunkRole},
    },
};

pub(super) fn register(catalog: &mut Catalog) {
    catalog.add(RpcTopic(|_, workers| Endpoint::new(TOPIC).without_fanout().workers(workers)));
    catalog.add(RpcMethods(TOPIC, |topic| topic.write(update_subport_bindings).write(update_trunk_status)));
}

/// They have been bound with their parent. This tries again where that failed, or somebody has undone it.
fn update_subport_bindings(cx: &Context, call: &UpdateSubportBindings) -> Result<BTreeMap<TrunkId, Vec<Value>>> {
    let mut asked = BTreeMap::<TrunkId, BTreeSet<PortId>>::new();
    for subport in &call.subports {
        asked.entry(subport.trunk_id).or_default().insert(subport.port_id);
    }
    let mut answer = BTreeMap::<TrunkId, Vec<Value>>::new();
    for (id, ports) in asked {
        let location =
            bindings::lock(cx, id, ports.iter().copied())?.map(|(_, parent)| Location::of(&parent)).unwrap_or_default();
        if location.host.is_empty() {
            continue;
        }
        let mut status = TrunkStatus::Build;
        // An agent may ask late, for a port that has left the trunk.
        let members = cx.get_many::<Port>(ports)?.into_iter().filter(|port| port.trunk == Some(TrunkRole::SubPort(id)));
        for member in members {
            match bindings::bind(cx, member.id, &location)? {
                Some(port) if !bindings::has_failed(&port) => answer.entry(id).or_default().push(view(cx, &port)?),
                _ => status = TrunkStatus::Error,
            }
        }
        bindings::set_status(cx, id, status)?;
    }
    Ok(answer)
}

fn update_trunk_status(cx: &Context, call: &UpdateTrunkStatus) -> Result<()> {
    match bindings::lock(cx, call.trunk_id, [])? {
        // A late report must not bring up a trunk whose guest has gone.
        Some((trunk, parent)) if !parent.binding().host.is_empty() => bindings::set_status(cx, trunk.id, call.status),
        _ => Ok(()),
    }
}
