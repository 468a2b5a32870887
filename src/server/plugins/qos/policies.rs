//! QoS policies and their rules.

use isospin_model::QosPolicyId;
use isospin_store::Key;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    api::{Error, Result},
    server::{
        framework::{
            Access, Context, Meta, Record,
            policy::{Policy, PolicyTarget, Who},
            rest::{Attribute, Attributes, Body, IDENTITY, Kind, NAME, Object, Resource, STANDARD, TAGS, Verb, object},
        },
        plugins::rbac::sharing::{Projects, Shareable},
        records::{Direction, FloatingIp, Network, Port, QosEffect, QosPolicy, QosRule, RateDirection, Router},
    },
};

pub(crate) const DSCP_MARKS: [u8; 22] =
    [0, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 44, 46, 48, 56];

pub(crate) struct RuleType {
    pub name: &'static str,
    pub attributes: Attributes,
}

const fn rate(name: &'static str) -> Attribute {
    Attribute::new(name, Kind::COUNT).writable().sort()
}

const fn direction(choices: &'static [&'static str]) -> Attribute {
    Attribute::new("direction", Kind::OneOf(choices)).writable().sort()
}

const EITHER_WAY: Attribute = direction(&["ingress", "egress"]);
const DSCP_MARK: Kind = Kind::Custom(|value| {
    let mark = Kind::COUNT.read(value).ok().filter(|mark| DSCP_MARKS.iter().any(|known| mark == known));
    mark.ok_or_else(|| format!("{value} is not in {DSCP_MARKS:?}"))
});

pub(crate) const RULE_TYPES: &[RuleType] = &[
    RuleType {
        name: "bandwidth_limit",
        attributes: &[IDENTITY, &[rate("max_kbps").required(), rate("max_burst_kbps"), EITHER_WAY]],
    },
    RuleType {
        name: "packet_rate_limit",
        attributes: &[IDENTITY, &[rate("max_kpps").required(), rate("max_burst_kpps"), EITHER_WAY]],
    },
    RuleType { name: "minimum_bandwidth", attributes: &[IDENTITY, &[rate("min_kbps").required(), EITHER_WAY]] },
    RuleType {
        name: "minimum_packet_rate",
        attributes: &[IDENTITY, &[rate("min_kpps").required(), direction(&["any", "ingress", "egress"])]],
    },
    RuleType {
        name: "dscp_marking",
        attributes: &[IDENTITY, &[Attribute::new("dscp_mark", DSCP_MARK).writable().required().sort()]],
    },
];

impl Resource for QosPolicy {
    const COLLECTION: &'static str = "policies";
    const NOT_FOUND: (&'static str, &'static str) = ("QosPolicyNotFound", "QoS policy");
    const POLICY: Policy = Policy::new(Policy::PROJECT.get, Who::ADMIN.or(Who::MANAGER));
    const ATTRIBUTES: Attributes = &[
        IDENTITY,
        STANDARD,
        TAGS,
        &[
            NAME,
            Attribute::new("shared", Kind::Bool).writable().admin_flag().filter(),
            Attribute::new("is_default", Kind::Bool).writable().sort(),
            Attribute::new("rules", Kind::Any),
        ],
    ];

    fn view(&self, cx: &Context) -> Result<Object> {
        let rule = |rule: &QosRule| {
            let mut view = rule.view();
            view.extend(object! {"qos_policy_id": self.id});
            view
        };
        Ok(self.meta.view(object! {
            "id": self.id,
            "name": self.name,
            "shared": self.meta.is_shared_with(cx.caller),
            "is_default": self.is_default,
            "rules": self.rules.iter().map(rule).collect::<Vec<_>>(),
        }))
    }

    fn policy_target(&self, cx: &Context) -> Result<PolicyTarget> {
        Ok(self.meta.policy_target(cx.caller))
    }

    fn create(cx: &Context, body: &Body) -> Result<Self> {
        let meta = Meta::requested(cx, body)?;
        Self { id: QosPolicyId::random(), meta, name: String::new(), is_default: false, rules: Vec::new() }
            .update(cx, body)
    }

    fn update(mut self, cx: &Context, body: &Body) -> Result<Self> {
        let before = self.meta.clone();
        self.meta.apply(body)?;
        body.apply("name", &mut self.name)?;
        body.apply("is_default", &mut self.is_default)?;
        if self.is_default && default_policy(cx, &self.meta.project_id)?.is_some_and(|default| default != self.id) {
            let refusal = format!("A default QoS policy exists for project {}.", self.meta.project_id);
            return Err(Error::conflict("QoSPolicyDefaultAlreadyExists", refusal));
        }
        if self.meta.grants != before.grants {
            // As in Neutron, even its owner's use keeps a policy shared.
            self.check_unused(cx, |project| !self.meta.grants(Access::Shared, project))?;
        }
        cx.save(&mut self)?;
        Ok(self)
    }

    fn delete(self, cx: &Context) -> Result<()> {
        self.check_unused(cx, |_| true)?;
        Ok(cx.delete(&self)?)
    }
}

impl QosPolicy {
    /// The kind, id and project of each resource that uses the policy.
    fn uses(&self, cx: &Context) -> Result<Vec<(&'static str, String, String)>> {
        fn by<T: Record>(cx: &Context, key: Key<T>, policy: &QosPolicy) -> Result<Vec<(&'static str, String, String)>> {
            Ok(cx.find(key, policy.id)?.iter().map(|it| (T::KIND, it.id(), it.meta().project_id.clone())).collect())
        }
        let kinds = [
            by(cx, Network::BY_QOS_POLICY_ID, self)?,
            by(cx, Port::BY_QOS_POLICY_ID, self)?,
            by(cx, FloatingIp::BY_QOS_POLICY_ID, self)?,
            by(cx, Router::BY_QOS_POLICY_ID, self)?,
        ];
        Ok(kinds.concat())
    }

