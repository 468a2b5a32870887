//! The QosPolicy object.

use serde_json::{Value, json};

use crate::{
    api::Result,
    msgs::Version,
    server::{
        framework::{
            Access, Context,
            objects::{Versioned, with_meta, wrap},
            rest::{Object, object},
        },
        records::{QosEffect, QosPolicy},
    },
};

impl Versioned for QosPolicy {
    const TYPE: &'static str = "QosPolicy";

    fn fields(&self, _: &Context, _: Version) -> Result<Object> {
        let rules = self.rules.iter().map(|rule| {
            let name = match rule.effect {
                QosEffect::BandwidthLimit { .. } => "QosBandwidthLimitRule",
                QosEffect::PacketRateLimit { .. } => "QosPacketRateLimitRule",
                QosEffect::MinimumBandwidth { .. } => "QosMinimumBandwidthRule",
                QosEffect::MinimumPacketRate { .. } => "QosMinimumPacketRateRule",
                QosEffect::DscpMarking { .. } => "QosDscpMarkingRule",
            };
            let mut fields = object! {"id": rule.id, "qos_policy_id": self.id};
            fields.extend(json!(rule.effect).as_object().cloned().unwrap_or_default());
            fields.remove("type");
            wrap(name, Version(1, 5), fields)
        });
        let fields = object! {
            "id": self.id,
            "name": self.name,
            "shared": self.meta.grants(Access::Shared, "*"),
            "is_default": self.is_default,
            "rules": rules.collect::<Value>(),
        };
        Ok(with_meta(&self.meta, fields))
    }
}
