//! Calls that read resources, as versioned objects or as REST dictionaries.

use std::collections::BTreeSet;

use serde_json::Value;
use uuid::Uuid;

use crate::{
    msgs::{
        Version,
        dhcp::{GetDhcpPort, GetNetworks, GetPorts},
        l2::{GetNetworkDetails, GetPortsByVnicTypeAndHost},
        resources::{BulkPull, GetPortIds, Primitive, Pull},
    },
    server::{
        Context, Error, Result,
        objects::{self, Versioned, items},
        records::{AddressGroup, Network, Port, PortForwarding, QosPolicy, SecurityGroup, SecurityGroupRule, Subnet},
        rest::{self, Object, Query, Resource, object},
    },
};

pub(crate) fn bulk_pull(cx: &Context, call: &BulkPull) -> Result<Vec<Primitive>> {
    pull_any(cx, &call.resource_type, call.version, call.filter_kwargs.as_ref().unwrap_or(&Object::new()))
}

pub(crate) fn pull(cx: &Context, call: &Pull) -> Result<Option<Primitive>> {
    Ok(pull_any(cx, &call.resource_type, call.version, &object! {"id": call.resource_id})?.pop())
}

fn pull_any(cx: &Context, kind: &str, version: Option<Version>, filters: &Object) -> Result<Vec<Primitive>> {
    let pull = match kind {
        Port::TYPE => objects::pull::<Port>,
        Network::TYPE => objects::pull::<Network>,
        Subnet::TYPE => objects::pull::<Subnet>,
        SecurityGroup::TYPE => objects::pull::<SecurityGroup>,
        SecurityGroupRule::TYPE => objects::pull::<SecurityGroupRule>,
        AddressGroup::TYPE => objects::pull::<AddressGroup>,
        QosPolicy::TYPE => objects::pull::<QosPolicy>,
        PortForwarding::TYPE => objects::pull::<PortForwarding>,
        _ => return Err(Error::bad_request("InvalidResourceTypeClass", format!("Invalid resource type {kind:?}"))),
    };
    pull(cx, version, filters)
}

/// Reads only the index.
pub(crate) fn get_port_ids(cx: &Context, call: &GetPortIds) -> Result<Vec<Uuid>> {
    let mut found = None::<BTreeSet<String>>;
    for (field, values) in &call.filters {
        let mut keys = <Port as Versioned>::INDEXED.iter().chain(&[("device_owner", "device_owner")]);
        let (_, key) = keys
            .find(|(name, _)| name == field)
            .ok_or_else(|| Error::invalid(format!("ports cannot be listed by {field:?}")))?;
        let ids = cx.find_ids::<Port>(key, items(values).iter().filter_map(Value::as_str))?.into_iter();
        found = Some(ids.filter(|id| found.as_ref().is_none_or(|found| found.contains(id))).collect());
    }
    Ok(found.into_iter().flatten().filter_map(|id| id.parse().ok()).collect())
}

pub(crate) fn get_ports(cx: &Context, call: &GetPorts) -> Result<Vec<Value>> {
    views::<Port>(cx, &call.filters, &[])
}

pub(crate) fn get_ports_by_vnic_type_and_host(cx: &Context, call: &GetPortsByVnicTypeAndHost) -> Result<Vec<Value>> {
    let ports = cx.find::<Port>("binding:host_id", &call.host)?;
    let there = |port: &&Port| port.bindings.iter().any(|it| it.host == call.host && it.vnic_type == call.vnic_type);
    ports.iter().filter(there).map(|port| view(cx, port)).collect()
}

pub(crate) fn get_dhcp_port(cx: &Context, call: &GetDhcpPort) -> Result<Value> {
    view(cx, &rest::fetch::<Port>(cx, call.port_id)?)
}

pub(crate) fn get_networks(cx: &Context, call: &GetNetworks) -> Result<Vec<Value>> {
    views::<Network>(cx, call.filters.as_ref().unwrap_or(&Object::new()), call.fields.as_deref().unwrap_or_default())
}

pub(crate) fn get_network_details(cx: &Context, call: &GetNetworkDetails) -> Result<Value> {
    view(cx, &rest::fetch::<Network>(cx, call.network)?)
}

/// The resource as an admin sees it over REST.
pub(crate) fn view(cx: &Context, resource: &impl Resource) -> Result<Value> {
    Ok(rest::present(cx, resource)?.into())
}

pub(super) fn views<R: Resource>(cx: &Context, filters: &Object, fields: &[String]) -> Result<Vec<Value>> {
    let Some(pairs) = as_query(filters) else { return Ok(Vec::new()) };
    let page = rest::select(cx, &Query::parse(cx, R::ATTRIBUTES, &pairs)?, |_: R, mut view| {
        view.retain(|name, _| fields.is_empty() || fields.contains(name));
        Value::from(view)
    })?;
    Ok(page.into_iter().map(|(_, view)| view).collect())
}

/// The filters as a query string would have them. `None` if one accepts no value, which no query string can say.
fn as_query(filters: &Object) -> Option<Vec<(String, String)>> {
    let texts = |values: &Value| {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Some(items(values).iter().map(text).collect::<Vec<_>>()).filter(|texts| !texts.is_empty())
    };
    let mut pairs = Vec::new();
    for (name, values) in filters {
        if let Value::Object(parts) = values {
            for (part, values) in parts {
                pairs.extend(texts(values)?.into_iter().map(|text| (name.clone(), format!("{part}={text}"))));
            }
        } else {
            pairs.extend(texts(values)?.into_iter().map(|text| (name.clone(), text)));
        }
    }
    Some(pairs)
}
