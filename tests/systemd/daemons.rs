//! dnsmasq under each back end.

use anyhow::Result;
use isospin_lab::wait_for;
use serde_json::Value;

use crate::{
    cloud::{Guest, STANDALONE, start_standalone},
    machine::Machine,
};

fn replaced(guest: &Guest, old: &[&str]) -> Result<String> {
    let new = wait_for("another dnsmasq", || Ok(Some(guest.dnsmasq()?).filter(|new| !old.contains(&new.as_str()))))?;
    guest.lease()?;
    Ok(new)
}

fn dnsmasq_is_kept_healed_and_removed(machine: &Machine, guest: &Guest) -> Result<()> {
    guest.lease()?;
    let first = guest.dnsmasq()?;
    machine.sh(&format!("systemctl stop {STANDALONE}"))?;
    guest.lease()?;
    machine.sh(&format!("systemctl start {STANDALONE}"))?;
    let actor = format!("dhcp/networks/{}/dnsmasq", guest.network);
    machine.until_says(&format!("isospin tree {actor}"), &format!("pid {first}"))?;

    // F31: a DNS client on TCP makes dnsmasq fork, and the child outlives a parent that is killed.
    let namespace = format!("qdhcp-{}", guest.network);
    machine.sh(&format!(
        "own=$(ip -n {namespace} -j -4 address show scope global | jq -r '[.[].addr_info[].local | values][0]')
         ip netns exec {namespace} bash -c \"exec 3<>/dev/tcp/$own/53; exec nsenter -t 1 -n sleep 100\" &>/dev/null &"
    ))?;
    let orphan = machine.until(&format!("pgrep -P {first}"))?;
    machine.sh(&format!("kill -KILL {first}"))?;
    let second = replaced(guest, &[&first, &orphan])?;

    // F31: a daemon that fails at every start is slowed and reported, and the other networks go on.
    let bystander = Guest::plug(machine, "bystander")?;
    machine.sh(&format!(
        "mv /usr/sbin/dnsmasq /usr/sbin/dnsmasq.real
         printf '#!/bin/sh\\necho broken on purpose >&2; exit 3\\n' >/usr/sbin/dnsmasq; chmod +x /usr/sbin/dnsmasq
         kill -KILL {second}"
    ))?;
    machine.until_says(&format!("isospin tree {actor}"), "parked")?;
    // Without a unit the tree quotes the daemon; with one it points to the unit's journal.
    machine
        .until_says(&format!("isospin tree {actor}; journalctl -u {}", guest.dnsmasq_unit()), "broken on purpose")?;
    bystander.lease()?;
    machine.sh(&format!("mv /usr/sbin/dnsmasq.real /usr/sbin/dnsmasq; isospin restart {actor}"))?;
    let third = replaced(guest, &[&second])?;

    machine.api("DELETE", &format!("ports/{}", guest.port), &Value::Null)?;
    machine.api("DELETE", &format!("subnets/{}", guest.subnet), &Value::Null)?;
    machine.until(&format!("[ ! -e /proc/{third} ] && [ ! -e /run/netns/{namespace} ]"))?;
    machine.until(&format!("[ -z \"$(systemctl list-units --all --no-legend {})\" ]", guest.dnsmasq_unit()))?;
    Ok(())
}

#[test]
fn f31_dnsmasq_by_pidfd() -> Result<()> {
    Machine::run(|machine| {
        start_standalone(machine, "daemon_backend = pidfd")?;
        let guest = Guest::plug(machine, "a")?;
        assert_eq!(machine.property(&guest.dnsmasq_unit(), "LoadState")?, "not-found");
        dnsmasq_is_kept_healed_and_removed(machine, &guest)
    })
}

#[test]
fn f31_dnsmasq_as_a_transient_unit() -> Result<()> {
    Machine::run(|machine| {
        start_standalone(machine, "")?;
        let guest = Guest::plug(machine, "a")?;
        let (unit, pid) = (guest.dnsmasq_unit(), guest.dnsmasq()?);
        assert_eq!(machine.property(&unit, "MainPID")?, pid);
        assert_eq!(machine.property(&unit, "Slice")?, "isospin.slice");
        guest.lease()?;
        machine.until_says(&format!("journalctl -u {unit}"), "DHCPACK")?;

        let mut pid = pid;
        for disturbance in ["true", "systemctl daemon-reexec", "systemctl restart dbus.service"] {
            machine.sh(disturbance)?;
            machine.until("busctl status org.isospin.Dhcp && busctl status org.freedesktop.systemd1")?;
            machine.sh(&format!("systemctl kill -s KILL {unit}"))?;
            pid = replaced(&guest, &[&pid])?;
            let exit = &machine.actor(&format!("dhcp/networks/{}/dnsmasq", guest.network))?["last_exit"];
            assert!(exit.to_string().contains(&format!("{unit} failed: killed by SIGKILL")), "{disturbance}: {exit}");
        }
        machine.until_says(&format!("journalctl -u {STANDALONE} NETWORK={} -o json", guest.network), "\"ACTOR\"")?;
        machine
            .sh(&format!("isospin restart dhcp/networks/{}/dnsmasq; systemctl restart {STANDALONE}", guest.network))?;
        dnsmasq_is_kept_healed_and_removed(machine, &guest)
    })
}
