//! A simulated host: a switch in memory, the real agent, and Nova's hand on the switch.

use std::{net::Ipv4Addr, rc::Rc, sync::Arc, time::Duration};

use anyhow::Result;
use isospin_oslo::config::Config;
use isospin_ovs::{Interface, Transaction, Values, memory::MemorySwitch};
use isospin_supervision::{Child, ExitKind, Fault, Observer, Root, Tree};
use tracing::info;

use super::{
    broker::FaultyBroker,
    machine::{MemoryDisk, MemoryMachine},
    objects::{self, Number, PHYSICAL_NETWORK},
};
use isospin::{
    msgs::resources::ResourceType,
    settings::{Program, Role, Settings},
    supervisors::ovs,
};

pub(super) const INTEGRATION_BRIDGE: &str = "br-int";
pub(super) const PHYSICAL_BRIDGE: &str = "br-phys";
pub(super) const UPLINK: &str = "eth1";

pub(super) struct Host {
    pub switch: MemorySwitch,
    pub disk: Arc<MemoryDisk>,
    settings: Arc<Settings>,
    /// Of the agent that runs, or ran last.
    pub observer: Observer,
    agent: Option<Root>,
    /// The injected faults that struck earlier agents.
    earlier_strikes: u32,
}

/// The settings of a host's agent, with `more` of them.
pub(super) fn settings(host: Number, more: &str) -> Result<Arc<Settings>> {
    let name = objects::host_name(host);
    let text = format!(
        "[DEFAULT]\nhost = {name}\nstate_path = /{name}\ntransport_url = rabbit://simulated/\n\
         [isospin]\novs_run_dir = /{name}\n\
         [securitygroup]\nfirewall_driver = openvswitch\n\
         [ovs]\novsdb_connection = unix:/{name}/db.sock\nbridge_mappings = {PHYSICAL_NETWORK}:{PHYSICAL_BRIDGE}\n\
         resource_provider_default_hypervisor = {name}\n"
    );
    let mut config = Config::default();
    config.add_text("host.conf".into(), &text)?;
    config.add_text("more.conf".into(), more)?;
    Ok(Arc::new(Settings::from_config(&Program::Roles(vec![Role::Ovs]), &config)?))
}

pub(super) fn tap(port: Number) -> String {
    format!("tap{port}")
}

pub(super) fn tunnel(address: Ipv4Addr) -> String {
    format!("vxlan-{:08x}", u32::from(address))
}

impl Host {
    /// With the bridges that an operator makes, and no agent yet.
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let host = Self {
            switch: MemorySwitch::start(),
            disk: Arc::default(),
            settings,
            observer: Observer::new(),
            agent: None,
            earlier_strikes: 0,
        };
        host.switch.set_device(UPLINK, true);
        host.add_physical_bridge();
        let mut change = Transaction::new();
        change.add_bridge(INTEGRATION_BRIDGE, Values::new().set(isospin_ovs::Bridge::FAIL_MODE, "secure".to_owned()));
        host.switch.commit(change);
        host
    }

    /// Does nothing if it is there.
    pub(super) fn add_physical_bridge(&self) {
        let mut change = Transaction::new();
        change.add_bridge(PHYSICAL_BRIDGE, Values::new().set(isospin_ovs::Bridge::FAIL_MODE, "secure".to_owned()));
        change.add_port(PHYSICAL_BRIDGE, UPLINK, Values::new(), Values::new());
        self.switch.commit(change);
    }

    pub(super) fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    pub(super) fn start_agent(&mut self, broker: &FaultyBroker) -> Result<()> {
        let machine = Rc::new(MemoryMachine(self.switch.clone()));
        let agent = ovs::tree_on(&self.settings, broker.clone(), machine, self.disk.clone())?;
        let tree = Tree::one_for_one().child(Child::tree(Role::Ovs, agent));
        if self.observer.snapshot("/ovs").is_ok() {
            self.earlier_strikes = self.strikes();
            self.observer = Observer::new();
        }
        self.agent = Some(tree.start(&self.observer));
        Ok(())
    }

    /// As SIGTERM does if `gently`, and otherwise as SIGKILL.
    pub(super) async fn end_agent(&mut self, broker: &FaultyBroker, gently: bool) {
        if let Some(agent) = self.agent.take().filter(|_| gently) {
            agent.stop().await;
        }
        let disconnect = || {
            self.switch.hang_up();
            broker.cut();
        };
        disconnect();
        // The actors of a dropped tree end one level at a time, and may connect meanwhile. Time passes once all have.
        tokio::time::sleep(Duration::from_millis(1)).await;
        disconnect();
    }

    /// Has an actor at or below `path` panic or hang in the middle of the work that the next steps cause.
    pub(super) fn inject_fault(&self, path: &str) -> Option<()> {
        let fault = if fastrand::u8(..4) == 0 { Fault::Hang } else { Fault::Panic };
        // A change passes tens of points and a restart passes hundreds.
        let points = fastrand::u32(..1 << fastrand::u32(1..=if path == "/ovs" { 9 } else { 5 }));
        info!("{fault:?} at or below {path}, after {points} points");
        self.observer.inject(path, fault, points).ok()
    }

    pub(super) fn strikes(&self) -> u32 {
        self.earlier_strikes + self.observer.strikes()
    }

    /// A panic of the agent's own making, or a wait for an actor that had ended, if there was one.
    pub(super) fn panic(&self) -> Option<String> {
        let own = |restart: &isospin_supervision::Restart| {
            let reason = &restart.exit.reason;
            match restart.exit.kind {
                ExitKind::Panicked => !reason.contains("requested by an operator"),
                kind => kind == ExitKind::Stuck && reason.contains("an actor that has ended"),
            }
        };
        self.observer.restarts().into_iter().find(own).map(|restart| format!("{}: {}", restart.path, restart.exit))
    }

    /// Says whether OVSDB took the rows.
    pub(super) fn plug(&self, ports: impl IntoIterator<Item = Number>) -> bool {
        let mut change = Transaction::new();
        for port in ports {
            let ids = [
                ("iface-id", objects::id(ResourceType::Port, port).to_string()),
                ("attached-mac", objects::mac(port).to_string()),
            ];
            change.add_port(
                INTEGRATION_BRIDGE,
                &tap(port),
                Values::new(),
                Values::new().map(Interface::EXTERNAL_IDS, ids),
            );
        }
        self.switch.commit(change)
    }

    pub(super) fn delete_port(&self, name: &str) -> bool {
        let mut change = Transaction::new();
        if let Some(row) = self.switch.rows().ports.named(name) {
            change.delete_port(row.id);
        }
        self.switch.commit(change)
    }

    pub(super) fn delete_bridge(&self, name: &str) {
        let mut change = Transaction::new();
        if let Some(row) = self.switch.rows().bridges.named(name) {
            change.delete_bridge(row.id);
        }
        self.switch.commit(change);
    }
}
