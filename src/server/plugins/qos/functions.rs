//! The rules that a NIC can apply to one of its virtual functions.

use isospin_store::Mark;

use crate::{
    api::{Error, Result},
    server::{
        framework::Context,
        records::{Direction, Port, QosEffect, QosPolicy, VifType},
    },
    settings::{MechanismDriver, Settings},
};

/// The rule types that a function may have. Stock's SR-IOV agent applies their egress rules.
pub(super) const TYPES: [&str; 2] = ["bandwidth_limit", "minimum_bandwidth"];

pub(super) fn is_enabled(settings: &Settings) -> bool {
    settings.ml2.mechanism_drivers.contains(&MechanismDriver::SriovNicSwitch)
}

/// Refuses to give a virtual function a rule that nothing would apply. Its binding is never refused for one.
pub(super) fn check(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<Port>(since)? {
        let old = change.before.and_then(|before| before.qos_policy_id);
        if let Some(port) = change.after.filter(|port| is_function(port) && port.qos_policy_id != old)
            && let Some(policy) = port.qos_policy_id.map(|id| cx.get::<QosPolicy>(id)).transpose()?.flatten()
            && !policy.rules.iter().all(|rule| is_applied(rule.effect))
        {
            return Err(refusal(&port));
        }
    }
    for change in cx.changes_since::<QosPolicy>(since)? {
        let (Some(before), Some(policy)) = (change.before, change.after) else { continue };
        if policy.rules.iter().any(|rule| !is_applied(rule.effect) && !before.rules.contains(rule))
            && let Some(port) = cx.find(Port::BY_QOS_POLICY_ID, policy.id)?.iter().find(|port| is_function(port))
        {
            return Err(refusal(port));
        }
    }
    Ok(())
}

fn is_function(port: &Port) -> bool {
    port.binding().vif_type == VifType::HwVeb
}

fn is_applied(effect: QosEffect) -> bool {
    matches!(
        effect,
        QosEffect::BandwidthLimit { direction: Direction::Egress, .. } | QosEffect::MinimumBandwidth { .. }
    )
}

fn refusal(port: &Port) -> Error {
    let cause = "which can have only an egress bandwidth limit and a minimum bandwidth";
    Error::conflict("QosRuleNotSupported", format!("Port {} is an SR-IOV port, {cause}.", port.id))
}
