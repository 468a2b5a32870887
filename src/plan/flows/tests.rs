use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use isospin_model::{Mac, NetworkType, PortId, Segment, TunnelType, Vni};
use isospin_ovs::{Action, Change, Flow, Match, OfPort};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{json, value::to_raw_value};
use uuid::Uuid;

use super::{
    LocalVlan, Owner, balanced,
    desired_flows::DesiredFlows,
    distributed::{self, Interface},
    integration::{self, Egress},
    integration_tables::Attachment,
    physical,
    tunnel::{self, Remotes},
};
use crate::msgs::objects::{Object, Port};

fn vlan(tag: u16) -> LocalVlan {
    LocalVlan::new(tag).unwrap()
}

fn mac(last: u8) -> Mac {
    Mac([0xfa, 0x16, 0x3e, 0, 0, last])
}

fn owner(number: u8) -> Owner {
    Owner::Port(PortId(Uuid::from_u128(number.into())))
}

fn assert_golden(name: &str, sets: impl IntoIterator<Item = Vec<Flow>>) {
    let mut desired = DesiredFlows::default();
    for (number, set) in (0..).zip(sets) {
        desired.set(owner(number), set.into());
    }
    let text: String = desired.flows().map(|flow| format!("{}\n", flow.with_cookie(0))).collect();
    expectorate::assert_contents(format!("tests/output/flows/{name}.flows"), &text);
}

fn guest(number: u8, tag: u16) -> Attachment {
    let (ofport, home) = (OfPort(number.into()), Some(mac(number)));
    Attachment { ofport, vlan: vlan(tag), home, roaming: Vec::new(), open: false, filtered: true, metered: false }
}

fn remotes() -> Remotes {
    Remotes {
        flood: [OfPort(2), OfPort(3)].into(),
        unicast: [(mac(20), OfPort(2))].into(),
        arp: [(Ipv4Addr::new(192, 0, 2, 20), mac(20))].into(),
    }
}

#[test]
fn integration_bridge_with_a_network_of_each_kind() {
    let network = |tag, kind, id, uplink: Option<u32>| {
        let segment = Segment::new(kind, Some("physnet1"), id).unwrap();
        integration::network(vlan(tag), &segment, uplink.map(OfPort), Egress::default())
    };
    let sets = [
        integration::base(false),
        network(1, NetworkType::Vxlan, Some(321), Some(1)),
        network(2, NetworkType::Vlan, Some(193), Some(2)),
        network(3, NetworkType::Flat, None, Some(2)),
        network(4, NetworkType::Local, None, None),
        integration::port(&Attachment { roaming: vec![mac(10), mac(99)], ..guest(10, 1) }),
        integration::port(&Attachment { open: true, filtered: false, metered: true, ..guest(11, 1) }),
        integration::port(&guest(18, 1)),
        integration::port(&Attachment { home: None, roaming: vec![mac(12)], ..guest(12, 2) }),
    ];
    assert_golden("br-int", sets);
}

#[test]
fn integration_bridge_with_snooping_and_direct_egress() {
    let segment = Segment::Tunnel { kind: TunnelType::Vxlan, vni: Vni(321) };
    let network = integration::network(vlan(1), &segment, Some(OfPort(1)), Egress { direct: true, distributed: false });
    assert_golden("br-int-options", [integration::base(true), network]);
}

#[test]
fn every_table_that_the_integration_bridge_learns_into_is_known() {
    let flows = integration::base(true);
    let tables = flows.iter().flat_map(|flow| flow.actions.iter()).filter_map(|action| match action {
        Action::Learn(learn) => Some(learn.table),
        _ => None,
    });
    assert_eq!(BTreeSet::from_iter(tables), BTreeSet::from(integration::LEARNED_TABLES));
}

#[test]
fn integration_bridge_with_a_distributed_router() {
    let port = |number, ip: &str| {
        let object = json!({"versioned_object.data": {
            "id": Uuid::nil(), "network_id": Uuid::nil(), "mac_address": mac(number), "admin_state_up": true,
            "fixed_ips": [{"versioned_object.data": {"ip_address": ip, "subnet_id": Uuid::from_u128(7)}}],
        }});
        Port::read(&to_raw_value(&object).unwrap()).unwrap()
    };
    let dvr_mac = |last| Mac([0xfa, 0x16, 0x3f, 0, 0, last]);
    let segment = Segment::Tunnel { kind: TunnelType::Vxlan, vni: Vni(321) };
    let router = Interface { port: &port(11, "192.0.2.1"), ofport: OfPort(11), vlan: vlan(1), physical: false };
    let sets = [
        distributed::shared(),
        vec![distributed::peer(dvr_mac(2))],
        integration::network(vlan(1), &segment, Some(OfPort(1)), Egress { direct: false, distributed: true }),
        distributed::receiver(&port(10, "192.0.2.10"), vlan(1)),
        router.flows(dvr_mac(1)),
    ];
    assert_golden("br-int-distributed", sets);
}

#[test]
fn physical_bridge() {
    let networks = [(2, Some(193.try_into().unwrap())), (3, None)];
    let networks = networks.map(|(tag, on_wire)| physical::network(vlan(tag), on_wire, OfPort(2)));
    assert_golden("br-ex", networks.into_iter().chain([physical::base(Some(OfPort(2)))]));
}

