use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::IpNet;
use isospin_model::{AddressGroupId, PortId};
use isospin_ovs::{Action, FlowKey, Match, OfPort};
use proptest::{prelude::*, test_runner::RngSeed};
use uuid::Uuid;

use super::*;
use crate::plan::{
    firewall::{
        priority,
        remote::{Conjunction, Peer, PeerEdit, RemoteSet},
        table,
    },
    flows::{
        COOKIE, LocalVlan, addresses,
        backlog::{FULL_BUNDLE, LARGEST_ATOMIC, ROTATION_PERIOD},
        labels,
    },
};

/// What is wanted, and a switch that takes every bundle.
#[derive(Default)]
struct Host {
    desired: Desired,
    installed: BTreeMap<FlowKey, Flow>,
}

impl Host {
    /// A port with an entry flow, and a rule for each of `prefixes`.
    fn set_port(&mut self, number: u32, vlan: u16, prefixes: impl IntoIterator<Item = u32>) {
        let rule = |prefix| {
            let matches = Match::new().reg(5, number).ip_src(peer(prefix).prefix);
            Flow::new(table::INGRESS_RULES, priority::RULE, matches, [Action::Resubmit(table::INGRESS_ACCEPT)])
        };
        let entry = Flow::new(0, 5, Match::new().in_port(OfPort(number)), [Action::Goto(58)]);
        self.desired.backlog.place(port(number), LocalVlan::new(vlan).unwrap(), OfPort(number));
        self.desired.set(owner(number), Vec::from_iter(prefixes.into_iter().map(rule).chain([entry])).into());
    }

    fn add(&mut self, number: u8, peers: impl IntoIterator<Item = u32>) {
        self.desired.addresses.edit(set(number), peers.into_iter().map(peer).map(PeerEdit::Add).collect());
    }

    fn commit(&mut self) -> Vec<Change> {
        let bundle = self.desired.take_bundle();
        self.apply(bundle)
    }

    fn apply(&mut self, bundle: Bundle) -> Vec<Change> {
        for change in bundle.changes.clone() {
            match change {
                Change::Add(flow) => self.installed.insert(flow.key(), flow),
                Change::Remove(key) => self.installed.remove(&key),
                other => panic!("unexpected {other}"),
            };
        }
        self.desired.confirm();
        bundle.changes
    }

    /// Says how many flows that wrote.
    fn reconcile_pages(&mut self) -> usize {
        let mut pages = BTreeMap::<u64, Vec<Flow>>::new();
        for flow in self.installed.values() {
            pages.entry(flow.cookie).or_default().push(flow.clone());
        }
        assert!(self.installed.values().all(addresses::is_ours) && pages.values().all(|page| page.len() <= 10));
        let mut written = 0;
        for page in self.desired.addresses.pages() {
            let bundle = self.desired.take_page(page, pages.remove(&page.cookies().0).unwrap_or_default());
            written += self.apply(bundle).len();
        }
        written
    }

    fn drain(&mut self) {
        while self.desired.has_backlog() {
            assert!(self.commit().len() <= FULL_BUNDLE + 2 * LARGEST_ATOMIC);
        }
    }
}

fn port(number: u32) -> PortId {
    PortId(Uuid::from_u128(number.into()))
}

fn owner(number: u32) -> Owner {
    Owner::Port(port(number))
}

fn set(number: u8) -> Conjunction {
    RemoteSet::Addresses(AddressGroupId(Uuid::from_u128(u128::from(number) << 96))).conjunction(|_| false)
}

fn peer(number: u32) -> Peer {
    IpNet::V4(Ipv4Addr::from_bits(number).into()).into()
}

#[test]
fn a_neighbour_is_in_the_next_bundle_whatever_waits() {
    let mut host = Host::default();
    host.add(1, 0..3000);
    host.set_port(1, 1, 0..3000);
    for number in 10..60 {
        host.set_port(number, 1, 0..100);
    }
    host.commit();

    host.set_port(2, 2, 0..40);
    host.add(2, 0..20);
    assert!(host.commit().len() <= 3 * FULL_BUNDLE);
    assert!(host.desired.backlog.is_confirmed(owner(2)) && host.desired.addresses.is_installed(set(2)));
    assert!(!host.desired.backlog.is_confirmed(owner(1)) && !host.desired.addresses.is_installed(set(1)));
    assert_eq!(host.desired.shortfalls().len(), 1);
    host.drain();
    assert_eq!(host.installed.len(), 2 * 3000 + 3001 + 50 * 101 + 41);
}

#[test]
fn many_ports_of_one_network_share_large_bundles_until_another_waits() {
    let mut host = Host::default();
    for number in 10..210 {
        host.set_port(number, 1, 0..24);
    }
    assert_eq!(host.commit().len(), LARGEST_ATOMIC);

    host.set_port(2, 2, 0..24);
    assert_eq!(host.commit().len(), FULL_BUNDLE);
    assert!(host.desired.backlog.is_confirmed(owner(2)));
}

