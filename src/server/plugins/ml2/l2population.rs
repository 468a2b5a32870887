//! The mechanism driver that tells agents behind which tunnel endpoint each address is.
//!
//! A port is announced while it is wired. Every announcement also asks for the network's broadcasts, so no race
//! between first ports can lose a flood entry. Each network's messages are decided under one lock, which is held
//! until they are in the outbox: they leave in the order in which they became true.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{NetworkId, Segment, TunnelType, Vni};

use super::drivers::MechanismDriver;
use crate::{
    api::Result,
    msgs::{
        Method, Target,
        l2::{AddFdbEntries, AddressChange, FdbChanges, FdbEntry, NetworkFdb, RemoveFdbEntries, UpdateFdbEntries},
        topics::L2_POPULATION,
    },
    server::{
        framework::{Changes, Context, outbox},
        records::{Agent, Network, Port},
    },
};

pub(super) struct L2Population;

/// One tunnelled segment on one host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    network: NetworkId,
    kind: TunnelType,
    vni: Vni,
    host: String,
}

impl Site {
    /// Where the port is wired to a tunnelled segment.
    fn of(port: &Port) -> BTreeSet<Self> {
        let site = |(host, segment): (&String, &Segment)| {
            let &Segment::Tunnel { kind, vni } = segment else { return None };
            Some(Self { network: port.network_id, kind, vni, host: host.clone() })
        };
        port.wirings().into_iter().filter_map(site).collect()
    }

    fn endpoint(&self, cx: &Context) -> Result<Option<IpAddr>> {
        Ok(Agent::switch_on(cx, &self.host)?.and_then(|agent| agent.tunnel_endpoint(self.kind)))
    }

    fn wired_ports(&self, cx: &Context) -> Result<usize> {
        Ok(cx.count(Port::BY_WIRED, Port::wired_key(self.network, &self.host))?)
    }

    fn lock(&self, cx: &Context) -> Result<()> {
        lock(cx, self.network)
    }

    /// A network's messages keep their order in one queue. It is not its owner's usual one, as others' ports fill it too.
    fn cast<M: Method>(&self, cx: &Context, target: Target, method: &M) -> Result<()> {
        let project = cx.original::<Network>(self.network)?.map(|network| network.meta.project_id).unwrap_or_default();
        outbox::cast_for(cx, &format!("{project}/l2population"), target, method)
    }

    fn table(&self, ports: BTreeMap<IpAddr, Vec<FdbEntry>>) -> BTreeMap<NetworkId, NetworkFdb> {
        [(self.network, NetworkFdb { segment_id: Some(self.vni.0), network_type: self.kind.into(), ports })].into()
    }

    fn announce(&self, cx: &Context, endpoint: IpAddr, entries: &[FdbEntry]) -> Result<()> {
        let fdb_entries = self.table([(endpoint, [&[FdbEntry::FLOOD], entries].concat())].into());
        self.cast(cx, Target::fanout(L2_POPULATION), &AddFdbEntries { fdb_entries })
    }

    fn withdraw(&self, cx: &Context, endpoint: IpAddr, entries: &[FdbEntry], last: bool) -> Result<()> {
        let entries = last.then_some(FdbEntry::FLOOD).into_iter().chain(entries.iter().copied()).collect();
        let fdb_entries = self.table([(endpoint, entries)].into());
        self.cast(cx, Target::fanout(L2_POPULATION), &RemoveFdbEntries { fdb_entries })
    }

    /// Sends this host what every other host has on the segment.
    fn send_peers(&self, cx: &Context) -> Result<()> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        for (peer, entries) in by_site(&cx.get_readable::<Port>(cx.find_ids(Port::BY_NETWORK_ID, [self.network])?)?) {
            if peer.host != self.host
                && (peer.kind, peer.vni) == (self.kind, self.vni)
                && let Some(endpoint) = peer.endpoint(cx)?
            {
                ports.entry(endpoint).or_insert_with(|| vec![FdbEntry::FLOOD]).extend(entries);
            }
        }
        if ports.is_empty() {
            return Ok(());
        }
        self.cast(cx, Target::host(L2_POPULATION, &self.host), &AddFdbEntries { fdb_entries: self.table(ports) })
    }
}

fn lock(cx: &Context, network: NetworkId) -> Result<()> {
    // A lock's name stays in the database for good, so networks share 4,096 of them, in the order of their ids.
    Ok(cx.lock_name(format_args!("l2population/{:.3}", network.to_string()))?)
}

/// What is behind each endpoint on the network. Any change to that is announced after this transaction's messages.
pub(crate) fn forwarding_entries(cx: &Context, network: NetworkId) -> Result<BTreeSet<(IpAddr, FdbEntry)>> {
    lock(cx, network)?;
    let mut table = BTreeSet::new();
    for (site, entries) in by_site(&cx.find(Port::BY_NETWORK_ID, network)?) {
        if let Some(endpoint) = site.endpoint(cx)? {
            table.extend(entries.into_iter().chain([FdbEntry::FLOOD]).map(|entry| (endpoint, entry)));
        }
    }
    Ok(table)
}

/// A port with distributed bindings is behind no one endpoint. It brings its hosts the broadcasts, and switches learn the rest.
fn entries(port: &Port) -> impl Iterator<Item = FdbEntry> {
    port.fixed_ips
        .iter()
        .filter(|_| port.distributed_bindings.is_empty())
        .map(|fixed_ip| FdbEntry(port.mac_address, fixed_ip.ip_address))
}

