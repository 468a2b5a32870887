//! One namespace, made to match its layout.

mod devices;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use futures::future::OptionFuture;
use ipnet::IpNet;
use isospin_model::Mac;
use isospin_supervision::Life;
use tokio::time::sleep;
use tracing::warn;

use super::{LocalHost, device_monitor::DeviceWatch, plug};
use crate::{
    host::{
        kernel_events::KernelEvents,
        netlink::{self, Changes, Netlink},
        netns::Netns,
    },
    plan::namespace::{Device, Difference, Found, Layout, Link},
};

/// Reconciling one difference can cause another, as when a route goes with an address.
const ROUNDS: usize = 4;

const SYSCTLS: [(&str, &str); 4] = [
    // Removing one address must not take its subnet's others with it.
    ("ipv4/conf/all/promote_secondaries", "1"),
    ("ipv6/conf/default/accept_ra", "0"),
    ("ipv6/conf/default/accept_dad", "0"),
    ("ipv6/conf/default/ndisc_notify", "1"),
];

/// An open namespace. The sockets and `tuned` belong to `netns`, so one that is made anew needs a new `Namespace`.
pub(crate) struct Namespace {
    local: Rc<LocalHost>,
    netns: Netns,
    changes: KernelEvents,
    /// While the layout has neighbour entries.
    neighbours: Option<NeighbourWatch>,
    devices: DeviceWatch,
    fills_checksums: bool,
    /// The numbers of the devices whose offload has been seen to.
    tuned: BTreeSet<u32>,
    /// Internal ports that the switch was asked for and has not delivered.
    ordered: BTreeSet<String>,
    /// Whether the switch may have ports of this namespace's that the layout lacks.
    may_have_strays: bool,
}

struct NeighbourWatch {
    _socket: Netlink,
    changes: Changes,
    wanted: Vec<Arc<BTreeMap<IpAddr, Mac>>>,
}

impl NeighbourWatch {
    async fn disturbed(&mut self) -> Result<()> {
        self.changes.neighbour(|address| self.wanted.iter().any(|entries| entries.contains_key(address))).await
    }
}

/// What [`Namespace::converge`] came to.
#[derive(Default)]
pub(crate) struct Progress {
    /// What is still missing before every device can be there. [`Namespace::disturbed`] says when to try again.
    pub awaited: Option<String>,
    /// The addresses that devices have got, or have begun to answer for.
    pub added: BTreeSet<IpAddr>,
    /// The routes that the kernel will not take, with why. One user's bad route must not stop the rest.
    pub refused: BTreeMap<(u32, IpNet), String>,
    /// The layout has an election, which this host has not won.
    pub stands_by: bool,
    /// The devices that have been made or replaced this time.
    pub new_devices: BTreeSet<String>,
    /// An address, a route or a rule has changed, so that some packets go another way.
    pub rerouted: bool,
    /// The addresses whose neighbour entries have been written.
    pub new_neighbours: BTreeSet<IpAddr>,
}

impl Namespace {
    /// Adopts or creates the namespace. With `fills_checksums`, packets leave its devices finished.
    pub(crate) async fn open(local: &Rc<LocalHost>, name: &str, fills_checksums: bool) -> Result<Self> {
        let netns = Netns::ensure(name).await?;
        if let Err(error) = netns.set_sysctls(SYSCTLS.map(|(name, value)| (name.to_owned(), value)).into()).await {
            warn!("{error:#}");
        }
        let netlink = Netlink::within(&netns).await?;
        if let Some(loopback) = netlink.link("lo").await?.filter(|loopback| !loopback.up) {
            netlink.raise(&loopback, None, None).await?;
        }
        let changes = netlink::watch_layout(&netns).await?;
        let (local, devices) = (local.clone(), DeviceWatch::new(local.devices.address()));
        Ok(Self {
            local,
            netns,
            changes,
            neighbours: None,
            devices,
            fills_checksums,
            tuned: BTreeSet::new(),
            ordered: BTreeSet::new(),
            may_have_strays: true,
        })
    }

    pub(crate) fn netns(&self) -> &Netns {
        &self.netns
    }

