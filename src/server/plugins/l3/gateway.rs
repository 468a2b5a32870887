//! A router's port on an external network.

use std::net::IpAddr;

use isospin_model::{NetworkId, SubnetId};
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::json;

use super::{attachments::check_distinct, floating_ips::external_network};
use crate::{
    api::{Error, Result, bad},
    server::{
        framework::{
            Context,
            rest::{self, Field, Kind, Resource},
        },
        plugins::core::ipam::routed,
        records::{FloatingIp, Gateway, Network, Port, Router, Subnet},
    },
    settings::ServicePlugin,
};

const ADDRESS: Kind =
    Kind::Record(&[Field::Optional("subnet_id", Kind::Uuid), Field::Optional("ip_address", Kind::Ip)]);

pub(super) const INFO: Kind = Kind::Nullable(&Kind::Record(&[
    Field::Optional("network_id", Kind::Uuid),
    Field::Optional("enable_snat", Kind::Nullable(&Kind::Bool)),
    Field::Optional("external_fixed_ips", Kind::List(&ADDRESS, 100)),
    Field::Optional("qos_policy_id", Kind::ID_OR_NULL),
]));

/// `external_gateway_info` in a request. An empty one, like null, removes the gateway.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Info {
    network_id: Option<NetworkId>,
    enable_snat: Option<bool>,
    external_fixed_ips: Vec<Address>,
    /// The `qos` plugin takes its value.
    #[serde(rename = "qos_policy_id", deserialize_with = "is_given")]
    names_policy: bool,
}

fn is_given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(deserializer).map(|_| true)
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Address {
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_id: Option<SubnetId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_address: Option<IpAddr>,
}

/// Gives the router the gateway that `info` describes. The caller stores the router.
pub(super) fn set(cx: &Context, router: &mut Router, info: Option<Info>, rule: &str) -> Result<()> {
    let Some(info) = info.filter(|info| *info != Info::default()) else { return remove(cx, router) };
    if info.names_policy && !cx.settings.server.service_plugins.contains(&ServicePlugin::Qos) {
        return Err(Error::malformed(
            "external_gateway_info can have a qos_policy_id only with the qos service plugin",
        ));
    }
    let qos_policy_id = router.gateway.and_then(|gateway| gateway.qos_policy_id);
    let by_default = cx.settings.server.enable_snat_by_default;
    for (name, given) in
        [("enable_snat", info.enable_snat.is_some()), ("external_fixed_ips", !info.external_fixed_ips.is_empty())]
    {
        // An overridden action has been asked about every key of the body.
        if given && !cx.is_overridden(rule) {
            cx.enforce(&format!("{rule}:external_gateway_info:{name}"), &router.policy_target(cx)?)?;
        }
    }
    let network_id = info.network_id.ok_or_else(|| Error::malformed("external_gateway_info needs a network_id"))?;
    let network = external_network(cx, network_id, "router")?;
    let subnets = cx.get_many::<Subnet>(&network.subnets)?;
    for address in info.external_fixed_ips.iter().filter_map(|address| address.ip_address) {
        if subnets.iter().any(|subnet| subnet.gateway_ip == Some(address)) {
            return Err(bad("router", format_args!("External IP {address} is the same as the gateway IP")));
        }
    }

    let port_id = match router.gateway.filter(|gateway| gateway.network_id == network_id) {
        Some(Gateway { port_id, .. }) if info.external_fixed_ips.is_empty() => port_id,
        Some(Gateway { port_id, .. }) => {
            cx.touch(router)?;
            rest::update::<Port>(&cx.elevated(), port_id, &json!({"fixed_ips": info.external_fixed_ips}))?.id
        }
        None => {
            remove(cx, router)?;
            check_distinct(cx, router, &subnets)?;
            create_port(cx, router, &network, &info.external_fixed_ips)?.id
        }
    };
    router.gateway =
        Some(Gateway { network_id, port_id, enable_snat: info.enable_snat.unwrap_or(by_default), qos_policy_id });
    Ok(())
}

fn create_port(cx: &Context, router: &Router, network: &Network, addresses: &[Address]) -> Result<Port> {
    let mut port = json!({"project_id": "", "network_id": network.id, "device_id": router.id, "device_owner": Port::ROUTER_GATEWAY});
    if !addresses.is_empty() {
        port["fixed_ips"] = json!(addresses);
    }
    rest::create(&cx.elevated(), &port)
}

fn remove(cx: &Context, router: &mut Router) -> Result<()> {
    let Some(gateway) = router.gateway.take() else { return Ok(()) };
    if cx.count(FloatingIp::BY_ROUTER_ID, router.id)? > 0 {
        let refusal = format!(
            "Gateway cannot be updated for router {}, since a gateway to external network {} is required by one or \
             more floating IPs.",
            router.id, gateway.network_id
        );
        return Err(Error::conflict("RouterExternalGatewayInUseByFloatingIp", refusal));
    }
    rest::delete::<Port>(&cx.elevated(), gateway.port_id)
}

/// Gives each gateway on a new subnet's network an address there, if it has none of that IP version.
pub(super) fn adopt_subnet(cx: &Context, subnet: &Subnet) -> Result<()> {
    let routers = cx.find(Router::BY_GATEWAY_NETWORK_ID, subnet.network_id)?;
    let open = subnet.service_types.is_empty() || subnet.service_types.contains(Port::ROUTER_GATEWAY);
    for port in cx.get_many::<Port>(routers.iter().filter_map(|router| Some(router.gateway?.port_id)))? {
        let lacking = port.fixed_ips.iter().all(|ip| ip.ip_address.is_ipv4() != subnet.cidr.addr().is_ipv4());
        if open && lacking && routed::can_join(cx, &port, subnet)? {
            let mut addresses: Vec<_> = port.fixed_ips.iter().map(|ip| json!(ip)).collect();
            addresses.push(json!({"subnet_id": subnet.id}));
            match rest::update::<Port>(cx, port.id, &json!({"fixed_ips": addresses})) {
                // A subnet may be too small for all of them.
                Err(error) if error.kind == "IpAddressGenerationFailure" => break,
                outcome => drop(outcome?),
            }
        }
    }
    Ok(())
}
