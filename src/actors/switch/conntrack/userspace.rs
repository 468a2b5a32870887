//! The userspace datapath's connections, which live in ovs-vswitchd.
//!
//! OpenFlow can remove a whole zone. Removing less takes Open vSwitch 3.1, and even there spares ICMP and knows no
//! prefixes, so single connections go through the control socket.

use std::{net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result};
use isospin_ovs::{CtFilter, Error, appctl};

use crate::{actors::switch::Switch, host::files, plan::conntrack::Sweep};

const DATAPATH: &str = "netdev@ovs-netdev";

pub(super) async fn forget(switch: &Switch, sweep: Arc<Sweep>) -> Result<()> {
    if sweep.is_whole {
        let openflow = switch.integration.connection().context("the integration bridge is not connected")?;
        return Ok(openflow.flush_conntrack(&CtFilter::zone(sweep.zone.get())).await?);
    }
    let (socket, zone) = (switch.control_socket().await?, format!("zone={}", sweep.zone));
    let dump = appctl(&socket, "dpctl/dump-conntrack", &[DATAPATH, &zone], switch.timeouts()).await?;
    let mut tuples = files::blocking(move || Ok(pick(&dump, &sweep))).await?;
    let is_icmpv6 = |tuple: &String| tuple.contains("ct_nw_proto=58,");
    if tuples.iter().any(is_icmpv6) && !survives_removing_icmpv6(&switch.release().await?) {
        tuples.retain(|tuple| !is_icmpv6(tuple));
    }
    for tuple in tuples {
        remove(switch, &socket, &zone, &tuple).await?;
    }
    Ok(())
}

/// Earlier releases abort when they are asked to remove one ICMPv6 connection.
fn survives_removing_icmpv6(release: &[u32]) -> bool {
    let fixes: [&[u32]; 4] = [&[2, 17, 10], &[3, 0, 7], &[3, 1, 5], &[3, 2, 3]];
    release >= [3, 3, 1].as_slice() || fixes.into_iter().any(|fix| release.starts_with(&fix[..2]) && release >= fix)
}

async fn remove(switch: &Switch, socket: &Path, zone: &str, tuple: &str) -> Result<()> {
    let says = |outcome: &isospin_ovs::Result<String>, words: &str| matches!(outcome, Err(Error::Refused { reason, .. }) if reason.contains(words));
    // Open vSwitch 3.1.0 cannot be told the datapath, and every release must be if the host has two.
    let mut outcome = appctl(socket, "dpctl/flush-conntrack", &[zone, tuple], switch.timeouts()).await;
    if says(&outcome, "multiple datapaths") {
        outcome = appctl(socket, "dpctl/flush-conntrack", &[DATAPATH, zone, tuple], switch.timeouts()).await;
    }
    let has_expired = says(&outcome, "No such file or directory");
    if has_expired { Ok(()) } else { Ok(outcome.map(drop)?) }
}

/// The connections of a dump that must go, as `flush-conntrack` takes them.
fn pick(dump: &str, sweep: &Sweep) -> Vec<String> {
    let connections = dump.lines().filter_map(read);
    connections.filter(|&(source, destination, _)| sweep.picks(source, destination)).map(|(.., tuple)| tuple).collect()
}

fn read(line: &str) -> Option<(IpAddr, IpAddr, String)> {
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
    let rest = match field("id=") {
        Some(id) => format!("icmp_id={id},icmp_type={},icmp_code={}", field("type=")?, field("code=")?),
        None => format!("ct_tp_src={},ct_tp_dst={}", field("sport=")?, field("dport=")?),
    };
    let family = if source.is_ipv4() { "nw" } else { "ipv6" };
    let tuple = format!("ct_{family}_src={source},ct_{family}_dst={destination},ct_nw_proto={protocol},{rest}");
    Some((source, destination, tuple))
}
