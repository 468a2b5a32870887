//! Live migration behind a distributed router, with Nova's calls in Nova's order.

use std::net::IpAddr;

use anyhow::Context;
use isospin_lab::{
    Flavor, Guest, Host, Mac, Namespace, OUTSIDE_IP, Resource, Result, Role, Traffic, Value, eventually, frame, json,
};

use crate::{
    scene::{ECHO, cloud},
    site::Site,
};

const AGENT_GATEWAY: &str = "network:floatingip_agent_gateway";

/// With its name.
type Stream = (String, Traffic);
/// Who sends, and to which address.
type Path<'a> = (&'a Namespace, IpAddr);

pub fn the_router_follows_before_the_binding_is_activated(server: Flavor) -> Result<()> {
    let site = Site::new(cloud().stock(if server == Flavor::Stock { &[Role::Server] } else { &[] }).up()?)?;
    let (lab, api, outside) = (&site.lab, site.lab.api(), site.lab.outside());
    // The guest's tap appears on the target, and leaves the source, under pings that cross tunnels.
    lab.nodes().try_for_each(Host::disable_datapath_cache)?;
    let group = api.create("security-groups", json!({"name": "open"}))?;
    api.create("security-group-rules", json!({"security_group_id": group.id(), "direction": "ingress"}))?;
    let boot = |node, network: &Resource| {
        lab.boot_port(node, &api.port_with(network, json!({"security_groups": [group.id()]}))?)
    };
    let scope = api.create("address-scopes", json!({"name": "inner", "ip_version": 4}))?;
    let pool = json!({"name": "inner", "prefixes": ["198.19.0.0/17"], "address_scope_id": scope.id()});
    let scoped = json!({"subnetpool_id": api.create("subnetpools", pool)?.id()});
    let vlan = json!({"provider:network_type": "vlan", "provider:physical_network": "physnet1"});
    // The first guest's target has no copy of the router. The second's has one, in which two address scopes meet.
    for (kind, subnet, third) in [(json!({"provider:network_type": "vxlan"}), json!({}), 0), (vlan, scoped, 2)] {
        let network = |third: u8| {
            let network = api.create("networks", kind.clone())?;
            site.attach(api.subnet(&network, &format!("198.19.{third}.0/24"), subnet.clone())?.id()).map(|()| network)
        };
        let (own, other) = (network(third)?, network(third + 1)?);
        let (mover, near, far) = (boot(2, &own)?, boot(2, &other)?, boot(1, &other)?);
        let (_, floating) = site.floating_ip(Some(&mover))?;
        let _echoes = [mover.serve(ECHO)?, outside.serve(ECHO)?];
        outside.ping(floating)?;
        let paths = [(&*near, mover.ip()), (&*far, mover.ip()), (&outside, floating), (&*mover, OUTSIDE_IP.into())];
        migrate(&site, &mover, floating, lab.node(3), &paths)?;
    }
    Ok(())
}

