//! The HTTP server: reads a request, runs its handler in a transaction off the event loop, and logs the outcome.

use std::{io, net::TcpListener, sync::Arc, time::Duration};

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer,
    http::{Method, StatusCode, header},
    web,
};
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    Caller, Error, Reply, Request, Result, RouteId, Service,
    auth::{self, Authenticator},
    cors,
    error::no_such_path,
    healthcheck,
    remote_checks::{RemoteChecker, RemoteChecks},
    share::{Backlog, Gate, Place},
    tls,
};
use crate::settings::Settings;

const READ_DEADLINE: Duration = Duration::from_secs(60);
/// A request runs again for each `http:` check that follows from another, and whenever its target changes meanwhile.
const MOST_RUNS: usize = 10;

struct Api {
    service: Box<dyn Service>,
    settings: Arc<Settings>,
    authenticator: Authenticator,
    remote_checker: RemoteChecker,
    backlog: Backlog,
    /// The API's part of the database's connections.
    connections: Gate,
    /// SQLite's one writer, which has a connection apart.
    writer: Option<Gate>,
    /// When the database last answered a probe.
    database_answered: watch::Receiver<Instant>,
}

/// A request that has been read, and waits for its turn.
struct Call {
    route: RouteId,
    caller: Caller,
    request: Request,
    /// The body is parsed only during a turn: as JSON it is many times larger, and parsing it takes a while.
    unparsed: Vec<u8>,
    _place: Place,
}

/// Refuses certificates and credentials that [`serve`] could not use.
pub(crate) fn check(settings: &Settings) -> anyhow::Result<()> {
    tls::config(&settings.server)?;
    RemoteChecker::check(&settings.policy)?;
    Authenticator::new(settings).map(drop)
}

/// Serves the API on `workers` threads, until the returned server is stopped through its handle.
pub(crate) fn serve(
    service: impl Service + 'static,
    settings: Arc<Settings>,
    listener: TcpListener,
    workers: usize,
    database_answered: watch::Receiver<Instant>,
) -> io::Result<actix_web::dev::Server> {
    let unusable = |error| io::Error::other(format!("{error:#}"));
    let tls = tls::config(&settings.server).map_err(unusable)?;
    let authenticator = Authenticator::new(&settings).map_err(unusable)?;
    let connections = settings.database.share_of_connections();
    let api = Arc::new(Api {
        authenticator,
        remote_checker: RemoteChecker::default(),
        backlog: Backlog::new(settings.server.max_request_body_size),
        connections: Gate::new(connections),
        writer: service.has_one_writer().then(|| Gate::new(1)),
        database_answered,
        service: Box::new(service),
        settings,
    });
    let app = move || App::new().app_data(web::Data::from(api.clone())).default_service(web::to(respond));
    let server = HttpServer::new(app)
        .workers(workers.max(1))
        // A request that has its turn never waits for a thread.
        .worker_max_blocking_threads(connections + 16)
        .keep_alive(Duration::from_secs(75))
        .client_request_timeout(READ_DEADLINE)
        .tcp_nodelay(true)
        .disable_signals()
        .shutdown_timeout(1);
    let server = match tls {
        Some(tls) => server.listen_rustls_0_23(listener, tls)?,
        None => server.listen(listener)?,
    };
    Ok(server.run())
}

async fn respond(api: web::Data<Api>, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    if healthcheck::is_asked(&api.settings.healthcheck, &http) {
        let database_answered = *api.database_answered.borrow();
        return healthcheck::answer(&api.settings, &api.authenticator, database_answered, &http).await;
    }
    if let Some(response) = cors::preflight(&api.settings.cors, &http) {
        return response;
    }
    let mut response = answer_and_log(&api, &http, payload).await;
    cors::add_headers(&api.settings.cors, &http, &mut response);
    response
}

async fn answer_and_log(api: &Arc<Api>, http: &HttpRequest, payload: web::Payload) -> HttpResponse {
    let (started, request_id) = (Instant::now(), format!("req-{}", uuid::Uuid::new_v4()));
    let outcome = answer(Arc::clone(api), http, payload, &request_id).await;
    let (method, path, millis) = (http.method(), http.path(), started.elapsed().as_millis() as u64);
    match &outcome {
        Ok(reply) if method == Method::GET => {
            tracing::debug!(request_id, %method, path, reply.status, millis, "request")
        }
        Ok(reply) => tracing::info!(request_id, %method, path, reply.status, millis, "request"),
        Err(error) if error.status < 500 => {
            tracing::info!(request_id, %method, path, error.status, error.kind, "refused")
        }
        Err(error) => tracing::error!(request_id, %method, path, error.status, cause = error.message, "request failed"),
    }
    if let Err(error @ Error { status: 401, .. }) = &outcome {
        return auth::challenge(&api.settings, error);
    }
    let reply = outcome.unwrap_or_else(Reply::from);
    let mut response = HttpResponse::build(StatusCode::from_u16(reply.status).unwrap_or_default());
    response.insert_header(("x-openstack-request-id", request_id));
    if reply.status == 429 {
        response.insert_header((header::RETRY_AFTER, "1"));
    }
    if !reply.body.is_empty() {
        response.content_type("application/json");
    }
    response.body(reply.body)
}