    /// Waits for a change, by anyone, that may have spoilt the layout or brought what was awaited.
    pub(crate) async fn disturbed(&mut self) -> Result<()> {
        tokio::select! {
            changed = self.changes.any() => changed,
            Some(changed) = OptionFuture::from(self.neighbours.as_mut().map(NeighbourWatch::disturbed)) => changed,
            () = self.devices.changed() => Ok(()),
        }
    }

    /// Makes sure that a veth pair leads from `near` here to `far` in `other`.
    pub(crate) async fn join(&self, near: &str, other: &Netns, far: &str) -> Result<()> {
        let (here, beyond) = (Netlink::within(&self.netns).await?, Netlink::within(other).await?);
        let ends = [(&here, here.link(near).await?), (&beyond, beyond.link(far).await?)];
        if ends.iter().all(|(_, end)| end.is_some()) {
            return Ok(());
        }
        for (netlink, end) in ends {
            if let Some(end) = end {
                netlink.delete_link(&end).await?;
            }
        }
        here.add_veth(near, far, other).await
    }

    /// Whether any device's name starts with `prefix`.
    pub(crate) async fn has_device(&self, prefix: &str) -> Result<bool> {
        let found = Netlink::within(&self.netns).await?.observe().await?;
        Ok(found.links.keys().any(|name| name.starts_with(prefix)))
    }

    /// Brings down the devices that the layout lacks, ahead of their removal.
    pub(crate) async fn silence_strays(&self, layout: &Layout) -> Result<()> {
        let netlink = Netlink::within(&self.netns).await?;
        let found = netlink.observe().await?;
        for link in layout.stale_devices(&found).filter(|link| link.up) {
            netlink.lower(link).await?;
        }
        Ok(())
    }

    async fn watch_neighbours(&mut self, layout: &Layout) -> Result<()> {
        let wanted: Vec<_> = layout.policy.iter().flat_map(|policy| policy.neighbours.values().cloned()).collect();
        self.neighbours = match self.neighbours.take() {
            _ if wanted.is_empty() => None,
            Some(watch) => Some(NeighbourWatch { wanted, ..watch }),
            None => {
                let (_socket, changes) = Netlink::watch_neighbours(&self.netns).await?;
                Some(NeighbourWatch { _socket, changes, wanted })
            }
        };
        Ok(())
    }

    /// Reconciles what can be reconciled now. Open vSwitch being away holds up only the devices that are not there yet.
    pub(crate) async fn converge(&mut self, layout: &Layout) -> Result<Progress> {
        let names = layout.devices.iter().map(Device::bridge_side).chain([self.netns.name().to_owned()]);
        self.may_have_strays |= self.devices.set_names(names.collect());
        self.watch_neighbours(layout).await?;
        let mut progress = Progress::default();
        let netlink = Netlink::within(&self.netns).await?;
        self.changes.forget();
        let found = netlink.observe().await?;
        progress.awaited = outage_as_reason(self.remove_strays(&netlink, layout, &found).await.map(|()| None))?;
        for device in &layout.devices {
            let inside = found.links.get(&device.name).filter(|link| link.kind == device.kind);
            progress.awaited = outage_as_reason(self.plug(&netlink, device, inside).await)?.or(progress.awaited);
        }

        let is_new = |link: &Link| found.links.get(&link.name).is_none_or(|old| old.index != link.index);
        for round in 1.. {
            let has_changed = self.changes.forget() || round > 1;
            if let Some(watch) = &mut self.neighbours {
                watch.changes.forget();
            }
            let mut found = if has_changed { netlink.observe().await? } else { found.clone() };
            netlink.observe_policy(layout, &mut found).await?;
            progress.stands_by = layout.stands_by(&found);
            progress
                .new_devices
                .extend(self.tune(layout, &found).await?.into_iter().filter(is_new).map(|link| link.name));
            let mut differences = layout.differences(&found);
            differences.retain(|difference| match difference {
                Difference::StaleDevice(_) | Difference::MissingDevice(_) => false,
                // An early refusal may only have been for want of an address.
                Difference::WrongRoute(table, destination, _)
                    if round >= ROUNDS && progress.refused.contains_key(&(*table, *destination)) =>
                {
                    false
                }
                Difference::WrongRoute(.., hops) => hops.iter().all(|hop| found.links.contains_key(&hop.device)),
                _ => true,
            });
            match differences.first() {
                None => break,
                Some(difference) if round > ROUNDS => bail!("{difference}, however often it is corrected"),
                Some(_) => reconcile(&netlink, differences, &found, &mut progress).await?,
            }
        }
        Ok(progress)
    }
}

