//! `isospin trace`: the packet that an operator describes, and what the switch would do with it.

use std::{fmt, net::IpAddr};

use isospin_model::{
    LogId, Mac, MeteringLabelId, NetworkId, PortId, RouterId, SecurityGroupId, SecurityGroupRuleId, Segment,
};
use serde::{Deserialize, Serialize};

use super::{control::Question, objects::Direction, owners};

/// A packet between a port on this host and some peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// The port's id, the start of it, or the name of its interface.
    pub port: String,
    /// Seen from the port.
    pub direction: Direction,
    pub peer: IpAddr,
    pub peer_mac: Option<Mac>,
    /// Whose MAC address to look for, if the port is a router's and so knows: the peer's, or a gateway's.
    pub next_hop: Option<IpAddr>,
    /// The port's end, if not its own first address of the peer's IP version.
    pub address: Option<IpAddr>,
    pub protocol: u8,
    pub source_port: u16,
    pub destination_port: u16,
    pub icmp_type: Option<u8>,
    /// Whether it answers a connection that its receiver began.
    pub reply: bool,
}

impl Question for Trace {
    const NAME: &'static str = "trace";
    type Answer = Journey;
}

/// A packet that the switch hands to a router's port. Answered with what the router does, if it runs on this host.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub port: PortId,
    pub protocol: u8,
    pub ends: Ends,
}

impl Question for Arrival {
    const NAME: &'static str = "trace_router";
    type Answer = Option<Step>;
}

/// A packet that a router forwards. Answered with a step for each metering label that counts it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Crossing {
    pub router: RouterId,
    pub from_outside: bool,
    pub exit: PortId,
    pub arrived_as: Ends,
    pub leaves_as: Ends,
}

impl Question for Crossing {
    const NAME: &'static str = "trace_metering";
    type Answer = Vec<Step>;
}

