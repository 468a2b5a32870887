//! Filling each of a project's quotas, and asking for one more.

use std::{net::Ipv4Addr, sync::atomic::Ordering};

use anyhow::{Result, ensure};
use fastrand::Rng;
use isospin_lab::{
    Api, Resource, Value, json,
    load::{MOST_FIXED_IPS, MOST_GROUP_ADDRESSES, Project, address_group_fields},
};

use super::HeavyProject;
use crate::report::{Check, Quotas};

/// The `description` of what is made only to fill a quota begins with this.
pub(super) const FILLER: &str = "filler";
/// The quotas that a lab lifts for everyone, each with its default.
const LIFTED: [(&str, i64); 3] = [("network", 100), ("subnet", 100), ("port", 500)];
/// How many quotas a step fills again, once all are full.
const REFILLED: usize = 4;
const MOST_DHCP_OPTIONS: usize = 256;
/// What one request for several fillers may count for, which keeps its body well below the API's limit.
const MOST_IN_A_REQUEST: usize = 5000;

/// How a quota is filled.
struct Filler {
    quota: &'static str,
    /// What is created, as a request's body names it.
    resource: &'static str,
    /// The most that one of those can count for.
    most: usize,
}

impl Filler {
    const fn counting(resource: &'static str) -> Self {
        Self { quota: resource, resource, most: 1 }
    }

    fn label(&self) -> String {
        format!("{FILLER}-{}", self.quota)
    }

    fn per_request(&self) -> usize {
        let has_bulk = ["network", "subnet", "port", "security_group_rule"].contains(&self.resource);
        if has_bulk { (MOST_IN_A_REQUEST / self.most).clamp(1, 1000) } else { 1 }
    }
}

/// What counts against two quotas comes before the filler of the second: a security group brings rules with it.
const FILLERS: [Filler; 15] = [
    Filler::counting("network"),
    Filler::counting("subnet"),
    Filler { quota: "secondary_ip", resource: "port", most: MOST_FIXED_IPS - 1 },
    Filler { quota: "extra_dhcp_opt", resource: "port", most: MOST_DHCP_OPTIONS },
    Filler::counting("port"),
    Filler::counting("security_group"),
    Filler::counting("security_group_rule"),
    Filler { quota: "address_group_address", resource: "address_group", most: MOST_GROUP_ADDRESSES },
    Filler::counting("address_group"),
    Filler::counting("address_scope"),
    Filler::counting("subnetpool"),
    Filler::counting("rbac_policy"),
    Filler::counting("router"),
    Filler::counting("floatingip"),
    Filler::counting("port_forwarding"),
];

pub(super) fn read(project: &Project) -> Result<Quotas> {
    Ok(serde_json::from_value(project.api().get(&format!("quotas/{}/details", project.name()))?["quota"].take())?)
}

/// As the operator, gives the project the default of each quota that the lab has lifted, and shrinks the large ones.
pub(super) fn grant(admin: &Api, project: &Project, shrink: usize) -> Result<()> {
    let mut limits = json!({});
    for (name, quota) in read(project)? {
        let default = LIFTED.iter().find(|(lifted, _)| *lifted == name).map(|&(_, default)| default);
        let limit = default.filter(|_| quota.limit < 0).unwrap_or(quota.limit);
        // Enough for the other steps, however the run is shrunk.
        let least = if ["port", "security_group_rule"].contains(&name.as_str()) { 25 } else { 8 };
        limits[name] = limit.min((limit / shrink as i64).max(least)).into();
    }
    admin.put(&format!("quotas/{}", project.name()), json!({"quota": limits})).map(drop)
}

/// How many more the project may have.
fn room(project: &Project, name: &str) -> Result<i64> {
    Ok(read(project)?.get(name).map_or(0, |quota| quota.limit - quota.used))
}

