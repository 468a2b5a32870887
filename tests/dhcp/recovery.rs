//! Deaths and damage on the host.

use std::{fs, net::TcpStream};

use isospin_lab::{Lab, Result, eventually, wait_for};

use crate::{ISOSPIN, client, dhcp_ports, dnsmasq, namespace, restarts, wait_verified};

#[test]
fn f31_a_killed_dnsmasq_returns_alone_and_a_crash_loop_is_confined() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let (network, other) = (api.network("198.19.0.0/24")?, api.network("198.19.1.0/24")?);
    let (guest, bystander) = (lab.boot(1, &network)?, lab.boot(1, &other)?);
    let (server, undisturbed) = (dhcp_ports(&lab, &network)?[0].ip(), dnsmasq(&lab, &other)?);
    let files = node.state_dir().join("dhcp").join(network.id());

    // dnsmasq forks for each TCP connection, and that child is the orphan.
    let first = dnsmasq(&lab, &network)?;
    let _held = guest.enter(|| Ok(TcpStream::connect((server, 53))?))?;
    let is_child = |pid: &_| *pid != first && isospin_lab::Pid::command_line(*pid) == first.command_line();
    let orphan = wait_for("dnsmasq forks", || Ok(node.pids().into_iter().find(is_child)))?;
    fs::write(files.join("leases"), format!("1900000000 {} 198.19", guest.mac()))?;
    first.kill()?;
    orphan.wait_exit()?;
    assert_eq!(guest.dhcp()?.ip, guest.ip());
    let name = format!("host-{}", guest.ip().to_string().replace('.', "-"));
    assert_eq!(client::resolve(&guest, server, &name)?, guest.ip());
    let [(path, why)] = &restarts(node)?[..] else { panic!("{:?}", restarts(node)?) };
    assert_eq!(*path, format!("/dhcp/networks/{}/dnsmasq", network.id()));
    assert!(why.contains(&format!("dnsmasq (pid {}) died", first.id())), "{why}");

    // While something else holds the DHCP port, every start fails.
    lab.server().freeze()?;
    dnsmasq(&lab, &network)?.kill()?;
    let squatter = namespace(node, &network).enter(|| Ok(std::net::UdpSocket::bind("0.0.0.0:67")?))?;
    lab.server().thaw()?;
    eventually("the actor is parked with dnsmasq's complaint", || {
        let tree = node.isospin(&["tree", path])?;
        Ok(tree.contains("parked") && tree.contains("Address already in use"))
    })?;
    let explained = node.try_isospin(&["explain", guest.port().id()])?.stdout;
    assert!(String::from_utf8(explained)?.contains("dnsmasq is not running"));
    assert!(!node.try_isospin(&["verify"])?.status.success());
    bystander.dhcp()?;
    assert_eq!(dnsmasq(&lab, &other)?, undisturbed);
    assert!(restarts(node)?.iter().all(|(restarted, _)| restarted == path));

    drop(squatter);
    node.isospin(&["restart", path])?;
    guest.dhcp().map(drop)
}

#[test]
fn the_next_agent_adopts_dnsmasq_and_clears_what_is_stale() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let network = api.network("198.19.0.0/24")?;
    let guest = lab.boot(1, &network)?;
    let (port, before) = (dhcp_ports(&lab, &network)?.remove(0), dnsmasq(&lab, &network)?);
    let pings = guest.stream_ping(port.ip())?;

    lab.server().kill()?;
    guest.dhcp()?;
    let deleted = "11111111-1111-1111-1111-111111111111";
    let stale_files = node.state_dir().join("dhcp").join(deleted);
    fs::create_dir(&stale_files)?;
    node.sh(format!(
        "ip netns add qdhcp-{deleted}
         ip netns exec qdhcp-{deleted} dnsmasq --conf-file=/dev/null --no-resolv --pid-file={}/pid
         ip link add tap11111111-11 type veth peer name ns-11111111-11 netns qdhcp-{deleted}
         ip link add tap22222222-22 type veth peer name ns-22222222-22 netns qdhcp-{}
         ovs-vsctl add-port br-int tap11111111-11 tag=4095 -- add-port br-int tap22222222-22 tag=4095",
        stale_files.display(),
        network.id(),
    ))?;
    let stale = node.daemon("dnsmasq", deleted)?;
    lab.start()?;

    stale.wait_exit()?;
    wait_verified(node)?;
    assert_eq!(node.netns_names()?, [format!("qdhcp-{}", network.id())]);
    assert!(!stale_files.exists());
    let ports = node.vsctl("list-ports br-int")?;
    assert!(!ports.contains("tap11111111-11") && !ports.contains("tap22222222-22"), "{ports}");
    lab.boot(1, &network)?;
    assert_eq!((dnsmasq(&lab, &network)?, dhcp_ports(&lab, &network)?[0].id()), (before, port.id()));
    pings.stop().lossless()?;

    before.kill()?;
    guest.dhcp().map(drop)
}

