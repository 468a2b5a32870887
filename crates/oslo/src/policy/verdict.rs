//! Whether a rule allows a caller on a target.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::{
    check::{Check, Wanted},
    template::{Part, Template},
};

/// A caller chooses the values of attributes, and must not thereby choose the shape of a URL.
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A caller, a target, and the rules by which they are judged.
pub trait Question {
    /// Ends the evaluation with no verdict.
    type Error;

    /// The rule of this name, or the one that stands in for missing rules. None may refer to itself.
    fn rule(&self, name: &str) -> Option<&Check>;

    /// The caller's, with `roles` in lower case.
    fn credentials(&self) -> &Map<String, Value>;

    /// An attribute of the target.
    fn attribute(&self, name: &str) -> Result<Option<Cow<'_, Value>>, Self::Error>;

    /// An attribute of what the target belongs to, such as its `network`.
    fn parent_attribute(&self, parent: &str, name: &str) -> Result<Option<Value>, Self::Error>;

    /// Whether the server at this URL allows it.
    fn ask(&self, url: String) -> Result<bool, Self::Error>;
}

/// Whether the rule of this name allows it.
pub fn verdict<Q: Question>(rule: &str, question: &Q) -> Result<bool, Q::Error> {
    let Some(check) = question.rule(rule) else { return Ok(false) };
    Ok(evaluate(check, question)?.unwrap_or(false))
}

/// `None` if the target lacks a parent, or an attribute that a URL needs. As in Neutron, the whole of the innermost named
/// rule then denies, whatever `not` and `or` it has.
fn evaluate<Q: Question>(check: &Check, question: &Q) -> Result<Option<bool>, Q::Error> {
    let credential = |name: &str| question.credentials().get(name);
    let filled = |template| fill(template, question, Some);
    let allows = match check {
        Check::Always(allows) => *allows,
        Check::Not(inner) => return Ok(evaluate(inner, question)?.map(|allows| !allows)),
        Check::All(checks) => return first_that_is_not(true, checks, question),
        Check::Any(checks) => return first_that_is_not(false, checks, question),
        Check::Rule(name) => verdict(name, question)?,
        Check::Role(role) => filled(role)?.is_some_and(|role| holds(credential("roles"), &role.to_lowercase())),
        Check::Literal(text, value) => filled(value)?.is_some_and(|value| value == *text),
        Check::Credential(name, value) if name.ends_with("roles") => {
            filled(value)?.is_some_and(|role| holds(credential(name), &role.to_lowercase()))
        }
        Check::Credential(name, value) => filled(value)?.is_some_and(|value| holds(credential(name), &value)),
        Check::Owner(name) => {
            let Some(owner) = own_or_parents(name, question)? else { return Ok(None) };
            owner.as_str().is_some_and(|owner| !owner.is_empty() && holds(credential("project_id"), owner))
        }
        Check::Field { collection, attribute, wanted } => match question.attribute(attribute)? {
            Some(value) => matches(wanted, &value),
            None if collection == "networks" && attribute == "shared" => {
                question.parent_attribute("network", attribute)?.is_some_and(|value| matches(wanted, &value))
            }
            None => false,
        },
        Check::Remote(url) => {
            let Some(url) = fill(url, question, escaped_for_url)? else { return Ok(None) };
            question.ask(url)?
        }
    };
    Ok(Some(allows))
}

/// `None` for the dot segments, which change a URL's path even when they are escaped.
fn escaped_for_url(text: String) -> Option<String> {
    (text != "." && text != "..").then(|| utf8_percent_encode(&text, ESCAPED_IN_URLS).to_string())
}

fn first_that_is_not<Q: Question>(usual: bool, checks: &[Check], question: &Q) -> Result<Option<bool>, Q::Error> {
    for check in checks {
        let outcome = evaluate(check, question)?;
        if outcome != Some(usual) {
            return Ok(outcome);
        }
    }
    Ok(Some(usual))
}

fn own_or_parents<'q, Q: Question>(name: &str, question: &'q Q) -> Result<Option<Cow<'q, Value>>, Q::Error> {
    if let Some(value) = question.attribute(name)? {
        return Ok(Some(value));
    }
    let Some((parent, name)) = name.split_once(':').or_else(|| name.split_once('_')) else { return Ok(None) };
    Ok(question.parent_attribute(parent, name)?.map(Cow::Owned))
}

/// `None` if the target lacks one of the attributes.
fn fill<Q: Question>(
    template: &Template,
    question: &Q,
    escape: fn(String) -> Option<String>,
) -> Result<Option<String>, Q::Error> {
    let mut filled = String::new();
    for part in &template.0 {
        match part {
            Part::Text(text) => filled += text,
            Part::Attribute(name) => {
                match question.attribute(name)?.and_then(|value| escape(printed(&value).into_owned())) {
                    Some(text) => filled += &text,
                    None => return Ok(None),
                }
            }
        }
    }
    Ok(Some(filled))
}

/// Whether a credential is this text, or is a list that has it.
fn holds(credential: Option<&Value>, text: &str) -> bool {
    match credential {
        Some(Value::Array(items)) => items.iter().any(|item| printed(item) == text),
        Some(value) => printed(value) == text,
        None => false,
    }
}

/// As Python prints it, which is how rules spell it.
fn printed(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Null => "None".into(),
        other => other.to_string().into(),
    }
}

fn matches(Wanted { text, pattern }: &Wanted, value: &Value) -> bool {
    match (value, pattern) {
        (Value::String(value), Some(pattern)) => pattern.is_match(value),
        (Value::String(value), None) => value == text,
        (Value::Bool(true), None) => text.eq_ignore_ascii_case("true") || text == "1",
        (Value::Bool(false), None) => text.eq_ignore_ascii_case("false") || text == "0",
        (Value::Number(number), None) => number.to_string() == *text,
        _ => false,
    }
}
