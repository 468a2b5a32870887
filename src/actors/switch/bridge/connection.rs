//! The part of a bridge's actor that waits for Open vSwitch: it connects, takes over, and keeps the rows and the link.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    rc::Rc,
    sync::Arc,
};

use actix::{Addr, Recipient};
use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use isospin_ovs::{Error, Flow, HashGroups, OfPort, OpenFlow, Ovsdb, Replica, Transaction};
use isospin_supervision::{Backoff, Barrier, Call, Life, publish};
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::{flows::BridgeFlows, forwarding, open::Opener, writer::Writer};
use crate::{
    actors::{
        cache::ResourceCache,
        ovsdb::is_outage,
        switch::{
            appctl, fragments,
            layout::Kind,
            machine::Machine,
            rows::{self, ADD_AGAIN},
            session::{self, Session},
            sockets,
            takeover::{self, Takeover},
        },
    },
    host::netlink::Netlink,
    msgs::actors::{
        bridge::{Await, Condition, Link, Progress},
        cache::SeedForwarding,
        takeover::FollowTakeover,
    },
    plan::{
        flows::{Owner, integration, physical, tunnel},
        wiring::Pair,
    },
    settings::Settings,
};

/// What every bridge needs of the rest of the agent.
pub(crate) struct BridgeLinks {
    pub settings: Arc<Settings>,
    pub machine: Rc<dyn Machine>,
    pub cache: Addr<ResourceCache>,
    pub takeover: Addr<Takeover>,
    pub integration: Recipient<Await>,
    pub outer: Vec<Recipient<Await>>,
    /// The extensions' flows on the integration bridge that belong to no port.
    pub shared_flows: Box<dyn Fn() -> Vec<Flow>>,
}

/// `openflow` is set while the bridge is connected, and `has_writer` only after that, once its old flows may be replaced.
pub(super) struct Connection {
    pub links: Rc<BridgeLinks>,
    pub session: Rc<Session>,
    pub life: Life,
    pub flows: BridgeFlows,
    pub link: watch::Sender<Link>,
    pub openflow: RefCell<Option<OpenFlow>>,
    pub has_writer: Cell<bool>,
}

impl Connection {
    /// Ends with the connection, since port numbers may be others after that. A physical bridge is the operator's and
    /// may come and go: its flows name only the link's numbers, which the networks follow.
    pub(super) async fn run(&self, myself: Recipient<Barrier>) -> Result<Infallible> {
        let (name, mut last_row) = (self.flows.spec.name(), None);
        loop {
            let openflow = self.open().await?;
            let row = self.session.ovsdb.read(|replica| replica.bridges.named(name).map(|bridge| bridge.id));
            if last_row.replace(row).is_some_and(|last| last != row) {
                self.drop_predecessors_flows(&myself).await;
            }
            let Err(error) = self.serve(&openflow, &myself).await;
            if self.flows.spec.kind != Kind::Physical || !openflow.is_closed() {
                return Err(error);
            }
            warn!("connecting again: {error:#}");
            self.openflow.take();
            self.has_writer.set(false);
            self.flows.set_progress(Progress::Away);
            sleep(Backoff::LOCAL.delay(1)).await;
        }
    }

    /// They name port numbers that other ports may have on this bridge. The networks plan again once it is linked.
    async fn drop_predecessors_flows(&self, myself: &Recipient<Barrier>) {
        publish(&self.link, Link::Down(format!("the link to bridge {}", self.flows.spec.name())));
        myself.call(Barrier).await;
        self.flows.revise(|desired| {
            let revision = std::mem::take(desired).revision;
            desired.revision = revision;
            true
        });
    }

