//! Passes the server's notifications on to the cache.

use actix::{Addr, Handler, Message};
use anyhow::{Context, Result};
use isospin_model::NetworkId;
use isospin_supervision::Call;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::warn;

use super::cache::NetworkCache;
use crate::{
    bus::Endpoint,
    msgs::{
        Method,
        actors::{
            dhcp::{NetworkChanged, PortChanged, PortDeleted},
            pulls::{PullAgain, Withdraw},
        },
        agent::AgentUpdated,
        dhcp::*,
        topics,
    },
};

pub(crate) fn endpoint(cache: &Addr<NetworkCache>) -> Endpoint {
    let changed = |payload: &Value, pointer| field(payload, pointer).map(NetworkChanged);
    Endpoint::new(topics::DHCP_AGENT)
        .on_cast(forward(cache, move |m: NetworkCreateEnd| changed(&m.payload, "/network/id")))
        .on_cast(forward(cache, move |m: NetworkUpdateEnd| changed(&m.payload, "/network/id")))
        .on_cast(forward(cache, |m: NetworkDeleteEnd| field(&m.payload, "/network_id").map(Withdraw::<NetworkId>)))
        .on_cast(forward(cache, move |m: SubnetCreateEnd| changed(&m.payload, "/subnet/network_id")))
        .on_cast(forward(cache, move |m: SubnetUpdateEnd| changed(&m.payload, "/subnet/network_id")))
        .on_cast(forward(cache, move |m: SubnetDeleteEnd| changed(&m.payload, "/network_id")))
        .on_cast(forward(cache, |m: PortCreateEnd| field(&m.payload, "/port").map(PortChanged)))
        .on_cast(forward(cache, |m: PortUpdateEnd| field(&m.payload, "/port").map(PortChanged)))
        .on_cast(forward(cache, |m: PortDeleteEnd| {
            Ok(PortDeleted(field(&m.payload, "/network_id")?, field(&m.payload, "/port_id")?))
        }))
        .on_cast(forward(cache, |_: AgentUpdated| Ok(PullAgain::Everything)))
}

fn forward<M, T, R>(cache: &Addr<NetworkCache>, read: R) -> impl Fn(M) + use<M, T, R>
where
    M: Method,
    T: Message<Result = ()> + Send + 'static,
    R: Fn(M) -> Result<T>,
    NetworkCache: Handler<T>,
{
    let cache = cache.clone();
    move |notification| match read(notification) {
        Ok(message) => cache.cast(message),
        Err(error) => warn!("ignoring {}: {error:#}", M::NAME),
    }
}

fn field<T: DeserializeOwned>(payload: &Value, pointer: &str) -> Result<T> {
    T::deserialize(payload.pointer(pointer).unwrap_or(&Value::Null)).with_context(|| format!("its {pointer} is wrong"))
}
