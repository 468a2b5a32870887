//! Removes what the DHCP and L3 roles leave behind after a return to the stock agent.

use std::net::IpAddr;

use anyhow::{Result, ensure};

use super::plug;
use crate::{
    actors::ovsdb::OvsdbSession,
    host::{netfilter, netlink::Netlink, netns::Netns},
    plan::router,
    settings::Settings,
};

/// Says what it removed. Unless `force` is set, it refuses while a router depends on our rules.
pub(crate) async fn release(prefixes: &[&str], settings: &Settings, force: bool) -> Result<Vec<String>> {
    let ovsdb = OvsdbSession::new(settings)?.connect().await?;
    let mut with_rules = Vec::new();
    for name in Netns::list("").iter().filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))) {
        let Some(netns) = Netns::open(name).await? else { continue };
        if netfilter::has_table(&netns).await? {
            ensure!(
                force || is_set_up_by_stock(&netns).await?,
                "{} still depends on isospin's rules. Start the stock agent and wait for it to set the router up, \
                 or pass --force to cut its traffic",
                netns.name()
            );
            with_rules.push(netns);
        }
    }

    let mut removed = Vec::new();
    for netns in with_rules {
        netfilter::remove_table(&netns).await?;
        removed.push(format!("the nftables table of {}", netns.name()));
    }
    let ports = plug::unmark(&ovsdb, prefixes).await?;
    removed.extend((ports > 0).then(|| format!("isospin's mark from {ports} switch ports")));
    Ok(removed)
}

async fn is_set_up_by_stock(netns: &Netns) -> Result<bool> {
    let found = Netlink::within(netns).await?.observe().await?;
    let mut interfaces = Vec::new();
    for link in found.links.values().filter(|link| router::is_interface(&link.name)) {
        let addresses = link.addresses.iter().map(|own| own.addr());
        let is_link_local = |address: &IpAddr| matches!(address, IpAddr::V6(ip) if ip.is_unicast_link_local());
        interfaces.extend(addresses.filter(|address| !is_link_local(address)).map(|address| (&*link.name, address)));
    }
    netfilter::has_stock_rules(netns, &interfaces).await
}
