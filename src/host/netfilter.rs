//! A namespace's nftables table and tracked connections, and the iptables chains that a stock agent left in it.

use std::{
    collections::BTreeSet,
    fs, io,
    net::{IpAddr, SocketAddrV4},
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Status, Tuple},
    nftables::{ChainMessage, NfTablesMessage},
};
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, send, socket,
};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};

use super::{
    kernel_events::KernelEvents,
    netlink::Netlink,
    netns::Netns,
    program::{NFT, Program},
};
use crate::plan::router::{
    connections::{Connection, FROM_INSIDE},
    table::TABLE,
};

const NFTABLES_EVENTS: u32 = 1 << 6;

/// The chains of a stock DHCP or L3 agent. Other services' chains in the same namespace are not ours to remove.
const STOCK_CHAINS: [&str; 4] =
    ["neutron-dhcp-age", "neutron-l3-agent", "neutron-filter-top", "neutron-postrouting-bottom"];

/// Runs an `nft` script as one transaction.
pub(crate) async fn install(netns: &Netns, script: &str) -> Result<()> {
    NFT.run(netns, &["-f", "-"], script).await.map(drop)
}

pub(crate) async fn has_table(netns: &Netns) -> Result<bool> {
    // The zero that ends a name tells it from the metering table's.
    let name = format!("{}\0", TABLE.trim_start_matches("inet "));
    Ok(netns.enter(move || Ok(has_chain(|chain| chain.contains(&name)))).await?)
}

pub(crate) async fn remove_table(netns: &Netns) -> Result<()> {
    install(netns, &format!("table {TABLE}\ndelete table {TABLE}\n")).await
}

/// Whether the namespace's chains are what `script` makes. `nft` rewords rules, so the script is tried out elsewhere.
pub(crate) async fn is_installed(netns: &Netns, script: &str) -> Result<bool> {
    // Chains are listed in the order in which they were made.
    let list = async |netns| {
        let listing = NFT.run(netns, &[&format!("list table {TABLE}")], "").await?;
        let chains = listing.split("\n\tchain ").skip(1).map(|chain| chain.trim_end_matches(['\n', '\t', '}']));
        anyhow::Ok(chains.map(str::to_owned).collect::<BTreeSet<_>>())
    };
    let scratch = Netns::nameless().await?;
    install(&scratch, script).await?;
    Ok(list(netns).await.ok() == Some(list(&scratch).await?))
}

/// Tells when anyone changes a namespace's nftables rules.
pub(crate) async fn watch_rules(netns: &Netns) -> Result<KernelEvents> {
    KernelEvents::watch(netns, SockProtocol::NetlinkNetFilter, NFTABLES_EVENTS)
        .await
        .context("could not watch nftables")
}

/// Some of a namespace's tracked IPv4 connections.
pub(crate) struct Tracked {
    pub(crate) connections: Vec<Connection>,
    /// The tuple by which the kernel knows each.
    keys: Vec<Vec<Tuple>>,
}

impl Tracked {
    pub(crate) async fn find(netns: &Netns, is_sought: impl Fn(&Connection) -> bool + Send + 'static) -> Result<Self> {
        let found = netns.enter(move || {
            let (socket, mut found) = (open()?, (Vec::new(), Vec::new()));
            exchange(&socket, NetfilterProtoFamily::IPv4, ConntrackMessage::Get(Vec::new()), NLM_F_DUMP, |bytes| {
                found.extend(read_entry(bytes).filter(|(connection, _)| is_sought(connection)));
            })?;
            Ok(Self { connections: found.0, keys: found.1 })
        });
        found.await.with_context(|| format!("could not list the connections in {}", netns.name()))
    }

