//! For `isospin verify` and `explain`. The bridge compares the flows, as it does all others.

use actix::Addr;
use anyhow::Result;
use isospin_model::LogId;
use tokio::sync::watch;

use super::pull::{self, KnownLogs};
use crate::{
    actors::{rpc::Heartbeat, switch::bridge::Bridge},
    msgs::{actors::bridge::ReadRefusal, inspect::Difference, objects::Port},
    plan::{firewall::Guest, flows::Owner, log::Verdict},
};

const LOGGING: &str = "security group logging";

pub(crate) struct LogInspector {
    pub logs: KnownLogs,
    /// The writer's.
    pub status: watch::Receiver<Option<Result<(), String>>>,
    pub heartbeat: Heartbeat,
    pub integration: Addr<Bridge>,
}

impl LogInspector {
    pub(crate) async fn differences(&self) -> Vec<Difference> {
        let mut found = Vec::from_iter(self.trouble().map(|trouble| Difference::new(LOGGING, trouble)));
        match pull::all(&self.heartbeat).await {
            Ok(wanted) => {
                let stale = self.logs.0.borrow().as_ref().map(|held| held.differences(&wanted)).unwrap_or_default();
                let difference =
                    |id| Difference::new(format!("log {id}"), "the agent's copy differs from the server's");
                found.extend(stale.into_iter().map(difference));
            }
            Err(error) => {
                found.push(Difference::new(LOGGING, format!("cannot ask the server for the logs: {error:#}")))
            }
        }
        found
    }

    /// What is logged of a wired port, and what keeps that from working.
    pub(crate) async fn remarks(&self, port: &Port) -> Result<Vec<String>> {
        if !Guest::needs_guarding(port) {
            return Ok(Vec::new());
        }
        let (selection, mut remarks) = (self.logs.select(port), Vec::new());
        for verdict in Verdict::BOTH {
            let ids = Vec::from_iter(selection.logs(verdict).iter().map(LogId::to_string));
            if !ids.is_empty() {
                remarks.push(format!("{verdict} is logged for {}", ids.join(" and ")));
            }
        }
        if !remarks.is_empty() || self.logs.0.borrow().is_none() {
            remarks.extend(self.trouble());
        }
        let refusal = self.integration.send(ReadRefusal(Owner::Log(port.id))).await?;
        remarks.extend(refusal.map(|refusal| format!("no packet is logged: {refusal}")));
        Ok(remarks)
    }

    fn trouble(&self) -> Option<String> {
        let cause = match &*self.status.borrow() {
            _ if self.logs.0.borrow().is_none() => "the server has not listed the logs".to_owned(),
            None => "log-writer is not connected to the bridge; see `isospin tree`".to_owned(),
            Some(status) => status.clone().err()?,
        };
        Some(format!("no packet is logged: {cause}"))
    }
}
