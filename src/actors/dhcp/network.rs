//! One network's actors. The first keeps the ports and the namespace, and tells the others what is wanted of them.

use std::{collections::BTreeSet, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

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
    claim::{Claimant, Settled},
    dnsmasq::Dnsmasq,
    namespace::DhcpNamespace,
    segment_files,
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
        dhcp::device_id,
        network_info::{NetworkInfo, Port},
    },
    plan::dnsmasq::{
        self, Bindings, file,
        port::{self, Metadata},
        segments,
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
            if let Err(error) = self.release_ports().await {
                warn!("could not give the DHCP port back: {error:#}");
            }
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
                Settled::Yes => None,
                Settled::NotYet => continue,
                Settled::Failed(lacking) => Some(lacking),
            };
            failures = if unclaimed.is_some() { failures + 1 } else { 0 };

            // A port that lacks a new subnet's address still serves the others, as do the other segments' ports.
            let (own, mut awaited) = (segments::serving(&network, agent.host()), None);
            if !own.is_empty() {
                let _busy = life.busy("setting up the namespace", TIMEOUT);
                let namespace = match &mut namespace {
                    Some(namespace) => namespace,
                    None => namespace.insert(DhcpNamespace::open(&agent.local, &name).await?),
                };
                if !namespace.netns().is_named().await? {
                    life.lost("the namespace was deleted");
                    return std::future::pending().await;
                }
                awaited = self.apply(life, namespace, &network, &own, planned, &mut left_out).await?;
            } else if namespace.take().is_some() || failures == 1 {
                self.clear(life).await?;
            }
            let spacing = RELOAD_SPACING + SPACING_PER_PORT.mul_f64(network.ports.len() as f64);
            let project = network.project_id.clone();
            drop((network, own));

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
        own: &[Port],
        planned: Generation,
        left_out: &mut LeftOut,
    ) -> Result<Option<String>> {
        let (agent, settings) = (&self.agent, &self.agent.local.settings);
        let layout = port::layout(network, own, settings);
        let progress = namespace.converge(&layout).await?;
        if progress.awaited.is_some() {
            return Ok(progress.awaited);
        }

        let Rendered { args, files, segments, bindings, refused, metadata } = agent.render(network, own).await?;
        let left_out = left_out.update(refused.into_iter().chain(progress.refused.into_values()));
        let names = Vec::from_iter(layout.devices.iter().map(|device| device.name.as_str())).join(" and ");
        life.note(format_args!("{names}, {} ports{left_out}", network.ports.len()));

        let hooks = Dnsmasq {
            network: network.id,
            directory: agent.directory(network.id),
            log_directory: dnsmasq::log_directory(network.id, settings),
            segments,
            devices: layout.devices,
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

    /// Removes all that the network has on this host, but for its segments' directories.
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
    async fn release_ports(&mut self) -> Result<()> {
        let (id, host, confs) = (self.member.key, self.agent.host(), self.agent.files.clone());
        // Only these still say which segments had a port, so they go last.
        let directories = files::blocking(move || Ok(segment_files::find(&confs, id))).await?;
        let per_segment = directories.iter().map(|(name, _)| segments::device_id_for(name, id, host));
        for device_id in BTreeSet::from_iter(per_segment.chain([device_id(id, host)])) {
            if self.member.wanted().is_some() {
                return Ok(());
            }
            self.agent.release_port(id, device_id).await?;
        }
        for (_, directory) in directories {
            files::discard(directory).await?;
        }
        Ok(())
    }
}

/// All that depends on every port of a network.
pub(super) struct Rendered {
    pub args: Vec<String>,
    pub files: Arc<[files::Wanted]>,
    segments: Vec<PathBuf>,
    bindings: Arc<Bindings>,
    refused: Vec<String>,
    metadata: Option<Metadata>,
}

impl Agent {
    /// A large network takes long, so it is rendered off the thread that the actors share.
    pub(super) async fn render(&self, network: &Arc<NetworkInfo>, own: &[Port]) -> Result<Rendered> {
        let (directory, settings) = (self.directory(network.id), self.local.settings.clone());
        let (network, own) = (network.clone(), own.to_vec());
        let rendered = files::blocking(move || {
            let dnsmasq::Config { args, files, segment_options, bindings, refused } =
                dnsmasq::config(&network, &own, &directory, &settings);
            let segments = segment_options.keys().cloned().collect();
            let common = files.into_iter().map(|(name, text)| (directory.join(name), text));
            let by_segment = segment_options.into_iter().map(|(directory, text)| (directory.join(file::OPTIONS), text));
            let files = common.chain(by_segment).map(|(path, text)| files::Wanted { path, text, private_to: None });
            let metadata = port::metadata(&network, &settings);
            Ok(Rendered { args, files: files.collect(), segments, bindings: Arc::new(bindings), refused, metadata })
        });
        rendered.await
    }
}
