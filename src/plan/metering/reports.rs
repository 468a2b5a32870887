//! The types and payloads of the `l3.meter` notifications.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::ledger::{Subject, Usage};

/// What counts are added up by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Granularity {
    /// The one that is used without `granular_traffic_data`. It tells the projects of a shared label apart.
    Plain,
    Label,
    Router,
    Project,
    LabelRouter,
    LabelProject,
}

use Granularity::{Label, LabelProject, LabelRouter, Plain, Project, Router};

impl Granularity {
    fn event_type(self) -> &'static str {
        match self {
            Plain => "l3.meter",
            Label => "l3.meter.label",
            Router => "l3.meter.router",
            Project => "l3.meter.project",
            LabelRouter => "l3.meter.label_router",
            LabelProject => "l3.meter.label_project",
        }
    }

    fn resource_id(self, Subject { router, project, label, .. }: &Subject) -> String {
        match self {
            Label => format!("label-{label}"),
            Router => format!("router-{router}"),
            Project => format!("project-{project}"),
            LabelRouter => format!("router-{router}-label-{label}"),
            LabelProject | Plain => format!("project-{project}-label-{label}"),
        }
    }

    fn payload(self, sum: &Usage, host: &str) -> Value {
        let subject = &sum.subject;
        let project = if self == Label && subject.label_shared { "all" } else { &subject.project };
        let mut payload = json!({
            "pkts": sum.count.packets,
            "bytes": sum.count.bytes,
            "time": sum.last_update.saturating_sub(sum.since).max(0),
            "first_update": sum.first_update,
            "last_update": sum.last_update,
            "host": host,
            "project_id": project,
            // Ceilometer reads this one.
            "tenant_id": project,
        });
        if self != Plain {
            payload["resource_id"] = json!(self.resource_id(subject));
        }
        if matches!(self, Plain | Label | LabelRouter | LabelProject) {
            payload["label_id"] = json!(subject.label);
        }
        if matches!(self, Label | LabelRouter | LabelProject) {
            payload["label_name"] = json!(subject.label_name);
            payload["label_shared"] = json!(subject.label_shared);
        }
        if matches!(self, Router | LabelRouter) {
            payload["router_id"] = json!(subject.router);
        }
        payload
    }
}

/// Each event's type and payload.
pub(crate) fn events(usage: &[Usage], host: &str, granular: bool) -> Vec<(&'static str, Value)> {
    let granularities: &[_] = if granular { &[Label, Router, Project, LabelRouter, LabelProject] } else { &[Plain] };
    let mut sums = BTreeMap::<(Granularity, String), Usage>::new();
    for &granularity in granularities {
        for part in usage {
            let add = |sum: &mut Usage| {
                sum.count += part.count;
                sum.first_update = sum.first_update.min(part.first_update);
                sum.since = sum.since.min(part.since);
                sum.last_update = sum.last_update.max(part.last_update);
            };
            let key = (granularity, granularity.resource_id(&part.subject));
            sums.entry(key).and_modify(add).or_insert_with(|| part.clone());
        }
    }
    sums.iter().map(|((granularity, _), sum)| (granularity.event_type(), granularity.payload(sum, host))).collect()
}
