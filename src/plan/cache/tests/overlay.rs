use super::*;
use crate::msgs::{
    l2::{AddressChange, FdbChanges, FdbEntry, NetworkFdb},
    resources::ResourceType,
};

pub(super) fn entries(host: u8, flood: bool, ports: &[u8]) -> BTreeMap<NetworkId, NetworkFdb> {
    let ports = ports.iter().map(|&port| FdbEntry(mac(port), address(port))).chain(flood.then_some(FdbEntry::FLOOD));
    let ports = [(endpoint(host), ports.collect())].into();
    [(NETWORK, NetworkFdb { segment_id: Some(1), network_type: NetworkType::Vxlan, ports })].into()
}

pub(super) fn table(flood: &[u8], ports: &[(u8, u8)]) -> Forwarding {
    Forwarding {
        flood: flood.iter().copied().map(endpoint).collect(),
        unicast: ports.iter().map(|&(port, host)| (mac(port), endpoint(host))).collect(),
        arp: ports.iter().map(|&(port, _)| (address(port), mac(port))).collect(),
    }
}

#[test]
fn entries_follow_a_port_that_moves() {
    let mut host = Server::with([port(1, 1, HERE, &[])]).host_with([1]);
    host.add_fdb_entries(entries(HERE, true, &[1]));
    host.add_fdb_entries(entries(2, true, &[2]));
    host.add_fdb_entries(entries(3, true, &[2]));
    host.remove_fdb_entries(entries(2, true, &[2]));
    assert_eq!(host.forwarding(NETWORK), table(&[3], &[(2, 3)]));

    host.take_changes();
    host.add_fdb_entries(entries(3, true, &[2]));
    assert_eq!(host.take_changes(), [].into());

    let change =
        AddressChange { before: vec![FdbEntry(mac(2), address(2))], after: vec![FdbEntry(mac(2), address(9))] };
    host.update_fdb_entries(FdbChanges { chg_ip: [(NETWORK, [(endpoint(3), change)].into())].into() });
    assert_eq!(host.forwarding(NETWORK).arp, [(address(9), mac(2))].into());

    host.tunnel_deleted(TunnelType::Vxlan, endpoint(3));
    assert_eq!(host.forwarding(NETWORK), Forwarding::default());
}

#[test]
fn other_hosts_networks_take_no_room() {
    let mut host = Server::with([]).host_with([]);
    host.add_fdb_entries(entries(2, true, &[2]));
    assert_eq!(host.overlay.networks().count(), 0);
}

#[test]
fn a_pull_prunes_old_entries_and_spares_new_ones() {
    let server = Server::with([port(1, 1, HERE, &[]), port(2, 1, 2, &[]), port(3, 1, 2, &[])]);
    let mut host = host();
    host.plug(port_id(1));
    host.seed_forwarding(NETWORK, table(&[2, 3, 4], &[(2, 2), (3, 3), (4, 2)]));
    host.pull_all(1);
    let (pull_request, answer) = hold_back(&server, &mut host, Ask::NetworkPorts);
    host.add_fdb_entries(entries(2, false, &[5]));
    host.answered(pull_request, answer);

    let mut expected = table(&[2], &[(2, 2), (5, 2)]);
    expected.arp.insert(address(3), mac(3));
    assert_eq!(host.forwarding(NETWORK), expected);
}

#[test]
fn a_table_that_comes_before_its_networks_ports_is_checked_although_the_first_pull_is_lost() {
    let losses: [fn(&mut HostState, PullRequest); 2] = [HostState::pull_failed, |host, _| host.abandon_pulls()];
    for lose in losses {
        let server = Server::with([port(2, 1, 2, &[])]);
        let mut host = host();
        host.seed_forwarding(NETWORK, table(&[2], &[(2, 2), (3, 2)]));
        host.pull_all(1);
        let (pull_request, _) = hold_back(&server, &mut host, Ask::NetworkPorts);
        lose(&mut host, pull_request);

        host.pushed(port(1, 1, HERE, &[]));
        Server::with([port(1, 1, HERE, &[]), port(2, 1, 2, &[])]).serve(&mut host);
        assert_eq!(host.forwarding(NETWORK), table(&[2], &[(2, 2)]));
    }
}

