//! The lab itself, with no Neutron of either kind in it.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::Duration,
};

use isospin_lab::{Database, Lab, Mac, OUTSIDE_IP, Proxy, Result, eventually, frame};

#[test]
fn traffic_counts_what_the_switch_drops() -> Result<()> {
    let lab = Lab::switches(1).up()?;
    let node = lab.node(1);
    let (a, b) = (node.attach("br-phys1", "198.18.2.10/24")?, node.attach("br-phys1", "198.18.2.11/24")?);
    a.ping(OUTSIDE_IP)?;
    let _echo = b.serve(7)?;
    let (ping, tcp, udp) = (a.stream_ping(b.ip())?, a.stream_tcp(b.ip(), 7)?, a.stream_udp(None, b.ip(), 7)?);
    for traffic in [ping, tcp, udp] {
        traffic.wait_flowing()?;
        traffic.stop().lossless()?;
    }

    let ping = a.stream_ping(b.ip())?;
    node.ofctl("add-flow br-phys1 cookie=5,priority=9,icmp,actions=drop")?;
    assert_eq!(node.flows("br-phys1")?, ["priority=0 actions=NORMAL", "priority=9,icmp actions=drop"]);
    ping.wait_silent()?;
    assert!(!a.can_ping(b.ip())? && a.can_connect(b.ip(), 7)?);
    node.vswitchd().crash_and_start()?;
    ping.wait_flowing()?;
    let report = ping.stop();
    assert!(report.lost > 0 && report.longest_gap >= Duration::from_secs(1), "{report:?}");
    Ok(())
}

#[test]
fn hand_made_frames_are_valid_and_captured() -> Result<()> {
    let lab = Lab::switches(1).up()?;
    let node = lab.node(1);
    for (from, to) in [("198.18.2.10/24", "198.18.2.11/24"), ("fd19::1/64", "fd19::2/64")] {
        let (a, b) = (node.attach("br-phys1", from)?, node.attach("br-phys1", to)?);
        a.ping(b.ip())?;
        let _echo = b.serve(7)?;
        let echoes = a.capture_incoming("eth0", "udp src port 7")?;
        a.send_frame("eth0", &frame::udp((a.mac(), a.ip(), 9), (b.mac(), b.ip(), 7), b"odd"))?;
        echoes.wait_frames(1)?;
        assert_eq!(echoes.count_containing("odd")?, 1);

        let tagged = b.capture("eth0", "vlan 5")?;
        let sent = frame::tagged(5, &frame::ethernet(a.mac(), Mac::BROADCAST, frame::EXPERIMENTAL, b"hello"));
        a.send_frame("eth0", &sent)?;
        assert_eq!(tagged.wait_frames(1)?, [sent]);
        assert!(tagged.text()?.contains("vlan 5"));
    }
    Ok(())
}

#[test]
fn tunnels_cross_either_underlay_and_guests_move() -> Result<()> {
    for builder in [Lab::switches(2), Lab::switches(2).ipv6_underlay()] {
        let lab = builder.tunnels(&["vxlan"]).up()?;
        for (here, there) in [(1, 2), (2, 1)] {
            let remote = lab.node(there).tunnel_ip();
            lab.node(here).add_bridge("br0")?;
            lab.node(here).vsctl(format!("add-port br0 t -- set Interface t type=vxlan options:remote_ip={remote}"))?;
        }
        let (a, mut b) = (lab.node(1).attach("br0", "10.0.0.1/24")?, lab.node(1).attach("br0", "10.0.0.2/24")?);
        b.move_to(lab.node(2))?;
        let underlay = lab.fabric().capture("underlay", "udp port 4789")?;
        a.ping(b.ip())?;
        underlay.wait_frames(2)?;
    }
    Ok(())
}

#[test]
fn a_guest_takes_a_lease_and_a_daemon_ends_with_the_lab() -> Result<()> {
    let lab = Lab::switches(1).up()?;
    let range = "--dhcp-range=198.18.2.50,198.18.2.50";
    lab.outside().run(&["dnsmasq", "--conf-file=/dev/null", "--leasefile-ro", "--no-ping", "--port=0", range])?;
    let dnsmasq = lab.fabric().daemon("dnsmasq", range)?;
    let guest = lab.node(1).attach("br-phys1", "10.0.0.1/24")?;
    let lease = guest.dhcp()?;
    assert_eq!((&lease["ip"], &lease["router"], &lease["bootfile"]), ("198.18.2.50", "198.18.2.1", ""));
    guest.ping(OUTSIDE_IP)?;
    for host in lab.hosts() {
        assert_eq!(host.sh("ip route show default; ip -6 route show default")?, "");
    }

    let dir = lab.dir().to_owned();
    drop(lab);
    assert!(!dnsmasq.is_running() && !dir.exists());
    Ok(())
}

#[test]
fn a_proxy_holds_swallows_and_cuts() -> Result<()> {
    let lab = Lab::switches(0).up()?;
    let _echo = lab.fabric().serve(7)?;
    let proxy = Proxy::into_lab(0, lab.fabric(), (Ipv4Addr::LOCALHOST, 7).into())?;
    let mut stream = TcpStream::connect(proxy.address())?;
    stream.set_read_timeout(Some(Duration::from_millis(200)))?;
    let mut byte = [0];

    proxy.hold();
    stream.write_all(b"h")?;
    assert!(stream.read(&mut byte).is_err());
    proxy.restore();
    eventually("the held byte returns", || Ok(stream.read(&mut byte)? == 1 && byte == *b"h"))?;

    proxy.black_hole();
    stream.write_all(b"b")?;
    assert!(stream.read(&mut byte).is_err());
    proxy.cut();
    eventually("the connection closes", || Ok(stream.read(&mut byte)? == 0))
}

#[test]
fn the_databases_come_back_after_a_kill() -> Result<()> {
    for database in [Database::Postgres, Database::MariaDb] {
        let lab = Lab::switches(0).database(database).up()?;
        lab.sql("neutron", "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (7)")?;
        lab.database().crash_and_start()?;
        lab.wait_database()?;
        assert_eq!(lab.sql("neutron", "SELECT n FROM t")?, "7");
    }
    Ok(())
}

#[test]
fn the_broker_answers_through_a_proxy() -> Result<()> {
    let lab = Lab::switches(0).broker().up()?;
    let (proxy, _) = lab.broker_proxy()?;
    let mut stream = TcpStream::connect(proxy.address())?;
    stream.write_all(b"AMQP\0\0\x09\x01")?;
    let mut frame_type = [0];
    stream.read_exact(&mut frame_type)?;
    assert_eq!(frame_type, [1]);
    assert!(lab.rabbitmqctl(&["list_users"])?.contains("neutron"));
    Ok(())
}
