//! Finds out who sent a request.

use std::{collections::BTreeSet, sync::Arc};

use actix_web::{HttpRequest, HttpResponse, http::header};
use serde_json::json;

use super::{
    Caller, Error, Identity, Result,
    keystone::{Token, Validator},
};
use crate::settings::{AuthStrategy, Settings};

/// The project of callers who name none, as in Neutron.
const NOAUTH_PROJECT: &str = "fake_project_id";

pub(super) enum Authenticator {
    NoAuth,
    Keystone(Box<Validator>),
}

impl Authenticator {
    pub(super) fn new(settings: &Settings) -> anyhow::Result<Self> {
        Ok(match settings.server.auth_strategy {
            AuthStrategy::NoAuth => Self::NoAuth,
            AuthStrategy::Keystone => Self::Keystone(Box::new(Validator::new(settings)?)),
        })
    }

    pub(super) async fn identify(&self, settings: &Settings, request: &HttpRequest) -> Result<Caller> {
        match self {
            Self::NoAuth => Ok(as_claimed(request)),
            Self::Keystone(validator) => as_proven(validator, settings, request).await,
        }
    }

    /// Fails if no token could be validated, for want of a login of our own.
    pub(super) async fn log_in(&self) -> anyhow::Result<()> {
        match self {
            Self::NoAuth => Ok(()),
            Self::Keystone(validator) => validator.log_in().await,
        }
    }
}

/// Believes only what Keystone says of the tokens. A service's token lets its user's token have expired, so that a
/// long operation can finish. It also lifts the user's access rules, which that service has applied already.
async fn as_proven(validator: &Validator, settings: &Settings, request: &HttpRequest) -> Result<Caller> {
    let token = |name| request.headers().get(name).map(|value| value.as_bytes());
    let user = token("X-Auth-Token").ok_or_else(|| unauthorized("there is no token"))?;
    let mut service_roles = BTreeSet::new();
    let mut service_identity = Identity::default();
    let allows =
        |token: &Token| token.allows(&settings.authtoken.service_type, request.method().as_str(), request.path());
    let (mut vouched, mut is_passed_on) = (false, false);
    if let Some(service) = token("X-Service-Token") {
        let service = validate(validator, service, false).await?;
        service_roles = service.roles().collect();
        service_identity = service.identity();
        vouched = settings.authtoken.is_service(&service_roles);
        // Otherwise a restricted token with a service's role could vouch for itself.
        is_passed_on = vouched && allows(&service);
        if !vouched && settings.authtoken.service_token_roles_required {
            return Err(unauthorized("the service token has no service role"));
        }
    }
    let user = validate(validator, user, vouched).await?;
    if !is_passed_on && !allows(&user) {
        return Err(unauthorized("the application credential's access rules do not cover it"));
    }
    // The admin of a domain, or of the system, is not thereby the admin of every project's networks.
    let unscoped = || Error::new(403, "PolicyNotAuthorized", "This API needs a token that is scoped to a project.");
    Ok(Caller {
        project_id: user.project.as_ref().ok_or_else(unscoped)?.id.clone(),
        roles: user.roles().collect(),
        service_roles,
        identity: user.identity(),
        service_identity,
        ..Caller::default()
    })
}

async fn validate(validator: &Validator, token: &[u8], allow_expired: bool) -> Result<Arc<Token>> {
    let verdict = validator.validate(token, allow_expired).await;
    verdict
        .map_err(|error| Error::new(503, "ServiceUnavailable", format!("cannot validate tokens: {error:#}")))?
        .ok_or_else(|| unauthorized("a token is not valid"))
}

fn unauthorized(reason: &str) -> Error {
    Error::new(401, "Unauthorized", format!("The request you have made requires authentication: {reason}."))
}

/// A 401 in Keystone's form, which tells the client where to get a token.
pub(super) fn challenge(settings: &Settings, error: &Error) -> HttpResponse {
    let keystone = settings.authtoken.www_authenticate_uri.as_ref().or(settings.keystone.auth_url.as_ref());
    HttpResponse::Unauthorized()
        .insert_header((header::WWW_AUTHENTICATE, format!("Keystone uri=\"{}\"", keystone.map_or("", String::as_str))))
        .json(json!({"error": {"code": 401, "title": error.kind, "message": error.message}}))
}

/// Believes the identity headers. A caller is admin unless they name both a project and roles.
fn as_claimed(request: &HttpRequest) -> Caller {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let list =
        |name| header(name).into_iter().flat_map(|roles| roles.split(',')).map(|role| role.trim().to_lowercase());
    let project = header("X-Project-Id").or_else(|| header("X-Tenant-Id"));
    let admin = (project.is_none() || header("X-Roles").is_none()).then(|| "admin".to_owned());
    Caller {
        project_id: project.unwrap_or(NOAUTH_PROJECT).to_owned(),
        roles: list("X-Roles").chain(admin).collect(),
        service_roles: list("X-Service-Roles").collect(),
        identity: Identity {
            user_id: header("X-User-Id").map(str::to_owned),
            user_name: header("X-User-Name").map(str::to_owned),
            project_name: header("X-Project-Name").map(str::to_owned),
            ..Identity::default()
        },
        ..Caller::default()
    }
}
