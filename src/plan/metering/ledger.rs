//! The agent's account of the kernel's counters: how far each has been read, and what is still to be reported.
//!
//! It is saved before anything is done on its word. So a counter is in the saved ledger before it is in the kernel, its
//! last reading is saved before it is deleted, and an event is saved, with its id, before it is sent. Each counter's name
//! is new, so one that has been made again is never taken for its predecessor.

use std::{collections::BTreeMap, ops::AddAssign};

use isospin_model::{MeteringLabelId, RouterId};
use serde::{Deserialize, Serialize};

use crate::msgs::{
    events::OutgoingEvent,
    metering::{Label, MeteredRouter},
};

/// The counter of each label in one namespace.
pub(crate) type CounterNames = BTreeMap<MeteringLabelId, String>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub packets: u64,
    pub bytes: u64,
}

impl Count {
    /// A counter that has gone down has been reset by someone else.
    fn since(self, earlier: Self) -> Self {
        match (self.packets.checked_sub(earlier.packets), self.bytes.checked_sub(earlier.bytes)) {
            (Some(packets), Some(bytes)) => Self { packets, bytes },
            _ => self,
        }
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, more: Self) {
        self.packets = self.packets.saturating_add(more.packets);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

/// What a counter counts. It is kept here because the last report follows the deletion of the label or the router.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub router: RouterId,
    /// The router's.
    pub project: String,
    pub label: MeteringLabelId,
    pub label_name: String,
    pub label_shared: bool,
}

impl Subject {
    pub(crate) fn new(router: &MeteredRouter, label: &Label) -> Self {
        Self {
            router: router.id,
            project: router.project().to_owned(),
            label: label.id,
            label_name: label.name.clone(),
            label_shared: label.shared,
        }
    }
}

/// What one counter has counted since its last report. Times are seconds since 1970.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub subject: Subject,
    pub count: Count,
    /// When the counter was made.
    pub first_update: i64,
    /// The last reading that has been reported.
    pub since: i64,
    pub last_update: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Account {
    reading: Count,
    unreported: Usage,
}

/// One look at a namespace.
#[derive(Debug, Clone)]
pub(crate) struct Measurement {
    pub namespace: String,
    /// Every counter that is there, by name.
    pub readings: BTreeMap<String, Count>,
    /// Each of these gets a counter's name if it has none.
    pub wanted: Vec<Subject>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// By namespace, and then by counter.
    accounts: BTreeMap<String, BTreeMap<String, Account>>,
    /// What is unreported of counters that have gone.
    closed: Vec<Usage>,
    /// Events that the broker has not confirmed.
    pub unsent: Vec<OutgoingEvent>,
}

impl Ledger {
    /// Takes the readings, and names the counters of what is wanted. A counter that it does not know counts for
    /// nothing, since any part of it may have been reported. `random` makes a new name unique.
    pub(crate) fn measure(&mut self, found: Measurement, now: i64, mut random: impl FnMut() -> u64) -> CounterNames {
        let mut accounts = BTreeMap::new();
        for (name, mut account) in self.accounts.remove(&found.namespace).unwrap_or_default() {
            if let Some(&reading) = found.readings.get(&name) {
                account.unreported.count += reading.since(account.reading);
                (account.reading, account.unreported.last_update) = (reading, now);
                accounts.insert(name, account);
            } else if account.unreported.count != Count::default() {
                self.closed.push(account.unreported);
            }
        }
        let (mut known, mut names) = (names_of(&accounts), CounterNames::new());
        for subject in found.wanted {
            let label = subject.label;
            let name = known.entry(label).or_insert_with(|| {
                let name = format!("label_{}_{:016x}", label.0.simple(), random());
                let unreported =
                    Usage { subject, count: Count::default(), first_update: now, since: now, last_update: now };
                accounts.insert(name.clone(), Account { reading: Count::default(), unreported });
                name
            });
            names.insert(label, name.clone());
        }
        if !accounts.is_empty() {
            self.accounts.insert(found.namespace, accounts);
        }
        names
    }

    /// Hands over what has been measured since the last time, also where that is no packet.
    pub(crate) fn take_usage(&mut self) -> Vec<Usage> {
        let mut usage = std::mem::take(&mut self.closed);
        for Account { unreported, .. } in self.accounts.values_mut().flat_map(BTreeMap::values_mut) {
            if unreported.last_update != unreported.since || unreported.count != Count::default() {
                usage.push(unreported.clone());
                (unreported.count, unreported.since) = (Count::default(), unreported.last_update);
            }
        }
        usage
    }

    /// By namespace.
    pub(crate) fn counters(&self) -> BTreeMap<String, CounterNames> {
        self.accounts.iter().map(|(namespace, accounts)| (namespace.clone(), names_of(accounts))).collect()
    }

    /// Each counter's namespace, subject and last reading.
    pub(crate) fn readings(&self) -> impl Iterator<Item = (&str, &Subject, Count)> {
        self.accounts.iter().flat_map(|(namespace, accounts)| {
            accounts.values().map(|account| (namespace.as_str(), &account.unreported.subject, account.reading))
        })
    }
}

fn names_of(accounts: &BTreeMap<String, Account>) -> CounterNames {
    accounts.iter().map(|(name, account)| (account.unreported.subject.label, name.clone())).collect()
}
