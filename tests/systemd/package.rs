use anyhow::Result;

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

/// Each role in its own unit, with no more privileges than the unit gives it.
#[test]
fn the_roles_units_serve_a_guest_in_place_of_stock_units() -> Result<()> {
    Machine::run(|machine| {
        let common = "[DEFAULT]\ntransport_url = rabbit://guest:guest@127.0.0.1/\nauth_strategy = noauth\n\
                      notify_nova_on_port_status_changes = false\nnotify_nova_on_port_data_changes = false\n\
                      [database]\nconnection = sqlite:////var/lib/neutron/isospin.db\n\
                      [ml2]\nmechanism_drivers = openvswitch\n[securitygroup]\nfirewall_driver = openvswitch\n\
                      [ovs]\novsdb_connection = unix:/run/openvswitch/db.sock\n";
        machine.write("/etc/neutron/neutron.conf", &format!("{common}{USERSPACE}"))?;
        machine.write("/etc/units/neutron-openvswitch-agent.service", "[Service]\nExecStart=/bin/sleep 1000\n")?;
        machine.sh("cd /etc/neutron; mkdir -p plugins/ml2
                    touch {dhcp,l3,metadata}_agent.ini plugins/ml2/{ml2_conf,openvswitch_agent}.ini
                    systemctl daemon-reload; systemctl start neutron-openvswitch-agent openvswitch-switch")?;

        machine.sh("systemctl start isospin-server isospin-{ovs,dhcp,l3,metadata}-agent")?;
        assert_eq!(machine.property("neutron-openvswitch-agent", "ActiveState")?, "inactive");
        machine.until_says("systemctl show -p StatusText isospin-dhcp-agent", "/dhcp/rpc/connection is waiting for")?;

        machine.sh("systemd-run -u rabbitmq -E HOME=/root -E RABBITMQ_MNESIA_BASE=/tmp -E RABBITMQ_LOG_BASE=/tmp \
                    -E 'RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 1 +sbwt none' /usr/lib/rabbitmq/bin/rabbitmq-server")?;
        for unit in ["server", "ovs-agent", "dhcp-agent", "l3-agent", "metadata-agent"] {
            machine.until_says(&format!("systemctl show -p StatusText isospin-{unit}"), "in sync")?;
            machine.sh(&format!("systemctl reload isospin-{unit}"))?;
        }
        Guest::plug(machine, "a")?.lease()?;
        assert_eq!(machine.sh("busctl list --acquired --no-legend | grep -c ^org.isospin")?, "5");
        assert_eq!(machine.sh("isospin tree --json | wc -l")?, "5");
        Ok(())
    })
}
