//! Scenarios that begin at the API: new networks and their DHCP, and creating and listing ports.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use isospin_lab::{Host, Resource, json};

use crate::{
    Plan, Scenario, System,
    cloud::{Cloud, Neutron},
    packets::DhcpClient,
    report::{Sheet, Unit, count, key},
    timing::{CLIENTS, in_parallel, seconds, trials},
    veth::Veth,
};

const NETWORKS: usize = 50;
const CREATED: usize = 400;
const LISTED: usize = 1000;
const KILLS: usize = 3;
/// How often stock Neutron looks whether dnsmasq lives.
const STOCK_CHECK: Duration = Duration::from_secs(60);

/// A guest alone on a network.
pub(super) struct Tenant {
    network: Resource,
    client: DhcpClient,
    /// The seconds from the first request of its batch to its lease.
    pub leased: f64,
}

/// Has 8 clients create a network, a subnet and a port for each of `count` guests, and plug it in.
pub(super) fn arrive(cloud: &Neutron, node: &Host, count: usize) -> Result<Vec<Tenant>> {
    let lab = cloud.lab();
    let with_client = |veth| Ok((DhcpClient::on(lab, &veth)?, veth));
    let guests = Veth::make(lab, node, count)?.into_iter().map(with_client).collect::<Result<Vec<_>>>()?;
    cloud.settle()?;
    let (api, start) = (lab.api(), Instant::now());
    let leased: Vec<(Resource, f64)> = thread::scope(|scope| {
        let asking = in_parallel(CLIENTS, &Vec::from_iter(&guests), |&(client, veth)| {
            let network = api.create("networks", json!({}))?;
            api.subnet(&network, "10.2.0.0/24", json!({}))?;
            let port = api.create("ports", Neutron::bound_port(&network, node.name(), veth.mac))?;
            Veth::plug(node, [(veth, &port)])?;
            Ok(scope.spawn(move || Ok((network, client.lease(start)?))))
        });
        asking?.into_iter().map(|guest| guest.join().expect("a DHCP client does not panic")).collect::<Result<_>>()
    })?;
    let tenant = |((client, _), (network, leased))| Tenant { network, client, leased };
    Ok(guests.into_iter().zip(leased).map(tenant).collect())
}

pub(super) struct Scene<'a> {
    plan: &'a Plan,
    system: System,
    cloud: &'a Neutron,
    tenants: Vec<Tenant>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(plan: &'a Plan, system: System, cloud: &'a Neutron) -> Self {
        Self { plan, system, cloud, tenants: Vec::new() }
    }

    pub(super) fn measure(&mut self, scenario: Scenario, sheet: &Sheet) -> Result<()> {
        match scenario {
            Scenario::Networks => self.networks(sheet),
            Scenario::Dnsmasq => self.dnsmasq(sheet),
            Scenario::CreatePort => self.create_port(sheet),
            _ => self.list_ports(sheet),
        }
    }

    fn networks(&mut self, sheet: &Sheet) -> Result<()> {
        let count = self.plan.size(NETWORKS);
        self.tenants = arrive(self.cloud, self.cloud.lab().node(2), count)?;
        let last = self.tenants.iter().map(|tenant| tenant.leased).reduce(f64::max);
        sheet.record(key::NETWORKS, format!("{count} new networks to last lease"), Unit::Seconds, last)
    }

    /// Each kill is of another network's dnsmasq. Stock Neutron's are spread evenly over the period of its check.
    fn dnsmasq(&mut self, sheet: &Sheet) -> Result<()> {
        let lab = self.cloud.lab();
        if self.tenants.len() < KILLS {
            self.tenants = arrive(self.cloud, lab.node(2), KILLS)?;
        }
        self.cloud.settle()?;
        let gap = if self.system == System::Stock { STOCK_CHECK / KILLS as u32 } else { Duration::from_millis(500) };
        let victims = Vec::from_iter((0..).zip(&self.tenants[..KILLS]));
        let samples = in_parallel(KILLS, &victims, |(turn, tenant)| {
            let dnsmasq = lab.node(1).daemon("dnsmasq", tenant.network.id())?;
            sleep(gap * *turn);
            let start = Instant::now();
            dnsmasq.kill()?;
            tenant.client.lease(start)
        });
        sheet.record(key::DNSMASQ, "dnsmasq killed to next lease", Unit::Seconds, samples?)
    }

    /// The ports are unbound and on a subnet with DHCP, so the DHCP agent has work to do for each.
    fn create_port(&self, sheet: &Sheet) -> Result<()> {
        let (api, network, ports) = (self.cloud.lab().api(), self.cloud.network(), self.plan.size(CREATED));
        self.cloud.settle()?;
        let took = seconds(|| in_parallel(CLIENTS, &vec![(); ports], |()| api.port(network).map(drop)))?;
        let label = format!("create port, {CLIENTS} clients");
        sheet.record(key::CREATE_PORT, label, Unit::PerSecond, [ports as f64 / took])
    }

    /// Every port of the cloud, once it has that many. The clock stops at the last byte.
    fn list_ports(&self, sheet: &Sheet) -> Result<()> {
        let api = self.cloud.lab().api();
        self.cloud.settle()?;
        let present = api.list("ports?fields=id")?.len();
        let wanted = self.plan.size(LISTED).max(present);
        // Without DHCP they are quicker to make, and no different to list.
        let network = api.create("networks", json!({}))?;
        api.subnet(&network, "10.3.0.0/16", json!({"enable_dhcp": false}))?;
        self.cloud.create_all(&vec![json!({"network_id": network.id()}); wanted - present])?;
        self.cloud.settle()?;
        let listed = api.list("ports")?.len();
        ensure!(listed == wanted, "the list has {listed} ports, not {wanted}");
        let samples = trials(7, |_| seconds(|| api.download("ports")))?;
        sheet.record(key::LIST_PORTS, format!("list {} ports", count(listed)), Unit::Seconds, samples)
    }
}
