//! `/healthcheck`, which tells a load balancer whether to send requests here. Its form is oslo.middleware's.
//!
//! The broker and Nova do not count: what a request has to tell them waits in the outbox, for any server to send.

use std::{path::Path, time::Duration};

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    http::{Method, StatusCode, header::Accept},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::auth::Authenticator;
use crate::settings::{HealthBackend, Healthcheck, Settings};

/// A database cluster's fail-over affects every server alike, and must not take them all out of the load balancer.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "x-forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-prefix", "x-forwarded-proto"];

/// What one check found.
struct Outcome {
    /// `None` if all is well.
    fault: Option<&'static str>,
    details: String,
}

impl Outcome {
    fn reason(&self) -> &'static str {
        self.fault.unwrap_or("OK")
    }
}

/// Whether this is a request for the check, from someone who may make it.
pub(super) fn is_asked(options: &Healthcheck, http: &HttpRequest) -> bool {
    let ranges = &options.allowed_source_ranges;
    let is_allowed = || {
        let source = http.peer_addr().map(|peer| peer.ip().to_canonical());
        ranges.is_empty() || source.is_some_and(|source| ranges.iter().any(|range| range.0.contains(&source)))
    };
    let is_proxied = || PROXY_HEADERS.iter().any(|name| http.headers().contains_key(*name));
    http.path().trim_end_matches('/') == "/healthcheck"
        && is_allowed()
        && !(options.ignore_proxied_requests && is_proxied())
}

pub(super) async fn answer(
    settings: &Settings,
    authenticator: &Authenticator,
    database_answered: Instant,
    http: &HttpRequest,
) -> HttpResponse {
    let options = &settings.healthcheck;
    let mut outcomes: Vec<Outcome> = options.backends.iter().map(|backend| look(settings, *backend)).collect();
    let silence = database_answered.elapsed();
    if silence > LONGEST_SILENCE {
        let details = format!("It has not answered for {} s", silence.as_secs());
        outcomes.push(Outcome { fault: Some("DATABASE UNAVAILABLE"), details });
    }
    if let Err(error) = authenticator.log_in().await {
        tracing::warn!("the health check fails: {error:#}");
        let details = "The server cannot log in; its log says why".to_owned();
        outcomes.push(Outcome { fault: Some("KEYSTONE UNAVAILABLE"), details });
    }

    let is_healthy = outcomes.iter().all(|outcome| outcome.fault.is_none());
    let mut response = HttpResponse::build(if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE });
    if is_healthy && http.method() == Method::HEAD {
        response.status(StatusCode::NO_CONTENT).finish()
    } else if prefers_json(http) {
        let show = |outcome: &Outcome| match options.detailed {
            true => json!({"reason": outcome.reason(), "details": outcome.details, "class": "HealthcheckResult"}),
            false => json!(outcome.reason()),
        };
        let reasons: Vec<Value> = outcomes.iter().map(show).collect();
        response.json(json!({"detailed": options.detailed, "reasons": reasons}))
    } else {
        // A monitor that looks for "OK" in the text must not find it beside a fault.
        let shown = outcomes.iter().filter(|outcome| is_healthy || outcome.fault.is_some());
        let reasons: Vec<&str> = shown.map(Outcome::reason).collect();
        response.content_type("text/plain; charset=UTF-8").body(reasons.join("\n"))
    }
}

fn look(settings: &Settings, backend: HealthBackend) -> Outcome {
    let options = &settings.healthcheck;
    match backend {
        HealthBackend::DisableByFile => disabled_by(options.disable_by_file_path.as_deref()),
        HealthBackend::DisableByFilesPorts => {
            let own = options.disable_by_file_paths.iter().rfind(|file| file.port == settings.server.bind_port);
            disabled_by(own.map(|file| file.path.as_path()))
        }
        HealthBackend::EnableByFiles => match options.enable_by_file_paths.iter().find(|path| !path.exists()) {
            Some(path) => {
                Outcome { fault: Some("FILE PATH MISSING"), details: format!("{} is missing", path.display()) }
            }
            None => Outcome { fault: None, details: "No file is missing".to_owned() },
        },
    }
}

fn disabled_by(file: Option<&Path>) -> Outcome {
    match file {
        Some(path) if path.exists() => {
            Outcome { fault: Some("DISABLED BY FILE"), details: format!("{} exists", path.display()) }
        }
        Some(path) => Outcome { fault: None, details: format!("{} does not exist", path.display()) },
        None => Outcome { fault: None, details: "No file is named".to_owned() },
    }
}

fn prefers_json(http: &HttpRequest) -> bool {
    let ranked = http.get_header::<Accept>().map(|accept| accept.ranked()).unwrap_or_default();
    let offered = ["application/json", "text/plain", "text/*", "*/*"];
    ranked.iter().map(|kind| kind.essence_str()).find(|kind| offered.contains(kind)) == Some("application/json")
}
