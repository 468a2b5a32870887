//! Stands for ovs-vswitchd: holds a connection to the integration bridge, and ends when that does. It also keeps what
//! the agent tells the server about itself, which is nothing while the switch is away.

use std::{cell::Cell, net::IpAddr, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, Addr, Context};
use anyhow::{Result, ensure};
use futures::future::try_join;
use isospin_ovs::{OpenFlow, OpenVswitch, Ovsdb, Replica, Timeouts, Transaction};
use isospin_supervision::{Backoff, Call, Child, Life, Mailbox, handlers};
use serde_json::Value;
use tokio::sync::watch;
use tracing::warn;

use super::{
    agent_state, appctl,
    bridge::Opener,
    bridges::Bridges,
    flow_restore, layout,
    machine::{Machine, TIMEOUT},
    rows,
    session::Session,
    suitability::{self, LastAgent},
};
use crate::{
    actors::{cache::ResourceCache, ovs_unit::OvsUnit, ovsdb::OvsdbSession},
    host::systemd::Systemd,
    msgs::{
        actors::{
            cache::{LoadDiskCache, Origin, ReadOrigin},
            switch::{CountDevices, EnterDistributedMode},
        },
        agent::AgentState,
    },
    plan::{
        firewall::table::INGRESS_RULES,
        flows::{
            addresses::COOKIE_FLAG,
            integration::table::CANARY,
            labels::{self, Labels},
        },
    },
    settings::{DatapathType, Settings},
};

const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

pub(crate) struct VswitchdLinks {
    pub settings: Arc<Settings>,
    pub machine: Rc<dyn Machine>,
    pub systemd: Option<Systemd>,
    pub ovsdb: OvsdbSession,
    pub cache: Addr<ResourceCache>,
    pub bridges: Bridges,
    pub session: watch::Sender<Option<Rc<Session>>>,
    /// What the heartbeat reports.
    pub state: watch::Sender<Option<AgentState>>,
}

/// It alone writes `links.session` and `links.state`, and both are `None` unless it is connected.
pub(crate) struct Vswitchd {
    links: Rc<VswitchdLinks>,
    life: Life,
}

handlers!(Vswitchd { CountDevices => count_devices, EnterDistributedMode => enter_distributed_mode });

impl Actor for Vswitchd {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.life.waiting("ovs-vswitchd");
        let (links, life) = (self.links.clone(), self.life.clone());
        self.life.spawn(context, async move { links.run(&life).await });
    }
}

impl Drop for Vswitchd {
    fn drop(&mut self) {
        self.links.session.send_replace(None);
        self.links.state.send_replace(None);
    }
}

impl Vswitchd {
    pub(crate) fn child(mailbox: &Mailbox<Self>, links: VswitchdLinks) -> Child {
        let links = Rc::new(links);
        Child::actor("vswitchd", mailbox, async move |life| Self { links: links.clone(), life })
    }

    fn count_devices(&mut self, CountDevices(devices): CountDevices) {
        self.configure("devices", devices.into());
    }

    fn enter_distributed_mode(&mut self, _: EnterDistributedMode) {
        self.configure("in_distributed_mode", true.into());
    }

    /// The next report will carry it; it is no reason for one.
    fn configure(&self, key: &str, value: Value) {
        self.links.state.send_if_modified(|state| {
            if let Some(state) = state {
                state.configurations.insert(key.to_owned(), value);
            }
            false
        });
    }
}

