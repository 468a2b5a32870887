//! The policies that networks and ports use.

use isospin_model::QosPolicyId;
use isospin_store::Mark;

use super::policies;
use crate::{
    api::Result,
    server::{
        framework::{
            Context,
            rest::{self, Attribute, Body, Extension, Kind, entries},
        },
        records::{Network, Port, QosPolicy},
    },
};

pub(super) const NETWORKS: Extension<Network> = Extension {
    attributes: &[POLICY_ID],
    apply: |cx, body, _, network| apply(cx, body, &mut network.qos_policy_id),
    ..Extension::EMPTY
};

/// A new network gets its project's default policy. It is registered before [`NETWORKS`], so a request overrides it.
pub(super) const DEFAULT_POLICY: Extension<Network> = Extension {
    apply: |cx, _, before, network| {
        if before.is_none() {
            network.qos_policy_id = policies::default_policy(cx, &network.meta.project_id)?;
        }
        Ok(())
    },
    ..Extension::EMPTY
};

pub(super) const PORTS: Extension<Port> = Extension {
    attributes: &[POLICY_ID, Attribute::new("qos_network_policy_id", Kind::Any)],
    view: |cx, port, view| {
        let inherited = cx.shared::<Network>(port.network_id)?.and_then(|network| network.qos_policy_id);
        view.extend(entries! {"qos_network_policy_id": inherited});
        Ok(())
    },
    apply: |cx, body, _, port| apply(cx, body, &mut port.qos_policy_id),
    ..Extension::EMPTY
};

/// The attribute by which a resource uses a policy.
pub(super) const POLICY_ID: Attribute = Attribute::new("qos_policy_id", Kind::ID_OR_NULL).writable().filter();

/// Takes `qos_policy_id` from a request.
pub(super) fn apply(cx: &Context, body: &Body, policy: &mut Option<QosPolicyId>) -> Result<()> {
    body.get("qos_policy_id")?.map_or(Ok(()), |wanted| use_policy(cx, wanted, policy))
}

/// The caller must be able to see a policy that the resource does not have yet.
pub(super) fn use_policy(cx: &Context, wanted: Option<QosPolicyId>, policy: &mut Option<QosPolicyId>) -> Result<()> {
    if let Some(id) = wanted.filter(|&id| Some(id) != *policy) {
        rest::fetch_in_use::<QosPolicy>(cx, id)?;
    }
    *policy = wanted;
    Ok(())
}

/// Agents find a network's policy on its ports, so those change with it.
pub(super) fn follow_networks(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Network>(since)? {
        if let (Some(before), Some(after)) = (change.before, change.after)
            && before.qos_policy_id != after.qos_policy_id
        {
            for id in cx.find_ids(Port::BY_NETWORK_ID, [after.id])? {
                cx.lock::<Port>(id)?.map_or(Ok(()), |mut port| cx.touch(&mut port))?;
            }
        }
    }
    Ok(())
}
