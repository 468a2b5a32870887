//! Finds the members of a group that the server cannot list, by the addresses that an earlier agent wrote for it.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use isospin_model::SecurityGroupId;
use isospin_ovs::{Action, Field, Flow};

use crate::{
    actors::switch::{Switch, flows::address_flows},
    plan::{
        firewall::{
            remote::Conjunction,
            table::{EGRESS_RULES, INGRESS_RULES},
        },
        flows::addresses::Page,
    },
};

/// Without a `conjunction` the flows are another agent's, and any address in a conjunction may be a member's.
pub(super) async fn find_members(
    switch: &Switch,
    group: SecurityGroupId,
    conjunction: Option<Conjunction>,
) -> Result<()> {
    let openflow = switch.integration.connection().context("the integration bridge is away")?;
    let mut addresses = BTreeSet::new();
    if let Some(conjunction) = conjunction {
        for page in Page::each() {
            let flows = address_flows(&openflow, page).await?;
            let own = flows.iter().filter(|flow| Conjunction::of(flow).any(|set| set == conjunction));
            addresses.extend(own.filter_map(address));
        }
    } else {
        let is_clause = |flow: &&Flow| flow.actions.iter().any(|action| matches!(action, Action::Conjunction { .. }));
        for table in [INGRESS_RULES, EGRESS_RULES] {
            addresses.extend(openflow.flows(Some(table)).await?.iter().filter(is_clause).filter_map(address));
        }
    }
    switch.cache.find_members(group, addresses).await
}

/// The one address that the flow matches.
fn address(flow: &Flow) -> Option<IpAddr> {
    let exact = |fields: [Field; 2], width| {
        let (bits, mask) = fields.into_iter().find_map(|field| flow.matches.get(field))?;
        (mask.count_ones() == width).then_some(bits)
    };
    let ipv4 = exact([Field::Ipv4Src, Field::Ipv4Dst], 32).map(|bits| IpAddr::V4((bits as u32).into()));
    ipv4.or_else(|| exact([Field::Ipv6Src, Field::Ipv6Dst], 128).map(|bits| IpAddr::V6(bits.into())))
}
