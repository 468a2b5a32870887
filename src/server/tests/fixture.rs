//! A server on a database of its own.

use std::sync::Arc;

use actix_web::http::Method;
use isospin_store::Store;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    api::{Caller, Request, Result, Service},
    msgs::agent::AgentState,
    server::{
        framework::{
            Catalog, Server,
            rest::{Route, object},
        },
        plugins::agents::reports,
        registry,
    },
    settings::Settings,
};

pub(super) struct Fixture {
    pub server: Server,
    _directory: TempDir,
}

impl Fixture {
    /// `options` begin in `[DEFAULT]`.
    pub fn new(options: &str) -> Self {
        Self::with(options, |_| {})
    }

    /// `register` adds entries after those of the plugins.
    pub fn with(options: &str, register: fn(&mut Catalog)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let settings =
            Settings::for_tests(&format!("[DEFAULT]\nstate_path = {}\n{options}", directory.path().display()));
        let store = Store::open(settings.database.connection.expose(), 1, registry::kinds()).unwrap();
        let mut catalog = registry::catalog(&settings);
        register(&mut catalog);
        Self { server: Server::new(store, Arc::new(settings), Arc::new(catalog)), _directory: directory }
    }

    pub fn routes(&self) -> &[Route] {
        self.server.catalog.all()
    }

    /// Answers a request as the HTTP server would have it answered.
    pub fn send(
        &self,
        caller: &Caller,
        method: &Method,
        path: &[String],
        query: Vec<(String, String)>,
        body: &Value,
    ) -> Result<Value> {
        let (route, params) = self.server.find(method, path)?;
        let request = Request {
            base_url: String::new(),
            path: path.join("/"),
            params,
            query,
            body: body.clone(),
            if_match: None,
            remote_checks: Default::default(),
        };
        let answer = if self.server.writes(route) { Service::write } else { Service::read };
        let reply = answer(&self.server, route, caller, &request)?;
        Ok(serde_json::from_slice(&reply.body).unwrap_or_default())
    }

    /// Like [`send`](Self::send), for a request such as `POST networks?fields=id`.
    pub fn ask(&self, caller: &Caller, request: &str, body: Value) -> Result<Value> {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = Vec::from_iter(path.split('/').map(str::to_owned));
        let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        self.send(caller, &method.parse().unwrap(), &path, query, &body)
    }

    /// Registers a live agent on the host `node`, which reaches VXLAN segments.
    pub fn report(&self, agent_type: &str) {
        self.report_on("node", agent_type);
    }

    pub fn report_on(&self, host: &str, agent_type: &str) {
        let configurations = object! {"agent_mode": "legacy", "tunnel_types": ["vxlan"]};
        let state = AgentState {
            agent_type: agent_type.to_owned(),
            host: host.to_owned(),
            configurations,
            ..AgentState::default()
        };
        self.server.write(&Caller::system(), |cx| reports::report(cx, &state)).unwrap();
    }
}
