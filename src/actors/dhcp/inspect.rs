//! The DHCP agent's answers to `isospin explain` and `isospin verify`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use isospin_model::PortId;
use tokio::time::{Instant, timeout_at};

use super::agent::Agent;
use crate::{
    actors::{
        daemon,
        namespace::pull::{self, Source},
    },
    host::{daemon::Process, netns::Netns},
    msgs::{
        inspect::{Difference, Step},
        network_info::NetworkInfo,
    },
    plan::dnsmasq::port,
};

const STEP: &str = "dhcp";

impl Agent {
    pub(crate) async fn explain(&self, port: PortId) -> Result<Vec<Step>> {
        let networks = self.networks.wanted();
        let Some(network) = networks.iter().find(|network| network.ports.contains_key(&port)) else {
            return Ok(Vec::new());
        };
        let id = network.id;
        let dnsmasq = match Netns::open(&self.site.namespace_name(id)).await? {
            Some(netns) => Process::find(&self.dnsmasq(id), &netns).await,
            None => None,
        };
        let step = match (self.awaited.borrow().get(&id), dnsmasq, self.ready.served_at(id, port)) {
            (Some(what), None, _) | (Some(what), _, None) => {
                Step::awaited(STEP, format_args!("the network's DHCP server is waiting for {what}"))
            }
            (None, None, _) => {
                Step::awaited(STEP, format_args!("dnsmasq is not running; see `isospin tree /dhcp/networks/{id}`"))
            }
            (None, Some(_), None) => Step::awaited(STEP, "dnsmasq has not been told of the port yet"),
            (_, Some(_), Some(_)) if self.ready.is_unreported(port) => {
                let why = self.bus.outage().unwrap_or_else(|| "it has not answered".to_owned());
                Step::awaited(STEP, format_args!("dnsmasq knows the port, but the server has not heard so: {why}"))
            }
            (_, Some(process), at) => Step::done(STEP, at, format_args!("dnsmasq (pid {}) knows it", process.pid())),
        };
        Ok(vec![step])
    }

    pub(crate) async fn verify(&self) -> Result<Vec<Difference>> {
        ensure!(self.networks.is_complete(), "the server has not yet said which networks this host serves");
        let stray = |id| Difference::new(format_args!("network {id}"), "it is not served here, but has left something");
        let deadline = Instant::now() + pull::VERIFY_WITHIN;
        let mut differences = pull::for_verify(self).await;
        // Those that remain are named next.
        timeout_at(deadline, self.large.all_finished()).await.ok();
        differences.extend(self.large.awaited());
        differences.extend(self.strays().await.into_iter().filter(|&id| !self.large.contains(id)).map(stray));
        for network in self.networks.wanted() {
            let problems = self.problems(&network).await?;
            differences
                .extend(problems.iter().map(|text| Difference::new(format_args!("network {}", network.id), text)));
        }
        Ok(differences)
    }

    async fn problems(&self, network: &Arc<NetworkInfo>) -> Result<Vec<String>> {
        let (settings, name) = (&self.site.settings, self.site.namespace_name(network.id));
        let Some(own) = port::own(network, self.host()) else { return Ok(vec!["it has no DHCP port".to_owned()]) };
        let Some(netns) = Netns::open(&name).await? else { return Ok(vec![format!("namespace {name} is missing")]) };
        let mut problems = self.site.differences(&netns, &port::layout(network, own, settings)).await?;
        problems.extend((!port::covers(own, network)).then(|| "its DHCP port lacks a subnet's address".to_owned()));
        let rendered = self.render(network, own).await?;
        problems.extend(daemon::differences(&self.dnsmasq(network.id), &netns, &rendered.args, rendered.files).await?);
        Ok(problems)
    }
}
