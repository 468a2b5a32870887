//! From where a request came from to whose it is.

use std::{net::IpAddr, time::Duration};

use isospin_model::Mac;
use serde_json::{Value, json};

use super::Scope;
use crate::{
    bus::{Bus, RpcError},
    msgs::{Target, dhcp::GetPorts, owners::ROUTER_INTERFACES, topics},
};

const TIMEOUT: Duration = Duration::from_secs(25);

pub(super) struct Instance {
    pub id: String,
    pub project: String,
}

/// The instance behind the one port that has `address` in `scope`. Nothing is cached: addresses change hands.
pub(super) async fn instance(bus: &Bus, scope: Scope, address: IpAddr) -> Result<Option<Instance>, RpcError> {
    let networks = match scope {
        Scope::Network(network) => vec![json!(network)],
        Scope::Router(router) => {
            let interfaces = ports(bus, json!({"device_id": [router], "device_owner": ROUTER_INTERFACES})).await?;
            interfaces.iter().map(|port| port["network_id"].clone()).collect()
        }
    };
    // To the server an empty list can mean every network.
    if networks.is_empty() {
        return Ok(None);
    }
    let filters = match mac_in(address) {
        Some(mac) => json!({"network_id": networks, "mac_address": [mac]}),
        None => json!({"network_id": networks, "fixed_ips": {"ip_address": [address]}}),
    };
    let [port] = &ports(bus, filters).await?[..] else { return Ok(None) };
    let text = |key: &str| port[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let project = text("project_id").or_else(|| text("tenant_id"));
    Ok(text("device_id").zip(project).map(|(id, project)| Instance { id, project }))
}

async fn ports(bus: &Bus, filters: Value) -> Result<Vec<Value>, RpcError> {
    let filters = filters.as_object().cloned().unwrap_or_default();
    bus.call_within(&Target::any(topics::PLUGIN), &GetPorts { filters }, TIMEOUT).await
}

/// The MAC that an IPv6 link-local address was made from; the server does not know such addresses.
fn mac_in(address: IpAddr) -> Option<Mac> {
    let IpAddr::V6(address) = address else { return None };
    let [.., a, b, c, _, _, d, e, f] = address.octets();
    Some(Mac([a ^ 2, b, c, d, e, f])).filter(|mac| mac.link_local() == address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_true_eui64_link_local_address_names_a_mac() {
        let mac = |address: &str| mac_in(address.parse().unwrap()).map(|mac| mac.to_string());
        assert_eq!(mac("fe80::f816:3eff:fe01:203").as_deref(), Some("fa:16:3e:01:02:03"));
        for other in ["fe80::f816:3e00:1:203", "2001:db8::f816:3eff:fe01:203", "10.0.0.1"] {
            assert_eq!(mac(other), None, "{other}");
        }
    }
}
