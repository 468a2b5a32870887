//! Neutron's defaults with the files' rules over them, and the actions that this overrides.

use std::collections::{BTreeMap, HashMap, HashSet};

use isospin_oslo::policy::{Check, parse};

use super::{built_in::BuiltIn, neutron};
use crate::settings;

/// Checks inside each other, through any number of `rule:`s.
const DEEPEST: usize = 100;
/// Checks that one verdict may take.
const MOST_CHECKS: usize = 10_000;

/// No rule refers to itself, and each is within the limits.
pub(crate) struct Rules {
    checks: HashMap<String, Check>,
    /// Stands in for a name that has no rule.
    default_rule: String,
    /// The rules that files give, each with the name that it has there.
    named: HashMap<String, String>,
    /// Each action that is evaluated, with the attributes for which it has a rule.
    overridden: HashMap<String, Vec<String>>,
    /// `enforce_new_defaults` is off.
    pub admin_passes_all: bool,
}

/// A rule that cannot be evaluated: the names on the way to the trouble, and what that is.
pub(super) struct Fault {
    pub way: Vec<String>,
    pub reason: String,
}

/// Of a check and all that it refers to.
#[derive(Clone, Copy, Default)]
struct Summary {
    size: usize,
    height: usize,
    /// Whether any of the rules is not its default.
    differs: bool,
}

/// The default of every rule, as text.
pub(super) fn default_texts(built_in: &BuiltIn) -> BTreeMap<&str, String> {
    let own = built_in.rules.iter().map(|(name, who)| (name.as_str(), who.as_text(name)));
    own.chain(neutron::RULES.iter().map(|(name, rule)| (*name, rule.text.to_owned()))).collect()
}

pub(super) fn parse_default(text: &str) -> Check {
    parse(text).expect("the defaults are valid")
}

/// `create_port`, of `create_port:mac_address`.
pub(super) fn action_of(rule: &str) -> &str {
    rule.split_once(':').map_or(rule, |(action, _)| action)
}

impl Rules {
    pub(super) fn new(
        built_in: &BuiltIn,
        options: &settings::Policy,
        given: &BTreeMap<&str, &Check>,
    ) -> Result<Self, Fault> {
        let defaults = default_texts(built_in).into_iter().map(|(name, text)| (name.to_owned(), parse_default(&text)));
        let defaults = HashMap::from_iter(defaults);
        let mut rules = Self {
            checks: defaults.clone(),
            default_rule: options.policy_default_rule.clone(),
            named: HashMap::new(),
            overridden: HashMap::new(),
            admin_passes_all: !options.enforce_new_defaults,
        };
        for (&name, rule) in neutron::RULES.iter() {
            let Some(old) = rule.old_text.map(parse_default) else { continue };
            let under_old_name = rule.old_name.and_then(|old_name| given.get_key_value(old_name));
            match under_old_name.filter(|(_, check)| ***check != old && ***check != Check::Rule(name.to_owned())) {
                Some((old_name, check)) => rules.give(name, old_name, check),
                None if options.enforce_new_defaults || old == defaults[name] => {}
                None => _ = rules.checks.insert(name.to_owned(), Check::any(vec![defaults[name].clone(), old])),
            }
        }
        for (name, check) in given {
            rules.give(name, name, check);
        }
        rules.overridden = rules.find_overridden(built_in, &defaults)?;
        Ok(rules)
    }

    fn give(&mut self, name: &str, name_in_file: &str, check: &Check) {
        self.checks.insert(name.to_owned(), check.clone());
        self.named.insert(name.to_owned(), name_in_file.to_owned());
    }

    fn find_overridden(
        &self,
        built_in: &BuiltIn,
        defaults: &HashMap<String, Check>,
    ) -> Result<HashMap<String, Vec<String>>, Fault> {
        let mut walk = Walk { rules: self, defaults, known: HashMap::new(), way: Vec::new() };
        let mut names = Vec::from_iter(self.checks.keys());
        names.sort();
        let mut overridden = HashMap::new();
        for name in &names {
            if walk.rule(name, 0)?.differs || self.is_named(name) {
                overridden.insert(action_of(name).to_owned(), Vec::new());
            }
        }
        if self.default_rule != "default" || walk.rule(&self.default_rule, 0)?.differs {
            let falls_to_default = |name: &&str| neutron::attributes_of(name).is_some_and(|it| !it.checked.is_empty());
            overridden.extend(built_in.names().filter(falls_to_default).map(|name| (name.to_owned(), Vec::new())));
        }
        for (action, attribute) in names.iter().filter_map(|name| name.split_once(':')) {
            if let Some(attributes) = overridden.get_mut(action) {
                attributes.push(attribute.to_owned());
            }
        }
        Ok(overridden)
    }

