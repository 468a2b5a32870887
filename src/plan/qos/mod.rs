//! QoS rules on the host. Limits are meters, which work alike on every datapath and kind of device.

pub(crate) mod queues;

use isospin_model::QosPolicyId;
use isospin_ovs::{Action, Field, Flow, Match, Meter, MeterUnit, OfPort};

use super::{
    firewall::dhcp_replies,
    flows::{
        FlowSet, PORT_REGISTER,
        flag::{NEARBY, UNMETERED},
        integration::table,
    },
};
use crate::msgs::objects::{Direction, Port, QosRule};

const LIMITS_PER_PORT: u32 = 4;
/// Set in the ids of the meters of [`allowances`], above those of any port's limits.
const ALLOWANCE: u32 = 1 << 20;
/// Room for about 45 DHCP replies a second, and for twice as many at once.
const ALLOWANCE_KBPS: u32 = 128;

/// The policy in force: a port's own, or else `inherited` from its network, which spares the network's own devices.
pub(crate) fn policy_of(port: &Port, inherited: Option<QosPolicyId>) -> Option<QosPolicyId> {
    let owner = port.device_owner.as_str();
    let spared = (owner.starts_with("network:") || owner.starts_with("neutron:")) && owner != "network:router_gateway";
    port.qos_policy_id.or(inherited.filter(|_| !spared))
}

/// The egress bandwidth that `rules` guarantee, in kbit/s.
pub(crate) fn guarantee(rules: &[QosRule]) -> Option<u64> {
    rules.iter().find_map(|rule| match *rule {
        QosRule::MinimumBandwidth { direction: Direction::Egress, min_kbps: kbps @ 1.. } => Some(kbps),
        _ => None,
    })
}

/// One port's meters and marks. With `queued`, what it sends goes to the queue that has the port's number.
///
/// Switching calls these tables after the firewall, so what that refuses uses up no limit.
pub(crate) fn port(ofport: OfPort, rules: &[QosRule], queued: bool) -> FlowSet {
    let meters: Vec<_> = rules.iter().filter_map(|rule| meter(ofport, rule)).collect();
    let metering = |direction, unit| {
        let id = meter_id(ofport, direction, unit);
        meters.iter().any(|meter| meter.id == id).then_some(Action::Meter(id))
    };
    let sent = || Match::new().in_port(ofport);
    let mut flows = Vec::new();

    if let Some(limit) = metering(Direction::Egress, MeterUnit::Packets) {
        flows.push(Flow::new(table::EGRESS_PACKET_RATE, 1, sent(), [limit]));
    }
    let limit = metering(Direction::Egress, MeterUnit::Kilobits);
    let shaping: Vec<_> = limit.into_iter().chain(queued.then_some(Action::SetQueue(ofport.0))).collect();
    let shaped = |mark: Option<Action>| shaping.iter().cloned().chain(mark);
    if !shaping.is_empty() {
        flows.push(Flow::new(table::EGRESS_BANDWIDTH, 1, sent(), shaped(None)));
    }
    for rule in rules {
        if let QosRule::DscpMarking { dscp_mark } = *rule {
            let marking =
                |ip| Flow::new(table::EGRESS_BANDWIDTH, 2, ip, shaped(Some(Action::set(Field::IpDscp, dscp_mark))));
            flows.extend([sent().ipv4(), sent().ipv6()].map(marking));
        }
    }

    let ingress = [(table::INGRESS_PACKET_RATE, MeterUnit::Packets), (table::INGRESS_BANDWIDTH, MeterUnit::Kilobits)];
    for (table, unit) in ingress {
        if let Some(limit) = metering(Direction::Ingress, unit) {
            let received = Match::new().reg(PORT_REGISTER, ofport.0);
            // A flood also names its sender, to which the switch then outputs nothing.
            flows.push(Flow::new(table, 2, received.clone().in_port(ofport), []));
            flows.push(Flow::new(table, 1, received, [limit]));
        }
    }
    FlowSet { flows, meters }
}

/// Bounds what a filtered port gets without a rule, and so outside its ingress limits, if it can carry data from afar
/// or to a socket. DHCP replies from the network itself have a meter to themselves, which no stranger can use up.
pub(crate) fn allowances(ofport: OfPort) -> FlowSet {
    let received = |is_nearby, matches| UNMETERED.is(true, NEARBY.is(is_nearby, matches)).reg(PORT_REGISTER, ofport.0);
    let [near, far] = [0, 1].map(|number: u32| ALLOWANCE | (ofport.0 * LIMITS_PER_PORT + 2 + number));
    let limit = |matches, id| Flow::new(table::INGRESS_BANDWIDTH, 4, matches, [Action::Meter(id)]);
    let mut flows = Vec::from(dhcp_replies().map(|matches| limit(received(true, matches), near)));
    flows.push(limit(received(false, Match::new()), far));
    let meter = |id| Meter { id, unit: MeterUnit::Kilobits, rate: ALLOWANCE_KBPS, burst: 2 * ALLOWANCE_KBPS };
    FlowSet { flows, meters: [near, far].map(meter).into() }
}

