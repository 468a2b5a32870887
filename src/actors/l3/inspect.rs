//! The L3 agent's answers to `isospin explain`, `verify` and `trace`.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};
use isospin_model::PortId;

use super::{
    agent::Agent,
    exit,
    names::{FIP_PREFIX, snat_name},
};
use crate::{
    actors::{
        daemon,
        namespace::pull::{self, Source},
    },
    host::{netfilter, netlink::Netlink, netns::Netns},
    msgs::{
        inspect::{Difference, Step},
        router_info::RouterInfo,
        trace::{self, Arrival},
    },
    plan::router::{self, Contents, neighbours::Neighbours},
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
        let mut differences = pull::for_verify(self).await;
        let server_answers = differences.is_empty();
        differences.extend(self.strays().await.into_iter().map(stray));
        for router in self.routers.wanted() {
            let mut problems = self.problems(&router).await?;
            if server_answers {
                match self.stale_neighbours(router.id).await {
                    Ok(stale) => problems.extend(stale),
                    Err(error) => problems.push(format!("its neighbours could not be compared: {error:#}")),
                }
            }
            differences.extend(problems.iter().map(|text| Difference::new(format_args!("router {}", router.id), text)));
        }
        for exit in self.fip_namespaces.registry.wanted() {
            let name = exit::namespace_name(exit.port.network_id);
            let (problems, _) = self.examine(&name, &self.plan_exit(&exit)).await?;
            differences.extend(problems.iter().map(|text| Difference::new(format_args!("namespace {name}"), text)));
        }
        for id in self.site.owners_by(FIP_PREFIX).await.into_iter().collect::<BTreeSet<_>>() {
            if id.parse().is_ok_and(|network| self.fip_namespaces.registry.get(network).is_none()) {
                differences.push(Difference::new(format_args!("namespace {FIP_PREFIX}{id}"), "no router here uses it"));
            }
        }
        Ok(differences)
    }

    pub(crate) fn trace(&self, arrival: &Arrival) -> Option<trace::Step> {
        let plan = |info: &RouterInfo| {
            router::plan(info, &self.fip_allocator.borrow().allotment(info.id), &Neighbours::new(), &self.site.settings)
        };
        self.routers.wanted().iter().find_map(|info| plan(info).cross(info, arrival))
    }

    /// How a namespace differs from its plan, and whether it stands by.
    async fn examine(&self, name: &str, contents: &Contents) -> Result<(Vec<String>, bool)> {
        let Some(netns) = Netns::open(name).await? else {
            return Ok((vec![format!("namespace {name} is missing")], false));
        };
        let stands_by = contents.layout.stands_by(&Netlink::within(&netns).await?.observe().await?);
        let mut problems = self.site.differences(&netns, &contents.layout).await?;
        if !netfilter::is_installed(&netns, &contents.rules.script()).await? {
            problems.push("the nftables rules are not the wanted ones".to_owned());
        }
        for (parameter, value) in netns.differing_sysctls(contents.sysctls(stands_by)).await? {
            problems.push(format!("net/{parameter} is not {value}"));
        }
        Ok((problems, stands_by))
    }

    async fn problems(&self, router: &Arc<RouterInfo>) -> Result<Vec<String>> {
        let (id, allotment) = (router.id, self.fip_allocator.borrow().allotment(router.id));
        let (known, plan) = (self.subnets.neighbours(id), self.plan(router, allotment).await?);
        let (name, snat) = (self.site.namespace_name(id), snat_name(id));
        let (mut problems, stands_by) = self.examine(&name, &plan.main).await?;
        let subnets = router.interfaces.iter().flat_map(|port| &port.fixed_ips).map(|own| own.subnet_id);
        let unknown = subnets.filter(|subnet| router.distributed && !known.contains_key(subnet));
        problems.extend(unknown.map(|subnet| format!("the server has not yet said who is on subnet {subnet}")));
        match &plan.snat {
            Some(contents) => {
                problems.extend(self.examine(&snat, contents).await?.0.iter().map(|text| format!("in {snat}, {text}")));
            }
            None if Netns::open(&snat).await?.is_some() => {
                problems.push(format!("namespace {snat} is not wanted"));
            }
            None => {}
        }
        if router::distributed::needs_fip_namespace(router, &self.site.settings) && plan.branch.is_none() {
            problems.push("this host has no port on the external network".to_owned());
        }

        let (gateway_name, layout) = plan.snat.as_ref().map_or((&name, &plan.main.layout), |own| (&snat, &own.layout));
        if let Some(netns) = Netns::open(gateway_name).await?.filter(|_| layout.vrrp.is_some()) {
            let (args, files) = self.keepalived_order(id, &netns, layout).await;
            problems.extend(daemon::differences(&self.keepalived(id), &netns, &args, files).await?);
        }
        if let Some((text, netns)) = plan.radvd.filter(|_| !stands_by).zip(Netns::open(&name).await?) {
            let spec = self.radvd_spec(id, netns, text).await;
            problems.extend(daemon::differences(&self.radvd(id), &spec.netns, &spec.args, spec.files).await?);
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
    let others = [(&router.snat_interfaces[..], "an SNAT port"), (router.ha_interface.as_slice(), "an HA port")];
    let others = others.into_iter().filter(|(ports, _)| ports.iter().any(|own| own.id == port));
    gateway.chain(interface).chain(others.map(|(_, part)| part.to_owned())).chain(floating).chain(forwarded).collect()
}
