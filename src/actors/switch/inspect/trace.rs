//! Answers `isospin trace` by asking ovs-vswitchd itself.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use isospin_model::{LogId, Mac, PortId, SecurityGroupId, Segment};
use isospin_ovs::{Field, Interface, Match, OfPort, Ovsdb, Replica};

use super::inspector::Inspector;
use crate::{
    actors::switch::{appctl, log::KnownLogs},
    msgs::{
        actors::{
            bridge::{FollowLink, Link},
            cache::{NetworkView, ReadNetwork, ReadPort, ReadRemoteSet, ReadSecurityGroups, SetContents},
            networks::{LocalNetwork, NetworkOf},
            ports::ListPorts,
        },
        objects::{Address, Direction, Port},
        owners,
        trace::{AllowingRule, Journey, Step, Trace},
    },
    plan::{
        cache::Group,
        firewall::{
            remote::{Peer, RemoteSet},
            rule::Permit,
        },
        local_ip::Served,
        log::Verdict,
        trace::{self, Exit, Surroundings},
        trunk,
        wiring::port_id,
    },
};

/// Stands in for a MAC address that this host does not know.
const STRANGER: Mac = Mac([2, 0, 0, 0, 0, 1]);

const MOST_TRACKINGS: usize = 32;

/// The ports that are plugged in here and described.
type Ports = BTreeMap<PortId, Arc<Port>>;

/// A port that is plugged in here.
#[derive(Clone)]
struct Local {
    port: Arc<Port>,
    ofport: OfPort,
}