fn by_site<'a>(ports: impl IntoIterator<Item = &'a Port>) -> BTreeMap<Site, Vec<FdbEntry>> {
    let mut sites = BTreeMap::<_, Vec<_>>::new();
    for port in ports {
        for site in Site::of(port) {
            sites.entry(site).or_default().extend(entries(port));
        }
    }
    sites
}

/// Whether the ports that `came` to a site may have found no table there. The one port counted besides may be gone
/// already, and the host's table with it.
fn are_first(came: usize, wired: usize) -> bool {
    wired <= came + 1
}

/// How many of the ports this transaction has brought to each site, where it has brought all of them.
fn arrivals(cx: &Context, ports: &[Port]) -> Result<BTreeMap<Site, usize>> {
    let (mut came, mut stayed) = (BTreeMap::new(), BTreeSet::new());
    for port in ports {
        stayed.extend(cx.original::<Port>(port.id)?.iter().flat_map(Site::of));
        for site in Site::of(port) {
            *came.entry(site).or_default() += 1;
        }
    }
    came.retain(|site, _| !stayed.contains(site));
    Ok(came)
}

/// What one transaction did at one site.
#[derive(Default)]
struct Movement<'a> {
    came: Vec<&'a Port>,
    went: Vec<&'a Port>,
    lost_addresses: Vec<FdbEntry>,
    new_addresses: Vec<FdbEntry>,
}

impl Movement<'_> {
    fn publish(self, cx: &Context, site: &Site) -> Result<()> {
        let Some(endpoint) = site.endpoint(cx)? else { return Ok(()) };
        site.lock(cx)?;
        let wired = site.wired_ports(cx)?;
        let addresses = |ports: &[&Port]| ports.iter().flat_map(|port| entries(port)).collect::<Vec<_>>();
        if !self.went.is_empty() {
            site.withdraw(cx, endpoint, &addresses(&self.went), wired == 0)?;
        }
        if !self.came.is_empty() {
            if are_first(self.came.len(), wired) {
                site.send_peers(cx)?;
            }
            site.announce(cx, endpoint, &addresses(&self.came))?;
        }
        if !(self.lost_addresses.is_empty() && self.new_addresses.is_empty()) {
            let change = AddressChange { before: self.lost_addresses, after: self.new_addresses };
            let fdb_entries = FdbChanges { chg_ip: [(site.network, [(endpoint, change)].into())].into() };
            site.cast(cx, Target::fanout(L2_POPULATION), &UpdateFdbEntries { fdb_entries })?;
        }
        Ok(())
    }
}

pub(super) fn notify(cx: &Context, changes: &Changes) -> Result<()> {
    let ports = changes.of::<Port>()?;
    let mut movements = BTreeMap::<Site, Movement>::new();
    for change in ports.iter() {
        let [from, to] = [&change.before, &change.after].map(|it| it.as_ref().map(Site::of).unwrap_or_default());
        for site in &from - &to {
            movements.entry(site).or_default().went.extend(&change.before);
        }
        for site in &to - &from {
            movements.entry(site).or_default().came.extend(&change.after);
        }
        let [old, new]: [BTreeSet<_>; 2] =
            [&change.before, &change.after].map(|port| port.iter().flat_map(entries).collect());
        for site in from.intersection(&to).filter(|_| old != new) {
            let movement = movements.entry(site.clone()).or_default();
            movement.lost_addresses.extend(&old - &new);
            movement.new_addresses.extend(&new - &old);
        }
    }
    movements.into_iter().try_for_each(|(site, movement)| movement.publish(cx, &site))?;
    for change in changes.of::<Agent>()?.iter() {
        follow_endpoint(cx, change.before.as_ref(), change.after.as_ref())?;
    }
    Ok(())
}

impl MechanismDriver for L2Population {
    fn name(&self) -> &'static str {
        "l2population"
    }

    fn refresh_tunnels(&self, cx: &Context, ports: &[Port], host: Option<&str>) -> Result<()> {
        let arrivals = arrivals(cx, ports)?;
        for (site, entries) in by_site(ports) {
            if host.is_none_or(|host| host == site.host)
                && let Some(endpoint) = site.endpoint(cx)?
            {
                site.lock(cx)?;
                // `notify` sends the same for a host's first ports.
                if let Some(&came) = arrivals.get(&site)
                    && are_first(came, site.wired_ports(cx)?)
                {
                    continue;
                }
                site.send_peers(cx)?;
                site.announce(cx, endpoint, &entries)?;
            }
        }
        Ok(())
    }
}

/// Moves a host's entries when its agent has a new tunnel address, or is deleted.
fn follow_endpoint(cx: &Context, before: Option<&Agent>, after: Option<&Agent>) -> Result<()> {
    let Some(host) = before.or(after).map(|agent| &agent.host) else { return Ok(()) };
    let endpoints = |kind| [before, after].map(|agent| agent?.tunnel_endpoint(kind));
    if [TunnelType::Vxlan, TunnelType::Gre, TunnelType::Geneve].map(endpoints).iter().all(|[old, new]| old == new) {
        return Ok(());
    }
    for (site, entries) in by_site(&[cx.find(Port::BY_HOST, host)?, cx.find(Port::BY_DISTRIBUTED_HOST, host)?].concat())
    {
        let [old, new] = endpoints(site.kind);
        if site.host != *host || old == new {
            continue;
        }
        site.lock(cx)?;
        if let Some(old) = old {
            site.withdraw(cx, old, &entries, true)?;
        }
        if let Some(new) = new {
            site.announce(cx, new, &entries)?;
        }
    }
    Ok(())
}