    /// Makes the kernel forget them, and counts them.
    pub(crate) async fn forget(self, netns: &Netns) -> Result<usize> {
        if self.keys.is_empty() {
            return Ok(0);
        }
        let forgotten = netns.enter(move || {
            let socket = open()?;
            for key in self.keys {
                let delete = ConntrackMessage::Delete(vec![ConntrackAttribute::CtaTupleOrig(key)]);
                match exchange(&socket, NetfilterProtoFamily::IPv4, delete, NLM_F_ACK, |_| {}) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            Ok(self.connections.len())
        });
        forgotten.await.with_context(|| format!("could not end connections in {}", netns.name()))
    }
}

/// Whether a stock agent has set up a router that has these addresses on these devices. Its chains come first and
/// are empty, then its translations, and last the marks of its address scopes.
pub(crate) async fn has_stock_rules(netns: &Netns, interfaces: &[(&str, IpAddr)]) -> Result<bool> {
    let found = stock_rules(netns).await?;
    let is_marked = |(device, address): &(&str, IpAddr)| {
        let rule = format!("-A neutron-l3-agent-scope -i {device} ");
        let mut own = found.iter().filter(|(tool, _)| tool.name.starts_with("ip6") == address.is_ipv6()).peekable();
        // It has no chains for IPv6 on a host whose own devices have that turned off.
        own.peek().is_none() || own.any(|(_, saved)| saved.contains(&rule))
    };
    Ok(!found.is_empty() && interfaces.iter().all(is_marked))
}

/// Removes a stock agent's chains and the jumps to them, and before those its bandwidth limits.
pub(crate) async fn remove_stock_chains(netns: &Netns) -> Result<()> {
    let found = stock_rules(netns).await?;
    if !found.is_empty() {
        Netlink::within(netns).await?.remove_stock_qdiscs().await?;
    }
    for (restore, saved) in found {
        // Tables change one by one, and the filter table drops what the mangle table has not marked.
        let mut tables: Vec<_> = saved.split_inclusive("COMMIT\n").collect();
        tables.sort_by_key(|table| !table.lines().any(|line| line == "*filter"));
        let lines = tables.iter().flat_map(|table| table.split_inclusive('\n'));
        let kept: String = lines.filter(|line| !names_stock_chain(line)).collect();
        restore.run(netns, &[], &kept).await?;
    }
    Ok(())
}

/// For each of iptables' families and back ends that holds stock's chains: what writes its rules, and all its rules.
async fn stock_rules(netns: &Netns) -> Result<Vec<(Program, String)>> {
    let tool = |name| Program { name, package: "iptables" };
    let (in_nftables, in_legacy) = netns.enter(|| Ok((has_chain(names_stock_chain), has_legacy_tables()))).await?;
    let back_ends = [
        (in_nftables, "iptables-nft-save", "iptables-nft-restore"),
        (in_nftables, "ip6tables-nft-save", "ip6tables-nft-restore"),
        (in_legacy, "iptables-legacy-save", "iptables-legacy-restore"),
        (in_legacy, "ip6tables-legacy-save", "ip6tables-legacy-restore"),
    ];
    let mut found = Vec::new();
    for (_, save, restore) in back_ends.into_iter().filter(|(in_use, ..)| *in_use) {
        let saved = tool(save).run(netns, &[], "").await?;
        found.extend(names_stock_chain(&saved).then(|| (tool(restore), saved)));
    }
    Ok(found)
}

fn names_stock_chain(text: &str) -> bool {
    STOCK_CHAINS.iter().any(|chain| text.contains(chain))
}

/// Offers `is_sought` each nftables chain's description, in which its name and its table's are legible.
fn has_chain(is_sought: impl Fn(&str) -> bool) -> bool {
    let mut found = false;
    let every_chain = NfTablesMessage::GetChain(ChainMessage { attributes: Vec::new() });
    let dumped = open().and_then(|socket| {
        exchange(&socket, NetfilterProtoFamily::Unspec, every_chain, NLM_F_DUMP, |chain| {
            found |= is_sought(&String::from_utf8_lossy(chain));
        })
    });
    dumped.is_ok() && found
}

fn has_legacy_tables() -> bool {
    fs::read("/proc/thread-self/net/ip_tables_names").is_ok_and(|names| !names.is_empty())
}

pub(super) fn open() -> io::Result<OwnedFd> {
    let socket = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkNetFilter)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 0))?;
    Ok(socket)
}

/// Sends a request and hands over each message of the answer. Blocks.
pub(super) fn exchange(
    socket: &OwnedFd,
    family: NetfilterProtoFamily,
    request: impl Into<NetfilterMessageInner>,
    flags: u16,
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let request = NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request);
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::from(request));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut buffer = vec![0; 1 << 15];
    request.serialize(&mut buffer);
    send(socket.as_raw_fd(), &buffer[..request.buffer_len()], MsgFlags::empty())?;

    loop {
        let received = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..received];
        // Length, type, ten more bytes of header, and the error code that both kinds of last message begin with.
        while let Some(&[l0, l1, l2, l3, t0, t1, .., e0, e1, e2, e3]) = rest.first_chunk::<20>() {
            if matches!(u16::from_ne_bytes([t0, t1]), NLMSG_DONE | NLMSG_ERROR) {
                let code = i32::from_ne_bytes([e0, e1, e2, e3]);
                return if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-code)) };
            }
            let length = (u32::from_ne_bytes([l0, l1, l2, l3]) as usize).next_multiple_of(4).clamp(20, rest.len());
            each(&rest[..length]);
            rest = &rest[length..];
        }
    }
}

/// The connection, and the tuple that names it to the kernel.
fn read_entry(bytes: &[u8]) -> Option<(Connection, Vec<Tuple>)> {
    let NetlinkPayload::InnerMessage(entry) = NetlinkMessage::<NetfilterMessage>::deserialize(bytes).ok()?.payload
    else {
        return None;
    };
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = entry.inner else { return None };
    let (mut original, mut reply) = (Vec::new(), Vec::new());
    let (mut from_inside, mut is_expected) = (false, false);
    for attribute in attributes {
        match attribute {
            ConntrackAttribute::CtaTupleOrig(tuple) => original = tuple,
            ConntrackAttribute::CtaTupleReply(tuple) => reply = tuple,
            ConntrackAttribute::CtaMark(mark) => from_inside = mark & FROM_INSIDE != 0,
            ConntrackAttribute::CtaStatus(status) => is_expected = status.contains(Status::Expected),
            _ => {}
        }
    }
    let ((protocol, source, destination), (_, reply_source, reply_destination)) = (ends(&original), ends(&reply));
    let (arrived, left) = ((source, destination), (reply_destination, reply_source));
    Some((Connection { protocol, arrived, left, from_inside, is_expected }, original))
}

fn ends(tuple: &[Tuple]) -> (u8, SocketAddrV4, SocketAddrV4) {
    let unset = SocketAddrV4::new([0; 4].into(), 0);
    let (mut protocol, mut source, mut destination) = (0, unset, unset);
    for part in tuple {
        match part {
            Tuple::Ip(fields) => fields.iter().for_each(|field| match field {
                IPTuple::SourceAddress(IpAddr::V4(address)) => source.set_ip(*address),
                IPTuple::DestinationAddress(IpAddr::V4(address)) => destination.set_ip(*address),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                ProtoTuple::Protocol(number) => protocol = (*number).into(),
                ProtoTuple::SourcePort(port) => source.set_port(*port),
                ProtoTuple::DestinationPort(port) => destination.set_port(*port),
                _ => {}
            }),
            _ => {}
        }
    }
    (protocol, source, destination)
}
