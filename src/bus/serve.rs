//! The loop that takes an endpoint's requests from its queues and hands them to workers.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    pin::pin,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use hashlink::LruCache;
use isospin_oslo::messaging::Request;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, debug, info_span, warn};

use super::{
    client::Bus,
    endpoint::Endpoint,
    link::{Ack, Inbox, LinkError, Message},
    offload::off_arbiter,
    reply::Caller,
    workers::{Share, Workers},
};
use crate::msgs::Failure;

/// A publisher repeats a message whose confirmation it missed; this many ids are kept to notice that.
const RECENT_IDS: usize = 64;

/// An endpoint whose queues are declared.
pub(crate) struct Subscription {
    endpoint: Endpoint,
    bus: Bus,
    inbox: Inbox,
}

struct Job {
    request: Request,
    caller: Option<Caller>,
    /// When the caller has surely given up.
    expires: Option<Instant>,
    ack: Ack,
}

impl Subscription {
    /// Handles requests until the queues or the connection are lost.
    pub(crate) async fn serve(self) -> LinkError {
        let Self { endpoint, bus, inbox } = self;
        let mut requests = pin!(inbox.then(|message| async move {
            let Message { body, patience, ack } = message?;
            Ok::<_, LinkError>((off_arbiter(body.len(), move || Request::decode(&body)).await, patience, ack))
        }));
        let mut recent = LruCache::new(RECENT_IDS);
        let mut workers = Workers::<Job>::new(endpoint.workers);
        let mut working = FuturesUnordered::new();
        loop {
            while let Some((share, job)) = workers.start_next() {
                let span = info_span!("rpc", request_id = job.request.request_id.as_deref());
                let handling = job.handle(&endpoint, &bus).instrument(span);
                working.push(async move { (share, handling.await) });
            }
            // The broker sends only so many unacknowledged messages, and the request for an idle worker may be next.
            for job in workers.passed_over().filter(|job| job.ack.is_due()).skip(endpoint.workers) {
                job.ack.send();
            }
            let next = tokio::select! {
                biased;
                Some((share, took)) = working.next() => {
                    workers.finish(share, took);
                    continue;
                }
                next = requests.next(), if workers.has_room() => next,
            };
            match next.unwrap_or_else(|| Err(LinkError("the queues were closed".to_owned()))) {
                Ok((Ok(request), _, mut ack)) if is_repeat(&mut recent, &request) => {
                    debug!("dropped a repeated {:?}", request.method);
                    ack.send();
                }
                Ok((Ok(Request { stamp: Some(stamp), method, .. }), _, mut ack))
                    if !(endpoint.admits)(&method, &stamp) =>
                {
                    debug!("dropped a {method:?} from before a restore of the database");
                    ack.send();
                }
                Ok((Ok(request), patience, ack)) => {
                    let caller = Caller::of(&bus, &request);
                    let expires = patience.and_then(|patience| Instant::now().checked_add(patience));
                    workers.add(Share::of(&request), Job { request, caller, expires, ack });
                }
                Ok((Err(malformed), _, mut ack)) => {
                    warn!("dropped a malformed message on {}: {malformed}", endpoint.name());
                    match malformed.reply_to.clone() {
                        Some(to) => {
                            Caller::new(&bus, to).answer_in_background(Err(Failure::bad_arguments(malformed)), ack)
                        }
                        None => ack.send(),
                    }
                }
                Err(reason) => return reason,
            }
        }
    }
}

impl Job {
    /// Says how long it took, unless nobody waited for it any more.
    async fn handle(self, endpoint: &Endpoint, bus: &Bus) -> Option<Duration> {
        let Self { request, caller, expires, mut ack } = self;
        let (method, started) = (request.method.clone(), Instant::now());
        if expires.is_some_and(|expires| expires < started) {
            debug!("dropped {method:?}, whose caller has given up");
            ack.send();
            return None;
        }
        let (outcome, panic) = match AssertUnwindSafe(endpoint.dispatch(request, &bus.0.transport)).catch_unwind().await
        {
            Ok(outcome) => (outcome, None),
            Err(panic) => (Err(Failure::internal(format!("{method} panicked"))), Some(panic)),
        };
        match &outcome {
            Ok(_) => debug!("handled {method} in {:?}", started.elapsed()),
            Err(failure) => warn!("refused {method:?}: {failure}"),
        }
        match caller {
            Some(caller) => caller.answer(outcome, ack).await,
            None => ack.send(),
        }
        // Only after the acknowledgement has been handed over, so that the message does not come again and again.
        if let Some(panic) = panic.filter(|_| endpoint.passes_panics_on) {
            resume_unwind(panic);
        }
        Some(started.elapsed())
    }
}

fn is_repeat(recent: &mut LruCache<String, ()>, request: &Request) -> bool {
    request.unique_id.clone().is_some_and(|id| recent.insert(id, ()).is_some())
}

impl Endpoint {
    /// Declares the queues on the present connection. Whatever is sent from now on will be served.
    pub(crate) async fn subscribe(&self, bus: &Bus) -> Result<Subscription, LinkError> {
        let transport = &bus.0.transport;
        let targets = self.targets(&transport.host);
        let connection = bus.0.connection.borrow().clone()?;
        let workers = u16::try_from(self.workers).unwrap_or(u16::MAX);
        let inbox = timeout(transport.first_timeout, connection.link.listen(&targets, workers)).await;
        let inbox =
            inbox.map_err(|_| LinkError(format!("{} did not declare the queues in time", connection.link)))??;
        Ok(Subscription { endpoint: self.clone(), bus: bus.clone(), inbox })
    }
}
