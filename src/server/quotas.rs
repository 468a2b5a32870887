//! How many of each resource a project may have.
//!
//! There are no reservations or counters to drift. A request that adds something takes its project's lock just
//! before it commits and counts what is there, so of two that compete for the last place the second sees the first.
//! Only growth is refused, so a project that is over a limit can change and delete what it has.

use std::collections::{BTreeMap, BTreeSet};

use isospin_store::{Change, Document, Index};
use serde::{Deserialize, Serialize};

use super::{
    Context, Error, Result,
    extensions::Feature,
    records::{
        AddressGroup, AddressScope, FloatingIp, Network, Port, PortForwarding, QosPolicy, Record, Router,
        SecurityGroup, SecurityGroupRule, Subnet, SubnetPool,
    },
    rest::Body,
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
    /// The kind of record whose creation adds to it.
    kind: &'static str,
    /// The least that creating one from this body adds.
    least: fn(&Body) -> usize,
}

impl Counted {
    const fn of<T: Record>(feature: Feature, default: fn(&Quotas) -> i64) -> Self {
        let used = |cx: &Context, project: &str| Ok(cx.count::<T>("project_id", project)?);
        Self {
            name: T::KIND,
            feature,
            default,
            used,
            grown: |cx| owners_of_new::<T>(cx, |_| true),
            kind: T::KIND,
            least: |_| 1,
        }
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
    Counted::of::<SubnetPool>(Feature::Core, |quotas| quotas.quota_subnetpool),
    Counted::of::<AddressScope>(Feature::Core, |quotas| quotas.quota_address_scope),
    Counted::of::<Port>(Feature::Core, |quotas| quotas.quota_port),
    Counted {
        name: "secondary_ip",
        used: |cx, project| Port::SECONDARY_IPS.sum(cx, project),
        grown: |cx| {
            let grown = owners_of_larger(cx, Port::SECONDARY_IPS.of)?;
            // A SLAAC subnet addresses every port of its network, and no other project's quota may keep it out.
            let with_subnets = owners_of_new::<Subnet>(cx, |_| true)?;
            Ok(if with_subnets.is_empty() { grown } else { &grown & &with_subnets })
        },
        least: |body| body.count("fixed_ips").saturating_sub(2),
        ..Counted::of::<Port>(Feature::Core, |quotas| quotas.quota_secondary_ip)
    },
    Counted {
        name: "extra_dhcp_opt",
        used: |cx, project| Port::DHCP_OPTIONS.sum(cx, project),
        grown: |cx| owners_of_larger(cx, Port::DHCP_OPTIONS.of),
        least: |_| 0,
        ..Counted::of::<Port>(Feature::Core, |quotas| quotas.quota_extra_dhcp_opt)
    },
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
    Counted::of::<AddressGroup>(Feature::SecurityGroups, |quotas| quotas.quota_address_group),
    Counted {
        name: "address_group_address",
        used: |cx, project| AddressGroup::ADDRESSES.sum(cx, project),
        grown: |cx| owners_of_larger(cx, AddressGroup::ADDRESSES.of),
        least: |_| 0,
        ..Counted::of::<AddressGroup>(Feature::SecurityGroups, |quotas| quotas.quota_address_group_address)
    },
    Counted::of::<Router>(Feature::Router, |quotas| quotas.quota_router),
    ROUTER_ROUTES,
    Counted::of::<FloatingIp>(Feature::Router, |quotas| quotas.quota_floatingip),
    Counted {
        name: "port_forwarding",
        used: |cx, project| {
            let floating_ips = cx.find_ids::<FloatingIp>("project_id", [project])?;
            Ok(cx.find_ids::<PortForwarding>("floatingip_id", floating_ips)?.len())
        },
        grown: |cx| {
            let floating_ips = created::<PortForwarding>(cx)?.map(|forwarding| forwarding.floatingip_id);
            Ok(cx.get_many::<FloatingIp>(floating_ips)?.into_iter().map(|it| it.meta.project_id).collect())
        },
        least: |_| 0,
        ..Counted::of::<FloatingIp>(Feature::PortForwarding, |quotas| quotas.quota_port_forwarding)
    },
    Counted { name: "qos_policy", ..Counted::of::<QosPolicy>(Feature::Qos, |quotas| quotas.quota_qos_policy) },
    Counted {
        name: "qos_rule",
        used: |cx, project| Ok(cx.find::<QosPolicy>("project_id", project)?.iter().map(|it| it.rules.len()).sum()),
        grown: |cx| owners_of_larger::<QosPolicy>(cx, |policy| policy.rules.len()),
        least: |_| 0,
        ..Counted::of::<QosPolicy>(Feature::Qos, |quotas| quotas.quota_qos_rule)
    },
    RBAC_POLICIES,
];

/// A limit for each router, as in Neutron, which [`check_routes`] applies. What is used is the most that one has.
const ROUTER_ROUTES: Counted = Counted {
    name: "router_route",
    used: |cx, project| {
        Ok(cx.find::<Router>("project_id", project)?.iter().map(|it| it.routes.len()).max().unwrap_or(0))
    },
    grown: |_| Ok(BTreeSet::new()),
    least: |_| 0,
    ..Counted::of::<Router>(Feature::Router, |quotas| quotas.quota_router_route)
};

/// Checked where one is asked for, since `shared` and `router:external` make them too and are never refused.
pub(super) const RBAC_POLICIES: Counted = Counted {
    name: "rbac_policy",
    feature: Feature::Core,
    default: |quotas| quotas.quota_rbac_policy,
    used: |cx, project| Ok(sharing::given_by(cx, Some(project))?.len()),
    grown: |_| Ok(BTreeSet::new()),
    kind: "rbac_policy",
    least: |_| 1,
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
            exceeded.push(counted.name);
        }
    }
    refuse(&exceeded)
}

