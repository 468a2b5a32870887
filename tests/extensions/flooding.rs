//! Broadcast, multicast and fragments at filtered ports.

use std::{
    net::{IpAddr, Ipv4Addr, UdpSocket},
    time::Duration,
};

use isospin_lab::{Capture, Guest, Lab, Mac, Namespace, Result, Role, Value, eventually, frame, holds_for, json};

use crate::support::{ISOSPIN, Site, ports, v4, v6, with};

const MOMENT: Duration = Duration::from_millis(300);

fn hears(capture: &Capture, text: &str, send: impl Fn() -> Result<()>) -> Result<()> {
    eventually(&format!("{text:?} to arrive"), || {
        send()?;
        Ok(capture.count_containing(text)? > 0)
    })
}

fn send(from: &Guest, destination: (Mac, IpAddr, u16), text: &str) -> Result<()> {
    let source = if destination.1.is_ipv4() { v4(10) } else { v6(10) };
    from.send_frame("eth0", &frame::udp((from.mac(), source, 4000), destination, text.as_bytes()))
}

/// What `isospin doctor` says about multicast.
fn doctor(lab: &Lab) -> Result<Option<String>> {
    let arguments = [["doctor", "ovs", "--json"].map(String::from).to_vec(), lab.node(1).config_args(&[Role::Ovs])];
    let report: Value = serde_json::from_slice(&lab.node(1).try_isospin(&arguments.concat())?.stdout)?;
    let finding = report["checks"].as_array().into_iter().flatten().find(|check| check["check"] == "multicast");
    Ok(finding.map(|finding| finding["detail"].to_string()))
}

#[test]
fn flooded_packets_pass_each_ports_own_rules_unless_the_operator_says_otherwise() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let flat = json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let (node, site) = (lab.node(1), Site::new(&lab, "first", flat)?);
    let (closed, listening) = (site.group()?, site.group()?);
    for ethertype in ["IPv4", "IPv6"] {
        site.allow(&listening, with(ports("udp", 7, 7), "ethertype", ethertype))?;
    }
    site.allow(&listening, json!({"protocol": "112", "remote_group_id": closed.id()}))?;
    let with_pair =
        |group: &str| json!({"security_groups": [group], "allowed_address_pairs": [{"ip_address": v4(99)}]});
    let sender = site.guest(10, &[&closed])?;
    let (deaf, listener) =
        (site.guest_with(1, 11, with_pair(closed.id()))?, site.guest_with(1, 12, with_pair(listening.id()))?);
    let filter = "udp or ip proto 112";
    let (at_deaf, at_listener) = (deaf.capture_incoming("eth0", filter)?, listener.capture_incoming("eth0", filter)?);

    let group = (Mac([1, 0, 0x5e, 1, 2, 3]), IpAddr::from([239, 1, 2, 3]));
    for (text, (mac, address)) in [
        ("to the subnet", (Mac::BROADCAST, [198, 19, 15, 255].into())),
        ("to everybody", (Mac::BROADCAST, Ipv4Addr::BROADCAST.into())),
        ("to a group", group),
        ("to all nodes", (Mac([0x33, 0x33, 0, 0, 0, 1]), "ff02::1".parse()?)),
        ("to the pair", (Mac::BROADCAST, v4(99))),
    ] {
        hears(&at_listener, text, || {
            send(&sender, (mac, address, 8), "at another port")?;
            send(&sender, (mac, address, 7), text)
        })?;
    }
    let foreign = frame::udp((Mac([2, 0, 0, 0, 0, 9]), v4(66), 4000), (group.0, group.1, 7), b"from the wire");
    hears(&at_listener, "from the wire", || lab.outside().send_frame("eth0", &foreign))?;
    let advertise = "import socket; s = socket.socket(socket.AF_INET, socket.SOCK_RAW, 112); \
                     s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'eth0'); s.sendto(b'vrrp', ('224.0.0.18', 0))";
    hears(&at_listener, "vrrp", || sender.run(&["python3", "-ISc", advertise]).map(drop))?;
    assert_eq!((at_deaf.text()?, at_listener.count_containing("at another port")?), (String::new(), 0));

    // The answer to a packet for the pair is a reply. One to a broadcast is not, and the sender has no rule for it.
    let at_sender = sender.capture_incoming("eth0", "udp")?;
    let answer = |from: u8, text: &str| {
        let frame = frame::udp((listener.mac(), v4(from), 7), (sender.mac(), v4(10), 4000), text.as_bytes());
        listener.send_frame("eth0", &frame)
    };
    hears(&at_sender, "by the pair", || answer(12, "by one of many").and_then(|()| answer(99, "by the pair")))?;
    assert_eq!(at_sender.count_containing("by one of many")?, 0);

    let journey =
        node.isospin_json(&["trace", sender.port().id(), "--to", "239.1.2.3", "-p", "udp", "--dport", "7"])?;
    let ports_at = |kind: &str| -> Vec<&Value> {
        let steps = journey["steps"].as_array().into_iter().flatten();
        steps.filter(|step| step["step"] == kind).map(|step| &step["port"]).collect()
    };
    assert_eq!(ports_at("denied"), [deaf.port().id()], "{journey:#}");
    assert_eq!(ports_at("delivered"), [listener.port().id()], "{journey:#}");

    assert_eq!(doctor(&lab)?, None);
    node.role(Role::Ovs).stop()?;
    node.set("isospin", "unfiltered_multicast", "true")?;
    node.role(Role::Ovs).start()?;
    hears(&at_deaf, "unfiltered", || send(&sender, (group.0, group.1, 8), "unfiltered"))?;
    assert!(doctor(&lab)?.is_some_and(|detail| detail.contains("without passing")));
    node.set("isospin", "unfiltered_multicast", "false")?;
    assert!(doctor(&lab)?.is_some_and(|detail| detail.contains("3 filtered ports")));
    Ok(())
}

