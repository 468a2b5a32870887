//! What is known of an option besides its type.

use std::ops::RangeInclusive;

use super::role::Roles;

/// What is known of an option besides its type.
#[derive(Debug, Clone)]
pub(super) struct Spec {
    /// (section, key): the current name, then older ones.
    pub names: Vec<(&'static str, &'static str)>,
    pub default: &'static str,
    pub help: &'static str,
    pub roles: Roles,
    pub secret: bool,
    pub bounds: Option<RangeInclusive<f64>>,
    pub reloadable: bool,
    pub repeatable: bool,
}

impl Spec {
    /// The option has this section and name, rather than its table's and its field's.
    pub(super) fn at(mut self, section: &'static str, key: &'static str) -> Self {
        self.names[0] = (section, key);
        self
    }

    /// The option is in this section, rather than its table's.
    pub(super) fn section(mut self, section: &'static str) -> Self {
        self.names[0].0 = section;
        self
    }

    /// An older name, in the same section.
    pub(super) fn was(self, key: &'static str) -> Self {
        let section = self.names[0].0;
        self.was_at(section, key)
    }

    /// An older name, in another section.
    pub(super) fn was_at(mut self, section: &'static str, key: &'static str) -> Self {
        self.names.push((section, key));
        self
    }

    /// The roles that read the option, rather than its table's. For the others it keeps its default.
    pub(super) fn roles(self, roles: Roles) -> Self {
        Self { roles, ..self }
    }

    pub(super) fn within(self, lowest: i32, highest: i32) -> Self {
        Self { bounds: Some(lowest.into()..=highest.into()), ..self }
    }

    pub(super) fn at_least(self, lowest: i32) -> Self {
        Self { bounds: Some(lowest.into()..=f64::INFINITY), ..self }
    }

    /// Each occurrence adds to the list, rather than replacing it.
    pub(super) fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    /// A new value takes effect on SIGHUP.
    pub(super) fn reloadable(self) -> Self {
        Self { reloadable: true, ..self }
    }
}