#[test]
fn a_crash_of_an_owner_of_shared_state_costs_no_packet_and_no_lease() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let network = api.network("198.19.0.0/24")?;
    let guest = lab.boot(1, &network)?;
    let (port, before) = (dhcp_ports(&lab, &network)?.remove(0), dnsmasq(&lab, &network)?);
    let pings = guest.stream_ping(port.ip())?;

    // In the middle of taking a new port.
    for points in ["0", "1", "3", "6"] {
        let cache = node.actor("/dhcp/cache")?;
        node.isospin(&["restart", "--panic", "--after", points, "/dhcp/cache"])?;
        lab.boot(1, &network)?;
        node.wait_restart(&cache)?;
    }
    node.crash_actor("/dhcp/starts")?;
    lab.boot(1, &api.network("198.19.1.0/24")?)?;
    wait_verified(node)?;
    pings.stop().lossless()?;
    assert_eq!(dnsmasq(&lab, &network)?, before);

    // The networks do not restart with this one, and have to subscribe again.
    node.crash_actor("/dhcp/devices")?;
    node.vsctl(format!("del-port tap{:.11}", port.id()))?;
    wait_verified(node)?;
    guest.dhcp().map(drop)
}

fn repairs_any_damage(uses_veth: &str) -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).set("DEFAULT", "ovs_use_veth", uses_veth).up()?;
    let (api, node) = (lab.api(), lab.node(1));
    let network = api.network("198.19.0.0/24")?;
    let guest = lab.boot(1, &network)?;
    let port = dhcp_ports(&lab, &network)?.remove(0);
    let (name, tap) = (format!("qdhcp-{}", network.id()), format!("tap{}", &port.id()[..11]));
    let device = if uses_veth == "true" { tap.replace("tap", "ns-") } else { tap.clone() };

    for damage in [
        format!("ip -n {name} address flush dev {device}"),
        format!("ip -n {name} link set {device} down mtu 1000"),
        format!("ip -n {name} link delete {device}"),
        format!("ovs-vsctl del-port {tap}"),
        format!("ip netns delete {name}"),
    ] {
        node.sh(&damage)?;
        wait_verified(node).and_then(|()| guest.dhcp()).map_err(|error| error.context(damage))?;
    }
    node.vswitchd().crash_and_start()?;
    guest.dhcp()?;

    // The agent needs Open vSwitch only to plug.
    node.ovsdb().kill()?;
    let killed = dnsmasq(&lab, &network)?;
    killed.kill()?;
    assert_ne!(dnsmasq(&lab, &network)?, killed);
    node.ovsdb().start()?;

    api.delete(&port)?;
    eventually("a new port serves", || Ok(guest.dhcp().is_ok() && dhcp_ports(&lab, &network)?.len() == 1))?;
    wait_verified(node)?;
    api.delete(guest.port())?;
    api.delete(&network)?;
    eventually("nothing is left", || {
        let is_gone = node.netns_names()?.is_empty() && node.daemons("dnsmasq", network.id()).is_empty();
        Ok(is_gone && !node.vsctl("list Interface")?.contains("qdhcp-"))
    })
}

#[test]
fn a_veth_is_repaired_after_any_damage() -> Result<()> {
    repairs_any_damage("true")
}

#[test]
fn an_internal_port_is_repaired_after_any_damage() -> Result<()> {
    repairs_any_damage("false")
}

#[test]
fn a_missing_privilege_and_a_second_copy_are_refused_by_name() -> Result<()> {
    let lab = Lab::api_only(ISOSPIN).up()?;
    let node = lab.node(1);
    let refusal = |prefix: &str| {
        let agent = format!("{ISOSPIN} agent dhcp {}", node.config_args(&[]).join(" "));
        node.sh(format!("! {prefix} timeout 30 {agent} 2>&1"))
    };
    let second = refusal("")?;
    assert!(second.contains("another isospin already runs the dhcp role"), "{second}");
    let weak = refusal("setpriv --bounding-set -sys_admin")?;
    assert!(weak.contains("CAP_SYS_ADMIN") && weak.contains("run as root"), "{weak}");
    Ok(())
}
