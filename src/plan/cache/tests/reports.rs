use std::time::SystemTime;

use DeviceStatus::{Down, Up};

use super::*;

fn acknowledge_all(host: &mut HostState) -> Vec<Batch> {
    let batches = Vec::from_iter(std::iter::from_fn(|| host.next_report()));
    for batch in batches.iter() {
        host.reports_acknowledged(batch, SystemTime::UNIX_EPOCH);
    }
    batches
}

fn active(number: u8, revision: u64) -> Item {
    let mut port = port(number, revision, HERE, &[]).as_port().unwrap().clone();
    Arc::make_mut(&mut port).status = "ACTIVE".into();
    Item::Port(port)
}

#[test]
fn ports_go_up_in_bounded_batches_and_one_asks_for_the_table() {
    let server = Server::with((1..=50).map(|number| active(number, 1)));
    let mut host = server.host_with(1..=50);
    for number in 1..=50 {
        host.report(port_id(number), Up);
    }
    let shape =
        |batches: Vec<Batch>| Vec::from_iter(batches.iter().map(|batch| (batch.ports.len(), batch.refreshes.len())));
    assert_eq!(shape(acknowledge_all(&mut host)), [(1, 1), (20, 0), (20, 0), (9, 0)]);

    for number in 1..=50 {
        host.report(port_id(number), Up);
    }
    assert_eq!(acknowledge_all(&mut host), []);

    host.pull_all(2);
    server.serve(&mut host);
    assert_eq!(shape(acknowledge_all(&mut host)), [(1, 1)]);
}

#[test]
fn a_port_that_is_not_active_yet_is_reported_before_those_that_are() {
    let server = Server::with((1..50).map(|number| active(number, 1)).chain([port(50, 1, HERE, &[])]));
    let mut host = server.host_with(1..=50);
    for number in 1..=50 {
        host.report(port_id(number), Up);
    }
    let batches = acknowledge_all(&mut host);
    assert_eq!(batches[1].ports, [(port_id(50), Up)].into());
    assert_eq!(batches.iter().map(|batch| batch.ports.len()).sum::<usize>(), 50);
}

#[test]
fn a_port_is_in_one_call_at_a_time_and_its_last_word_counts() {
    let mut host = Server::with([port(1, 1, HERE, &[])]).host_with([1]);
    host.report(port_id(1), Down);
    let first = host.next_report().unwrap();
    host.report(port_id(1), Up);
    assert_eq!(host.next_report(), None);
    host.reports_acknowledged(&first, SystemTime::UNIX_EPOCH);
    assert_eq!(host.report_state(port_id(1)), ReportState::Waiting { status: Up, trouble: None });

    let second = host.next_report().unwrap();
    host.reports_refused(&second, "no");
    assert_eq!(host.report_state(port_id(1)), ReportState::Waiting { status: Up, trouble: Some("no".into()) });
    host.retry_reports(&second);
    host.next_report().unwrap();
    host.abandon_reports();
    assert_eq!(acknowledge_all(&mut host), [Batch { failures: 1, ..second }]);

    host.unplug(port_id(1));
    host.report(port_id(1), Down);
    assert_eq!(acknowledge_all(&mut host)[0].ports, [(port_id(1), Down)].into());
    assert_eq!(host.report_state(port_id(1)), ReportState::Unreported);
}

#[test]
fn a_report_is_repeated_when_the_server_shows_otherwise() {
    let server = Server::with([active(1, 1), port(2, 1, HERE, &[])]);
    let mut host = server.host_with([1, 2]);
    for number in [1, 2] {
        host.report(port_id(number), Up);
    }
    acknowledge_all(&mut host);

    host.pull_all(2);
    server.serve(&mut host);
    assert!(acknowledge_all(&mut host).iter().any(|batch| batch.ports.contains_key(&port_id(2))));

    host.pushed(active(2, 2));
    host.report(port_id(2), Up);
    assert_eq!(acknowledge_all(&mut host), []);

    // Bound again, say. The switch has its say first, since the wiring may have changed.
    host.pushed(port(2, 3, HERE, &[]));
    assert_eq!(acknowledge_all(&mut host), []);
    host.report(port_id(2), Up);
    assert_eq!(acknowledge_all(&mut host).len(), 1);
}
