//! The policies that floating IPs and routers' gateways use.

use isospin_model::QosPolicyId;
use serde_json::{Value, json};

use super::attachments::{POLICY_ID, apply, use_policy};
use crate::{
    api::Error,
    server::{
        framework::{
            Alias,
            rest::{Attribute, Extension, Kind, entries},
        },
        records::{FloatingIp, Network, Router},
    },
};

pub(super) const ALIASES: &[Alias] =
    &[Alias("qos-fip", "QoS policies on floating IPs"), Alias("qos-gateway-ip", "QoS policies on routers' gateways")];

pub(super) const FLOATING_IPS: Extension<FloatingIp> = Extension {
    attributes: &[POLICY_ID, Attribute::new("qos_network_policy_id", Kind::Any)],
    view: |cx, floating_ip, view| {
        let of_network = cx.shared::<Network>(floating_ip.network_id)?.and_then(|network| network.qos_policy_id);
        view.extend(entries! {"qos_policy_id": floating_ip.qos_policy_id, "qos_network_policy_id": of_network});
        Ok(())
    },
    apply: |cx, body, _, floating_ip| apply(cx, body, &mut floating_ip.qos_policy_id),
    ..Extension::EMPTY
};

/// The policy is a key of `external_gateway_info`. A request that leaves it out keeps it.
pub(super) const GATEWAYS: Extension<Router> = Extension {
    view: |_, router, view| {
        if let Some(policy) = router.gateway.and_then(|gateway| gateway.qos_policy_id)
            && let Some(Value::Object(info)) = view.get_mut("external_gateway_info")
        {
            info.insert("qos_policy_id".into(), json!(policy));
        }
        Ok(())
    },
    apply: |cx, body, _, router| {
        let given = body.some::<Value>("external_gateway_info")?.and_then(|info| info.get("qos_policy_id").cloned());
        let (Some(given), Some(gateway)) = (given, &mut router.gateway) else { return Ok(()) };
        let policy = serde_json::from_value::<Option<QosPolicyId>>(given).map_err(Error::malformed)?;
        use_policy(cx, policy, &mut gateway.qos_policy_id)
    },
    ..Extension::EMPTY
};
