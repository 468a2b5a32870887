//! The names and checks in policy files that are slips, that cannot be enforced, or that have no effect.

use std::collections::{BTreeMap, BTreeSet};

use isospin_oslo::policy::Check;

use super::{
    built_in::BuiltIn,
    credentials, neutron,
    rules::{Rules, action_of, default_texts, references},
};
use crate::{api::Caller, settings::Verdict};

/// The server makes default groups on its own authority, where Neutron asks this rule.
const DEFAULT_GROUP_RULE: &str = "create_default_security_group";

/// Knows which names and checks mean something.
pub(super) struct Judge<'a> {
    built_in: &'a BuiltIn,
    rules: &'a Rules,
    pub defaults: BTreeMap<&'a str, String>,
    /// Every name that means something without a file.
    known: BTreeSet<&'a str>,
    /// What may stand before the colon of a check.
    kinds: Vec<String>,
    /// The names in the files' `rule:` checks.
    referred_to: BTreeSet<&'a str>,
    /// By their names in the files, the rules that some request is judged by.
    in_force: BTreeSet<&'a str>,
    /// Likewise, those that take part in reading, or in judging a caller alone.
    for_reading: BTreeSet<&'a str>,
}

impl<'a> Judge<'a> {
    pub fn new(
        built_in: &'a BuiltIn,
        rules: &'a Rules,
        given: &BTreeMap<&'a str, &'a Check>,
        default: &'a str,
    ) -> Self {
        let defaults = default_texts(built_in);
        let attribute_rules = || built_in.attribute_rules.iter().map(String::as_str);
        let old_names = neutron::RULES.values().filter_map(|rule| rule.old_name);
        let known = BTreeSet::from_iter(defaults.keys().copied().chain(old_names).chain(attribute_rules()));

        let is_for_key = |name: &&str| {
            let mut prefixes = name.match_indices(':').map(|(end, _)| &name[..end]);
            !name.starts_with("get_") && prefixes.any(|prefix| built_in.attribute_rules.contains(prefix))
        };
        let for_keys = given.keys().copied().chain(neutron::RULES.keys().copied()).filter(is_for_key);
        let asked = Vec::from_iter(built_in.names().chain(attribute_rules()).chain(for_keys));
        let reached = |roots: Vec<&'a str>| {
            let reached = rules.reached_from(roots.into_iter().chain(neutron::CONTEXT_RULES));
            BTreeSet::from_iter(reached.into_iter().filter_map(|name| rules.name_in_file(name)))
        };
        let credentials = credentials::of(&Caller::default()).into_iter().map(|(name, _)| name);
        Self {
            built_in,
            rules,
            defaults,
            known,
            kinds: credentials.chain(["role", "rule", "field", "http", "https", "tenant_id"].map(Into::into)).collect(),
            referred_to: given.values().flat_map(|check| references(check)).collect(),
            for_reading: reached(asked.iter().copied().filter(|name| name.starts_with("get_")).collect()),
            in_force: reached(asked.into_iter().chain([default]).collect()),
        }
    }

    /// `None` for a rule that is in force.
    pub fn name(&self, name: &str) -> Option<(Verdict, String)> {
        let is_known = self.known.contains(name) || self.referred_to.contains(name);
        if let Some(near) = nearest(name, self.known.iter().copied().filter(|_| !is_known)) {
            return Some((Verdict::Invalid, format!("there is no such rule; did you mean {near}?")));
        }
        if name == DEFAULT_GROUP_RULE {
            return Some((Verdict::Unsupported, "isospin supports only its default".to_owned()));
        }
        if self.in_force.contains(name) {
            return None;
        }
        let action = action_of(name);
        let is_below = |rule: &str, other: &str| other.strip_prefix(rule).is_some_and(|rest| rest.starts_with(':'));
        let attribute_rules = || self.built_in.attribute_rules.iter();
        let renamed = neutron::RULES.iter().find(|(_, rule)| rule.old_name == Some(name));
        let (verdict, reason) = match renamed {
            Some((new, _)) if self.built_in.rules.contains_key(*new) => {
                return Some((Verdict::Overridden, format!("it is an old name, and {new} is in force in its place")));
            }
            _ if !self.built_in.rules.contains_key(action) && is_known => {
                (Verdict::Harmless, "no request that isospin serves is judged by it")
            }
            _ if !self.built_in.rules.contains_key(action) => {
                (Verdict::Unknown, "no request is judged by it, and no rule refers to it")
            }
            _ if attribute_rules().any(|rule| is_below(rule, name)) => {
                (Verdict::Unsupported, "isospin supports hiding only whole attributes")
            }
            _ if !attribute_rules().any(|rule| is_below(action, rule)) => {
                (Verdict::Unsupported, "isospin supports no attribute rules for this request; use a field: check")
            }
            _ => (if is_known { Verdict::Harmless } else { Verdict::Unknown }, "this request has no such attribute"),
        };
        Some((verdict, reason.to_owned()))
    }

    /// For one check of the rule `name`.
    pub fn check(&self, name: &str, check: &Check) -> Option<(Verdict, String)> {
        match check {
            Check::Rule(other) if !self.rules.has(other) => Some(match nearest(other, self.rules.names()) {
                Some(near) => (Verdict::Invalid, format!("there is no rule:{other}; did you mean rule:{near}?")),
                None => (Verdict::Unknown, format!("there is no rule:{other}, so the default rule stands in")),
            }),
            Check::Credential(kind, _) if !self.kinds.contains(kind) => {
                Some(match nearest(kind, self.kinds.iter().map(String::as_str)) {
                    Some(near) => (Verdict::Invalid, format!("there is no check `{kind}:`; did you mean `{near}:`?")),
                    None => (Verdict::Unknown, format!("callers have no `{kind}`, so that check always denies")),
                })
            }
            Check::Field { collection, attribute, .. } => {
                let prefix = format!("get_{}:", collection.replace("ies", "y").trim_end_matches('s'));
                let attributes = self.built_in.attribute_rules.iter().filter_map(|rule| rule.strip_prefix(&prefix));
                let near = nearest(attribute, attributes).filter(|near| near != attribute)?;
                Some((Verdict::Invalid, format!("{collection} have no `{attribute}`; did you mean `{near}`?")))
            }
            Check::Remote(_) if self.for_reading.contains(name) => {
                let reason = "isospin supports http: checks only for changes, not in get_ and context rules or in what \
                              those refer to";
                Some((Verdict::Unsupported, reason.to_owned()))
            }
            Check::Remote(url) if !is_url(&url.filled_with("1")) => {
                Some((Verdict::Invalid, "the URL is not of the form http://HOST/PATH".to_owned()))
            }
            _ => None,
        }
    }
}

fn is_url(text: &str) -> bool {
    text.contains("://") && reqwest::Url::parse(text).is_ok()
}

/// The candidate that `name` is most likely a slip for. Short names of other projects' rules, such as `create_pool`, are
/// two letters from ours.
fn nearest<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.trim().to_lowercase().replace(['-', ':', '.', ' '], "_");
    let (wanted, most) = (plain(name), if name.len() < 20 { 1 } else { 2 });
    let alike = candidates.filter(|candidate| candidate.len().abs_diff(wanted.len()) <= most);
    let distances = alike.map(|candidate| (strsim::osa_distance(&wanted, &plain(candidate)), candidate));
    distances.filter(|(distance, _)| *distance <= most).min().map(|(_, candidate)| candidate)
}
