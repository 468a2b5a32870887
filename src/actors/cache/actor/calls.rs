//! Pulls, reports and audits: what the cache wants asked of the server, and the answers.

use std::time::SystemTime;

use isospin_supervision::handlers;
use tokio::sync::watch;
use uuid::Uuid;

use super::ResourceCache;
use crate::{
    msgs::{actors::cache::*, inspect::Difference},
    plan::cache::{Ask, Batch, HostState, PullRequest},
    telemetry::metrics,
};

handlers!(more ResourceCache {
    FollowPulls => follow_pulls,
    PullEverything => pull_everything,
    NextPulls => next_pulls,
    PulledPage => pulled_page,
    Pulled => pulled,
    PullFailed => pull_failed,
    CheckKnownMembers => check_known_members,
    KnownMembersChecked => known_members_checked,
    FollowReports => follow_reports,
    NextReports => next_reports,
    ReportOutcome => report_outcome,
    InspectCachedPort => inspect_port,
    BeginAudit => begin_audit,
    Compare => compare,
});

impl ResourceCache {
    fn follow_pulls(&mut self, _: FollowPulls) -> watch::Receiver<()> {
        self.change(HostState::abandon_pulls);
        self.to_pull.subscribe()
    }

    fn pull_everything(&mut self, PullEverything { round, restores }: PullEverything) {
        self.change(|state| {
            state.count_restores(restores);
            state.pull_all(round);
        });
    }

    /// Not a change, or the pulls that there is no room for would wake the caller again.
    fn next_pulls(&mut self, NextPulls { mut calls, mut listings, trouble }: NextPulls) -> Vec<PullRequest> {
        self.pull_trouble = trouble;
        let mut pull_requests = Vec::new();
        while let Some(pull_request) =
            self.state.next_pull_among(|ask: Ask| if ask.is_listing() { listings > 0 } else { calls > 0 })
        {
            *if pull_request.ask.is_listing() { &mut listings } else { &mut calls } -= 1;
            pull_requests.push(pull_request);
        }
        metrics::queue_depth("pulls", self.state.pull_backlog());
        pull_requests
    }

    fn pulled_page(&mut self, PulledPage(pull_request, page): PulledPage) {
        self.change(|state| state.take_part(&pull_request, &page));
    }

    fn pulled(&mut self, Pulled(pull_request, answer): Pulled) {
        self.change(|state| match answer {
            Answer::Tunnels(_, tunnels) => state.tunnels_synced(pull_request, tunnels),
            Answer::DvrMacs(own, all) => state.dvr_macs_pulled(pull_request, own.mac_address, &all),
            Answer::Objects(objects) => {
                state.take_part(&pull_request, objects.chunks_exact(PAGE).remainder());
                state.finish_pull(pull_request, &objects);
            }
        });
    }

    fn pull_failed(&mut self, PullFailed(pull_request): PullFailed) {
        self.change(|state| state.pull_failed(pull_request));
    }

    fn check_known_members(&mut self, CheckKnownMembers(group): CheckKnownMembers) -> (PullRequest, Vec<Uuid>) {
        self.change(|state| state.check_known_members(group))
    }

    fn known_members_checked(&mut self, KnownMembersChecked(pull_request, answer): KnownMembersChecked) {
        self.change(|state| state.known_members_checked(&pull_request, &answer));
    }

    fn follow_reports(&mut self, _: FollowReports) -> watch::Receiver<()> {
        self.change(HostState::abandon_reports);
        self.to_report.subscribe()
    }

    fn next_reports(&mut self, NextReports(most): NextReports) -> Vec<Batch> {
        let batches = self.change(|state| std::iter::from_fn(|| state.next_report()).take(most).collect());
        metrics::queue_depth("port reports", self.state.report_backlog());
        batches
    }

    fn report_outcome(&mut self, outcome: ReportOutcome) {
        self.change(|state| match outcome {
            ReportOutcome::Acknowledged(batch) => state.reports_acknowledged(&batch, SystemTime::now()),
            ReportOutcome::Refused(batch, trouble) => state.reports_refused(&batch, &trouble),
            ReportOutcome::Due(batch) => state.retry_reports(&batch),
        });
    }

    fn inspect_port(&mut self, InspectCachedPort(port): InspectCachedPort) -> CachedPort {
        CachedPort {
            port: self.state.port(port),
            partial_groups: self.state.partial_groups_of(port),
            report: self.state.report_state(port),
            server_trouble: self.server_trouble(),
        }
    }

    fn begin_audit(&mut self, _: BeginAudit) -> Audit {
        let pull_requests = self.server_trouble().map_or_else(|| Ok(self.state.audit_requests()), Err);
        Audit { partial_groups: self.state.partial_groups(), pull_requests }
    }

    fn compare(&mut self, Compare(pull_request, answer): Compare) -> Vec<Difference> {
        match answer {
            Answer::Objects(objects) => self.state.compare(&pull_request, &objects),
            Answer::Tunnels(kind, all) => Vec::from_iter(self.state.compare_tunnels(kind, &all)),
            Answer::DvrMacs(own, all) => Vec::from_iter(self.state.compare_dvr_macs(own.mac_address, &all)),
        }
    }
}
