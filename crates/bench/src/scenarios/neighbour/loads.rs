//! The loads that a member makes. Each lasts until the hosts have done what it asked for.

use std::{
    slice,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use isospin_lab::{
    Guest, Resource, json,
    load::{MOST_FIXED_IPS, MOST_GROUP_ADDRESSES, Project, Router, SMALL_MAC_TABLE, WIDEST_FORWARDING},
};

use super::{
    BETWEEN_CHANGES, LASTING, Scene,
    sampler::{Measure, Samples},
    wait_status,
};
use crate::{
    report::{Sheet, count},
    timing::{in_parallel, until},
    veth::{Veth, Vif},
};

const CLIENTS: usize = 5;
const BULK_PORTS: usize = 50;
const ADDRESS_GROUPS: u8 = 5;
const WIDE_FORWARDINGS: usize = 10;
const GROUP_SIZES: [usize; 2] = [10_000, 50_000];
const MEMBERS_A_REQUEST: usize = 500;
const RESTARTS: usize = 3;
const AFTER_A_RESTART: Duration = Duration::from_millis(1500);
const BETWEEN_COUNTS: Duration = Duration::from_millis(300);
const LOAD: &str = "load";

impl Scene<'_> {
    fn boot(&self, port: &Resource) -> Result<Guest> {
        let guest = self.lab.plug(2, port)?;
        wait_status(self.lab.api(), Instant::now(), port, "ACTIVE")?;
        Ok(guest)
    }

    fn destroy(&self, guest: &Guest) -> Result<()> {
        guest.unplug()?;
        self.lab.api().delete(guest.port())
    }

    /// Returns once the project's earlier pushes have reached the node, by waiting for two more to take effect.
    fn outwait_pushes(&self, project: &Project, guest: &Guest) -> Result<()> {
        for (enabled, status) in [(false, "DOWN"), (true, "ACTIVE")] {
            project.api().update(guest.port(), json!({"admin_state_up": enabled}))?;
            wait_status(project.api(), Instant::now(), guest.port(), status)?;
        }
        Ok(())
    }

    /// From the tables' own counters, since going through the flows would keep the switch busy.
    fn flow_count(&self) -> Result<usize> {
        let (mut total, mut last) = (0, 0);
        for line in self.node().ofctl("dump-tables br-int")?.lines().map(str::trim) {
            if let Some(rest) = line.strip_prefix("active=") {
                last = rest.split(',').next().unwrap_or_default().parse().context("a table's count of flows")?;
                total += last;
            } else if line.ends_with("ditto") {
                total += last;
            }
        }
        Ok(total)
    }

    /// Waits until the count of flows is `wanted`, and changes by no more than the neighbour's port accounts for.
    fn outwait_flows(&self, what: &str, wanted: impl Fn(usize) -> bool) -> Result<()> {
        let mut last = self.flow_count()?;
        until(Instant::now(), what, || {
            sleep(BETWEEN_COUNTS);
            let (before, now) = (last, self.flow_count()?);
            last = now;
            Ok(wanted(now) && now.abs_diff(before) < 200)
        })
        .map(drop)
    }

    pub(super) fn many_addresses(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let addresses = self.plan.size(MOST_FIXED_IPS);
        let fields = project.port_fields(LOAD, addresses, false);
        let create_and_delete = |_| {
            let ports = project.ports_in_parallel(CLIENTS, &fields)?;
            in_parallel(CLIENTS, &ports, |port| project.api().delete(port)).map(drop)
        };
        let samples =
            self.repeat(|samples| self.beside(None, samples, || self.keep_doing(LASTING, create_and_delete)))?;
        let title = format!("{CLIENTS} requests for ports of {} addresses", count(addresses));
        self.record(sheet, "many-addresses", &title, &samples)
    }

    pub(super) fn many_macs(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let guest = self.boot(&project.open_port()?)?;
        let (each_round, mut sent) = (self.plan.size(SMALL_MAC_TABLE as usize * 2).max(500) as u32, 0);
        let samples = self.repeat(|samples| {
            sent += each_round;
            self.beside(None, samples, || guest.send_from_many_macs(sent - each_round..sent))
        })?;
        let counters = self.node().ofctl(format!("dump-ports br-int {}", guest.interface()))?;
        let received = counters.split_once("rx pkts=").and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        ensure!(received >= Some(sent * 3 / 4), "of {sent} frames the switch got too few: {counters}");
        self.destroy(&guest)?;
        self.record(sheet, "many-macs", &format!("a guest with {} MAC addresses", count(sent as usize)), &samples)
    }

    pub(super) fn forwardings(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let (router, width) =
            (Router::new(project, &self.external, WIDE_FORWARDINGS)?, self.plan.size(WIDEST_FORWARDING));
        let port = project.api().port(&project.small_network)?;
        let change = |_| {
            let address = router.floating_ip(project, Some(&port))?;
            wait_status(project.api(), Instant::now(), &address, "ACTIVE")?;
            project.api().delete(&address)
        };
        change(0)?;
        let samples = self.repeat(|samples| {
            self.beside(Some(Measure::FloatingIp), samples, || {
                router.forward(project, width)?;
                self.keep_doing(LASTING, change)
            })?;
            let rules = self.lab.node(1).netns(&format!("qrouter-{}", router.id())).sh("nft list ruleset")?;
            let missing = router.targets().iter().find(|target| !rules.contains(&target.ip().to_string()));
            ensure!(missing.is_none(), "the router lacks one of the forwardings");
            project.clear_floating_ips()
        })?;
        let title = format!("{WIDE_FORWARDINGS} forwardings of {} ports", count(width));
        self.record(sheet, "forwardings", &title, &samples)
    }

    pub(super) fn bulk_push(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let guest = self.boot(&project.filtered_port(&project.small_network)?)?;
        let addresses = self.plan.size(MOST_FIXED_IPS);
        let fields = project.port_fields(LOAD, addresses, false);
        let samples = self.repeat(|samples| {
            self.beside(None, samples, || {
                project.ports_in_bulk(BULK_PORTS, &fields)?;
                self.outwait_pushes(project, &guest)
            })?;
            project.clear(LOAD, "ports")?;
            self.outwait_pushes(project, &guest)
        })?;
        self.destroy(&guest)?;
        let title = format!("a bulk request for {} addresses", count(BULK_PORTS * addresses));
        self.record(sheet, "bulk-push", &title, &samples)
    }

    pub(super) fn address_groups(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let guest = self.boot(&project.filtered_port(&project.small_network)?)?;
        let addresses = self.plan.size(MOST_GROUP_ADDRESSES);
        let (all, before) = (usize::from(ADDRESS_GROUPS) * addresses, self.flow_count()?);
        let samples = self.repeat(|samples| {
            self.beside(None, samples, || {
                project.admit_address_groups(0..ADDRESS_GROUPS, addresses)?;
                self.outwait_flows("the address groups' flows", |flows| flows >= all)?;
                project.clear_address_groups()?;
                self.outwait_flows("the address groups' flows to go", |flows| flows < before + all / 10)
            })
        })?;
        self.destroy(&guest)?;
        let title = format!("{ADDRESS_GROUPS} address groups of {}", count(addresses));
        self.record(sheet, "address-groups", &title, &samples)
    }

    pub(super) fn large_group(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let (fields, mut present) = (project.port_fields(LOAD, 1, true), 0);
        for size in GROUP_SIZES.map(|size| self.plan.size(size)) {
            let requests = (present..size).step_by(MEMBERS_A_REQUEST).map(|first| MEMBERS_A_REQUEST.min(size - first));
            in_parallel(2, &Vec::from_iter(requests), |&ports| project.ports_in_bulk(ports, &fields).map(drop))?;
            present = size;
            let guest = self.boot(&project.filtered_port(&project.large_network)?)?;
            // Adjacent addresses may share a flow.
            self.outwait_flows("the members' flows", |flows| flows >= size * 3 / 4)?;
            let mut samples = Samples::default();
            for _ in 0..self.plan.size(RESTARTS) {
                self.tidy()?;
                self.restart_agent(project, &mut samples)?;
            }
            self.destroy(&guest)?;
            let title = format!("an agent's restart with a group of {}", count(size));
            self.record(sheet, &format!("large-group-{size}"), &title, &samples)?;
        }
        Ok(())
    }

    /// The restart is over when a new member of the group is ACTIVE and no actor of the agent waits. Members then
    /// come and go for a while.
    fn restart_agent(&self, project: &Project, samples: &mut Samples) -> Result<()> {
        let (api, node) = (self.lab.api(), self.node());
        let port = api.bind(&project.filtered_port(&project.large_network)?, node)?;
        let mut veth = Veth::make(&self.lab, node, 1)?.remove(0);
        veth.mac = port.mac();
        let (member, mut plugged) = (Vif { veth, port }, None);
        let seconds = self.sampler.plug_while_agent_restarts(|| {
            plugged = Some(Vif::plug(node, slice::from_ref(&member))?);
            Ok(())
        })?;
        samples.add(Measure::Restart, seconds);
        self.beside(None, samples, || {
            wait_status(api, Instant::now(), &member.port, "ACTIVE")?;
            node.wait_running("/ovs")?;
            self.keep_doing(AFTER_A_RESTART, |_| {
                sleep(BETWEEN_CHANGES);
                project.api().delete(&project.api().create("ports", project.port_fields(LOAD, 1, true))?)
            })
        })?;
        plugged.map_or(Ok(()), |plugged| plugged.unplug(node))?;
        api.delete(&member.port)
    }
}
