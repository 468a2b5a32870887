//! A node's Open vSwitch.

use std::path::PathBuf;

use anyhow::Result;

use crate::{Host, Process, eventually, process::Definition};

impl Host {
    /// Starts Open vSwitch for the first time and makes the bridges that an operator would. An
    /// [`api_only`](crate::Lab::api_only) lab can do this late, and then has physical bridges with no uplink.
    pub fn install_switch(&self) -> Result<()> {
        let database = self.path("lib/conf.db");
        self.run(&["ovsdb-tool", "create", &database, "/usr/share/openvswitch/vswitch.ovsschema"])?;
        let remotes = ["--remote=punix:/run/openvswitch/db.sock", "--remote=ptcp:6640:127.0.0.1"];
        let ovsdb = ["ovsdb-server", &database, "--pidfile", "-vsyslog:off", remotes[0], remotes[1]];
        self.define("ovsdb", &Definition::new(&ovsdb))?.start()?;
        self.ovsdb().wait_until("listens", || Ok(self.ovs_run_dir().join("db.sock").exists()))?;
        self.vsctl(
            "--retry --no-wait init -- set Open_vSwitch . \
             other_config:n-handler-threads=1 other_config:n-revalidator-threads=1",
        )?;
        let vswitchd = ["ovs-vswitchd", "--pidfile", "-vsyslog:off", "-vconsole:warn"];
        self.define("vswitchd", &Definition::new(&vswitchd))?.start()?;

        let physnets = if self.is_balancer() { 0 } else { self.spec.physnets };
        (1..=physnets).try_for_each(|number| self.add_physical_bridge(number))?;
        if !self.spec.tunnel_types.is_empty() {
            self.add_bridge_with("br-underlay", "tun")?;
            let mut address = format!("{}/24", self.tunnel_ip());
            if self.spec.ipv6_underlay {
                self.sysctl(&[("ipv6/conf/br-underlay/disable_ipv6", "0")])?;
                address = format!("{}/64 nodad", self.tunnel_ip());
            }
            self.sh(format!("ip link set br-underlay up; ip address add {address} dev br-underlay"))?;
        }
        Ok(())
    }

    /// Adds an empty bridge on the lab's datapath.
    pub fn add_bridge(&self, name: &str) -> Result<()> {
        self.vsctl(self.add_bridge_command(name)).map(drop)
    }

    fn add_bridge_command(&self, name: &str) -> String {
        format!("add-br {name} -- set Bridge {name} datapath_type={}", self.spec.datapath_type())
    }

    /// Adds `br-physN` with its uplink, as at the start.
    pub fn add_physical_bridge(&self, number: usize) -> Result<()> {
        let bridge = format!("br-phys{number}");
        if self.spec.switches {
            self.add_bridge_with(&bridge, &format!("phys{number}"))
        } else {
            self.add_bridge(&bridge)
        }
    }

    fn add_bridge_with(&self, name: &str, uplink: &str) -> Result<()> {
        self.vsctl(format!("{} -- add-port {name} {uplink}", self.add_bridge_command(name))).map(drop)
    }

    /// The node's `ovsdb-server`.
    pub fn ovsdb(&self) -> Process {
        self.process("ovsdb")
    }

    /// The node's `ovs-vswitchd`.
    pub fn vswitchd(&self) -> Process {
        self.process("vswitchd")
    }

    /// Where `db.sock` and each `BRIDGE.mgmt` can be reached from outside the node.
    pub fn ovs_run_dir(&self) -> PathBuf {
        self.dir().join("run/openvswitch")
    }

    /// Runs `ovs-vsctl` with arguments written as for a shell.
    pub fn vsctl(&self, arguments: impl AsRef<str>) -> Result<String> {
        self.sh(format!("exec ovs-vsctl --timeout=60 {}", arguments.as_ref()))
    }

    /// Runs `ovs-ofctl`, with any OpenFlow version that the bridge allows.
    pub fn ofctl(&self, arguments: impl AsRef<str>) -> Result<String> {
        let versions = "OpenFlow10,OpenFlow13,OpenFlow14,OpenFlow15";
        self.sh(format!("exec ovs-ofctl --timeout=60 -O {versions} {}", arguments.as_ref()))
    }

    /// Runs `ovs-appctl` on `ovs-vswitchd`.
    pub fn appctl(&self, arguments: impl AsRef<str>) -> Result<String> {
        self.sh(format!("exec ovs-appctl --timeout=60 {}", arguments.as_ref()))
    }

    /// A bridge's flows, sorted, with port numbers and without cookies or counters.
    pub fn flows(&self, bridge: &str) -> Result<Vec<String>> {
        let dump = self.ofctl(format!("--no-stats --no-names dump-flows {bridge}"))?;
        let mut flows: Vec<String> = dump.lines().map(without_cookie).collect();
        flows.sort();
        Ok(flows)
    }

    /// The [`flows`](Self::flows) of `br-int` but those that it has learned, to which any host's broadcast may add.
    pub fn written_flows(&self) -> Result<Vec<String>> {
        Ok(self.flows("br-int")?.into_iter().filter(|flow| !flow.starts_with("table=64,")).collect())
    }

    /// The OpenFlow number of an interface; -1 if its device is missing.
    pub fn ofport(&self, interface: &str) -> Result<i64> {
        Ok(self.vsctl(format!("get Interface {interface} ofport"))?.parse()?)
    }

    /// A port's local VLAN, if it has one.
    pub fn tag(&self, port: &str) -> Result<Option<u16>> {
        Ok(self.vsctl(format!("get Port {port} tag"))?.parse().ok())
    }

    /// Empties the datapath's cache, where a deleted flow would go on forwarding for half a second or more.
    pub fn flush_datapath(&self) -> Result<()> {
        self.appctl("revalidator/purge").map(drop)
    }

    /// Sends every packet through the OpenFlow tables, for tests that must lose none while devices come and go.
    ///
    /// At each change of a device `ovs-vswitchd` empties and refills its table of routes, and its revalidator turns the
    /// userspace datapath's cached tunnel flows into drops if it runs in between.
    pub fn disable_datapath_cache(&self) -> Result<()> {
        self.vsctl("set Open_vSwitch . other_config:flow-limit=0")?;
        eventually("the datapath caches no flow", || Ok(self.appctl("upcall/show")?.contains("(limit 0)")))?;
        self.flush_datapath()
    }

    /// Undoes that.
    pub fn enable_datapath_cache(&self) -> Result<()> {
        self.vsctl("remove Open_vSwitch . other_config flow-limit").map(drop)
    }
}

fn without_cookie(flow: &str) -> String {
    let flow = flow.trim();
    flow.strip_prefix("cookie=").and_then(|rest| rest.split_once(' ')).map_or(flow, |(_, rest)| rest.trim()).into()
}