/// What a router may translate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ends {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub destination_port: u16,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Journey {
    /// In the syntax of `ovs-ofctl`.
    pub packet: String,
    /// As the packet set out.
    pub ends: Ends,
    pub steps: Vec<Step>,
    pub outcome: Outcome,
    /// What had to be guessed about the packet.
    pub assumptions: Vec<String>,
    /// The output of `ofproto/trace`.
    pub switch_trace: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    /// It reaches a port on this host, and does not leave the host.
    Delivered,
    /// It leaves this host.
    Forwarded,
    Dropped,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub(crate) enum Step {
    Entered {
        from: String,
        network: NetworkId,
        segment: Segment,
    },
    Qos {
        effect: String,
    },
    /// A distributed router's MAC address is exchanged for a host's DVR MAC as it leaves, or back as it arrives.
    Distributed {
        leaving: bool,
    },
    /// Each of `rules` allows it. If there are none, the switch and the server's rules disagree.
    Allowed {
        port: PortId,
        direction: Direction,
        rules: Vec<AllowingRule>,
    },
    /// It passes without the rules being asked.
    Exempt {
        port: PortId,
        direction: Direction,
        reason: String,
    },
    Denied {
        port: PortId,
        direction: Direction,
        groups: Vec<SecurityGroupId>,
    },
    /// It gets a line with this `action`, if the rate limit has room for one.
    Logged {
        port: PortId,
        action: String,
        logs: Vec<LogId>,
    },
    /// It is for a local IP, which `port` serves.
    LocalIp {
        port: PortId,
    },
    Flooded,
    /// It is for a VIP, so its hash chooses among the external load balancers that are alive.
    Balanced,
    Delivered {
        port: PortId,
        device_owner: String,
    },
    /// It leaves a router by `port`.
    Routed {
        router: RouterId,
        port: PortId,
        via: Option<IpAddr>,
        arrived_as: Ends,
        leaves_as: Ends,
        /// The conntrack helper that its connection gets.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        helper: Option<String>,
        /// The bandwidth limit of a floating IP or of the gateway that counts it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<String>,
    },
    Metered {
        label: MeteringLabelId,
        name: String,
    },
    /// It is for an address of the router itself, or for its metadata proxy.
    ForRouter {
        router: RouterId,
    },
    Tunnelled {
        kind: String,
        remote_ip: String,
        key: Option<u32>,
    },
    /// It is switched by a bridge that is not ours to program in detail, or output to a device.
    Bridged {
        bridge: String,
        device: Option<String>,
        vlan: Option<u16>,
    },
    Dropped {
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AllowingRule {
    pub id: SecurityGroupRuleId,
    pub security_group: SecurityGroupId,
    pub allows: String,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = |direction: &Direction| if *direction == Direction::Egress { "out of" } else { "into" };
        match self {
            Self::Entered { from, network, segment } => write!(f, "enters network {network} ({segment}) from {from}"),
            Self::Distributed { leaving: true } => write!(f, "takes this host's DVR MAC in place of the router's"),
            Self::Distributed { leaving: false } => write!(f, "comes from another host's copy of a distributed router"),
            Self::Qos { effect } => write!(f, "QoS {effect}"),
            Self::Allowed { port, direction, rules } if rules.is_empty() => {
                write!(
                    f,
                    "allowed {} port {port} by a flow that no rule explains; run `isospin verify`",
                    way(direction)
                )
            }
            Self::Allowed { port, direction, rules } => {
                write!(f, "allowed {} port {port} by", way(direction))?;
                rules.iter().try_for_each(|AllowingRule { id, security_group, allows }| {
                    write!(f, "\n  rule {id} of group {security_group}: {allows}")
                })
            }
            Self::Exempt { port, direction, reason } => write!(f, "let {} port {port}: {reason}", way(direction)),
            Self::Denied { port, direction, groups } if groups.is_empty() => {
                write!(f, "not allowed {} port {port}, which has no security group", way(direction))
            }
            Self::Denied { port, direction, groups } => {
                let groups: Vec<_> = groups.iter().map(SecurityGroupId::to_string).collect();
                write!(f, "not allowed {} port {port} by any rule of group {}", way(direction), groups.join(" or "))
            }
            Self::Logged { port, action, logs } => {
                write!(f, "logged as {action} at port {port}")?;
                logs.iter().try_for_each(|id| write!(f, "\n  for log {id}"))
            }
            Self::LocalIp { port } => write!(f, "for a local IP, so addressed to port {port}"),
            Self::Balanced => f.write_str("for a VIP, so hashed over the load balancers that are alive"),
            Self::Flooded => f.write_str("flooded, since it is for no one known address"),
            Self::Delivered { port, device_owner }
                if device_owner.starts_with("network:router") || owners::is_router_interface(device_owner) =>
            {
                write!(f, "handed to the router at port {port}")
            }
            Self::Delivered { port, .. } => write!(f, "delivered to port {port}"),
            Self::Routed { router, via, arrived_as: old, leaves_as: new, helper, limit, .. } => {
                write!(f, "routed by router {router}")?;
                via.map_or(Ok(()), |via| write!(f, " via {via}"))?;
                if let Some(helper) = helper {
                    write!(f, "\n  conntrack helper {helper:?} reads its connection")?;
                }
                if let Some(limit) = limit {
                    write!(f, "\n  QoS allows {limit}")?;
                }
                let parts = |ends: &Ends| {
                    [ends.source.to_string(), ends.destination.to_string(), ends.destination_port.to_string()]
                };
                let mut changes = ["source", "destination", "port"].into_iter().zip(parts(old)).zip(parts(new));
                changes.try_for_each(
                    |((part, old), new)| {
                        if old == new { Ok(()) } else { write!(f, "\n  its {part} {old} becomes {new}") }
                    },
                )
            }
            Self::Metered { label, name } => write!(f, "counted by metering label {label} ({name:?})"),
            Self::ForRouter { router } => write!(f, "taken by router {router} itself"),
            Self::Tunnelled { kind, remote_ip, key } => {
                write!(f, "sent through the {kind} tunnel to {remote_ip}")?;
                key.map_or(Ok(()), |key| write!(f, " with key {key}"))
            }
            Self::Bridged { bridge, device, vlan } => {
                write!(f, "sent out of {bridge}")?;
                device.as_ref().map_or(Ok(()), |device| write!(f, " by {device}"))?;
                vlan.map_or(Ok(()), |vlan| write!(f, " on VLAN {vlan}"))
            }
            Self::Dropped { reason } => write!(f, "dropped: {reason}"),
        }
    }
}
