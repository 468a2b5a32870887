use super::{
    overlay::{entries, table},
    *,
};
use crate::msgs::resources::ResourceType;

fn edited(item: Item, edit: impl FnOnce(&mut Port)) -> Item {
    let mut port = Port::clone(item.as_port().unwrap());
    edit(&mut port);
    Item::Port(port.into())
}

/// Port 2 with an inactive binding on `to`, and `migrating_to` in its profile.
fn migrating(revision: u64, from: u8, to: u8) -> Item {
    edited(port(2, revision, from, &[]), |port| {
        let target = Binding { host: format!("host{to}"), active: false, ..port.bindings[0].clone() };
        port.bindings[0].migrating_to = Some(target.host.clone());
        port.bindings.push(target);
    })
}

fn bystander() -> HostState {
    let mut host = Server::with([port(1, 1, HERE, &[]), port(2, 1, 2, &[])]).host_with([1]);
    host.add_fdb_entries(entries(2, true, &[2]));
    host
}

fn either_host() -> Forwarding {
    Forwarding { unicast: BTreeMap::new(), ..table(&[2, 3], &[(2, 2)]) }
}

#[test]
fn a_migrating_guest_is_looked_for_on_both_its_hosts() {
    let mut host = bystander();
    host.take_changes();
    host.pushed(migrating(2, 2, 3));
    assert!(host.take_changes().contains(&Key::Forwarding(NETWORK)));
    // The source's agent may have its entries announced again at any time.
    host.add_fdb_entries(entries(2, true, &[2]));
    assert_eq!(host.forwarding(NETWORK), either_host());

    host.remove_fdb_entries(entries(2, true, &[2]));
    host.pushed(port(2, 3, 3, &[]));
    assert_eq!(host.forwarding(NETWORK), table(&[3], &[]));
}

#[test]
fn a_migration_that_is_given_up_leaves_no_entry_behind() {
    let mut host = bystander();
    host.pushed(migrating(2, 2, 3));
    host.pushed(port(2, 3, 2, &[]));
    assert_eq!(host.forwarding(NETWORK), table(&[2], &[(2, 2)]));

    host.pushed(migrating(4, 2, 3));
    host.deleted(ResourceType::Port, port_id(2).0);
    assert_eq!(host.forwarding(NETWORK).flood, [endpoint(2)].into());
}

#[test]
fn a_listing_ends_a_migration_unless_it_is_the_older_news() {
    let (mut host, server) = (bystander(), Server::with([port(1, 1, HERE, &[]), port(2, 1, 2, &[])]));
    host.pull_all(2);
    let (pull_request, answer) = hold_back(&server, &mut host, Ask::NetworkPorts);
    host.pushed(migrating(2, 2, 3));
    host.answered(pull_request, answer);
    assert_eq!(host.forwarding(NETWORK), either_host());

    let server = Server::with([port(1, 1, HERE, &[]), port(2, 3, 2, &[])]);
    host.pull_all(3);
    server.serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), table(&[2], &[(2, 2)]));
}

#[test]
fn a_migrations_target_floods_to_the_networks_hosts() {
    let peer = edited(port(3, 1, 3, &[]), |port| port.status = "ACTIVE".into());
    let mut host = Server::with([]).host_with([]);
    host.pushed(migrating(2, 2, HERE));
    Server::with([migrating(2, 2, HERE), peer]).serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), table(&[2, 3], &[]));
}

#[test]
fn a_migration_to_a_new_host_asks_which_endpoint_is_its() {
    let mut host = bystander();
    host.tunnel_deleted(TunnelType::Vxlan, endpoint(3));
    host.tunnel_updated(TunnelType::Vxlan, endpoint(3));
    host.pushed(migrating(2, 2, 3));
    Server::with([port(1, 1, HERE, &[]), migrating(2, 2, 3)]).serve(&mut host);
    assert_eq!(host.forwarding(NETWORK), either_host());
}
