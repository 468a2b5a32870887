//! Devices, addresses and routes of one network namespace, over rtnetlink.

mod fdb;
mod policy;
mod proxies;
mod qdiscs;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    os::fd::{AsFd, AsRawFd},
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, TryStreamExt, channel::mpsc::UnboundedReceiver};
use ipnet::IpNet;
use isospin_model::Mac;
use nix::{libc, sys::socket::SockProtocol};
use rtnetlink::{
    Handle, LinkMessageBuilder, LinkUnspec, LinkVeth, MulticastGroup, RouteMessageBuilder, RouteNextHopBuilder,
    packet_core::{NetlinkMessage, NetlinkPayload},
    packet_route::{
        AddressFamily, RouteNetlinkMessage,
        address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
        link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
        route::{RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType},
    },
    sys::SocketAddr,
};
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

use super::{kernel_events::KernelEvents, netns::Netns};
use crate::plan::namespace::{Found, Hop, Link, LinkKind, MAIN_TABLE, is_neutrons_table};

/// What the kernel gives an IPv4 route, an IPv6 subnet, and any other IPv6 route.
const DEFAULT_METRICS: [u32; 3] = [0, 256, 1024];

/// The threads that drive the sockets. The kernel carries a request out while it is sent, which takes tens of
/// milliseconds for a device that goes, so that must not happen on the thread that the actors share.
///
/// A thread starts in its parent's network namespace, so the first call must come from the host's.
fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("netlink").enable_io().build());
    RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))
}

/// A netlink socket. It serves the namespace that it was opened in, and closes with its last clone. Its buffers take
/// 72 KiB, so a namespace has one only while it is worked on.
#[derive(Clone)]
pub(crate) struct Netlink {
    handle: Handle,
    _pump: Arc<AbortOnDropHandle<()>>,
}

/// What the kernel announces on a [`Netlink`] socket.
pub(crate) struct Changes(UnboundedReceiver<(NetlinkMessage<RouteNetlinkMessage>, SocketAddr)>);

impl Changes {
    /// Drops the changes so far, for a caller that is about to look at everything.
    pub(crate) fn forget(&mut self) {
        while self.0.try_recv().is_ok() {}
    }

    /// The name of the next device to come, change or go. An empty name means that some were missed.
    pub(crate) async fn next_device(&mut self) -> Result<String> {
        Ok(match self.0.next().await.context("the netlink socket closed")?.0.payload {
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewLink(link) | RouteNetlinkMessage::DelLink(link)) => {
                read_link(&link).name
            }
            _ => String::new(),
        })
    }
}

/// Tells when anyone changes a namespace's devices, addresses, routes or rules.
pub(crate) async fn watch_layout(netns: &Netns) -> Result<KernelEvents> {
    use MulticastGroup::*;
    let groups = [Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv4Rule, Ipv6Rule];
    let bits = groups.into_iter().map(|group| 1 << (group as u32 - 1)).sum();
    let watched = KernelEvents::watch(netns, SockProtocol::NetlinkRoute, bits).await;
    watched.with_context(|| format!("could not open a netlink socket in {}", netns.name()))
}

impl Netlink {
    /// A socket in this process's own namespace.
    pub(crate) fn host() -> Result<Self> {
        Ok(runtime().and_then(|runtime| Self::open(runtime, &[])).context("could not open a netlink socket")?.0)
    }

    /// A socket in this process's own namespace that hears of its devices.
    pub(crate) fn watch_host() -> Result<(Self, Changes)> {
        runtime()
            .and_then(|runtime| Self::open(runtime, &[MulticastGroup::Link]))
            .context("could not open a netlink socket")
    }

    /// A socket in `netns` that hears of nothing.
    pub(crate) async fn within(netns: &Netns) -> Result<Self> {
        Ok(Self::open_in(netns, &[]).await?.0)
    }

    async fn open_in(netns: &Netns, groups: &'static [MulticastGroup]) -> Result<(Self, Changes)> {
        let runtime = runtime()?;
        let opened = netns.enter(move || Self::open(runtime, groups)).await;
        opened.with_context(|| format!("could not open a netlink socket in {}", netns.name()))
    }

