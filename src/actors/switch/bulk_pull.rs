//! Pulls the objects of a service that the server may lack.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, value::RawValue};
use tracing::warn;

use crate::{
    actors::rpc::Heartbeat,
    msgs::{Version, objects, resources::BulkPull},
};

pub(super) async fn bulk_pull<T: DeserializeOwned>(
    heartbeat: &Heartbeat,
    (kind, version): (&str, Version),
    filter_kwargs: Option<Map<String, Value>>,
) -> Result<Vec<T>> {
    let call = BulkPull { resource_type: kind.to_owned(), version: Some(version), filter_kwargs };
    let primitives = match heartbeat.bus().call_server(&call).await {
        Err(error) if error.is("InvalidResourceTypeClass") => Vec::new(),
        answer => answer?,
    };
    Ok(primitives.iter().filter_map(|primitive| read(kind, primitive)).collect())
}

/// One that cannot be read holds no other up.
pub(super) fn read<T: DeserializeOwned>(kind: &str, primitive: &RawValue) -> Option<T> {
    objects::data(primitive).inspect_err(|error| warn!("cannot read a {kind}: {error}")).ok()
}
