//! Boot, metadata, live migration under traffic, attach, resize and cold migration. One lab serves all the cases of
//! one server, since it takes minutes to start.

use anyhow::{Context, ensure};
use isospin_lab::{Lab, Resource, Result, Role, Traffic, Value, eventually, json};

use crate::{
    cloud, external_network,
    instance::{Instance, poll},
};

const ECHO: u16 = 7;
/// `node1` is the network node. The guest boots on `node2` and migrates to `node3`.
const SOURCE: usize = 2;
const TARGET: usize = 3;

#[test]
fn machines_boot_and_migrate_under_our_server() -> Result<()> {
    let lab = cloud(3, &[1]).up()?;
    run_cases(&lab, || {
        // So Nova leaves the tap to QEMU, as it always does before 33.
        lab.ctl().set("ovs_driver", "ovs_create_tap", "false")?;
        lab.server().restart()?;
        lab.wait_api()
    })
}

/// A stock server never asks for a tap on the lab's datapath.
#[test]
fn machines_boot_and_migrate_under_a_stock_server() -> Result<()> {
    run_cases(&cloud(3, &[1]).stock(&[Role::Server]).up()?, || Ok(()))
}

/// Goes on after a case that fails.
fn run_cases(lab: &Lab, after_the_first: impl FnOnce() -> Result<()>) -> Result<()> {
    let public = external_network(lab)?;
    let demo = lab.network_api("demo")?;
    let group = demo.list("security-groups")?.pop().context("the project has no default group")?;
    for mut rule in
        [json!({"protocol": "icmp"}), json!({"protocol": "tcp", "port_range_min": ECHO, "port_range_max": ECHO})]
    {
        (rule["security_group_id"], rule["direction"]) = (group.id().into(), "ingress".into());
        demo.create("security-group-rules", rule)?;
    }

    let mut failed = Vec::new();
    let mut case = |name: &'static str, distributed: bool, then: fn(&Site) -> Result<()>| {
        println!("{name}");
        let outcome = Site::boot(lab, &public, distributed).and_then(|site| {
            let outcome = site.live_migrate().and_then(|()| then(&site));
            outcome.and(site.instance.delete())
        });
        if let Err(error) = outcome {
            println!("  failed: {error:#}");
            failed.push(name);
        }
    };
    case("openvswitch, centralized router", false, |site| site.attach().and_then(|()| site.resize_and_migrate_cold()));
    after_the_first()?;
    case("openvswitch, distributed router", true, |_| Ok(()));
    plug_hybrid(lab)?;
    case("iptables_hybrid, centralized router", false, |site| site.attach());
    ensure!(failed.is_empty(), "these failed: {failed:?}");
    Ok(())
}

fn plug_hybrid(lab: &Lab) -> Result<()> {
    lab.nodes().try_for_each(|node| {
        node.set("securitygroup", "firewall_driver", "iptables_hybrid")?;
        node.role(Role::Ovs).restart()?;
        eventually("the agent to ask for hybrid plugging", || {
            Ok(lab.api().agent(node, Role::Ovs)?["configurations"]["ovs_hybrid_plug"] == true)
        })
    })
}

/// An instance with a floating IP, behind a router that has a second network.
struct Site<'a> {
    lab: &'a Lab,
    instance: Instance,
    network: Resource,
    other_network: Resource,
    port: Resource,
    floating_ip: String,
}

impl<'a> Site<'a> {
    fn boot(lab: &'a Lab, public: &Resource, distributed: bool) -> Result<Self> {
        let demo = lab.network_api("demo")?;
        let (network, other_network) = (demo.network("198.19.0.0/24")?, demo.network("198.19.1.0/24")?);
        let router = json!({"project_id": network["project_id"], "distributed": distributed, "external_gateway_info": {"network_id": public.id()}});
        let router = lab.api().create("routers", router)?;
        for network in [&network, &other_network] {
            demo.put(&format!("{}/add_router_interface", router.path()), json!({"subnet_id": network["subnets"][0]}))?;
        }
        let instance = Instance::boot(lab, &network, lab.node(SOURCE).name())?;
        println!("  booted, with its lease and its metadata");
        let port = instance.port_on(lab, &network)?;
        let floating = demo.create("floatingips", json!({"floating_network_id": public.id(), "port_id": port.id()}))?;
        let floating_ip = floating.text("floating_ip_address").to_owned();
        Ok(Self { lab, instance, network, other_network, port, floating_ip })
    }

    /// No TCP connection may break. How many pings are lost depends on the guest's pause, so that is only printed.
    fn live_migrate(&self) -> Result<()> {
        let (lab, demo, address) = (self.lab, self.lab.network_api("demo")?, self.port.ip().to_string());
        let peer = |node, network: &Resource| lab.boot_port(node, &demo.port(network)?);
        let (local, remote) = (peer(SOURCE, &self.network)?, peer(1, &self.network)?);
        let (routed, outside) = (peer(1, &self.other_network)?, lab.outside());
        let ends = [
            ("the source host", &*local, &address),
            ("a third host", &*remote, &address),
            ("another network", &*routed, &address),
            ("outside", &outside, &self.floating_ip),
        ];
        let mut streams: Vec<(&str, Traffic, Traffic)> = Vec::new();
        for (name, from, to) in ends {
            streams.push((name, from.stream_ping(to.as_str())?, from.stream_tcp(to.as_str(), ECHO)?));
        }

        let target = lab.node(TARGET);
        self.instance.live_migrate(target.name())?;
        let job = target.run(&["virsh", "-c", "qemu:///system", "domjobinfo", "--completed", &self.instance.id])?;
        let pause = job.lines().find_map(|line| line.strip_prefix("Total downtime:"));
        println!("  migrated live, with a pause of {}", pause.unwrap_or("unknown length").trim());
        let mut broken = Vec::new();
        for (name, ping, tcp) in streams {
            let flowing = ping.wait_flowing().and_then(|()| tcp.wait_flowing());
            let (ping, tcp) = (ping.stop(), tcp.stop());
            println!("  from {name}: {} of {} pings lost, longest gap {:.1?}", ping.lost, ping.sent, ping.longest_gap);
            broken.extend(flowing.and_then(|()| tcp.lossless()).err().map(|error| format!("from {name}: {error:#}")));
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
        println!("  attached and detached an interface");
        Ok(())
    }

    fn resize_and_migrate_cold(&self) -> Result<()> {
        for (done, action) in
            [("resized", json!({"resize": {"flavorRef": "small"}})), ("migrated cold", json!({"migrate": null}))]
        {
            let host = self.instance.restart_elsewhere(action)?;
            self.is_bound_only_on(&host)?;
            self.lab.outside().ping(self.floating_ip.as_str())?;
            println!("  {done}, to {host}");
        }
        Ok(())
    }
}