    /// The rule of this name, or else the default rule.
    pub fn find(&self, name: &str) -> Option<&Check> {
        self.resolve(name).map(|(_, check)| check)
    }

    fn resolve(&self, name: &str) -> Option<(&String, &Check)> {
        self.checks.get_key_value(name).or_else(|| self.checks.get_key_value(&self.default_rule))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.checks.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.checks.keys().map(String::as_str)
    }

    /// Whether a file gives the rule.
    pub fn is_named(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    /// The name under which a file gives the rule, which may be an older one.
    pub(super) fn name_in_file(&self, name: &str) -> Option<&str> {
        self.named.get(name).map(String::as_str)
    }

    /// Whether the rule is evaluated, in place of its built-in default.
    pub fn overrides(&self, rule: &str) -> bool {
        self.overridden.contains_key(action_of(rule))
    }

    /// The attributes that have a rule in an overridden action.
    pub fn attributes_with_rules(&self, action: &str) -> &[String] {
        self.overridden.get(action).map_or(&[], Vec::as_slice)
    }

    /// Those of `roots` that have a rule, and all that they refer to.
    pub(super) fn reached_from<'a>(&'a self, roots: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
        let mut next = Vec::from_iter(roots.filter(|name| self.has(name)));
        let mut reached = HashSet::new();
        while let Some(name) = next.pop() {
            if let Some((_, check)) = self.resolve(name).filter(|(name, _)| reached.insert(name.as_str())) {
                next.extend(references(check));
            }
        }
        reached
    }
}

/// The names in its `rule:` checks.
pub(super) fn references(check: &Check) -> impl Iterator<Item = &str> {
    check.leaves().into_iter().filter_map(|leaf| if let Check::Rule(name) = leaf { Some(name.as_str()) } else { None })
}

struct Walk<'a> {
    rules: &'a Rules,
    defaults: &'a HashMap<String, Check>,
    known: HashMap<&'a str, Summary>,
    /// The rules that are being summarized, outermost first.
    way: Vec<&'a str>,
}

impl Walk<'_> {
    fn rule(&mut self, name: &str, depth: usize) -> Result<Summary, Fault> {
        let Some((name, check)) = self.rules.resolve(name) else { return Ok(Summary::default()) };
        if let Some(summary) = self.known.get(name.as_str()) {
            return Ok(*summary);
        }
        if let Some(start) = self.way.iter().position(|outer| outer == name) {
            self.way.drain(..start);
            return Err(self.fault(format!("rules refer to each other in a circle: {}, {name}", self.way.join(", "))));
        }
        self.way.push(name);
        let mut summary = self.check(check, depth)?;
        summary.differs |= self.defaults.get(name) != Some(check);
        self.way.pop();
        self.known.insert(name, summary);
        Ok(summary)
    }

    fn check(&mut self, check: &Check, depth: usize) -> Result<Summary, Fault> {
        let too_deep = || format!("with the rules that it refers to, it is nested more than {DEEPEST} deep");
        if depth > DEEPEST {
            return Err(self.fault(too_deep()));
        }
        let inner = match check {
            Check::Rule(name) => vec![self.rule(name, depth + 1)?],
            _ => check.operands().iter().map(|operand| self.check(operand, depth + 1)).collect::<Result<_, _>>()?,
        };
        let summary = Summary {
            size: 1 + inner.iter().map(|inner| inner.size).sum::<usize>(),
            height: 1 + inner.iter().map(|inner| inner.height).max().unwrap_or(0),
            differs: inner.iter().any(|inner| inner.differs),
        };
        if summary.size > MOST_CHECKS {
            return Err(self.fault(format!("with the rules that it refers to, it has more than {MOST_CHECKS} checks")));
        }
        if summary.height > DEEPEST { Err(self.fault(too_deep())) } else { Ok(summary) }
    }

    fn fault(&self, reason: String) -> Fault {
        Fault { way: self.way.iter().map(|&name| name.to_owned()).collect(), reason }
    }
}
