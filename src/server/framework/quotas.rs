//! How many of each resource a project may have.
//!
//! There are no reservations or counters to drift. A request that adds something takes its project's lock just
//! before it commits and counts what is there, so of two that compete for the last place the second sees the first.
//! Only growth is refused, so a project that is over a limit can change and delete what it has.

use std::collections::{BTreeMap, BTreeSet};

use isospin_store::{Change, Document};
use serde::{Deserialize, Serialize};

use super::{Context, Meta, Record, rest::Body};
use crate::{
    api::{Error, Result},
    settings::Quotas,
};

/// A project's own limits, which override the configured ones.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Quota {
    pub project_id: String,
    pub limits: BTreeMap<String, i64>,
}

impl Document for Quota {
    const KIND: &'static str = "quota";

    fn id(&self) -> String {
        self.project_id.clone()
    }
}

/// A kind of resource that has a quota.
#[derive(Clone, Copy)]
pub(crate) struct Counted {
    pub name: &'static str,
    pub default: fn(&Quotas) -> i64,
    pub used: fn(&Context, &str) -> Result<usize>,
    /// The projects that this transaction has given more.
    pub grown: fn(&Context) -> Result<BTreeSet<String>>,
    /// The kind of record whose creation adds to it.
    pub kind: &'static str,
    /// The least that creating one from this body adds.
    pub least: fn(&Body) -> usize,
}

impl Counted {
    pub const fn of<T: Record>(default: fn(&Quotas) -> i64) -> Self {
        let used = |cx: &Context, project: &str| Ok(cx.count(Meta::by_project::<T>(), project)?);
        Self { name: T::KIND, default, used, grown: |cx| owners_of_new::<T>(cx, |_| true), kind: T::KIND, least: |_| 1 }
    }

    /// Negative if there is none.
    pub fn limit(&self, cx: &Context, project: &str) -> Result<i64> {
        if cx.settings.quotas.are_off() {
            return Ok(-1);
        }
        let own = cx.get::<Quota>(project)?.and_then(|quota| quota.limits.get(self.name).copied());
        Ok(own.unwrap_or_else(|| (self.default)(&cx.settings.quotas)))
    }
}

pub(crate) fn counted<'a>(cx: &Context<'a>) -> impl Iterator<Item = &'a Counted> + use<'a> {
    cx.catalog.all().iter()
}

/// Refuses if what this transaction has created takes a project past a limit.
pub(super) fn enforce(cx: &Context) -> Result<()> {
    let mut grown: BTreeMap<String, Vec<&Counted>> = BTreeMap::new();
    for counted in counted(cx) {
        // What the server makes for itself, such as a floating IP's port, belongs to no project.
        for project in (counted.grown)(cx)?.into_iter().filter(|project| !project.is_empty()) {
            grown.entry(project).or_default().push(counted);
        }
    }
    grown.iter().try_for_each(|(project, kinds)| check(cx, project, kinds))
}

/// Refuses if the project has more of any of these than it may.
pub(crate) fn check(cx: &Context, project: &str, kinds: &[&Counted]) -> Result<()> {
    let mut exceeded = Vec::new();
    for counted in kinds {
        let Ok(limit) = usize::try_from(counted.limit(cx, project)?) else { continue };
        lock(cx, project)?;
        if (counted.used)(cx, project)? > limit {
            exceeded.push(counted.name);
        }
    }
    refuse(&exceeded)
}

/// Refuses a bulk request that cannot fit, before anything is made. It takes no lock, so [`enforce`] decides the rest.
pub(super) fn check_room<T: Document>(cx: &Context, bodies: &[Body]) -> Result<()> {
    let mut by_project: BTreeMap<String, Vec<&Body>> = BTreeMap::new();
    for body in bodies {
        by_project.entry(body.project(cx)?).or_default().push(body);
    }
    for (project, bodies) in by_project.iter().filter(|(project, _)| !project.is_empty()) {
        let mut exceeded = Vec::new();
        for counted in counted(cx).filter(|counted| counted.kind == T::KIND) {
            let asked: usize = bodies.iter().copied().map(counted.least).sum();
            if asked > 0
                && let Ok(limit) = usize::try_from(counted.limit(cx, project)?)
                && (counted.used)(cx, project)? + asked > limit
            {
                exceeded.push(counted.name);
            }
        }
        refuse(&exceeded)?;
    }
    Ok(())
}

pub(crate) fn refuse(exceeded: &[&str]) -> Result<()> {
    if exceeded.is_empty() {
        return Ok(());
    }
    Err(Error::conflict("OverQuota", format!("Quota exceeded for resources: ['{}'].", exceeded.join("', '"))))
}

pub(crate) fn lock(cx: &Context, project: &str) -> Result<()> {
    Ok(cx.lock_name(format_args!("quota:{project}"))?)
}

pub(crate) fn created<T: Document>(cx: &Context) -> Result<impl Iterator<Item = T>> {
    Ok(cx.changes::<T>()?.into_iter().filter(|change| change.before.is_none()).filter_map(|change| change.after))
}

pub(crate) fn owners_of_new<T: Record>(cx: &Context, refusable: impl Fn(&T) -> bool) -> Result<BTreeSet<String>> {
    Ok(created(cx)?.filter(refusable).map(|record| record.meta().project_id.clone()).collect())
}

pub(crate) fn owners_of_larger<T: Record>(cx: &Context, size: fn(&T) -> usize) -> Result<BTreeSet<String>> {
    let larger =
        |Change { before, after }: Change<T>| after.filter(|after| size(after) > before.as_ref().map_or(0, size));
    Ok(cx.changes()?.into_iter().filter_map(larger).map(|record| record.meta().project_id.clone()).collect())
}
