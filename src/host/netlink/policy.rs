//! Routing rules and permanent neighbours.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use isospin_model::Mac;
use nix::libc;
use rtnetlink::{
    IpVersion, MulticastGroup,
    packet_core::NetlinkPayload,
    packet_route::{
        RouteNetlinkMessage,
        neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState},
        rule::{RuleAction, RuleAttribute, RuleMessage},
    },
};

use super::{Changes, Netlink, family, plain, runtime, unless, unspecified};
use crate::{
    host::netns::Netns,
    plan::namespace::{Found, Layout, Link, Rule, is_neutrons_table},
};

impl Changes {
    /// Waits for a change to a permanent entry, or to the entry of an address that should have one.
    pub(crate) async fn neighbour(&mut self, is_wanted: impl Fn(&IpAddr) -> bool) -> Result<()> {
        loop {
            let NetlinkPayload::InnerMessage(
                RouteNetlinkMessage::NewNeighbour(entry) | RouteNetlinkMessage::DelNeighbour(entry),
            ) = self.0.next().await.context("the netlink socket closed")?.0.payload
            else {
                // Some were missed.
                return Ok(());
            };
            if entry.header.state == NeighbourState::Permanent
                || read_neighbour(&entry).0.as_ref().is_some_and(&is_wanted)
            {
                return Ok(());
            }
        }
    }
}

impl Netlink {
    /// Like [`observe`](Self::observe), with the rules and neighbours too if the layout has a say in them.
    pub(crate) async fn observe_for(&self, layout: &Layout) -> Result<Found> {
        let mut found = self.observe().await?;
        self.observe_policy(layout, &mut found).await?;
        Ok(found)
    }

    /// Adds the rules, neighbours and NDP proxies to what has been `found`, if the layout has a say in them.
    pub(crate) async fn observe_policy(&self, layout: &Layout, found: &mut Found) -> Result<()> {
        if layout.proxies.is_some() {
            found.proxies = self.proxies(found).await?;
        }
        let Some(policy) = &layout.policy else { return Ok(()) };
        for version in [IpVersion::V4, IpVersion::V6] {
            let rules: Vec<_> = self.handle.rule().get(version).execute().try_collect().await.map_err(plain)?;
            found.policy.rules.extend(rules.iter().filter_map(read_rule));
        }
        if policy.neighbours.is_empty() {
            return Ok(());
        }
        let mut entries = self.permanent_neighbours().await?;
        for link in found.links.values() {
            found
                .policy
                .neighbours
                .insert(link.name.clone(), Arc::new(entries.remove(&link.index).unwrap_or_default()));
        }
        Ok(())
    }

    /// A socket in `netns` that hears of its neighbours.
    pub(crate) async fn watch_neighbours(netns: &Netns) -> Result<(Self, Changes)> {
        Self::open_in(netns, &[MulticastGroup::Neigh]).await
    }

    /// By the number of their device. A large subnet has many, so they are gathered off the actors' thread.
    pub(crate) async fn permanent_neighbours(&self) -> Result<BTreeMap<u32, BTreeMap<IpAddr, Mac>>> {
        let handle = self.handle.clone();
        let gather = async move {
            let (mut dump, mut entries) = (handle.neighbours().get().execute(), BTreeMap::<_, BTreeMap<_, _>>::new());
            while let Some(entry) = dump.try_next().await.map_err(plain)? {
                if let (NeighbourState::Permanent, (Some(address), Some(mac))) =
                    (entry.header.state, read_neighbour(&entry))
                {
                    entries.entry(entry.header.ifindex).or_default().insert(address, mac);
                }
            }
            anyhow::Ok(entries)
        };
        runtime()?.spawn(gather).await?
    }

    pub(crate) async fn add_rule(&self, rule: &Rule) -> Result<()> {
        let mut request = self.handle.rule().add();
        *request.message_mut() = rule_message(rule);
        unless(request.execute().await, libc::EEXIST).with_context(|| format!("could not add the rule {rule}"))
    }

    pub(crate) async fn delete_rule(&self, rule: &Rule) -> Result<()> {
        let deleted = self.handle.rule().del(rule_message(rule)).execute().await;
        unless(deleted, libc::ENOENT).with_context(|| format!("could not remove the rule {rule}"))
    }

    pub(crate) async fn set_neighbour(&self, link: &Link, address: IpAddr, mac: Mac) -> Result<()> {
        self.write_neighbour(link, address, mac, NeighbourState::Permanent).await
    }

    /// Writes an entry that ages like one that the kernel has resolved itself.
    pub(crate) async fn resolve_neighbour(&self, link: &Link, address: IpAddr, mac: Mac) -> Result<()> {
        self.write_neighbour(link, address, mac, NeighbourState::Reachable).await
    }

    async fn write_neighbour(&self, link: &Link, address: IpAddr, mac: Mac, state: NeighbourState) -> Result<()> {
        let request = self.handle.neighbours().add(link.index, address).link_layer_address(&mac.0).replace();
        let set = request.state(state).execute().await;
        set.map_err(plain).with_context(|| format!("could not add the neighbour {address} to {}", link.name))
    }

    pub(crate) async fn delete_neighbour(&self, link: &Link, address: IpAddr) -> Result<()> {
        let entry = self.handle.neighbours().add(link.index, address).message_mut().clone();
        let deleted = self.handle.neighbours().del(entry).execute().await;
        unless(deleted, libc::ENOENT)
            .with_context(|| format!("could not remove the neighbour {address} from {}", link.name))
    }
}

fn rule_message(rule: &Rule) -> RuleMessage {
    let mut message = RuleMessage::default();
    message.header.family = family(rule.from.addr());
    message.header.action = RuleAction::ToTable;
    message.header.src_len = rule.from.prefix_len();
    message.attributes = vec![RuleAttribute::Priority(rule.priority), RuleAttribute::Table(rule.table)];
    message.attributes.extend((rule.from.prefix_len() > 0).then(|| RuleAttribute::Source(rule.from.addr())));
    message.attributes.extend(rule.device.clone().map(RuleAttribute::Iifname));
    message
}

fn read_rule(message: &RuleMessage) -> Option<Rule> {
    let from = IpNet::new(unspecified(message.header.family)?, 0).ok()?;
    let mut rule = Rule { priority: 0, from, device: None, table: message.header.table.into() };
    for attribute in &message.attributes {
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = *priority,
            RuleAttribute::Source(address) => rule.from = IpNet::new(*address, message.header.src_len).ok()?,
            RuleAttribute::Iifname(device) => rule.device = Some(device.clone()),
            RuleAttribute::Table(table) => rule.table = *table,
            _ => {}
        }
    }
    (message.header.action == RuleAction::ToTable && is_neutrons_table(rule.table)).then_some(rule)
}

pub(super) fn read_neighbour(entry: &NeighbourMessage) -> (Option<IpAddr>, Option<Mac>) {
    let (mut address, mut mac) = (None, None);
    for attribute in &entry.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => address = Some((*v4).into()),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => address = Some((*v6).into()),
            NeighbourAttribute::LinkLayerAddress(octets) => mac = octets.as_slice().try_into().ok().map(Mac),
            _ => {}
        }
    }
    (address, mac)
}