#[test]
fn tunnel_bridge() {
    let endpoints = [2, 3].map(|port| tunnel::endpoint(TunnelType::Vxlan, OfPort(port)));
    let network = tunnel::network(vlan(1), TunnelType::Vxlan, Vni(321), &remotes());
    assert_golden("br-tun", endpoints.into_iter().chain([tunnel::base(Some(OfPort(1))), network]));
}

fn vips() -> balanced::Vips {
    let served = ["192.0.2.80", "2001:db8::80"].map(|address| (address.parse().unwrap(), mac(80))).into();
    balanced::Vips { served, disabled: [mac(81)].into() }
}

#[test]
fn tunnel_bridge_with_a_vip() {
    let tunnels = [2, 3].map(|port| (Ipv4Addr::new(198, 51, 100, port).into(), OfPort(port.into()))).into();
    assert_golden("br-tun-vips", [balanced::shared(&tunnels), balanced::network(vlan(1), Vni(321), &vips())]);
}

#[test]
fn forwarding_entries_are_recovered_from_their_flows() {
    let mut flows = tunnel::base(Some(OfPort(1)));
    flows.extend(tunnel::network(vlan(7), TunnelType::Gre, Vni(9), &remotes()));
    flows.extend(balanced::network(vlan(7), Vni(9), &vips()));
    assert_eq!(tunnel::recover(&flows), [(7, remotes())].into());
}

#[test]
fn one_more_port_changes_only_its_own_flows_and_the_flood() {
    let mut desired = DesiredFlows::default();
    for number in 1..200 {
        desired.set(owner(number), integration::port(&guest(number, 1)).into());
    }
    desired.take_changes();
    assert!(!desired.set(owner(1), integration::port(&guest(1, 1)).into()));
    let added = integration::port(&guest(200, 1));
    desired.set(owner(200), added.clone().into());
    let changes = desired.take_changes();
    assert_eq!(changes.len(), added.len());
    let actions = |change: &Change| if let Change::Add(flow) = change { flow.actions.len() } else { 0 };
    assert_eq!(changes.iter().map(actions).max(), Some(2 * 200 / 8), "only one part of the flood is written again");
}

#[test]
fn a_refused_set_spares_the_others_and_is_tried_again_once_its_owner_knows() {
    let mut desired = DesiredFlows::default();
    let flows = |number| integration::port(&guest(number, 1));
    for number in [1, 2] {
        desired.set(owner(number), flows(number).into());
    }
    let changes = desired.take_changes();
    let second = changes.iter().position(|change| change.to_string().contains("in_port=2")).unwrap();
    assert_eq!(desired.refuse(&changes, second, "table full"), [owner(2)].into());
    let added = desired.take_changes().into_iter().filter(|change| matches!(change, Change::Add(_)));
    assert_eq!(added.count(), flows(1).len());

    assert!(!desired.set(owner(2), flows(2).into()));
    assert_eq!(desired.take_refusal(owner(2)).as_deref(), Some("table full"));
    assert!(desired.set(owner(2), flows(2).into()));
}

fn any_flow() -> impl Strategy<Value = Flow> {
    let action = prop_oneof![
        (1..4u32).prop_map(|port| Action::Output(OfPort(port))),
        (1..4u32).prop_map(|id| Action::Conjunction { id, clause: 1, clauses: 2 }),
        (1..4u8).prop_map(Action::Goto),
    ];
    (0..3u16, action).prop_map(|(priority, action)| Flow::new(0, priority, Match::new(), [action]))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn reconciliation_reaches_what_is_wanted_and_touches_nothing_that_is_right(
        [earlier, now] in prop::array::uniform2(prop::collection::vec(any_flow(), 0..4)),
    ) {
        let [earlier, mut now] = [earlier, now].map(|flows| {
            let mut desired = DesiredFlows::default();
            desired.set(owner(1), flows.into());
            desired
        });
        let mut bridge = BTreeMap::from_iter(earlier.flows().map(|flow| (flow.key(), flow)));
        for change in now.take_reconciliation(earlier.flows().collect(), &[]) {
            match change {
                Change::Add(flow) => prop_assert_ne!(bridge.insert(flow.key(), flow.clone()), Some(flow)),
                Change::Remove(key) => prop_assert!(bridge.remove(&key).is_some()),
                other => panic!("unexpected {other}"),
            }
        }
        prop_assert_eq!(bridge.into_values().collect::<Vec<_>>(), now.flows().collect::<Vec<_>>());
        prop_assert!(now.take_changes().is_empty());
    }

    #[test]
    fn changes_add_up_to_what_a_fresh_start_wants(
        history in prop::collection::vec((0..4u8, prop::collection::vec(any_flow(), 0..4), any::<bool>()), 0..20),
    ) {
        let (mut desired, mut bridge) = (DesiredFlows::default(), BTreeMap::new());
        let mut commit = |desired: &mut DesiredFlows| {
            for change in desired.take_changes() {
                match change {
                    Change::Add(flow) => bridge.insert(flow.key(), flow),
                    Change::Remove(key) => bridge.remove(&key),
                    other => panic!("unexpected {other}"),
                };
            }
        };
        let mut last = BTreeMap::new();
        for (number, flows, committed) in history {
            desired.set(owner(number), flows.clone().into());
            last.insert(number, flows);
            if committed {
                commit(&mut desired);
            }
        }
        commit(&mut desired);
        let mut fresh = DesiredFlows::default();
        for (number, flows) in last {
            fresh.set(owner(number), flows.into());
        }
        prop_assert_eq!(bridge.into_values().collect::<Vec<_>>(), fresh.flows().collect::<Vec<_>>());
    }
}
