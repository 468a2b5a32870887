//! Asking Keystone whose a token is, and remembering the answer for a while.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};
use hashlink::LinkedHashMap;
use reqwest::{StatusCode, header::HeaderValue};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Session,
    access_rules::{self, AccessRule},
};
use crate::{api::Identity, settings::Settings};

/// Tokens and their access rules, counted together.
const MOST_REMEMBERED: usize = 10_000;
/// So that a flood of made-up tokens is not passed on to Keystone at full strength.
const MOST_ASKED_AT_ONCE: usize = 32;
/// Keystone's own limit is far lower for Fernet tokens, and below this for JWS tokens.
const LONGEST_TOKEN: usize = 8192;

/// What Keystone says of a valid token.
#[derive(Debug, Deserialize)]
pub(crate) struct Token {
    expires_at: DateTime<Utc>,
    pub project: Option<Identified>,
    user: Option<Identified>,
    is_admin_project: Option<bool>,
    #[serde(default)]
    roles: Vec<Named>,
    application_credential: Option<ApplicationCredential>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Identified {
    pub id: String,
    name: Option<String>,
    domain: Option<Box<Identified>>,
}

#[derive(Debug, Deserialize)]
struct Named {
    name: String,
}

#[derive(Debug, Deserialize)]
struct ApplicationCredential {
    access_rules: Option<Vec<AccessRule>>,
}

#[derive(Deserialize)]
struct Validated {
    token: Token,
}

impl Token {
    /// In lower case, since policy compares them without regard to it.
    pub(crate) fn roles(&self) -> impl Iterator<Item = String> {
        self.roles.iter().map(|role| role.name.to_lowercase())
    }

    pub(crate) fn identity(&self) -> Identity {
        let parts = |of: &Option<Identified>| match of {
            Some(it) => (Some(it.id.clone()), it.name.clone(), it.domain.as_ref().map(|domain| domain.id.clone())),
            None => (None, None, None),
        };
        let (user_id, user_name, user_domain_id) = parts(&self.user);
        let (project_id, project_name, project_domain_id) = parts(&self.project);
        let is_admin_project = self.is_admin_project;
        Identity { user_id, user_name, user_domain_id, project_id, project_name, project_domain_id, is_admin_project }
    }

    /// Whether its access rules, if it has any, cover a request to the service of this type.
    pub(crate) fn allows(&self, service: &str, method: &str, path: &str) -> bool {
        self.access_rules().is_none_or(|rules| access_rules::allow(rules, service, method, path))
    }

    fn access_rules(&self) -> Option<&[AccessRule]> {
        self.application_credential.as_ref()?.access_rules.as_deref()
    }

    /// Its part of [`MOST_REMEMBERED`].
    fn weight(&self) -> usize {
        1 + self.access_rules().map_or(0, <[AccessRule]>::len)
    }
}

pub(crate) struct Validator {
    session: Session,
    cache: Mutex<Cache>,
    asking: Semaphore,
}

impl Validator {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let lifetime =
            Duration::from_secs(settings.authtoken.token_cache_time.clamp(0, u32::MAX.into()).unsigned_abs());
        Ok(Self {
            session: Session::new(&settings.keystone).context("cannot use [keystone_authtoken]")?,
            cache: Mutex::new(Cache { lifetime, ..Cache::default() }),
            asking: Semaphore::new(MOST_ASKED_AT_ONCE),
        })
    }

    /// Fails if we have no login, and Keystone gives us none.
    pub(crate) async fn log_in(&self) -> Result<()> {
        self.session.login(None).await.map(drop)
    }

    /// `None` if the token is not valid; an error if Keystone cannot say.
    pub(crate) async fn validate(&self, token: &[u8], allow_expired: bool) -> Result<Option<Arc<Token>>> {
        let plausible = (1..=LONGEST_TOKEN).contains(&token.len()) && token.iter().all(u8::is_ascii_graphic);
        if !plausible {
            return Ok(None);
        }
        let key = Sha256::digest(token).into();
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let remembered = || cache().get(&key, Instant::now());
        let mut found = remembered();
        if found.is_none() {
            let _turn = self.asking.acquire().await?;
            found = remembered();
            if found.is_none() {
                found = self.ask(token, allow_expired).await?.map(Arc::new);
                if let Some(token) = &found {
                    cache().insert(key, token.clone(), Instant::now());
                }
            }
        }
        Ok(found.filter(|token| allow_expired || token.expires_at > Utc::now()))
    }

    async fn ask(&self, token: &[u8], allow_expired: bool) -> Result<Option<Token>> {
        let mut subject = HeaderValue::from_bytes(token)?;
        subject.set_sensitive(true);
        let url =
            format!("{}?nocatalog{}", self.session.tokens_url(), if allow_expired { "&allow_expired=1" } else { "" });
        let sending = self.session.send(|client, _| {
            // Keystone withholds a token that has access rules from a service that does not promise to enforce them.
            Ok(client.get(&url).header("x-subject-token", &subject).header("openstack-identity-access-rules", "1"))
        });
        let (response, _) = sending.await?;
        match response.status() {
            StatusCode::OK => {
                Ok(Some(response.json::<Validated>().await.context("Keystone's answer cannot be read")?.token))
            }
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::FORBIDDEN => bail!("Keystone does not let our user validate tokens; give it the service role"),
            status => bail!("Keystone answered {status}"),
        }
    }
}

/// Keyed by hash, so that a dump of our memory holds no caller's token for long.
type Key = [u8; 32];

#[derive(Default)]
struct Cache {
    lifetime: Duration,
    /// The oldest first.
    tokens: LinkedHashMap<Key, (Instant, Arc<Token>)>,
    /// Of all the tokens.
    weight: usize,
}

impl Cache {
    fn get(&self, key: &Key, now: Instant) -> Option<Arc<Token>> {
        self.tokens.get(key).filter(|(since, _)| now < *since + self.lifetime).map(|(_, token)| token.clone())
    }

    fn insert(&mut self, key: Key, token: Arc<Token>, now: Instant) {
        self.weight += token.weight();
        if let Some((_, replaced)) = self.tokens.insert(key, (now, token)) {
            self.weight -= replaced.weight();
        }
        while let Some((_, &(since, _))) = self.tokens.front()
            && (self.weight > MOST_REMEMBERED || now >= since + self.lifetime)
        {
            self.weight -= self.tokens.pop_front().map_or(0, |(_, (_, token))| token.weight());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_forgets_the_oldest_when_full_and_everything_in_time() {
        let lifetime = Duration::from_secs(300);
        let mut cache = Cache { lifetime, ..Cache::default() };
        let token: Arc<Token> = serde_json::from_str(r#"{"expires_at": "2030-01-01T00:00:00.000000Z"}"#).unwrap();
        let key = |number: usize| Key::from(Sha256::digest(number.to_be_bytes()));
        let mut now = Instant::now();
        for number in 0..=MOST_REMEMBERED {
            now += Duration::from_millis(1);
            cache.insert(key(number), token.clone(), now);
        }
        assert_eq!((cache.get(&key(0), now).is_some(), cache.get(&key(1), now).is_some()), (false, true));
        assert!(cache.get(&key(MOST_REMEMBERED), now + lifetime).is_none());
        cache.insert(key(1), token, now + lifetime);
        assert_eq!((cache.tokens.len(), cache.weight), (1, 1));
    }
}