pub(crate) fn is_allowance(id: u32) -> bool {
    id & ALLOWANCE != 0
}

/// Whether a port with these meters has an ingress limit.
pub(crate) fn limits_ingress(meters: &[Meter]) -> bool {
    meters.iter().any(|meter| read_meter_id(meter.id).1 == Direction::Ingress)
}

/// The port, direction and unit of the limit that a meter of ours enforces.
pub(crate) fn read_meter_id(id: u32) -> (OfPort, Direction, MeterUnit) {
    let direction = if id & 2 == 0 { Direction::Egress } else { Direction::Ingress };
    (OfPort(id / LIMITS_PER_PORT), direction, if id & 1 == 0 { MeterUnit::Kilobits } else { MeterUnit::Packets })
}

fn meter_id(ofport: OfPort, direction: Direction, unit: MeterUnit) -> u32 {
    ofport.0 * LIMITS_PER_PORT + 2 * u32::from(direction == Direction::Ingress) + u32::from(unit == MeterUnit::Packets)
}

/// A rate of 0 means no limit, as it does to the stock agent.
fn meter(ofport: OfPort, rule: &QosRule) -> Option<Meter> {
    let (direction, unit, rate, burst) = match *rule {
        // TCP comes near a policed rate only if it may burst.
        QosRule::BandwidthLimit { direction, max_kbps, max_burst_kbps: 0 } => {
            (direction, MeterUnit::Kilobits, max_kbps, max_kbps - max_kbps / 5)
        }
        QosRule::BandwidthLimit { direction, max_kbps, max_burst_kbps } => {
            (direction, MeterUnit::Kilobits, max_kbps, max_burst_kbps)
        }
        QosRule::PacketRateLimit { direction, max_kpps, max_burst_kpps } => {
            (direction, MeterUnit::Packets, max_kpps.saturating_mul(1000), max_burst_kpps.saturating_mul(1000))
        }
        QosRule::DscpMarking { .. } | QosRule::MinimumBandwidth { .. } => return None,
    };
    let fit = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    (rate > 0).then(|| Meter { id: meter_id(ofport, direction, unit), unit, rate: fit(rate), burst: fit(burst) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_rule_at_once() {
        let rules = [
            QosRule::BandwidthLimit { direction: Direction::Egress, max_kbps: 1000, max_burst_kbps: 0 },
            QosRule::BandwidthLimit { direction: Direction::Ingress, max_kbps: 2000, max_burst_kbps: 300 },
            QosRule::PacketRateLimit { direction: Direction::Egress, max_kpps: 0, max_burst_kpps: 0 },
            QosRule::PacketRateLimit { direction: Direction::Ingress, max_kpps: u64::MAX, max_burst_kpps: 2 },
            QosRule::DscpMarking { dscp_mark: 26 },
        ];
        let FlowSet { flows, meters } = port(OfPort(3), &rules, true);
        let lines: Vec<_> = meters.iter().map(Meter::to_string).chain(flows.iter().map(Flow::to_string)).collect();
        let expected = "\
meter=12,kbps,burst,bands=type=drop,rate=1000,burst_size=800
meter=14,kbps,burst,bands=type=drop,rate=2000,burst_size=300
meter=15,pktps,burst,bands=type=drop,rate=4294967295,burst_size=2000
table=57,priority=1,in_port=3 actions=meter:12,set_queue:3
table=57,priority=2,in_port=3,ip actions=meter:12,set_queue:3,set_field:26->ip_dscp
table=57,priority=2,in_port=3,ipv6 actions=meter:12,set_queue:3,set_field:26->ip_dscp
table=86,priority=2,in_port=3,reg5=0x3 actions=drop
table=86,priority=1,reg5=0x3 actions=meter:15
table=87,priority=2,in_port=3,reg5=0x3 actions=drop
table=87,priority=1,reg5=0x3 actions=meter:14";
        assert_eq!(lines.join("\n"), expected);
        assert_eq!(read_meter_id(14), (OfPort(3), Direction::Ingress, MeterUnit::Kilobits));
    }
}
