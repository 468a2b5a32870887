//! Who is asking.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Caller {
    /// Empty for the server itself.
    pub project_id: String,
    /// In lower case.
    pub roles: BTreeSet<String>,
    /// The roles of a service that passed the request on, such as Nova.
    pub service_roles: BTreeSet<String>,
    pub request_id: String,
    pub identity: Identity,
}

/// Whose token it is, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub user_id: Option<String>,
    pub user_name: Option<String>,
    pub project_name: Option<String>,
}

impl Caller {
    /// The server itself, or an agent: allowed everything.
    pub fn system() -> Self {
        Self { roles: ["admin", "service"].map(str::to_owned).into(), ..Self::default() }
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.roles.contains(role)
    }

    pub fn is_admin(&self) -> bool {
        self.has_role("admin")
    }

    /// Whether the caller may look into, and act for, every project.
    pub fn is_global(&self) -> bool {
        self.is_admin() || self.has_role("service")
    }

    pub fn is_in(&self, project_id: &str) -> bool {
        !project_id.is_empty() && self.project_id == project_id
    }
}
