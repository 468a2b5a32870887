//! OVN, driven through its northbound database, with no Neutron and no broker in the path.

use std::{
    cell::Cell,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use isospin_lab::{Host, Lab, Mac, Process, Resource, Value, json};
use uuid::Uuid;

use super::Cloud;
use crate::{ovsdb, timing::LIMIT, veth::new_mac};

const SCHEMAS: &str = "/usr/share/ovn";
/// The rules of Neutron's default security group.
const SETUP: &str = "ls-add near -- ls-add far -- pg-add members \
    -- acl-add members to-lport 1001 'outport==@members && ip' drop \
    -- acl-add members from-lport 1002 'inport==@members && ip' allow-related \
    -- acl-add members to-lport 1002 'outport==@members && ip4.src==$members_ip4' allow-related";

pub(crate) struct Ovn {
    lab: Lab,
    ports: Cell<u32>,
}

impl Ovn {
    /// The central daemons run on the fabric, and are reached through Unix sockets.
    pub(crate) fn up(name: &str) -> Result<Self> {
        let schema = |database| format!("{SCHEMAS}/ovn-{database}.ovsschema");
        ensure!(Path::new(&schema("nb")).exists(), "the benchmark needs OVN: apt-get install ovn-central ovn-host");
        let lab = Lab::switches(2).named(name).tunnels(&["geneve"]).up()?;
        let central = lab.fabric();
        let [north, south] = ["nb", "sb"].map(|database| format!("unix:{}", central.path(&format!("lib/{database}"))));
        for (database, socket) in [("nb", &north), ("sb", &south)] {
            let file = central.path(&format!("lib/{database}.db"));
            central.run(&["ovsdb-tool", "create", &file, &schema(database)])?;
            let server = daemon(central, database, &["ovsdb-server", &file, &format!("--remote=p{socket}")])?;
            server.wait_until("listens", || Ok(central.state_dir().join(database).exists()))?;
        }
        daemon(central, "northd", &["ovn-northd", &format!("--ovnnb-db={north}"), &format!("--ovnsb-db={south}")])?;
        for command in SETUP.split(" -- ") {
            central.sh(format!("ovn-nbctl --timeout=60 --db='{north}' {command}"))?;
        }
        for node in lab.nodes() {
            node.add_bridge("br-int")?;
            node.vsctl(format!(
                "set-fail-mode br-int secure -- set Open_vSwitch . external_ids:system-id={} \
                 external_ids:ovn-remote='{south}' external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip={} \
                 external_ids:ovn-bridge-datapath-type=netdev",
                node.name(),
                node.tunnel_ip()
            ))?;
            daemon(node, "controller", &["ovn-controller"])?;
        }
        Ok(Self { lab, ports: Cell::new(0) })
    }

    fn northbound(&self) -> PathBuf {
        self.lab.fabric().state_dir().join("nb")
    }

    fn transact(&self, operations: impl IntoIterator<Item = Value>) -> Result<()> {
        ovsdb::transact(&self.northbound(), "OVN_Northbound", operations)
    }

    /// A port's row has its name as its UUID.
    fn add_ports(&self, switch: &str, first: Ipv4Addr, macs: &[Mac]) -> Result<Vec<Resource>> {
        let (mut ports, mut operations) = (Vec::new(), Vec::new());
        for mac in macs {
            let ip = Ipv4Addr::from_bits(first.to_bits() + self.ports.replace(self.ports.get() + 1));
            let (id, addresses) = (Uuid::new_v4(), format!("{mac} {ip}"));
            let row = json!({"name": id, "addresses": addresses, "port_security": addresses});
            operations.push(json!({"op": "insert", "table": "Logical_Switch_Port", "uuid": id, "row": row}));
            ports
                .push(Resource::new("ports", json!({"id": id, "mac_address": mac, "fixed_ips": [{"ip_address": ip}]})));
        }
        let ids = Vec::from_iter(ports.iter().map(Resource::id));
        operations.push(ovsdb::mutate("Logical_Switch", switch, "ports", "insert", &ids));
        operations.push(ovsdb::mutate("Port_Group", "members", "ports", "insert", &ids));
        self.transact(operations)?;
        Ok(ports)
    }
}

fn daemon(host: &Host, name: &str, argv: &[&str]) -> Result<Process> {
    host.spawn(name, &[&["env", "OVN_RUNDIR=/run"], argv, &["-vsyslog:off", "-vconsole:warn"]].concat())
}

impl Cloud for Ovn {
    fn lab(&self) -> &Lab {
        &self.lab
    }

    fn create_ports(&self, _: &Host, macs: &[Mac]) -> Result<Vec<Resource>> {
        self.add_ports("near", Ipv4Addr::new(10, 0, 0, 10), macs)
    }

    fn wait(&self, start: Instant, ports: &[&Resource], up: bool) -> Result<f64> {
        self.transact(ports.iter().map(|port| {
            json!({
                "op": "wait", "table": "Logical_Switch_Port", "where": [["_uuid", "==", ["uuid", port.id()]]],
                "columns": ["up"], "until": "==", "rows": [{"up": up}], "timeout": LIMIT.as_millis(),
            })
        }))?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn add_distant_members(&self, count: usize) -> Result<()> {
        self.add_ports("far", Ipv4Addr::new(10, 1, 0, 10), &Vec::from_iter((0..count).map(|_| new_mac()))).map(drop)
    }

    fn set_membership(&self, port: &Resource, member: bool) -> Result<()> {
        let mutator = if member { "insert" } else { "delete" };
        self.transact([ovsdb::mutate("Port_Group", "members", "ports", mutator, &[port.id()])])
    }

    fn agent(&self, node: &Host) -> Process {
        node.process("controller")
    }

    fn control_plane(&self) -> Vec<Process> {
        let central = ["nb", "sb", "northd"].map(|name| self.lab.fabric().process(name));
        self.lab.nodes().map(|node| self.agent(node)).chain(central).collect()
    }

    fn longest_pause(&self) -> Duration {
        Duration::from_millis(400)
    }
}
