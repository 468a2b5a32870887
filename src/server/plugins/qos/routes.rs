//! QoS rules, under their policy or by their id alone, and the types of rule.

use actix_web::http::Method;
use serde_json::{Value, json};

use super::{
    functions,
    policies::{DSCP_MARKS, RULE_TYPES, RuleType, rule_not_found},
};
use crate::{
    api::{Reply, Request, Result, no_such_path},
    server::{
        framework::{
            Catalog, Context,
            policy::{BuiltIn, PolicyTarget, Who},
            rest::{self, Attribute, Attributes, Body, Kind, Object, Resource, Verb, collection, object},
        },
        records::{QosPolicy, QosRule},
    },
};

/// The patterns of rules are wide, so they go last.
pub(super) fn add_routes(catalog: &mut Catalog) {
    catalog.tagged::<QosPolicy>("qos/policies").tags::<QosPolicy>("policies");
    catalog.route(Method::GET, "qos/policies", list_policies);
    catalog.route(Method::GET, "qos/rule-types", list_types).route(Method::GET, "qos/rule-types/{}", show_type);
    catalog.route(Method::GET, "qos/policies/{}/{}", list_rules).route(Method::POST, "qos/policies/{}/{}", create_rule);
    for rule in ["qos/policies/{}/{}/{}", "qos/{}/{}"] {
        catalog.route(Method::GET, rule, show_rule).route(Method::PUT, rule, update_rule).route(
            Method::DELETE,
            rule,
            delete_rule,
        );
    }
    catalog.events("qos/policies/{}/{}", |request| rule_key(&request.params[1]));
    catalog.events("qos/{}", |request| rule_key(&request.params[0]));
}

/// The key in bodies of the rules of a collection, such as `dscp_marking_rules` or `alias-dscp-marking-rules`.
fn rule_key(collection: &str) -> Option<String> {
    let key = collection.strip_suffix('s')?.replace('-', "_");
    let name = key.strip_prefix("alias_").unwrap_or(&key).strip_suffix("_rule")?;
    RULE_TYPES.iter().any(|kind| kind.name == name).then_some(key)
}

/// The policy rules for each type of QoS rule. By default it is read and changed by those who may do so to its policy.
pub(super) fn declare_rules(policy: &mut BuiltIn) {
    for kind in RULE_TYPES {
        let is_asked = |action: &&str| !action.ends_with("alias") || has_alias_rules(kind);
        let changes = ["create_policy", "update_policy", "delete_policy", "update_alias", "delete_alias"];
        for action in changes.into_iter().filter(is_asked) {
            policy.declare(format!("{action}_{}_rule", kind.name), QosPolicy::POLICY.update);
        }
        for action in ["get_policy", "get_alias"].into_iter().filter(is_asked) {
            policy.declare(format!("{action}_{}_rule", kind.name), Who::ANYONE);
        }
    }
}

/// Neutron has no alias for one type, so a file that is written for it guards only the path through the policy.
fn has_alias_rules(kind: &RuleType) -> bool {
    kind.name != "packet_rate_limit"
}

/// What a path names: `POLICY/TYPE_rules[/RULE]`, or `alias-TYPE-rules/RULE`.
struct Address<'a> {
    policy: String,
    kind: &'static RuleType,
    rule: &'a str,
    /// The rule's key in bodies.
    key: String,
}

impl<'a> Address<'a> {
    fn of(cx: &Context, request: &'a Request) -> Result<Self> {
        let kind = |collection: &str| {
            let name = collection.replace('-', "_");
            RULE_TYPES.iter().find(|kind| name.strip_suffix("_rules") == Some(kind.name)).ok_or_else(no_such_path)
        };
        match &request.params[..] {
            [alias, rule] if alias.starts_with("alias") => {
                let kind = kind(alias.get("alias-".len()..).unwrap_or_default())?;
                let policy = cx.find_ids(QosPolicy::BY_RULE, [rule])?.pop().ok_or_else(|| rule_not_found(rule))?;
                Ok(Self { policy, kind, rule, key: format!("alias_{}_rule", kind.name) })
            }
            [policy, collection, rule @ ..] => {
                let (kind, rule) = (kind(collection)?, rule.first().map_or("", String::as_str));
                Ok(Self { policy: policy.clone(), kind, rule, key: format!("{}_rule", kind.name) })
            }
            _ => Err(no_such_path()),
        }
    }

    /// The name of the policy rule.
    fn action(&self, verb: &str) -> String {
        let path = if self.key.starts_with("alias") && has_alias_rules(self.kind) { "alias" } else { "policy" };
        format!("{verb}_{path}_{}_rule", self.kind.name)
    }

    /// `given` is how the request's body is read, if it has one.
    fn policy_to(&self, cx: &Context, request: &Request, verb: &str, given: Option<Verb>) -> Result<QosPolicy> {
        rest::fetch_to_change_part(cx, &self.policy, &self.action(verb), |policy: &QosPolicy| {
            let stored = (given != Some(Verb::Create)).then(|| policy.rule(self.kind, self.rule)).transpose()?;
            let body = given.map(|verb| Body::parse(self.kind.attributes, verb, request.unwrapped(&self.key)?));
            let unsaid = object! {"direction": "egress"};
            Ok(rest::overlaid(Some(stored.as_ref().map_or(unsaid, view)), body.transpose()?.as_ref()))
        })
    }

