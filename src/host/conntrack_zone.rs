//! The kernel's tracked connections in the zones of the namespace that the caller is in.

use std::{io, net::IpAddr};

use netlink_packet_netfilter::{
    NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, Status, Tuple},
};
use rtnetlink::packet_core::{DefaultNla, NLM_F_ACK, NLM_F_DUMP, NetlinkMessage, NetlinkPayload, Nla};

use super::netfilter::{exchange, open};

const CTA_ZONE: u16 = 18;

/// Removes the connections that `is_stale` picks by their first packet's source and destination, and by whether they
/// are established. Blocks.
pub(crate) fn forget(zone: u16, mut is_stale: impl FnMut(IpAddr, IpAddr, bool) -> bool) -> io::Result<()> {
    let socket = open()?;
    let in_zone = ConntrackAttribute::Other(DefaultNla::new(CTA_ZONE, zone.to_be_bytes().to_vec()));
    let mut stale = Vec::new();
    // Linux before 6.8 answers with every zone.
    let dump = ConntrackMessage::Get(vec![in_zone.clone()]);
    exchange(&socket, NetfilterProtoFamily::Unspec, dump, NLM_F_DUMP, |bytes| {
        if let Some((found, tuple, is_established)) = original_tuple(bytes)
            && found == zone
            && let Some((source, destination)) = ends(&tuple)
            && is_stale(source, destination, is_established)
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

/// Shows the zone and the first packet's ends of every connection that has a zone. Blocks.
pub(crate) fn each(mut visit: impl FnMut(u16, IpAddr, IpAddr)) -> io::Result<()> {
    let (socket, dump) = (open()?, ConntrackMessage::Get(Vec::new()));
    exchange(&socket, NetfilterProtoFamily::Unspec, dump, NLM_F_DUMP, |bytes| {
        if let Some((zone, tuple, _)) = original_tuple(bytes)
            && let Some((source, destination)) = ends(&tuple)
        {
            visit(zone, source, destination);
        }
    })
}

/// Of an entry that has a zone: that zone, the tuple, and whether it is established.
fn original_tuple(bytes: &[u8]) -> Option<(u16, Vec<Tuple>, bool)> {
    let message = NetlinkMessage::<NetfilterMessage>::deserialize(bytes).ok()?;
    let NetlinkPayload::InnerMessage(entry) = message.payload else { return None };
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = entry.inner else { return None };
    let zone = attributes.iter().find(|attribute| attribute.kind() == CTA_ZONE && attribute.value_len() == 2)?;
    let mut number = [0; 2];
    zone.emit_value(&mut number);
    let is_assured =
        |attribute| matches!(attribute, &ConntrackAttribute::CtaStatus(it) if it.contains(Status::Assured));
    let is_established = attributes.iter().any(is_assured);
    attributes.into_iter().find_map(|attribute| match attribute {
        ConntrackAttribute::CtaTupleOrig(tuple) => Some((u16::from_be_bytes(number), tuple, is_established)),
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
        netns.enter(|| forget(1, |source, _, _| source.to_string().ends_with('1'))).await.unwrap();
        let left = run("-L -f ipv4".to_owned()).await + &run("-L -f ipv6".to_owned()).await;
        let in_zone = |zone: &str| Vec::from_iter(left.lines().filter(|line| line.contains(zone)));
        assert_eq!((in_zone("zone=1").len(), in_zone("zone=2").len()), (3, 8), "{left}");
        assert!(in_zone("zone=1").iter().all(|line| line.contains("src=10.0.0.2")), "{left}");

        let count = || {
            let mut counts = [0; 3];
            each(|zone, _, _| counts[usize::from(zone)] += 1).map(|()| counts)
        };
        assert_eq!(netns.enter(count).await.unwrap(), [0, 3, 8]);

        run("-I -t 100 -w 2 -s 10.0.0.3 -d 10.0.0.9 -p udp --sport 1 --dport 2 -u ASSURED".to_owned()).await;
        netns.enter(|| forget(2, |_, _, is_established| !is_established)).await.unwrap();
        assert_eq!(netns.enter(count).await.unwrap(), [0, 3, 1]);
    }
}
