//! Pulls the QoS policies of each router's floating IPs and gateway. `plan::router` makes rules of them.

use std::{collections::BTreeSet, net::IpAddr};

use actix::Addr;
use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use isospin_model::QosPolicyId;
use isospin_supervision::Call;

use super::extension::Extension;
use crate::{
    actors::l3::cache::RouterCache,
    bus::{Bus, Endpoint},
    msgs::{
        actors::l3::RefreshWhere,
        objects::{self, Object, QosPolicy},
        resources::{Pull, Push, ResourceType},
        router_info::RouterInfo,
    },
};

const KIND: ResourceType = ResourceType::QosPolicy;

/// Stock has an extension for each.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Limited {
    FloatingIps,
    Gateway,
}

pub(crate) struct RateLimits {
    pub limited: Limited,
    pub bus: Bus,
    pub cache: Addr<RouterCache>,
}

impl Limited {
    fn name(self) -> &'static str {
        match self {
            Self::FloatingIps => "fip_qos",
            Self::Gateway => "gateway_ip_qos",
        }
    }

    /// The addresses that have a policy.
    fn addresses(self, router: &RouterInfo) -> Vec<(IpAddr, QosPolicyId)> {
        match self {
            Self::FloatingIps => {
                let all = router.floating_ips.iter().chain(&router.forwarding_ips);
                all.filter_map(|ip| Some((ip.floating_ip_address.into(), ip.qos_policy_id?))).collect()
            }
            Self::Gateway => {
                let policy = router.external_gateway_info.as_ref().and_then(|info| info.qos_policy_id);
                let own = router.gw_port.iter().flat_map(|port| &port.fixed_ips);
                own.filter_map(|ip| Some((ip.ip_address, policy?))).collect()
            }
        }
    }
}

impl Extension for RateLimits {
    fn alias(&self) -> Option<&'static str> {
        Some(self.limited.name())
    }

    fn endpoint(&self) -> Option<Endpoint> {
        let (cache, limited) = (self.cache.clone(), self.limited);
        Some(Endpoint::fanouts(limited.name(), [KIND.topic(KIND.oldest())]).on_cast(move |push: Push| {
            let ids = BTreeSet::from_iter(push.resource_list.iter().filter_map(|policy| objects::id_of(policy).ok()));
            let uses = move |router: &RouterInfo| limited.addresses(router).iter().any(|(_, id)| ids.contains(&id.0));
            cache.cast(RefreshWhere(Box::new(uses)));
        }))
    }

    fn complete<'a>(&'a self, router: &'a mut RouterInfo) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let addresses = self.limited.addresses(router);
            for id in BTreeSet::from_iter(addresses.iter().map(|&(_, id)| id)) {
                let call =
                    Pull { resource_type: KIND.to_string(), version: Some(KIND.oldest()), resource_id: id.to_string() };
                let about = || format!("QoS policy {id}");
                let Some(primitive) = self.bus.call_server(&call).await.with_context(about)? else { continue };
                let rules = QosPolicy::read(&primitive).with_context(about)?.rules;
                for &(address, policy) in &addresses {
                    if let IpAddr::V4(address) = address
                        && policy == id
                    {
                        router.limits.insert(address, rules.clone());
                    }
                }
            }
            Ok(())
        })
    }
}
