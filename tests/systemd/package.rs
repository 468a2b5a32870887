use anyhow::Result;
use serde_json::json;

use crate::{
    cloud::{Guest, STANDALONE, USERSPACE},
    machine::Machine,
};

#[test]
fn installing_starts_nothing_and_brings_manuals() -> Result<()> {
    Machine::run(|machine| {
        assert_eq!(machine.sh("systemctl list-units --no-legend --state=active 'isospin*'")?, "");
        assert_eq!(machine.sh("find /etc -path '*.wants/*'")?, "");
        let files = machine.sh("dpkg -L isospin")?;
        assert!(files.lines().all(|file| !file.contains("/neutron") || file.contains("/examples/")), "{files}");
        for file in ["man1/isospin-tree.1.gz", "completions/isospin", "_isospin", "isospin.fish", "operations.md"] {
            assert!(files.lines().any(|line| line.ends_with(file)), "{file} is not in {files}");
        }
        machine
            .sh("systemd-analyze verify --man=no /lib/systemd/system/isospin*.service 2>&1 | { ! grep isospin; }")?;
        machine
            .sh(&format!("systemctl start {STANDALONE} && dpkg -r isospin && ! systemctl is-active {STANDALONE}"))?;
        Ok(())
    })
}

#[test]
fn the_tools_come_with_it() -> Result<()> {
    Machine::run(|machine| {
        machine.sh("isospin simulate --histories 1")?;
        for tool in ["lab", "chaos", "bench"] {
            assert!(machine.sh(&format!("isospin {tool} --help"))?.contains(&format!("Usage: isospin {tool}")));
        }
        machine.sh("isospin lab up && isospin lab down").map(drop)
    })
}

