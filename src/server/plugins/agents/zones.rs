//! The availability zones that agents make up.

use std::collections::BTreeMap;

use crate::{
    api::{Reply, Request, Result},
    msgs::agent::{DHCP_AGENT, L3_AGENT},
    server::{
        framework::{
            Context,
            rest::{self, Attribute, Attributes, Kind, object},
        },
        records::Agent,
    },
};

pub(super) fn list(cx: &Context, request: &Request) -> Result<Reply> {
    const ATTRIBUTES: Attributes = &[&[
        Attribute::new("name", Kind::Text(255)).sort(),
        Attribute::new("resource", Kind::Text(255)).sort(),
        Attribute::new("state", Kind::Text(255)).sort(),
    ]];
    let mut zones = BTreeMap::new();
    for (resource, agent_type) in [("network", DHCP_AGENT), ("router", L3_AGENT)] {
        for agent in Agent::of_type(cx, agent_type)? {
            if let Some(zone) = agent.availability_zone {
                *zones.entry((resource, zone)).or_default() |= agent.admin_state_up;
            }
        }
    }
    let views = zones.into_iter().map(|((resource, name), enabled): (_, bool)| {
        object! {"name": name, "resource": resource, "state": if enabled { "available" } else { "unavailable" }}
    });
    let views = rest::visible_views(cx, "get_availability_zone", views.collect())?;
    request.listing(cx, "availability_zones", ATTRIBUTES, views)
}
