//! The actor that sends what the ledger has gathered, as `l3.meter` notifications.

use std::time::Duration;

use actix::Addr;
use anyhow::Result;
use isospin_supervision::{Backoff, Call, Child, Life};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::ledger::{LedgerOwner, save};
use crate::{
    bus::EventSender,
    msgs::{
        actors::metering::{BeginReport, KeepUnsent},
        events::OutgoingEvent,
    },
};

/// A stop waits this long for a report that is on its way, which would otherwise be sent again.
const FINISH_WITHIN: Duration = Duration::from_millis(400);

pub(crate) fn child(period: Duration, ledger: Addr<LedgerOwner>, sender: EventSender) -> Child {
    Child::task("reports", move |life| run(life, period, ledger.clone(), sender.clone())).stops_within(FINISH_WITHIN)
}

/// The first report is at once, so that restarts cannot put reports off.
async fn run(life: Life, period: Duration, ledger: Addr<LedgerOwner>, sender: EventSender) -> Result<()> {
    let mut reports = interval(period);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            () = life.stopping() => return Ok(()),
            _ = reports.tick() => {}
        }
        let mut unsent = ledger.call(BeginReport).await;
        save(&ledger, &life).await;
        let mut failures = 0;
        while !unsent.is_empty() {
            let trouble = send(&sender, &mut unsent).await;
            ledger.call(KeepUnsent(unsent.clone())).await;
            save(&ledger, &life).await;
            if let Some(trouble) = trouble {
                life.waiting(format_args!("the broker to take {} notifications: {trouble}", unsent.len()));
                sleep(Backoff::REMOTE.delay(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
        life.ready();
    }
}

/// Leaves in `events` those that the broker has not confirmed, and says why it has not.
async fn send(sender: &EventSender, events: &mut Vec<OutgoingEvent>) -> Option<String> {
    if let Some(outage) = sender.bus().and_then(|bus| bus.outage()) {
        return Some(outage);
    }
    match sender.send(events).await {
        Ok(refusals) => {
            let mut each = refusals.iter();
            events.retain(|_| each.next().is_some_and(Option::is_some));
            refusals.iter().flatten().next().map(ToString::to_string)
        }
        Err(error) => Some(error.to_string()),
    }
}
