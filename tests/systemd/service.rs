//! isospin as a service: readiness, status, the watchdog, reloading, and what others may ask of it.

use anyhow::Result;

use crate::{
    cloud::{Guest, STANDALONE, USERSPACE, start_standalone},
    machine::Machine,
};

const CALL: &str = "busctl call org.isospin.Ovs /org/isospin/Tree org.isospin.Tree1";
const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[test]
fn it_follows_open_vswitchs_units() -> Result<()> {
    Machine::run(|machine| {
        let status = format!("systemctl show -p StatusText {STANDALONE}");
        let options = "[ovs]\nof_inactivity_probe = 1\n[isospin]\nrestart_hung_vswitchd = true\n";
        machine.write("/etc/isospin/test.conf", &format!("{USERSPACE}{options}"))?;
        machine.write("/etc/units/ovs-vswitchd.service.d/stay-down.conf", "[Service]\nRestart=no\n")?;
        machine.sh(&format!("systemctl daemon-reload; systemctl start {STANDALONE}"))?;
        machine.until_says(&status, "ovsdb-server.service is inactive")?;

        machine.sh("systemctl start openvswitch-switch")?;
        machine.until_says(&status, "in sync")?;
        let guest = Guest::plug(machine, "a")?;
        guest.lease()?;

        machine.sh("systemctl restart openvswitch-switch")?;
        guest.lease()?;

        machine.sh("systemctl kill -s KILL ovs-vswitchd")?;
        machine.until_says("isospin tree ovs/switch/vswitchd", "ovs-vswitchd.service failed")?;
        machine.sh("systemctl start ovs-vswitchd")?;
        guest.lease()?;

        let hung = machine.property("ovs-vswitchd", "MainPID")?;
        machine.sh(&format!("kill -STOP {hung}"))?;
        machine.until(&format!("[ ! -e /proc/{hung} ]"))?;
        guest.lease()?;
        assert_eq!(machine.property(STANDALONE, "NRestarts")?, "0");
        Ok(())
    })
}

#[test]
fn the_watchdog_restarts_a_frozen_daemon_and_reload_says_what_it_did() -> Result<()> {
    Machine::run(|machine| {
        machine.write(&format!("/etc/units/{STANDALONE}.d/quick.conf"), "[Service]\nWatchdogSec=5\nLimitCORE=0\n")?;
        machine.sh("systemctl daemon-reload")?;
        start_standalone(machine, "")?;

        machine.write("/etc/isospin/z.conf", "[DEFAULT]\ndebug = true\nbind_port = 9000\n")?;
        machine.sh(&format!("systemctl reload {STANDALONE}"))?;
        machine.until_says("journalctl -p warning", "a restart is needed for [DEFAULT] bind_port")?;
        assert!(machine.sh("isospin log-level")?.ends_with("debug"));
        machine.write("/etc/isospin/z.conf", "[DEFAULT]\ndebug = perhaps\n")?;
        assert!(machine.sh(&format!("systemctl reload {STANDALONE}")).is_err());
        machine.until_says("journalctl -p warning", "/etc/isospin/z.conf:2")?;
        assert_eq!(machine.property(STANDALONE, "NRestarts")?, "0");

        machine.sh(&format!("rm /etc/isospin/z.conf; systemctl kill --kill-whom=main -s STOP {STANDALONE}"))?;
        machine.until_says(&format!("journalctl -u {STANDALONE}"), "Watchdog timeout")?;
        machine.until_says(&format!("systemctl show -p NRestarts {STANDALONE}"), "=1")?;
        machine.until(&format!("systemctl is-active {STANDALONE}"))?;
        Ok(())
    })
}

#[test]
fn only_root_changes_anything_through_the_bus_or_the_socket() -> Result<()> {
    Machine::run(|machine| {
        start_standalone(machine, "")?;
        assert!(
            machine.sh(&format!("{NOBODY} {CALL} List s ovs/switch"))?.contains("\"/ovs/switch/ovsdb\" \"running\"")
        );
        assert!(machine.sh(&format!("{NOBODY} isospin tree"))?.contains("ovsdb"));
        for command in ["restart ovs", "restart --panic ovs/switch/ovsdb", "log-level trace", "reload", "verify"] {
            let refusal = machine.sh(&format!("{NOBODY} isospin {command}")).unwrap_err().to_string();
            assert!(refusal.contains("only root"), "{command}: {refusal}");
        }
        let restart = format!("{NOBODY} {CALL} Restart s ovs");
        assert!(machine.sh(&restart).unwrap_err().to_string().contains("Access denied"));

        // isospin refuses by itself too, where the bus lets everything through.
        let lax = "<busconfig><policy context='default'><allow send_destination='*'/></policy></busconfig>";
        machine.write("/etc/dbus-1/system-local.conf", lax)?;
        machine.sh("busctl call org.freedesktop.DBus /org/freedesktop/DBus org.freedesktop.DBus ReloadConfig")?;
        let send = "dbus-send --system --print-reply --dest=org.isospin.Ovs /org/isospin/Tree org.isospin.Tree1.Restart string:ovs";
        assert!(machine.sh(&format!("{NOBODY} {send}")).unwrap_err().to_string().contains("only root"));
        assert_eq!(machine.actor("ovs")?["restarts"], 0);
        assert!(machine.sh("isospin log-level")?.ends_with("info"));

        machine.sh("systemd-run -u monitor busctl monitor --match interface=org.isospin.Tree1,member=Restarted")?;
        machine.until_says("journalctl -u monitor", "Monitoring")?;
        machine.sh(&format!("{CALL} Restart s ovs/switch"))?;
        machine.until_says("journalctl -u monitor", "STRING \"/ovs/switch\"")?;
        assert_eq!(machine.actor("ovs/switch")?["restarts"], 1);
        Ok(())
    })
}