    fn open(runtime: &Runtime, groups: &[MulticastGroup]) -> io::Result<(Self, Changes)> {
        let _context = runtime.enter();
        let (connection, handle, messages) = rtnetlink::new_multicast_connection(groups)?;
        let pump = AbortOnDropHandle::new(runtime.spawn(connection));
        Ok((Self { handle, _pump: Arc::new(pump) }, Changes(messages)))
    }

    /// The device of that name, if there is one.
    pub(crate) async fn link(&self, name: &str) -> Result<Option<Link>> {
        Ok(self.link_message(name).await?.as_ref().map(read_link))
    }

    /// The device, if it is a tap that is down.
    pub(crate) async fn lowered_tap(&self, name: &str) -> Result<Option<Link>> {
        let is_tap = |attribute: &LinkAttribute| matches!(attribute, LinkAttribute::LinkInfo(info) if info.contains(&LinkInfo::Kind(InfoKind::Tun)));
        let tap = self.link_message(name).await?.filter(|message| message.attributes.iter().any(is_tap));
        Ok(tap.as_ref().map(read_link).filter(|tap| !tap.up))
    }

    async fn link_message(&self, name: &str) -> Result<Option<LinkMessage>> {
        match self.handle.link().get().match_name(name).execute().try_next().await {
            Err(error) if errno(&error) == Some(libc::ENODEV) => Ok(None),
            found => found.map_err(plain).with_context(|| format!("could not look up {name}")),
        }
    }