/// Each role in its own unit, with no more privileges than the unit gives it.
#[test]
fn the_roles_units_serve_a_guest_in_place_of_stock_units() -> Result<()> {
    Machine::run(|machine| {
        let common = "[DEFAULT]\ntransport_url = rabbit://guest:guest@127.0.0.1/\nauth_strategy = noauth\n\
                      service_plugins = router,metering\n\
                      notify_nova_on_port_status_changes = false\nnotify_nova_on_port_data_changes = false\n\
                      [database]\nconnection = sqlite:////var/lib/neutron/isospin.db\n\
                      [ml2]\nmechanism_drivers = openvswitch\n[securitygroup]\nfirewall_driver = openvswitch\n\
                      [ovs]\nbridge_mappings = physnet1:br-phys1\n";
        machine.write("/etc/neutron/neutron.conf", &format!("{common}{USERSPACE}"))?;
        machine.write("/etc/units/neutron-openvswitch-agent.service", "[Service]\nExecStart=/bin/sleep 1000\n")?;
        machine.sh("cd /etc/neutron; mkdir -p plugins/ml2
                    touch {dhcp,l3,metadata}_agent.ini plugins/ml2/{ml2_conf,openvswitch_agent}.ini
                    printf '[DEFAULT]\\ndriver = iptables\\n' >metering_agent.ini
                    systemctl daemon-reload; systemctl start neutron-openvswitch-agent openvswitch-switch
                    ovs-vsctl add-br br-phys1 -- set Bridge br-phys1 datapath_type=netdev")?;

        machine.sh("systemctl start isospin-server isospin-{ovs,dhcp,l3,metadata,metering}-agent")?;
        assert_eq!(machine.property("neutron-openvswitch-agent", "ActiveState")?, "inactive");
        machine.until_says("systemctl show -p StatusText isospin-dhcp-agent", "/dhcp/rpc/connection is waiting for")?;

        machine.sh("systemd-run -u rabbitmq -E HOME=/root -E RABBITMQ_MNESIA_BASE=/tmp -E RABBITMQ_LOG_BASE=/tmp \
                    -E 'RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 1 +sbwt none' /usr/lib/rabbitmq/bin/rabbitmq-server")?;
        // On a busy machine the broker takes longer to start than other waits allow.
        machine.sh("timeout 240 sh -c 'until ss -Hltn sport = 5672 | grep -q .; do sleep 0.3; done'")?;
        for unit in ["server", "ovs-agent", "dhcp-agent", "l3-agent", "metadata-agent", "metering-agent"] {
            machine.until_says(&format!("systemctl show -p StatusText isospin-{unit}"), "in sync")?;
            machine.sh(&format!("systemctl reload isospin-{unit}"))?;
        }
        let guest = Guest::plug(machine, "a")?;
        guest.lease()?;
        a_router_answers_and_advertises(machine, &guest)?;
        assert_eq!(machine.sh("busctl list --acquired --no-legend | grep -c ^org.isospin")?, "6");
        assert_eq!(machine.sh("isospin tree --json | wc -l")?, "6");
        explain_names_five_causes(machine, &guest)
    })
}

fn a_router_answers_and_advertises(machine: &Machine, guest: &Guest) -> Result<()> {
    let six = json!({"network_id": guest.network, "ip_version": 6, "cidr": "fd00:19::/64",
                     "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    let (six, router) = (machine.create("subnet", six)?, machine.create("router", json!({}))?);
    let router = router["id"].as_str().unwrap();
    for subnet in [&json!(guest.subnet), &six["id"]] {
        machine.api("PUT", &format!("routers/{router}/add_router_interface"), &json!({"subnet_id": subnet}))?;
    }
    machine.sh(&format!("ip -n a address add {}/24 dev eth0", guest.address))?;
    machine.until("ip netns exec a busybox ping -c 1 -W 1 198.19.0.1")?;
    machine.until_says("ip -n a -6 address", "fd00:19:")?;

    machine.api("POST", "metering/metering-labels", &json!({"metering_label": {}}))?;
    machine.until_says(&format!("ip netns exec qrouter-{router} nft list counters"), "isospin_metering")?;

    let radvd = format!("isospin-radvd-{router}.service");
    machine.until(&format!("systemctl is-active {radvd} && isospin verify"))?;
    machine.sh(&format!("systemctl kill -s KILL {radvd}"))?;
    machine.until_says(&format!("isospin tree l3/routers/{router}/radvd"), "killed by SIGKILL")?;
    machine.until(&format!("systemctl is-active {radvd} && isospin verify")).map(drop)
}

fn explain_names_five_causes(machine: &Machine, guest: &Guest) -> Result<()> {
    let blames =
        |port: &str, cause| machine.until_says(&format!("isospin explain --json {port} | jq .cause || true"), cause);
    let port_on = |network: &str, host: &str| -> Result<String> {
        let port = json!({"network_id": network, "device_owner": "compute:nova", "binding:host_id": host});
        Ok(machine.create("port", port)?["id"].as_str().unwrap().to_owned())
    };
    let plug = |port: &str, device: &str| {
        machine.sh(&format!(
            "ovs-vsctl add-port br-int {device} -- set Interface {device} type=internal \
               external_ids:iface-id={port} external_ids:attached-mac='\"fa:16:3e:00:00:01\"'"
        ))
    };
    blames(&port_on(&guest.network, "")?, "unbound")?;
    let waiting = port_on(&guest.network, "machine")?;
    blames(&waiting, "no device")?;

    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let stranded = port_on(machine.create("network", flat)?["id"].as_str().unwrap(), "machine")?;
    machine.sh("ovs-vsctl del-br br-phys1")?;
    plug(&stranded, "stranded")?;
    blames(&stranded, "bridge br-phys1")?;

    machine.sh("systemctl stop isospin-dhcp-agent")?;
    let unserved = port_on(&guest.network, "machine")?;
    plug(&unserved, "unserved")?;
    blames(&unserved, "DHCP agent")?;

    machine.sh("systemctl kill -s KILL rabbitmq")?;
    plug(&waiting, "waiting")?;
    blames(&waiting, "broker")
}
