//! Who is on a distributed router's subnets. It is pulled once, and then follows the server's notifications.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use isospin_model::{Mac, SubnetId};
use serde::Deserialize;

use super::Agent;
use crate::msgs::{
    Target,
    l3::{ArpChange, ArpEntry, GetPortsBySubnet, single_address},
    owners,
    router_info::{Neighbour, RouterInfo},
    topics,
};

/// Ports whose addresses are answered for elsewhere, or by another MAC address than their own.
const NOT_NEIGHBOURS: [&str; 5] = [
    owners::ROUTER_INTERFACE,
    owners::DISTRIBUTED_INTERFACE,
    owners::REPLICATED_INTERFACE,
    "neutron:LOADBALANCER",
    "neutron:LOADBALANCERV2",
];

pub(super) enum News {
    Came(ArpChange),
    Went(ArpChange),
}

impl News {
    fn change(&self) -> &ArpChange {
        let (Self::Came(change) | Self::Went(change)) = self;
        change
    }

    /// Says whether the router changed.
    pub(super) fn tell(&self, router: &mut RouterInfo) -> bool {
        let ArpChange { router_id, arp_table: ArpEntry { ip_address, mac_address, subnet_id } } = *self.change();
        let Some(known) = router.neighbours.get_mut(&subnet_id).filter(|_| router.id == router_id) else {
            return false;
        };
        match self {
            Self::Came(_) => known.insert(ip_address, mac_address) != Some(mac_address),
            // The address may already be another port's.
            Self::Went(_) => known.get(&ip_address) == Some(&mac_address) && known.remove(&ip_address).is_some(),
        }
    }
}

impl Agent {
    pub(super) fn hear(&self, news: News) {
        self.routers.modify(news.change().router_id, |router| news.tell(router));
        if let Some(missed) = self.news_during_pull.borrow_mut().as_mut() {
            missed.push(news);
        }
    }

    /// Asks the server about the subnets that `earlier` knows nothing of.
    pub(super) async fn add_neighbours(&self, router: &mut RouterInfo, earlier: Option<&RouterInfo>) -> Result<()> {
        for subnet_id in router.interfaces.iter().flat_map(|port| &port.fixed_ips).map(|fixed| fixed.subnet_id) {
            let known = match earlier.and_then(|earlier| earlier.neighbours.get(&subnet_id)) {
                Some(known) => known.clone(),
                None => {
                    let call = GetPortsBySubnet { host: self.site.settings.common.host.clone(), subnet_id };
                    let ports = self.bus.call(&Target::any(topics::L3_PLUGIN), &call).await?;
                    addresses(ports.iter().map(Neighbour::deserialize).collect::<Result<_, _>>()?, subnet_id)
                }
            };
            router.neighbours.insert(subnet_id, known);
        }
        Ok(())
    }
}

/// An address pair outranks the port that only reserves its address.
fn addresses(mut ports: Vec<Neighbour>, subnet: SubnetId) -> BTreeMap<IpAddr, Mac> {
    ports.retain(|port| !NOT_NEIGHBOURS.contains(&port.device_owner.as_str()));
    ports.sort_by_key(|port| port.mac_address);
    let fixed = ports.iter().flat_map(|port| {
        port.fixed_ips
            .iter()
            .filter(|fixed| fixed.subnet_id == subnet)
            .map(|fixed| (fixed.ip_address, port.mac_address))
    });
    let pairs = ports.iter().flat_map(|port| &port.allowed_address_pairs);
    fixed.chain(pairs.filter_map(|pair| Some((single_address(&pair.ip_address)?, pair.mac_address)))).collect()
}