#[test]
fn a_networks_first_flows_pass_its_new_ports_and_no_other_change() {
    let network = Owner::Network(LocalVlan::new(1).unwrap());
    let is_in_first_bundle = |host: &mut Host, uplink| {
        for number in 10..210 {
            host.set_port(number, 1, uplink..uplink + 24);
        }
        let flow = Flow::new(0, 3, Match::new().in_port(OfPort(uplink)), [Action::Goto(58)]);
        host.desired.revision += 1;
        host.desired.set(network, vec![flow].into());
        host.commit();
        let is_confirmed = host.desired.backlog.is_confirmed(network);
        host.drain();
        is_confirmed
    };
    let mut host = Host::default();
    assert!(is_in_first_bundle(&mut host, 1000));
    assert!(!is_in_first_bundle(&mut host, 2000), "it has flows");
    host.desired.set(network, FlowSet::default());
    host.drain();
    assert!(!is_in_first_bundle(&mut host, 3000), "its ports have flows");
}

#[test]
fn a_set_that_is_listed_again_keeps_its_addresses_until_the_list_ends() {
    let mut host = Host::default();
    host.add(1, 0..10);
    host.drain();
    // The first attempt never ends, as when the set's actor crashes.
    for attempt in [3..20, 5..15] {
        host.desired.addresses.begin_refill(set(1));
        host.add(1, attempt);
        assert!(host.commit().iter().all(|change| matches!(change, Change::Add(_))));
    }
    host.desired.addresses.end_refill(set(1));
    host.drain();

    let mut fresh = Host::default();
    fresh.add(1, 5..15);
    fresh.drain();
    assert!(host.installed.keys().eq(fresh.installed.keys()));
}

#[test]
fn a_steady_supply_of_new_changes_holds_up_no_revocation() {
    let mut host = Host::default();
    host.add(1, 0..5000);
    host.set_port(1, 1, 0..5000);
    for _ in 0..10 {
        drop(host.commit());
    }
    let has_member = |host: &Host| host.installed.contains_key(&peer(0).flows(&[])[0].key());
    let has_port = |host: &Host| host.installed.keys().any(|key| key.matches == Match::new().in_port(OfPort(1)));
    assert!(has_member(&host) && has_port(&host));

    // The network is still being served when its first port is withdrawn.
    for number in 2..4 {
        host.set_port(number, 1, 0..300);
    }
    host.commit();
    host.desired.set(owner(1), FlowSet::default());
    host.desired.addresses.edit(set(1), vec![PeerEdit::Remove(peer(0))]);
    for number in 10..10 + 4 * ROTATION_PERIOD {
        let first = u32::from(number) * 10_000;
        host.add(number, first..first + 125);
        host.set_port(number.into(), number.into(), 0..250);
        host.commit();
    }
    assert_eq!((has_member(&host), has_port(&host)), (false, false));
}

#[test]
fn a_small_change_is_atomic_and_a_large_one_revokes_before_it_allows() {
    let mut host = Host::default();
    host.set_port(1, 1, 0..2000);
    host.drain();
    host.set_port(1, 1, 400..2400);
    assert_eq!(host.commit().len(), 800);

    host.set_port(1, 1, 3000..5000);
    let changes = Vec::from_iter((0..4000 / FULL_BUNDLE).flat_map(|_| host.commit()));
    assert!(changes.is_sorted_by_key(|change| matches!(change, Change::Add(_))));
    assert_eq!(changes.len(), 4000);
}

#[test]
fn a_large_port_is_shut_first_and_its_number_is_not_free_before_its_rules_are_gone() {
    let mut host = Host::default();
    host.set_port(1, 1, 0..2000);
    host.drain();
    host.desired.set(owner(1), FlowSet::default());
    host.commit();
    assert!(host.installed.keys().all(|key| key.table != 0));
    assert!(host.desired.backlog.is_vacating(owner(2), OfPort(1)));
    assert!(!host.desired.backlog.is_vacating(owner(2), OfPort(2)));
    host.drain();
    assert!(host.installed.is_empty() && !host.desired.backlog.is_vacating(owner(2), OfPort(1)));
}

#[test]
fn a_refused_set_of_addresses_is_emptied_and_named_and_the_rest_of_its_bundle_goes_on() {
    let mut host = Host::default();
    host.add(1, 0..1000);
    host.commit();
    host.add(2, 5000..5010);
    host.set_port(1, 1, 0..5);
    let bundle = host.desired.take_bundle();
    let is_of_the_first = |change: &Change| matches!(change, Change::Add(flow) if Conjunction::of(flow).eq([set(1)]));
    let index = bundle.changes.iter().position(is_of_the_first).unwrap();
    assert!(host.desired.refuse(&bundle, index, "table full"));
    assert!(!host.commit().iter().any(is_of_the_first));
    host.drain();
    assert_eq!(host.installed.len(), 2 * 10 + 6);
    assert_eq!(host.desired.shortfalls(), ["a set of flows is left out: table full"]);
}

#[test]
fn pages_reconcile_what_differs_and_nothing_else() {
    let mut host = Host::default();
    host.add(1, 0..2500);
    host.drain();
    host.desired = Desired::default();
    host.add(1, 1..2501);
    while host.desired.admit_for_comparison() {}
    assert_eq!((host.reconcile_pages(), host.installed.len()), (4, 5000));
}

