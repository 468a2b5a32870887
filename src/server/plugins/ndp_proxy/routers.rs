//! A router's `enable_ndp_proxy`, and what that needs of its gateway.

use std::collections::BTreeSet;

use isospin_model::{AddressScopeId, NetworkId, SubnetId};

use super::documents::NdpProxy;
use crate::{
    api::{Error, Result},
    server::{
        framework::{
            Context,
            rest::{Attribute, Body, Extension, Kind, entries},
        },
        records::{Network, Port, Router},
    },
};

pub(super) const ROUTERS: Extension<Router> = Extension {
    attributes: &[Attribute::new("enable_ndp_proxy", Kind::Nullable(&Kind::Bool)).writable().filter()],
    view: |_, router, view| {
        view.extend(entries! {"enable_ndp_proxy": router.enable_ndp_proxy && router.gateway.is_some()});
        Ok(())
    },
    apply,
    ..Extension::EMPTY
};

fn apply(cx: &Context, body: &Body, before: Option<&Router>, router: &mut Router) -> Result<()> {
    let network = |router: &Router| router.gateway.map(|gateway| gateway.network_id);
    let has_moved = before.and_then(network) != network(router);
    if has_moved && before.is_some() && cx.count(NdpProxy::BY_ROUTER_ID, router.id)? > 0 {
        let refusal = format!("The gateway of router {} is required by one or more NDP proxies.", router.id);
        return Err(Error::conflict("RouterGatewayInUseByNDPProxy", refusal));
    }
    match body.some("enable_ndp_proxy")? {
        Some(true) if !can_proxy(cx, router)? => {
            let refusal = "enable_ndp_proxy needs a gateway with an IPv6 address in an address scope.";
            return Err(Error::conflict("RouterGatewayNotValid", refusal));
        }
        Some(asked) => router.enable_ndp_proxy = asked,
        None if has_moved => {
            let is_wanted = router.enable_ndp_proxy || cx.settings.server.enable_ndp_proxy_by_default;
            router.enable_ndp_proxy = is_wanted && can_proxy(cx, router)?;
        }
        None if router.enable_ndp_proxy && body.has("external_gateway_info") && !can_proxy(cx, router)? => {
            let refusal = format!("The gateway of router {} needs an IPv6 address for enable_ndp_proxy.", router.id);
            return Err(Error::conflict("RouterIPv6GatewayInUse", refusal));
        }
        None => {}
    }
    Ok(())
}

fn can_proxy(cx: &Context, router: &Router) -> Result<bool> {
    let Some(port) = cx.get_many::<Port>(router.gateway.map(|gateway| gateway.port_id))?.pop() else {
        return Ok(false);
    };
    // On a routed network it has no address until the router has a host.
    let has_ipv6 = port.fixed_ips.is_empty() || port.fixed_ips.iter().any(|ip| ip.ip_address.is_ipv6());
    Ok(has_ipv6 && ipv6_scope(cx, port.network_id)?.is_some())
}

pub(super) fn ipv6_scope(cx: &Context, network: NetworkId) -> Result<Option<AddressScopeId>> {
    cx.shared::<Network>(network)?.map_or(Ok(None), |network| network.address_scope(cx, 6))
}

pub(super) fn attached_subnets(cx: &Context, router: &Router) -> Result<BTreeSet<SubnetId>> {
    let interfaces = cx.get_many::<Port>(&router.interfaces)?;
    Ok(interfaces.iter().flat_map(|port| &port.fixed_ips).map(|ip| ip.subnet_id).collect())
}
