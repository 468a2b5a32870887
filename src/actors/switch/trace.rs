//! Answers `isospin trace` by asking ovs-vswitchd itself.

use std::{net::IpAddr, rc::Rc, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use isospin_model::{Mac, Segment};
use isospin_ovs::{Interface, Match, OfPort, Ovsdb, Replica, appctl};

use super::{Switch, bridge::Link, network::Network, roster::port_id};
use crate::{
    msgs::{
        objects::{Address, Direction, Port, Remote},
        owners,
        trace::{AllowingRule, Journey, Step, Trace},
    },
    plan::{
        firewall::{remote::Peer, rule::Permit},
        trace::{self, Exit, Surroundings},
    },
};

/// Stands in for a MAC address that this host does not know.
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 1]);

const MOST_TRACKINGS: usize = 32;

/// A port that is plugged in here.
#[derive(Clone)]
struct Local {
    port: Arc<Port>,
    ofport: OfPort,
}

pub(crate) async fn answer(switch: Rc<Switch>, question: Trace) -> Result<Journey> {
    let ovsdb = switch.running.borrow().clone().context("Open vSwitch is not running")?;
    let subject = ovsdb.read(|replica| find(&switch, replica, &question.port))?;
    let id = subject.port.id;
    let network = switch.roster.get(id).and_then(|port| port.network());
    let network = network.with_context(|| format!("port {id} is in no network here; run `isospin explain {id}`"))?;
    let neighbours: Vec<Local> = ovsdb.read(|replica| {
        let ports = replica.interfaces.iter().filter_map(|interface| local(&switch, interface));
        ports.filter(|other| other.port.network_id == network.id && other.port.id != id).collect()
    });

    let mut assumptions = Vec::new();
    let group = trace::group_mac(question.peer).filter(|_| question.direction == Direction::Egress);
    let peer_mac = question.peer_mac.or(group).unwrap_or_else(|| {
        let (mac, assumption) = guess_mac(&switch, &subject.port, &neighbours, &question);
        assumptions.extend(assumption);
        mac
    });
    let near = own_end(&subject.port, &question)?;
    let (packet, ends) = trace::packet(&question, near, (peer_mac, question.peer));
    let sender = match question.direction {
        Direction::Egress => Some(&subject),
        Direction::Ingress => neighbours.iter().find(|other| has_mac(&other.port, peer_mac)),
    };
    let (packet, from) = match sender {
        Some(sender) => (packet.in_port(sender.ofport), format!("port {}", sender.port.id)),
        None => from_outside(&switch, &network, packet)?,
    };

    let (state, tracked) = trace::tracked(&packet, question.reply);
    let (bridge, packet) = (switch.integration.name(), packet.to_string());
    // A packet is tracked as it leaves a port, for each part of a flood, and perhaps again as it reaches a port.
    let arguments = [vec![bridge, packet.as_str()], ["--ct-next", state].repeat(MOST_TRACKINGS)].concat();
    let switch_trace = appctl(&switch.control_socket().await?, "ofproto/trace", &arguments, switch.timeouts()).await?;
    let (mut steps, outcome) = trace::retell(&switch_trace, bridge, &Host { switch: &switch, ovsdb, packet: tracked });
    steps.insert(0, Step::Entered { from, network: network.id, segment: network.segment.clone() });
    Ok(Journey { packet, ends, steps, outcome, assumptions, switch_trace })
}

fn find(switch: &Switch, replica: &Replica, text: &str) -> Result<Local> {
    let named = |interface: &&Interface| {
        port_id(interface).is_some_and(|id| interface.name == text || id.to_string().starts_with(text))
    };
    match replica.interfaces.iter().filter(named).collect::<Vec<_>>()[..] {
        [] => bail!("no port {text:?} is plugged in on this host"),
        [only] => {
            local(switch, only).with_context(|| format!("port {text} is not wired; run `isospin explain {text}`"))
        }
        ref several => bail!("{} ports begin with {text:?}; give more of the id", several.len()),
    }
}

fn local(switch: &Switch, interface: &Interface) -> Option<Local> {
    Some(Local { port: switch.cache.port(port_id(interface)?).known()?.port, ofport: interface.number()? })
}

fn has_mac(port: &Port, mac: Mac) -> bool {
    port.mac == mac || port.allowed_address_pairs.iter().any(|pair| pair.mac == mac)
}

fn owner(addresses: impl IntoIterator<Item = Address>, ip: IpAddr) -> Option<Mac> {
    let containing = addresses.into_iter().filter(|address| address.ip.contains(&ip));
    containing.max_by_key(|address| address.ip.prefix_len()).map(|address| address.mac)
}

