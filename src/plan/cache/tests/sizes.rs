use super::*;

fn listings(host: &mut HostState, server: &Server, fails: Option<u8>) -> Vec<usize> {
    let mut sizes = Vec::new();
    let mut failed = None;
    while let Some(pull_request) = host.next_pull() {
        sizes.extend((pull_request.ask == Ask::Members).then_some(pull_request.ids.len()));
        if pull_request.ask == Ask::Members && fails.is_some_and(|group| pull_request.ids.contains(&group_id(group).0))
        {
            failed = Some(pull_request);
        } else {
            let answer = server.answer(&pull_request);
            deliver(host, pull_request, answer);
        }
    }
    if let Some(pull_request) = failed {
        host.pull_failed(pull_request);
    }
    sizes
}

#[test]
fn only_groups_that_are_known_to_be_small_share_a_call() {
    let server = Server::with([port(1, 1, HERE, &[0]), rule(1, 0, 0), rule(2, 0, 1), rule(3, 0, 2)]);
    let mut host = host();
    host.plug(port_id(1));
    host.pull_all(1);
    assert_eq!(listings(&mut host, &server, Some(1)), [1, 1, 1]);
    host.pull_all(2);
    assert_eq!(listings(&mut host, &server, None), [2, 1]);
}

#[test]
fn remembered_members_stand_for_a_group_that_cannot_be_listed_once_they_are_checked() {
    let local = || [port(1, 1, HERE, &[0]), rule(1, 0, 1), port(2, 1, 2, &[1])].into_iter();
    let saved = Server::with(local().chain([port(3, 1, 2, &[1]), port(4, 1, 2, &[1])])).host_with([1]).save();
    let server = Server::with(local().chain([port(3, 2, 2, &[]), port(5, 1, 2, &[1])]));
    let mut host = host();
    host.recall(saved);
    host.plug(port_id(1));
    host.pull_all(1);
    listings(&mut host, &server, Some(1));
    assert!(host.remembers_members(group_id(1)));

    let (pull_request, ids) = host.check_known_members(group_id(1));
    let answer = server.answer(&PullRequest { ask: Ask::Port, ids, failures: 0, started: 0 });
    host.take_part(&pull_request, &answer);
    host.known_members_checked(&pull_request, &answer);
    assert!(matches!(host.members(group_id(1)), Lookup::Confirmed(_)));
    assert_eq!((members(&host, 1), host.partial_groups_of(port_id(1))), (vec![port_id(2)], [group_id(1)].into()));

    server.serve(&mut host);
    assert_eq!((members(&host, 1), host.partial_groups()), (vec![port_id(2), port_id(5)], [].into()));
}

#[test]
fn a_large_group_is_recalled_after_the_rest_and_undoes_nothing_heard_meanwhile() {
    let local = [port(1, 1, HERE, &[0, 1]), rule(1, 0, 1), rule(2, 0, 2)];
    let remote = [port(2, 1, 2, &[1, 2]), port(3, 1, 2, &[1]), port(4, 1, 2, &[1]), port(5, 1, 2, &[1])];
    let mut saved = Server::with(local.into_iter().chain(remote)).host_with([1]).save();
    let mut host = host();
    let (groups, apart) = saved.split_off_groups(host.profile(), 4);
    assert_eq!((&groups[..], apart.len()), (&[group_id(1)][..], 3));

    host.recall(saved);
    assert!(matches!(host.port(port_id(1)), Lookup::Remembered(_)));
    assert_eq!((members(&host, 2), host.members(group_id(1))), (vec![port_id(2)], Lookup::Pending));

    host.pushed(port(3, 2, 2, &[]));
    host.deleted(crate::msgs::resources::ResourceType::Port, port_id(4).0);
    for item in apart {
        host.recall_item(item);
    }
    host.recall_groups(&groups);
    assert!(host.remembers_members(group_id(1)));
    assert_eq!(members(&host, 1), [1, 2, 5].map(port_id));
}
