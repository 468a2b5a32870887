//! The lab under test, and what its operator and hypervisors would do.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use isospin_lab::{Api, Guest, Host, Lab, Role, wait_within};

use crate::{
    Setup,
    journal::Journal,
    lock,
    policy::Id,
    relay::Relay,
    report::Check,
    setup::{STATE_DIR, STATE_MIB},
    traffic::Traffic,
};

/// The processes of a node, in starting order.
const ON_A_NODE: [&str; 7] = ["ovsdb", "vswitchd", "ovs", "dhcp", "l3", "metadata", "metering"];
/// The devices that a node has before any software runs.
const CARDS: [&str; 4] = ["lo", "mgmt", "tun", "phys1"];

pub(crate) struct Cloud {
    pub setup: Setup,
    pub journal: Arc<Journal>,
    pub traffic: Arc<Traffic>,
    pub relays: BTreeMap<String, Relay>,
    /// The guests that should be plugged in. Whoever plugs, moves or unplugs one holds the lock.
    pub guests: Mutex<BTreeMap<Id, Guest>>,
    /// By host and name, whether each process should be running. Whoever starts or ends one holds its lock.
    wanted: BTreeMap<(String, String), Mutex<bool>>,
    pub lab: Lab,
}

impl Cloud {
    pub(crate) fn up(setup: &Setup, program: &Path, seed: u64, journal: Arc<Journal>) -> Result<Self> {
        let name = format!("chaos-{}-{:04x}", std::process::id(), fastrand::u16(..));
        let lab = setup.builder(program)?.named(&name).prepare()?;
        let (mut relays, mut wanted) = (BTreeMap::new(), BTreeMap::new());
        for host in &lab.hosts()[1..] {
            if !setup.cluster {
                relays.insert(host.name().to_owned(), Relay::start(&lab, host, seed)?);
            }
            let processes = host.processes().into_iter();
            wanted.extend(processes.map(|process| ((host.name().into(), process.name().into()), Mutex::new(true))));
        }
        for node in lab.nodes() {
            node.sh(format!("mkdir {STATE_DIR}; mount -t tmpfs -o size={STATE_MIB}m,mode=755 state {STATE_DIR}"))?;
        }
        let traffic = Arc::new(Traffic::new(journal.clone()));
        Ok(Self { setup: setup.clone(), journal, traffic, relays, guests: Mutex::default(), wanted, lab })
    }

    /// Repeats a step that a fault may get in the way of.
    pub(crate) fn insist<T>(&self, what: &str, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        wait_within(self.setup.patience(), what, || step().map(Some))
    }

    /// A new client for each server, or for the HAProxy before them.
    pub(crate) fn servers(&self) -> Result<Vec<Api>> {
        if self.setup.cluster {
            return Ok(vec![self.lab.api_host().api()?]);
        }
        self.setup.server_names().iter().map(|name| self.lab.host(name)?.api()).collect()
    }

    /// Takes a guest off its switch, and deletes it with its device.
    pub(crate) fn remove_guest(&self, guest: &Guest) -> Result<()> {
        self.insist("a guest is unplugged", || guest.remove_from_switch())?;
        self.lab.fabric().run(&["ip", "netns", "delete", guest.name()]).map(drop)
    }

    /// The hosts and roles that isospin plays.
    pub(crate) fn isospin_roles(&self) -> impl Iterator<Item = (&Host, Role)> {
        let all = self.lab.hosts().iter().flat_map(|host| Role::ALL.map(|role| (host, role)));
        all.filter(|(host, role)| self.has(host, role.name()) && !self.setup.is_stock(*role, host.name()))
    }

    fn has(&self, host: &Host, name: &str) -> bool {
        self.wanted.contains_key(&(host.name().into(), name.into()))
    }

    fn wanted(&self, host: &Host, name: &str) -> Result<&Mutex<bool>> {
        self.wanted.get(&(host.name().into(), name.into())).with_context(|| format!("no {name} on {}", host.name()))
    }

    /// Ends a process, by SIGTERM if `gently`, and says whether it was running.
    pub(crate) fn end(&self, host: &Host, name: &str, gently: bool) -> Result<bool> {
        let (mut wanted, process) = (lock(self.wanted(host, name)?), host.process(name));
        let ran = process.is_running();
        if std::mem::take(&mut *wanted) && !ran {
            self.found_dead(host, name);
        }
        if gently && ran {
            // A frozen process would not hear of it.
            process.thaw().ok();
            if let Err(error) = process.stop() {
                self.journal.violation(Check::Survives, format!("{error:#}"));
            }
        }
        process.kill().map(|()| ran)
    }

