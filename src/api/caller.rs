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
    /// Of the service that passed the request on.
    pub service_identity: Identity,
    /// Given by policy files. Without them, the roles `admin` and `service` decide.
    pub privileges: Option<Privileges>,
}

/// What a token says besides its roles, for policy rules and notifications.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub user_id: Option<String>,
    pub user_name: Option<String>,
    pub user_domain_id: Option<String>,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
    pub project_domain_id: Option<String>,
    pub is_admin_project: Option<bool>,
}

/// The verdicts of `context_is_admin` and its kin.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Privileges {
    pub is_admin: bool,
    pub is_service: bool,
    pub has_global_access: bool,
    pub can_set_project_id: bool,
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
        self.privileges.map_or_else(|| self.has_role("admin"), |given| given.is_admin)
    }

    /// Whether the caller may look into, and act for, every project.
    pub fn is_global(&self) -> bool {
        self.is_admin() || self.privileges.map_or_else(|| self.has_role("service"), |given| given.is_service)
    }

    pub fn sees_every_project(&self) -> bool {
        self.is_global() || self.privileges.is_some_and(|given| given.has_global_access)
    }

    /// Whether the caller may create resources for other projects.
    pub fn may_name_any_project(&self) -> bool {
        self.is_global() || self.privileges.is_some_and(|given| given.can_set_project_id)
    }

    pub fn is_in(&self, project_id: &str) -> bool {
        !project_id.is_empty() && self.project_id == project_id
    }
}
