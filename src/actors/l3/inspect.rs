//! The L3 agent's answers to `isospin explain`, `verify` and `trace`.

use anyhow::{Result, ensure};
use isospin_model::PortId;

use super::Agent;
use crate::{
    actors::{daemon, namespace::pull::Source},
    host::{netfilter, netns::Netns},
    msgs::{
        inspect::{Difference, Step},
        router_info::RouterInfo,
        trace::{self, Arrival},
    },
    plan::router,
};

impl Agent {
    /// A step for each router that the port belongs to, or that has a floating IP or a forwarding for it.
    pub(crate) async fn explain(&self, port: PortId) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for router in self.routers.wanted() {
            let parts = parts(&router, port);
            if parts.is_empty() {
                continue;
            }
            let (id, parts) = (router.id, parts.join(", "));
            steps.push(match self.problems(&router).await?.first() {
                None => Step::done("router", None, format_args!("{parts} of router {id}")),
                Some(problem) => Step::awaited("router", format_args!("{parts} of router {id}, where {problem}")),
            });
        }
        Ok(steps)
    }

    pub(crate) async fn verify(&self) -> Result<Vec<Difference>> {
        ensure!(self.routers.is_complete(), "the server has not yet said which routers this host runs");
        let stray = |id| Difference::new(format_args!("router {id}"), "it is not run here, but has left something");
        let mut differences: Vec<_> = self.strays().into_iter().map(stray).collect();
        for router in self.routers.wanted() {
            let problems = self.problems(&router).await?;
            differences.extend(problems.iter().map(|text| Difference::new(format_args!("router {}", router.id), text)));
        }
        Ok(differences)
    }

    pub(crate) fn trace(&self, arrival: &Arrival) -> Option<trace::Step> {
        self.routers.wanted().iter().find_map(|info| router::plan(info, &self.site.settings).cross(info, arrival))
    }

    async fn problems(&self, router: &RouterInfo) -> Result<Vec<String>> {
        let (id, name) = (router.id, self.site.namespace_name(router.id));
        let Some(netns) = Netns::open(&name)? else { return Ok(vec![format!("namespace {name} is missing")]) };
        let plan = router::plan(router, &self.site.settings);
        let mut problems = self.site.differences(&netns, &plan.layout).await?;
        if !netfilter::is_installed(&netns, &plan.rules).await? {
            problems.push("the nftables rules are not the wanted ones".to_owned());
        }
        for (parameter, value) in netns.differing_sysctls(plan.sysctls).await? {
            problems.push(format!("net/{parameter} is not {value}"));
        }
        if let Some(text) = plan.radvd {
            problems.extend(daemon::differences(
                &self.radvd(id),
                &netns,
                &self.radvd_args(id),
                &[(self.radvd_file(id), text)],
            ));
        }
        Ok(problems)
    }
}

fn parts(router: &RouterInfo, port: PortId) -> Vec<String> {
    let gateway = router.gw_port.iter().filter(|own| own.id == port).map(|_| "the gateway".to_owned());
    let interface = router.interfaces.iter().filter(|own| own.id == port).map(|_| "an interface".to_owned());
    let floating = router.floating_ips.iter().filter(|floating| floating.port_id == Some(port));
    let floating = floating.map(|floating| format!("floating IP {}", floating.floating_ip_address));
    let forwarded = router.forwardings.iter().filter(|forwarding| forwarding.internal_port_id == Some(port));
    let forwarded =
        forwarded.map(|f| format!("{} {}:{}", f.protocol, f.floating_ip_address, f.external_port_range.start()));
    gateway.chain(interface).chain(floating).chain(forwarded).collect()
}
