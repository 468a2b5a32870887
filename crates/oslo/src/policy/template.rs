//! Text in which `%(name)s` stands for an attribute of the target.

/// The right side of a check.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template(pub(super) Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Attribute(String),
}

impl Template {
    pub(super) fn parse(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, after)) = text.split_once('%') {
            if !before.is_empty() {
                parts.push(Part::Text(before.to_owned()));
            }
            let attribute = after.strip_prefix('(').and_then(|inside| inside.split_once(')'));
            let attribute = attribute.and_then(|(name, rest)| Some((name, rest.strip_prefix('s')?)));
            let part;
            (part, text) = match (attribute, after.strip_prefix('%')) {
                (Some((name, rest)), _) => (Part::Attribute(name.to_owned()), rest),
                (_, Some(rest)) => (Part::Text("%".to_owned()), rest),
                _ => return Err("a % must begin %(attribute)s, or be written %%".to_owned()),
            };
            parts.push(part);
        }
        if !text.is_empty() {
            parts.push(Part::Text(text.to_owned()));
        }
        Ok(Self(parts))
    }

    /// The text, with `filler` for each attribute.
    pub fn filled_with(&self, filler: &str) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Attribute(_) => filler,
        });
        parts.collect()
    }
}
