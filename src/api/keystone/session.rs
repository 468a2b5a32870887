//! A service's own login, renewed when it nears its end or is refused.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use reqwest::{Client, RequestBuilder, Response, StatusCode, header::HeaderValue};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use crate::{
    host::http_client::{self, Trust},
    settings::{Account, Interface, NovaEndpoint, Secret},
};

/// How long a failed login answers for those who waited behind it, so that they do not each try in turn.
const FAILURE_STANDS: Duration = Duration::from_secs(1);

/// After a renewal has failed, while the token is still good.
const RENEW_AGAIN: Duration = Duration::from_secs(30);

/// Logging in costs Keystone much, so a refusal leads to a new login no sooner than this after the last.
const SHORTEST_LOGIN: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    client: Client,
    account: Account,
    tokens_url: String,
    state: Mutex<State>,
}

enum State {
    LoggedOut,
    LoggedIn { login: Arc<Login>, renew_at: Instant },
    Failed { reason: String, at: Instant },
}

impl State {
    fn logged_in(login: &Arc<Login>) -> Self {
        Self::LoggedIn { login: login.clone(), renew_at: login.since + login.lifetime / 2 }
    }
}

/// A token, and the catalogue that came with it.
pub(crate) struct Login {
    token: HeaderValue,
    since: Instant,
    lifetime: Duration,
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Issued {
    token: IssuedToken,
}

#[derive(Deserialize)]
struct IssuedToken {
    expires_at: DateTime<Utc>,
    #[serde(default)]
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    url: String,
}

impl Login {
    /// The URL of Nova's API, without a final slash.
    pub(crate) fn nova(&self, wanted: &NovaEndpoint) -> Result<&str> {
        self.endpoint("compute", &[wanted.endpoint_type], wanted.region_name.as_deref())
    }

    /// The URL of the first of `interfaces` that a service has, without a final slash.
    pub(crate) fn endpoint(&self, service: &str, interfaces: &[Interface], region: Option<&str>) -> Result<&str> {
        let names = Vec::from_iter(interfaces.iter().map(Interface::to_string));
        let endpoints = self.catalog.iter().filter(|entry| entry.r#type == service).flat_map(|entry| &entry.endpoints);
        let in_region = endpoints.filter(|endpoint| region.is_none() || endpoint.region.as_deref() == region);
        let found = names.iter().find_map(|name| in_region.clone().find(|endpoint| endpoint.interface == *name));
        found.map(|endpoint| endpoint.url.trim_end_matches('/')).with_context(|| {
            let (names, region) = (names.join(" or "), region.unwrap_or("any region"));
            format!("Keystone's catalogue has no {names} {service} endpoint in {region}")
        })
    }
}

impl Session {
    /// Reads the certificates, but does not log in yet.
    pub(crate) fn new(account: &Account) -> Result<Self> {
        let url = account.auth_url.as_deref().context("auth_url is not set")?.trim_end_matches('/');
        let trust = Trust {
            ca_file: account.cafile.as_deref(),
            cert_file: account.certfile.as_deref(),
            key_file: account.keyfile.as_deref(),
            insecure: account.insecure,
        };
        Ok(Self {
            client: http_client::build(&trust, account.timeout)?,
            account: account.clone(),
            tokens_url: format!("{}/v3/auth/tokens", url.trim_end_matches("/v3")),
            state: Mutex::new(State::LoggedOut),
        })
    }

    pub(super) fn tokens_url(&self) -> &str {
        &self.tokens_url
    }

    /// Sends what `request` builds, with our token; once more with a new token if that one is refused.
    /// The answer comes with the login that it was given to.
    pub(crate) async fn send(
        &self,
        request: impl Fn(&Client, &Login) -> Result<RequestBuilder>,
    ) -> Result<(Response, Arc<Login>)> {
        let mut refused = None;
        loop {
            let login = self.login(refused.as_ref()).await?;
            let response = request(&self.client, &login)?.header("x-auth-token", &login.token).send().await?;
            if response.status() != StatusCode::UNAUTHORIZED || refused.replace(login.clone()).is_some() {
                return Ok((response, login));
            }
        }
    }

    /// A GET with the token of this very login.
    pub(crate) async fn get_as(&self, login: &Login, url: &str) -> Result<Response> {
        Ok(self.client.get(url).header("x-auth-token", &login.token).send().await?)
    }

