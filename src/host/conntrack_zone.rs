//! The kernel's tracked connections in one zone of the namespace that the caller is in.

use std::{io, net::IpAddr};

use netlink_packet_netfilter::{
    NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, Tuple},
};
use nix::sys::socket::SockFlag;
use rtnetlink::packet_core::{DefaultNla, NLM_F_ACK, NLM_F_DUMP, NetlinkMessage, NetlinkPayload};

use super::netfilter::{exchange, open};

const CTA_ZONE: u16 = 18;

/// Removes the connections that `is_stale` picks by their first packet's source and destination. Blocks.
pub(crate) fn forget(zone: u16, is_stale: impl Fn(IpAddr, IpAddr) -> bool) -> io::Result<()> {
    let socket = open(0, SockFlag::empty())?;
    let in_zone = ConntrackAttribute::Other(DefaultNla::new(CTA_ZONE, zone.to_be_bytes().to_vec()));
    let mut stale = Vec::new();
    // Linux before 6.8 answers with every zone.
    let dump = ConntrackMessage::Get(vec![in_zone.clone()]);
    exchange(&socket, NetfilterProtoFamily::Unspec, dump, NLM_F_DUMP, |bytes| {
        if let Some(tuple) = original_tuple(bytes, &in_zone)
            && let Some((source, destination)) = ends(&tuple)
            && is_stale(source, destination)
        {
            stale.push((source.is_ipv4(), tuple));
        }
    })?;
    for (is_ipv4, tuple) in stale {
        let family = if is_ipv4 { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
        let delete = ConntrackMessage::Delete(vec![ConntrackAttribute::CtaTupleOrig(tuple), in_zone.clone()]);
        match exchange(&socket, family, delete, NLM_F_ACK, |_| {}) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Of an entry that has the attribute `in_zone`.
fn original_tuple(bytes: &[u8], in_zone: &ConntrackAttribute) -> Option<Vec<Tuple>> {
    let message = NetlinkMessage::<NetfilterMessage>::deserialize(bytes).ok()?;
    let NetlinkPayload::InnerMessage(entry) = message.payload else { return None };
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = entry.inner else { return None };
    if !attributes.contains(in_zone) {
        return None;
    }
    attributes.into_iter().find_map(|attribute| match attribute {
        ConntrackAttribute::CtaTupleOrig(tuple) => Some(tuple),
        _ => None,
    })
}

fn ends(tuple: &[Tuple]) -> Option<(IpAddr, IpAddr)> {
    tuple.iter().find_map(|part| match part {
        Tuple::Ip(fields) => match fields[..] {
            [IPTuple::SourceAddress(source), IPTuple::DestinationAddress(destination)] => Some((source, destination)),
            _ => None,
        },
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{netns::Netns, program::Program};

    const CONNTRACK: Program = Program { name: "conntrack", package: "conntrack" };

    #[tokio::test]
    async fn only_the_picked_connections_of_the_zone_go() {
        let netns = Netns::nameless().await.unwrap();
        let run = async |line: String| CONNTRACK.run(&netns, &Vec::from_iter(line.split(' ')), "").await.unwrap();
        let kinds = ["tcp --sport 1 --dport 2 --state ESTABLISHED", "udp --sport 1 --dport 2"];
        let ping = "icmp --icmp-type 8 --icmp-code 0 --icmp-id 7";
        for zone in [1, 2] {
            for ends in ["10.0.0.1 -d 10.0.0.9", "10.0.0.2 -d 10.0.0.9", "fd00::1 -d fd00::9"] {
                for kind in kinds.into_iter().chain(ends.contains('.').then_some(ping)) {
                    run(format!("-I -t 100 -w {zone} -s {ends} -p {kind}")).await;
                }
            }
        }
        netns.enter(|| forget(1, |source, _| source.to_string().ends_with('1'))).await.unwrap();
        let left = run("-L -f ipv4".to_owned()).await + &run("-L -f ipv6".to_owned()).await;
        let in_zone = |zone: &str| Vec::from_iter(left.lines().filter(|line| line.contains(zone)));
        assert_eq!((in_zone("zone=1").len(), in_zone("zone=2").len()), (3, 8), "{left}");
        assert!(in_zone("zone=1").iter().all(|line| line.contains("src=10.0.0.2")), "{left}");
    }
}
