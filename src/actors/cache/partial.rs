//! Finds members of a group by their addresses, when the server cannot list them all.

use std::{collections::BTreeSet, net::IpAddr};

use actix::Addr;
use anyhow::Result;
use isospin_model::SecurityGroupId;
use isospin_supervision::Call;
use serde::Deserialize;
use serde_json::{Map, json};
use uuid::Uuid;

use super::{actor::ResourceCache, fetch::Fetcher};
use crate::{
    msgs::{
        actors::cache::{CheckKnownMembers, PAGE, PulledPage, ReadRemoteSet, SetContents},
        dhcp::GetPorts,
    },
    plan::firewall::remote::RemoteSet,
};

/// Has the cache take in the members that have these fixed IPs.
pub(crate) async fn find_members(
    cache: &Addr<ResourceCache>,
    fetcher: &Fetcher,
    group: SecurityGroupId,
    mut addresses: BTreeSet<IpAddr>,
) -> Result<()> {
    if let SetContents::Members { members, .. } = cache.call(ReadRemoteSet(RemoteSet::Members(group))).await.value {
        for known in members.known().unwrap_or_default().values().flatten() {
            addresses.remove(&known.ip.addr());
        }
    }
    let (pull_request, _) = cache.call(CheckKnownMembers(group)).await;
    for page in Vec::from_iter(addresses).chunks(PAGE) {
        let filters = Map::from_iter([
            ("security_groups".to_owned(), json!([group])),
            ("fixed_ips".to_owned(), json!({"ip_address": page})),
        ]);
        let found = fetcher.heartbeat.bus().call_server(&GetPorts { filters }).await?;
        let ids = found.iter().map(|port| Uuid::deserialize(&port["id"])).collect::<Result<Vec<_>, _>>()?;
        cache.call(PulledPage(pull_request.clone(), fetcher.ports(&ids).await?)).await;
    }
    Ok(())
}