fn bind(guest: &Namespace, address: IpAddr, port: u16) -> Result<UdpSocket> {
    let socket = guest.enter(|| Ok(UdpSocket::bind((address, port))?))?;
    socket.set_read_timeout(Some(MOMENT))?;
    socket.set_broadcast(true)?;
    Ok(socket)
}

/// Sends a datagram of three fragments, all filled with `letter`.
fn send_large(from: &UdpSocket, to: (IpAddr, u16), letter: u8) -> Result<()> {
    Ok(from.send_to(&[letter; 4000], to).map(drop)?)
}

fn arrives_whole(from: &UdpSocket, to: (IpAddr, u16), receiver: &UdpSocket) -> Result<bool> {
    send_large(from, to, b'a')?;
    Ok(receiver.recv(&mut [0; 5000]).is_ok_and(|length| length == 4000))
}

#[test]
fn fragments_share_the_verdict_of_their_whole_packet() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    let (asking, stateful) = (site.group()?, site.group()?);
    let stateless = site.api.create("security-groups", json!({"stateful": false}))?;
    let mut revocable = Vec::new();
    for ethertype in ["IPv4", "IPv6"] {
        let allow = |group, fields| site.allow(group, with(fields, "ethertype", ethertype));
        revocable.push(allow(&stateful, ports("udp", 7, 7))?);
        // Another rule with the same protocol and remote must not keep the first one's replies alive.
        allow(&stateful, ports("udp", 9, 9))?;
        allow(&stateless, ports("udp", 7, 7))?;
        allow(&stateless, json!({"protocol": "icmp"}))?;
        allow(&stateful, json!({"protocol": "icmp", "port_range_min": if ethertype == "IPv4" { 8 } else { 128 }}))?;
    }
    let client = site.guest(10, &[&asking])?;
    let (server, untracked) = (site.guest(11, &[&stateful])?, site.guest(12, &[&stateless])?);
    let captures = [&client, &server, &untracked].map(|guest| guest.capture_incoming("eth0", "ip or ip6").unwrap());
    let pings = |from: &Guest, to: IpAddr| from.run(&["ping", "-c1", "-W1", "-s4000", &to.to_string()]).is_ok();

    let mut answering = Vec::new();
    for address in [v4, v6] {
        let near = bind(&client, address(10), 4000)?;
        let (far, other) = (bind(&server, address(11), 7)?, bind(&untracked, address(12), 7)?);
        for (host, receiver) in [(11, &far), (12, &other)] {
            eventually("a large request", || arrives_whole(&near, (address(host), 7), receiver))?;
            send_large(&near, (address(host), 8), b'R')?;
        }
        eventually("a large reply", || arrives_whole(&far, (address(10), 4000), &near))?;
        send_large(&far, (address(10), 4001), b'R')?;
        eventually("large pings", || Ok(pings(&client, address(11)) && pings(&untracked, address(11))))?;
        server.run(&["ping", "-c1", "-W0.1", "-s4000", "-p52", &address(10).to_string()]).unwrap_err();
        answering.push((far, near));
    }

    let (everybody, anywhere) = (IpAddr::from([198, 19, 15, 255]), IpAddr::from([0; 4]));
    let (shouting, listening) = (bind(&client, v4(10), 4002)?, bind(&server, anywhere, 9)?);
    eventually("a large broadcast", || arrives_whole(&shouting, (everybody, 9), &listening))?;
    send_large(&shouting, (everybody, 8), b'R')?;
    client.sh(format!("ip route add {} dev eth0 mtu lock 576", v4(11)))?;
    eventually("small fragments", || arrives_whole(&shouting, (v4(11), 9), &listening))?;

    revocable.iter().try_for_each(|rule| site.api.delete(rule))?;
    for (far, near) in &answering {
        let to = near.local_addr()?;
        eventually("the replies to stop", || Ok(!arrives_whole(far, (to.ip(), to.port()), near)?))?;
        send_large(far, (to.ip(), to.port()), b'R')?;
    }
    holds_for(MOMENT, "no fragment of a refused packet arrives", || {
        Ok(captures.iter().map(|capture| capture.count_containing([b'R'; 32])).sum::<Result<usize>>()? == 0)
    })?;
    eventually("no fragment to be left in the datapath", || {
        Ok(node.appctl("dpctl/ipf-get-status")?.lines().any(|line| line.trim() == "num frag: 0"))
    })
}
