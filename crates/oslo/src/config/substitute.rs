//! `$name`, `${name}` and `${section.name}` in values.

use super::{DEFAULT, section_name};

/// More replacements than any real value needs. Counting them stops both loops and exponential growth.
const MOST_REPLACEMENTS: usize = 100;

/// An option that a value refers to.
#[derive(Debug, Clone, Copy)]
pub struct Reference<'a> {
    /// Its section.
    pub section: &'a str,
    /// Its name.
    pub key: &'a str,
}

/// A value whose references cannot be resolved.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SubstitutionError {
    /// No option has this name.
    #[error("${0} names no option that is set; write $$ for a dollar sign")]
    Unknown(String),
    /// The options refer to each other.
    #[error("its $ references form a loop")]
    Loop,
}

/// Resolves the references in `value`, which stands in `section`. `lookup` gives an option's own unresolved text.
pub fn substitute(
    value: &str,
    section: &str,
    lookup: &mut dyn FnMut(Reference) -> Option<String>,
) -> Result<String, SubstitutionError> {
    expand(value, section, lookup, &mut 0)
}

fn expand(
    value: &str,
    section: &str,
    lookup: &mut dyn FnMut(Reference) -> Option<String>,
    replacements: &mut usize,
) -> Result<String, SubstitutionError> {
    let value = value.replace("\\$", "$$");
    let (mut expanded, mut rest) = (String::new(), value.as_str());
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let Some((name, remainder)) = leading_name(after) else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        *replacements += 1;
        if *replacements > MOST_REPLACEMENTS {
            return Err(SubstitutionError::Loop);
        }
        let (named, key) = name.split_once('.').map_or((section.to_owned(), name), |(s, key)| (section_name(s), key));
        let (home, text) = [Reference { section: &named, key }, Reference { section: DEFAULT, key: name }]
            .into_iter()
            .find_map(|reference| Some((reference.section, lookup(reference)?)))
            .ok_or_else(|| SubstitutionError::Unknown(name.to_owned()))?;
        expanded.push_str(&expand(&text, home, lookup, replacements)?);
        rest = remainder;
    }
    Ok(expanded + rest)
}

/// Splits `name...` or `{name}...` into the name and what follows.
fn leading_name(text: &str) -> Option<(&str, &str)> {
    let bare = text.strip_prefix('{').unwrap_or(text);
    if !bare.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        return None;
    }
    let end = bare.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.').unwrap_or(bare.len());
    let (name, rest) = bare.split_at(end);
    Some((name, if text.starts_with('{') { rest.strip_prefix('}')? } else { rest }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(value: &str) -> Result<String, SubstitutionError> {
        let options = [
            (DEFAULT, "root", "/var"),
            (DEFAULT, "name", "outer"),
            (DEFAULT, "path", "$root/$name"),
            ("ovs", "name", "inner"),
            ("ovs", "echo", "$echo"),
        ];
        substitute(value, "ovs", &mut |wanted| {
            options.iter().find(|o| (o.0, o.1) == (wanted.section, wanted.key)).map(|o| o.2.to_owned())
        })
    }

    #[test]
    fn names_resolve_in_their_own_section_and_then_in_default() {
        assert_eq!(resolve("$name ${root}x $path ${DEFAULT.name}").unwrap(), "inner /varx /var/outer outer");
    }

    #[test]
    fn escaped_and_stray_dollars_stay() {
        assert_eq!(resolve("$$name \\$name $1 ${open $").unwrap(), "$name $name $1 ${open $");
    }

    #[test]
    fn unknown_names_and_loops_are_errors() {
        assert_eq!(resolve("pa$word"), Err(SubstitutionError::Unknown("word".to_owned())));
        assert_eq!(resolve("$echo"), Err(SubstitutionError::Loop));
    }
}