#[test]
fn entries_of_a_port_that_went_down_unheard_go_with_the_port() {
    let before = Server::with([port(1, 1, HERE, &[]), port(2, 1, 2, &[])]);
    let mut host = before.host_with([1]);
    host.add_fdb_entries(entries(2, true, &[2]));
    host.pull_all(2);
    before.serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), table(&[2], &[(2, 2)]));

    host.deleted(ResourceType::Port, port_id(2).0);
    Server::with([port(1, 1, HERE, &[])]).serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), Forwarding::default());
}

#[test]
fn a_pull_prunes_the_entries_of_a_disabled_port_that_is_down() {
    let Item::Port(mut disabled) = port(2, 1, 2, &[]) else { unreachable!() };
    Arc::make_mut(&mut disabled).admin_state_up = false;
    let server = Server::with([port(1, 1, HERE, &[]), Item::Port(disabled), port(3, 1, 2, &[])]);
    let mut host = server.host_with([1]);
    host.add_fdb_entries(entries(2, true, &[2, 3]));
    host.pull_all(2);
    server.serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), table(&[2], &[(3, 2)]));
}

#[test]
fn a_pull_prunes_the_entries_of_a_port_that_was_unbound_unheard() {
    let Item::Port(mut unbound) = port(2, 1, 2, &[]) else { unreachable!() };
    let binding = &mut Arc::make_mut(&mut unbound).bindings[0];
    (binding.host, binding.segment) = (String::new(), None);
    let server = Server::with([port(1, 1, HERE, &[]), Item::Port(unbound), port(3, 1, 2, &[])]);
    let mut host = server.host_with([1]);
    host.add_fdb_entries(entries(2, true, &[2, 3]));
    host.pull_all(2);
    server.serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), table(&[2], &[(3, 2)]));
}

#[test]
fn entries_behind_an_endpoint_that_was_missed_stay_until_the_endpoints_are_listed() {
    let server = Server::with([port(1, 1, HERE, &[]), port(2, 1, 2, &[])]);
    let mut host = server.host_with([1]);
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&server, &mut host, Ask::Tunnels(TunnelType::Vxlan));
    host.add_fdb_entries(entries(9, true, &[2]));
    host.pull_queue.ask_again(Query(Ask::NetworkPorts, NETWORK.0));
    server.serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), table(&[9], &[(2, 9)]));

    deliver(&mut host, pull_request, answer);
    server.serve(&mut host);
    assert!(host.forwarding(NETWORK).unicast.is_empty());
}

#[test]
fn a_slow_tunnel_sync_undoes_no_cast() {
    let server = Server::with([]);
    let mut host = server.host_with([]);
    host.tunnel_updated(TunnelType::Vxlan, endpoint(4));
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&server, &mut host, Ask::Tunnels(TunnelType::Vxlan));
    host.tunnel_deleted(TunnelType::Vxlan, endpoint(2));
    host.tunnel_updated(TunnelType::Vxlan, endpoint(5));
    host.tunnel_updated(TunnelType::Gre, endpoint(6));
    deliver(&mut host, pull_request, answer);
    assert_eq!(host.tunnels(), Lookup::Confirmed([3, 5].map(|host| (TunnelType::Vxlan, endpoint(host))).into()));
}

#[test]
fn entries_whose_removal_was_missed_do_not_outlast_a_new_owner_of_their_addresses() {
    let mut host = Server::with([port(1, 1, HERE, &[])]).host_with([1]);
    host.add_fdb_entries(entries(2, true, &[2, 3]));
    let heir = |number, edit: fn(&mut Port)| {
        let Item::Port(mut heir) = port(number, 1, HERE, &[]) else { unreachable!() };
        edit(Arc::make_mut(&mut heir));
        Item::Port(heir)
    };
    host.pushed(heir(4, |heir| heir.fixed_ips = vec![address(2)]));
    host.pushed(heir(5, |heir| heir.mac = mac(3)));
    let Forwarding { unicast, arp, .. } = host.forwarding(NETWORK);
    assert_eq!((arp.get(&address(2)), unicast.get(&mac(3))), (None, None));
    assert!(host.take_changes().contains(&Key::Forwarding(NETWORK)));
}

#[test]
fn a_late_push_costs_no_entry_for_good() {
    let mut host = Server::with([port(1, 1, HERE, &[])]).host_with([1]);
    host.add_fdb_entries(entries(3, true, &[2]));
    for item in [port(2, 1, 2, &[]), port(2, 2, 3, &[]), port(2, 1, 2, &[])] {
        host.pushed(item);
    }
    assert_eq!(host.forwarding(NETWORK), table(&[3], &[(2, 3)]));
}
