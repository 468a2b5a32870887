//! Boot, metadata, live migration under traffic, attach, resize and cold migration. One lab runs all the cases of one
//! server side by side, since it takes minutes to start.

use std::thread;

use anyhow::{Context, ensure};
use isospin_lab::{Builder, Host, Lab, Resource, Result, Role, Traffic, Value, eventually, json};

use crate::{
    cloud, external_network,
    instance::{Instance, poll},
};

const ECHO: u16 = 7;
/// The other two nodes have the driver `openvswitch`.
const HYBRID_NODES: [&str; 2] = ["node1", "node4"];

struct Case {
    name: &'static str,
    distributed: bool,
    /// Where the instance boots.
    source: usize,
    then: fn(&Site) -> Result<()>,
}

const CASES: [Case; 5] = [
    Case {
        name: "openvswitch",
        distributed: false,
        source: 2,
        then: |site| site.live_migrate(3, 1).and_then(|()| site.attach()),
    },
    Case { name: "distributed", distributed: true, source: 3, then: |site| site.live_migrate(2, 1) },
    Case {
        name: "iptables_hybrid",
        distributed: false,
        source: 1,
        then: |site| site.live_migrate(4, 2).and_then(|()| site.attach()),
    },
    Case {
        name: "resize",
        distributed: false,
        source: 2,
        then: |site| site.restart_elsewhere(json!({"resize": {"flavorRef": "small"}})),
    },
    Case {
        name: "cold migration",
        distributed: false,
        source: 3,
        then: |site| site.restart_elsewhere(json!({"migrate": {"host": "node2"}})),
    },
];

#[test]
fn machines_boot_and_migrate_under_our_server() -> Result<()> {
    run_cases(cloud(4, &[1]))
}

/// A stock server asks for no tap on the lab's datapath, so Nova leaves it to QEMU, as it always does before 33.
#[test]
fn machines_boot_and_migrate_under_a_stock_server() -> Result<()> {
    run_cases(cloud(4, &[1]).stock(&[Role::Server]))
}

fn run_cases(cloud: Builder) -> Result<()> {
    let hybrid = |cloud: Builder, node: &str| cloud.set_on(node, "securitygroup", "firewall_driver", "iptables_hybrid");
    let lab = HYBRID_NODES.into_iter().fold(cloud, hybrid).up()?;
    let public = external_network(&lab)?;
    let demo = lab.network_api("demo")?;
    let group = demo.list("security-groups")?.pop().context("the project has no default group")?;
    for mut rule in
        [json!({"protocol": "icmp"}), json!({"protocol": "tcp", "port_range_min": ECHO, "port_range_max": ECHO})]
    {
        rule["security_group_id"] = group.id().into();
        rule["direction"] = "ingress".into();
        demo.create("security-group-rules", rule)?;
    }

    let passes = |case: &Case| {
        let outcome = Site::boot(&lab, &public, case).and_then(|site| (case.then)(&site).and(site.instance.delete()));
        match &outcome {
            Ok(()) => println!("{}: passed", case.name),
            Err(error) => println!("{}: failed: {error:#}\n{}", case.name, forwarding(&lab)),
        }
        outcome.is_ok()
    };
    let passed = thread::scope(|scope| {
        let passes = &passes;
        let running = CASES.map(|case| scope.spawn(move || passes(&case)));
        running.map(|case| case.join().unwrap_or(false))
    });
    ensure!(!passed.contains(&false), "a case failed");
    Ok(())
}

/// What each node has of l2population's entries. A guest that nobody reaches often lacks one, and no log shows that.
fn forwarding(lab: &Lab) -> String {
    let of_node = |node: &Host| {
        let flows = node.flows("br-tun").map(|flows| flows.join("\n"));
        let ports = node.vsctl("--format=csv --columns=name,ofport find Interface type=vxlan");
        let [flows, ports] = [flows, ports].map(|text| text.unwrap_or_else(|error| format!("{error:#}")));
        format!("---- {}/br-tun\n{ports}\n{flows}\n", node.name())
    };
    lab.nodes().map(of_node).collect()
}

/// An instance with a floating IP, behind a router that has a second network.
struct Site<'a> {
    lab: &'a Lab,
    case: &'a Case,
    instance: Instance,
    network: Resource,
    other_network: Resource,
    port: Resource,
    floating_ip: String,
}

