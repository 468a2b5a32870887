//! From a described packet to the switch's own trace of it, and from that back to ports, rules and tunnels.

mod parse;

use std::{net::IpAddr, sync::Arc};

use isospin_model::{LogId, Mac};
use isospin_ovs::{CtState, Field, Match, MeterUnit, OfPort, ip_proto};
use parse::Event;

use super::{
    firewall::{self, priority},
    flows::{
        distributed,
        integration::{priority as switching, table},
        snooping,
    },
    local_ip,
    log::{self, Verdict},
    qos, trunk,
};
use crate::msgs::{
    objects::{Direction, Port},
    trace::{AllowingRule, Ends, Outcome, Step, Trace},
};

/// What is behind a bridge's port.
pub(crate) enum Exit {
    Port(Arc<Port>),
    Tunnel {
        kind: String,
        remote_ip: String,
    },
    /// A link to another of the switch's bridges, where the trace goes on.
    Patch,
    Device(String),
}

/// What gives a trace's numbers their meaning.
pub(crate) trait Surroundings {
    fn exit(&self, bridge: &str, port: OfPort) -> Option<Exit>;

    /// The rules of `port` that let the traced packet pass in `direction`.
    fn allowing(&self, port: &Port, direction: Direction) -> Vec<AllowingRule>;

    /// The logs that ask for the packets of `port` with this verdict.
    fn logs(&self, port: &Port, verdict: Verdict) -> Vec<LogId>;
}

/// The packet that `question` describes, given the addresses of the port's end and of the peer's.
pub(crate) fn packet(question: &Trace, near: (Mac, IpAddr), far: (Mac, IpAddr)) -> (Match, Ends) {
    let (from, to) = if question.direction == Direction::Egress { (near, far) } else { (far, near) };
    let ends = Ends { source: from.1, destination: to.1, destination_port: question.destination_port };
    let protocol = match question.protocol {
        ip_proto::ICMP if far.1.is_ipv6() => ip_proto::ICMPV6,
        protocol => protocol,
    };
    let ip = Match::new().eth_src(from.0).eth_dst(to.0).ip_src(from.1).ip_dst(to.1);
    let ip = ip.ip_proto(protocol).exact(Field::IpTtl, 64u8);
    let ports = |source, destination| [(source, question.source_port), (destination, question.destination_port)];
    let echo = |request, reply| question.icmp_type.unwrap_or(if question.reply { reply } else { request }).into();
    let transport = match (protocol, far.1.is_ipv6()) {
        (ip_proto::TCP, _) => ports(Field::TcpSrc, Field::TcpDst),
        (ip_proto::UDP, _) => ports(Field::UdpSrc, Field::UdpDst),
        (ip_proto::SCTP, _) => ports(Field::SctpSrc, Field::SctpDst),
        (ip_proto::ICMP, _) => [(Field::IcmpType, echo(8, 0)), (Field::IcmpCode, 0)],
        (ip_proto::ICMPV6, true) => [(Field::Icmpv6Type, echo(128, 129)), (Field::Icmpv6Code, 0)],
        _ => return (ip, ends),
    };
    (transport.into_iter().fold(ip, |packet, (field, value)| packet.exact(field, value)), ends)
}

/// The MAC address that goes with a multicast address, or with the broadcast address of every subnet.
pub(crate) fn group_mac(address: IpAddr) -> Option<Mac> {
    match address {
        IpAddr::V4(address) if address.is_broadcast() => Some(Mac::BROADCAST),
        IpAddr::V4(address) => {
            let [_, b, c, d] = address.octets();
            address.is_multicast().then_some(Mac([1, 0, 0x5e, b & 0x7f, c, d]))
        }
        IpAddr::V6(address) => {
            let [.., a, b, c, d] = address.octets();
            address.is_multicast().then_some(Mac([0x33, 0x33, a, b, c, d]))
        }
    }
}

/// What the connection tracker is taken to find: as `--ct-next` wants it, and as the rules then see `packet`.
pub(crate) fn tracked(packet: &Match, reply: bool) -> (&'static str, Match) {
    let whole = packet.clone().exact(Field::IpFrag, 0u8);
    match reply {
        true => ("trk,est,rpl", whole.ct_state(CtState::REPLY, CtState::empty())),
        false => ("trk,new", whole.ct_state(CtState::empty(), CtState::REPLY)),
    }
}