async fn reconcile(
    netlink: &Netlink,
    differences: Vec<Difference<'_>>,
    found: &Found,
    progress: &mut Progress,
) -> Result<()> {
    for difference in differences {
        progress.rerouted |= !matches!(
            difference,
            Difference::WrongRoute(..)
                | Difference::StaleNeighbour(..)
                | Difference::WrongNeighbour(..)
                | Difference::StaleProxy(..)
                | Difference::MissingProxy(..)
        );
        match difference {
            Difference::StaleDevice(_) | Difference::MissingDevice(_) => {}
            Difference::WrongSettings(link, mac, mtu) => netlink.raise(link, mac, mtu).await?,
            Difference::StaleAddress(link, address) => netlink.delete_address(link, address).await?,
            Difference::MissingAddress(link, address) => {
                netlink.add_address(link, address).await?;
                progress.added.insert(address.addr());
            }
            Difference::UnroutedAddress(link, address) => {
                netlink.delete_address(link, address).await?;
                netlink.add_address(link, address).await?;
            }
            Difference::StaleRoute(table, destination) => netlink.delete_route(table, destination).await?,
            Difference::WrongRoute(table, destination, hops) => {
                progress.refused.remove(&(table, destination));
                match netlink.set_route(table, destination, hops, found).await {
                    Ok(()) => progress.rerouted = true,
                    Err(error) => _ = progress.refused.insert((table, destination), format!("{error:#}")),
                }
            }
            Difference::StaleRule(rule) => netlink.delete_rule(rule).await?,
            Difference::MissingRule(rule) => netlink.add_rule(rule).await?,
            Difference::StaleNeighbour(link, address) => netlink.delete_neighbour(link, address).await?,
            Difference::WrongNeighbour(link, address, mac) => {
                netlink.set_neighbour(link, address, mac).await?;
                progress.new_neighbours.insert(address);
            }
            Difference::StaleProxy(link, address) => netlink.delete_proxy(link, address).await?,
            Difference::MissingProxy(link, address) => {
                netlink.add_proxy(link, address).await?;
                progress.added.insert(address.into());
            }
        }
    }
    Ok(())
}

impl LocalHost {
    /// Unplugs and removes a namespace, or what is left of it. Its daemons must have been stopped.
    pub(crate) async fn destroy(self: &Rc<Self>, name: &str, life: &Life) -> Result<()> {
        if Netns::open(name).await?.is_some() {
            let mut namespace = Namespace::open(self, name, false).await?;
            while namespace.converge(&Layout::default()).await?.awaited.is_some() || namespace.may_have_strays {
                self.ovsdb.connected(life).await;
                sleep(Duration::from_millis(50)).await;
            }
        }
        let ovsdb = self.ovsdb.connected(life).await;
        let ports: Vec<_> =
            plug::marks(&ovsdb).into_iter().filter(|(mark, _)| mark == name).map(|(_, port)| port).collect();
        plug::remove(&ovsdb, &ports).await?;
        Netns::remove(name).await
    }

    /// How the namespace and its switch ports differ from the layout.
    pub(crate) async fn differences(&self, netns: &Netns, layout: &Layout) -> Result<Vec<String>> {
        let found = Netlink::within(netns).await?.observe_for(layout).await?;
        let mut differences: Vec<_> = layout.differences(&found).iter().map(ToString::to_string).collect();
        let Some(ovsdb) = self.ovsdb.current() else { bail!("ovsdb-server is away") };
        for device in &layout.devices {
            differences.extend(match plug::row(&ovsdb, device).filter(|row| row.fits) {
                Some(row) => row.error.map(|error| format!("the switch cannot use {}: {error}", device.bridge_side())),
                None => Some(format!("{} is not plugged into the switch", device.bridge_side())),
            });
        }
        Ok(differences)
    }
}

fn outage_as_reason(result: Result<Option<String>>) -> Result<Option<String>> {
    result.or_else(|error| match error.downcast_ref::<isospin_ovs::Error>() {
        Some(outage) if outage.is_outage() => Ok(Some(format!("Open vSwitch: {outage}"))),
        _ => Err(error),
    })
}
