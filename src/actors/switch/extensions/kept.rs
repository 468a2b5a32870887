//! The addresses that an earlier agent wrote for a group, by which its members are found if the server cannot list it.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::Result;
use isospin_ovs::{Action, Field, Flow, OpenFlow};

use crate::{
    actors::switch::bridge::address_flows,
    plan::{
        firewall::{
            remote::Conjunction,
            table::{EGRESS_RULES, INGRESS_RULES},
        },
        flows::addresses::Page,
    },
};

/// Without a `conjunction` the flows are another agent's, and any address in a conjunction may be a member's.
pub(super) async fn addresses(openflow: &OpenFlow, conjunction: Option<Conjunction>) -> Result<BTreeSet<IpAddr>> {
    let mut addresses = BTreeSet::new();
    if let Some(conjunction) = conjunction {
        for page in Page::each() {
            let flows = address_flows(openflow, page).await?;
            let own = flows.iter().filter(|flow| Conjunction::of(flow).any(|set| set == conjunction));
            addresses.extend(own.filter_map(address));
        }
    } else {
        let is_clause = |flow: &&Flow| flow.actions.iter().any(|action| matches!(action, Action::Conjunction { .. }));
        for table in [INGRESS_RULES, EGRESS_RULES] {
            addresses.extend(openflow.flows(Some(table)).await?.iter().filter(is_clause).filter_map(address));
        }
    }
    Ok(addresses)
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
