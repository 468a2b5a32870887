//! What the heavy project does. A step can be taken again from its start, however far it got.

use anyhow::{Result, ensure};
use fastrand::Rng;
use isospin_lab::{
    Value, json,
    load::{MOST_FIXED_IPS, MOST_GROUP_ADDRESSES, Project, SMALL_MAC_TABLE, WIDEST_FORWARDING, address_group_fields},
};

use super::{HeavyProject, quotas};
use crate::report::{Check, Quotas, StepKind};

const PARALLEL_REQUESTS: usize = 5;
const BULK_PORTS: usize = 50;
const BULK_ADDRESSES: usize = 100;
const WIDE_FORWARDINGS: usize = 10;
const ROUTER_CHANGES: usize = 2;
const MANY_ADDRESSES: &str = "many-addresses";
const BULK: &str = "bulk";

pub(super) struct Sizes {
    shrink: usize,
    parallel_ports: usize,
    bulk_ports: usize,
    pub forwardings: usize,
}

impl Sizes {
    /// No kind of step takes more than a quarter of a quota, so they all fit in together.
    pub(super) fn new(quotas: &Quotas, shrink: usize) -> Self {
        let within = |names: &[&str], wanted: usize| {
            let limits = names.iter().filter_map(|&name| usize::try_from(quotas.get(name)?.limit).ok());
            limits.map(|limit| (limit / 4).max(1)).fold(wanted, usize::min)
        };
        Self {
            shrink,
            parallel_ports: within(&["port"], PARALLEL_REQUESTS),
            bulk_ports: within(&["port"], BULK_PORTS.div_ceil(shrink)),
            forwardings: within(&["port", "floatingip", "port_forwarding"], WIDE_FORWARDINGS.div_ceil(shrink).max(2)),
        }
    }

    fn of(&self, full: usize) -> usize {
        full.div_ceil(self.shrink)
    }
}

impl HeavyProject<'_> {
    /// Says what it did.
    pub(super) fn take(&self, kind: StepKind, project: &Project, rng: &mut Rng) -> Result<String> {
        let sizes = &self.sizes;
        match kind {
            StepKind::ManyAddresses => {
                let (count, addresses) = (sizes.parallel_ports, sizes.of(MOST_FIXED_IPS));
                project.clear(MANY_ADDRESSES, "ports")?;
                project.ports_in_parallel(count, &project.port_fields(MANY_ADDRESSES, addresses, true))?;
                Ok(format!("{count} requests at once, each for a port with {addresses} addresses"))
            }
            StepKind::Bulk => {
                let (count, addresses) = (sizes.bulk_ports, sizes.of(BULK_ADDRESSES));
                project.clear(BULK, "ports")?;
                project.ports_in_bulk(count, &project.port_fields(BULK, addresses, true))?;
                Ok(format!("one request for {count} ports with {addresses} addresses each"))
            }
            StepKind::AddressGroup => {
                let (number, addresses) = (rng.u8(..100), sizes.of(MOST_GROUP_ADDRESSES));
                project.clear_address_groups()?;
                project.admit_address_groups(number..number + 1, addresses)?;
                Ok(format!("a rule of a plugged guest that names {addresses} addresses"))
            }
            StepKind::Forwardings => self.forward(project),
            StepKind::ManyMacs => {
                let count = sizes.of(SMALL_MAC_TABLE as usize * 5 / 4) as u32;
                let first = rng.u32(..u32::MAX - count);
                self.open_guest.send_from_many_macs(first..first + count)?;
                Ok(format!("frames from {count} MAC addresses"))
            }
            StepKind::Quotas => {
                let (limits, quotas) = (self.exceed_limits(project)?, self.fill_quotas(project, rng)?);
                Ok(format!("{quotas} quotas filled, and {} requests past a quota or limit refused", quotas + limits))
            }
        }
    }

    fn forward(&self, project: &Project) -> Result<String> {
        let width = self.sizes.of(WIDEST_FORWARDING);
        project.clear_floating_ips()?;
        self.router.forward(project, width)?;
        // This one stays, so that its place in the quota is kept for the next time.
        let address = self.router.floating_ip(project, Some(&self.floating_port))?;
        for _ in 0..ROUTER_CHANGES {
            project.api().update(&address, json!({"port_id": null}))?;
            project.api().update(&address, json!({"port_id": self.floating_port.id()}))?;
        }
        Ok(format!("{} forwardings of {width} ports each, then changes to their router", self.sizes.forwardings))
    }

    /// Says how many requests were refused. A full quota would refuse them too, but with 409.
    fn exceed_limits(&self, project: &Project) -> Result<usize> {
        let requests: [(&str, Value); 2] = [
            ("ports", json!({"port": project.port_fields(quotas::FILLER, MOST_FIXED_IPS + 1, false)})),
            ("address-groups", json!({"address_group": address_group_fields(0, MOST_GROUP_ADDRESSES + 1)})),
        ];
        let mut refused = 0;
        for (collection, body) in requests {
            let reply = project.api().request("POST", collection, body)?;
            ensure!(reply.status < 500, "POST {collection} got {}: {}", reply.status, reply.message());
            if reply.status == 400 {
                refused += 1;
            } else {
                let detail = format!("one of {collection} with too many addresses got {}, not 400", reply.status);
                self.cloud.journal.violation(Check::Quotas, detail);
            }
        }
        self.record(|load| load.refused += refused);
        Ok(refused)
    }
}