/// Retells the trace of a packet that entered `integration_bridge`.
pub(crate) fn retell(trace: &str, integration_bridge: &str, around: &impl Surroundings) -> (Vec<Step>, Outcome) {
    let mut reader = Reader {
        integration_bridge,
        around,
        sender: None,
        subject: None,
        flooded: false,
        is_second_look: false,
        tunnel_key: None,
        vlan: None,
    };
    let mut events = parse::events(trace);
    // What enters a trunk's bridge has been delivered to its port.
    events.retain(|(bridge, _)| !trunk::is_trunk_bridge(bridge));
    let mut steps: Vec<Step> = events.iter().filter_map(|&(bridge, event)| reader.step(bridge, event)).collect();
    let any = |steps: &[Step], found: fn(&Step) -> bool| steps.iter().any(found);
    let delivered = any(&steps, |step| matches!(step, Step::Delivered { .. }));
    let forwarded = any(&steps, |step| matches!(step, Step::Tunnelled { .. } | Step::Bridged { .. }));
    if delivered || forwarded {
        return (steps, if forwarded { Outcome::Forwarded } else { Outcome::Delivered });
    }
    if !any(&steps, |step| matches!(step, Step::Denied { .. } | Step::Dropped { .. })) {
        let last = events.iter().rev().find_map(|(bridge, event)| match event {
            Event::Lookup { table, .. } => Some(format!(" (the trace ends in table {table} of {bridge})")),
            _ => None,
        });
        steps
            .push(Step::Dropped { reason: format!("no port or host is known to want it{}", last.unwrap_or_default()) });
    }
    (steps, Outcome::Dropped)
}

struct Reader<'a, S> {
    integration_bridge: &'a str,
    around: &'a S,
    sender: Option<OfPort>,
    /// The port whose rules apply: first the sender, then each receiver.
    subject: Option<OfPort>,
    flooded: bool,
    /// The next look-up judges a copy again, only to decide whether it is logged.
    is_second_look: bool,
    tunnel_key: Option<u32>,
    vlan: Option<u16>,
}