/// Refuses a bulk request that cannot fit, before anything is made. It takes no lock, so [`enforce`] decides the rest.
pub(crate) fn check_room<T: Document>(cx: &Context, bodies: &[Body]) -> Result<()> {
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

/// Refuses to give a router more routes than it had and than it may have.
pub(crate) fn check_routes(cx: &Context, router: &Router) -> Result<()> {
    let Ok(limit) = usize::try_from(ROUTER_ROUTES.limit(cx, &router.meta.project_id)?) else { return Ok(()) };
    let had = cx.original::<Router>(router.id)?.map_or(0, |original| original.routes.len());
    if router.routes.len() > limit.max(had) { refuse(&[ROUTER_ROUTES.name]) } else { Ok(()) }
}

fn refuse(exceeded: &[&str]) -> Result<()> {
    if exceeded.is_empty() {
        return Ok(());
    }
    Err(Error::conflict("OverQuota", format!("Quota exceeded for resources: ['{}'].", exceeded.join("', '"))))
}

pub(crate) fn lock(cx: &Context, project: &str) -> Result<()> {
    Ok(cx.lock_name(format_args!("quota:{project}"))?)
}

fn created<T: Document>(cx: &Context) -> Result<impl Iterator<Item = T>> {
    Ok(cx.changes::<T>()?.into_iter().filter(|change| change.before.is_none()).filter_map(|change| change.after))
}

fn owners_of_new<T: Record>(cx: &Context, refusable: impl Fn(&T) -> bool) -> Result<BTreeSet<String>> {
    Ok(created(cx)?.filter(refusable).map(|record| record.meta().project_id.clone()).collect())
}

fn owners_of_larger<T: Record>(cx: &Context, size: fn(&T) -> usize) -> Result<BTreeSet<String>> {
    let larger =
        |Change { before, after }: Change<T>| after.filter(|after| size(after) > before.as_ref().map_or(0, size));
    Ok(cx.changes()?.into_iter().filter_map(larger).map(|record| record.meta().project_id.clone()).collect())
}
