//! A rule as a tree, and the single checks at its leaves.

use regex::Regex;

use super::template::{Part, Template};

/// A rule, or a part of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Check {
    /// `@` or `!`.
    Always(bool),
    /// `not`.
    Not(Box<Check>),
    /// `and`.
    All(Vec<Check>),
    /// `or`.
    Any(Vec<Check>),
    /// `rule:NAME`.
    Rule(String),
    /// `role:NAME`.
    Role(Template),
    /// `project_id:%(NAME)s`, where the name may be that of a parent's attribute, as in `network:project_id`.
    Owner(String),
    /// `field:COLLECTION:ATTRIBUTE=VALUE`.
    Field {
        /// Matters only in `networks:shared`, which can be asked of what is on a network.
        collection: String,
        /// Of the target.
        attribute: String,
        /// What it must hold.
        wanted: Wanted,
    },
    /// `http:...` or `https:...`, as a whole URL.
    Remote(Template),
    /// `'TEXT':VALUE`, or `True`, `False`, `None` or a number on the left.
    Literal(String, Template),
    /// `NAME:VALUE`, for one of the caller's credentials.
    Credential(String, Template),
}

/// The value in a `field:` check.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub(super) text: String,
    /// If the text begins with `~`.
    pub(super) pattern: Option<Regex>,
}

impl PartialEq for Wanted {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Wanted {}

impl Check {
    /// Allows if any of `checks` does.
    pub fn any(checks: Vec<Self>) -> Self {
        let flat = checks.into_iter().flat_map(|check| if let Self::Any(inner) = check { inner } else { vec![check] });
        Self::joined(flat.collect(), Self::Any)
    }

    pub(super) fn all(checks: Vec<Self>) -> Self {
        let flat = checks.into_iter().flat_map(|check| if let Self::All(inner) = check { inner } else { vec![check] });
        Self::joined(flat.collect(), Self::All)
    }

    /// Parentheses that change nothing leave no trace, so that rules can be compared.
    fn joined(mut checks: Vec<Self>, join: fn(Vec<Self>) -> Self) -> Self {
        if checks.len() == 1 { checks.remove(0) } else { join(checks) }
    }

    /// What `not`, `and` or `or` applies to.
    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Not(check) => std::slice::from_ref(check),
            Self::All(checks) | Self::Any(checks) => checks,
            _ => &[],
        }
    }

    /// The single checks in it.
    pub fn leaves(&self) -> Vec<&Self> {
        match self.operands() {
            [] => vec![self],
            operands => operands.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// Reads one word of a rule.
    pub(super) fn single(word: &str) -> Result<Self, String> {
        let (kind, value) = match (word, word.split_once(':')) {
            ("@", _) => return Ok(Self::Always(true)),
            ("!", _) => return Ok(Self::Always(false)),
            (_, Some(sides)) => sides,
            _ => return Err(format!("{} is not a check, such as role:admin or rule:admin_only", quoted(word))),
        };
        let check = match kind {
            "rule" | "role" if value.is_empty() => Err("the name is missing".to_owned()),
            "rule" => Ok(Self::Rule(value.to_owned())),
            "role" => Template::parse(value).map(Self::Role),
            "field" => field(value),
            "http" | "https" => Template::parse(word).map(Self::Remote),
            _ => Template::parse(value).and_then(|value| comparison(kind, value)),
        };
        check.map_err(|reason| format!("in {}, {reason}", quoted(word)))
    }
}

/// A word, for a message. A URL may hold a password.
pub(super) fn quoted(word: &str) -> String {
    if word.contains("//") { "the URL".to_owned() } else { format!("`{}`", String::from_iter(word.chars().take(100))) }
}

fn field(text: &str) -> Result<Check, String> {
    let parts = text.split_once(':').and_then(|(collection, rest)| Some((collection, rest.split_once('=')?)));
    let (collection, (attribute, value)) = parts.ok_or("expected field:COLLECTION:ATTRIBUTE=VALUE")?;
    // It must stand alone too, or a stray parenthesis could close the group.
    let at_start = |pattern| Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})")));
    let pattern = value.strip_prefix('~').map(at_start).transpose().map_err(|error| {
        let text = error.to_string();
        let reason = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("the regular expression cannot be used: {reason}")
    })?;
    let wanted = Wanted { text: value.to_owned(), pattern };
    Ok(Check::Field { collection: collection.to_owned(), attribute: attribute.to_owned(), wanted })
}

fn comparison(kind: &str, value: Template) -> Result<Check, String> {
    let is_quoted_by = |quote| kind.strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains([quote, '\\']));
    let is_number = kind.parse::<i64>().is_ok_and(|number| number.to_string() == kind);
    let is_name = kind.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && kind.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    if let Some(text) = is_quoted_by('\'').or_else(|| is_quoted_by('"')) {
        return Ok(Check::Literal(text.to_owned(), value));
    }
    match (kind, &value.0[..]) {
        ("project_id" | "tenant_id", [Part::Attribute(name)]) => Ok(Check::Owner(name.clone())),
        ("tenant_id", _) => Ok(Check::Credential("project_id".to_owned(), value)),
        _ if is_number || matches!(kind, "True" | "False" | "None") => Ok(Check::Literal(kind.to_owned(), value)),
        _ if is_name => Ok(Check::Credential(kind.to_owned(), value)),
        _ => Err("the left side is neither a name, a whole number nor quoted text".to_owned()),
    }
}