    /// Every device with its addresses, and the routes that someone added.
    pub(crate) async fn observe(&self) -> Result<Found> {
        let links: Vec<_> = self.handle.link().get().execute().try_collect().await.map_err(plain)?;
        let mut links: BTreeMap<u32, Link> = links.iter().map(read_link).map(|link| (link.index, link)).collect();
        let addresses: Vec<_> = self.handle.address().get().execute().try_collect().await.map_err(plain)?;
        for message in addresses {
            if let (Some(link), Some(address)) = (links.get_mut(&message.header.index), read_address(&message)) {
                link.addresses.insert(address);
            }
        }
        let every_route = self.handle.route().get(RouteMessage::default()).execute();
        let routes: Vec<_> = every_route.try_collect().await.map_err(plain)?;
        let routes: Vec<_> =
            routes.iter().filter_map(|route| Some((route.header.protocol, read_route(route, &links)?))).collect();

        let mut found =
            Found { links: links.into_values().map(|link| (link.name.clone(), link)).collect(), ..Found::default() };
        for (protocol, (table, destination, hops)) in routes {
            match (protocol, table, hops.first().and_then(|hop| found.links.get_mut(&hop.device))) {
                (RouteProtocol::Kernel, MAIN_TABLE, Some(link)) => _ = link.connected.insert(destination),
                (RouteProtocol::Static | RouteProtocol::Boot, MAIN_TABLE, _) => {
                    found.routes.insert(destination, hops);
                }
                (RouteProtocol::Static | RouteProtocol::Boot, ..) if is_neutrons_table(table) => {
                    found.policy.tables.entry(table).or_default().insert(destination, hops);
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// Makes a veth pair with `name` here and `peer` in `netns`.
    pub(crate) async fn add_veth(&self, name: &str, peer: &str, netns: &Netns) -> Result<()> {
        self.add_pair(LinkVeth::new(name, peer), name, peer, netns).await
    }

    /// The same, with the end here as a switch wants it. ovs-vswitchd goes over all its ports at each change to any
    /// device, so nothing is left for later. The end stays silent until its peer is up.
    pub(crate) async fn add_switch_veth(&self, name: &str, peer: &str, netns: &Netns, mtu: Option<u32>) -> Result<()> {
        let end = mtu.into_iter().fold(LinkVeth::new(name, peer).up().promiscuous(true), LinkMessageBuilder::mtu);
        self.add_pair(end, name, peer, netns).await
    }

    async fn add_pair(&self, end: LinkMessageBuilder<LinkVeth>, name: &str, peer: &str, netns: &Netns) -> Result<()> {
        let far_end = LinkUnspec::new_with_name(peer).setns_by_fd(netns.as_fd().as_raw_fd()).build();
        let pair = end.set_info_data(InfoData::Veth(InfoVeth::Peer(far_end))).build();
        let added = self.handle.link().add(pair).execute().await;
        added.map_err(plain).with_context(|| format!("could not create the veth pair {name} and {peer}"))
    }

    /// A veth pair with both ends in this namespace.
    pub(crate) async fn add_local_veth(&self, name: &str, peer: &str) -> Result<()> {
        let added = self.handle.link().add(LinkVeth::new(name, peer).build()).execute().await;
        added.map_err(plain).with_context(|| format!("could not create the veth pair {name} and {peer}"))
    }

    pub(crate) async fn move_link(&self, link: &Link, netns: &Netns) -> Result<()> {
        let change = LinkUnspec::new_with_index(link.index).setns_by_fd(netns.as_fd().as_raw_fd()).build();
        let moved = self.handle.link().set(change).execute().await;
        moved.map_err(plain).with_context(|| format!("could not move {} into {}", link.name, netns.name()))
    }

    /// Brings the device up, with this address and MTU where they are given.
    pub(crate) async fn raise(&self, link: &Link, mac: Option<Mac>, mtu: Option<u32>) -> Result<()> {
        let mut change = LinkUnspec::new_with_index(link.index).up();
        if let Some(mac) = mac.filter(|mac| link.mac != Some(*mac)) {
            change = change.address(mac.0.to_vec());
        }
        if let Some(mtu) = mtu {
            change = change.mtu(mtu);
        }
        let changed = self.handle.link().set(change.build()).execute().await;
        changed.map_err(plain).with_context(|| format!("could not bring up {}", link.name))
    }

    pub(crate) async fn lower(&self, link: &Link) -> Result<()> {
        let changed = self.handle.link().set(LinkUnspec::new_with_index(link.index).down().build()).execute().await;
        unless(changed, libc::ENODEV).with_context(|| format!("could not bring down {}", link.name))
    }

    pub(crate) async fn delete_link(&self, link: &Link) -> Result<()> {
        let deleted = self.handle.link().del(link.index).execute().await;
        unless(deleted, libc::ENODEV).with_context(|| format!("could not delete {}", link.name))
    }

    /// Adds an address that is usable at once: the server has already made sure that it is unique.
    pub(crate) async fn add_address(&self, link: &Link, address: IpNet) -> Result<()> {
        let mut request = self.handle.address().add(link.index, address.addr(), address.prefix_len());
        request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
        unless(request.execute().await, libc::EEXIST)
            .with_context(|| format!("could not add {address} to {}", link.name))
    }

    pub(crate) async fn delete_address(&self, link: &Link, address: IpNet) -> Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family(address.addr());
        message.header.index = link.index;
        message.header.prefix_len = address.prefix_len();
        message.attributes = vec![AddressAttribute::Local(address.addr()), AddressAttribute::Address(address.addr())];
        let deleted = self.handle.address().del(message).execute().await;
        unless(deleted, libc::EADDRNOTAVAIL).with_context(|| format!("could not remove {address} from {}", link.name))
    }

    /// Adds or replaces the route; several hops share its traffic. `found` gives the devices' numbers.
    pub(crate) async fn set_route(
        &self,
        table: u32,
        destination: IpNet,
        hops: &BTreeSet<Hop>,
        found: &Found,
    ) -> Result<()> {
        let index = |hop: &Hop| found.links.get(&hop.device).map(|link| link.index).context("a device has vanished");
        let mut route = route_to(table, destination)?;
        if let (Some(hop), 1) = (hops.first(), hops.len()) {
            route = route.output_interface(index(hop)?);
            route = match hop.via {
                Some(via) => route.gateway(via)?,
                None => route.scope(RouteScope::Link),
            };
        } else {
            let next_hop = |hop: &Hop| {
                let next = RouteNextHopBuilder::new(family(destination.addr())).interface(index(hop)?);
                Ok(hop.via.into_iter().try_fold(next, RouteNextHopBuilder::via)?.build())
            };
            route = route.multipath(hops.iter().map(next_hop).collect::<Result<_>>()?);
        }
        let set = self.handle.route().add(route.build()).replace().execute().await;
        set.map_err(plain).with_context(|| format!("could not set the route to {destination}"))
    }

    pub(crate) async fn delete_route(&self, table: u32, destination: IpNet) -> Result<()> {
        let route = route_to(table, destination)?.protocol(RouteProtocol::Unspec).scope(RouteScope::NoWhere).build();
        let deleted = self.handle.route().del(route).execute().await;
        unless(deleted, libc::ESRCH).with_context(|| format!("could not remove the route to {destination}"))
    }
}

fn route_to(table: u32, destination: IpNet) -> Result<RouteMessageBuilder<IpAddr>> {
    Ok(RouteMessageBuilder::<IpAddr>::new()
        .table_id(table)
        .destination_prefix(destination.network(), destination.prefix_len())?)
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn unspecified(family: AddressFamily) -> Option<IpAddr> {
    match family {
        AddressFamily::Inet => Some([0u8; 4].into()),
        AddressFamily::Inet6 => Some([0u8; 16].into()),
        _ => None,
    }
}

fn read_link(message: &LinkMessage) -> Link {
    let up = message.header.flags.contains(LinkFlags::Up);
    let mut link = Link { index: message.header.index, up, ..Link::default() };
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name.clone_from(name),
            LinkAttribute::Mtu(mtu) => link.mtu = *mtu,
            LinkAttribute::Address(octets) => link.mac = octets.as_slice().try_into().ok().map(Mac),
            LinkAttribute::LinkInfo(info) if info.contains(&LinkInfo::Kind(InfoKind::Veth)) => {
                link.kind = LinkKind::Veth
            }
            _ => {}
        }
    }
    link
}

fn read_address(message: &AddressMessage) -> Option<IpNet> {
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) => IpNet::new(*address, message.header.prefix_len).ok(),
        _ => None,
    })
}

