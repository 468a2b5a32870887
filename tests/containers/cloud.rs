//! A cloud whose first nodes run all four agents in containers, and a guest that uses them.

use std::{fs, time::Duration};

use anyhow::ensure;
use isospin_lab::{
    Builder, Guest, Host, Installer, Lab, OUTSIDE_IP, Pid, Resource, Result, Role, StandIn, json, wait_within,
};

use crate::site::Site;

pub const AGENTS: [Role; 4] = [Role::Ovs, Role::Dhcp, Role::L3, Role::Metadata];
/// Long enough for stock Neutron on a busy machine.
pub const SLOW: Duration = Duration::from_secs(300);
pub const IPV6_GATEWAY: &str = "2001:db8::1";

pub struct Cloud {
    pub guest: Guest,
    pub network: Resource,
    _novas: Vec<StandIn>,
    pub site: Site,
}

impl Cloud {
    /// The guest is on the last node.
    pub fn new(mut builder: Builder, installers: &[Installer]) -> Result<Self> {
        let numbers: Vec<usize> = (1..=installers.len()).collect();
        for role in [Role::Dhcp, Role::L3, Role::Metadata] {
            builder = builder.role(role, &numbers);
        }
        let lab = builder.prepare()?;
        let mut novas = Vec::new();
        for (node, &installer) in lab.nodes().zip(installers) {
            lab.use_containers(node, installer)?;
            novas.push(StandIn::start(node, 8775, |heard| (200, vec![], json!(heard.header("x-instance-id"))))?);
        }
        lab.start()?;

        let site = Site::new(lab)?;
        let network = site.lab.api().create("networks", json!({"port_security_enabled": false}))?;
        let ipv4 = json!({"network_id": network.id(), "ip_version": 4, "cidr": "198.19.0.0/24"});
        let ipv6 = json!({
            "network_id": network.id(), "ip_version": 6, "cidr": "2001:db8::/64", "gateway_ip": IPV6_GATEWAY,
            "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac",
        });
        // Together, because the stock DHCP agent stumbles over a SLAAC subnet that comes later.
        for subnet in site.lab.api().create_all("subnets", vec![ipv4, ipv6])? {
            site.attach(subnet.id())?;
        }
        let guest = boot(&site.lab, &network)?;
        let cloud = Self { guest, network, _novas: novas, site };
        cloud.serves(&cloud.guest)?;
        Ok(cloud)
    }

    /// The guest gets a lease, a route out, router advertisements and its metadata.
    pub fn serves(&self, guest: &Guest) -> Result<()> {
        wait_within(SLOW, "the guest has a lease", || guest.dhcp_once(2).map(Some))?;
        wait_within(SLOW, "the guest gets out", || Ok(guest.can_ping(OUTSIDE_IP)?.then_some(())))?;
        wait_within(SLOW, "the guest hears of its IPv6 router", || {
            Ok(guest.sh("ip -6 route show default")?.contains("proto ra").then_some(()))
        })?;
        guest.ping(IPV6_GATEWAY)?;
        wait_within(SLOW, "the guest gets its metadata", || {
            let answer =
                guest.sh("timeout 10 busybox wget -qO- http://169.254.169.254/latest/meta-data/instance-id")?;
            ensure!(answer.contains("a-server"), "{answer}");
            Ok(Some(()))
        })
    }

    pub fn serves_a_newcomer(&self) -> Result<()> {
        self.serves(&boot(&self.site.lab, &self.network)?)
    }

    /// The node's dnsmasq and radvd.
    pub fn daemons(&self, node: &Host) -> Result<[Pid; 2]> {
        Ok([node.daemon("dnsmasq", self.network.id())?, node.daemon("radvd", self.site.router.id())?])
    }
}

fn boot(lab: &Lab, network: &Resource) -> Result<Guest> {
    let port = lab.api().port_with(network, json!({"device_id": "a-server", "device_owner": "compute:nova"}))?;
    let guest = lab.plug(lab.nodes().count(), &port)?;
    wait_within(SLOW, "the port is active", || lab.api().wait_active(&port).map(Some))?;
    Ok(guest)
}

/// Runs an isospin command in a container of the role's, with the role's files if it takes any.
pub fn isospin(node: &Host, role: Role, capabilities: &[&str], command: &[&str]) -> Result<String> {
    let mut argv = node.isospin_container(role, capabilities)?;
    argv.extend(command.iter().map(|&word| word.to_owned()));
    if matches!(command[0], "agent" | "doctor" | "release") {
        argv.extend(node.config_args(&[role]));
    }
    // An agent that should have refused must not run for ever.
    node.run(&[vec!["timeout".to_owned(), "120".to_owned()], argv].concat())
}

/// Waits until each of the node's agents is healthy and has nothing left to repair.
pub fn wait_healthy(node: &Host) -> Result<()> {
    AGENTS.into_iter().try_for_each(|role| {
        let ask = || isospin(node, role, &[], &["health", "--socket", &node.control_socket(role)]);
        node.role(role).wait_until("is healthy", || ask().map(|said| said.ends_with("in sync")))
    })?;
    node.role(Role::Ovs).wait_until("verify finds no difference", || node.isospin(&["verify"]).map(|_| true))
}

/// The first word of a line of `/proc/PID/status`, such as `Uid`.
pub fn status(pid: Pid, field: &str) -> Result<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(line.and_then(|line| line.split_whitespace().next()).unwrap_or_default().to_owned())
}
