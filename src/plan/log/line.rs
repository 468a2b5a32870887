//! One packet's line. Its keys are the stock agent's, so that what reads those lines reads these. It has no payload.

use std::collections::BTreeSet;

use etherparse::{Ipv6ExtensionSlice, LaxIpPayloadSlice, LaxNetSlice, LaxSlicedPacket, LinkSlice};
use isospin_model::{LogId, Mac};
use isospin_ovs::ip_proto;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::report::Report;
use crate::msgs::objects::Direction;

/// A project's id is any text, which must not pass for another field or line.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(crate) fn line(report: &Report, logs: &BTreeSet<LogId>, frame: &[u8]) -> String {
    let direction = if report.direction == Direction::Egress { "egress" } else { "ingress" };
    format!(
        "direction={direction} action={} project_id={} log_resource_ids=[{}] vm_port={} pkt={}",
        report.verdict,
        utf8_percent_encode(&report.project_id, ESCAPED),
        Vec::from_iter(logs.iter().map(|id| format!("'{id}'"))).join(", "),
        report.port,
        headers(frame).join(", "),
    )
}

/// As many as can be read.
fn headers(frame: &[u8]) -> Vec<String> {
    let Ok(LaxSlicedPacket { link: Some(LinkSlice::Ethernet2(ethernet)), net, .. }) =
        LaxSlicedPacket::from_ethernet(frame)
    else {
        return Vec::new();
    };
    let (to, kind, from) = (Mac(ethernet.destination()), ethernet.ether_type().0, Mac(ethernet.source()));
    let mut headers = vec![format!("ethernet(dst='{to}',ethertype={kind},src='{from}')")];
    match net {
        Some(LaxNetSlice::Ipv4(ip)) => {
            let (header, protocol) = (ip.header(), ip.payload_ip_number().0);
            let (to, offset, from) =
                (header.destination_addr(), header.fragments_offset().value(), header.source_addr());
            headers.push(format!("ipv4(dst='{to}',offset={offset},proto={protocol},src='{from}')"));
            headers.extend(transport(ip.payload()).filter(|_| offset == 0));
        }
        Some(LaxNetSlice::Ipv6(ip)) => {
            let (to, protocol, from) =
                (ip.header().destination_addr(), ip.payload().ip_number.0, ip.header().source_addr());
            let is_later_fragment = ip.extensions().clone().into_iter().any(
                |extension| matches!(extension, Ipv6ExtensionSlice::Fragment(it) if it.fragment_offset().value() != 0),
            );
            headers.push(format!("ipv6(dst='{to}',nxt={protocol},src='{from}')"));
            headers.extend(transport(ip.payload()).filter(|_| !is_later_fragment));
        }
        Some(LaxNetSlice::Arp(_)) | None => {}
    }
    headers
}

/// The parser's own reading leaves out SCTP and first fragments.
fn transport(payload: &LaxIpPayloadSlice) -> Option<String> {
    const TCP_FLAGS: usize = 13;
    let &[a, b, c, d] = payload.payload.first_chunk()?;
    let ports = format!("dst_port={},src_port={}", u16::from_be_bytes([c, d]), u16::from_be_bytes([a, b]));
    match payload.ip_number.0 {
        ip_proto::TCP => Some(format!("tcp(bits={},{ports})", payload.payload.get(TCP_FLAGS)?)),
        ip_proto::UDP => Some(format!("udp({ports})")),
        ip_proto::SCTP => Some(format!("sctp({ports})")),
        ip_proto::ICMP => Some(format!("icmp(code={b},type={a})")),
        ip_proto::ICMPV6 => Some(format!("icmpv6(code={b},type_={a})")),
        _ => None,
    }
}
