//! Holds the role's connection to the broker, and ends when it does.

use std::time::Duration;

use isospin_supervision::{Child, Life};

use crate::bus::Bus;

const CLOSE_WITHIN: Duration = Duration::from_millis(500);

pub(super) fn child(bus: &Bus) -> Child {
    let bus = bus.clone();
    Child::task("connection", move |life| run(bus.clone(), life)).stops_within(CLOSE_WITHIN)
}

async fn run(bus: Bus, life: Life) -> anyhow::Result<()> {
    life.waiting("the message broker");
    let mut session = tokio::select! {
        biased;
        () = life.stopping() => return Ok(()),
        session = life.wait_for("the message broker", || bus.connect()) => session,
    };
    life.note(&session);
    tokio::select! {
        biased;
        reason = session.run() => life.lost(format_args!("{session}: {reason}")),
        () = life.stopping() => session.close().await,
    }
    Ok(())
}
