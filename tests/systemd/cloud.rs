//! A network with one guest, on a machine.

use anyhow::Result;
use serde_json::json;

use crate::machine::Machine;

pub const STANDALONE: &str = "isospin-standalone.service";
pub const USERSPACE: &str = "[DEFAULT]\novs_use_veth = true\n[ovs]\ndatapath_type = netdev\n";

pub fn start_standalone(machine: &Machine, options: &str) -> Result<()> {
    machine.write("/etc/isospin/test.conf", &format!("{USERSPACE}[isospin]\n{options}\n"))?;
    machine.sh(&format!("systemctl start openvswitch-switch {STANDALONE}")).map(drop)
}

pub struct Guest<'a> {
    machine: &'a Machine,
    name: &'a str,
    pub network: String,
    pub subnet: String,
    pub port: String,
    pub address: String,
}

impl<'a> Guest<'a> {
    pub fn plug(machine: &'a Machine, name: &'a str) -> Result<Self> {
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        machine.until_says("curl -s http://127.0.0.1:9696/v2.0/agents", "Open vSwitch agent")?;
        let network = text(&machine.create("network", json!({}))?["id"]);
        let subnet =
            machine.create("subnet", json!({"network_id": network, "ip_version": 4, "cidr": "198.19.0.0/24"}))?;
        let port = json!({"network_id": network, "device_owner": "compute:nova", "binding:host_id": "machine"});
        let port = machine.create("port", port)?;
        let (id, mac) = (text(&port["id"]), text(&port["mac_address"]));
        machine.sh(&format!(
            "ip netns add {name}
             ip link add tap-{name} up type veth peer name eth0 address {mac} netns {name}
             ip -n {name} link set eth0 up
             ip netns exec {name} ethtool -K eth0 tx off
             ovs-vsctl add-port br-int tap-{name} -- set Interface tap-{name} \
               external_ids:iface-id={id} external_ids:attached-mac='\"{mac}\"'"
        ))?;
        machine.until_says(&format!("curl -s http://127.0.0.1:9696/v2.0/ports/{id}?fields=status"), "ACTIVE")?;
        let address = text(&port["fixed_ips"][0]["ip_address"]);
        Ok(Self { machine, name, network, subnet: text(&subnet["id"]), port: id, address })
    }

    pub fn lease(&self) -> Result<()> {
        let name = self.name;
        let ask = format!("ip netns exec {name} busybox udhcpc -fqn -t 1 -T 1 -s /bin/true 2>&1");
        self.machine.until_says(&ask, &format!("lease of {} obtained", self.address))
    }

    pub fn dnsmasq_unit(&self) -> String {
        format!("isospin-dnsmasq-{}.service", self.network)
    }

    /// Its pid, once it has detached and is the only process in its namespace.
    pub fn dnsmasq(&self) -> Result<String> {
        let network = &self.network;
        self.machine.until(&format!(
            "pid=$(</var/lib/isospin/dhcp/{network}/pid); [ \"$(ip netns pids qdhcp-{network})\" = \"${{pid:?}}\" ]; echo $pid"
        ))
    }
}