    /// For a login that lacks a role. Services remember a token's roles, so only a new one shows a grant at once.
    pub(crate) async fn renew_soon(&self, login: &Arc<Login>) {
        let mut state = self.state.lock().await;
        let is_current = matches!(&*state, State::LoggedIn { login: current, .. } if Arc::ptr_eq(current, login));
        if is_current && login.since.elapsed() >= SHORTEST_LOGIN {
            *state = State::LoggedOut;
        }
    }

    /// The current login, unless that is the `refused` one.
    pub(crate) async fn login(&self, refused: Option<&Arc<Login>>) -> Result<Arc<Login>> {
        let mut state = self.state.lock().await;
        match &mut *state {
            State::LoggedIn { login, renew_at }
                if login.since.elapsed() < login.lifetime && !refused.is_some_and(|r| Arc::ptr_eq(r, login)) =>
            {
                let login = login.clone();
                if Instant::now() < *renew_at {
                    return Ok(login);
                }
                *renew_at = Instant::now() + RENEW_AGAIN;
                drop(state);
                return Ok(self.renew().await.unwrap_or(login));
            }
            State::Failed { reason, at } if at.elapsed() < FAILURE_STANDS => bail!("{reason}"),
            _ => {}
        }
        let outcome = self.log_in().await.map(Arc::new).context("could not log in to Keystone");
        *state = match &outcome {
            Ok(login) => State::logged_in(login),
            Err(error) => State::Failed { reason: format!("{error:#}"), at: Instant::now() },
        };
        outcome
    }

    /// Others go on with the old token meanwhile, and after a failure.
    async fn renew(&self) -> Option<Arc<Login>> {
        let login = self.log_in().await.inspect_err(|error| warn!("could not renew the Keystone token: {error:#}"));
        let login = Arc::new(login.ok()?);
        *self.state.lock().await = State::logged_in(&login);
        Some(login)
    }

    async fn log_in(&self) -> Result<Login> {
        let response = self.client.post(&self.tokens_url).json(&credentials(&self.account)).send().await?;
        let status = response.status();
        ensure!(status != StatusCode::UNAUTHORIZED, "it refused the user, password or project");
        ensure!(status.is_success(), "{} answered {status}", self.tokens_url);
        let mut token = response.headers().get("x-subject-token").context("its answer has no token")?.clone();
        token.set_sensitive(true);
        let IssuedToken { expires_at, catalog } = response.json::<Issued>().await?.token;
        let lifetime = (expires_at - Utc::now()).to_std().unwrap_or_default();
        Ok(Login { token, since: Instant::now(), lifetime, catalog })
    }
}

fn credentials(account: &Account) -> Value {
    let secret = |secret: &Option<Secret>| json!(secret.as_ref().map(Secret::expose));
    if let Some(id) = &account.application_credential_id {
        let credential = json!({"id": id, "secret": secret(&account.application_credential_secret)});
        return json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": credential}}});
    }
    let domain = |id: &Option<String>, name: &Option<String>| {
        let choices =
            [("id", id), ("name", name), ("name", &account.default_domain_name), ("id", &account.default_domain_id)];
        choices.into_iter().find_map(|(key, value)| Some(json!({key: value.as_ref()?})))
    };
    let reference = |id: &Option<String>, name: &Option<String>, domain| match id {
        Some(id) => json!({"id": id}),
        None => json!({"name": name, "domain": domain}),
    };
    let user_domain = domain(&account.user_domain_id, &account.user_domain_name);
    let mut user = reference(&account.user_id, &account.username, user_domain);
    user["password"] = secret(&account.password);
    let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
    if let Some(id) = &account.trust_id {
        auth["scope"] = json!({"OS-TRUST:trust": {"id": id}});
    } else if account.system_scope.is_some() {
        auth["scope"] = json!({"system": {"all": true}});
    } else if account.project_id.is_some() || account.project_name.is_some() {
        let project_domain = domain(&account.project_domain_id, &account.project_domain_name);
        auth["scope"] = json!({"project": reference(&account.project_id, &account.project_name, project_domain)});
    }
    json!({"auth": auth})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn a_trust_takes_the_place_of_the_project() {
        let account = Settings::for_tests("[nova]\nproject_name = service\ntrust_id = abc").nova;
        assert_eq!(credentials(&account)["auth"]["scope"], json!({"OS-TRUST:trust": {"id": "abc"}}));
    }
}
