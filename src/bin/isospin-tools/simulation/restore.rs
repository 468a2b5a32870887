//! The server's history, and restores of its database.

use super::cloud::{Backup, Cloud};
use isospin::msgs::{
    Target,
    agent::{AgentStatus, ReportAnswer, ReportState},
    history::{History, HistoryUpdate},
    topics,
};

impl Cloud {
    pub(super) fn back_up(&mut self) {
        let Self { ports, rules, endpoints, history, .. } = self;
        self.backup = Backup {
            ports: ports.clone(),
            rules: rules.clone(),
            endpoints: endpoints.clone(),
            history: history.clone(),
        };
    }

    /// A server that keeps running notices by itself. One that is `restarted` has to hear of it from an agent.
    pub(super) fn restore(&mut self, restarted: bool) {
        let remembered = self.history.clone();
        Backup { ports: self.ports, rules: self.rules, endpoints: self.endpoints, history: self.history } =
            self.backup.clone();
        if restarted {
            self.clock += 1;
            self.announce_history();
        } else {
            self.check_history(&remembered);
        }
    }

    pub(super) fn take_report(&mut self, report: &ReportState) -> Option<ReportAnswer> {
        self.check_history(report.agent_state.history.as_ref()?);
        Some(ReportAnswer::Isospin { status: AgentStatus::Alive, history: self.history.clone() })
    }

    fn check_history(&mut self, heard: &History) {
        if self.history.lacks(heard) {
            self.clock += 1;
            self.history = History { epoch: self.clock, ..History::default() };
            self.announce_history();
        }
    }

    fn announce_history(&self) {
        self.broker.set_stamp(&self.history);
        self.broker.cast(Target::fanout(topics::HISTORY), &HistoryUpdate { history: self.history.clone() }, false);
    }
}