pub(crate) async fn answer(agent: &Inspector, question: Trace) -> Result<Journey> {
    let ovsdb = agent.session().await.context("Open vSwitch is not running")?.ovsdb.clone();
    let (mut ports, mut local_ips) = (Ports::new(), BTreeMap::new());
    for id in agent.ports.send(ListPorts).await? {
        let Some(known) = agent.cache.send(ReadPort(id)).await?.value.known() else { continue };
        local_ips.extend(agent.local_ips.as_ref().map(|extension| (id, extension.served(&known))));
        ports.insert(id, known.port);
    }
    let subject = ovsdb.read(|replica| find(&ports, replica, &question.port))?;
    let id = subject.port.id;
    let network = agent.vlans.send(NetworkOf(id)).await?;
    let network = network.with_context(|| format!("port {id} is in no network here; run `isospin explain {id}`"))?;
    let neighbours: Vec<Local> = ovsdb.read(|replica| {
        let here = trunk::outside_trunks(replica).filter_map(|interface| local(&ports, interface));
        here.filter(|other| other.port.network_id == network.id && other.port.id != id).collect()
    });

    let view = agent.cache.send(ReadNetwork { network: network.id, is_tunnelled: false }).await?.value;
    let mut assumptions = Vec::new();
    let group = trace::group_mac(question.peer).filter(|_| question.direction == Direction::Egress);
    let local_ip = local_ip(&local_ips, &subject, &neighbours, &question);
    let peer_mac = question.peer_mac.or(group).or(local_ip.map(|(mac, _)| mac)).unwrap_or_else(|| {
        let (mac, assumption) = guess_mac(view, &neighbours, &question);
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
        None => from_outside(agent, &network, packet).await?,
    };

    let (state, mut tracked) = trace::tracked(&packet, question.reply);
    if let Some((_, Served { fixed_ip: Some(fixed_ip), .. })) = local_ip {
        tracked = tracked.exact(Field::Ipv4Dst, u32::from(fixed_ip));
    }
    let (bridge, packet) = (agent.bridges.integration.spec.name(), packet.to_string());
    // A packet is tracked as it leaves a port, for each part of a flood, and perhaps again as it reaches a port.
    let arguments = [vec![bridge, packet.as_str()], ["--ct-next", state].repeat(MOST_TRACKINGS)].concat();
    let switch_trace = appctl::connect(&agent.settings).await?.run("ofproto/trace", &arguments).await?;
    let logs = agent.log.as_ref().map(|log| log.logs.clone());
    let mut host = Host { ovsdb, packet: tracked, ports, logs, groups: BTreeMap::new(), peers: BTreeMap::new() };
    for local in neighbours.iter().chain([&subject]) {
        host.read_rules(agent, &local.port).await?;
    }
    let (mut steps, outcome) = trace::retell(&switch_trace, bridge, &host);
    steps.insert(0, Step::Entered { from, network: network.id, segment: network.segment.clone() });
    Ok(Journey { packet, ends, steps, outcome, assumptions, switch_trace })
}

fn find(ports: &Ports, replica: &Replica, text: &str) -> Result<Local> {
    let by_name = replica.interfaces.named(text).and_then(port_id);
    let named = |interface: &&Interface| {
        port_id(interface).is_some_and(|id| Some(id) == by_name || id.to_string().starts_with(text))
    };
    match trunk::outside_trunks(replica).filter(named).collect::<Vec<_>>()[..] {
        [] => bail!("no port {text:?} is plugged in on this host"),
        [only] => local(ports, only).with_context(|| format!("port {text} is not wired; run `isospin explain {text}`")),
        ref several => bail!("{} ports begin with {text:?}; give more of the id", several.len()),
    }
}

fn local(ports: &Ports, interface: &Interface) -> Option<Local> {
    Some(Local { port: ports.get(&port_id(interface)?)?.clone(), ofport: interface.number()? })
}

/// The local IP that `subject` sends to, and the MAC address of the neighbour that serves it.
fn local_ip(
    local_ips: &BTreeMap<PortId, Vec<Served>>,
    subject: &Local,
    neighbours: &[Local],
    question: &Trace,
) -> Option<(Mac, Served)> {
    let served = |port: &Port| local_ips.get(&port.id)?.iter().copied().find(|served| question.peer == served.address);
    if question.direction == Direction::Ingress || subject.port.is_trusted() || served(&subject.port).is_some() {
        return None;
    }
    let serving = neighbours.iter().filter_map(|other| Some((other, served(&other.port)?)));
    serving.min_by_key(|(other, _)| other.ofport).map(|(other, served)| (other.port.mac, served))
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
fn guess_mac(view: NetworkView, neighbours: &[Local], question: &Trace) -> (Mac, Option<String>) {
    let peer = question.next_hop.unwrap_or(question.peer);
    let narrow = |address: &Address| address.ip.prefix_len() > 0;
    let here = owner(neighbours.iter().flat_map(|other| other.port.addresses()).filter(narrow), peer);
    let elsewhere = || view.forwarding.arp.get(&peer).copied();
    let vip = || view.vips.known()?.served.get(&peer).copied();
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
async fn from_outside(agent: &Inspector, network: &LocalNetwork, packet: Match) -> Result<(Match, String)> {
    let bridge = agent.bridges.carrier(&network.segment).ok().flatten();
    let bridge = bridge.with_context(|| format!("network {} has no way in from other hosts", network.id))?;
    let (name, link) = (bridge.spec.name(), bridge.address.send(FollowLink).await?);
    let Link::Up { inner, .. } = *link.borrow() else { bail!("the link to bridge {name} is down") };
    let packet = match &network.segment {
        Segment::Flat { .. } => packet,
        Segment::Vlan { vlan, .. } => packet.vlan(vlan.get()),
        Segment::Tunnel { .. } | Segment::Local => packet.vlan(network.vlan.get()),
    };
    Ok((packet.in_port(inner), format!("bridge {name}")))
}

struct Host {
    ovsdb: Ovsdb,
    packet: Match,
    ports: Ports,
    logs: Option<KnownLogs>,
    /// Of the ports on the packet's network.
    groups: BTreeMap<SecurityGroupId, Group>,
    /// Of the sets that those groups' rules name.
    peers: BTreeMap<RemoteSet, Vec<Peer>>,
}

impl Host {
    async fn read_rules(&mut self, agent: &Inspector, port: &Port) -> Result<()> {
        let ids = Vec::from_iter(port.security_groups.iter().copied().filter(|id| !self.groups.contains_key(id)));
        let groups = agent.cache.send(ReadSecurityGroups(ids.clone())).await?.value;
        for (id, group) in ids.into_iter().zip(groups) {
            let Some(group) = group.known() else { continue };
            for set in group.rules.iter().filter_map(|rule| RemoteSet::of(Permit::read(rule).ok()?.remote)) {
                if let Entry::Vacant(entry) = self.peers.entry(set) {
                    entry.insert(peers(agent.cache.send(ReadRemoteSet(set)).await?.value).unwrap_or_default());
                }
            }
            self.groups.insert(id, group);
        }
        Ok(())
    }
}

fn peers(contents: SetContents) -> Option<Vec<Peer>> {
    match contents {
        SetContents::Members { members, .. } => {
            Some(members.known()?.into_values().flatten().map(Peer::from).collect())
        }
        SetContents::Addresses(group) => Some(group.known()?.addresses.iter().map(|&ip| ip.into()).collect()),
        SetContents::ChangedMembers { .. } => None,
    }
}

impl Surroundings for Host {
    fn exit(&self, bridge: &str, number: OfPort) -> Option<Exit> {
        let interface = self.ovsdb.read(|replica| {
            let ports = replica.ports_of(replica.bridges.named(bridge)?);
            ports.flat_map(|port| replica.interfaces_of(port)).find(|row| row.number() == Some(number)).cloned()
        })?;
        Some(match (local(&self.ports, &interface), interface.options.get("remote_ip")) {
            (Some(local), _) => Exit::Port(local.port),
            (_, Some(remote_ip)) => Exit::Tunnel { kind: interface.kind, remote_ip: remote_ip.clone() },
            _ if interface.kind == "patch" => Exit::Patch,
            _ => Exit::Device(interface.name),
        })
    }

    fn allowing(&self, port: &Port, direction: Direction) -> Vec<AllowingRule> {
        let groups = port.security_groups.iter().filter_map(|group| self.groups.get(group));
        let allowing = groups.flat_map(|group| &group.rules).filter_map(|rule| {
            let permit = Permit::read(rule).ok()?;
            let peers = RemoteSet::of(permit.remote).and_then(|set| self.peers.get(&set));
            let allows = permit.allows(direction, &self.packet, peers.map_or(&[], Vec::as_slice));
            allows.then(|| AllowingRule {
                id: rule.id,
                security_group: rule.security_group_id,
                allows: permit.to_string(),
            })
        });
        allowing.collect()
    }

    fn logs(&self, port: &Port, verdict: Verdict) -> Vec<LogId> {
        let selection = self.logs.as_ref().map(|logs| logs.select(port)).unwrap_or_default();
        selection.logs(verdict).iter().copied().collect()
    }
}