/// The route's table, destination and hops.
fn read_route(route: &RouteMessage, links: &BTreeMap<u32, Link>) -> Option<(u32, IpNet, BTreeSet<Hop>)> {
    let header = &route.header;
    if header.kind != RouteType::Unicast {
        return None;
    }
    let (mut table, mut destination) = (header.table.into(), unspecified(header.address_family)?);
    let hop = |index: &u32, attributes: &[RouteAttribute]| {
        let via = attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Gateway(gateway) => read_ip(gateway),
            _ => None,
        });
        links.get(index).map(|link| Hop { device: link.name.clone(), via })
    };
    let mut hops = BTreeSet::new();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = read_ip(address)?,
            RouteAttribute::Table(number) => table = *number,
            RouteAttribute::Oif(index) => hops.extend(hop(index, &route.attributes)),
            RouteAttribute::MultiPath(paths) => {
                hops.extend(paths.iter().filter_map(|path| hop(&path.interface_index, &path.attributes)));
            }
            // A route with a metric of its own is an operator's, and stands beside ours.
            RouteAttribute::Priority(metric) if !DEFAULT_METRICS.contains(metric) => return None,
            _ => {}
        }
    }
    Some((table, IpNet::new(destination, header.destination_prefix_length).ok()?, hops))
}

fn read_ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some((*address).into()),
        RouteAddress::Inet6(address) => Some((*address).into()),
        _ => None,
    }
}

fn errno(error: &rtnetlink::Error) -> Option<i32> {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io().raw_os_error(),
        _ => None,
    }
}

fn plain(error: rtnetlink::Error) -> anyhow::Error {
    errno(&error).map_or_else(|| anyhow!("{error}"), |code| io::Error::from_raw_os_error(code).into())
}

/// Treats the error that means "already so" as success.
fn unless(result: Result<(), rtnetlink::Error>, harmless: i32) -> Result<()> {
    result.or_else(|error| if errno(&error) == Some(harmless) { Ok(()) } else { Err(plain(error)) })
}
