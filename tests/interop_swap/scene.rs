//! A stock cloud with guests on two nodes, and what can be measured on it.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use isospin_lab::{Echo, Guest, Host, Lab, PATIENCE, Report, Resource, Result, Role, Value, json, wait_within};

pub const BRIDGES: [&str; 3] = ["br-int", "br-tun", "br-phys1"];
const ECHO: u16 = 7;

pub struct Scene {
    sites: Vec<Site>,
    pub lab: Lab,
}

/// A network, with one guest on the node that is swapped and one elsewhere.
struct Site {
    kind: &'static str,
    network: Resource,
    near: Guest,
    far: Guest,
    /// Elsewhere too, and outside the default group.
    stranger: Guest,
    _echoes: [Echo; 2],
}

impl Scene {
    pub fn new(firewall: &str) -> Result<Self> {
        let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).stock(&Role::ALL).rootwrap().firewall(firewall).up()?;
        // Agents that start touch devices. The cache could also hide a missing flow.
        lab.nodes().try_for_each(Host::disable_datapath_cache)?;
        let strangers = lab.api().create("security-groups", json!({"name": "strangers"}))?;
        let mut sites = Vec::new();
        for (kind, cidr) in [("vxlan", "198.19.0.0/24"), ("vlan", "198.19.1.0/24")] {
            let network = lab.api().network_of(kind, cidr)?;
            // The stock agent's first network costs it the start of three more Python processes.
            let serves = || Ok(!lab.node(1).daemons("dnsmasq", network.id()).is_empty());
            lab.node(1).role(Role::Dhcp).wait_until("starts dnsmasq", serves)?;
            let (near, far) = (boot(&lab, 1, &network)?, boot(&lab, 2, &network)?);
            let stranger = lab.api().port_with(&network, json!({"security_groups": [strangers.id()]}))?;
            let stranger = lab.boot_port(2, &stranger)?;
            sites.push(Site { _echoes: [near.serve(ECHO)?, far.serve(ECHO)?], kind, network, near, far, stranger });
        }
        let scene = Self { sites, lab };
        scene.settle()?;
        Ok(scene)
    }

    /// The node that is swapped.
    pub fn node(&self) -> &Host {
        self.lab.node(1)
    }

    /// Waits until no flow has changed for three of the stock agent's polls: it goes over ports again once they are ACTIVE.
    pub fn settle(&self) -> Result<()> {
        let (mut last, mut since) = (Vec::new(), Instant::now());
        wait_within(3 * PATIENCE, "the flows stop changing", || {
            let mut flows = Vec::new();
            for node in self.lab.nodes() {
                flows.extend([node.flows("br-int")?, node.flows("br-tun")?]);
            }
            if flows != last {
                (last, since) = (flows, Instant::now());
            }
            Ok((since.elapsed() > Duration::from_secs(6)).then_some(()))
        })
    }

    /// Does `act` under a ping and a TCP stream in each direction of each network, and prints what they felt.
    pub fn measure(&self, what: &str, act: impl FnOnce() -> Result<()>) -> Result<Vec<Report>> {
        let mut streams = Vec::new();
        for Site { kind, near, far, .. } in &self.sites {
            for (direction, from, to) in [("out", near, far), ("in", far, near)] {
                streams.push((format!("{kind} ping {direction}"), from.stream_ping(to.ip())?));
                streams.push((format!("{kind} TCP {direction}"), from.stream_tcp(to.ip(), ECHO)?));
            }
        }
        streams.iter().try_for_each(|(_, stream)| stream.wait_flowing())?;
        let start = Instant::now();
        act()?;
        println!("{what} took {:.1?}", start.elapsed());
        thread::sleep(Duration::from_secs(1));

        let reports = thread::scope(|scope| {
            let stopping: Vec<_> = streams.into_iter().map(|(name, it)| scope.spawn(|| (name, it.stop()))).collect();
            stopping.into_iter().map(|stopped| stopped.join().unwrap()).collect::<Vec<_>>()
        });
        for (name, Report { sent, lost, longest_gap, .. }) in &reports {
            println!("  {name}: lost {lost} of {sent}, longest gap {longest_gap:.0?}");
        }
        Ok(reports.into_iter().map(|(_, report)| report).collect())
    }

    pub fn while_ports_stay_active(&self, act: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        thread::scope(|scope| {
            let acting = scope.spawn(act);
            while !acting.is_finished() {
                for port in self.lab.api().list("ports?fields=id&fields=status")? {
                    ensure!(port["status"] == "ACTIVE", "port {} became {}", port.id(), port["status"]);
                }
                thread::sleep(Duration::from_millis(200));
            }
            acting.join().unwrap()
        })
    }

    /// Every port's status and revision, which a change of status raises however brief it is.
    pub fn ports(&self) -> Result<Value> {
        self.lab
            .api()
            .get("ports?fields=id&fields=status&fields=revision_number&fields=device_owner&sort_key=id&sort_dir=asc")
    }

    /// What a swap must keep: switch ports with their numbers and tags, and namespaces with their devices.
    pub fn identity(&self) -> Result<BTreeSet<String>> {
        let node = self.node();
        let mut text = node.vsctl("-f csv --columns=_uuid,name,tag list Port")? + "\n";
        text += &node.vsctl("-f csv --columns=_uuid,name,ofport list Interface")?;
        for name in node.netns_names()? {
            text += &format!("\n{name} {}", node.netns(&name).sh("readlink /proc/self/ns/net; ip -4 -brief address")?);
        }
        Ok(text.lines().map(str::to_owned).collect())
    }

    /// Old guests renew, a new one boots, strangers stay out, and each network has one dnsmasq.
    pub fn serves_and_filters(&self) -> Result<()> {
        for Site { network, near, far, stranger, .. } in &self.sites {
            assert_eq!((near.dhcp()?.ip, far.dhcp()?.ip), (near.ip(), far.ip()));
            far.ping(near.ip())?;
            assert!(!stranger.can_ping(near.ip())? && !stranger.can_connect(near.ip(), ECHO)?);
            let newcomer = self.lab.boot(1, network)?;
            newcomer.ping(far.ip())?;
            newcomer.unplug()?;
            self.lab.api().delete(newcomer.port())?;
            self.node().daemon("dnsmasq", network.id())?;
        }
        self.settle()
    }
}

/// A stock agent removes stale flows once, in its second pass over ports. With them go its flows for any member that a
/// remote group has gained since the first, so no other port is made until then.
fn boot(lab: &Lab, node: usize, network: &Resource) -> Result<Guest> {
    let guest = lab.boot(node, network)?;
    lab.node(node).role(Role::Ovs).wait_log("cleanup stale flows")?;
    Ok(guest)
}

/// The cookies of the flows on the agent's bridges. Learned flows keep their teacher's, and expire by themselves.
pub fn cookies(node: &Host) -> Result<BTreeSet<String>> {
    let mut cookies = BTreeSet::new();
    for bridge in BRIDGES {
        let dump = node.ofctl(format!("dump-flows {bridge}"))?;
        let lasting = dump.lines().filter(|flow| !flow.contains(" hard_timeout="));
        cookies.extend(
            lasting.filter_map(|flow| Some(flow.trim().strip_prefix("cookie=")?.split(',').next()?.to_owned())),
        );
    }
    Ok(cookies)
}
