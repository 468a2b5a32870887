//! Calls that read resources, as versioned objects or as REST dictionaries.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{
    api::{Error, Result},
    msgs::{
        Method, Notification,
        dhcp::{GetDhcpPort, GetNetworks, GetPorts},
        l2::{GetNetworkDetails, GetPortsByVnicTypeAndHost},
        objects::id_of,
        resources::{BulkPull, Event, GetPortIds, Primitive, Pull, Push},
        topics,
    },
    server::{
        framework::{
            Catalog, Context,
            objects::{ObjectType, Versioned, items},
            outbox::renewal::{self, Renewal, Renewer},
            rest::{self, Object},
            rpc::{RpcMethods, view, views},
        },
        records::{Network, Port},
    },
};

pub(super) fn register(catalog: &mut Catalog) {
    catalog.add(RpcMethods(topics::PLUGIN, |topic| {
        topic
            .read(bulk_pull)
            .read(pull)
            .read(get_port_ids)
            .read(get_ports)
            .read(get_ports_by_vnic_type_and_host)
            .read(get_dhcp_port)
            .read(get_networks)
            .read(get_network_details)
    }));
    catalog.add(Renewer(&[Push::NAME], renew_push));
}

fn bulk_pull(cx: &Context, call: &BulkPull) -> Result<Vec<Primitive>> {
    (object_type(cx, &call.resource_type)?.pull)(
        cx,
        call.version,
        call.filter_kwargs.as_ref().unwrap_or(&Object::new()),
    )
}

fn pull(cx: &Context, call: &Pull) -> Result<Option<Primitive>> {
    let ObjectType { pulled_by, pull, .. } = object_type(cx, &call.resource_type)?;
    Ok(pull(cx, call.version, &Object::from_iter([((*pulled_by).to_owned(), json!(call.resource_id))]))?.pop())
}

fn object_type<'a>(cx: &Context<'a>, name: &str) -> Result<&'a ObjectType> {
    let unknown = || Error::bad_request("InvalidResourceTypeClass", format!("Invalid resource type {name:?}"));
    ObjectType::named(cx.catalog, name).ok_or_else(unknown)
}

/// Reads only the index.
fn get_port_ids(cx: &Context, call: &GetPortIds) -> Result<Vec<Uuid>> {
    let mut found = None::<BTreeSet<String>>;
    for (field, values) in &call.filters {
        let mut keys = <Port as Versioned>::INDEXED.iter().chain(&[("device_owner", Port::BY_DEVICE_OWNER)]);
        let (_, key) = keys
            .find(|(name, _)| name == field)
            .ok_or_else(|| Error::invalid(format!("ports cannot be listed by {field:?}")))?;
        let ids = cx.find_ids(*key, items(values).iter().filter_map(Value::as_str))?.into_iter();
        found = Some(ids.filter(|id| found.as_ref().is_none_or(|found| found.contains(id))).collect());
    }
    Ok(found.into_iter().flatten().filter_map(|id| id.parse().ok()).collect())
}

fn get_ports(cx: &Context, call: &GetPorts) -> Result<Vec<Value>> {
    views::<Port>(cx, &call.filters, &[])
}

fn get_ports_by_vnic_type_and_host(cx: &Context, call: &GetPortsByVnicTypeAndHost) -> Result<Vec<Value>> {
    let ports = cx.find(Port::BY_HOST, &call.host)?;
    let there = |port: &&Port| port.bindings.iter().any(|it| it.host == call.host && it.vnic_type == call.vnic_type);
    ports.iter().filter(there).map(|port| view(cx, port)).collect()
}

fn get_dhcp_port(cx: &Context, call: &GetDhcpPort) -> Result<Value> {
    view(cx, &rest::fetch::<Port>(cx, call.port_id)?)
}

pub(crate) fn get_networks(cx: &Context, call: &GetNetworks) -> Result<Vec<Value>> {
    views::<Network>(cx, call.filters.as_ref().unwrap_or(&Object::new()), call.fields.as_deref().unwrap_or_default())
}

fn get_network_details(cx: &Context, call: &GetNetworkDetails) -> Result<Value> {
    view(cx, &rest::fetch::<Network>(cx, call.network)?)
}

fn renew_push(cx: &Context, old: &Notification) -> Result<Renewal> {
    match renewal::arguments::<Push>(old)? {
        // An object with no id of its own, such as a subport, may have come and gone many times since.
        push if push.resource_list.iter().any(|primitive| id_of(primitive).is_err()) => Ok(Renewal::Pull),
        Push { event_type: Event::Deleted, .. } => renewal::repeat(cx, old),
        push => present_objects(cx, push),
    }
}

/// The objects as they are now, without those that have been deleted.
fn present_objects(cx: &Context, Push { resource_list, event_type }: Push) -> Result<Renewal> {
    let Some(first) = resource_list.first() else { return Ok(Renewal::Obsolete) };
    let first: Value = serde_json::from_str(first.get()).map_err(Error::internal)?;
    let ids: Vec<_> = resource_list.iter().filter_map(|primitive| id_of(primitive).ok()).collect();
    let pull = BulkPull {
        resource_type: first["versioned_object.name"].as_str().unwrap_or_default().to_owned(),
        version: first["versioned_object.version"].as_str().and_then(|version| version.parse().ok()),
        filter_kwargs: Some(Map::from_iter([("id".to_owned(), json!(ids))])),
    };
    let resource_list = bulk_pull(cx, &pull)?;
    renewal::cast_if(!resource_list.is_empty(), &Push { resource_list, event_type })
}
