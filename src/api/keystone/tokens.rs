//! Asking Keystone whose a token is, and remembering the answer for a while.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};
use reqwest::{StatusCode, header::HeaderValue};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::Instant};

use super::Session;
use crate::settings::Settings;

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
    #[serde(default)]
    roles: Vec<Named>,
    application_credential: Option<ApplicationCredential>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Identified {
    pub id: String,
}

#[derive(Debug, Deserialize)]
struct Named {
    name: String,
}

#[derive(Debug, Deserialize)]
struct ApplicationCredential {
    access_rules: Option<Vec<serde_json::Value>>,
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
            cache: Mutex::new(Cache { lifetime, tokens: HashMap::new(), by_age: BTreeSet::new() }),
            asking: Semaphore::new(MOST_ASKED_AT_ONCE),
        })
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
                found.iter().for_each(|token| cache().insert(key, token.clone(), Instant::now()));
            }
        }
        Ok(found.filter(|token| allow_expired || token.expires_at > Utc::now()))
    }

    async fn ask(&self, token: &[u8], allow_expired: bool) -> Result<Option<Token>> {
        let mut subject = HeaderValue::from_bytes(token)?;
        subject.set_sensitive(true);
        let url =
            format!("{}?nocatalog{}", self.session.tokens_url(), if allow_expired { "&allow_expired=1" } else { "" });
        let response = self.session.send(|client, _| Ok(client.get(&url).header("x-subject-token", &subject))).await?;
        match response.status() {
            StatusCode::OK => {
                let token = response.json::<Validated>().await.context("Keystone's answer cannot be read")?.token;
                // We do not enforce access rules. Keystone withholds such tokens from us; one that it did not would
                // be allowed too much.
                let restricted = token.application_credential.as_ref().is_some_and(|c| c.access_rules.is_some());
                Ok((!restricted).then_some(token))
            }
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::FORBIDDEN => bail!("Keystone does not let our user validate tokens; give it the service role"),
            status => bail!("Keystone answered {status}"),
        }
    }
}

/// Keyed by hash, so that a dump of our memory holds no caller's token for long.
type Key = [u8; 32];

struct Cache {
    lifetime: Duration,
    tokens: HashMap<Key, (Instant, Arc<Token>)>,
    by_age: BTreeSet<(Instant, Key)>,
}

impl Cache {
    fn get(&self, key: &Key, now: Instant) -> Option<Arc<Token>> {
        self.tokens.get(key).filter(|(since, _)| now < *since + self.lifetime).map(|(_, token)| token.clone())
    }

    fn insert(&mut self, key: Key, token: Arc<Token>, now: Instant) {
        if let Some((since, _)) = self.tokens.insert(key, (now, token)) {
            self.by_age.remove(&(since, key));
        }
        self.by_age.insert((now, key));
        while let Some(&(since, oldest)) = self.by_age.first()
            && (self.by_age.len() > MOST_REMEMBERED || now >= since + self.lifetime)
        {
            self.by_age.pop_first();
            self.tokens.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_forgets_the_oldest_when_full_and_everything_in_time() {
        let lifetime = Duration::from_secs(300);
        let mut cache = Cache { lifetime, tokens: HashMap::new(), by_age: BTreeSet::new() };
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
        assert_eq!((cache.tokens.len(), cache.by_age.len()), (1, 1));
    }
}