    async fn serve(&self, openflow: &OpenFlow, myself: &Recipient<Barrier>) -> Result<Infallible> {
        let (links, spec, life) = (&self.links, &self.flows.spec, &self.life);
        let is_holding = self.adopt(openflow).await?;
        self.set_base();
        if is_holding {
            self.flows.set_progress(Progress::Holding);
        }
        let write = async {
            let (writer, mut ahead) = (Writer { bridge: &self.flows, openflow, life }, None);
            if is_holding {
                let meanwhile = "the flows that it found go on forwarding";
                let taken_over = takeover::wait_visibly(&links.takeover, myself, life, meanwhile);
                ((), ahead) = tokio::try_join!(biased; taken_over.map(Ok), writer.read_ahead())?;
            }
            myself.call(Barrier).await;
            // The old flows of another bridge may give a new network's local VLAN to one whose ports have gone.
            for outer in links.outer.iter().filter(|_| spec.kind == Kind::Integration) {
                _ = outer.call(Await(Condition::NoOldFlows)).await.wait().await;
            }
            self.has_writer.set(true);
            writer.run(ahead).await
        };
        tokio::select! {
            biased;
            reason = openflow.closed() => Err(reason.into()),
            ended = self.keep_rows() => ended,
            ended = write => ended,
        }
    }

    async fn open(&self) -> Result<OpenFlow> {
        let (settings, spec, ovsdb) = (&self.links.settings, &self.flows.spec, &self.session.ovsdb);
        let (name, timeouts) = (spec.name(), appctl::timeouts(settings));
        let opener = Opener::new(&spec.setup, &*self.links.machine, ovsdb);
        let attempt = || async {
            let opened = opener.attempt(timeouts).await;
            // A bridge that is slow to answer still forwards by its old flows.
            if opened.as_ref().is_err_and(|error| !is_unanswered(error)) {
                self.flows.set_progress(Progress::Away);
            }
            if opened.is_err() && !spec.setup.create && !rows::has_bridge(ovsdb, name) {
                let missing = format!("bridge {name}, which bridge_mappings names but which does not exist");
                publish(&self.link, Link::Down(missing));
            }
            opened
        };
        let openflow = self.life.wait_for_paced(format!("bridge {name}"), Backoff::LOCAL, attempt).await;
        if spec.setup.hashing {
            let connection = HashGroups::connect(&sockets::management(settings, name), timeouts).await?;
            self.flows.groups.connection.replace(Some(connection));
        }
        if spec.kind == Kind::Integration {
            fragments::prepare(settings, &openflow).await?;
        }
        self.openflow.replace(Some(openflow.clone()));
        Ok(openflow)
    }

    /// Looks at the flows that are there, and says whether they are an agent's, to be left alone for now.
    async fn adopt(&self, openflow: &OpenFlow) -> Result<bool> {
        let (settings, origin, kind) = (&self.links.settings, self.session.origin, self.flows.spec.kind);
        let is_taken_over = *self.links.takeover.call(FollowTakeover).await.borrow();
        if is_taken_over || (origin.is_earlier_process && settings.agent.drop_flows_on_start) {
            return Ok(false);
        }
        let flows = openflow.flows((kind == Kind::Integration).then_some(integration::table::CANARY)).await?;
        // This cache's own flows would bring back what was removed while the switch was away.
        if kind == Kind::Tunnel && settings.agent.l2_population && origin.is_first_takeover {
            for (network, found) in forwarding::recover(settings, &self.session.ovsdb, &flows) {
                self.links.cache.cast(SeedForwarding(network, found));
            }
        }
        Ok(flows.iter().any(|flow| flow.cookie != 0))
    }

    fn set_base(&self) {
        let (spec, snooping) = (&self.flows.spec, self.links.settings.ovs.igmp_snooping_enable);
        let inward = spec.pair.as_ref().and_then(|pair| number(&self.session.ovsdb, &pair.outer.name).ok());
        let base = match spec.kind {
            Kind::Integration => [integration::base(snooping), (self.links.shared_flows)()].concat(),
            Kind::Tunnel => tunnel::base(inward),
            Kind::Physical => physical::base(inward),
        };
        self.flows.revise(|desired| desired.set(Owner::Bridge, base.into()));
    }

    async fn keep_rows(&self) -> Result<Infallible> {
        let (spec, ovsdb) = (&self.flows.spec, &self.session.ovsdb);
        let mut changes = ovsdb.subscribe();
        let ends: Vec<&String> = spec.pair.iter().flat_map(|pair| [&pair.inner.name, &pair.outer.name]).collect();
        loop {
            let changed = changes.next().await?;
            let touched = |&name: &&String| changed.ports.contains(name) || changed.interfaces.contains(name);
            // Without its row, the bridge is about to close the connection.
            let is_concerned = changed.bridges.contains(spec.name()) || ends.iter().any(touched);
            if !is_concerned || !rows::has_bridge(ovsdb, spec.name()) {
                continue;
            }
            let reconcile = async || apply(ovsdb, |replica, change| spec.setup.reconcile(replica, change)).await;
            session::until_accepted(&self.life, "put the bridge's row right", reconcile).await?;
            let Some(pair) = &spec.pair else { continue };
            while !self.try_to_link(pair).await?
                || ovsdb.read(|replica| ends.iter().any(|name| replica.interfaces.named(name).is_none()))
            {
                sleep(ADD_AGAIN).await;
            }
        }
    }

