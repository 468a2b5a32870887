//! One network's actors. The first keeps the port and the namespace, and tells the others what is wanted of them.

use std::{rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use anyhow::Result;
use futures::future::OptionFuture;
use isospin_model::NetworkId;
use isospin_supervision::{Backoff, Call, Child, Life};
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

use super::{
    agent::Agent,
    cache::NetworkCache,
    claim::Claimant,
    dnsmasq::Dnsmasq,
    namespace::DhcpNamespace,
    starts::{self, Starts},
};
use crate::{
    actors::{
        daemon::{DaemonControl, DaemonSpec},
        metadata::Scope,
        namespace::{LeftOut, Member, MetadataSlot},
        ovsdb::task_on_switch,
    },
    host::{files, netns::Netns},
    msgs::{
        actors::dhcp::{Generation, ReadNetwork, ServedNetworkChanged, SetAwaited},
        dhcp::{ReleaseDhcpPort, device_id},
        network_info::{NetworkInfo, Port},
    },
    plan::dnsmasq::{
        self, Bindings,
        port::{self, Metadata},
    },
};

const CLAIM_RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// Changes that come within this time of a reload share the next one.
const RELOAD_SPACING: Duration = Duration::from_millis(20);
/// dnsmasq reads every host again at each reload, and answers nobody meanwhile.
const SPACING_PER_PORT: Duration = Duration::from_micros(100);
const LONGEST_SPACING: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct NetworkLinks {
    pub agent: Rc<Agent>,
    pub cache: Addr<NetworkCache>,
    pub starts: Addr<Starts>,
}

#[derive(Clone)]
pub(crate) struct Network {
    agent: Rc<Agent>,
    cache: Addr<NetworkCache>,
    starts: Addr<Starts>,
    member: Member<NetworkId, NetworkInfo>,
    dnsmasq: Rc<DaemonControl<Dnsmasq>>,
    metadata: MetadataSlot,
}

impl Network {
    pub(crate) fn new(links: &NetworkLinks, member: Member<NetworkId, NetworkInfo>) -> Self {
        let NetworkLinks { agent, cache, starts } = links.clone();
        let dnsmasq = DaemonControl::new(agent.dnsmasq(member.key), &agent.local);
        let metadata = MetadataSlot::new(&agent.local.settings);
        Self { agent, cache, starts, member, dnsmasq, metadata }
    }

    pub(crate) fn namespace(&self) -> Child {
        let network = self.clone();
        task_on_switch("namespace", move |life| network.clone().run(life))
    }

    pub(crate) fn dnsmasq(&self) -> Child {
        self.dnsmasq.child()
    }

    pub(crate) fn metadata_proxy(&self) -> Option<Child> {
        let dhcp = &self.agent.local.settings.dhcp;
        (dhcp.enable_isolated_metadata || dhcp.force_metadata).then(|| self.metadata.child())
    }

    async fn run(mut self, life: Life) -> Result<()> {
        loop {
            if let Some(project) = self.member.wanted().map(|network| network.project_id.clone()) {
                self.serve_in_turn(&life, project).await?;
            }
            self.clear(&life).await?;
            self.release_port().await;
            info!("stopped serving the network");
            self.member.leave().await;
        }
    }

    /// Serves the network once its turn to start has come.
    async fn serve_in_turn(&mut self, life: &Life, project: Option<String>) -> Result<()> {
        let (starts, may_start, started) = (self.starts.clone(), Notify::new(), Notify::new());
        let keep_turn = async {
            let start = async {
                may_start.notify_one();
                started.notified().await;
            };
            starts::in_turn(&starts, project, start).await?;
            std::future::pending::<Result<()>>().await
        };
        let serve = async {
            life.waiting("other networks to start");
            may_start.notified().await;
            life.waiting("a DHCP port and its namespace");
            self.serve(life, &started).await
        };
        tokio::select! {
            biased;
            never = keep_turn => never,
            served = serve => served,
        }
    }

    /// Returns when the network is no longer wanted. Notifies `started` once it has done what it can.
    async fn serve(&mut self, life: &Life, started: &Notify) -> Result<()> {
        let (agent, name) = (self.agent.clone(), self.agent.local.namespace_name(self.member.key));
        let (mut claimant, mut failures) = (Claimant::default(), 0);
        let (mut namespace, mut left_out) = (None::<DhcpNamespace>, LeftOut::default());
        while let Some((network, planned)) = self.read().await {
            let unclaimed = match claimant.settle(&agent, &self.cache, &network).await {
                Ok(true) => None,
                Ok(false) => continue,
                Err(error) => Some(format!("a DHCP port: {error:#}")),
            };
            failures = if unclaimed.is_some() { failures + 1 } else { 0 };

            // A port that lacks a new subnet's address still serves the others.
            let mut awaited = None;
            if let Some(own) = port::own(&network, agent.host()) {
                let _busy = life.busy("setting up the namespace", TIMEOUT);
                let namespace = match &mut namespace {
                    Some(namespace) => namespace,
                    None => namespace.insert(DhcpNamespace::open(&agent.local, &name).await?),
                };
                if !namespace.netns().is_named().await? {
                    life.lost("the namespace was deleted");
                    return std::future::pending().await;
                }
                awaited = self.apply(life, namespace, &network, own, planned, &mut left_out).await?;
            } else if namespace.take().is_some() || failures == 1 {
                self.clear(life).await?;
            }
            let spacing = RELOAD_SPACING + SPACING_PER_PORT.mul_f64(network.ports.len() as f64);
            let project = network.project_id.clone();
            drop(network);

            let is_stalled = unclaimed.is_some() || awaited.is_some();
            self.cache.cast(SetAwaited(self.member.key, unclaimed.clone().or(awaited.clone())));
            unclaimed.or(awaited).map_or_else(|| life.ready(), |what| life.waiting(what));
            started.notify_one();
            sleep(spacing.min(LONGEST_SPACING)).await;
            tokio::select! {
                () = self.member.changed() => self.starts.cast(ServedNetworkChanged(project)),
                Some(disturbed) = OptionFuture::from(namespace.as_mut().map(DhcpNamespace::disturbed)) => disturbed?,
                () = sleep(CLAIM_RETRY.delay(failures.max(2) - 1)), if is_stalled => {}
            }
        }
        Ok(())
    }

    /// Any change from now on wakes the actor again.
    async fn read(&mut self) -> Option<(Arc<NetworkInfo>, Generation)> {
        self.member.wanted()?;
        self.cache.call(ReadNetwork(self.member.key)).await
    }

    async fn apply(
        &self,
        life: &Life,
        namespace: &mut DhcpNamespace,
        network: &Arc<NetworkInfo>,
        own: &Port,
        planned: Generation,
        left_out: &mut LeftOut,
    ) -> Result<Option<String>> {
        let (agent, settings) = (&self.agent, &self.agent.local.settings);
        let mut layout = port::layout(network, own, settings);
        let progress = namespace.converge(&layout).await?;
        let Some(device) = layout.devices.pop().filter(|_| progress.awaited.is_none()) else {
            return Ok(progress.awaited);
        };

        let Rendered { args, files, bindings, refused, metadata } = agent.render(network, own).await?;
        let left_out = left_out.update(refused.into_iter().chain(progress.refused.into_values()));
        life.note(format_args!("{}, {} ports{left_out}", device.name, network.ports.len()));

        let hooks = Dnsmasq {
            network: network.id,
            directory: agent.directory(network.id),
            log_directory: dnsmasq::log_directory(network.id, settings),
            device,
            bindings,
            cache: self.cache.clone().recipient(),
            planned,
        };
        self.dnsmasq.set(DaemonSpec { netns: namespace.netns().clone(), args, files, hooks });
        let scope = metadata.map(|metadata| match metadata {
            Metadata::Network => Scope::Network(network.id),
            Metadata::Router(router) => Scope::Router(router),
        });
        self.metadata.set(namespace.netns(), scope);
        Ok(None)
    }

    /// Removes all that the network has on this host.
    async fn clear(&self, life: &Life) -> Result<()> {
        let (id, local) = (self.member.key, &self.agent.local);
        let _busy = life.busy("removing the namespace", TIMEOUT);
        let name = local.namespace_name(id);
        let netns = Netns::open(&name).await?;
        self.dnsmasq.stop(netns.as_ref()).await?;
        self.metadata.stop(netns.as_ref(), Scope::Network(id)).await?;
        drop(netns);
        local.destroy(&name, life).await?;
        files::discard(self.agent.directory(id)).await
    }

    /// If this fails and the network is still scheduled here, the next pull of everything leads to another try.
    async fn release_port(&mut self) {
        let (network_id, host) = (self.member.key, self.agent.host().to_owned());
        if self.member.wanted().is_some() {
            return;
        }
        let release = ReleaseDhcpPort { network_id, device_id: device_id(network_id, &host), host };
        if let Err(error) = self.agent.bus.call_server(&release).await {
            warn!("could not give the DHCP port back: {error}");
        }
    }
}

/// All that depends on every port of a network.
pub(super) struct Rendered {
    pub args: Vec<String>,
    pub files: Arc<[files::Wanted]>,
    bindings: Arc<Bindings>,
    refused: Vec<String>,
    metadata: Option<Metadata>,
}

impl Agent {
    /// A large network takes long, so it is rendered off the thread that the actors share.
    pub(super) async fn render(&self, network: &Arc<NetworkInfo>, own: &Port) -> Result<Rendered> {
        let (directory, settings) = (self.directory(network.id), self.local.settings.clone());
        let (network, own) = (network.clone(), own.clone());
        let rendered = files::blocking(move || {
            let dnsmasq::Config { args, files, bindings, refused } =
                dnsmasq::config(&network, &own, &directory, &settings);
            let file = |(name, text)| files::Wanted { path: directory.join(name), text, private_to: None };
            let (files, metadata) = (files.into_iter().map(file).collect(), port::metadata(&network, &settings));
            Ok(Rendered { args, files, bindings: Arc::new(bindings), refused, metadata })
        });
        rendered.await
    }
}
