//! The L3 agent's answers to `isospin explain`, `verify` and `trace`.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use isospin_model::PortId;
use isospin_supervision::Call;

use super::{
    fip_namespace,
    links::RouterLinks,
    names::{FIP_PREFIX, fip_name, snat_name},
    pull::routers_on_host,
};
use crate::{
    actors::{daemon, namespace::pull},
    host::{netfilter, netlink::Netlink, netns::Netns},
    msgs::{
        actors::l3::{FollowVethPairs, ListFipNamespaces, ListRouters, ReadAllocation, ReadNeighbours},
        inspect::{Difference, Step},
        objects::Direction,
        router_info::RouterInfo,
        trace::{self, Arrival},
    },
    plan::router::{self, Contents, limits, neighbours::Neighbours},
};

pub(crate) struct Inspector {
    pub links: RouterLinks,
}

impl Inspector {
    /// A step for each router that the port belongs to, or that has a floating IP, a forwarding or a proxy for it.
    pub(crate) async fn explain(&self, port: PortId) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for router in self.links.cache.call(ListRouters).await {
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
        let pulled = pull::for_verify(&self.links.cache).await;
        let mut differences = pulled.context("the server has not yet said which routers this host runs")?;
        let server_answers = differences.is_empty();
        let mut strays = routers_on_host(&self.links).await;
        let routers = self.links.cache.call(ListRouters).await;
        for router in routers.iter() {
            strays.remove(&router.id);
        }
        let about = |id, problem: &str| Difference::new(format_args!("router {id}"), problem);
        differences.extend(strays.into_iter().map(|id| about(id, "it is not run here, but has left something")));
        for router in routers {
            let mut problems = self.problems(&router).await?;
            if server_answers {
                match self.links.agent.stale_neighbours(router.id, &self.links.cache).await {
                    Ok(stale) => problems.extend(stale),
                    Err(error) => problems.push(format!("its neighbours could not be compared: {error:#}")),
                }
            }
            differences.extend(problems.iter().map(|text| about(router.id, text)));
        }
        differences.extend(self.verify_fip_namespaces().await?);
        Ok(differences)
    }

    async fn verify_fip_namespaces(&self) -> Result<Vec<Difference>> {
        let on_host = self.links.agent.local.owners_by(FIP_PREFIX).await;
        let mut unused = BTreeSet::from_iter(on_host.iter().filter_map(|id| id.parse().ok()));
        let all = self.links.fip_namespaces.call(ListFipNamespaces).await;
        let pairs = self.links.fip_allocator.call(FollowVethPairs).await.borrow().clone();
        let about = |network, problem: &str| Difference::new(format_args!("namespace {}", fip_name(network)), problem);
        let mut differences = Vec::new();
        for fip in &all {
            let network = fip.port.network_id;
            unused.remove(&network);
            let contents = fip_namespace::plan(fip, &all, &pairs, &self.links.agent.local.settings);
            let (problems, _) = self.examine(&fip_name(network), &contents).await?;
            differences.extend(problems.iter().map(|text| about(network, text)));
        }
        differences.extend(unused.into_iter().map(|network| about(network, "no router here uses it")));
        Ok(differences)
    }

    pub(crate) async fn trace(&self, arrival: &Arrival) -> Option<trace::Step> {
        for info in self.links.cache.call(ListRouters).await {
            let allocation = self.links.fip_allocator.call(ReadAllocation(info.id)).await;
            let plan = router::plan(&info, &allocation, &Neighbours::new(), &self.links.agent.local.settings);
            if let Some(step) = plan.cross(&info, arrival) {
                return Some(step);
            }
        }
        None
    }