    fn reply(&self, request: &Request, status: u16, rule: &QosRule) -> Reply {
        Reply::wrapped(status, &self.key, request.trimmed(view(rule)))
    }
}

fn view(rule: &QosRule) -> Object {
    let mut view = rule.view();
    view.remove("type");
    view
}

/// Neutron does not refuse an unknown marker here, as it does elsewhere.
fn list_policies(cx: &Context, request: &Request) -> Result<Reply> {
    match collection::list::<QosPolicy>(cx, request) {
        Err(error) if error.status == 404 => {
            Ok(request.page(QosPolicy::COLLECTION, &request.list_query(cx, QosPolicy::ATTRIBUTES)?, Vec::new()))
        }
        reply => reply,
    }
}

fn list_rules(cx: &Context, request: &Request) -> Result<Reply> {
    let at = Address::of(cx, request)?;
    let policy: QosPolicy = rest::fetch(cx, &at.policy)?;
    let views = rest::visible_parts(cx, &at.action("get"), &policy, policy.rules_of(at.kind).map(view).collect())?;
    request.listing(cx, &format!("{}s", at.key), at.kind.attributes, views)
}

fn show_rule(cx: &Context, request: &Request) -> Result<Reply> {
    let at = Address::of(cx, request)?;
    let policy: QosPolicy = rest::fetch(cx, &at.policy)?;
    let view = rest::visible_part(cx, &at.action("get"), &policy, view(&policy.rule(at.kind, at.rule)?))?;
    Ok(Reply::wrapped(200, &at.key, request.trimmed(view)))
}

fn create_rule(cx: &Context, request: &Request) -> Result<Reply> {
    let at = Address::of(cx, request)?;
    let rule = at.action("create");
    // A caller who could not do it in their own project gets 403, whether or not the policy exists.
    if !cx.is_overridden(&rule) {
        cx.enforce(&rule, &PolicyTarget::project(&cx.caller.project_id))?;
    }
    let policy = at.policy_to(cx, request, "create", Some(Verb::Create))?;
    Ok(at.reply(request, 201, &policy.put_rule(cx, at.kind, None, request.unwrapped(&at.key)?)?))
}

fn update_rule(cx: &Context, request: &Request) -> Result<Reply> {
    let at = Address::of(cx, request)?;
    let policy = at.policy_to(cx, request, "update", Some(Verb::Update))?;
    let old = policy.rule(at.kind, at.rule)?;
    Ok(at.reply(request, 200, &policy.put_rule(cx, at.kind, Some(old), request.unwrapped(&at.key)?)?))
}

fn delete_rule(cx: &Context, request: &Request) -> Result<Reply> {
    let at = Address::of(cx, request)?;
    let policy = at.policy_to(cx, request, "delete", None)?;
    let rule = policy.rule(at.kind, at.rule)?;
    policy.remove_rule(cx, rule)?;
    Ok(Reply::NO_CONTENT)
}

fn list_types(cx: &Context, request: &Request) -> Result<Reply> {
    // Every type is listed, whatever the filters. Open vSwitch has them all.
    const ATTRIBUTES: Attributes = &[&[
        Attribute::new("type", Kind::Any).sort(),
        Attribute::new("all_supported", Kind::Bool).filter_with(|_| Ok(Box::new(|_| true))),
        Attribute::new("all_rules", Kind::Bool).filter_with(|_| Ok(Box::new(|_| true))),
    ]];
    let views = RULE_TYPES.iter().map(|kind| object! {"type": kind.name}).collect();
    request.listing(cx, "rule_types", ATTRIBUTES, rest::visible_views(cx, "get_rule_type", views)?)
}

fn show_type(cx: &Context, request: &Request) -> Result<Reply> {
    cx.enforce("get_rule_type", &PolicyTarget::project("").with(object! {"type": request.params[0]}))?;
    let kind = RULE_TYPES.iter().find(|kind| kind.name == request.params[0]).ok_or_else(no_such_path)?;
    let parameter = |attribute: &Attribute| {
        let (kind, values) = match attribute.kind {
            Kind::Int(start, end) => ("range", json!({"start": start, "end": end})),
            Kind::OneOf(choices) => ("choices", json!(choices)),
            _ => ("choices", json!(DSCP_MARKS)),
        };
        json!({"parameter_name": attribute.name, "parameter_type": kind, "parameter_values": values})
    };
    let parameters: Value =
        Attribute::all(kind.attributes).filter(|it| it.on_update.is_some()).map(parameter).collect();
    let mut drivers = vec![json!({"name": "openvswitch", "supported_parameters": parameters})];
    if functions::is_enabled(cx.settings) && functions::TYPES.contains(&kind.name) {
        let mut parameters = parameters;
        let all = parameters.as_array_mut().into_iter().flatten().filter(|_| kind.name == "bandwidth_limit");
        for direction in all.filter(|parameter| parameter["parameter_name"] == "direction") {
            direction["parameter_values"] = json!(["egress"]);
        }
        drivers.push(json!({"name": "sriovnicswitch", "supported_parameters": parameters}));
    }
    Ok(Reply::wrapped(200, "rule_type", object! {"type": kind.name, "drivers": drivers}))
}
