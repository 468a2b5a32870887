//! Broadcast and multicast, among few ports and among many.

use super::*;
use crate::{
    msgs::objects::QosRule,
    plan::{flows::FlowSet, qos},
};

impl Bridge {
    async fn trace_flood(&self, packet: &str, state: &str) -> String {
        let arguments = [vec!["br0", packet], ["--ct-next", state].repeat(16)].concat();
        let control = self.sandbox.path("ovs-vswitchd.ctl");
        appctl(&control, "ofproto/trace", &arguments, Timeouts::default()).await.unwrap()
    }

    /// The datapath's actions for the packet and for each copy of it that is recirculated.
    async fn actions(&self, packet: &str, state: &str) -> String {
        let trace = self.trace_flood(packet, state).await;
        assert!(!trace.contains(">>>> over "), "{packet} exceeds a limit of the switch");
        trace.lines().filter_map(|line| line.strip_prefix("Datapath actions: ")).collect::<Vec<_>>().join(",")
    }

    /// The numbers of the ports that get the packet.
    async fn receivers(&self, packet: &str, state: &str) -> BTreeSet<u32> {
        self.actions(packet, state).await.split(',').filter_map(|action| action.parse().ok()).collect()
    }
}

fn from_uplink(text: &str) -> String {
    format!("in_port={UPLINK},dl_src={},dl_dst={},{text}", mac(4), Mac::BROADCAST)
}

#[tokio::test]
async fn each_port_judges_a_flooded_packet_as_a_request_whatever_the_tracker_finds() {
    let mut bridge = Bridge::start().await;
    let mut verdicts = [0; 2];
    for seed in 0..15 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let guests = [(); 2].map(|()| {
            let mode = pick(random, &[Mode::Stateful, Mode::Stateless]);
            (mode, (0..random.u8(..30)).map(|_| rule(random)).collect::<Vec<_>>())
        });
        bridge.filter(&guests).await;
        for _ in 0..40 {
            let packet = Opening { from: random.u32(4..=6), to: 7, ..opening(random) };
            let text = packet.text(false).replace(&mac(7).to_string(), &Mac::BROADCAST.to_string());
            let state = pick(random, &["trk,new", "trk,est,rpl", "trk,rel", "trk,inv"]);
            let allows = |host: &u32| packet.allowed(&guests[*host as usize - 1].1, Direction::Ingress);
            let expected: BTreeSet<u32> = [1, 2].into_iter().filter(allows).collect();
            assert_eq!(bridge.receivers(&text, state).await, expected, "seed {seed}: {text} as {state}");
            assert!(!bridge.actions(&text, state).await.contains("commit"), "{text} as {state} is recorded");
            verdicts[usize::from(expected.is_empty())] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 100), "too few drops or passes to tell: {verdicts:?}");

    // Guest 2 may ask anybody, and guest 1 be asked. An address of its pair makes a packet the guest's own.
    let rules = [Direction::Ingress, Direction::Egress].map(|way| (Mode::Stateful, allow_all(way)));
    bridge.filter(&rules).await;
    for (text, state, expected) in [
        ("arp", "trk,new", &[1, 2][..]),
        ("dl_type=0x4008", "trk,new", &[1, 2]),
        ("dl_type=0x4009", "trk,new", &[]),
        ("udp,udp_src=67,udp_dst=68", "trk,new", &[1, 2]),
        ("udp,udp_src=68,udp_dst=67", "trk,new", &[1]),
        ("ip,nw_proto=2,nw_dst=224.0.0.1", "trk,new", &[1, 2]),
        ("icmp6,icmpv6_type=130", "trk,inv", &[1, 2]),
        ("icmp6,icmpv6_type=134", "trk,inv", &[1, 2]),
        ("icmp6,icmpv6_type=135", "trk,inv", &[1, 2]),
        ("udp,nw_dst=10.9.2.7", "trk,new", &[1]),
        ("udp,nw_dst=10.9.2.7", "trk,est,rpl", &[1, 2]),
    ] {
        let receivers = bridge.receivers(&from_uplink(text), state).await;
        assert_eq!(Vec::from_iter(receivers), expected, "{text} as {state}");
    }
    assert!(bridge.actions(&from_uplink("udp,nw_dst=10.9.1.7"), "trk,new").await.contains("commit"));
    assert!(!bridge.actions(&from_uplink("udp,nw_dst=10.9.2.7"), "trk,est").await.contains("commit"));
}

/// Only the last guests have devices. The switch takes the others' turns all the same, but outputs nothing to them.
#[tokio::test]
async fn a_flood_reaches_the_last_of_2000_filtered_and_metered_ports() {
    let mut bridge = Bridge::start().await;
    let guests = 4..2004_u32;
    for number in guests.clone().rev().take(8) {
        let add = format!("ovs-vsctl add-port br0 p{number} -- set Interface p{number} ofport_request={number}");
        bridge.sandbox.shell(&add).unwrap();
    }
    let vlan = LocalVlan::new(7).unwrap();
    let flat = Segment::Flat { physical_network: "physnet".to_owned() };
    let network = integration::network(vlan, &flat, Some(OfPort(UPLINK)), Default::default());
    let mut wanted =
        FlowSet::from([firewall::shared(&[], Multicast::Filtered), integration::base(false), network].concat());

    let permits = [permit(&allow_all(Direction::Ingress)[0]).unwrap()];
    let limit = [QosRule::BandwidthLimit { direction: Direction::Ingress, max_kbps: 1000, max_burst_kbps: 0 }];
    for ofport in guests.map(OfPort) {
        let (open, filtered, metered) = (false, true, true);
        let attachment =
            integration::Attachment { ofport, vlan, home: None, roaming: Vec::new(), open, filtered, metered };
        let guest = Guest { port: &port(1), ofport, vlan, resident: true };
        let rules = guest.filter(Mode::Stateful, &permits, &BTreeMap::new(), &[]);
        let limits = qos::port(ofport, &limit, false);
        wanted.flows.extend(rules.into_iter().filter(|flow| flow.table == firewall::table::INGRESS_RULES));
        wanted.flows.extend([integration::port(&attachment), limits.flows].concat());
        wanted.meters.extend(limits.meters);
    }
    bridge.flows.set(Owner::Bridge, wanted);
    bridge.switch.commit(&bridge.flows.take_changes()).await.unwrap();

    let actions = bridge.actions(&from_uplink("udp,nw_dst=224.0.0.251"), "trk,new").await;
    assert_eq!((actions.matches("meter(").count(), actions.matches("trunc(").count()), (2000, 8));
    // Only the last output of each recirculation can do without a copy.
    assert!(actions.matches("clone(meter(").count() >= 2000 - 8);
    for text in ["arp", "icmp6,icmpv6_type=135", "ip,nw_proto=2,nw_dst=224.0.0.1", "udp,udp_src=67,udp_dst=68"] {
        let actions = bridge.actions(&from_uplink(text), "trk,new").await;
        assert!(!actions.contains("meter("), "{text} needs no rule, yet uses up a limit");
    }
    assert_eq!(bridge.receivers(&from_uplink("arp"), "trk,new").await.len(), 8);
}