fn migrate(site: &Site, mover: &Guest, floating: IpAddr, target: &Host, paths: &[Path]) -> Result<()> {
    let api = site.lab.api().with_header("X-Roles", "admin,service");
    let (port, source, tap) = (mover.port(), mover.node(), mover.interface());
    let bindings = format!("{}/bindings", port.path());
    let (namespace, translation) = (format!("qrouter-{}", site.router.id()), format!("{} : ", port.ip()));
    let translates = |host: &Host| {
        // After an abort, a stock server takes the whole router from a target that has no other guest of it.
        let has_router = host.netns_names()?.contains(&namespace);
        anyhow::Ok(has_router && host.netns(&namespace).sh("nft list ruleset")?.contains(&translation))
    };
    let before = streams(paths)?;

    api.post(&bindings, json!({"binding": {"host": target.name()}}))?;
    api.update(port, json!({"binding:profile": {"migrating_to": target.name()}}))?;
    let (mac, netns) = (port.mac(), target.holder());
    mover.sh(format!(
        "ip link add next address {mac} type veth peer name {tap} netns {netns}; ethtool -K next tx off"
    ))?;
    target.run(&["ip", "link", "set", &tap, "up"])?;
    let (id, attached) = (format!("iface-id={}", port.id()), format!("attached-mac={mac}"));
    target.vsctl(format!("add-port br-int {tap} -- set Interface {tap} external_ids:{id} external_ids:{attached}"))?;
    eventually("the target to wire the port", || Ok(target.tag(&tap)?.is_some_and(|tag| tag < 4095)))?;
    eventually("the target to prepare the floating IP", || translates(target))?;
    let (pings, connections) = before;
    pings.into_iter().try_for_each(stops_whole)?;

    // The outside may get the target's answer to its ARP while the guest is still on the source.
    let outside = site.lab.outside();
    let lead_to = |host, state| {
        outside.sh(format!("ip neighbour replace {floating} lladdr {} dev eth0 nud {state}", exit_mac(site, host)?))
    };
    let leads_to = |host| Ok(outside.sh(format!("ip neighbour show {floating}"))?.contains(&exit_mac(site, host)?));
    eventually("the target to serve the floating IP", || {
        lead_to(target, "permanent").and_then(|_| outside.can_ping(floating))
    })?;
    lead_to(target, "reachable")?;
    // An abort, of which a stock server says nothing but by pushing the port.
    api.update(port, json!({"binding:profile": {}}))?;
    eventually("the source to announce the floating IP", || leads_to(source))?;
    eventually("the target to let the floating IP go", || Ok(!translates(target)?))?;
    api.update(port, json!({"binding:profile": {"migrating_to": target.name()}}))?;
    eventually("the target to prepare the floating IP again", || translates(target))?;

    // The guest keeps its sockets. Its old tap stays on the source, whose agent sees no change.
    let (address, route) = (format!("{}/24", port.ip()), mover.sh("ip route show default")?);
    mover.sh(format!(
        "ip link set eth0 down; ip link set eth0 name gone; ip address flush gone
         ip link set next name eth0; ip link set eth0 mtu 1450 up
         ip address add {address} dev eth0; ip route add {route}"
    ))?;
    let announce = || mover.send_frame("eth0", &frame::ethernet(mac, Mac::BROADCAST, frame::REVERSE_ARP, &[]));

    // Until the outside has heard of the move, its packets come by the source and the guest's leave by the target.
    lead_to(source, "permanent")?;
    for (from, to) in paths {
        eventually(&format!("{} to reach {to} after the move", from.name()), || {
            announce().and_then(|()| from.can_ping(to))
        })?;
    }
    connections.iter().try_for_each(|(_, stream)| stream.wait_flowing())?;
    let (pings, younger) = streams(paths)?;

    lead_to(source, "reachable")?;
    eventually("the target to announce the floating IP", || announce().and_then(|()| leads_to(target)))?;

    api.put(&format!("{bindings}/{}/activate", target.name()), Value::Null)?;
    api.update(port, json!({"binding:host_id": target.name(), "binding:profile": {}}))?;
    eventually("the source to delete its port", || Ok(!source.vsctl("list-ports br-int")?.contains(&tap)))?;
    api.request("DELETE", &format!("{bindings}/{}", source.name()), Value::Null)?.ok()?;
    api.wait_active(port)?;
    eventually("the source to let the floating IP go", || Ok(!translates(source)?))?;
    pings.into_iter().chain(connections).chain(younger).try_for_each(stops_whole)
}

/// A ping and a TCP connection on each path.
fn streams(paths: &[Path]) -> Result<(Vec<Stream>, Vec<Stream>)> {
    let both = |(from, to): &Path| {
        let name = |kind| format!("{kind} from {} to {to}", from.name());
        Ok(((name("pings"), from.stream_ping(to)?), (name("TCP"), from.stream_tcp(to, ECHO)?)))
    };
    paths.iter().map(both).collect()
}

fn stops_whole((name, stream): Stream) -> Result<()> {
    stream.wait_flowing().and_then(|()| stream.stop().lossless()).context(name)
}

/// The address of the host's port on the external network.
fn exit_mac(site: &Site, host: &Host) -> Result<String> {
    let ports = site.lab.api().list(&format!("ports?device_owner={AGENT_GATEWAY}&binding:host_id={}", host.name()))?;
    Ok(ports.first().context("the host has no way out")?.mac().to_string())
}