    pub(crate) fn start(&self, host: &Host, name: &str) -> Result<()> {
        let (mut wanted, process) = (lock(self.wanted(host, name)?), host.process(name));
        if process.is_running() {
            return Ok(());
        }
        if std::mem::replace(&mut *wanted, true) {
            self.found_dead(host, name);
        }
        process.start()
    }

    /// Starts whatever has exited by itself, as systemd would.
    pub(crate) fn revive(&self) -> Result<()> {
        self.wanted.keys().try_for_each(|(host, name)| self.start(self.lab.host(host)?, name))
    }

    /// Waits until every node of a cluster has rejoined, since the next fault could otherwise take its quorum.
    pub(crate) fn wait_for_controllers(&self) -> Result<()> {
        if !self.setup.cluster {
            return Ok(());
        }
        self.insist("HAProxy uses every controller again", || {
            self.revive()?;
            self.lab.check_backends()
        })?;
        if let Err(unwell) = self.lab.check_brokers() {
            self.journal.say(format!("waiting for the broker: {unwell:#}"));
        }
        self.lab.wait_broker()
    }

    /// What an operator tries when the cloud does not heal.
    pub(crate) fn restart_agents(&self, node: &Host) -> Result<()> {
        let mut agents = Role::ALL.into_iter().map(Role::name).filter(|name| self.has(node, name));
        agents.try_for_each(|name| self.end(node, name, false).and_then(|_| self.start(node, name)))
    }

    fn found_dead(&self, host: &Host, name: &str) {
        let log = host.process(name).log();
        let detail =
            format!("{name} on {} has exited; its log ends: {}", host.name(), log.lines().last().unwrap_or(""));
        if self.isospin_roles().any(|(other, role)| other.name() == host.name() && role.name() == name) {
            self.journal.violation(Check::Survives, detail);
        } else {
            self.journal.say(&detail);
            self.journal.record(|report| report.exits.push(detail));
        }
    }

    /// Ends every process of a node, and removes the namespaces and devices that software made. Its guests stay.
    pub(crate) fn power_off(&self, node: &Host) -> Result<()> {
        let guests = lock(&self.guests);
        let names: Vec<_> = ON_A_NODE.into_iter().filter(|name| self.has(node, name)).collect();
        // No overlapping fault may start anything halfway through.
        let mut locks = names.iter().map(|name| self.wanted(node, name).map(lock)).collect::<Result<Vec<_>>>()?;
        for (name, wanted) in names.iter().zip(&mut locks) {
            if std::mem::take(&mut **wanted) && !node.process(name).is_running() {
                self.found_dead(node, name);
            }
        }
        node.kill_everything()?;
        let kept: Vec<String> = guests.values().map(Guest::interface).chain(CARDS.map(String::from)).collect();
        node.sh(format!(
            "ip -all netns delete >/dev/null
             for device in $(ls /sys/class/net); do
                 case ' {} ' in *\" $device \"*) ;; *) ip link delete \"$device\" 2>/dev/null || true ;; esac
             done
             rm -rf /run/isospin /run/openvswitch/*",
            kept.join(" ")
        ))
        .map(drop)
    }

    pub(crate) fn power_on(&self, node: &Host) -> Result<()> {
        ON_A_NODE.iter().filter(|name| self.has(node, name)).try_for_each(|name| self.start(node, name))?;
        let address = format!("ip link set br-underlay up; ip address replace {}/24 dev br-underlay", node.tunnel_ip());
        self.insist("the tunnel address is back", || node.sh(&address)).map(drop)
    }

    /// Turns a node that is off into one that has never run, and starts it.
    pub(crate) fn reinstall(&self, node: &Host) -> Result<()> {
        node.sh(format!("find {STATE_DIR} -mindepth 1 -delete; rm {}", node.path("lib/conf.db")))?;
        node.install_switch()?;
        ["ovsdb", "vswitchd"].iter().try_for_each(|name| self.wanted(node, name).map(|wanted| *lock(wanted) = true))?;
        self.power_on(node)
    }

    /// Puts a node's guests back on a new integration bridge.
    pub(crate) fn replug(&self, node: &Host) -> Result<()> {
        self.insist(&format!("the guests of {} are plugged in again", node.name()), || {
            let guests = lock(&self.guests);
            guests.values().filter(|guest| guest.node().name() == node.name()).try_for_each(Guest::add_to_switch)
        })
    }
}
