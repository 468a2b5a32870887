//! How the switch reports a packet to the agent, and how many it may report.

use std::fmt;

use isospin_model::PortId;
use isospin_ovs::{Action, Meter, MeterUnit, OfPort, ToController};
use uuid::Uuid;

use crate::msgs::objects::Direction;

/// Only the connection that has asked for this id gets the packets. A stock agent's never does.
pub(crate) const CONTROLLER_ID: u16 = 0x6c67;
/// Set in the ids of these meters, above those of QoS.
const METERS: u32 = 1 << 21;
/// Up to this many logged ports may each report at the host's whole rate. More share as much between them.
const PORTS_AT_FULL_RATE: u64 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Verdict {
    Accept,
    Drop,
}

impl Verdict {
    pub(crate) const BOTH: [Self; 2] = [Self::Accept, Self::Drop];
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Accept { "ACCEPT" } else { "DROP" })
    }
}

/// What a flow says about the packets that it reports. It names the port by its id, which no other port ever gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Report {
    pub port: PortId,
    pub project_id: String,
    pub verdict: Verdict,
    pub direction: Direction,
}

impl Report {
    /// The meter applies to the reported copy alone, in the datapath.
    pub(crate) fn action(&self, ofport: OfPort) -> Action {
        let kind = [u8::from(self.verdict == Verdict::Drop), u8::from(self.direction == Direction::Egress)];
        let userdata = [&self.port.0.as_bytes()[..], &kind, self.project_id.as_bytes()].concat();
        Action::Controller(Box::new(ToController {
            id: CONTROLLER_ID,
            userdata,
            meter: meter_id(ofport, self.verdict),
        }))
    }

    pub(crate) fn read(userdata: &[u8]) -> Option<Self> {
        let (port, rest) = userdata.split_first_chunk()?;
        let (&[is_drop, is_egress], project_id) = rest.split_first_chunk()?;
        Some(Self {
            port: PortId(Uuid::from_bytes(*port)),
            project_id: String::from_utf8(project_id.to_vec()).ok()?,
            verdict: if is_drop == 0 { Verdict::Accept } else { Verdict::Drop },
            direction: if is_egress == 0 { Direction::Ingress } else { Direction::Egress },
        })
    }
}

/// `[network_log]`'s limits for the whole host, in packets.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub per_second: u32,
    pub burst: u32,
}

impl Limits {
    /// The rate of a port's meters while so many projects, and so many ports of its own project, are logged. It changes
    /// only when either number doubles.
    pub(crate) fn port_rate(self, projects: usize, ports: usize) -> u32 {
        let parts = projects.next_power_of_two() * ports.next_power_of_two();
        let share = u64::from(self.per_second) * PORTS_AT_FULL_RATE / parts as u64;
        share.clamp(1, self.per_second.into()) as u32
    }

    /// One for each verdict, so that a stranger's flood at a port does not hide what the port accepts.
    pub(crate) fn meters(self, ofport: OfPort, rate: u32) -> Vec<Meter> {
        let (unit, burst) = (MeterUnit::Packets, self.burst);
        Verdict::BOTH.map(|verdict| Meter { id: meter_id(ofport, verdict), unit, rate, burst }).into()
    }
}

fn meter_id(ofport: OfPort, verdict: Verdict) -> u32 {
    METERS | ofport.0 << 1 | u32::from(verdict == Verdict::Drop)
}

/// `None` for a meter that limits no reports.
pub(crate) fn read_meter_id(id: u32) -> Option<(OfPort, Verdict)> {
    let verdict = if id & 1 == 0 { Verdict::Accept } else { Verdict::Drop };
    (id & METERS != 0).then_some((OfPort((id & !METERS) >> 1), verdict))
}
