//! The order in which events go to Nova.
//!
//! They wait in one queue and leave it in batches, from one server at a time. Nova fails a whole batch for one instance
//! in a cell that is down, so the instances of a failed batch are set aside: each gets a queue of its own, which is
//! tried by itself and takes that instance's later events until it is empty.

use std::{collections::BTreeSet, time::Duration};

use chrono::{DateTime, Utc};
use isospin_store::{Document, OutboxRow};
use isospin_supervision::Backoff;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    api::{Result, nova::Answer},
    server::{framework::Context, records::Lease},
};

/// The outbox queue. Each row is one event, as Nova's API takes it.
pub(crate) const QUEUE: &str = "nova";

const BATCH: usize = 200;
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// An instance that has a queue of its own.
#[derive(Serialize, Deserialize)]
pub(crate) struct SetAside {
    pub instance: Uuid,
    pub reason: String,
    /// How often in a row its own events have failed.
    pub failures: u32,
    /// No server sends before this. It is also the lease of the one that is sending.
    pub due: DateTime<Utc>,
    /// Set to find the event that Nova rejects.
    one_by_one: bool,
}

impl Document for SetAside {
    const KIND: &'static str = "nova_instance";

    fn id(&self) -> String {
        self.instance.to_string()
    }
}

fn queue_of(instance: Uuid) -> String {
    format!("{QUEUE}/{instance}")
}

fn instance_of(row: &OutboxRow) -> Uuid {
    #[derive(Deserialize)]
    struct Event {
        server_uuid: Uuid,
    }
    serde_json::from_str(&row.payload).map_or(Uuid::nil(), |event: Event| event.server_uuid)
}

fn remove(cx: &Context, rows: &[OutboxRow]) -> Result<()> {
    Ok(cx.outbox_remove(&rows.iter().map(|row| row.seq).collect::<Vec<_>>())?)
}

fn move_aside(cx: &Context, rows: &[OutboxRow]) -> Result<()> {
    rows.iter().try_for_each(|row| cx.outbox_push(&queue_of(instance_of(row)), &row.payload))?;
    remove(cx, rows)
}

#[derive(Default)]
pub(crate) struct Batch {
    pub rows: Vec<OutboxRow>,
    /// Whether more may be waiting behind it.
    pub is_full: bool,
}

/// The oldest events of instances that are not set aside, unless another server is sending them.
pub(crate) fn take_batch(cx: &Context, holder: Uuid, lease: Duration) -> Result<Batch> {
    if !Lease::is_free(cx, QUEUE, holder)? {
        return Ok(Batch::default());
    }
    let oldest = cx.outbox_peek(QUEUE, BATCH)?;
    let is_full = oldest.len() == BATCH;
    let aside = cx.get_many::<SetAside>(oldest.iter().map(instance_of).collect::<BTreeSet<_>>())?;
    let aside: BTreeSet<Uuid> = aside.iter().map(|it| it.instance).collect();
    let (later, rows): (Vec<_>, Vec<_>) = oldest.into_iter().partition(|row| aside.contains(&instance_of(row)));
    move_aside(cx, &later)?;
    if !rows.is_empty() {
        Lease::take(cx, QUEUE, holder, lease)?;
    }
    Ok(Batch { rows, is_full })
}

pub(crate) fn end_batch(cx: &Context, holder: Uuid, rows: &[OutboxRow], answer: &Answer) -> Result<()> {
    if !Lease::release(cx, QUEUE, holder)? {
        return Ok(());
    }
    let Some(reason) = answer.trouble() else { return remove(cx, rows) };
    let (taken, left): (Vec<OutboxRow>, Vec<OutboxRow>) = rows.iter().cloned().partition(|row| has_taken(answer, row));
    remove(cx, &taken)?;
    for instance in left.iter().map(instance_of).collect::<BTreeSet<_>>() {
        cx.put(&SetAside { instance, reason: reason.to_owned(), failures: 0, due: cx.now, one_by_one: false })?;
    }
    move_aside(cx, &left)
}

/// The oldest events of each of these instances that is still due.
pub(crate) fn take_retries(cx: &Context, instances: &[Uuid], lease: Duration) -> Result<Vec<(Uuid, Vec<OutboxRow>)>> {
    cx.lock_name(QUEUE)?;
    let mut retries = Vec::new();
    for aside in cx.get_many::<SetAside>(instances)?.into_iter().filter(|aside| aside.due <= cx.now) {
        let rows = cx.outbox_peek(&queue_of(aside.instance), if aside.one_by_one { 1 } else { BATCH })?;
        retries.push((aside.instance, rows));
        cx.update(&SetAside { due: cx.now + lease, ..aside })?;
    }
    Ok(retries)
}

/// Drops an event only if Nova has rejected it alone.
pub(crate) fn end_retry(cx: &Context, instance: Uuid, rows: &[OutboxRow], answer: &Answer) -> Result<()> {
    cx.lock_name(QUEUE)?;
    let Some(mut aside) = cx.get::<SetAside>(instance)? else { return Ok(()) };
    aside.due = cx.now;
    match answer {
        Answer::Failed(reason) | Answer::FailedFor(_, reason) => {
            aside.due += RETRY.delay(aside.failures);
            aside.failures = aside.failures.saturating_add(1);
            aside.reason.clone_from(reason);
        }
        Answer::Rejected if rows.len() > 1 => aside.one_by_one = true,
        Answer::Rejected | Answer::Taken => {
            remove(cx, rows)?;
            aside.failures = 0;
        }
    }
    if cx.outbox_len(&queue_of(instance))? == 0 {
        return Ok(cx.delete(&aside)?);
    }
    Ok(cx.update(&aside)?)
}

fn has_taken(answer: &Answer, row: &OutboxRow) -> bool {
    match answer {
        Answer::Taken => true,
        Answer::Rejected | Answer::Failed(_) => false,
        Answer::FailedFor(instances, _) => !instances.contains(&instance_of(row)),
    }
}
