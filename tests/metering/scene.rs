//! A router with two guests, and traffic of which every packet is known.

use std::{
    cell::RefCell,
    net::{Ipv4Addr, UdpSocket},
    time::Duration,
};

use anyhow::ensure;
use isospin_lab::{Builder, Guest, Host, Lab, OUTSIDE_IP, Resource, Result, Role, Value, eventually, json, wait_for};

use crate::{collector::Collector, site::Site};

pub const LABELS: &str = "metering/metering-labels";
pub const RULES: &str = "metering/metering-label-rules";
/// An address of the outside that only [`Scene::exchange`] talks to.
pub const PEER: Ipv4Addr = Ipv4Addr::new(198, 18, 2, 2);
/// The sizes of its IP packets, to and from the outside.
pub const OUT: u64 = 100;
pub const IN: u64 = 300;
const HEADERS: usize = 28;

/// Each node has an L3 and a metering agent, which reads and reports every second.
pub fn cloud(nodes: usize) -> Builder {
    let all = Vec::from_iter(1..=nodes);
    let builder = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).role(Role::Dhcp, &[]);
    let builder = builder.role(Role::L3, &all).role(Role::Metering, &all);
    builder.set("DEFAULT", "measure_interval", "1").set("DEFAULT", "report_interval", "1")
}

pub struct Scene {
    pub collector: RefCell<Collector>,
    /// It has a floating IP.
    pub public: Guest,
    pub private: Guest,
    pub site: Site,
}

impl Scene {
    /// The guests are on `node`.
    pub fn new(lab: Lab, node: usize) -> Result<Self> {
        let site = Site::new(lab)?;
        let (api, outside) = (site.lab.api(), site.lab.outside());
        outside.sh(format!("ip address add {PEER}/24 dev $(ip -o address show to {OUTSIDE_IP} | cut -d' ' -f2)"))?;
        let network = api.create("networks", json!({"port_security_enabled": false}))?;
        site.attach(api.subnet(&network, "198.19.0.0/24", json!({"enable_dhcp": false}))?.id())?;
        let boot = || {
            let guest = site.lab.plug(node, &api.port(&network)?)?;
            guest.sh(format!("ip address add {}/24 dev eth0; ip route add default via 198.19.0.1", guest.ip()))?;
            guest.ping(OUTSIDE_IP).map(|()| guest)
        };
        let (public, private) = (boot()?, boot()?);
        let (floating, address) = site.floating_ip(Some(&public))?;
        api.wait_status(&floating, "ACTIVE")?;
        outside.ping(address)?;
        Ok(Self { collector: RefCell::new(Collector::new(&site.lab)?), public, private, site })
    }

    pub fn lab(&self) -> &Lab {
        &self.site.lab
    }

    /// A label that counts both ways of an exchange.
    pub fn label(&self, fields: Value) -> Result<Resource> {
        let label = self.lab().api().create(LABELS, fields)?;
        self.rule(&label, "egress", json!({"destination_ip_prefix": format!("{PEER}/32")}))?;
        self.rule(&label, "ingress", json!({"source_ip_prefix": format!("{PEER}/32")}))?;
        Ok(label)
    }

    pub fn rule(&self, label: &Resource, direction: &str, mut fields: Value) -> Result<Resource> {
        (fields["metering_label_id"], fields["direction"]) = (label.id().into(), direction.into());
        self.lab().api().create(RULES, fields)
    }

    pub fn verify(&self, node: &Host) -> Result<String> {
        node.isospin(&["verify", "--socket", &node.control_socket(Role::Metering)])
    }

    /// Waits until each of isospin's metering agents has the rules that the server wants now.
    pub fn settle(&self) -> Result<()> {
        let mut nodes = self.lab().nodes().filter(|node| node.role(Role::Metering).is_running());
        nodes.try_for_each(|node| eventually("verify finds no difference", || self.verify(node).map(|_| true)))
    }

    /// Sends so many datagrams to the peer, each of which is answered.
    pub fn exchange(&self, guest: &Guest, times: u64) -> Result<()> {
        let inside = guest.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
        let peer = self.lab().outside().enter(|| Ok(UdpSocket::bind((PEER, 0))?))?;
        for socket in [&inside, &peer] {
            socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        }
        for _ in 0..times {
            inside.send_to(&[0; OUT as usize - HEADERS], peer.local_addr()?)?;
            peer.send_to(&[0; IN as usize - HEADERS], peer.recv_from(&mut [0])?.1)?;
            inside.recv(&mut [0])?;
        }
        Ok(())
    }

    /// Waits until the label's reports add up to so many packets to and from the outside, and returns them.
    pub fn wait_reported(&self, label: &Resource, out: u64, back: u64) -> Result<Vec<Value>> {
        wait_for(&format!("{out} and {back} packets are reported"), || {
            let reports = self.collector.borrow_mut().reports(label.id())?;
            let sum = |field| reports.iter().filter_map(|report| report[field].as_u64()).sum::<u64>();
            let sums = (sum("pkts"), sum("bytes"));
            ensure!(sums == (out + back, out * OUT + back * IN), "the packets and bytes are {sums:?}");
            Ok(Some(reports))
        })
    }

    /// Counts by a project's label and by a shared one, while a rule comes and goes. Returns the first.
    pub fn labels_count_what_their_rules_say(&self) -> Result<Resource> {
        let own = self.label(json!({"name": "own\"; flush ruleset"}))?;
        let shared = self.label(json!({"project_id": "staff", "shared": true}))?;
        let foreign = self.label(json!({"project_id": "staff"}))?;
        let both = |times| {
            self.settle()?;
            self.exchange(&self.public, times)?;
            self.exchange(&self.private, 2 * times)
        };
        both(10)?;
        self.wait_reported(&own, 30, 30)?;
        let silenced = json!({"excluded": true, "remote_ip_prefix": format!("{}/32", self.private.ip())});
        let exclusion = self.rule(&own, "egress", silenced)?;
        both(1)?;
        self.wait_reported(&own, 31, 33)?;
        self.lab().api().delete(&exclusion)?;
        both(1)?;
        self.wait_reported(&own, 34, 36)?;

        let project = &self.site.router["project_id"];
        for report in self.wait_reported(&shared, 36, 36)? {
            assert_eq!([&report["project_id"], &report["tenant_id"]], [project; 2], "the router's project pays");
        }
        assert_eq!(self.collector.borrow_mut().reports(foreign.id())?, [] as [Value; 0]);
        [shared, foreign].iter().try_for_each(|label| self.lab().api().delete(label))?;
        self.settle().map(|()| own)
    }
}
