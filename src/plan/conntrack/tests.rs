use uuid::Uuid;

use super::*;
use crate::msgs::objects::Address;

const NETWORK: NetworkId = NetworkId(Uuid::nil());

fn zone() -> LocalVlan {
    LocalVlan::new(1).unwrap()
}

fn ip(last: u8) -> IpAddr {
    [10, 0, 0, last].into()
}

fn port(number: u8, address: u8, pairs: &[&str]) -> Port {
    let mac = Mac([0xfa, 0x16, 0x3e, 0, 0, number]);
    let pairs = Vec::from_iter(pairs.iter().map(|pair| Address { mac, ip: pair.parse().unwrap() }));
    serde_json::from_value(serde_json::json!({
        "id": Uuid::from_u128(number.into()), "revision": 5, "network_id": NETWORK, "mac": mac, "admin_state_up": true,
        "device_owner": "compute:nova", "status": "ACTIVE", "fixed_ips": [ip(address)], "allowed_address_pairs": pairs,
        "port_security": true, "security_groups": [], "qos_policy_id": null, "bindings": [],
    }))
    .unwrap()
}

/// A zone that an earlier agent has left with these ports.
fn host(ports: &[&Port]) -> Zones {
    let mut zones = Zones::default();
    zones.open(zone(), NETWORK, false);
    for port in ports {
        assert_eq!(zones.arrive(port, zone(), false, ZoneRecord::Unrecorded), Withheld::Nothing);
    }
    assert!(zones.due().is_empty());
    zones
}

/// Sweeps, and says which of the connections have gone.
fn gone<const N: usize>(zones: &mut Zones, connections: [(u8, u8); N]) -> [bool; N] {
    let sweep = zones.sweep(zone(), true);
    zones.swept(&sweep);
    assert!(zones.due().is_empty());
    connections.map(|(source, destination)| sweep.picks(ip(source), ip(destination)))
}

#[test]
fn a_fixed_ip_takes_its_connections_with_it_even_beside_a_wildcard_pair() {
    let (old, new) = (port(1, 10, &[]), port(2, 10, &[]));
    let mut zones = host(&[&old, &port(3, 20, &["0.0.0.0/0"])]);
    let connections = [(10, 20), (20, 10), (10, 99), (20, 99)];
    zones.leave(old.id);
    assert_eq!(zones.losers(zone()), [old.id]);
    assert_eq!(zones.due(), [(zone(), false)]);
    assert_eq!(gone(&mut zones, connections), [true, true, true, false]);

    assert_eq!(zones.arrive(&new, zone(), false, ZoneRecord::None), Withheld::Everything);
    assert_eq!(zones.due(), [(zone(), true)]);
    assert_eq!(gone(&mut zones, connections), [true, true, true, false]);
    assert!(!zones.is_withholding(new.id));
}

#[test]
fn a_port_that_went_unnoticed_takes_its_connections_with_it() {
    let staying = port(2, 20, &[]);
    let mut zones = host(&[&port(1, 10, &[]), &staying]);
    zones.retain(&[staying.id].into());
    assert_eq!(gone(&mut zones, [(10, 99), (20, 99)]), [true, false]);
}

#[test]
fn a_pair_takes_what_it_opened_and_spares_what_others_hold() {
    let mut zones = host(&[&port(1, 20, &["10.0.0.70/32"])]);
    zones.arrive(&port(2, 10, &["10.0.0.64/28"]), zone(), false, ZoneRecord::None);
    let connections = [(65, 20), (20, 65), (99, 65), (70, 99), (20, 99)];
    assert_eq!(gone(&mut zones, connections), [true, false, true, false, false]);

    zones.arrive(&port(3, 11, &["10.0.0.0/24"]), zone(), false, ZoneRecord::None);
    assert_eq!(gone(&mut zones, [(99, 20), (20, 99), (98, 99)]), [false, false, true]);
}

#[test]
fn a_migration_spares_the_connections_of_the_ports_that_stay() {
    let (mut zones, moving) = (host(&[&port(1, 20, &[])]), port(2, 10, &[]));
    zones.arrive(&moving, zone(), true, ZoneRecord::None);
    assert_eq!(gone(&mut zones, [(10, 20), (10, 99)]), [false, true]);
    zones.leave(moving.id);
    assert_eq!(gone(&mut zones, [(10, 20), (10, 99)]), [false, true]);
}

#[test]
fn the_record_in_the_row_tells_the_next_agent_what_changed_in_between() {
    let (before, after) = (port(1, 10, &["10.0.0.64/28"]), port(1, 11, &["10.0.0.64/28"]));
    let record = host(&[&before]).record(before.id).unwrap();
    let arrival = |port: &Port| host(&[]).arrive(port, zone(), false, ZoneRecord::Recorded(&record));
    assert_eq!(arrival(&before), Withheld::Nothing);
    assert_eq!(arrival(&after), Withheld::Addresses([ip(11).into()].into()));
    let stranger = port(2, 10, &[]);
    assert_eq!(arrival(&stranger), Withheld::Everything);
}

