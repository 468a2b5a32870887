use super::*;
use crate::msgs::resources::ResourceType;

#[test]
fn f37_the_highest_revision_wins() {
    let mut host = Server::with([port(1, 5, HERE, &[])]).host_with([1]);
    for revision in [7, 6, 7, 6] {
        host.pushed(port(1, revision, HERE, &[]));
    }
    assert_eq!(revision(&host, 1), Some(7));
}

fn network(revision: u64, vni: u32) -> Item {
    let segments = [(SegmentId(Uuid::nil()), Segment::new(NetworkType::Vxlan, None, Some(vni)).unwrap())].into();
    Item::Network(Arc::new(Network { id: NETWORK, revision, qos_policy_id: None, segments }))
}

fn asked(host: &mut HostState) -> Vec<Ask> {
    std::iter::from_fn(|| host.next_pull()).map(|pull_request| pull_request.ask).collect()
}

#[test]
fn a_network_that_was_pushed_just_before_its_first_port_is_not_pulled() {
    let mut host = Server::with([]).host_with([]);
    host.pushed(network(2, 20));
    host.pushed(network(1, 10));
    assert_eq!(host.size(), 0);
    host.pushed(port(1, 1, HERE, &[]));
    let Lookup::Confirmed(known) = host.port(port_id(1)) else { panic!("the port waits for its network") };
    assert_eq!(known.placement.segment(), Some(&Segment::new(NetworkType::Vxlan, None, Some(20)).unwrap()));
    assert!(!asked(&mut host).contains(&Ask::Network));
}

#[test]
fn a_pushed_network_stands_for_nothing_after_a_full_pull_a_restore_or_its_deletion() {
    let events: [fn(&mut HostState); 3] =
        [|host| host.pull_all(2), |host| host.count_restores(1), |host| host.deleted(ResourceType::Network, NETWORK.0)];
    for event in events {
        let mut host = Server::with([]).host_with([]);
        host.pushed(network(1, 10));
        event(&mut host);
        host.pushed(port(1, 1, HERE, &[]));
        assert_eq!(host.port(port_id(1)), Lookup::Pending);
        assert!(asked(&mut host).contains(&Ask::Network));
    }
}

#[test]
fn f37_nothing_deleted_comes_back() {
    let server = Server::with([port(1, 5, HERE, &[])]);
    let mut host = server.host_with([1]);
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&server, &mut host, Ask::Port);
    host.deleted(ResourceType::Port, port_id(1).0);
    host.pushed(port(1, 6, HERE, &[]));
    host.answered(pull_request, answer);
    assert_eq!((host.port(port_id(1)), host.size()), (Lookup::Absent, 0));
}

#[test]
fn f37_a_slow_answer_undoes_no_push() {
    let server = Server::with([port(1, 1, HERE, &[0]), rule(1, 0, 1), port(2, 1, 2, &[1])]);
    let mut host = server.host_with([1]);
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&server, &mut host, Ask::Members);
    host.pushed(port(2, 2, 2, &[]));
    host.pushed(port(3, 1, 2, &[1]));
    host.answered(pull_request, answer);
    assert_eq!(members(&host, 1), [port_id(3)]);
}

#[test]
fn a_member_loses_an_address_that_another_port_takes_however_late_its_own_pushes_are() {
    let at = |mut item: Item, last| {
        if let Item::Port(port) = &mut item {
            Arc::make_mut(port).fixed_ips = vec![address(last)];
        }
        item
    };
    let local = || [port(1, 1, HERE, &[0]), rule(1, 0, 1)].into_iter();
    let (earlier, stranger) = (port(2, 1, 2, &[1]), at(port(3, 1, 2, &[]), 2));
    let server = Server::with(local().chain([at(port(2, 2, 2, &[1]), 9), stranger.clone()]));
    for is_known in [true, false] {
        let mut host = Server::with(local().chain(is_known.then(|| earlier.clone()))).host_with([1]);
        for item in [&stranger, &earlier, &earlier] {
            host.pushed(item.clone());
        }
        let (pull_request, _) = hold_back(&server, &mut host, Ask::Port);
        host.pull_failed(pull_request);
        server.serve(&mut host);
        host.pushed(earlier.clone());
        assert_eq!(host.member(group_id(1), port_id(2)), [Address { mac: mac(2), ip: address(9).into() }]);
        assert!(!host.has_pulls());
    }

    // Here the stranger's push is the late one.
    let server = Server::with(local().chain([earlier]));
    let mut host = server.host_with([1]);
    host.pushed(stranger);
    server.serve(&mut host);
    assert!(host.take_changes().is_empty());
}

#[test]
fn silence_is_not_absence() {
    let mut host = host();
    host.plug(port_id(1));
    let (pull_request, _) = hold_back(&Server::with([]), &mut host, Ask::Port);
    host.pull_failed(pull_request);
    assert_eq!(host.port(port_id(1)), Lookup::Pending);
    Server::with([]).serve(&mut host);
    assert_eq!(host.port(port_id(1)), Lookup::Absent);
}

