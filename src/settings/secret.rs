//! Values that must not reach a log.

use std::fmt;

use super::value::{MASK, Value};

/// A password or token. It prints as asterisks.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Value for Secret {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// A URL that may hold passwords. It prints without its credentials and query.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SecretUrl(String);

impl SecretUrl {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    pub(super) fn extend_query(&mut self, parameters: &Secret) {
        let has_query = self.0.rsplit('@').next().is_some_and(|place| place.contains('?'));
        self.0.push(if has_query { '&' } else { '?' });
        self.0.push_str(parameters.expose());
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::show(&self.0))
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Value for SecretUrl {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        split_scheme(text).ok_or("expected a URL, as scheme://...")?;
        String::parse(text).map(Self)
    }

    /// A password may hold unescaped `,`, `/`, `?` or `@`, so everything up to the last `@` goes.
    fn show(text: &str) -> String {
        let Some((scheme, rest)) = split_scheme(text) else { return MASK.to_owned() };
        let (credentials, place) = match rest.rsplit_once('@') {
            Some((before, _)) if before.contains('?') => return format!("{scheme}://{MASK}"),
            Some((_, place)) => (format!("{MASK}@"), place),
            None => (String::new(), rest),
        };
        match place.split_once('?') {
            Some((place, _)) => format!("{scheme}://{credentials}{place}?{MASK}"),
            None => format!("{scheme}://{credentials}{place}"),
        }
    }
}

fn split_scheme(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-_".contains(c)))
}
