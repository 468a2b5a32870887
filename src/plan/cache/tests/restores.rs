use std::time::SystemTime;

use super::*;
use crate::msgs::resources::ResourceType;

fn backup() -> Server {
    Server::with([port(1, 3, HERE, &[0]), port(4, 1, HERE, &[]), rule(1, 0, 1), port(2, 1, 2, &[1])])
}

/// A host that has heard of changes which the backup lacks.
fn host_ahead() -> HostState {
    let mut host = backup().host_with([1, 4]);
    [port(1, 9, HERE, &[0]), port(2, 5, 2, &[]), port(3, 1, 2, &[1]), rule(2, 0, 1)]
        .into_iter()
        .for_each(|item| host.pushed(item));
    host.deleted(ResourceType::Port, port_id(4).0);
    host
}

fn audit(host: &mut HostState, server: &Server) -> Vec<String> {
    let pull_requests =
        host.audit_requests().into_iter().filter(|pull_request| !matches!(pull_request.ask, Ask::Tunnels(_)));
    let differences = pull_requests.flat_map(|pull_request| host.compare(&pull_request, &server.answer(&pull_request)));
    differences.map(|difference| difference.object).collect()
}

#[test]
fn an_audit_names_what_was_rolled_back_and_a_pull_reconciles_it() {
    let mut host = host_ahead();
    let expected = [Query::port(port_id(1)), Query::port(port_id(4))]
        .into_iter()
        .chain([Query(Ask::Rules, group_id(0).0), Query(Ask::Members, group_id(1).0)]);
    assert_eq!(audit(&mut host, &backup()), Vec::from_iter(expected.map(|query| query.to_string())));

    host.pull_all(2);
    backup().serve(&mut host);
    assert_eq!((revision(&host, 1), revision(&host, 4), members(&host, 1)), (Some(3), Some(1), vec![port_id(2)]));
    assert_eq!(audit(&mut host, &backup()), [""; 0]);
}

#[test]
fn an_answer_from_before_a_restore_is_void_and_a_push_from_after_it_is_not() {
    let mut host = host_ahead();
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&Server::with([port(1, 9, HERE, &[0])]), &mut host, Ask::Port);
    host.count_restores(1);
    host.pushed(port(1, 4, HERE, &[0]));
    host.answered(pull_request, answer);
    assert_eq!(revision(&host, 1), Some(4));
}

#[test]
fn one_answer_of_a_lagging_replica_undoes_nothing() {
    let mut host = Server::with([port(1, 9, HERE, &[])]).host_with([1]);
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&Server::with([port(1, 8, HERE, &[])]), &mut host, Ask::Port);
    host.answered(pull_request, answer);
    assert_eq!(revision(&host, 1), Some(9));
}

#[test]
fn every_status_is_reported_again_also_of_a_port_that_has_left() {
    let mut host = backup().host_with([1, 4]);
    let reported = |host: &mut HostState| {
        let mut ports = BTreeMap::new();
        while let Some(batch) = host.next_report() {
            host.reports_acknowledged(&batch, SystemTime::UNIX_EPOCH);
            ports.extend(batch.ports);
        }
        ports
    };
    host.report(port_id(1), DeviceStatus::Up);
    host.unplug(port_id(4));
    host.report(port_id(4), DeviceStatus::Down);
    let first = reported(&mut host);
    host.count_restores(1);
    assert_eq!((first.len(), reported(&mut host)), (2, first));
}
