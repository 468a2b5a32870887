//! Policy's `http:` checks.
//!
//! No transaction waits for a server. One that meets a check notes it and is undone. The check is asked with no turn and
//! no connection held, and the request runs again. An answer counts only for exactly the target that it was given for.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Client, Url, header::CONTENT_TYPE};
use serde_json::json;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout_at},
};

use super::{Error, Result};
use crate::{
    host::http_client::{self, Trust},
    settings::{Policy, RemoteContentType},
};

/// For one request, which may create many resources.
const MOST_ASKED_AT_ONCE: usize = 8;
/// Nothing longer says `True`.
const LONGEST_ANSWER: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RemoteCheck {
    pub url: String,
    pub rule: String,
    /// In JSON.
    pub target: String,
    /// In JSON.
    pub credentials: String,
}

/// The checks that one request has met, each with its answer once there is one.
#[derive(Clone, Default)]
pub(crate) struct RemoteChecks(RefCell<BTreeMap<RemoteCheck, Option<bool>>>);

impl RemoteChecks {
    /// `None` notes that it has to be asked.
    pub fn answer_to(&self, check: RemoteCheck) -> Option<bool> {
        *self.0.borrow_mut().entry(check).or_default()
    }

    /// Unless they are, the request's outcome is worth nothing.
    pub fn are_answered(&self) -> bool {
        self.0.borrow().values().all(Option::is_some)
    }
}

/// Most servers never need the client, and loading the system's CAs takes time and memory.
#[derive(Default)]
pub(super) struct RemoteChecker(OnceCell<Client>);

impl RemoteChecker {
    /// Refuses certificates that could not be used.
    pub fn check(options: &Policy) -> anyhow::Result<()> {
        if options.remote_ssl_ca_crt_file.is_some() || options.remote_ssl_client_crt_file.is_some() {
            client(options)?;
        }
        Ok(())
    }

    /// Asks all that are unanswered, or fails with 503.
    pub async fn answer(&self, options: &Policy, checks: &mut RemoteChecks, deadline: Instant) -> Result<()> {
        let client = self.0.get_or_try_init(async || client(options)).await;
        let client = client.map_err(|error| Error::internal(format!("{error:#}")))?;
        let unanswered = checks.0.get_mut().iter_mut().filter(|(_, answer)| answer.is_none());
        let asking = stream::iter(unanswered).map(Ok).try_for_each_concurrent(
            MOST_ASKED_AT_ONCE,
            |(check, answer)| async move {
                let asked = timeout_at(deadline, ask(client, options.remote_content_type, check)).await;
                let asked = asked.context("no answer within [oslo_policy] remote_timeout").and_then(|asked| asked);
                *answer = Some(asked.map_err(|error| unavailable(check, &error))?);
                Ok(())
            },
        );
        asking.await
    }
}

fn client(options: &Policy) -> anyhow::Result<Client> {
    let trust = Trust {
        ca_file: options.remote_ssl_ca_crt_file.as_deref(),
        cert_file: options.remote_ssl_client_crt_file.as_deref(),
        key_file: options.remote_ssl_client_key_file.as_deref(),
        insecure: !options.remote_ssl_verify_server_crt,
    };
    // The request's own deadline comes first.
    let timeout = options.remote_timeout + Duration::from_secs(1);
    http_client::build(&trust, timeout).context("cannot use [oslo_policy] remote_ssl_*")
}

async fn ask(client: &Client, content_type: RemoteContentType, check: &RemoteCheck) -> anyhow::Result<bool> {
    let RemoteCheck { url, target, credentials, .. } = check;
    let rule = json!(check.rule).to_string();
    let body = match content_type {
        RemoteContentType::Json => format!(r#"{{"rule":{rule},"target":{target},"credentials":{credentials}}}"#),
        RemoteContentType::Form => form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("rule", &rule), ("target", target), ("credentials", credentials)])
            .finish(),
    };
    let request = client.post(url).header(CONTENT_TYPE, content_type.to_string()).body(body);
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut answer = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        answer.extend(chunk);
        if answer.len() > LONGEST_ANSWER {
            return Ok(false);
        }
    }
    Ok(String::from_utf8_lossy(&answer).trim_matches('"') == "True")
}

/// The rest of a URL may hold a secret.
fn unavailable(check: &RemoteCheck, error: &anyhow::Error) -> Error {
    let server = Url::parse(&check.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    Error::new(503, "ServiceUnavailable", format!("cannot ask {server} about rule:{}: {error:#}", check.rule))
}
