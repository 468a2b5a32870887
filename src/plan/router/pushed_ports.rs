//! What pushes say of guests' migrations, held against the floating IPs of distributed routers.
//!
//! A stock server tells the source of a migration nothing else, and neither host of an abort.

use std::collections::BTreeMap;

use isospin_model::PortId;

use crate::msgs::{
    objects::Port,
    router_info::{FloatingIp, RouterInfo},
};

/// The latest word on each port.
#[derive(Default)]
pub(crate) struct PushedPorts(BTreeMap<PortId, Hosts>);

/// Of a port's active binding. An empty name stands for none.
struct Hosts {
    bound_to: String,
    migrating_to: String,
}

impl PushedPorts {
    pub(crate) fn of(ports: &[Port]) -> Self {
        let entry = |port: &Port| {
            let active = port.bindings.iter().find(|binding| binding.active)?;
            let migrating_to = active.migrating_to.clone().unwrap_or_default();
            Some((port.id, Hosts { bound_to: active.host.clone(), migrating_to }))
        };
        Self(ports.iter().filter_map(entry).collect())
    }

    pub(crate) fn extend(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }

    /// Whether the router has to be pulled again.
    pub(crate) fn contradict(&self, router: &RouterInfo, this_host: &str) -> bool {
        let is_behind = |floating: &FloatingIp| {
            let pulled = floating.dest_host.as_deref().unwrap_or_default();
            self.hosts_of(floating).is_some_and(|pushed| pushed.migrating_to != pulled)
                || self.departure(floating, this_host).is_some()
        };
        router.distributed && router.floating_ips.iter().any(is_behind)
    }

    /// A pull can take seconds, in which this host would announce a floating IP that has left, and draw it back.
    /// Says whether there was any.
    pub(crate) fn mark_departures(&self, router: &mut RouterInfo, this_host: &str) -> bool {
        let mut is_changed = false;
        for floating in &mut router.floating_ips {
            if let Some(target) = self.departure(floating, this_host) {
                floating.dest_host = Some(target.to_owned());
                is_changed = true;
            }
        }
        is_changed
    }

    /// The host that a floating IP is leaving this one for, unless the router says so already.
    fn departure(&self, floating: &FloatingIp, this_host: &str) -> Option<&str> {
        let Hosts { bound_to, migrating_to } = self.hosts_of(floating)?;
        let target = if migrating_to.is_empty() { bound_to } else { migrating_to };
        let is_settled_here =
            floating.host.as_deref() == Some(this_host) && floating.dest_host.as_deref().is_none_or(str::is_empty);
        (is_settled_here && !target.is_empty() && target != this_host).then_some(target)
    }

    fn hosts_of(&self, floating: &FloatingIp) -> Option<&Hosts> {
        self.0.get(&floating.port_id.filter(|_| !floating.dvr_snat_bound)?)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_push_has_the_router_pulled_and_only_ever_marks_a_departure() {
        // The floating IP's host and destination, the port's, whether a pull follows, and the destination meanwhile.
        for (pulled, pushed, is_pulled_again, destination) in [
            (["here", ""], ["here", ""], false, ""),
            (["here", ""], ["", ""], false, ""),
            (["here", ""], ["here", "there"], true, "there"),
            (["here", ""], ["there", ""], true, "there"),
            (["here", "there"], ["here", "there"], false, "there"),
            (["here", "there"], ["here", ""], true, "there"),
            (["there", ""], ["there", "here"], true, ""),
            (["there", "here"], ["there", ""], true, "here"),
        ] {
            let id = Uuid::nil();
            let floating = json!({
                "id": id, "port_id": id, "floating_ip_address": "192.0.2.1", "host": pulled[0], "dest_host": pulled[1],
            });
            let router = json!({"id": id, "distributed": true, "_floatingips": [floating]});
            let mut router = RouterInfo::deserialize(router).unwrap();
            let [bound_to, migrating_to] = pushed.map(str::to_owned);
            let ports = PushedPorts([(PortId(id), Hosts { bound_to, migrating_to })].into());

            assert_eq!(ports.contradict(&router, "here"), is_pulled_again, "{pulled:?} {pushed:?}");
            ports.mark_departures(&mut router, "here");
            assert_eq!(router.floating_ips[0].dest_host.as_deref(), Some(destination), "{pulled:?} {pushed:?}");
        }
    }
}
