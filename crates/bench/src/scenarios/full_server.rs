//! One server at the usual size and at ten times that, under simulated OVS agents.
//!
//! The cloud is made of like cells: ten hosts and ten networks, with ten ports of each network on each host, and a
//! security group for each network.

use std::time::Instant;

use anyhow::Result;
use isospin_lab::{Resource, json};

use crate::{
    Plan,
    cloud::{Cloud, Neutron, wait_status},
    fleet::{Fleet, Holding},
    report::{Sheet, Unit, count},
    timing::{CLIENTS, in_parallel, seconds, trials},
    usage::Usage,
    veth::new_mac,
};

const CELLS: [usize; 2] = [5, 50];
const WIDTH: usize = 10;
const TRIALS: usize = 15;

/// A network and its group.
type Tenant = (Resource, Resource);

pub(super) fn measure(plan: &Plan, cloud: &Neutron, sheet: &Sheet) -> Result<()> {
    let fleet = Fleet::connect(cloud.lab())?;
    let mut present = 0;
    for cells in CELLS.map(|cells| plan.size(cells)) {
        if cells == present {
            continue;
        }
        let sheet = sheet.at(format!("{} ports, {} agents", count(cells * WIDTH.pow(3)), cells * WIDTH));
        let start = Instant::now();
        let mut last = None;
        for cell in present..cells {
            last = Some(add_cell(cloud, &fleet, cell)?);
        }
        let rate = ((cells - present) * WIDTH.pow(3)) as f64 / start.elapsed().as_secs_f64();
        sheet.record("fill", "ports created in bulk and reported up", Unit::PerSecond, [rate])?;
        cloud.settle()?;
        let (tenant, holding) = last.expect("there is a new cell");
        at_this_size(cloud, &fleet, &tenant, &holding, &sheet)?;
        present = cells;
    }
    Ok(())
}

/// Gives one of the cell's tenants, and what one of its hosts holds.
fn add_cell(cloud: &Neutron, fleet: &Fleet, cell: usize) -> Result<(Tenant, Holding)> {
    let api = cloud.lab().api();
    let hosts = Vec::from_iter(cell * WIDTH..(cell + 1) * WIDTH);
    in_parallel(CLIENTS, &hosts, |&host| fleet.start_agent(host))?;
    let mut tenants = in_parallel(CLIENTS, &[(); WIDTH], |()| {
        let (network, group) = (api.create("networks", json!({}))?, api.create("security-groups", json!({}))?);
        api.subnet(&network, "10.5.0.0/24", json!({"enable_dhcp": false}))?;
        let rule = json!({"security_group_id": group.id(), "direction": "ingress", "remote_group_id": group.id()});
        api.create("security-group-rules", rule)?;
        Ok((network, group))
    })?;
    let of_tenant = |tenant| hosts.iter().cycle().take(WIDTH * WIDTH).map(move |&host| port(tenant, host));
    let ports = cloud.create_all(&Vec::from_iter(tenants.iter().flat_map(of_tenant)))?;
    let ids = |resources: &mut dyn Iterator<Item = &Resource>| resources.map(|it| it.id().to_owned()).collect();
    let holding = |&host: &usize| Holding {
        host,
        ports: ids(&mut ports.iter().filter(|port| port["binding:host_id"] == Fleet::host_name(host))),
        networks: ids(&mut tenants.iter().map(|tenant| &tenant.0)),
        groups: ids(&mut tenants.iter().map(|tenant| &tenant.1)),
    };
    let mut holdings = Vec::from_iter(hosts.iter().map(holding));
    in_parallel(CLIENTS / 4, &holdings, |holding| fleet.report_up(holding.host, &holding.ports))?;
    Ok((tenants.remove(0), holdings.remove(0)))
}

fn port((network, group): &Tenant, host: usize) -> serde_json::Value {
    let mut port = Neutron::bound_port(network, &Fleet::host_name(host), new_mac());
    port["security_groups"] = json!([group.id()]);
    port
}

fn at_this_size(cloud: &Neutron, fleet: &Fleet, tenant: &Tenant, holding: &Holding, sheet: &Sheet) -> Result<()> {
    let (lab, api) = (cloud.lab(), cloud.lab().api());
    let (server, broker) = (Usage::of([lab.server(), lab.database()])?, Usage::of([lab.broker()])?);
    let cpu_of = |usage: &Usage, work: &dyn Fn() -> Result<()>| {
        let before = usage.cpu();
        work().map(|()| usage.cpu() - before)
    };

    let audience = fleet.listen()?;
    let outcomes = trials(TRIALS, |_| {
        let (cpu, start) = ((server.cpu(), broker.cpu()), Instant::now());
        let port = api.create("ports", port(tenant, holding.host))?;
        let id = [port.id().to_owned()];
        fleet.pull("Port", "id", &id)?;
        fleet.report_up(holding.host, &id)?;
        let seconds = wait_status(api, start, &[&port], true)?;
        audience.wait_until_all_know(&port)?;
        Ok([seconds, start.elapsed().as_secs_f64(), server.cpu() - cpu.0, broker.cpu() - cpu.1])
    })?;
    drop(audience);
    let measures = [
        ("server-port", "one more port, POST to ACTIVE"),
        ("server-port-heard", "one more port, POST until every agent has heard"),
        ("server-port-cpu", "one more port, CPU of server and database"),
        ("server-port-broker-cpu", "one more port, broker's CPU"),
    ];
    for (column, (key, label)) in measures.into_iter().enumerate() {
        sheet.record(key, label, Unit::Seconds, outcomes.iter().map(|outcome| outcome[column]))?;
    }

    cloud.settle()?;
    let pulls = trials(5, |_| cpu_of(&server, &|| fleet.pull_everything(holding)))?;
    sheet.record("pull-cpu", "one agent's full pull, CPU of server and database", Unit::Seconds, pulls)?;
    let reports = trials(TRIALS, |_| cpu_of(&server, &|| fleet.report_state(holding.host)))?;
    sheet.record("report-cpu", "one state report, CPU of server and database", Unit::Seconds, reports)?;
    let arrivals = trials(5, |_| cpu_of(&server, &|| fleet.start_agent(holding.host)))?;
    sheet.record("arrival-cpu", "one agent's start, CPU of server and database", Unit::Seconds, arrivals)?;
    let pages = trials(5, |_| seconds(|| api.download("ports?limit=100")))?;
    sheet.record("page", "the first page of 100 ports", Unit::Seconds, pages)?;
    sheet.record("server-memory", "server memory (anonymous)", Unit::Mib, [Usage::of([lab.server()])?.anonymous()?])?;
    let bystander = Usage::of([cloud.agent(lab.node(2))])?.anonymous()?;
    sheet.record("bystander-memory", "a real OVS agent with none of the ports (anonymous)", Unit::Mib, [bystander])
}