async fn answer(api: Arc<Api>, http: &HttpRequest, payload: web::Payload, request_id: &str) -> Result<Reply> {
    let settings = &api.settings;
    let base_url = base_url(settings, http);
    let path = http.path().strip_suffix(".json").unwrap_or(http.path());
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    let segments: Vec<String> = path.split('/').filter(|segment| !segment.is_empty()).map(decode).collect();
    let segments = match segments.split_first() {
        None if matches!(*http.method(), Method::GET | Method::HEAD) => return Ok(versions(&base_url)),
        Some((version, segments)) if version == "v2.0" => segments,
        _ => return Err(no_such_path()),
    };
    let caller = Caller { request_id: request_id.to_owned(), ..api.authenticator.identify(settings, http).await? };
    let (route, params) = api.service.find(http.method(), segments)?;
    let place = api.backlog.enter(&caller.project_id);
    let (body, place) = read_body(http, payload, settings.server.max_request_body_size, place).await?;
    let request = Request {
        base_url,
        path: http.path().to_owned(),
        params,
        query: form_urlencoded::parse(http.query_string().as_bytes()).into_owned().collect(),
        body: Value::Null,
        if_match: if_match(http)?,
        remote_checks: RemoteChecks::default(),
    };
    let call = Call { route, caller, request, unparsed: body, _place: place };
    if http.method() != Method::GET {
        return write(&api, call).await;
    }
    // A GET that may have to write seldom does, so it need not wait for SQLite's writer. A write fails in a snapshot.
    match transact(&api, call, false).await? {
        (call, Err(Error { status: 500, .. })) if api.service.writes(route) => transact(&api, call, true).await?.1,
        (_, outcome) => outcome,
    }
}

/// Runs the request until it meets no `http:` check that is unanswered.
async fn write(api: &Arc<Api>, mut call: Call) -> Result<Reply> {
    let (options, mut deadline) = (&api.settings.policy, None);
    for _ in 0..MOST_RUNS {
        let outcome;
        (call, outcome) = transact(api, call, true).await?;
        if call.request.remote_checks.are_answered() {
            return outcome;
        }
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + options.remote_timeout);
        api.remote_checker.answer(options, &mut call.request.remote_checks, deadline).await?;
    }
    Err(Error::new(503, "ServiceUnavailable", format!("the policy had new http: checks after {MOST_RUNS} runs")))
}

/// Waits for a turn, and runs one transaction. That goes on, and keeps its turn, if the client leaves.
async fn transact(api: &Arc<Api>, mut call: Call, writes: bool) -> Result<(Call, Result<Reply>)> {
    let gate = api.writer.as_ref().filter(|_| writes).unwrap_or(&api.connections);
    let (turn, api) = (gate.wait(&call.caller).await?, api.clone());
    let work = move || {
        call.request.body = parse_body(&call.unparsed)?;
        let outcome = if writes {
            api.service.write(call.route, &call.caller, &call.request)
        } else {
            api.service.read(call.route, &call.caller, &call.request)
        };
        call.request.body = Value::Null;
        drop(turn);
        Ok((call, outcome))
    };
    web::block(work).await.map_err(|_| Error::internal("the handler panicked"))?
}

/// The body of a request that has no place is read and dropped, so that the client gets to read the refusal.
async fn read_body(
    http: &HttpRequest,
    mut payload: web::Payload,
    largest: usize,
    place: Result<Place>,
) -> Result<(Vec<u8>, Place)> {
    let too_large =
        || Error::new(413, "HTTPRequestEntityTooLarge", format!("The body is larger than {largest} bytes."));
    let announced = http.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if announced.is_some_and(|length: usize| length > largest) {
        return Err(too_large());
    }
    let read = async {
        let (mut kept, mut length) = (place.map(|place| (Vec::new(), place)), 0);
        while let Some(chunk) = payload.next().await {
            let chunk = chunk.map_err(|error| Error::malformed(format!("The body could not be read: {error}")))?;
            length += chunk.len();
            if length > largest {
                return Err(too_large());
            }
            kept = kept.and_then(|(mut body, place)| {
                body.extend_from_slice(&chunk);
                Ok((body, place.grow(chunk.len())?))
            });
        }
        kept
    };
    let late = |_| Error::new(408, "HTTPRequestTimeout", "The body did not arrive in time.");
    timeout(READ_DEADLINE, read).await.map_err(late)?
}

fn parse_body(bytes: &[u8]) -> Result<Value> {
    if bytes.trim_ascii().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(bytes).map_err(|error| Error::malformed(format!("Body contains invalid data: {error}")))
}

fn if_match(http: &HttpRequest) -> Result<Option<u64>> {
    let refuse = |reason| Error::bad_request("BadRequest", format!("Bad etag request: {reason}."));
    let headers = http.headers().get_all(header::IF_MATCH).filter_map(|value| value.to_str().ok());
    let tags = headers.flat_map(|value| value.split(',')).map(|tag| tag.trim().trim_matches('"'));
    match tags.filter_map(|tag| tag.strip_prefix("revision_number=")).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [number] => number.parse().map(Some).map_err(|_| refuse("If-Match must be revision_number=<integer>")),
        _ => Err(refuse("If-Match may name only one revision")),
    }
}

fn base_url(settings: &Settings, http: &HttpRequest) -> String {
    if let Some(prefix) = &settings.server.network_link_prefix {
        return prefix.trim_end_matches('/').to_owned();
    }
    let text = |name| http.headers().get(name).and_then(|value| value.to_str().ok());
    if settings.server.enable_proxy_headers_parsing {
        let (info, prefix) = (http.connection_info(), text("X-Forwarded-Prefix").unwrap_or_default());
        return format!("{}://{}{}", info.scheme(), info.host(), prefix.trim_end_matches('/'));
    }
    let scheme = if http.app_config().secure() { "https" } else { "http" };
    let host = text("Host").or(http.uri().authority().map(|authority| authority.as_str()));
    format!("{scheme}://{}", host.unwrap_or(http.app_config().host()))
}

fn versions(base_url: &str) -> Reply {
    let links = json!([{"rel": "self", "href": format!("{base_url}/v2.0/")}]);
    Reply::wrapped(200, "versions", json!([{"id": "v2.0", "status": "CURRENT", "links": links}]))
}
