//! `isospin trace`: what the switch would do with a packet.

use std::{
    io::{Write, stdout},
    net::IpAddr,
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow};
use isospin_model::Mac;
use isospin_ovs::ip_proto;

use super::client::Daemons;
use crate::{
    msgs::{
        objects::Direction,
        owners,
        trace::{self, Arrival, Crossing, Journey, Outcome, Step},
    },
    plan::firewall::rule::protocol_number,
};

/// Routes may form a loop.
const MOST_ROUTERS: usize = 8;

/// Show what happens to a packet from or to a port on this host; nothing is sent
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("peer").required(true))]
pub(crate) struct Trace {
    /// The port's id, the start of it, or the name of its interface
    port: String,
    /// The port sends the packet to this address
    #[arg(long, value_name = "IP", group = "peer")]
    to: Option<IpAddr>,
    /// The packet comes to the port from this address
    #[arg(long, value_name = "IP", group = "peer")]
    from: Option<IpAddr>,
    /// The MAC address of the peer, or of the router on the way [default: what this host knows]
    #[arg(long, value_name = "MAC")]
    peer_mac: Option<Mac>,
    /// The address at the port's end [default: its first fixed address]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// An IP protocol's name or number [default: tcp if there is a destination port, else icmp]
    #[arg(long, short, value_parser = protocol_number)]
    protocol: Option<u8>,
    /// The source port of TCP, UDP or SCTP
    #[arg(long, value_name = "PORT", default_value_t = 40000)]
    sport: u16,
    /// The destination port of TCP, UDP or SCTP [default: 40000]
    #[arg(long, value_name = "PORT")]
    dport: Option<u16>,
    /// [default: echo]
    #[arg(long, value_name = "TYPE")]
    icmp_type: Option<u8>,
    /// The packet answers an open connection, instead of beginning one
    #[arg(long)]
    reply: bool,
    /// Also print the switch's own trace
    #[arg(long, short)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemons: Daemons,
}

impl Trace {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let question = trace::Trace {
            port: self.port,
            direction: if self.to.is_some() { Direction::Egress } else { Direction::Ingress },
            peer: self.to.or(self.from).context("give --to or --from")?,
            peer_mac: self.peer_mac,
            next_hop: None,
            address: self.address,
            protocol: self.protocol.unwrap_or(if self.dport.is_some() { ip_proto::TCP } else { ip_proto::ICMP }),
            source_port: self.sport,
            destination_port: self.dport.unwrap_or(40000),
            icmp_type: self.icmp_type,
            reply: self.reply,
        };
        let journey = follow(&self.daemons, question)?;
        match self.json {
            true => writeln!(stdout(), "{}", serde_json::to_string_pretty(&journey)?)?,
            false => print(&journey, self.verbose)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Asks the switch, and then in turn each router on this host that the packet reaches and the switch behind it.
fn follow(daemons: &Daemons, first: trace::Trace) -> Result<Journey> {
    let switch = |question: &trace::Trace| {
        let answer = daemons.ask(question)?.pop().context("no OVS agent runs on this host")?;
        answer.outcome.map_err(|refusal| anyhow!(refusal))
    };
    let mut journey = switch(&first)?;
    let mut ends = journey.ends;
    // How a router translates a reply depends on the connection, which we do not have.
    for _ in 0..if first.reply { 0 } else { MOST_ROUTERS } {
        let flooded = journey.steps.contains(&Step::Flooded);
        let (Some(Step::Delivered { port, device_owner }), false) = (journey.steps.last(), flooded) else { break };
        let (port, from_outside) = (*port, owners::GATEWAYS.contains(&device_owner.as_str()));
        let answers = daemons.ask(&Arrival { port, protocol: first.protocol, ends })?;
        let Some(step) = answers.into_iter().find_map(|answer| answer.outcome.ok()?) else { break };
        journey.steps.push(step.clone());
        match step {
            Step::Routed { router, port, via, arrived_as, leaves_as, .. } => {
                let answers = daemons.ask(&Crossing { router, from_outside, exit: port, arrived_as, leaves_as })?;
                journey.steps.extend(answers.into_iter().flat_map(|answer| answer.outcome.unwrap_or_default()));
                ends = leaves_as;
                let leg = switch(&trace::Trace {
                    port: port.to_string(),
                    direction: Direction::Egress,
                    peer: ends.destination,
                    peer_mac: None,
                    next_hop: via.or(Some(ends.destination)),
                    address: Some(ends.source),
                    destination_port: ends.destination_port,
                    ..first.clone()
                })?;
                journey.steps.extend(leg.steps);
                journey.assumptions.extend(leg.assumptions);
                journey.switch_trace += &format!("\n{}", leg.switch_trace);
                journey.outcome = leg.outcome;
            }
            Step::Dropped { .. } => journey.outcome = Outcome::Dropped,
            _ => {}
        }
    }
    Ok(journey)
}

fn print(journey: &Journey, verbose: bool) -> Result<()> {
    let mut out = stdout().lock();
    writeln!(out, "packet: {}", journey.packet)?;
    for assumption in &journey.assumptions {
        writeln!(out, "note: {assumption}")?;
    }
    for (number, step) in (1..).zip(&journey.steps) {
        writeln!(out, "{number:>2}. {}", step.to_string().replace('\n', "\n    "))?;
    }
    let outcome = match journey.outcome {
        Outcome::Delivered => "delivered",
        Outcome::Forwarded => "leaves this host",
        Outcome::Dropped => "dropped",
    };
    writeln!(out, "result: {outcome}")?;
    if verbose {
        write!(out, "\n{}", journey.switch_trace)?;
    }
    Ok(())
}
