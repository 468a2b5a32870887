//! NDP proxies in the API.

use std::net::IpAddr;

use isospin_model::{PortId, RouterId};
use isospin_store::Key;
use uuid::Uuid;

use super::{
    documents::NdpProxy,
    routers::{attached_subnets, ipv6_scope},
};
use crate::{
    api::{Error, Result, bad},
    msgs::router_info::may_be_published,
    server::{
        framework::{
            Context, Meta,
            policy::{Policy, PolicyTarget, Who},
            rest::{self, Attribute, Attributes, Body, IDENTITY, Kind, NAME, Object, Resource, STANDARD},
        },
        records::{FixedIp, Port, Router},
    },
};

impl Resource for NdpProxy {
    const COLLECTION: &'static str = "ndp_proxies";
    const NOT_FOUND: (&'static str, &'static str) = ("NDPProxyNotFound", "NDP proxy");
    const POLICY: Policy = Policy::new(Who::ADMIN_OR_OWNER, Who::ADMIN_OR_OWNER);
    const INDEXED: &'static [Key<Self>] = &[Self::BY_PORT_ID, Self::BY_ROUTER_ID, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        &[
            NAME,
            Attribute::new("router_id", Kind::Uuid).required().sort(),
            Attribute::new("port_id", Kind::Uuid).required().sort(),
            Attribute::new("ip_address", Kind::Nullable(&Kind::Ip)).initial().sort(),
        ],
    ];

    fn view(&self, _: &Context) -> Result<Object> {
        let mut view = self.meta.view(self.own_fields());
        view.remove("tags");
        Ok(view)
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let port: Port = rest::fetch_in_use(cx, body.require::<PortId>("port_id")?)?;
        let router: Router = rest::fetch_in_use(cx, body.require::<RouterId>("router_id")?)?;
        let Some(gateway) = router.gateway.filter(|_| router.enable_ndp_proxy) else {
            let refusal = format!("Router {} needs enable_ndp_proxy for an NDP proxy.", router.id);
            return Err(Error::conflict("RouterNDPProxyNotEnable", refusal));
        };
        let FixedIp { ip_address, subnet_id } = choose_address(cx, &router, &port, body.some("ip_address")?)?;
        if ipv6_scope(cx, port.network_id)? != ipv6_scope(cx, gateway.network_id)? {
            let refusal = format!("Port {} is not in the IPv6 address scope of the router's gateway.", port.id);
            return Err(Error::conflict("AddressScopeConflict", refusal));
        }
        if let Some(other) = cx.holder(&Self::address_space(router.id), ip_address)? {
            let refusal = format!("Router {} already has NDP proxy {other} for {ip_address}.", router.id);
            return Err(Error::conflict("NeutronDbObjectDuplicateEntry", refusal));
        }
        let proxy = Self {
            id: Uuid::new_v4(),
            meta: Meta::requested(cx, body)?,
            name: body.get("name")?.unwrap_or_default(),
            router_id: router.id,
            port_id: port.id,
            subnet_id,
            ip_address,
        };
        cx.insert(&proxy)?;
        Ok(proxy)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        self.meta.apply(body)?;
        body.apply("name", &mut self.name)?;
        cx.save(&mut self)?;
        Ok(self)
    }
}

/// The address that is `asked` for, or else the port's first IPv6 address behind the router.
fn choose_address(cx: &Context, router: &Router, port: &Port, asked: Option<IpAddr>) -> Result<FixedIp> {
    let is_routable = |ip: &&FixedIp| matches!(ip.ip_address, IpAddr::V6(address) if may_be_published(address));
    let own: Vec<&FixedIp> = port.fixed_ips.iter().filter(is_routable).collect();
    if own.is_empty() {
        return Err(bad("ndp_proxy", format_args!("port {} has no IPv6 address that can be routed", port.id)));
    }
    let subnets = attached_subnets(cx, router)?;
    let reached: Vec<&FixedIp> = own.into_iter().filter(|ip| subnets.contains(&ip.subnet_id)).collect();
    if reached.is_empty() {
        let refusal = format!("Router {} has no interface on an IPv6 subnet of port {}.", router.id, port.id);
        return Err(Error::conflict("PortUnreachableRouter", refusal));
    }
    reached.into_iter().find(|ip| asked.is_none_or(|asked| asked == ip.ip_address)).copied().ok_or_else(|| {
        let refusal = format!("ip_address must be an IPv6 address of port {} on a subnet of the router.", port.id);
        Error::bad_request("InvalidAddress", refusal)
    })
}