    /// How a namespace differs from its plan, and whether it stands by.
    async fn examine(&self, name: &str, contents: &Contents) -> Result<(Vec<String>, bool)> {
        let Some(netns) = Netns::open(name).await? else {
            return Ok((vec![format!("namespace {name} is missing")], false));
        };
        let stands_by = contents.layout.stands_by(&Netlink::within(&netns).await?.observe().await?);
        let mut problems = self.links.agent.local.differences(&netns, &contents.layout).await?;
        if !netfilter::is_installed(&netns, &contents.rules.script()).await? {
            problems.push("the nftables rules are not the wanted ones".to_owned());
        }
        for (parameter, value) in netns.differing_sysctls(contents.sysctls(stands_by)).await? {
            problems.push(format!("net/{parameter} is not {value}"));
        }
        Ok((problems, stands_by))
    }

    async fn problems(&self, router: &Arc<RouterInfo>) -> Result<Vec<String>> {
        let (id, allocation) = (router.id, self.links.fip_allocator.call(ReadAllocation(router.id)).await);
        let known = self.links.cache.call(ReadNeighbours(id)).await;
        let plan = self.links.agent.plan(router, allocation, known.clone()).await?;
        let (name, snat) = (self.links.agent.local.namespace_name(id), snat_name(id));
        let (mut problems, stands_by) = self.examine(&name, &plan.main).await?;
        problems.extend(router.left_out.iter().cloned());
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
        if router::distributed::needs_fip_namespace(router, &self.links.agent.local.settings)
            && plan.fip_attachment.is_none()
        {
            problems.push("this host has no port on the external network".to_owned());
        }

        let (gateway_name, layout) = plan.snat.as_ref().map_or((&name, &plan.main.layout), |own| (&snat, &own.layout));
        if let Some(netns) = Netns::open(gateway_name).await?.filter(|_| layout.vrrp.is_some()) {
            let (args, files) = self.links.agent.keepalived_spec(id, &netns, layout).await;
            problems.extend(daemon::differences(&self.links.agent.keepalived(id), &netns, &args, files).await?);
            problems.extend(self.links.agent.conntrackd_problems(id, &netns, layout).await?);
        }
        if let Some(netns) = Netns::open(&name).await? {
            for extension in self.links.extensions.iter() {
                problems.extend(extension.problems(id, &netns, &plan, stands_by).await?);
            }
        }
        Ok(problems)
    }
}

fn parts(router: &RouterInfo, port: PortId) -> Vec<String> {
    let gateway = router
        .gw_port
        .iter()
        .filter(|own| own.id == port)
        .map(|own| format!("the gateway{}", limits_of(router, own.fixed_ips.iter().map(|ip| ip.ip_address))));
    let interface = router.interfaces.iter().filter(|own| own.id == port).map(|_| "an interface".to_owned());
    let floating = router.floating_ips.iter().filter(|floating| floating.port_id == Some(port));
    let floating = floating
        .map(|floating| floating.floating_ip_address)
        .map(|address| format!("floating IP {address}{}", limits_of(router, [address.into()])));
    let forwarded = router.forwardings.iter().filter(|forwarding| forwarding.internal_port_id == Some(port));
    let forwarded =
        forwarded.map(|f| format!("{} {}:{}", f.protocol, f.floating_ip_address, f.external_port_range.start()));
    let others = [(&router.snat_interfaces[..], "an SNAT port"), (router.ha_interface.as_slice(), "an HA port")];
    let others = others.into_iter().filter(|(ports, _)| ports.iter().any(|own| own.id == port));
    let proxied = router.ndp_proxies_here().filter(|proxy| proxy.port_id == port);
    let proxied = proxied.map(|proxy| format!("NDP proxy {}", proxy.ip_address));
    let own = gateway.chain(interface).chain(others.map(|(_, part)| part.to_owned()));
    own.chain(floating).chain(forwarded).chain(proxied).collect()
}

/// Empty if the addresses have none.
fn limits_of(router: &RouterInfo, addresses: impl IntoIterator<Item = IpAddr>) -> String {
    let mut found = Vec::new();
    for address in addresses {
        for direction in [Direction::Egress, Direction::Ingress] {
            found.extend(limits::describe(router, address, direction));
        }
    }
    if found.is_empty() { String::new() } else { format!(" (QoS allows {})", found.join(" and ")) }
}
