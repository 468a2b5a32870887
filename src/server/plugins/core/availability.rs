//! How many of a network's addresses are in use.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::ipam::ranges;
use crate::{
    api::{Error, Reply, Request, Result},
    server::{
        framework::{
            Context,
            policy::PolicyTarget,
            rest::{self, Attribute, Attributes, IDENTITY, Kind, object},
        },
        records::{Network, Port, Subnet},
    },
};

const ATTRIBUTES: Attributes = &[
    IDENTITY,
    &[
        Attribute::new("network_id", Kind::Uuid).sort(),
        Attribute::new("network_name", Kind::Any).sort(),
        Attribute::new("ip_version", Kind::IP_VERSION).filter(),
    ],
];

const RULE: &str = "get_network_ip_availability";

/// IPv6 counts do not fit the integers of a `serde_json::Value`.
type Report = BTreeMap<&'static str, Box<RawValue>>;

#[derive(Default, Serialize)]
struct Counts {
    total_ips_in_subnet: u128,
    total_ips_in_allocation_pool: u128,
    used_ips_in_subnet: u128,
    used_ips_in_allocation_pool: u128,
}

pub(super) fn list(cx: &Context, request: &Request) -> Result<Reply> {
    let query = request.list_query(cx, ATTRIBUTES)?;
    let networks: Vec<Network> = match query.values("network_id") {
        _ if !cx.is_overridden(RULE) && !cx.allows(RULE, &PolicyTarget::default())? => Vec::new(),
        Some(ids) => cx.get_readable(ids)?,
        None => cx.all()?,
    };
    let mut views = Vec::new();
    for network in networks {
        if !may_see(cx, &network)? {
            continue;
        }
        let versions: Vec<u8> = cx.get_readable::<Subnet>(&network.subnets)?.iter().map(Subnet::ip_version).collect();
        views.push(object! {
            "id": network.id,
            "network_id": network.id,
            "network_name": network.name,
            "project_id": network.meta.project_id,
            "ip_version": versions,
        });
    }
    let mut page = Vec::new();
    for (id, _) in rest::page_of(&query, views)? {
        let report = report(cx, request, &rest::fetch(&cx.elevated(), &id)?, query.values("ip_version"))?;
        page.push((id, raw(report)?));
    }
    Ok(request.page("network_ip_availabilities", &query, page))
}

pub(super) fn show(cx: &Context, request: &Request) -> Result<Reply> {
    let id = &request.params[0];
    let network = rest::fetch(&cx.elevated(), id)?;
    if !may_see(cx, &network)? {
        return Err(rest::not_found::<Network>(id));
    }
    Ok(Reply::wrapped(200, "network_ip_availability", report(cx, request, &network, None)?))
}

fn may_see(cx: &Context, network: &Network) -> Result<bool> {
    let attributes = object! {"network_id": network.id, "network_name": network.name};
    let target = network.meta.policy_target(cx.caller).with(attributes);
    Ok(target.is_in_reach_of(cx.caller) && cx.allows(RULE, &target)?)
}

fn report(cx: &Context, request: &Request, network: &Network, versions: Option<&[String]>) -> Result<Report> {
    let (mut sum, mut total, mut subnets) = (Counts::default(), 0u128, Vec::new());
    for subnet in cx.get_readable::<Subnet>(&network.subnets)? {
        if versions.is_some_and(|versions| !versions.contains(&subnet.ip_version().to_string())) {
            continue;
        }
        let counts = count(cx, &subnet)?;
        let pooled = !subnet.allocation_pools.is_empty();
        let own_total = if pooled { counts.total_ips_in_allocation_pool } else { counts.total_ips_in_subnet };
        subnets.push(Report::from([
            ("subnet_id", raw(subnet.id)?),
            ("subnet_name", raw(&subnet.name)?),
            ("cidr", raw(subnet.cidr)?),
            ("ip_version", raw(subnet.ip_version())?),
            ("total_ips", raw(own_total)?),
            ("used_ips", raw(counts.used_ips_in_subnet)?),
            ("ip_availability_details", raw(&counts)?),
        ]));
        total = total.saturating_add(own_total);
        sum.add(&counts);
    }
    let mut report = Report::from([
        ("network_id", raw(network.id)?),
        ("network_name", raw(&network.name)?),
        ("project_id", raw(&network.meta.project_id)?),
        ("tenant_id", raw(&network.meta.project_id)?),
        ("total_ips", raw(total)?),
        ("used_ips", raw(sum.used_ips_in_subnet)?),
        ("ip_availability_details", raw(&sum)?),
        ("subnet_ip_availability", raw(subnets)?),
    ]);
    let wants = request.wants();
    report.retain(|name, _| wants(name));
    Ok(report)
}

fn count(cx: &Context, subnet: &Subnet) -> Result<Counts> {
    let mut used: Vec<u128> =
        cx.claimed(&Port::address_space(subnet.id))?.iter().flat_map(|text| text.parse()).collect();
    used.sort_unstable();
    let used_in = |pool: &ranges::Numbers| {
        used.partition_point(|ip| ip <= pool.end()) - used.partition_point(|ip| ip < pool.start())
    };
    let pools: Vec<_> = subnet.allocation_pools.iter().map(|pool| pool.numbers()).collect();
    // Neutron counts an IPv6 subnet's own address, which a router can have.
    let anycast = subnet.ip_version() == 6 && subnet.cidr.prefix_len() < 128;
    Ok(Counts {
        total_ips_in_subnet: ranges::size(&ranges::hosts(subnet.cidr)).saturating_add(anycast.into()),
        total_ips_in_allocation_pool: pools.iter().map(ranges::size).sum(),
        used_ips_in_subnet: used.len() as u128,
        used_ips_in_allocation_pool: pools.iter().map(used_in).sum::<usize>() as u128,
    })
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.total_ips_in_subnet = self.total_ips_in_subnet.saturating_add(other.total_ips_in_subnet);
        self.total_ips_in_allocation_pool =
            self.total_ips_in_allocation_pool.saturating_add(other.total_ips_in_allocation_pool);
        self.used_ips_in_subnet += other.used_ips_in_subnet;
        self.used_ips_in_allocation_pool += other.used_ips_in_allocation_pool;
    }
}

fn raw(value: impl Serialize) -> Result<Box<RawValue>> {
    to_raw_value(&value).map_err(Error::internal)
}
