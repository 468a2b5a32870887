//! The server's answers to the OVS agent's calls.

use std::collections::BTreeSet;

use isospin_oslo::messaging::{Reply, Request};
use serde_json::{
    Map, Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    cloud::{Cloud, is_announced},
    objects::{self, Number, Port},
};
use isospin::msgs::{
    Failure, Method,
    agent::ReportState,
    dhcp::GetPorts,
    l2::{DeviceListOutcome, TunnelEndpoint, TunnelSync, Tunnels, UpdateDeviceList},
    objects::id_of,
    resources::{BulkPull, GetPortIds, Primitive, ResourceType},
};

impl Cloud {
    pub(super) fn answer(&mut self, request: &Request) {
        let outcome = match request.method.as_str() {
            ReportState::NAME => call(request, |report| self.take_report(&report)),
            GetPortIds::NAME => call(request, |GetPortIds { filters }| {
                let pull = BulkPull {
                    resource_type: ResourceType::Port.to_string(),
                    version: None,
                    filter_kwargs: Some(filters),
                };
                self.pull(&pull).iter().flatten().filter_map(|port| id_of(port).ok()).collect()
            }),
            BulkPull::NAME => call(request, |pull: BulkPull| self.pull(&pull).unwrap_or_default()),
            GetPorts::NAME => call(request, |GetPorts { filters }| self.ports_at(&filters)),
            TunnelSync::NAME => call(request, |_: TunnelSync| self.tunnels()),
            UpdateDeviceList::NAME => call(request, |list| self.take_statuses(&list)),
            other => Err(Failure::no_such_method(other)),
        };
        if let Some(caller) = &request.reply_to {
            let reply = Reply { msg_id: caller.msg_id.clone(), outcome: outcome.map(Some), ending: true };
            self.broker.reply(&caller.queue, reply.encode());
        }
    }

    fn pull(&self, pull: &BulkPull) -> Option<Vec<Primitive>> {
        let (field, asked) = filter_of(pull)?;
        let ports = |wanted: &dyn Fn(&Port) -> bool| {
            self.ports
                .iter()
                .filter(|(_, port)| wanted(port))
                .map(|(&number, port)| objects::port(number, port))
                .collect()
        };
        Some(match (pull.resource_type.parse().ok()?, field) {
            (ResourceType::Port, "id") => {
                asked.iter().filter_map(|&number| Some(objects::port(number, self.ports.get(&number)?))).collect()
            }
            (ResourceType::Port, "network_id") => ports(&|port| asked.contains(&port.network)),
            (ResourceType::Port, _) => ports(&|port| port.groups.iter().any(|groups| !groups.is_disjoint(&asked))),
            (ResourceType::Network, _) => asked.into_iter().map(objects::network).collect(),
            (ResourceType::SecurityGroup, _) => asked.into_iter().map(objects::group).collect(),
            (ResourceType::SecurityGroupRule, _) => {
                let rules = self.rules.iter().filter(|(_, rule)| asked.contains(&rule.group));
                rules.map(|(&number, rule)| objects::rule(number, rule)).collect()
            }
            _ => Vec::new(),
        })
    }

    /// Filters by fixed IPs alone, so the agent gets ports that are not members too.
    fn ports_at(&self, filters: &Map<String, Value>) -> Vec<Value> {
        let addresses = filters.get("fixed_ips").and_then(|fixed| fixed["ip_address"].as_array());
        let mut found = Vec::new();
        for (&number, port) in &self.ports {
            let address = json!(objects::ip(number, port.address));
            if addresses.is_some_and(|addresses| addresses.contains(&address)) {
                found.push(
                    json!({"id": objects::id(ResourceType::Port, number), "fixed_ips": [{"ip_address": address}]}),
                );
            }
        }
        found
    }

    fn tunnels(&self) -> Tunnels {
        let endpoints = self.endpoints.iter().map(|(&host, &address)| TunnelEndpoint {
            ip_address: address.into(),
            host: Some(objects::host_name(host)),
            udp_port: None,
        });
        Tunnels { tunnels: endpoints.collect() }
    }

    /// A host's word on a port that is bound elsewhere is ignored.
    fn take_statuses(&mut self, list: &UpdateDeviceList) -> DeviceListOutcome {
        for (devices, active) in [(&list.devices_up, true), (&list.devices_down, false)] {
            for number in devices.iter().filter_map(|device| objects::number_of(device.name())) {
                if self.ports.get(&number).map(|port| objects::host_name(port.host)) != list.host {
                    continue;
                }
                self.edit_port(number, |port| port.active = active);
                let refreshed = self.ports.get(&number).filter(|port| list.refresh_tunnels && is_announced(port));
                if let Some(port) = refreshed {
                    self.send_peers(port);
                }
            }
        }
        DeviceListOutcome { devices_up: list.devices_up.clone(), ..DeviceListOutcome::default() }
    }
}

/// The field that a pull filters by, and the resources that it names.
pub(super) fn filter_of(pull: &BulkPull) -> Option<(&str, BTreeSet<Number>)> {
    let (field, ids) = pull.filter_kwargs.as_ref()?.iter().next()?;
    Some((field, ids.as_array()?.iter().filter_map(|id| objects::number_of(id.as_str()?)).collect()))
}

fn call<M: Method>(request: &Request, answer: impl FnOnce(M) -> M::Reply) -> Result<Box<RawValue>, Failure> {
    let method = serde_json::from_str(request.args.get()).map_err(Failure::bad_arguments)?;
    to_raw_value(&answer(method)).map_err(Failure::internal)
}
