//! The loads in which the broker, Nova, a server or an agent has a part.

use std::{
    collections::BTreeSet,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use isospin_lab::{
    Resource, Role, json,
    load::{Project, Router},
};
use uuid::Uuid;

use super::{
    BETWEEN_CHANGES, LASTING, Scene,
    sampler::{Measure, Samples},
};
use crate::{
    fleet::{Fleet, UnreadQueue},
    report::{Sheet, Unit, count},
    timing::{in_parallel, until},
};

const INSTANCES: usize = 20;
const QUEUE: &str = "bench_unread";
const QUEUE_LENGTH: u32 = 5;
const KILLS: usize = 5;
const BUSY_FLOATING_IPS: usize = 20;
const BUSY_CLIENTS: usize = 4;
const BEFORE_THE_KILL: Duration = Duration::from_millis(500);
const AFTER_THE_KILL: Duration = Duration::from_millis(1500);
const UNSCHEDULED_NETWORKS: usize = 300;

impl Scene<'_> {
    /// Each rename is a push to the agents, and for an instance's port an event for Nova.
    fn keep_renaming(&self, project: &Project, ports: &[Resource]) -> Result<()> {
        self.keep_doing(LASTING, |turn| {
            sleep(BETWEEN_CHANGES);
            project.api().update(&ports[turn % ports.len()], json!({"name": Uuid::new_v4().to_string()})).map(drop)
        })
    }

    pub(super) fn failing_nova(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let instances = BTreeSet::from_iter((0..INSTANCES).map(|_| Uuid::new_v4().to_string()));
        let network = project.small_network.id();
        let fields = |id| json!({"network_id": network, "device_owner": "compute:nova", "device_id": id});
        let ports = project.api().create_all("ports", instances.iter().map(fields).collect())?;
        self.nova.fail_for(instances);
        let samples =
            self.repeat(|samples| self.beside(Some(Measure::Event), samples, || self.keep_renaming(project, &ports)))?;
        ensure!(self.nova.fail_for(BTreeSet::new()) > 0, "Nova was never told of the failing instances");
        self.record(sheet, "failing-nova", &format!("Nova failing for {INSTANCES} instances"), &samples)
    }

    pub(super) fn full_queue(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let policy = json!({"max-length": QUEUE_LENGTH, "overflow": "reject-publish"}).to_string();
        self.lab.rabbitmqctl(&["set_policy", "--apply-to", "queues", QUEUE, &format!("^{QUEUE}$"), &policy])?;
        let fleet = Fleet::connect(&self.lab)?;
        let (queue, port) = (UnreadQueue::declare(&fleet, QUEUE)?, project.api().port(&project.small_network)?);
        until(Instant::now(), "the queue to fill", || {
            project.api().update(&port, json!({"name": Uuid::new_v4().to_string()}))?;
            Ok(queue.depth()? >= QUEUE_LENGTH)
        })?;
        let ports = [port];
        let samples = self.repeat(|samples| self.beside(None, samples, || self.keep_renaming(project, &ports)))?;
        ensure!(queue.depth()? == QUEUE_LENGTH, "the broker did not keep the queue to its length");
        queue.delete()?;
        self.record(sheet, "full-queue", "a queue that rejects pushes", &samples)
    }

    /// The project keeps its router busy, so that the server dies with calls of the L3 agent in hand.
    pub(super) fn server_killed(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let router = Router::new(project, &self.external, BUSY_FLOATING_IPS)?;
        let with_address = |port| Ok((port, router.floating_ip(project, Some(port))?));
        let addresses = router.targets().iter().map(with_address).collect::<Result<Vec<_>>>()?;
        let host = self.lab.server_host(2);
        let (server, mut samples) = (host.role(Role::Server), Samples::default());
        for _ in 0..self.plan.size(KILLS) {
            server.start()?;
            host.wait_running("/server")?;
            self.tidy()?;
            let start = Instant::now();
            // The client with no floating IP is the one that kills.
            let clients = Vec::from_iter(addresses[..BUSY_CLIENTS].iter().map(Some).chain([None]));
            let act = |client: &Option<&(&Resource, Resource)>| {
                let Some((port, address)) = client else {
                    sleep(BEFORE_THE_KILL);
                    ensure!(server.is_running(), "the second server had ended by itself");
                    server.kill()?;
                    sleep(AFTER_THE_KILL);
                    return Ok(());
                };
                while server.is_running() && start.elapsed() < BEFORE_THE_KILL + AFTER_THE_KILL {
                    project.api().update(address, json!({"port_id": null}))?;
                    project.api().update(address, json!({"port_id": port.id()}))?;
                }
                Ok(())
            };
            self.beside(Some(Measure::FloatingIp), &mut samples, || in_parallel(clients.len(), &clients, act))?;
        }
        project.clear_floating_ips()?;
        let stall = samples.all().flat_map(|(_, samples)| samples).copied().fold(0.0, f64::max);
        sheet.record(
            "server-killed-stall",
            "one of two servers killed, a neighbour's longest wait",
            Unit::Seconds,
            [stall],
        )?;
        self.record(sheet, "server-killed", "one of two servers killed", &samples)
    }

    /// The networks are made while the only DHCP agent is disabled. It arrives by being enabled.
    pub(super) fn agent_arrival(&self, project: &Project, sheet: &Sheet) -> Result<()> {
        let (admin, api, wanted) = (self.lab.api(), project.api(), self.plan.size(UNSCHEDULED_NETWORKS).max(10));
        let agent = admin.update(&admin.agent(self.lab.node(1), Role::Dhcp)?, json!({"admin_state_up": false}))?;
        let networks = api.create_all("networks", vec![json!({}); wanted])?;
        let subnet = |network: &Resource| json!({"network_id": network.id(), "ip_version": 4, "cidr": "10.2.0.0/24"});
        api.create_all("subnets", networks.iter().map(subnet).collect())?;
        self.tidy()?;
        let served = format!("ports?project_id={}&device_owner=network:dhcp&status=ACTIVE&fields=id", project.name());
        let scheduled = admin.get(&format!("{}/dhcp-agents", networks[0].path()))?;
        ensure!(scheduled["agents"] == json!([]), "a network was scheduled before the agent arrived");

        let mut samples = Samples::default();
        self.beside(None, &mut samples, || {
            admin.update(&agent, json!({"admin_state_up": true}))?;
            until(Instant::now(), "every network's DHCP port to be ACTIVE", || {
                sleep(Duration::from_millis(500));
                Ok(admin.list(&served)?.len() >= wanted)
            })
        })?;
        let title = format!("a DHCP agent's arrival to {} networks", count(wanted));
        self.record(sheet, "agent-arrival", &title, &samples)
    }
}