impl HeavyProject<'_> {
    /// Fills every quota the first time, and a few after that. Says how many it filled and was then held to.
    pub(super) fn fill_quotas(&self, project: &Project, rng: &mut Rng) -> Result<usize> {
        let (mut filled, before) = (0, read(project)?);
        let is_limited = |filler: &&Filler| before.get(filler.quota).is_some_and(|quota| quota.limit >= 0);
        let mut chosen = Vec::from_iter(FILLERS.iter().filter(is_limited));
        let are_full = self.record(|load| !load.quotas.is_empty());
        while are_full && chosen.len() > REFILLED {
            chosen.remove(rng.usize(..chosen.len()));
        }
        for filler in chosen {
            filled += usize::from(self.fill(project, filler)?);
        }
        if let Some(limit) = before.get("router_route").and_then(|quota| u32::try_from(quota.limit).ok()) {
            self.fill_routes(project, limit)?;
        }
        let quotas = read(project)?;
        self.record(|load| {
            load.refused += filled;
            load.quotas = quotas;
        });
        Ok(filled)
    }

    /// That quota is each router's own.
    fn fill_routes(&self, project: &Project, limit: u32) -> Result<()> {
        let route = |number| {
            let destination = Ipv4Addr::from_bits(Ipv4Addr::new(10, 64, 0, 0).to_bits() + number);
            json!({"destination": format!("{destination}/32"), "nexthop": self.forwarded.port.ip()})
        };
        let routes = |count: u32| json!({"router": {"routes": Vec::from_iter((0..count).map(route))}});
        let path = format!("routers/{}", self.router.id());
        project.api().put(&path, routes(limit))?;
        let reply = project.api().request("PUT", &path, routes(limit + 1))?;
        if reply.status == 200 {
            self.cloud.journal.violation(Check::Quotas, "the heavy project has more routes than its quota".to_owned());
        }
        ensure!([200, 409].contains(&reply.status), "a route past the quota got {}: {}", reply.status, reply.message());
        Ok(())
    }

    /// Deletes one, creates as many as there is room for, and says whether one more was then refused.
    fn fill(&self, project: &Project, filler: &Filler) -> Result<bool> {
        let (api, quota) = (project.api(), filler.quota);
        let (collection, present) = self.fillers_present(project, filler)?;
        if let Some(old) = present.first() {
            api.delete(old)?;
        }
        let left = usize::try_from(room(project, quota)?).unwrap_or(0);
        let amounts = (0..left).step_by(filler.most).map(|taken| filler.most.min(left - taken));
        let wanted = Vec::from_iter(amounts.map(|amount| self.filler_fields(project, filler, amount)));
        for request in wanted.chunks(filler.per_request()) {
            match request {
                [one] => api.create(&collection, one.clone()).map(drop)?,
                several => api.create_all(&collection, several.to_vec()).map(drop)?,
            }
        }

        let reply =
            api.request("POST", &collection, json!({filler.resource: self.filler_fields(project, filler, 1)}))?;
        if reply.status == 409 && reply.message().contains(&format!("'{quota}'")) {
            return Ok(true);
        }
        // A deletion that a fault interrupted may have made room since.
        ensure!(room(project, quota)? < 0, "one {quota} past the quota got {}: {}", reply.status, reply.message());
        self.cloud.journal.violation(Check::Quotas, format!("the heavy project has more of {quota} than its quota"));
        Ok(false)
    }

    /// A filler's collection, and those that are in it.
    fn fillers_present(&self, project: &Project, filler: &Filler) -> Result<(String, Vec<Resource>)> {
        let collection = match filler.resource {
            "rbac_policy" => "rbac-policies".to_owned(),
            "port_forwarding" => format!("{}/port_forwardings", self.forwarded.address.path()),
            other => format!("{}s", other.replace('_', "-")),
        };
        let present = match filler.resource {
            // The project has only fillers of these.
            "rbac_policy" | "port_forwarding" | "address_scope" => project.api().list(&collection)?,
            _ => project.made_by(&filler.label(), &collection)?,
        };
        Ok((collection, present))
    }

    /// The fields of a filler that counts for `amount`.
    fn filler_fields(&self, project: &Project, filler: &Filler, amount: usize) -> Value {
        let serial = self.fillers_made.fetch_add(1, Ordering::Relaxed);
        let prefix = Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 0).to_bits() + serial % (1 << 19) * 16);
        let (network, port) = (project.large_network.id(), 1 + serial % 65_535);
        let mut fields = match filler.quota {
            "subnet" => {
                json!({"network_id": network, "ip_version": 4, "cidr": format!("{prefix}/28"), "enable_dhcp": false})
            }
            "port" => project.port_fields(FILLER, 1, false),
            "secondary_ip" => project.port_fields(FILLER, 1 + amount, false),
            "extra_dhcp_opt" => {
                let options =
                    (0..amount).map(|number| json!({"opt_name": format!("option{number}"), "opt_value": "1"}));
                json!({"network_id": network, "security_groups": [], "extra_dhcp_opts": Vec::from_iter(options)})
            }
            "security_group_rule" => json!({
                "security_group_id": project.group.id(), "direction": "ingress", "protocol": "tcp",
                "port_range_min": port, "port_range_max": port,
            }),
            "address_group_address" => address_group_fields(0, amount),
            "subnetpool" => json!({"name": FILLER, "prefixes": [format!("{prefix}/28")]}),
            "floatingip" => json!({"floating_network_id": self.forwarded.address["floating_network_id"]}),
            "port_forwarding" => json!({
                "protocol": "udp", "external_port": port, "internal_port": port,
                "internal_port_id": self.forwarded.port.id(), "internal_ip_address": self.forwarded.port.ip(),
            }),
            // These two have no description.
            "address_scope" => return json!({"name": FILLER, "ip_version": 4}),
            "rbac_policy" => {
                return json!({
                    "object_type": "network", "object_id": network, "action": "access_as_shared",
                    "target_tenant": format!("friend-{serial}"),
                });
            }
            _ => json!({"name": FILLER}),
        };
        fields["description"] = filler.label().into();
        fields
    }
}

/// The floating IP whose forwardings fill their quota, and the port that they lead to.
pub(super) struct Forwarded {
    pub address: Resource,
    port: Resource,
}

impl Forwarded {
    pub(super) fn new(project: &Project, external: &Resource) -> Result<Self> {
        let address = project.api().create("floatingips", json!({"floating_network_id": external.id()}))?;
        Ok(Self { address, port: project.api().port(&project.small_network)? })
    }
}
