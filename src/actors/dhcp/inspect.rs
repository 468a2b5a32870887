//! The DHCP agent's answers to `isospin explain` and `isospin verify`.

use std::{rc::Rc, sync::Arc};

use actix::Addr;
use anyhow::{Context, Result};
use isospin_model::PortId;
use isospin_supervision::{Call, until};
use tokio::time::{Instant, timeout_at};

use super::{agent::Agent, cache::NetworkCache, large};
use crate::{
    actors::{daemon, namespace::pull},
    host::{daemon::Process, netns::Netns},
    msgs::{
        actors::dhcp::{FollowLargePulls, ListNetworks, PortProgress, ReadNetwork, ReadPortProgress},
        inspect::{Difference, Step},
        network_info::NetworkInfo,
    },
    plan::dnsmasq::{port, segments},
};

const STEP: &str = "dhcp";

pub(crate) struct Inspector {
    pub agent: Rc<Agent>,
    pub cache: Addr<NetworkCache>,
}

impl Inspector {
    pub(crate) async fn explain(&self, port: PortId) -> Result<Vec<Step>> {
        let Some(progress) = self.cache.call(ReadPortProgress(port)).await else { return Ok(Vec::new()) };
        let PortProgress { network: id, awaited, served_at, is_unreported } = progress;
        let network = self.cache.call(ReadNetwork(id)).await.map(|(network, _)| network);
        if let Some((network, known)) = network.as_ref().and_then(|it| Some((it, it.ports.get(&port)?))) {
            let is_remote = network.non_local_subnets.iter().any(|subnet| known.address_in(subnet.id).is_some());
            if is_remote {
                return Ok(Vec::new());
            }
            let local = segments::local(network, self.agent.host());
            if let Some(segment) = local.iter().find(|it| it.id.is_some() && it.own.is_none() && it.has(known)) {
                let lacking = awaited.unwrap_or_else(|| format!("a DHCP port{}", segment.place()));
                return Ok(vec![Step::awaited(STEP, format_args!("its segment is not served: waiting for {lacking}"))]);
            }
        }
        let dnsmasq = match Netns::open(&self.agent.local.namespace_name(id)).await? {
            Some(netns) => Process::find(&self.agent.dnsmasq(id), &netns).await,
            None => None,
        };
        let step = match (awaited, dnsmasq, served_at) {
            (Some(what), None, _) | (Some(what), _, None) => {
                Step::awaited(STEP, format_args!("the network's DHCP server is waiting for {what}"))
            }
            (None, None, _) => {
                Step::awaited(STEP, format_args!("dnsmasq is not running; see `isospin tree /dhcp/networks/{id}`"))
            }
            (None, Some(_), None) => Step::awaited(STEP, "dnsmasq has not been told of the port yet"),
            (_, Some(_), Some(_)) if is_unreported => {
                let why = self.agent.bus.outage().unwrap_or_else(|| "it has not answered".to_owned());
                Step::awaited(STEP, format_args!("dnsmasq knows the port, but the server has not heard so: {why}"))
            }
            (_, Some(process), at) => Step::done(STEP, at, format_args!("dnsmasq (pid {}) knows it", process.pid())),
        };
        Ok(vec![step])
    }

    pub(crate) async fn verify(&self) -> Result<Vec<Difference>> {
        let deadline = Instant::now() + pull::VERIFY_WITHIN;
        let pulled = pull::for_verify(&self.cache).await;
        let mut differences = pulled.context("the server has not yet said which networks this host serves")?;
        let mut large_pulls = self.cache.call(FollowLargePulls).await;
        // Those that remain are named next.
        timeout_at(deadline, until(&mut large_pulls, |pulls| pulls.networks.is_empty())).await.ok();
        differences.extend(large::awaited(&large_pulls.borrow()));

        let mut strays = self.agent.networks_on_host().await;
        strays.retain(|id| !large_pulls.borrow().networks.contains_key(id));
        let networks = self.cache.call(ListNetworks).await;
        for network in networks.iter() {
            strays.remove(&network.id);
        }
        let about = |id, problem: &str| Difference::new(format_args!("network {id}"), problem);
        differences.extend(strays.into_iter().map(|id| about(id, "it is not served here, but has left something")));
        for network in networks {
            differences.extend(self.agent.problems(&network).await?.iter().map(|text| about(network.id, text)));
        }
        Ok(differences)
    }
}

impl Agent {
    async fn problems(&self, network: &Arc<NetworkInfo>) -> Result<Vec<String>> {
        let (settings, name) = (&self.local.settings, self.local.namespace_name(network.id));
        let mut problems = Vec::new();
        for segment in segments::local(network, self.host()) {
            match segment.own {
                None => problems.push(format!("it has no DHCP port{}", segment.place())),
                Some(own) if segment.is_covered_by(own) => {}
                Some(_) => problems.push(format!("its DHCP port{} lacks a subnet's address", segment.place())),
            }
        }
        let surplus = segments::surplus(network, self.host());
        problems.extend(surplus.iter().map(|port| format!("DHCP port {} serves no segment here", port.id)));
        let own = segments::serving(network, self.host());
        if own.is_empty() {
            return Ok(problems);
        }
        let Some(netns) = Netns::open(&name).await? else { return Ok(vec![format!("namespace {name} is missing")]) };
        problems.extend(self.local.differences(&netns, &port::layout(network, &own, settings)).await?);
        let rendered = self.render(network, &own).await?;
        problems.extend(daemon::differences(&self.dnsmasq(network.id), &netns, &rendered.args, rendered.files).await?);
        Ok(problems)
    }
}
