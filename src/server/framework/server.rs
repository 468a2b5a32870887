//! Runs transactions, for the API and for agents.

use std::{cell::RefCell, sync::Arc};

use actix_web::http::Method;
use isospin_store::Store;
use tokio::sync::Notify;

use super::{
    Catalog, Context,
    phases::{self, QuotaCheck},
    rest::{self, RequestEvents, Route},
};
use crate::{
    api::{Caller, Error, Reply, Request, Result, RouteId, Service},
    settings::Settings,
};

/// What the API and RPC workers share. Its methods block.
#[derive(Clone)]
pub(crate) struct Server {
    pub store: Store,
    pub settings: Arc<Settings>,
    /// What the plugins registered under `settings`.
    pub catalog: Arc<Catalog>,
    /// Notified after each commit that put something in the outbox.
    pub outbox_nudge: Arc<Notify>,
}

impl Server {
    pub fn new(store: Store, settings: Arc<Settings>, catalog: Arc<Catalog>) -> Self {
        Self { store, settings, catalog, outbox_nudge: Arc::default() }
    }

    /// Runs `work` on one snapshot, and again from the start if the connection is lost.
    pub fn read<R>(&self, caller: &Caller, mut work: impl FnMut(&Context) -> Result<R>) -> Result<R> {
        self.store.read(|tx| work(&Context::new(tx, caller, &self.settings, &self.catalog, &RefCell::default())))
    }

    /// Runs `work` in one transaction, and again from the start if it loses a race. Quotas refuse nothing here: what
    /// agents and the server make for a project, such as a DHCP port, is only counted.
    pub fn write<R>(&self, caller: &Caller, work: impl FnMut(&Context) -> Result<R>) -> Result<R> {
        self.transact(caller, QuotaCheck::Skip, work)
    }

    fn transact<R>(
        &self,
        caller: &Caller,
        quota_check: QuotaCheck,
        mut work: impl FnMut(&Context) -> Result<R>,
    ) -> Result<R> {
        let (answer, after_commit, pushed) = self.store.write_for(&caller.project_id, |tx| -> Result<_> {
            let hook_marks = RefCell::default();
            let cx = Context::new(tx, caller, &self.settings, &self.catalog, &hook_marks);
            let answer = work(&cx)?;
            let after_commit = phases::finish(&cx, quota_check)?;
            Ok((answer, after_commit, tx.outbox_pushed()))
        })?;
        if pushed {
            self.outbox_nudge.notify_one();
        }
        for deferred in after_commit {
            deferred();
        }
        Ok(answer)
    }

    fn write_with_events(&self, caller: &Caller, request: &Request, events: &RequestEvents) -> Result<Reply> {
        let answer = |cx: &Context| self.under_policy(cx, request, true, |cx| events.answer(cx));
        let outcome = self.transact(caller, QuotaCheck::Enforce, answer);
        // A refusal has undone the start event with everything else.
        if outcome.as_ref().is_err_and(|error| events.starts_despite(error))
            && let Err(error) = self.write(caller, |cx| events.emit_lone_start(cx))
        {
            tracing::warn!("a refused request has no start notification: {}", error.message);
        }
        outcome
    }

    fn route(&self, RouteId(position): RouteId) -> &Route {
        &self.catalog.all()[position]
    }

    /// Runs a route's handler under the policy that is in force.
    pub fn handle(&self, cx: &Context, route: RouteId, request: &Request, writes: bool) -> Result<Reply> {
        self.under_policy(cx, request, writes, |cx| (self.route(route).handler)(cx, request))
    }

    fn under_policy(
        &self,
        cx: &Context,
        request: &Request,
        writes: bool,
        answer: impl FnOnce(&Context) -> Result<Reply>,
    ) -> Result<Reply> {
        let Some(policy) = self.catalog.policy_in_force.for_request(cx.caller, &request.remote_checks, writes) else {
            return answer(cx);
        };
        let outcome = answer(&cx.judged_by(&policy));
        if request.remote_checks.are_answered() {
            outcome
        } else {
            Err(Error::internal("an http: check is unanswered"))
        }
    }
}

impl Service for Server {
    fn find(&self, method: &Method, segments: &[String]) -> Result<(RouteId, Vec<String>)> {
        rest::find_route(self.catalog.all(), method, segments)
    }

    fn writes(&self, route: RouteId) -> bool {
        self.route(route).writes
    }

    fn read(&self, route: RouteId, caller: &Caller, request: &Request) -> Result<Reply> {
        Server::read(self, caller, |cx| self.handle(cx, route, request, false))
    }

    fn write(&self, route: RouteId, caller: &Caller, request: &Request) -> Result<Reply> {
        if self.settings.notifications.are_sent()
            && let Some(events) = RequestEvents::of(&self.catalog, self.route(route), request)
        {
            return self.write_with_events(caller, request, &events);
        }
        self.transact(caller, QuotaCheck::Enforce, |cx| self.handle(cx, route, request, true))
    }

    fn has_one_writer(&self) -> bool {
        self.store.has_one_writer()
    }
}
