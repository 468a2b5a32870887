//! Calls about other hosts' addresses, whose answers the cache does not keep. Every supported server has them.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use ipnet::IpNet;
use isospin_model::{NetworkId, PortId};
use serde::Deserialize;
use serde_json::{Map, json};
use tokio::sync::watch;

use super::Cache;
use crate::msgs::{
    dhcp::GetPorts,
    resources::{BulkPull, ResourceType},
};

#[derive(Deserialize)]
struct Subnet {
    #[serde(rename = "versioned_object.data")]
    data: SubnetFields,
}

#[derive(Deserialize)]
struct SubnetFields {
    cidr: IpNet,
}

#[derive(Deserialize)]
struct Owner {
    id: PortId,
    fixed_ips: Vec<FixedIp>,
}

#[derive(Deserialize)]
struct FixedIp {
    ip_address: IpAddr,
}

impl Cache {
    /// Changes whenever pushes may have been missed.
    pub(crate) fn full_pulls(&self) -> watch::Receiver<u64> {
        self.0.heartbeat.pulls()
    }

    pub(crate) async fn pull_subnets(&self, network: NetworkId) -> Result<Vec<IpNet>> {
        let (kind, filters) = (ResourceType::Subnet, Map::from_iter([("network_id".to_owned(), json!([network]))]));
        let call =
            BulkPull { resource_type: kind.to_string(), version: Some(kind.oldest()), filter_kwargs: Some(filters) };
        let subnets = self.0.heartbeat.bus().call_server(&call).await?;
        subnets.iter().map(|subnet| Ok(serde_json::from_str::<Subnet>(subnet.get())?.data.cidr)).collect()
    }

    /// The ports that have these fixed IPs.
    pub(crate) async fn pull_owners(
        &self,
        network: NetworkId,
        addresses: &[IpAddr],
    ) -> Result<BTreeMap<IpAddr, PortId>> {
        let filters = Map::from_iter([
            ("network_id".to_owned(), json!([network])),
            ("fixed_ips".to_owned(), json!({"ip_address": addresses})),
        ]);
        let mut owners = BTreeMap::new();
        for port in self.0.heartbeat.bus().call_server(&GetPorts { filters }).await? {
            let Owner { id, fixed_ips } = serde_json::from_value(port)?;
            owners.extend(fixed_ips.iter().map(|fixed| (fixed.ip_address, id)));
        }
        Ok(owners)
    }
}
