//! Sends changed objects to the agents.

use std::collections::BTreeMap;

use isospin_store::{Change, Mark};

use super::{Versioned, versioned::primitive, versions};
use crate::{
    api::Result,
    msgs::{
        Target,
        resources::{Event, Push},
    },
    server::framework::{Context, Record, outbox},
};

const OBJECTS_PER_PUSH: usize = 100;

/// Fans the objects out in each version that an agent reads.
pub(crate) fn push<T: Versioned>(cx: &Context, event_type: Event, objects: &[&T]) -> Result<()> {
    push_for(cx, "", event_type, objects)
}

/// [`push`] through a project's queue.
pub(crate) fn push_for<T: Versioned>(cx: &Context, project: &str, event_type: Event, objects: &[&T]) -> Result<()> {
    let fields = if event_type == Event::Deleted { T::remains } else { T::fields };
    for version in versions::in_use::<T>(cx)? {
        for objects in objects.chunks(OBJECTS_PER_PUSH) {
            let rendered = objects.iter().map(|object| primitive::<T>(version, fields(object, cx, version)?));
            let push = Push { resource_list: rendered.collect::<Result<_>>()?, event_type };
            outbox::cast_for(cx, project, Target::fanout(format!("neutron-vo-{}-{version}", T::TYPE)), &push)?;
        }
    }
    Ok(())
}

/// Pushes each change as what it is, for the L3 agent's extensions, which tell a creation from an update.
pub(crate) fn push_each<T: Versioned>(cx: &Context, since: Mark) -> Result<()> {
    for change in cx.changes_since::<T>(since)? {
        match (&change.before, &change.after) {
            (None, Some(new)) => push(cx, Event::Created, &[new])?,
            (Some(_), Some(new)) => push(cx, Event::Updated, &[new])?,
            (Some(old), None) => push(cx, Event::Deleted, &[old])?,
            (None, None) => {}
        }
    }
    Ok(())
}

/// Pushes the records that have a new revision or are deleted, each through its project's queue.
pub(crate) fn push_changes<T: Versioned + Record>(cx: &Context, changes: &[Change<T>]) -> Result<()> {
    let revision = |record: &Option<T>| record.as_ref().map(|record| record.meta().revision_number);
    let revised = changes.iter().filter(|change| revision(&change.before) != revision(&change.after));
    push_by_project(cx, Event::Updated, revised.filter_map(|change| change.after.as_ref()))?;
    let deleted = changes.iter().filter(|change| change.after.is_none());
    push_by_project(cx, Event::Deleted, deleted.filter_map(|change| change.before.as_ref()))
}

fn push_by_project<'a, T: Versioned + Record + 'a>(
    cx: &Context,
    event: Event,
    records: impl Iterator<Item = &'a T>,
) -> Result<()> {
    let mut projects = BTreeMap::<&str, Vec<&T>>::new();
    for record in records {
        projects.entry(&record.meta().project_id).or_default().push(record);
    }
    projects.iter().try_for_each(|(project, records)| push_for(cx, project, event, records))
}
