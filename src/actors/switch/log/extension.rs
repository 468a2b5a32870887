//! Plans a port's flows for logging, after the firewall has planned its own.

use actix::Addr;
use futures::future::LocalBoxFuture;
use isospin_model::PortId;
use isospin_ovs::Flow;
use isospin_supervision::Call;

use super::{flows::LogFlows, pull::KnownLogs};
use crate::{
    actors::{
        cache::ResourceCache,
        switch::extensions::{Extension, Plan, Wired},
    },
    msgs::actors::{
        cache::ReadSecurityGroups,
        extensions::{LoggedPort, SetLogFlows},
    },
    plan::{
        firewall::{
            logging::{self, LoggedRules},
            rule::Permit,
        },
        log::{Report, Verdict},
    },
};

pub(crate) struct Logging {
    pub cache: Addr<ResourceCache>,
    pub logs: KnownLogs,
    pub flows: Addr<LogFlows>,
}

impl Extension for Logging {
    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let flows = if plan.filtered { self.flows(wired, plan).await } else { Vec::new() };
            let (ofport, project_id) = (wired.ofport, wired.known.port.project_id.clone());
            let wanted = (!flows.is_empty()).then_some(LoggedPort { ofport, project_id, flows });
            let (actor, port) = (self.flows.clone(), wired.known.port.id);
            plan.send_with_flows(move || actor.cast(SetLogFlows(port, wanted)));
        })
    }

    fn release(&self, port: PortId) {
        self.flows.cast(SetLogFlows(port, None));
    }
}

impl Logging {
    async fn flows(&self, &Wired { known, ofport, .. }: &Wired<'_>, plan: &mut Plan) -> Vec<Flow> {
        let (port, selection) = (&known.port, self.logs.select(&known.port));
        let report = |verdict, direction| {
            Report { port: port.id, project_id: port.project_id.clone(), verdict, direction }.action(ofport)
        };
        let mut flows = Vec::new();
        if !selection.logs(Verdict::Drop).is_empty() {
            flows.extend(logging::dropped(ofport, |direction| report(Verdict::Drop, direction)));
        }
        if !selection.groups.is_empty() {
            let mut only = None;
            if selection.groups != port.security_groups {
                // The firewall follows these groups, and waits for them.
                let found = self.cache.call(ReadSecurityGroups(selection.groups.iter().copied().collect())).await;
                let rules = found.value.into_iter().filter_map(|group| group.known()).flat_map(|group| group.rules);
                let permits = rules.filter_map(|rule| Permit::read(&rule).ok()).collect();
                only = Some(LoggedRules { permits, conjunctions: &plan.conjunctions });
            }
            flows.extend(logging::accepted(ofport, only, |direction| report(Verdict::Accept, direction)));
        }
        let (logs, port) = (self.logs.clone(), port.clone());
        plan.follow(async move { logs.change_for(&port, &selection).await });
        flows
    }
}
