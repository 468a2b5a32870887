//! A document as JSON text, and the way from each stored format to its type.

use std::rc::Rc;

use crate::{Document, Error, Result, Upgrade, document::format_of};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Body {
    pub(crate) format: i64,
    pub(crate) json: Rc<str>,
}

impl Body {
    pub(crate) fn of<T: Document>(document: &T) -> Result<Self> {
        match serde_json::to_string(document) {
            Ok(json) => Ok(Self { format: format_of::<T>(), json: json.into() }),
            Err(error) => Err(Error::Other(format!("cannot store a {}: {error}", T::KIND))),
        }
    }

    /// Refuses a newer format. Every write reads first, so what a newer release wrote is never rewritten.
    pub(crate) fn parse<T: Document>(&self, id: &str) -> Result<T> {
        let corrupt = |reason: String| Error::Corrupt { kind: T::KIND, id: id.to_owned(), reason };
        if self.format > format_of::<T>() {
            return Err(Error::newer_format(T::KIND, self.format, format_of::<T>()));
        }
        let done = usize::try_from(self.format - 1).map_err(|_| corrupt(format!("format {}", self.format)))?;
        let parsed = match &T::UPGRADES[done..] {
            [] => serde_json::from_str(&self.json),
            steps => upgraded(&self.json, steps).and_then(|json| serde_json::from_str(&json)),
        };
        parsed.map_err(|error| corrupt(error.to_string()))
    }
}

fn upgraded(json: &str, steps: &[Upgrade]) -> serde_json::Result<String> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(json)?;
    for step in steps {
        if let Upgrade::Rewrite(rewrite) = step {
            let mut value = std::mem::take(&mut fields).into();
            rewrite(&mut value);
            fields = serde_json::from_value(value)?;
        }
    }
    serde_json::to_string(&fields)
}
