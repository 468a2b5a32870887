//! Many agents start together, and the server is too slow to answer any of their calls in time.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use anyhow::{Result, ensure};
use isospin_oslo::messaging::Request;
use serde::Serialize;
use tokio::{
    sync::{Semaphore, mpsc::UnboundedReceiver},
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    broker::{Call, FaultyBroker},
    cloud::Cloud,
    host::{self, Host},
    objects::{Number, Port, VLAN_NETWORK},
    server::filter_of,
};
use isospin::msgs::{Method, agent::ReportState, l2::UpdateDeviceList, resources::BulkPull};

const WORKERS: usize = 32;
/// For this long, each call takes [`SLOW_CALL`]: half as long again as the default `rpc_response_timeout`.
const OVERLOAD: Duration = Duration::from_secs(600);
const SLOW_CALL: Duration = Duration::from_secs(90);
/// Afterwards a call takes this long for each resource that it names.
const QUICK_ITEM: Duration = Duration::from_millis(20);
const LONGEST_RECOVERY: Duration = Duration::from_secs(1800);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Storm {
    pub seed: u64,
    pub agents: u16,
    /// Of the first agent. The others have one each.
    pub ports: u16,
}

/// What the server saw.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Figures {
    /// The most resources that one call named.
    pub largest_call: usize,
    /// Calls from all agents during the overload, heartbeats aside.
    pub calls_in_overload: u32,
    /// The most of those in one second while the agents retry their first calls, which they all made together.
    pub busiest_second: u32,
    /// Ports that were reported up again after the server's answer had reached their agent.
    pub reports_repeated: u32,
    pub longest_heartbeat_gap_seconds: f64,
    /// From the end of the overload until every port is ACTIVE; `None` if that takes more than half an hour.
    pub recovery_seconds: Option<f64>,
}

struct Server {
    cloud: Cloud,
    started: Instant,
    figures: Figures,
    calls_by_second: BTreeMap<u64, u32>,
    acknowledged: BTreeSet<String>,
    /// By reply queue, which stands for the agent.
    last_heard: BTreeMap<String, Instant>,
}

impl Storm {
    pub(crate) fn run(self) -> Result<Figures> {
        ensure!(self.agents.checked_add(self.ports).is_some(), "agents and ports may be 65,535 together at most");
        super::clock::simulate(self.seed, async || {
            let (broker, queue) = FaultyBroker::new(false);
            // Every agent would read every other's ports, which says nothing about the storm and takes most of the time.
            let mut cloud = Cloud { pushes: false, ..Cloud::new(&broker) };
            let mut hosts =
                (1..=self.agents).map(|number| self.host(number, &mut cloud)).collect::<Result<Vec<_>>>()?;
            let (figures, calls_by_second, acknowledged, last_heard) = Default::default();
            let server = Server { cloud, started: Instant::now(), figures, calls_by_second, acknowledged, last_heard };
            let server = Rc::new(RefCell::new(server));
            spawn_local(serve(queue, server.clone()));
            hosts.iter_mut().try_for_each(|host| host.start_agent(&broker))?;

            sleep(OVERLOAD).await;
            let relieved = Instant::now();
            let converged = || server.borrow().cloud.ports.values().all(|port| port.active);
            while !converged() && relieved.elapsed() < LONGEST_RECOVERY {
                sleep(Duration::from_secs(1)).await;
            }
            let recovery_seconds = converged().then(|| relieved.elapsed().as_secs_f64());
            let mut server = server.borrow_mut();
            for agent in Vec::from_iter(server.last_heard.keys().cloned()) {
                server.hear(agent);
            }
            ensure!(server.last_heard.len() == hosts.len(), "only {} agents were heard", server.last_heard.len());
            let busiest_second =
                server.calls_by_second.range(1..SLOW_CALL.as_secs()).map(|(_, &calls)| calls).max().unwrap_or(0);
            Ok(Figures { recovery_seconds, busiest_second, ..std::mem::take(&mut server.figures) })
        })
    }

    fn host(self, number: Number, cloud: &mut Cloud) -> Result<Host> {
        let host = Host::new(host::settings(number, "[ovs]\nof_inactivity_probe = 0\n")?);
        let ports = if number == 1 { self.agents + 1..=self.agents + self.ports } else { number..=number };
        for port in ports.clone() {
            let (network, groups) = (VLAN_NETWORK, Some([0].into()));
            let wanted = Port { network, host: number, enabled: true, groups, address: 0, active: false, revision: 0 };
            cloud.set_port(port, Some(wanted));
            host.switch.set_device(&host::tap(port), true);
        }
        host.plug(ports);
        Ok(host)
    }
}

impl Server {
    fn hear(&mut self, agent: String) {
        let gap = self.last_heard.insert(agent, Instant::now()).unwrap_or(self.started).elapsed();
        self.figures.longest_heartbeat_gap_seconds = self.figures.longest_heartbeat_gap_seconds.max(gap.as_secs_f64());
    }

    /// Counts a call, and gives how many resources it names and the ports that it reports up.
    fn count(&mut self, request: &Request) -> (usize, Vec<String>) {
        let arguments = request.args.get();
        let size_of = |pull: BulkPull| filter_of(&pull).map_or(self.cloud.ports.len(), |(_, ids)| ids.len());
        let pulled = serde_json::from_str(arguments).ok().map(size_of);
        let up = serde_json::from_str::<UpdateDeviceList>(arguments).map(|list| list.devices_up).unwrap_or_default();
        let up = Vec::from_iter(up.iter().map(|device| device.name().to_owned()));
        let size = pulled.unwrap_or(up.len());
        self.figures.largest_call = self.figures.largest_call.max(size);
        self.figures.reports_repeated += up.iter().filter(|&port| self.acknowledged.contains(port)).count() as u32;
        if self.started.elapsed() < OVERLOAD {
            self.figures.calls_in_overload += 1;
            *self.calls_by_second.entry(self.started.elapsed().as_secs()).or_default() += 1;
        }
        (size, up)
    }
}

/// Heartbeats have a queue and workers of their own, as in Neutron.
async fn serve(mut queue: UnboundedReceiver<Call>, server: Rc<RefCell<Server>>) {
    let workers = Rc::new(Semaphore::new(WORKERS));
    while let Some(Call { body, expires }) = queue.recv().await {
        let Ok(request) = Request::decode(&body) else { continue };
        if request.method == ReportState::NAME {
            server.borrow_mut().cloud.answer(&request);
            if let Some(caller) = request.reply_to {
                server.borrow_mut().hear(caller.queue);
            }
            continue;
        }
        let (size, reported_up) = server.borrow_mut().count(&request);
        let (server, workers) = (server.clone(), workers.clone());
        spawn_local(async move {
            let _worker = workers.acquire().await;
            if Instant::now() >= expires {
                return;
            }
            let overloaded = server.borrow().started.elapsed() < OVERLOAD;
            sleep(if overloaded { SLOW_CALL } else { QUICK_ITEM * size as u32 }).await;
            let mut server = server.borrow_mut();
            server.cloud.answer(&request);
            if Instant::now() + Duration::from_millis(10) < expires {
                server.acknowledged.extend(reported_up);
            }
        });
    }
}