impl<'a> Site<'a> {
    fn boot(lab: &'a Lab, public: &Resource, case: &'a Case) -> Result<Self> {
        let demo = lab.network_api("demo")?;
        let (network, other_network) = (demo.network("198.19.0.0/24")?, demo.network("198.19.1.0/24")?);
        let router = json!({"project_id": network["project_id"], "distributed": case.distributed, "external_gateway_info": {"network_id": public.id()}});
        let router = lab.api().create("routers", router)?;
        for network in [&network, &other_network] {
            demo.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": network["subnets"][0]}))?;
        }
        let instance = Instance::boot(lab, &network, lab.node(case.source).name())?;
        println!("{}: booted, with its lease and its metadata", case.name);
        let port = instance.port_on(lab, &network)?;
        let floating = demo.create("floatingips", json!({"floating_network_id": public.id(), "port_id": port.id()}))?;
        let floating_ip = floating.text("floating_ip_address").to_owned();
        Ok(Self { lab, case, instance, network, other_network, port, floating_ip })
    }

    /// No TCP connection may break. How many pings are lost depends on the guest's pause, so that is only printed.
    fn live_migrate(&self, target: usize, third: usize) -> Result<()> {
        let (lab, demo, address) = (self.lab, self.lab.network_api("demo")?, self.port.ip().to_string());
        let peer = |node, network: &Resource| lab.boot_port(node, &demo.port(network)?);
        let (local, remote) = (peer(self.case.source, &self.network)?, peer(third, &self.network)?);
        let (routed, outside) = (peer(third, &self.other_network)?, lab.outside());
        let ends = [
            ("the source host", &*local, &address),
            ("a third host", &*remote, &address),
            ("another network", &*routed, &address),
            ("outside", &outside, &self.floating_ip),
        ];
        let mut streams: Vec<(&str, Traffic, Traffic)> = Vec::new();
        for (end, from, to) in ends {
            streams.push((end, from.stream_tcp(to.as_str(), ECHO)?, from.stream_ping(to.as_str())?));
        }

        let (name, target) = (self.case.name, lab.node(target));
        self.instance.live_migrate(target.name())?;
        let job = target.run(&["virsh", "-c", "qemu:///system", "domjobinfo", "--completed", &self.instance.id])?;
        let pause =
            job.lines().find_map(|line| line.strip_prefix("Total downtime:")).unwrap_or("unknown length").trim();
        println!("{name}: the guest paused for {pause}");
        let mut broken = Vec::new();
        for (end, stream, ping) in streams {
            ping.wait_flowing().with_context(|| format!("the guest's console: {:?}", self.instance.console()))?;
            // TCP delivers in order, so a new answer shows that nothing before it was lost.
            broken.extend(stream.wait_flowing().err().map(|error| format!("from {end}: {error:#}")));
            let (ping, tcp) = (ping.stop(), stream.stop().longest_gap);
            println!(
                "{name}: {end} lost {} pings at 10 ms, with a gap of {:.1?}; TCP had one of {tcp:.1?}",
                ping.lost, ping.longest_gap
            );
        }
        ensure!(broken.is_empty(), "{broken:?}");
        self.is_bound_only_on(target.name())
    }

    fn is_bound_only_on(&self, host: &str) -> Result<()> {
        let nova = self.lab.network_api("nova")?;
        eventually(&format!("the port to be bound on {host} alone"), || {
            let bindings = nova.get(&format!("{}/bindings", self.port.path()))?["bindings"].take();
            ensure!(bindings[0]["host"] == host && bindings[1].is_null(), "it has {bindings}");
            Ok(true)
        })?;
        self.lab.api().wait_active(&self.port)
    }

    fn attach(&self) -> Result<()> {
        let (lab, demo) = (self.lab, self.lab.network_api("demo")?);
        let network = demo.network("198.19.2.0/24")?;
        let peer = lab.boot_port(1, &demo.port(&network)?)?;
        self.instance.attach(&network)?;
        let port = self.instance.port_on(lab, &network)?;
        peer.ping(port.ip())?;
        self.instance.detach(&port)?;
        poll("the port to go", || Ok((demo.request("GET", &port.path(), Value::Null)?.status == 404).then_some(())))?;
        Ok(())
    }

    fn restart_elsewhere(&self, action: Value) -> Result<()> {
        let host = self.instance.restart_elsewhere(action)?;
        self.is_bound_only_on(&host)?;
        self.lab.outside().ping(self.floating_ip.as_str())
    }
}