    /// Says whether the attempt came to its end. A fault of one link must not restart the other bridges.
    async fn try_to_link(&self, pair: &Pair) -> Result<bool> {
        let (link, has_ended) = match self.link(pair).await {
            Ok(link) => (link, true),
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => (Link::Down(format!("the link to bridge {}: {error:#}", self.flows.spec.name())), false),
        };
        publish(&self.link, link);
        Ok(has_ended)
    }

    /// Joins the two bridges, but not before both drop what they should not get from the other.
    async fn link(&self, pair: &Pair) -> Result<Link> {
        let (name, ovsdb) = (self.flows.spec.name(), &self.session.ovsdb);
        apply(ovsdb, |replica, change| pair.reconcile(replica, change)).await?;
        if pair.veth && Netlink::host()?.link(&pair.inner.name).await?.is_none() {
            // The userspace datapath would go on listening to the device that has gone.
            apply(ovsdb, |_, change| pair.part(change)).await?;
        }
        let numbers = || anyhow::Ok((number(ovsdb, &pair.inner.name)?, number(ovsdb, &pair.outer.name)?));
        let joined = rows::plan(ovsdb, |replica, change| pair.join(replica, change)).is_empty();
        if !joined && numbers().is_err() {
            // The flow that drops needs the number. An earlier incarnation may have added an end without waiting for it.
            ovsdb.apply(rows::plan(ovsdb, |_, change| pair.part(change))).await?;
            numbers()?;
        }
        self.set_base();
        if !joined {
            publish(&self.link, Link::Down(format!("the link to bridge {name}")));
            let inner = self.links.integration.call(Await(Condition::Confirmed(Owner::Bridge))).await;
            for confirmed in [inner, self.flows.wait_for(Condition::Confirmed(Owner::Bridge))] {
                confirmed.wait().await.map_err(|refusal| anyhow!(refusal))?;
            }
        }
        if !joined || numbers().is_err() {
            if pair.veth {
                raise_veth(pair, self.links.settings.agent.veth_mtu).await?;
            }
            ovsdb.apply(rows::plan(ovsdb, |replica, change| pair.join(replica, change))).await?;
            self.set_base();
        }
        Ok(match numbers() {
            Ok((inner, outer)) => Link::Up { inner, outer },
            Err(error) => Link::Down(format!("the link to bridge {name}: {error}")),
        })
    }
}

fn is_unanswered(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Timeout { .. } | Error::Closed { .. }))
}

/// Makes a change, if one is needed, and waits for ovs-vswitchd to act on it.
async fn apply(ovsdb: &Ovsdb, edit: impl FnOnce(&Replica, &mut Transaction)) -> Result<()> {
    let change = rows::plan(ovsdb, edit);
    if change.is_empty() { Ok(()) } else { Ok(ovsdb.apply(change).await?) }
}

fn number(ovsdb: &Ovsdb, name: &str) -> Result<OfPort> {
    ovsdb.read(|replica| {
        let interface = replica.interfaces.named(name).with_context(|| format!("{name} is missing"))?;
        interface.number().ok_or_else(|| anyhow!("{name}: {}", interface.error.as_deref().unwrap_or("no number yet")))
    })
}

async fn raise_veth(Pair { inner, outer, .. }: &Pair, mtu: u32) -> Result<()> {
    let host = Netlink::host()?;
    if host.link(&inner.name).await?.is_none() {
        host.add_local_veth(&inner.name, &outer.name).await?;
    }
    for name in [&inner.name, &outer.name] {
        let lone = || format!("{} exists without its veth peer {}; delete it", inner.name, outer.name);
        host.raise(&host.link(name).await?.with_context(lone)?, None, Some(mtu)).await?;
    }
    Ok(())
}
