//! What the heavy project did during the storms, and how its neighbour fared.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct LoadReport {
    /// What its sizes were divided by.
    pub shrink: usize,
    /// As the API showed them when they were last filled.
    pub quotas: Quotas,
    /// Requests past a quota or a limit that were refused.
    pub refused: usize,
    pub steps: Vec<Step>,
    pub neighbour_ports: Vec<NeighbourPort>,
}

pub(crate) type Quotas = BTreeMap<String, Quota>;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Quota {
    /// Negative if there is none.
    pub limit: i64,
    pub used: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepKind {
    ManyAddresses,
    Bulk,
    AddressGroup,
    Forwardings,
    ManyMacs,
    Quotas,
}

impl StepKind {
    /// The last takes whatever room the others have left.
    pub(crate) const ALL: [Self; 6] =
        [Self::ManyAddresses, Self::Bulk, Self::AddressGroup, Self::Forwardings, Self::ManyMacs, Self::Quotas];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::ManyAddresses => "ports with many addresses",
            Self::Bulk => "bulk request",
            Self::AddressGroup => "large address group",
            Self::Forwardings => "wide port forwardings",
            Self::ManyMacs => "many MAC addresses",
            Self::Quotas => "requests up to and past its quotas",
        }
    }
}

/// A step that came to its end.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Step {
    pub kind: StepKind,
    pub did: String,
    pub start: f64,
    pub end: f64,
    /// More than one if a fault got in its way.
    pub attempts: usize,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct NeighbourPort {
    pub host: String,
    pub start: f64,
    /// From the request that created it until it was ACTIVE.
    pub seconds: f64,
}

impl LoadReport {
    /// Why the checks would prove nothing, if so.
    pub(crate) fn gap(&self) -> Option<String> {
        if let Some(kind) = StepKind::ALL.into_iter().find(|&kind| self.steps.iter().all(|step| step.kind != kind)) {
            return Some(format!("the heavy project never came to its {}", kind.title()));
        }
        let is_beside_a_step = |port: &NeighbourPort| {
            self.steps.iter().any(|step| step.start <= port.start + port.seconds && port.start <= step.end)
        };
        let is_untried = !self.neighbour_ports.iter().any(is_beside_a_step);
        is_untried.then(|| "no port of the neighbour was made while the heavy project worked".to_owned())
    }

    pub(crate) fn totals(&self) -> String {
        let slowest = self.neighbour_ports.iter().map(|port| port.seconds).fold(0.0, f64::max);
        format!(
            "The heavy project took {} steps and was refused {} times; {} new ports of its neighbour went ACTIVE, the \
             slowest in {slowest:.1} s",
            self.steps.len(),
            self.refused,
            self.neighbour_ports.len(),
        )
    }
}
