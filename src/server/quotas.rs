//! How many of each resource a project may have.
//!
//! There are no reservations or counters to drift. A request that adds something takes its project's lock just
//! before it commits and counts what is there, so of two that compete for the last place the second sees the first.

use std::collections::{BTreeMap, BTreeSet};

use isospin_store::{Document, Index};
use serde::{Deserialize, Serialize};

use super::{
    Context, Error, Result,
    extensions::Feature,
    records::{FloatingIp, Network, Port, Record, Router, SecurityGroup, SecurityGroupRule, Subnet, SubnetPool},
    sharing,
};
use crate::settings::Quotas;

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

    fn index(&self, _: &mut Index) {}
}

/// A kind of resource that has a quota.
pub(crate) struct Counted {
    pub name: &'static str,
    feature: Feature,
    pub default: fn(&Quotas) -> i64,
    pub used: fn(&Context, &str) -> Result<usize>,
    /// The projects that this transaction has given more.
    grown: fn(&Context) -> Result<BTreeSet<String>>,
}

impl Counted {
    const fn of<T: Record>(feature: Feature, default: fn(&Quotas) -> i64) -> Self {
        let used = |cx: &Context, project: &str| Ok(cx.count::<T>("project_id", project)?);
        Self { name: T::KIND, feature, default, used, grown: |cx| owners_of_new::<T>(cx, |_| true) }
    }

    /// Negative if there is none.
    pub fn limit(&self, cx: &Context, project: &str) -> Result<i64> {
        let own = cx.get::<Quota>(project)?.and_then(|quota| quota.limits.get(self.name).copied());
        Ok(own.unwrap_or_else(|| (self.default)(&cx.settings.quotas)))
    }
}

static COUNTED: &[Counted] = &[
    Counted::of::<Network>(Feature::Core, |quotas| quotas.quota_network),
    Counted::of::<Subnet>(Feature::Core, |quotas| quotas.quota_subnet),
    Counted::of::<SubnetPool>(Feature::Core, |quotas| quotas.default_quota),
    Counted::of::<Port>(Feature::Core, |quotas| quotas.quota_port),
    // A project gets its default group unasked, so that group and its first rules are counted but never refused.
    Counted {
        grown: |cx| owners_of_new::<SecurityGroup>(cx, |group| !group.is_default),
        ..Counted::of::<SecurityGroup>(Feature::SecurityGroups, |quotas| quotas.quota_security_group)
    },
    Counted {
        grown: |cx| {
            let unasked = created::<SecurityGroup>(cx)?.filter(|group| group.is_default).map(|group| group.id);
            let unasked: BTreeSet<_> = unasked.collect();
            owners_of_new::<SecurityGroupRule>(cx, |rule| !unasked.contains(&rule.security_group_id))
        },
        ..Counted::of::<SecurityGroupRule>(Feature::SecurityGroups, |quotas| quotas.quota_security_group_rule)
    },
    Counted::of::<Router>(Feature::Router, |quotas| quotas.quota_router),
    Counted::of::<FloatingIp>(Feature::Router, |quotas| quotas.quota_floatingip),
    RBAC_POLICIES,
];

/// Checked where one is asked for, since `shared` and `router:external` make them too and are never refused.
pub(super) const RBAC_POLICIES: Counted = Counted {
    name: "rbac_policy",
    feature: Feature::Core,
    default: |quotas| quotas.quota_rbac_policy,
    used: |cx, project| Ok(sharing::given_by(cx, Some(project))?.len()),
    grown: |_| Ok(BTreeSet::new()),
};

pub(crate) fn counted(cx: &Context) -> impl Iterator<Item = &'static Counted> {
    COUNTED.iter().filter(|counted| counted.feature.is_on(cx.settings))
}

/// Refuses if what this transaction has created takes a project past a limit.
pub(crate) fn enforce(cx: &Context) -> Result<()> {
    let mut grown: BTreeMap<String, Vec<&Counted>> = BTreeMap::new();
    for counted in counted(cx) {
        // What the server makes for itself, such as a floating IP's port, belongs to no project.
        for project in (counted.grown)(cx)?.into_iter().filter(|project| !project.is_empty()) {
            grown.entry(project).or_default().push(counted);
        }
    }
    grown.iter().try_for_each(|(project, kinds)| check(cx, project, kinds))
}

pub(super) fn check(cx: &Context, project: &str, kinds: &[&Counted]) -> Result<()> {
    let mut exceeded = Vec::new();
    for counted in kinds {
        let Ok(limit) = usize::try_from(counted.limit(cx, project)?) else { continue };
        lock(cx, project)?;
        if (counted.used)(cx, project)? > limit {
            exceeded.push(format!("'{}'", counted.name));
        }
    }
    if exceeded.is_empty() {
        return Ok(());
    }
    Err(Error::conflict("OverQuota", format!("Quota exceeded for resources: [{}].", exceeded.join(", "))))
}

pub(crate) fn lock(cx: &Context, project: &str) -> Result<()> {
    Ok(cx.lock_name(format_args!("quota:{project}"))?)
}

fn created<T: Record>(cx: &Context) -> Result<impl Iterator<Item = T>> {
    Ok(cx.changes::<T>()?.into_iter().filter(|change| change.before.is_none()).filter_map(|change| change.after))
}

fn owners_of_new<T: Record>(cx: &Context, refusable: impl Fn(&T) -> bool) -> Result<BTreeSet<String>> {
    Ok(created(cx)?.filter(refusable).map(|record| record.meta().project_id.clone()).collect())
}
