//! One node at the usual size and at ten times that, first in DHCP networks and then in ports.

use std::{slice, time::Instant};

use anyhow::Result;
use isospin_lab::Role;

use super::tenants::arrive;
use crate::{
    Plan,
    cloud::{Cloud, Neutron},
    report::{Sheet, Unit, count},
    timing::{CLIENTS, in_parallel, trials, until},
    usage::Usage,
    veth::Vif,
};

const NETWORKS: [usize; 2] = [50, 500];
const PORTS: [usize; 2] = [200, 2000];
const TRIALS: usize = 5;

pub(super) fn measure(plan: &Plan, cloud: &Neutron, sheet: &Sheet) -> Result<()> {
    let mut present = 0;
    for size in NETWORKS.map(|size| plan.size(size)) {
        add_networks(cloud, size - present)?;
        one_more_network(cloud, size, sheet)?;
        present = size;
    }
    present = 0;
    for size in PORTS.map(|size| plan.size(size)) {
        ports(cloud, size - present, size, sheet)?;
        present = size;
    }
    Ok(())
}

fn add_networks(cloud: &Neutron, more: usize) -> Result<()> {
    let api = cloud.lab().api();
    in_parallel(CLIENTS, &vec![(); more], |()| api.network("10.4.0.0/24"))?;
    let networks = api.list("networks?fields=id")?.len();
    let served = || Ok(api.list("ports?device_owner=network:dhcp&status=ACTIVE&fields=id")?.len() == networks);
    until(Instant::now(), "every network to have DHCP", served).map(drop)
}

/// The guests are on the other node, so that only the DHCP port is added to this one.
fn one_more_network(cloud: &Neutron, size: usize, sheet: &Sheet) -> Result<()> {
    let lab = cloud.lab();
    let agent = Usage::of([lab.node(1).role(Role::Dhcp)])?;
    cloud.settle()?;
    let outcomes = trials(TRIALS, |_| {
        let cpu = agent.cpu();
        let leased = arrive(cloud, lab.node(2), 1)?[0].leased;
        cloud.settle()?;
        Ok((leased, agent.cpu() - cpu))
    })?;
    let (times, cpu): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
    let sheet = sheet.at(format!("{} networks", count(size)));
    sheet.record("network", "one more network, to its first lease", Unit::Seconds, times)?;
    sheet.record("network-cpu", "one more network, DHCP agent's CPU", Unit::Seconds, cpu)?;
    sheet.record("dhcp-memory", "DHCP agent memory (anonymous)", Unit::Mib, [agent.anonymous()?])
}

fn ports(cloud: &Neutron, more: usize, size: usize, sheet: &Sheet) -> Result<()> {
    let (node, other) = (cloud.lab().node(1), cloud.lab().node(2));
    let [agent, switch] = [cloud.agent(node), node.vswitchd()].map(|process| Usage::of([process]));
    let (agent, switch) = (agent?, switch?);
    let vifs = cloud.vifs(node, more + TRIALS)?;
    let (crowd, latecomers) = vifs.split_at(more);
    Vif::plug(node, crowd)?;
    cloud.wait_vifs(Instant::now(), crowd, true)?;
    cloud.settle()?;
    let outcomes = trials(TRIALS, |trial| {
        let (vif, cpu, start) = (slice::from_ref(&latecomers[trial]), (agent.cpu(), switch.cpu()), Instant::now());
        Vif::plug(node, vif)?;
        let seconds = cloud.wait_vifs(start, vif, true)?;
        let switch_cpu = switch.cpu() - cpu.1;
        cloud.settle()?;
        Ok([seconds, agent.cpu() - cpu.0, switch_cpu])
    })?;
    let sheet = sheet.at(format!("{} ports", count(size)));
    let measures = [
        ("port", "one more port, plug to ACTIVE"),
        ("port-cpu", "one more port, OVS agent's CPU"),
        ("port-switch-cpu", "one more port, ovs-vswitchd's CPU meanwhile"),
    ];
    for (column, (key, label)) in measures.into_iter().enumerate() {
        sheet.record(key, label, Unit::Seconds, outcomes.iter().map(|outcome| outcome[column]))?;
    }
    sheet.record("node-memory", "OVS agent memory (anonymous)", Unit::Mib, [agent.anonymous()?])?;
    let bystander = Usage::of([cloud.agent(other)])?.anonymous()?;
    sheet.record("other-node-memory", "the other node's OVS agent (anonymous)", Unit::Mib, [bystander])
}