#[test]
fn a_take_over_writes_small_sets_at_once_and_keeps_an_unlisted_one_as_it_finds_it() {
    let mut host = Host::default();
    host.add(1, 0..2500);
    host.add(2, [7]);
    host.drain();
    host.desired = Desired::default();
    host.desired.addresses.inherit(set(1));
    host.add(2, [8]);
    while host.desired.admit_for_comparison() {}
    let mut bundle = host.desired.take_reconciliation(Vec::new(), None, &[]);
    for page in host.desired.addresses.unread_in_bundle() {
        let found = Vec::from_iter(host.installed.values().filter(|flow| flow.cookie == page.cookies().0).cloned());
        host.desired.addresses.adopt(page, &found);
    }
    host.desired.keep_adopted(&mut bundle);
    assert_eq!(host.apply(bundle).len(), 2);
    let count = |host: &Host, number| {
        host.installed.values().flat_map(Conjunction::of).filter(|&other| other == set(number)).count()
    };
    assert_eq!((count(&host, 1), count(&host, 2)), (5000, 4));

    for page in Page::each() {
        let found = Vec::from_iter(host.installed.values().filter(|flow| flow.cookie == page.cookies().0).cloned());
        let bundle = host.desired.take_page(page, found);
        host.apply(bundle);
    }
    assert_eq!((count(&host, 1), count(&host, 2)), (5000, 2));

    host.add(1, 1..2501);
    assert!(host.desired.addresses.end_inheritance(set(1), true));
    assert_eq!(host.commit().len(), 4, "only what the list changes");
    assert_eq!(host.reconcile_pages(), 0);
}

#[test]
fn peers_and_labels_are_read_back_from_their_flows() {
    for prefix in ["0.0.0.0/0", "10.0.0.0/8", "10.1.2.3/32", "::/0", "::/8", "fd00::1/128"] {
        for mac in [None, "fa:16:3e:00:00:01".parse().ok()] {
            let peer = Peer { prefix: prefix.parse().unwrap(), mac };
            assert_eq!(peer.flows(&[set(1)]).map(|flow| Peer::of(&flow)), [Some(peer); 2]);
        }
    }
    let named = RemoteSet::Addresses(AddressGroupId(Uuid::from_u128(0x0123_4567_89ab_cdef_0000_0000_7654_3210)));
    let label = [labels::label(named, set(1)).with_cookie(COOKIE)];
    assert_eq!(labels::read(&label, &[]), Some([(named, set(1))].into()));
    assert_eq!(labels::read(&label, &peer(1).flows(&[set(1)]).map(|flow| flow.with_cookie(COOKIE))), None);
    assert_eq!(labels::read(&label.map(|flow| flow.with_cookie(7)), &[]), None);
    assert_eq!(labels::read(&[], &[]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn bundles_add_up_to_what_is_wanted_in_the_end(
        history in prop::collection::vec((1..3u8, 0..800u32, 0..1300u32, 0..4usize), 1..7),
    ) {
        let (mut host, mut last) = (Host::default(), BTreeMap::new());
        for (number, first, count, bundles) in history {
            let before = last.insert(number, first..first + count).unwrap_or_default();
            if first % 2 == 0 {
                host.desired.addresses.withdraw(set(number));
            } else {
                host.desired.addresses.edit(set(number), before.map(peer).map(PeerEdit::Remove).collect());
            }
            host.add(number, first..first + count);
            host.set_port(number.into(), 1, first..first + count);
            for _ in 0..bundles {
                drop(host.commit());
            }
        }
        host.drain();
        let mut fresh = Host::default();
        for (number, range) in last {
            fresh.add(number, range.clone());
            fresh.set_port(number.into(), 1, range);
        }
        fresh.drain();
        prop_assert!(host.installed == fresh.installed);
    }
}

#[test]
fn a_ports_flows_for_logging_are_refused_alone_and_never_outlast_its_own() {
    let mut host = Host::default();
    let logging = |number| vec![Flow::new(table::INGRESS_DROPPED, 1, Match::new().reg(5, number), [])];
    for number in [1, 2] {
        host.set_port(number, 1, []);
        host.desired.set(Owner::Log(port(number)), logging(number).into());
    }
    let bundle = host.desired.take_bundle();
    let refused = Change::Add(logging(2).remove(0).with_cookie(COOKIE));
    assert!(host.desired.refuse(&bundle, bundle.changes.iter().position(|it| *it == refused).unwrap(), "no room"));
    host.commit();
    assert_eq!(Vec::from_iter(host.installed.keys().map(|key| key.table)), [0, 0, table::INGRESS_DROPPED]);
    assert_eq!(host.desired.shortfalls(), ["a set of flows is left out: no room"]);

    host.desired.set(owner(1), FlowSet::default());
    for number in 3..10 {
        host.set_port(number, 1, 0..900);
    }
    host.desired.set(Owner::Log(port(1)), FlowSet::default());
    host.commit();
    assert!(host.desired.has_backlog() && host.installed.keys().all(|key| key.table != table::INGRESS_DROPPED));
}