#[test]
fn an_unreadable_answer_keeps_the_last_good_copy() {
    let server = Server::with([port(1, 1, HERE, &[])]);
    let mut host = server.host_with([1]);
    host.pull_all(2);
    let (pull_request, _) = hold_back(&server, &mut host, Ask::Port);
    host.answered(pull_request, vec![Received::Unreadable { id: Some(port_id(1).0), reason: String::new() }]);
    assert_eq!(revision(&host, 1), Some(1));
}

#[test]
fn a_new_revision_alone_is_announced_as_that() {
    let mut host = Server::with([port(1, 1, HERE, &[0])]).host_with([1]);
    host.pushed(port(1, 2, HERE, &[0]));
    assert_eq!(host.take_changes(), [Key::Revision(port_id(1))].into());
    host.pushed(port(1, 3, HERE, &[]));
    assert!(host.take_changes().contains(&Key::Port(port_id(1))));
}

#[test]
fn only_what_the_host_needs_is_held_or_announced() {
    let mut host = Server::with([port(1, 1, HERE, &[0]), rule(1, 0, 1), port(2, 1, 2, &[1])]).host_with([1]);
    let size = host.size();
    for item in [port(3, 1, 2, &[0, 2]), rule(2, 2, 2), port(2, 2, 3, &[1])] {
        host.pushed(item);
    }
    assert_eq!((host.size(), host.take_changes()), (size, [].into()));

    host.pushed(port(3, 2, 2, &[1]));
    assert_eq!(host.take_changes(), [Key::Member(group_id(1), port_id(3))].into());
    assert!(!host.has_pulls());

    host.pushed(port(1, 2, 2, &[0]));
    host.unplug(port_id(1));
    assert_eq!(host.size(), 0);
}

#[test]
fn a_port_bound_here_is_at_hand_before_it_is_plugged() {
    let server = Server::with([]);
    let mut host = server.host_with([]);
    host.pushed(port(1, 1, HERE, &[0]));
    server.serve(&mut host);
    host.plug(port_id(1));
    assert!(matches!(host.port(port_id(1)), Lookup::Confirmed(_)) && !host.has_pulls());
}

#[test]
fn a_deleted_group_takes_the_rules_that_name_it() {
    let mut host = Server::with([port(1, 1, HERE, &[0]), rule(1, 0, 1), rule(2, 0, 0)]).host_with([1]);
    host.deleted(ResourceType::SecurityGroup, group_id(1).0);
    host.pushed(rule(3, 0, 1));
    let rules = host.security_group(group_id(0)).known().unwrap().rules;
    assert_eq!(Vec::from_iter(rules.into_iter().map(Item::Rule)), [rule(2, 0, 0)]);
}

#[test]
fn batches_are_bounded_and_a_failing_query_ends_up_alone() {
    let server = Server::with((1..=200).map(|number| port(number, 1, HERE, &[])));
    let mut host = host();
    for number in 1..=200 {
        host.plug(port_id(number));
    }
    for _ in 0..40 {
        let pull_request = host.next_pull().unwrap();
        assert!(pull_request.ids.len() <= 64);
        if pull_request.ask == Ask::Port && pull_request.ids.contains(&port_id(7).0) {
            host.pull_failed(pull_request);
        } else {
            let answer = server.answer(&pull_request);
            deliver(&mut host, pull_request, answer);
        }
    }
    assert_eq!(Vec::from_iter((1..=200).filter(|&number| revision(&host, number).is_none())), [7]);
}

#[test]
fn the_disk_copy_stands_in_until_the_server_speaks() {
    let before = Server::with([port(1, 9, HERE, &[0]), port(4, 1, HERE, &[]), rule(1, 0, 1), port(2, 1, 2, &[1])]);
    let saved = serde_json::to_string(&before.host_with([1, 4]).save()).unwrap();
    let mut host = host();
    host.recall(serde_json::from_str(&saved).unwrap());
    host.set_plugged(&[port_id(1), port_id(4), port_id(5)].into());
    assert!(matches!(host.port(port_id(1)), Lookup::Remembered(_)));
    assert!(matches!(host.tunnels(), Lookup::Remembered(peers) if peers.len() == 2));
    assert_eq!((members(&host, 1), host.port(port_id(5))), (vec![port_id(2)], Lookup::Pending));

    host.report(port_id(1), DeviceStatus::Up);
    assert_eq!(host.next_report(), None);

    // The server is right even where its revision is lower, as after restoring its database.
    host.pull_all(1);
    Server::with([port(1, 3, HERE, &[0]), rule(1, 0, 1)]).serve(&mut host);
    assert!(matches!(host.port(port_id(1)), Lookup::Confirmed(known) if known.port.revision == 3));
    assert_eq!((members(&host, 1), host.port(port_id(4))), (vec![], Lookup::Absent));
}
