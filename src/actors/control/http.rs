//! `/metrics`, `/healthz` and `/readyz`. They are served on the actors' thread, so an answer shows that it runs.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use isospin_supervision::{Life, Observer, State};
use tokio::net::{TcpListener, TcpStream};

use super::health::Health;
use crate::telemetry::metrics;

const MOST_CLIENTS: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(5);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn run(life: Life, address: SocketAddr, observer: Observer) -> Result<()> {
    let listener = life.wait_for(format!("[isospin] metrics_listen {address}"), || TcpListener::bind(address)).await;
    life.note(format_args!("http://{}/metrics", listener.local_addr()?));
    let mut clients = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MOST_CLIENTS => clients.push(serve(accepted?.0, &observer)),
            Some(()) = clients.next() => {}
        }
    }
}

async fn serve(stream: TcpStream, observer: &Observer) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, observer))));
    let served = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    tokio::time::timeout(TIMEOUT, served).await.ok();
}

fn answer(request: &Request<Incoming>, observer: &Observer) -> Response<Full<Bytes>> {
    let (status, kind, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (StatusCode::OK, OPEN_METRICS, scrape(observer)),
        (&Method::GET | &Method::HEAD, "/healthz") => (StatusCode::OK, PLAIN, "ok\n".to_owned()),
        (&Method::GET | &Method::HEAD, "/readyz") => {
            let health = Health::of(observer);
            let status = if health.can_serve() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            (status, PLAIN, format!("{health}\n"))
        }
        _ => (StatusCode::NOT_FOUND, PLAIN, "GET /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn scrape(observer: &Observer) -> String {
    use State::*;
    if let Ok(tree) = observer.snapshot("/") {
        for state in [Starting, Running, Waiting, Stopping, Restarting, Parked, Stopped] {
            metrics::actors(state.as_str(), tree.iter().filter(|node| node.state == state).count());
        }
    }
    metrics::render()
}
