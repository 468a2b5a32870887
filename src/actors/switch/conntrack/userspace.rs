//! The userspace datapath's connections, which live in ovs-vswitchd.
//!
//! OpenFlow can remove a whole zone. Removing less takes Open vSwitch 3.1, and even there spares ICMP and knows no
//! prefixes, so single connections go through the control socket.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::Result;
use isospin_model::PortId;
use isospin_ovs::{Appctl, Ct, Error, OpenFlow, Zone};

use crate::{
    host::files,
    plan::{
        conntrack::{ConnectionOwners, Usage},
        flows::LocalVlan,
        packet,
    },
};

const DATAPATH: &str = "netdev@ovs-netdev";

/// How one connection goes.
enum Removal {
    /// By its tuple, as `flush-conntrack` takes it.
    Flush(String),
    /// An IPv6 ping, whose tuple would make Open vSwitch abort before 2.17.10, 3.0.7, 3.1.5, 3.2.3 and 3.3.1. Forcing
    /// this reply on the tracker ends the connection, and a reply cannot begin another.
    Answer(Vec<u8>),
}

/// The capacity is asked for again only when the number in use differs from the `last`.
pub(super) async fn usage(appctl: &Appctl, last: Option<Usage>) -> Result<Usage> {
    let ask = async |command| anyhow::Ok(appctl.run(command, &[DATAPATH]).await?.trim().parse::<usize>()?);
    let used = ask("dpctl/ct-get-nconns").await?;
    match last.filter(|last| last.used == used && !last.is_crowded()) {
        Some(last) => Ok(last),
        None => Ok(Usage { used, capacity: ask("dpctl/ct-get-maxconns").await? }),
    }
}

pub(super) async fn count(appctl: &Appctl, owners: &Arc<ConnectionOwners>) -> Result<BTreeMap<PortId, usize>> {
    let mut held = BTreeMap::new();
    for zone in BTreeSet::from_iter(owners.zones.values().copied()) {
        let (dump, owners) = (dump(appctl, zone).await?, owners.clone());
        let add = move || {
            for port in dump.lines().filter_map(read).filter_map(|(from, to, _)| owners.of(zone, from, to)) {
                *held.entry(port).or_default() += 1;
            }
            Ok(held)
        };
        held = files::blocking(add).await?;
    }
    Ok(held)
}

pub(super) async fn forget(
    appctl: &Appctl,
    openflow: &OpenFlow,
    zone: LocalVlan,
    mut picks: impl FnMut(IpAddr, IpAddr, bool) -> bool + Send + 'static,
) -> Result<()> {
    let dump = dump(appctl, zone).await?;
    let pick = move || {
        // The dump has a state only for TCP.
        let picked = |line| read(line).filter(|&(from, to, _)| picks(from, to, line.contains("state=ESTABLISHED")));
        Ok(Vec::from_iter(dump.lines().filter_map(picked)))
    };
    for (.., removal) in files::blocking(pick).await? {
        match removal {
            Removal::Flush(tuple) => remove(appctl, &format!("zone={zone}"), &tuple).await?,
            Removal::Answer(frame) => openflow.packet_out(&frame, &[Ct::force(Zone::Fixed(zone.get()))]).await?,
        }
    }
    Ok(())
}

async fn dump(appctl: &Appctl, zone: LocalVlan) -> Result<String> {
    Ok(appctl.run("dpctl/dump-conntrack", &[DATAPATH, &format!("zone={zone}")]).await?)
}

async fn remove(appctl: &Appctl, zone: &str, tuple: &str) -> Result<()> {
    // Open vSwitch 3.1.0 cannot be told the datapath, and every release must be if the host has two.
    let mut outcome = appctl.run("dpctl/flush-conntrack", &[zone, tuple]).await;
    if is_refusal(&outcome, "multiple datapaths") {
        outcome = appctl.run("dpctl/flush-conntrack", &[DATAPATH, zone, tuple]).await;
    }
    let has_expired = is_refusal(&outcome, "No such file or directory");
    if has_expired { Ok(()) } else { Ok(outcome.map(drop)?) }
}

fn is_refusal(outcome: &isospin_ovs::Result<String>, words: &str) -> bool {
    matches!(outcome, Err(Error::Refused { reason, .. }) if reason.contains(words))
}

fn read(line: &str) -> Option<(IpAddr, IpAddr, Removal)> {
    let (protocol, rest) = line.split_once(",orig=(")?;
    let field = |name: &str| rest.split_once(')')?.0.split(',').find_map(|field| field.strip_prefix(name));
    let (source, destination): (IpAddr, IpAddr) = (field("src=")?.parse().ok()?, field("dst=")?.parse().ok()?);
    let protocol: u8 = match protocol {
        "icmp" => 1,
        "igmp" => 2,
        "tcp" => 6,
        "udp" => 17,
        "dccp" => 33,
        "icmpv6" => 58,
        "sctp" => 132,
        "udplite" => 136,
        number => number.parse().ok()?,
    };
    if let (58, IpAddr::V6(asker), IpAddr::V6(asked)) = (protocol, source, destination) {
        let reply = packet::echo_reply(asked, asker, field("id=")?.parse().ok()?);
        return Some((source, destination, Removal::Answer(reply)));
    }
    let rest = match field("id=") {
        Some(id) => format!("icmp_id={id},icmp_type={},icmp_code={}", field("type=")?, field("code=")?),
        None => format!("ct_tp_src={},ct_tp_dst={}", field("sport=")?, field("dport=")?),
    };
    let family = if source.is_ipv4() { "nw" } else { "ipv6" };
    let tuple = format!("ct_{family}_src={source},ct_{family}_dst={destination},ct_nw_proto={protocol},{rest}");
    Some((source, destination, Removal::Flush(tuple)))
}