#[test]
fn a_sweep_settles_only_what_it_has_seen() {
    let (mut zones, late) = (Zones::default(), port(2, 11, &[]));
    zones.open(zone(), NETWORK, true);
    zones.arrive(&port(1, 10, &[]), zone(), false, ZoneRecord::None);
    let sweep = zones.sweep(zone(), false);
    assert!(sweep.picks(ip(98), ip(99)));
    zones.arrive(&late, zone(), false, ZoneRecord::None);
    zones.swept(&sweep);
    assert!(zones.is_withholding(late.id));
    assert_eq!(gone(&mut zones, [(10, 99), (11, 99)]), [false, true]);
}

#[test]
fn another_hosts_port_counts_when_its_address_is_new_to_it() {
    let mut zones = host(&[&port(1, 20, &[])]);
    zones.hear(&port(2, 10, &[]));
    zones.hear(&port(2, 10, &[]));
    zones.hear_entries(zone(), &[(ip(13), Mac([2; 6]))].into());
    assert!(zones.due().is_empty());

    zones.hear(&port(2, 11, &[]));
    zones.hear(&Port { revision: 1, status: "DOWN".to_owned(), ..port(3, 12, &[]) });
    zones.hear_entries(zone(), &[(ip(13), Mac([4; 6]))].into());
    assert_eq!(gone(&mut zones, [(20, 10), (20, 11), (20, 12), (20, 13)]), [false, true, true, true]);
    zones.hear(&port(4, 10, &[]));
    assert_eq!(gone(&mut zones, [(20, 10), (20, 11)]), [true, false]);
}

#[test]
fn a_connection_counts_for_the_port_that_opened_it_or_else_for_the_one_that_accepted_it() {
    let (client, server, gateway) = (port(1, 1, &[]), port(2, 2, &[]), port(3, 3, &["0.0.0.0/0"]));
    let owners = host(&[&client, &server, &gateway]).owners();
    let owner_of = |from, to| owners.of(zone(), ip(from), ip(to));
    assert_eq!([owner_of(1, 2), owner_of(9, 2), owner_of(9, 8)], [client.id, server.id, gateway.id].map(Some));
    assert_eq!(owners.of(LocalVlan::new(2).unwrap(), ip(1), ip(2)), None);
}

#[test]
fn a_crowded_table_is_closed_to_the_ports_that_hold_the_most() {
    let id = |number: usize| PortId(Uuid::from_u128(number as u128));
    let judge = |used, held: &[usize]| {
        let held = held.iter().enumerate().map(|(number, &count)| (id(number), count)).collect();
        let mut owners = ConnectionOwners::default();
        // The first three ports have a project each, and the rest share one.
        owners.projects.extend((0..20).map(|number| (id(number), number.min(3).to_string())));
        Usage { used, capacity: 1600 }.judge(&owners, &held)
    };
    let verdict = |closed: &[usize], excess: &[(usize, usize)]| shares::Verdict {
        closed: closed.iter().copied().map(id).collect(),
        excess: excess.iter().map(|&(number, count)| (id(number), count)).collect(),
    };
    assert!(!Usage { used: 1199, capacity: 1600 }.is_crowded() && Usage { used: 1200, capacity: 1600 }.is_crowded());
    assert_eq!(judge(1200, &[1000, 200]), verdict(&[0], &[]));
    assert_eq!(judge(1400, &[700, 600, 100]), verdict(&[0, 1], &[]));
    assert_eq!(judge(1600, &[1500, 100]), verdict(&[0], &[(0, 300)]));
    assert_eq!(judge(1600, &[100, 50]), verdict(&[], &[]), "the host itself has filled it");
    let many = [3, 4, 5, 6, 7];
    assert_eq!(judge(1300, &[300, 0, 0, 200, 200, 200, 200, 200]), verdict(&many, &[]), "many ports gain nothing");
    assert_eq!(judge(1550, &[300, 0, 0, 250, 250, 250, 250, 250]), verdict(&many, &many.map(|port| (port, 50))));
    assert_eq!(judge(1300, &[300, 0, 0, 950, 50]), verdict(&[3], &[]));
}

#[test]
fn only_a_table_with_room_for_millions_is_looked_at_less_than_every_second() {
    let seconds = |used, capacity| Usage { used, capacity }.next_look_in().as_secs();
    assert_eq!([seconds(0, 262_144), seconds(0, 0), seconds(2_000_000, 3_000_000)], [1, 1, 1]);
    assert_eq!([seconds(1_000_000, 3_000_000), seconds(0, 3_000_000), seconds(0, 30_000_000)], [2, 4, 4]);
}
