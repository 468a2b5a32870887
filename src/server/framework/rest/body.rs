//! The attributes of a request, checked against their declarations.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Attribute, Kind, Object, Verb};
use crate::{
    api::{Error, Request, Result},
    server::framework::{
        Context,
        policy::{PROJECT_NAMES, PolicyTarget, Rules, Who, attributes_of},
    },
};

/// `values` has one entry for each of `given`, in its canonical form.
pub(crate) struct Body {
    given: Vec<&'static Attribute>,
    verb: Verb,
    values: Object,
}

impl Body {
    pub fn parse(attributes: &[&'static [Attribute]], verb: Verb, given: &Value) -> Result<Self> {
        let given = given.as_object().ok_or_else(|| Error::malformed("The attributes must be a JSON object"))?;
        let declared = |name: &str| Attribute::named(attributes, name);
        let unknown: Vec<&str> = given.keys().map(String::as_str).filter(|name| declared(name).is_none()).collect();
        if !unknown.is_empty() {
            return Err(Error::malformed(format!("Unrecognized attribute(s) '{}'", unknown.join(", "))));
        }
        let mut body = Self { given: Vec::new(), verb, values: Object::new() };
        for attribute in Attribute::all(attributes) {
            let name = attribute.name;
            let refusal = match (given.get(name), verb) {
                (None, Verb::Create) if attribute.required => {
                    format!("Failed to parse request. Required attribute '{name}' not specified")
                }
                (None, _) => continue,
                (_, Verb::Create) if attribute.on_create.is_none() => format!("Attribute '{name}' not allowed in POST"),
                (_, Verb::Update) if attribute.on_update.is_none() => {
                    format!("Cannot update read-only attribute {name}")
                }
                (Some(value), _) => {
                    body.values.insert(name.to_owned(), Self::read(name, attribute.kind, value)?);
                    body.given.push(attribute);
                    continue;
                }
            };
            return Err(Error::malformed(refusal));
        }
        Ok(body)
    }

    /// Checks one value that stands alone in a request.
    pub fn read(name: &str, kind: Kind, value: &Value) -> Result<Value> {
        kind.read(value).map_err(|reason| match kind {
            Kind::Bool => Error::invalid(reason),
            _ => Error::malformed(format!("Invalid input for {name}. Reason: {reason}.")),
        })
    }

    /// Refuses unless the caller passes the request's `rule`, and the rule of each attribute given that has one.
    /// For an update that policy files judge, the target has the stored attributes.
    pub fn authorize(&self, cx: &Context, rule: &str, mut target: PolicyTarget) -> Result<()> {
        if let Some(rules) = cx.overriding(rule) {
            let unsaid = attributes_of(rule).filter(|_| self.verb == Verb::Create).map(|it| it.defaults.clone());
            let mut attributes = target.attributes.take().or(unsaid).unwrap_or_default();
            self.lay_over(&mut attributes);
            let target = target.with(attributes);
            cx.enforce(rule, &target)?;
            return self.attribute_rules(rules, rule).iter().try_for_each(|rule| cx.enforce(rule, &target));
        }
        cx.enforce(rule, &target)?;
        for attribute in self.given.iter().filter(|attribute| self.is_guarded(attribute)) {
            cx.enforce(&format!("{rule}:{}", attribute.name), &target)?;
        }
        Ok(())
    }

    /// Whether giving the attribute has a built-in rule.
    fn is_guarded(&self, attribute: &Attribute) -> bool {
        let who = if self.verb == Verb::Create { attribute.on_create } else { attribute.on_update };
        who != Some(Who::ANYONE) && !(attribute.harmless)(self.verb, &self.values[attribute.name])
    }

    /// What an overridden `action` needs besides its own rule: the rules that Neutron would ask, the built-in ones, and
    /// any that a file has for an attribute or for one of its keys.
    fn attribute_rules(&self, rules: &Rules, action: &str) -> Vec<String> {
        let in_neutron = attributes_of(action);
        let mut needed = Vec::new();
        for attribute in &self.given {
            let (name, value) = (attribute.name, &self.values[attribute.name]);
            if self.verb == Verb::Create && in_neutron.is_some_and(|it| it.defaults.get(name) == Some(value)) {
                continue;
            }
            let rule = format!("{action}:{name}");
            let is_checked = in_neutron.is_some_and(|it| it.checked.iter().any(|checked| checked == name));
            let are_keys_checked = is_checked && !matches!(attribute.kind, Kind::Dict(_));
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let keys = BTreeSet::from_iter(items.iter().filter_map(Value::as_object).flat_map(Object::keys));
            if is_checked || self.is_guarded(attribute) || rules.is_named(&rule) {
                needed.push(rule.clone());
            }
            // A body may name its project either way.
            if PROJECT_NAMES.contains(&name) {
                let either = PROJECT_NAMES.iter().map(|name| format!("{action}:{name}"));
                needed.extend(either.filter(|other| *other != rule && rules.is_named(other)));
            }
            let for_keys = keys.into_iter().map(|key| format!("{rule}:{key}"));
            needed.extend(for_keys.filter(|rule| are_keys_checked || rules.is_named(rule)));
        }
        needed
    }

    /// Makes a policy target's attributes those that the request asks for.
    pub(super) fn lay_over(&self, attributes: &mut Object) {
        attributes.extend(self.values.clone());
        if self.verb == Verb::Update {
            attributes.insert("attributes_to_update".to_owned(), self.values.keys().cloned().collect());
        }
    }

    /// The project that a new resource is for: the one named, or the caller's.
    pub fn project(&self, cx: &Context) -> Result<String> {
        let project = match (self.get::<String>("project_id")?, self.get::<String>("tenant_id")?) {
            (Some(project), Some(tenant)) if project != tenant => {
                return Err(Error::malformed("'project_id' and 'tenant_id' do not match"));
            }
            (Some(project), _) | (_, Some(project)) => project,
            (None, None) => cx.caller.project_id.clone(),
        };
        if cx.caller.may_name_any_project() || project == cx.caller.project_id {
            return Ok(project);
        }
        Err(Error::malformed(
            "Specifying 'project_id' or 'tenant_id' other than the authenticated project in request requires admin \
             privileges",
        ))
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// How many items were given in a list.
    pub fn count(&self, name: &str) -> usize {
        self.values.get(name).and_then(Value::as_array).map_or(0, Vec::len)
    }

    /// The value, if it was given. Ask for an `Option` to tell null from absent.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.values.get(name).map(T::deserialize).transpose();
        value.map_err(|error| Error::malformed(format!("Invalid input for {name}. Reason: {error}.")))
    }

    /// The value, if it was given and is not null.
    pub fn some<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.get::<Option<T>>(name)?.flatten())
    }

    pub fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Error::malformed(format!("Required attribute '{name}' not specified")))
    }

    /// Overwrites `field` if the attribute was given.
    pub fn apply<T: DeserializeOwned>(&self, name: &str, field: &mut T) -> Result<()> {
        if let Some(value) = self.get(name)? {
            *field = value;
        }
        Ok(())
    }
}

impl Request {
    /// What the body holds under `key`, checked against `kind`.
    pub fn value<T: DeserializeOwned>(&self, key: &str, kind: Kind) -> Result<T> {
        serde_json::from_value(Body::read(key, kind, self.unwrapped(key)?)?).map_err(Error::malformed)
    }
}
