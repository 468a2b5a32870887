//! The rules of metering labels in the API.

use ipnet::IpNet;
use isospin_model::MeteringLabelId;
use isospin_store::Key;
use uuid::Uuid;

use super::documents::{MeteringLabel, MeteringLabelRule};
use crate::{
    api::{Error, Result},
    server::framework::{
        Context, Meta,
        policy::{Policy, PolicyTarget},
        rest::{self, Attribute, Attributes, Body, IDENTITY, Kind, Object, Resource, object},
    },
};

const PREFIX: Kind = Kind::Nullable(&Kind::Prefix);

impl Resource for MeteringLabelRule {
    const COLLECTION: &'static str = "metering_label_rules";
    const NOT_FOUND: (&'static str, &'static str) = ("MeteringLabelRuleNotFound", "Metering label rule");
    const POLICY: Policy = MeteringLabel::POLICY;
    const INDEXED: &'static [Key<Self>] = &[Self::BY_METERING_LABEL_ID, Meta::by_project()];
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        &[
            Attribute::new("metering_label_id", Kind::Uuid).required().sort(),
            Attribute::new("direction", Kind::OneOf(&["ingress", "egress"])).required().sort(),
            Attribute::new("excluded", Kind::Bool).initial().sort(),
            Attribute::new("remote_ip_prefix", PREFIX).initial().sort(),
            Attribute::new("source_ip_prefix", PREFIX).initial().sort(),
            Attribute::new("destination_ip_prefix", PREFIX).initial().sort(),
        ],
    ];

    fn view(&self, _: &Context) -> Result<Object> {
        Ok(object! {
            "id": self.id,
            "project_id": self.meta.project_id,
            "tenant_id": self.meta.project_id,
            "metering_label_id": self.metering_label_id,
            "direction": self.direction,
            "excluded": self.excluded,
            "remote_ip_prefix": self.remote_ip_prefix,
            "source_ip_prefix": self.source_ip_prefix,
            "destination_ip_prefix": self.destination_ip_prefix,
        })
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        cx.get::<MeteringLabel>(self.metering_label_id)?
            .map_or_else(|| Ok(PolicyTarget::default()), |label| label.policy_target(cx))
    }

    fn future_policy_target(cx: &Context, body: &Body) -> Result<PolicyTarget> {
        rest::fetch::<MeteringLabel>(cx, body.require::<MeteringLabelId>("metering_label_id")?)?.policy_target(cx)
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let label: MeteringLabel = rest::fetch_locked(cx, body.require::<MeteringLabelId>("metering_label_id")?)?;
        let rule = Self {
            id: Uuid::new_v4(),
            meta: Meta::new(cx, label.meta.project_id),
            metering_label_id: label.id,
            direction: body.require("direction")?,
            excluded: body.get("excluded")?.unwrap_or(false),
            remote_ip_prefix: body.some("remote_ip_prefix")?,
            source_ip_prefix: body.some("source_ip_prefix")?,
            destination_ip_prefix: body.some("destination_ip_prefix")?,
        };
        rule.check_prefixes().map_err(Error::invalid)?;
        rule.check_overlaps(cx)?;
        cx.insert(&rule)?;
        Ok(rule)
    }
}

impl MeteringLabelRule {
    fn check_prefixes(&self) -> Result<(), &'static str> {
        match (self.remote_ip_prefix, self.source_ip_prefix, self.destination_ip_prefix) {
            (None, None, None) => Err("a rule needs source_ip_prefix, destination_ip_prefix or remote_ip_prefix"),
            (Some(_), Some(_), _) | (Some(_), _, Some(_)) => {
                Err("remote_ip_prefix excludes source_ip_prefix and destination_ip_prefix")
            }
            (_, Some(source), Some(destination)) if source.addr().is_ipv4() != destination.addr().is_ipv4() => {
                Err("source_ip_prefix and destination_ip_prefix are of different IP versions")
            }
            _ => Ok(()),
        }
    }

    /// As in Neutron, only `remote_ip_prefix` is compared.
    fn check_overlaps(&self, cx: &Context) -> Result<()> {
        let Some(prefix) = self.remote_ip_prefix else { return Ok(()) };
        let overlaps = |other: IpNet| other.contains(&prefix) || prefix.contains(&other);
        for other in cx.find(Self::BY_METERING_LABEL_ID, self.metering_label_id)? {
            let is_alike = (other.direction, other.excluded) == (self.direction, self.excluded);
            if is_alike && other.remote_ip_prefix.is_some_and(overlaps) {
                let refusal = format!("The remote_ip_prefix {prefix} overlaps that of rule {}.", other.id);
                return Err(Error::conflict("MeteringLabelRuleOverlaps", refusal));
            }
        }
        Ok(())
    }
}
