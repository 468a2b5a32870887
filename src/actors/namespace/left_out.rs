//! What was asked of a network or router and cannot be done, where operators will see it.

use std::collections::BTreeSet;

use tracing::warn;

#[derive(Default)]
pub(crate) struct LeftOut(Vec<String>);

impl LeftOut {
    /// Logs those that are new, and returns words for the end of the actor's note.
    pub(crate) fn update(&mut self, refusals: impl IntoIterator<Item = String>) -> String {
        let earlier = BTreeSet::from_iter(std::mem::replace(&mut self.0, refusals.into_iter().collect()));
        for text in self.0.iter().filter(|text| !earlier.contains(*text)) {
            warn!("left out: {text}");
        }
        self.0.first().map(|text| format!("; left out: {text}")).unwrap_or_default()
    }
}
