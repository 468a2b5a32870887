//! The HTTP that both halves speak: one small request per connection.

use std::{convert::Infallible, io, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Body, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{sleep, timeout},
};
use tracing::{debug, warn};

/// The least that hyper accepts as a limit.
const LONGEST_HEAD: usize = 8192;
/// With these two a forwarded request fits the one 4096-byte read of stock's agent. Nova takes bodies of 1020 bytes.
const LONGEST_TARGET: usize = 1024;
const LONGEST_BODY: usize = 2048;
/// User data has 64 KiB at most; this leaves room for vendor data.
const LONGEST_ANSWER: usize = 4 << 20;

const TIME_TO_ASK: Duration = Duration::from_secs(10);
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);

pub(super) type Answer = Response<Full<Bytes>>;

/// All of a guest's request that is passed on. None of its headers is.
pub(super) struct Question {
    pub method: Method,
    /// The path, which starts with a slash, and the query.
    pub target: String,
    pub body: Bytes,
}

/// An answer of our own, in place of Nova's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Refusal(pub StatusCode, pub &'static str);

impl From<Refusal> for Answer {
    fn from(Refusal(status, reason): Refusal) -> Self {
        let mut answer = Response::new(Full::from(format!("{reason}\n")));
        *answer.status_mut() = status;
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        answer
    }
}

/// Runs the conversations that `accept` yields, `most` at a time; further clients wait in the kernel's backlog.
pub(super) async fn serve<C: Future>(most: usize, accept: impl AsyncFn() -> io::Result<C>) -> Infallible {
    let mut conversations = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(_) = conversations.next() => {}
            accepted = accept(), if conversations.len() < most => match accepted {
                Ok(conversation) => conversations.push(conversation),
                Err(error) => {
                    warn!("could not accept a connection: {error}");
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            },
        }
    }
}

/// Reads one request from `stream` and writes what `answer` makes of it.
pub(super) async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl AsyncFn(HeaderMap, Question) -> Result<Answer, Refusal>,
) {
    let answer = &answer;
    let service = service_fn(|request| async move {
        let outcome = async { read(request).await.map(|(headers, question)| answer(headers, question))?.await };
        Ok::<_, Infallible>(outcome.await.unwrap_or_else(Answer::from))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(LONGEST_HEAD)
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(LONGEST_CONNECTION, connection).await {
        debug!("a metadata connection ended badly: {error}");
    }
}

async fn read(request: Request<Incoming>) -> Result<(HeaderMap, Question), Refusal> {
    let (head, body) = request.into_parts();
    let target = head.uri.path_and_query().map(ToString::to_string).filter(|target| target.starts_with('/'));
    let target = target.ok_or(Refusal(StatusCode::BAD_REQUEST, "The request has no path."))?;
    if target.len() > LONGEST_TARGET {
        return Err(Refusal(StatusCode::URI_TOO_LONG, "The path is longer than 1024 bytes."));
    }
    if ![Method::GET, Method::HEAD, Method::POST, Method::PUT].contains(&head.method) {
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "The metadata service has no use for this method."));
    }
    let body = timeout(TIME_TO_ASK, Limited::new(body, LONGEST_BODY).collect())
        .await
        .map_err(|_| Refusal(StatusCode::REQUEST_TIMEOUT, "The body did not arrive."))?
        .map_err(|_| Refusal(StatusCode::PAYLOAD_TOO_LARGE, "The body is cut short, or longer than 2048 bytes."))?;
    Ok((head.headers, Question { method: head.method, target, body: body.to_bytes() }))
}

/// Takes the status, type and body of another server's answer.
pub(super) async fn relay<B>(response: Response<B>) -> anyhow::Result<Answer>
where
    B: Body<Error: std::error::Error + Send + Sync + 'static>,
{
    let (mut head, body) = response.into_parts();
    let body = Limited::new(body, LONGEST_ANSWER).collect().await.map_err(anyhow::Error::from_boxed)?;
    let mut answer = Response::new(Full::new(body.to_bytes()));
    *answer.status_mut() = head.status;
    answer.headers_mut().extend(head.headers.remove(CONTENT_TYPE).map(|kind| (CONTENT_TYPE, kind)));
    Ok(answer)
}
