use std::{collections::BTreeSet, time::Duration};

use etherparse::PacketBuilder;
use isospin_model::{LogId, PortId, SecurityGroupId};
use isospin_ovs::{Action, OfPort};
use proptest::prelude::*;
use serde_json::json;
use uuid::Uuid;

use super::*;
use crate::msgs::{
    log::{Log, LogEvent, SECURITY_GROUP},
    objects::{Direction, Port},
};

const LIMITS: Limits = Limits { per_second: 100, burst: 25 };
const PERIOD: Duration = Duration::from_millis(50);

fn id(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

fn report(project: &str, port: u128, verdict: Verdict) -> Report {
    Report { port: PortId(id(port)), project_id: project.to_owned(), verdict, direction: Direction::Ingress }
}

fn log(number: u128, project: &str, group: Option<u128>, port: Option<u128>, event: LogEvent) -> Log {
    Log {
        id: LogId(id(number)),
        project_id: Some(project.to_owned()),
        resource_type: SECURITY_GROUP.to_owned(),
        resource_id: group.map(id).map(SecurityGroupId),
        target_id: port.map(id).map(PortId),
        event,
        enabled: true,
    }
}

/// The numbers of the logs of accepted and of dropped packets, and of the logged groups, for red's port 1 in the
/// groups 10 and 11.
fn selected(logs: &Logs) -> [Vec<u128>; 3] {
    let port: Port = serde_json::from_value(json!({
        "id": id(1), "revision": 1, "network_id": id(0), "project_id": "red", "mac": "fa:16:3e:00:00:01",
        "status": "ACTIVE", "fixed_ips": [], "security_groups": [id(10), id(11)], "bindings": [],
    }))
    .unwrap();
    let selection = logs.select(&port);
    let [accept, drop] = Verdict::BOTH.map(|verdict| selection.logs(verdict).iter().map(|id| id.0.as_u128()).collect());
    [accept, drop, selection.groups.iter().map(|id| id.0.as_u128()).collect()]
}

#[test]
fn a_log_covers_the_ports_of_its_project_that_have_all_that_it_names() {
    let mut logs = Logs::new(
        [
            log(1, "red", Some(10), None, LogEvent::All),
            log(2, "red", None, Some(1), LogEvent::Drop),
            log(3, "red", Some(12), Some(1), LogEvent::All),
            log(4, "red", Some(11), Some(2), LogEvent::All),
            log(5, "blue", Some(11), None, LogEvent::All),
            log(6, "blue", None, None, LogEvent::All),
            Log { enabled: false, ..log(7, "red", None, None, LogEvent::All) },
            Log { resource_type: "firewall_group".to_owned(), ..log(8, "red", None, None, LogEvent::All) },
        ],
        false,
    );
    assert_eq!(selected(&logs), [vec![1], vec![1, 2], vec![10]]);
    logs.remove(LogId(id(1)));
    logs.insert(log(7, "red", None, None, LogEvent::Accept));
    assert_eq!(selected(&logs), [vec![7], vec![2], vec![10, 11]]);
}

#[test]
fn a_stock_servers_log_covers_what_it_names_in_any_project() {
    let logs = [log(1, "admin", Some(11), None, LogEvent::Accept), log(2, "admin", None, None, LogEvent::All)];
    assert_eq!(selected(&Logs::new(logs, true)), [vec![1], vec![], vec![11]]);
}

#[test]
fn a_report_reads_back_from_its_action() {
    let sent = Report { direction: Direction::Egress, ..report("red", 7, Verdict::Drop) };
    let Action::Controller(action) = sent.action(OfPort(65_279)) else { panic!("it is not for a controller") };
    assert_eq!(Report::read(&action.userdata), Some(sent));
    assert_eq!(read_meter_id(action.meter), Some((OfPort(65_279), Verdict::Drop)));
    assert!(LIMITS.meters(OfPort(65_279), 1).iter().any(|meter| meter.id == action.meter));
}

#[test]
fn many_ports_share_what_the_switch_may_report() {
    assert_eq!([1, 16, 17, 64, 1000, 60_000].map(|ports| LIMITS.port_rate(1, ports)), [100, 100, 50, 25, 1, 1]);
    assert_eq!([1, 500].map(|ports| LIMITS.port_rate(2, ports)), [100, 1], "a project's ports share its own part");
}

#[test]
fn floods_are_held_to_the_rate_and_delay_nobody_else() {
    let (mut limiter, mut written) = (Limiter::new(LIMITS, PERIOD), Vec::new());
    for round in 0..200 {
        for port in 1..=50 {
            for _ in 0..5 {
                limiter.push(report("flooded", port, Verdict::Drop), round);
            }
        }
        assert!(limiter.push(report("quiet", 99, Verdict::Drop), round));
        if round % 40 == 0 {
            assert!(limiter.push(report("flooded", 1, Verdict::Accept), round));
        }
        let taken = limiter.take(PERIOD);
        assert!(taken.contains(&(report("quiet", 99, Verdict::Drop), round)));
        written.extend(taken);
    }
    assert_eq!(written.len(), 25 + 199 * 5);
    assert_eq!(written.iter().filter(|(report, _)| report.verdict == Verdict::Accept).count(), 5);
    assert_eq!((0..100).filter(|_| limiter.push(report("new", 100, Verdict::Drop), 0)).count(), 25);
}

#[test]
fn a_small_burst_does_not_lower_a_high_rate() {
    let mut limiter = Limiter::new(Limits { per_second: 2000, burst: 25 }, PERIOD);
    for _ in 0..20 {
        assert!((0..100).all(|_| limiter.push(report("red", 1, Verdict::Drop), ())));
        assert_eq!(limiter.take(PERIOD).len(), 100);
    }
}

fn tcp_frame() -> Vec<u8> {
    let builder =
        PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
    let mut frame = Vec::new();
    builder.tcp(40_000, 22, 1, 1024).syn().write(&mut frame, &[b's'; 1000]).unwrap();
    frame.truncate(256);
    frame
}

#[test]
fn a_line_has_the_headers_and_nothing_that_a_user_chose_to_write() {
    let (report, logs) = (report("a b\naction=ACCEPT", 1, Verdict::Drop), BTreeSet::from([2, 3].map(id).map(LogId)));
    let mut frame = tcp_frame();
    assert_eq!(
        line(&report, &logs, &frame),
        "direction=ingress action=DROP project_id=a%20b%0Aaction%3DACCEPT \
         log_resource_ids=['00000000-0000-0000-0000-000000000002', '00000000-0000-0000-0000-000000000003'] \
         vm_port=00000000-0000-0000-0000-000000000001 \
         pkt=ethernet(dst='02:00:00:00:00:02',ethertype=2048,src='02:00:00:00:00:01'), \
         ipv4(dst='10.0.0.2',offset=0,proto=6,src='10.0.0.1'), tcp(bits=2,dst_port=22,src_port=40000)"
    );
    // A first fragment has ports, and a later one only payload in their place.
    frame[20..22].copy_from_slice(&[0x20, 0]);
    assert!(line(&report, &logs, &frame).ends_with("tcp(bits=2,dst_port=22,src_port=40000)"));
    frame[21] = 9;
    assert!(line(&report, &logs, &frame).ends_with("offset=9,proto=6,src='10.0.0.1')"));
}

proptest! {
    #[test]
    fn a_damaged_frame_still_makes_one_line(
        damage in prop::collection::vec((12usize..60, any::<u8>()), 0..8),
        cut in 0usize..100,
    ) {
        let mut frame = tcp_frame();
        for (place, byte) in damage {
            frame[place] = byte;
        }
        let line = line(&report("red", 1, Verdict::Drop), &BTreeSet::new(), &frame[..cut]);
        prop_assert!(line.contains(" pkt=") && !line.contains('\n'));
    }
}