impl<S: Surroundings> Reader<'_, S> {
    fn step(&mut self, bridge: &str, event: Event) -> Option<Step> {
        match event {
            Event::Start { in_port, reg5 } => {
                self.sender = self.sender.or(in_port.map(OfPort));
                self.subject = reg5.map(OfPort);
                None
            }
            Event::Lookup { .. } if std::mem::take(&mut self.is_second_look) => None,
            Event::Lookup { table, priority } if bridge == self.integration_bridge => {
                let step = self.lookup(table, priority);
                self.flooded |= step == Some(Step::Flooded);
                step
            }
            Event::Lookup { .. } => None,
            Event::Output(port) => match self.around.exit(bridge, OfPort(port))? {
                Exit::Port(port) => Some(Step::Delivered { port: port.id, device_owner: port.device_owner.clone() }),
                Exit::Tunnel { kind, remote_ip } => Some(Step::Tunnelled { kind, remote_ip, key: self.tunnel_key }),
                Exit::Patch => None,
                Exit::Device(name) => Some(self.bridged(bridge, Some(name))),
            },
            Event::NoLiveBucket => Some(Step::Dropped { reason: "BFD sees no load balancer alive".to_owned() }),
            Event::Action(action) if action.starts_with("group:") => Some(Step::Balanced),
            Event::Action("NORMAL") => Some(self.bridged(bridge, None)),
            Event::Action(action) if action.starts_with("controller(") => self.logged(action),
            Event::Action(action) => self.action(action),
        }
    }

    fn lookup(&self, table: u8, priority: Option<u16>) -> Option<Step> {
        let dropped = |reason: &str| Some(Step::Dropped { reason: reason.to_owned() });
        match (table, priority.unwrap_or(0)) {
            (table::ENTRY, 0 | u16::MAX) => dropped("the switch takes nothing from there; run `isospin explain`"),
            (firewall::table::SOURCE | firewall::table::SOURCE_MAC, 0) => {
                dropped("port security: its source is neither an address of the port nor an allowed pair")
            }
            (local_ip::table::REQUEST, priority) => {
                match self.around.exit(self.integration_bridge, local_ip::claimant(priority)?)? {
                    Exit::Port(port) => Some(Step::LocalIp { port: port.id }),
                    _ => None,
                }
            }
            (distributed::table::LEAVING, distributed::priority::FROM_ROUTER) => {
                Some(Step::Distributed { leaving: true })
            }
            (distributed::table::ROUTED, 0) => Some(Step::Distributed { leaving: false }),
            (table::DESTINATION, switching::MULTICAST)
            | (table::DELIVER, switching::UNKNOWN | switching::UNKNOWN_FROM_UPLINK)
            | (table::GROUPS, snooping::priority::MEMBERS | snooping::priority::ROUTERS) => Some(Step::Flooded),
            (firewall::table::EGRESS_RULES, priority::FORBIDDEN) => {
                dropped("port security: a guest may not act as a router or DHCP server, or send from no address")
            }
            (firewall::table::EGRESS_RULES, priority) => self.verdict(Direction::Egress, priority),
            // A flood's lists name its sender too, which gets no copy whatever its rules say.
            _ if self.flooded && self.subject == self.sender => None,
            (firewall::table::INGRESS_RULES, priority) | (firewall::table::INGRESS, priority @ priority::CONTROL) => {
                self.verdict(Direction::Ingress, priority)
            }
            _ => None,
        }
    }

    fn verdict(&self, direction: Direction, priority: u16) -> Option<Step> {
        let Exit::Port(port) = self.around.exit(self.integration_bridge, self.subject?)? else { return None };
        let exempt = |reason: &str| Some(Step::Exempt { port: port.id, direction, reason: reason.to_owned() });
        match priority {
            priority::CONTROL => exempt("DHCP, IGMP and neighbour discovery need no rule"),
            priority::ADOPTED => exempt("the stock agent's iptables rules still decide"),
            priority::TRACK | priority::ANSWER | priority::STRANGER => None,
            0 | priority::REVOKED => {
                Some(Step::Denied { port: port.id, direction, groups: port.security_groups.iter().copied().collect() })
            }
            _ => Some(Step::Allowed { port: port.id, direction, rules: self.around.allowing(&port, direction) }),
        }
    }

    fn logged(&self, action: &str) -> Option<Step> {
        let (_, meter) = action.strip_suffix(')')?.rsplit_once("meter_id=")?;
        let (ofport, verdict) = log::read_meter_id(meter.parse().ok()?)?;
        let Exit::Port(port) = self.around.exit(self.integration_bridge, ofport)? else { return None };
        Some(Step::Logged { port: port.id, action: verdict.to_string(), logs: self.around.logs(&port, verdict) })
    }

    fn action(&mut self, action: &str) -> Option<Step> {
        let set = |names: &[&str]| parse::value_set(action, names);
        match set(&["reg5", "NXM_NX_REG5[]"]) {
            Some(port) if firewall::logging::is_second_look(port) => self.is_second_look = true,
            port => self.subject = port.map(OfPort).or(self.subject),
        }
        self.tunnel_key = set(&["tun_id"]).or(self.tunnel_key);
        self.vlan = set(&["vlan_vid"]).map(|vid| vid as u16 & 0xfff).or(self.vlan).filter(|_| action != "pop_vlan");
        let effect = match action.split_once(':')? {
            ("meter", id) if id.parse().is_ok_and(qos::is_allowance) => {
                "counts it against the receiver's allowance for what needs no rule".to_owned()
            }
            ("meter", id) => {
                let (_, direction, unit) = qos::read_meter_id(id.parse().ok()?);
                let whose = if direction == Direction::Egress { "sender's" } else { "receiver's" };
                let limit = if unit == MeterUnit::Kilobits { "bandwidth" } else { "packet rate" };
                format!("counts it against the {whose} {limit} limit")
            }
            ("set_queue", queue) => format!("puts it in queue {queue}, for the sender's minimum bandwidth"),
            _ => format!("marks it with DSCP {}", set(&["ip_dscp"])?),
        };
        Some(Step::Qos { effect })
    }

    fn bridged(&self, bridge: &str, device: Option<String>) -> Step {
        Step::Bridged { bridge: bridge.to_owned(), device, vlan: self.vlan }
    }
}
