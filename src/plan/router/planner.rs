//! Which namespaces a router has on this host, and what goes into each.

use std::{collections::BTreeMap, net::IpAddr};

use isospin_model::{FloatingIpId, NetworkId};

use super::{
    contents::{Contents, Kind, layout},
    device::{GATEWAY_PREFIX, INTERFACE_PREFIX, RouterDevice, SNAT_INTERFACE_PREFIX, port_devices},
    distributed::{self, FipAllocation, FipAttachment},
    helpers,
    nat::Nat,
    ndp_proxy,
    neighbours::Neighbours,
    radvd, rules, vrrp,
};
use crate::{
    msgs::router_info::{FloatingIp, RouterInfo},
    plan::namespace::{self, Policy},
    settings::{AgentMode, Settings},
};

/// Everything that one router is made of on this host.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Router {
    /// The `qrouter-` namespace.
    pub(crate) main: Contents,
    /// The `snat-` namespace, on the hosts that have a distributed router's gateway.
    pub(crate) snat: Option<Contents>,
    pub(crate) fip_attachment: Option<FipAttachment>,
    /// radvd's configuration, if any interface has IPv6.
    pub(crate) radvd: Option<String>,
    /// The floating IPs in use, each with whether the server already shows it as active, and its revision, which
    /// tells a new association from one that has been reported.
    pub(crate) floating_ips: BTreeMap<FloatingIpId, (bool, Option<u64>)>,
    /// The network behind each interface's device.
    pub(crate) networks: BTreeMap<String, NetworkId>,
    /// What was asked for and cannot be done.
    pub(crate) refused: Vec<String>,
}

pub(crate) fn plan(
    router: &RouterInfo,
    allocation: &FipAllocation,
    neighbours: &Neighbours,
    settings: &Settings,
) -> Router {
    let mut refused = router.left_out.clone();
    let interfaces = port_devices(INTERFACE_PREFIX, &router.interfaces, settings);
    let (main, snat, fip_attachment) = if router.distributed {
        let (main, fip_attachment) =
            distributed::local(router, &interfaces, allocation, neighbours, settings, &mut refused);
        (main, has_snat(router, settings).then(|| snat(router, settings, &mut refused)), fip_attachment)
    } else {
        (central(router, &interfaces, rules::Extras::of_router(settings), settings, &mut refused), None, None)
    };
    refused.dedup();

    let namespaces = || [&main].into_iter().chain(&snat);
    let is_served = |ip: &&FloatingIp| {
        let address = ip.floating_ip_address;
        namespaces().any(|own| own.nat.floating.contains_key(&address) || own.layout.owns(address.into()))
    };
    let served = router.floating_ips.iter().chain(&router.forwarding_ips).filter(is_served);
    let floating_ips = served.map(|ip| (ip.id, (ip.status.as_deref() == Some("ACTIVE"), ip.revision_number))).collect();
    let networks =
        router.interfaces.iter().map(|port| (namespace::device_name(INTERFACE_PREFIX, port.id), port.network_id));
    let radvd = radvd::render(&interfaces, settings);
    Router { main, snat, fip_attachment, radvd, floating_ips, networks: networks.collect(), refused }
}

/// Whether the router has its gateway on this host, or would as the active one.
pub(crate) fn has_gateway(router: &RouterInfo, settings: &Settings) -> bool {
    router.gw_port.is_some() && (!router.distributed || has_snat(router, settings))
}

fn has_snat(router: &RouterInfo, settings: &Settings) -> bool {
    let has_gateway = router.gw_port.is_some() && router.gw_port_host.as_ref() == Some(&settings.common.host);
    settings.l3.agent_mode == AgentMode::DvrSnat && if router.ha { router.vrrp().is_some() } else { has_gateway }
}

/// A centralised router with ports of its own on the subnets, for what the other hosts cannot do.
fn snat(router: &RouterInfo, settings: &Settings, refused: &mut Vec<String>) -> Contents {
    let mut router = router.clone();
    router.floating_ips.retain(|ip| ip.dvr_snat_bound);
    if router.gw_port.is_none() {
        (router.snat_interfaces, router.routes) = Default::default();
    }
    let interfaces = port_devices(SNAT_INTERFACE_PREFIX, &router.snat_interfaces, settings);
    Contents { kind: Kind::Snat, ..central(&router, &interfaces, rules::Extras::default(), settings, refused) }
}

/// The namespace that has the gateway.
fn central(
    router: &RouterInfo,
    interfaces: &[RouterDevice],
    extras: rules::Extras,
    settings: &Settings,
    refused: &mut Vec<String>,
) -> Contents {
    let mut gateway = router.gw_port.as_ref().map(|port| RouterDevice::new(GATEWAY_PREFIX, port, settings));
    if let Some(gateway) = &mut gateway {
        for floating in router.floating_ips.iter().chain(&router.forwarding_ips) {
            let address = IpAddr::from(floating.floating_ip_address);
            gateway.device.add_address(address, address.into());
        }
    }
    let nat = gateway.as_ref().map(|gateway| Nat::new(router, gateway.port, refused)).unwrap_or_default();
    let mut layout = layout(&router.routes, interfaces, gateway.as_ref(), settings, refused);
    // The router may have been distributed when this host last heard of it.
    layout.policy = (settings.l3.agent_mode != AgentMode::Legacy).then(Policy::default);
    layout.proxies = ndp_proxy::entries(gateway.as_ref(), ndp_proxy::here(router, true), settings);
    vrrp::add_to(&mut layout, router, settings);
    let extras = rules::Extras { is_highly_available: layout.vrrp.is_some(), ..extras };
    let mut contents = Contents::new(Kind::Centralised, layout, nat, interfaces, gateway.as_ref(), extras);
    helpers::add_chain(&mut contents.rules, &router.attached_helpers);
    ndp_proxy::add_chains(&mut contents.rules, router, gateway.as_ref());
    contents.limited(router, gateway.as_ref())
}