fn own_end(port: &Port, question: &Trace) -> Result<(Mac, IpAddr)> {
    let peer = question.peer;
    let fixed = || port.fixed_ips.iter().copied().find(|ip| ip.is_ipv4() == peer.is_ipv4());
    let ip = question.address.or_else(fixed);
    let ip = ip.with_context(|| format!("port {} has no address to reach {peer} from; give --address", port.id))?;
    ensure!(ip.is_ipv4() == peer.is_ipv4(), "{ip} and {peer} are of different IP versions");
    let group = trace::group_mac(ip).filter(|_| question.direction == Direction::Ingress);
    Ok((group.or_else(|| owner(port.addresses(), ip)).unwrap_or(port.mac), ip))
}

/// The MAC address at the peer's end, and what was assumed if it is not known.
fn guess_mac(switch: &Switch, port: &Port, neighbours: &[Local], question: &Trace) -> (Mac, Option<String>) {
    let peer = question.next_hop.unwrap_or(question.peer);
    let narrow = |address: &Address| address.ip.prefix_len() > 0;
    let here = owner(neighbours.iter().flat_map(|other| other.port.addresses()).filter(narrow), peer);
    let elsewhere = || switch.cache.forwarding(port.network_id).arp.get(&peer).copied();
    let vip = || switch.cache.vips(port.network_id).known()?.served.get(&peer).copied();
    if let Some(mac) = here.or_else(elsewhere).or_else(vip) {
        return (mac, None);
    }
    let router = neighbours.iter().find(|other| owners::is_router_interface(&other.port.device_owner));
    match router.filter(|_| question.next_hop.is_none()) {
        Some(router) => {
            (router.port.mac, Some(format!("{peer} is taken to lie beyond the router at port {}", router.port.id)))
        }
        None => (STRANGER, Some(format!("this host knows no MAC address for {peer}, so it is taken for a stranger"))),
    }
}

/// The packet as it reaches the integration bridge from the network's other hosts.
fn from_outside(switch: &Switch, network: &Network, packet: Match) -> Result<(Match, String)> {
    let bridge = network.carrier(switch).ok().flatten();
    let bridge = bridge.with_context(|| format!("network {} has no way in from other hosts", network.id))?;
    let Link::Up { inner, .. } = *bridge.link.borrow() else { bail!("the link to bridge {} is down", bridge.name()) };
    let packet = match &network.segment {
        Segment::Flat { .. } => packet,
        Segment::Vlan { vlan, .. } => packet.vlan(vlan.get()),
        Segment::Tunnel { .. } | Segment::Local => packet.vlan(network.vlan.get()),
    };
    Ok((packet.in_port(inner), format!("bridge {}", bridge.name())))
}

struct Host<'a> {
    switch: &'a Switch,
    ovsdb: Ovsdb,
    packet: Match,
}

impl Host<'_> {
    fn peers(&self, remote: Remote) -> Option<Vec<Peer>> {
        let cache = &self.switch.cache;
        Some(match remote {
            Remote::Any | Remote::Prefix(_) => return None,
            Remote::Group(group) => cache.members(group).known()?.into_values().flatten().map(Peer::from).collect(),
            Remote::AddressGroup(group) => {
                cache.address_group(group).known()?.addresses.iter().map(|&ip| ip.into()).collect()
            }
        })
    }
}

impl Surroundings for Host<'_> {
    fn exit(&self, bridge: &str, number: OfPort) -> Option<Exit> {
        let interface = self.ovsdb.read(|replica| {
            let ports = replica.ports_of(replica.bridges.named(bridge)?);
            ports.flat_map(|port| replica.interfaces_of(port)).find(|row| row.number() == Some(number)).cloned()
        })?;
        Some(match (local(self.switch, &interface), interface.options.get("remote_ip")) {
            (Some(local), _) => Exit::Port(local.port),
            (_, Some(remote_ip)) => Exit::Tunnel { kind: interface.kind, remote_ip: remote_ip.clone() },
            _ if interface.kind == "patch" => Exit::Patch,
            _ => Exit::Device(interface.name),
        })
    }

    fn allowing(&self, port: &Port, direction: Direction) -> Vec<AllowingRule> {
        let groups = port.security_groups.iter().filter_map(|&group| self.switch.cache.security_group(group).known());
        let allowing = groups.flat_map(|group| group.rules).filter_map(|rule| {
            let permit = Permit::read(&rule).ok()?;
            let allows = permit.allows(direction, &self.packet, &self.peers(permit.remote).unwrap_or_default());
            allows.then(|| AllowingRule {
                id: rule.id,
                security_group: rule.security_group_id,
                allows: permit.to_string(),
            })
        });
        allowing.collect()
    }
}