    /// Refuses if a resource of a project that `matters` uses the policy.
    fn check_unused(&self, cx: &Context, matters: impl Fn(&str) -> bool) -> Result<()> {
        match self.uses(cx)?.into_iter().find(|(_, _, project)| matters(project)) {
            Some((kind, id, _)) => {
                Err(Error::conflict("QosPolicyInUse", format!("QoS Policy {} is used by {kind} {id}.", self.id)))
            }
            None => Ok(()),
        }
    }

    pub fn rules_of(&self, kind: &RuleType) -> impl Iterator<Item = &QosRule> {
        self.rules.iter().filter(|rule| rule.view()["type"] == kind.name)
    }

    pub fn rule(&self, kind: &RuleType, id: &str) -> Result<QosRule> {
        self.rules_of(kind).find(|rule| rule.id.to_string() == id).copied().ok_or_else(|| rule_not_found(id))
    }

    /// Adds a rule with these attributes, or changes the `old` one.
    pub fn put_rule(
        mut self,
        cx: &Context,
        kind: &RuleType,
        old: Option<QosRule>,
        attributes: &Value,
    ) -> Result<QosRule> {
        let body = Body::parse(kind.attributes, if old.is_some() { Verb::Update } else { Verb::Create }, attributes)?;
        let mut fields = old.as_ref().map_or_else(
            || object! {"id": Uuid::new_v4(), "type": kind.name, "direction": "egress", "max_burst_kbps": 0, "max_burst_kpps": 0},
            QosRule::view,
        );
        for name in Attribute::all(kind.attributes).map(|attribute| attribute.name) {
            fields.extend(body.get::<Value>(name)?.map(|value| (name.to_owned(), value)));
        }
        let rule: QosRule = serde_json::from_value(fields.into()).map_err(Error::malformed)?;
        self.rules.iter().filter(|other| other.id != rule.id).try_for_each(|other| rule.check_beside(other))?;
        match self.rules.iter_mut().find(|other| other.id == rule.id) {
            Some(stored) => *stored = rule,
            None => self.rules.push(rule),
        }
        cx.save(&mut self)?;
        Ok(rule)
    }

    pub fn remove_rule(mut self, cx: &Context, rule: QosRule) -> Result<()> {
        self.rules.retain(|other| other.id != rule.id);
        cx.save(&mut self)
    }
}

impl QosRule {
    pub fn view(&self) -> Object {
        match serde_json::to_value(self) {
            Ok(Value::Object(fields)) => fields,
            _ => Object::new(),
        }
    }

    /// `None` for both together.
    fn direction(&self) -> Option<Direction> {
        match self.effect {
            QosEffect::BandwidthLimit { direction, .. }
            | QosEffect::PacketRateLimit { direction, .. }
            | QosEffect::MinimumBandwidth { direction, .. } => Some(direction),
            QosEffect::MinimumPacketRate { direction: RateDirection::Any, .. } => None,
            QosEffect::MinimumPacketRate { direction: RateDirection::Ingress, .. } => Some(Direction::Ingress),
            QosEffect::MinimumPacketRate { .. } | QosEffect::DscpMarking { .. } => Some(Direction::Egress),
        }
    }

    fn check_beside(&self, other: &Self) -> Result<()> {
        use QosEffect::{BandwidthLimit, MinimumBandwidth, MinimumPacketRate};

        match (self.effect, other.effect) {
            (MinimumPacketRate { .. }, MinimumPacketRate { .. })
                if self.direction().is_some() != other.direction().is_some() =>
            {
                let refusal = format!("Of this rule and {}, both or neither must have the direction any.", other.id);
                Err(Error::conflict("QoSRuleParameterConflict", refusal))
            }
            _ if self.direction() != other.direction() => Ok(()),
            (one, two) if std::mem::discriminant(&one) == std::mem::discriminant(&two) => Err(Error::conflict(
                "QoSRulesConflict",
                format!("Rule {} is of the same type and direction, in the same policy.", other.id),
            )),
            (BandwidthLimit { max_kbps, .. }, MinimumBandwidth { min_kbps, .. })
            | (MinimumBandwidth { min_kbps, .. }, BandwidthLimit { max_kbps, .. })
                if min_kbps > max_kbps =>
            {
                let refusal = format!("A minimum of {min_kbps} kbps conflicts with a limit of {max_kbps} kbps.");
                Err(Error::conflict("QoSRuleParameterConflict", refusal))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn rule_not_found(id: &str) -> Error {
    Error::not_found("QosRuleNotFound", format!("QoS rule {id} could not be found."))
}

/// The policy that a project's new networks get.
pub(super) fn default_policy(cx: &Context, project_id: &str) -> Result<Option<QosPolicyId>> {
    cx.holder(&QosPolicy::DEFAULTS, project_id)?.map(|id| id.parse().map_err(Error::internal)).transpose()
}

impl Shareable for QosPolicy {
    const OBJECT_TYPE: &'static str = "qos_policy";

    fn users(&self, cx: &Context, _: Access) -> Projects {
        Ok(self.uses(cx)?.into_iter().map(|(_, _, project)| project).collect())
    }
}
