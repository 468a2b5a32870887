//! The check that an actor's panic or hang costs no packet of the ports that nobody changes.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use isospin_lab::Host;

use crate::{
    cloud::Cloud,
    fault::{Fault, Verb},
    report::Check,
};

/// A fault may strike 10 s after it was armed, and a hang is found 15 s after that. The restart follows.
const LAST_RESTART: Duration = Duration::from_secs(28);
/// A probe that is still unanswered after this long is lost.
const LATEST_ANSWER: Duration = Duration::from_secs(2);

/// Whether the check applies to a storm. Most other faults take a part of the datapath away.
pub(crate) fn applies_to(faults: &[Fault]) -> bool {
    !faults.is_empty() && faults.iter().all(|fault| fault.verb.hits_an_actor())
}

impl Cloud {
    /// Counts every probe of the watched paths during `storm`, and until its faults have had their effects.
    pub(crate) fn expect_no_loss<T>(&self, faults: &[Fault], storm: impl FnOnce() -> Result<T>) -> Result<T> {
        // The userspace datapath's cache loses packets by itself while devices come and go.
        self.lab.nodes().try_for_each(Host::disable_datapath_cache)?;
        self.traffic.count_probes();
        let outcome = storm()?;
        if faults.iter().any(|fault| fault.verb == Verb::Hang) {
            let last_fault = self.journal.record(|report| report.faults.last().map_or(0.0, |fault| fault.end));
            sleep(LAST_RESTART.saturating_sub(Duration::from_secs_f64(self.journal.now() - last_fault)));
        }
        let end = self.journal.now();
        sleep(LATEST_ANSWER);
        if self.judge(Check::Undisturbed, self.traffic.take_losses(end)) {
            self.held(Check::Undisturbed);
        }
        self.lab.nodes().try_for_each(Host::enable_datapath_cache)?;
        Ok(outcome)
    }
}
