//! Finds out who sent a request.

use actix_web::HttpRequest;

use crate::{
    server::{Caller, Error, Result},
    settings::{AuthStrategy, Settings},
};

/// The project of callers who name none, as in Neutron.
const NOAUTH_PROJECT: &str = "fake_project_id";

pub(super) async fn identify(settings: &Settings, request: &HttpRequest) -> Result<Caller> {
    match settings.server.auth_strategy {
        AuthStrategy::NoAuth => Ok(as_claimed(request)),
        AuthStrategy::Keystone => Err(Error::new(401, "Unauthorized", "The request requires authentication.")),
    }
}

/// Believes the identity headers. A caller is admin unless they name both a project and roles.
fn as_claimed(request: &HttpRequest) -> Caller {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let (project, roles) = (header("X-Project-Id").or_else(|| header("X-Tenant-Id")), header("X-Roles"));
    let admin = (project.is_none() || roles.is_none()).then_some("admin");
    let roles = roles.into_iter().flat_map(|roles| roles.split(',')).chain(admin);
    Caller {
        project_id: project.unwrap_or(NOAUTH_PROJECT).to_owned(),
        user_id: header("X-User-Id").unwrap_or_default().to_owned(),
        roles: roles.map(|role| role.trim().to_lowercase()).collect(),
        ..Caller::default()
    }
}