impl VswitchdLinks {
    async fn run(&self, life: &Life) -> Result<()> {
        let ovsdb = self.ovsdb.connected(life).await;
        let origin = match self.cache.call(ReadOrigin).await {
            Some(origin) => origin,
            None => self.prepare(&ovsdb, life).await,
        };
        life.waiting("ovs-vswitchd");
        let unit = OvsUnit::watch(self.systemd.clone(), "ovs-vswitchd.service").await;
        let revive_if_hung = async |error: Option<&isospin_ovs::Error>| {
            if self.settings.isospin.restart_hung_vswitchd && error.is_some_and(|error| error.is_silence(TIMEOUT)) {
                unit.revive().await;
            }
        };
        let opener = Opener::new(&self.bridges.integration.spec.setup, &*self.machine, &ovsdb);
        // The datapath's cache is worth keeping once the agent has filled it.
        let may_hold = Cell::new(!origin.is_first_takeover && self.settings.ovs.datapath_type == DatapathType::System);
        let connect = || async {
            let connected = self.connect(&opener, &ovsdb).await;
            if let Err(failure) = &connected {
                self.hold_datapath(&ovsdb, failure, &may_hold).await.map_err(|error| unit.explain(error))?;
                revive_if_hung(failure.downcast_ref()).await;
            }
            connected.map_err(|error| unit.explain(error))
        };
        let (openflow, described, had_flows, labels) =
            life.wait_for_paced("ovs-vswitchd", Backoff::LOCAL, connect).await;
        if let Some(version) = &described.ovs_version {
            life.note(format_args!("version {version}"));
        }
        self.state.send_replace(Some(agent_state::describe(&self.settings, &described)));
        let had_flows = had_flows && !(origin.is_earlier_process && self.settings.agent.drop_flows_on_start);
        let labels = labels.filter(|_| had_flows);
        let shared = openflow.clone().with_timeouts(appctl::timeouts(&self.settings));
        self.session.send_replace(Some(Rc::new(Session {
            ovsdb: ovsdb.clone(),
            openflow: shared,
            origin,
            had_flows,
            labels,
        })));

        let reason = openflow.closed().await;
        self.session.send_replace(None);
        let loss = format!("ovs-vswitchd went away or dropped {}: {reason}", self.settings.ovs.integration_bridge);
        let loss = unit.explain_loss(loss).await;
        revive_if_hung(Some(&reason)).await;
        life.lost(loss);
        Ok(())
    }

    /// Also says whether the bridge has an agent's flows, and which remote groups they are for.
    async fn connect(
        &self,
        opener: &Opener<'_>,
        ovsdb: &Ovsdb,
    ) -> Result<(OpenFlow, OpenVswitch, bool, Option<Labels>)> {
        let openflow = opener.attempt(Timeouts { request: TIMEOUT, ..appctl::timeouts(&self.settings) }).await?;
        // A fresh database learns what the switch can do a moment after the bridges are up.
        let described = |replica: &Replica| replica.switch().filter(|row| !row.iface_types.is_empty()).cloned();
        let described = ovsdb.wait_until("hear from ovs-vswitchd", described).await?;
        let (canaries, ports) = try_join(openflow.flows(Some(CANARY)), openflow.ports()).await?;
        // A starting ovs-vswitchd may give the number of a vanished device to another, and tells OVSDB only afterwards.
        if !ovsdb.read(|replica| rows::numbers_are_current(replica, &self.settings.ovs.integration_bridge, &ports)) {
            ovsdb.apply(Transaction::new()).await?;
        }
        let mut labels = labels::read(&canaries, &[]);
        // Without a label, only the rules show whether there are addresses outside the pages.
        if labels.as_ref().is_some_and(Labels::is_empty) {
            labels = labels::read(&canaries, &openflow.flows_with_cookie(Some(INGRESS_RULES), 0, COOKIE_FLAG).await?);
        }
        Ok((openflow, described, !canaries.is_empty(), labels))
    }

    async fn hold_datapath(&self, ovsdb: &Ovsdb, failure: &anyhow::Error, may_hold: &Cell<bool>) -> Result<()> {
        if self.machine.is_controller() {
            // No bridge connects to its controller while the datapath is held.
            ovsdb.commit(rows::plan(ovsdb, flow_restore::release)).await?;
        } else if may_hold.get() && flow_restore::is_gone(failure) {
            ovsdb
                .commit(rows::plan(ovsdb, |replica, change| flow_restore::hold(replica, &self.bridges, change)))
                .await?;
            may_hold.set(false);
        }
        Ok(())
    }

    /// What comes before the first change to the host.
    async fn prepare(&self, ovsdb: &Ovsdb, life: &Life) -> Origin {
        let settings = &self.settings;
        let suitable = || async { ovsdb.read(|replica| suitability::check(settings, replica)) };
        life.wait_for_paced("a host that it can run", LOOK_AGAIN, suitable).await;
        if let Some(tunnels) = layout::tunnel_setup(settings) {
            life.wait_for_paced("[ovs] local_ip", LOOK_AGAIN, || self.check_address(tunnels.local_ip)).await;
        }
        for stranger in ovsdb.read(|replica| rows::strangers(replica, &settings.ovs.integration_bridge)) {
            warn!("{}: {}", stranger.object, stranger.problem);
        }
        let last_agent = ovsdb.read(|replica| suitability::last_agent(settings, replica));
        self.cache.call(LoadDiskCache { other_agent_ran: last_agent != Some(LastAgent::Isospin) }).await
    }

    async fn check_address(&self, address: IpAddr) -> Result<()> {
        ensure!(self.machine.has_address(address).await?, "no interface of this host has {address}");
        Ok(())
    }
}
