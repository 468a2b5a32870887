use std::{collections::BTreeSet, fs, net::IpAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use isospin_lab::Sandbox;
use isospin_model::Mac;
use isospin_ovs::{Action::*, *};

async fn start() -> (Sandbox, OpenFlow) {
    let sandbox = Sandbox::start(2).unwrap();
    let switch = OpenFlow::connect(&sandbox.path("br0.mgmt"), Timeouts::default()).await.unwrap();
    (sandbox, switch)
}

fn ofctl(sandbox: &Sandbox, command: &str) -> String {
    sandbox.shell(&format!("ovs-ofctl -O OpenFlow14 {command}")).unwrap()
}

fn add(flows: &[Flow]) -> Vec<Change> {
    flows.iter().cloned().map(Change::Add).collect()
}

async fn installed(switch: &OpenFlow) -> BTreeSet<Flow> {
    switch.flows(None).await.unwrap().into_iter().collect()
}

fn to_controller(id: u16, userdata: &[u8]) -> Action {
    Action::Controller(Box::new(ToController { id, userdata: userdata.to_vec(), meter: 1 }))
}

/// Every field and action that we can encode, each with what `ovs-ofctl` must read back.
fn samples() -> Vec<(Match, Vec<Action>, &'static str)> {
    use Field::*;
    use isospin_ovs::CtState;
    let mac: Mac = "fa:16:3e:01:02:03".parse().unwrap();
    let net = |text: &str| text.parse::<IpNet>().unwrap();
    let any = Match::new;
    let zone = Zone::From(Reg6.bits(0, 16));
    let learn = isospin_ovs::Learn {
        table: 20,
        priority: 1,
        cookie: 9,
        hard_timeout: 300,
        delete_learned: true,
        specs: vec![
            LearnSpec::Match(VlanTci.bits(0, 12), Source::Field(VlanTci.bits(0, 12))),
            LearnSpec::Match(EthDst.all(), Source::Field(EthSrc.all())),
            LearnSpec::Load(VlanTci.all(), Source::Value(0)),
            LearnSpec::Load(TunId.all(), Source::Field(TunId.all())),
            LearnSpec::Output(InPort.all()),
        ],
        ..Default::default()
    };
    vec![
        (any(), vec![], " actions=drop"),
        (
            any().in_port(OfPort(1)).vlan(5).eth_src(mac).multicast(),
            vec![PopVlan, Action::set_tun_id(77u32), Output(OfPort(2)), Action::normal()],
            ",in_port=1,dl_vlan=5,dl_src=fa:16:3e:01:02:03,dl_dst=01:00:00:00:00:00/01:00:00:00:00:00 \
             actions=pop_vlan,set_field:0x4d->tun_id,output:2,NORMAL",
        ),
        (
            any().untagged().tun_id(7u32).exact(TunSrc, 0x0a00_0001u32).exact(TunDst, 0x0a00_0002u32),
            vec![PushVlan, Action::set_vlan(9), Goto(10)],
            ",tun_id=0x7,tun_src=10.0.0.1,tun_dst=10.0.0.2,vlan_tci=0x0000/0x1fff \
             actions=push_vlan:0x8100,set_field:4105->vlan_vid,goto_table:10",
        ),
        (
            any().tagged().in_port(OfPort::LOCAL).exact(Metadata, 3u8).exact(PktMark, 4u8),
            vec![Meter(1), SetQueue(3), Group(1)],
            ",pkt_mark=0x4,metadata=0x3,in_port=LOCAL,vlan_tci=0x1000/0x1000 actions=meter:1,set_queue:3,group:1",
        ),
        (
            (0..8).fold(any(), |matches, number| matches.reg(number, number.into())),
            vec![Action::set_reg(5, 1), Load(1, Reg3.bits(4, 1)), OutputField(Reg5.all()), Resubmit(71)],
            ",reg0=0,reg1=0x1,reg2=0x2,reg3=0x3,reg4=0x4,reg5=0x5,reg6=0x6,reg7=0x7 \
             actions=set_field:0x1->reg5,load:0x1->NXM_NX_REG3[4],output:NXM_NX_REG5[],resubmit(,71)",
        ),
        (
            any().arp_op(1).arp_spa("10.0.0.9/24".parse::<Ipv4Net>().unwrap()).exact(ArpTpa, 0x0a00_0001u32),
            vec![Action::copy(ArpSha, ArpTha), Action::set_mac(ArpSha, mac), Output(OfPort::IN_PORT)],
            ",arp,arp_spa=10.0.0.0/24,arp_tpa=10.0.0.1,arp_op=1 \
             actions=move:NXM_NX_ARP_SHA[]->NXM_NX_ARP_THA[],set_field:fa:16:3e:01:02:03->arp_sha,IN_PORT",
        ),
        (
            any().ip_src(net("0.0.0.0/0")).ip_dst(net("10.1.0.0/16")).ip_proto(6).masked(TcpDst, 1024u16, 0xfc00u16),
            vec![Conjunction { id: 8, clause: 1, clauses: 2 }, Conjunction { id: 9, clause: 2, clauses: 2 }],
            ",tcp,nw_dst=10.1.0.0/16,tp_dst=0x400/0xfc00 actions=conjunction(8,1/2),conjunction(9,2/2)",
        ),
        (
            any().conj_id(8).ipv4().ct_state(CtState::NEW, CtState::REPLY).exact(CtZone, 2u8).exact(CtMark, 1u8),
            vec![isospin_ovs::Ct::commit(zone, Some(1)), CtClear, isospin_ovs::Ct::lookup(Zone::Fixed(3), 72)],
            ",conj_id=8,ct_state=+new-rpl,ct_zone=2,ct_mark=0x1,ip \
             actions=ct(commit,zone=NXM_NX_REG6[0..15],exec(set_field:0x1->ct_mark)),ct_clear,ct(table=72,zone=3)",
        ),
        (
            any().ipv6(),
            vec![Action::Clone(vec![
                isospin_ovs::Ct::commit(zone, None),
                OutputTruncated { port: OfPort(2), length: 99 },
            ])],
            ",ipv6 actions=clone(ct(commit,zone=NXM_NX_REG6[0..15]),output(port=2,max_len=99))",
        ),
        (
            any().icmpv6_type(136).nd_target("fd00::/64".parse::<Ipv6Net>().unwrap()).exact(NdTll, 1u8),
            vec![],
            ",icmp6,icmp_type=136,nd_target=fd00::/64,nd_tll=00:00:00:00:00:01 actions=drop",
        ),
        (
            any().icmpv6_type(135).exact(Icmpv6Code, 0u8).exact(NdSll, 1u8).exact(CtLabel, 5u8),
            vec![],
            ",ct_label=0x5,icmp6,icmp_type=135,icmp_code=0,nd_sll=00:00:00:00:00:01 actions=drop",
        ),
        (
            any().ip_src(net("fd00::1/128")).ip_dst(net("ff00::/8")).udp(546, 547).exact(IpTtl, 255u8),
            vec![Action::set(IpDscp, 26u8), DecTtl],
            ",udp6,ipv6_src=fd00::1,ipv6_dst=ff00::/8,nw_ttl=255,tp_src=546,tp_dst=547 \
             actions=set_field:26->ip_dscp,dec_ttl",
        ),
        (
            any().ipv4().ip_proto(1).exact(IcmpType, 3u8).exact(IcmpCode, 4u8).exact(IpDscp, 2u8),
            vec![],
            ",icmp,nw_tos=8,icmp_type=3,icmp_code=4 actions=drop",
        ),
        (
            any().ipv4().ip_proto(132).exact(SctpSrc, 1u8).exact(SctpDst, 2u8),
            vec![],
            ",sctp,tp_src=1,tp_dst=2 actions=drop",
        ),
        (any(), vec![to_controller(7, &[1, 0xab])], " actions=controller(id=7,userdata=01.ab,meter_id=1)"),
        (any().ipv4().masked(IpFrag, 1u8, 1u8), vec![], ",ip,nw_frag=yes actions=drop"),
        (
            any(),
            vec![learn.into()],
            " actions=learn(table=20,hard_timeout=300,priority=1,delete_learned,cookie=0x9,NXM_OF_VLAN_TCI[0..11],\
             NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[],load:0->NXM_OF_VLAN_TCI[],load:NXM_NX_TUN_ID[]->NXM_NX_TUN_ID[],\
             output:OXM_OF_IN_PORT[])",
        ),
    ]
}

#[tokio::test]
async fn flows_read_back_the_same_by_ofctl_by_our_dump_and_from_their_text() {
    let (sandbox, switch) = start().await;
    let bucket = Bucket { weight: 5, watch: Some(OfPort(1)), actions: vec![Output(OfPort(1))] };
    let group = isospin_ovs::Group { id: 1, kind: GroupKind::Select, buckets: vec![bucket] };
    let meter = isospin_ovs::Meter { id: 1, unit: MeterUnit::Packets, rate: 100, burst: 20 };
    let (mut flows, mut expected) = (Vec::new(), Vec::new());
    for (priority, (matches, actions, text)) in (1..).zip(samples()) {
        flows.push(Flow::new(0, priority, matches, actions));
        expected.push(format!("priority={priority}{text}"));
    }
    let changes = [vec![Change::SetGroup(group.clone()), Change::SetMeter(meter)], add(&flows)].concat();
    switch.commit(&changes).await.unwrap();

    let dump = ofctl(&sandbox, "--no-stats --sort dump-flows br0");
    for (line, expected) in dump.lines().zip(&expected) {
        assert_eq!(line.trim(), expected);
    }
    assert_eq!(installed(&switch).await, flows.iter().cloned().collect());
    let groups = ofctl(&sandbox, "dump-groups br0");
    assert!(groups.contains("group_id=1,type=select,bucket=weight:5,watch_port:1,actions=output:1"), "{groups}");
    let meters = ofctl(&sandbox, "dump-meters br0");
    assert!(meters.contains("meter=1 pktps burst bands=\ntype=drop rate=100 burst_size=20"), "{meters}");

    ofctl(&sandbox, "del-flows br0");
    ofctl(&sandbox, &format!("mod-group br0 {group}"));
    ofctl(&sandbox, &format!("mod-meter br0 {meter}"));
    let file = sandbox.path("flows");
    fs::write(&file, flows.iter().map(|flow| format!("{flow}\n")).collect::<String>()).unwrap();
    ofctl(&sandbox, &format!("add-flows br0 {}", file.display()));
    assert_eq!(installed(&switch).await, flows.into_iter().collect());
    assert_eq!((switch.groups().await.unwrap(), switch.meters().await.unwrap()), (vec![group], vec![meter]));
}

#[tokio::test]
async fn a_controller_gets_its_own_packets_also_after_one_too_long_for_a_message() {
    let (_sandbox, switch) = start().await;
    let mut packets = switch.packet_ins(7).await.unwrap();
    let meter = isospin_ovs::Meter { id: 1, unit: MeterUnit::Packets, rate: 100, burst: 20 };
    let flow = Flow::new(5, 1, Match::new(), [to_controller(8, b"other"), to_controller(7, &[9; 200])]);
    switch.commit(&[Change::SetMeter(meter), Change::Add(flow)]).await.unwrap();
    for length in [60, 65_300, 65_450, 61] {
        switch.packet_out(&vec![2; length], &[Resubmit(5)]).await.unwrap();
        let packet = tokio::time::timeout(isospin_lab::PATIENCE, packets.recv()).await.unwrap();
        let frame = vec![2; length.min(PacketIn::LONGEST_FRAME)];
        assert_eq!(packet, Some(PacketIn { frame, userdata: vec![9; 200] }));
    }
}

#[tokio::test]
async fn a_hash_group_reads_back_the_same_by_our_dump_and_from_its_text() {
    let (sandbox, _switch) = start().await;
    let groups = isospin_ovs::HashGroups::connect(&sandbox.path("br0.mgmt"), Default::default()).await.unwrap();
    let bucket =
        |port| (port + 70, Bucket { weight: 1, watch: Some(OfPort(port)), actions: vec![Output(OfPort(port))] });
    let fields = [Field::Ipv4Src, Field::Ipv6Dst, Field::IpProto, Field::TcpSrc].into();
    let group = isospin_ovs::HashGroup { id: 7, fields, buckets: [1, 2].map(bucket).into() };
    groups.set(&group).await.unwrap();
    assert_eq!(groups.all().await.unwrap(), std::slice::from_ref(&group));

    ofctl(&sandbox, "-O OpenFlow15 mod-group br0 group_id=7,type=select,bucket=output:1");
    assert_eq!(groups.all().await.unwrap(), []);
    ofctl(&sandbox, &format!("-O OpenFlow15 mod-group br0 {group}"));
    assert_eq!(groups.all().await.unwrap(), [group]);
}

#[tokio::test]
async fn flows_with_unknown_parts_can_be_removed_and_put_back() {
    let (sandbox, switch) = start().await;
    ofctl(
        &sandbox,
        "add-flow br0 tcp,tcp_flags=+syn,reg12=1,actions=note:01,ct(commit,nat),controller,write_metadata:1",
    );
    let before = ofctl(&sandbox, "--no-stats dump-flows br0");
    let foreign = switch.flows(Some(0)).await.unwrap();
    switch.commit(&[Change::Remove(foreign[0].key())]).await.unwrap();
    assert_eq!(switch.flows(None).await.unwrap(), []);
    switch.commit(&add(&foreign)).await.unwrap();
    assert_eq!(ofctl(&sandbox, "--no-stats dump-flows br0"), before);
}

#[tokio::test]
async fn a_rejected_bundle_changes_nothing_and_names_its_flow() {
    let (_sandbox, switch) = start().await;
    let good = Flow::new(0, 1, Match::new(), []);
    let refused_when_added = Flow::new(0, 2, Match::new().exact(Field::TcpDst, 22u8), []);
    let refused_when_committed = Flow::new(0, 2, Match::new(), [Group(9)]);
    let oversized = Flow::new(0, 2, Match::new(), vec![Resubmit(1); 5000]);
    for (bad, words) in [
        (refused_when_added, "tcp_dst=22 actions=drop: a field is matched without its prerequisites"),
        (refused_when_committed, "actions=group:9: no such group"),
        (oversized, "does not fit"),
    ] {
        let error = switch.commit(&add(&[good.clone(), bad, good.clone()])).await.unwrap_err();
        assert!(matches!(error, Error::Rejected { index: 1, .. }) && error.to_string().contains(words), "{error}");
        assert_eq!(switch.flows(None).await.unwrap(), []);
    }
    switch.commit(&add(&[good])).await.unwrap();
}

#[tokio::test]
async fn a_large_bundle_is_dumped_whole_and_removed_by_cookie() {
    let (_sandbox, switch) = start().await;
    let flow = |n| Flow::new(1, 1, Match::new().reg(0, n), [Resubmit(2)]).with_cookie((n % 2).into());
    switch.commit(&add(&(0..5000).map(flow).collect::<Vec<_>>())).await.unwrap();
    switch.commit(&[Change::RemoveAll { table: None, cookie: 1, mask: 1, matches: Match::new() }]).await.unwrap();
    assert_eq!(installed(&switch).await, (0..5000).step_by(2).map(flow).collect());
}

#[tokio::test]
async fn meters_are_replaced_in_place_and_removed() {
    let (_sandbox, switch) = start().await;
    let meter = |rate| isospin_ovs::Meter { id: 7, unit: MeterUnit::Kilobits, rate, burst: 0 };
    let flow = Flow::new(0, 1, Match::new(), [Meter(7), Goto(1)]);
    switch.commit(&[Change::Add(flow.clone()), Change::SetMeter(meter(10))]).await.unwrap();
    switch.commit(&[Change::SetMeter(meter(20))]).await.unwrap();
    assert_eq!((switch.meters().await.unwrap(), switch.flows(None).await.unwrap()), (vec![meter(20)], vec![flow]));
    switch.commit(&[Change::RemoveMeter(7)]).await.unwrap();
    assert_eq!(switch.meters().await.unwrap(), []);
}

#[tokio::test]
async fn the_monitor_shows_what_others_change_until_the_bridge_goes() {
    let (sandbox, switch) = start().await;
    let mut monitor = switch.monitor().await.unwrap();
    let ours = Flow::new(3, 5, Match::new().arp(), [Action::normal()]);
    switch.commit(&[Change::Add(ours.clone())]).await.unwrap();
    ofctl(&sandbox, "add-flow br0 cookie=4,table=1,priority=2,ip,actions=output:1");
    ofctl(&sandbox, "del-flows br0 table=3");
    let theirs = Flow::new(1, 2, Match::new().ipv4(), [Output(OfPort(1))]).with_cookie(4);
    assert_eq!(monitor.next().await, Some(FlowEvent::Set(theirs)));
    assert_eq!(monitor.next().await, Some(FlowEvent::Removed(ours)));

    sandbox.shell("ovs-vsctl del-br br0").unwrap();
    assert!(switch.closed().await.is_outage());
    while monitor.next().await.is_some() {}
    assert!(switch.barrier().await.unwrap_err().is_outage());
}

#[tokio::test]
async fn a_bridge_without_our_version_says_so() {
    let sandbox = Sandbox::start(0).unwrap();
    sandbox.shell("ovs-vsctl set Bridge br0 protocols=OpenFlow10,OpenFlow13").unwrap();
    let error = OpenFlow::connect(&sandbox.path("br0.mgmt"), Timeouts::default()).await.err().unwrap();
    assert!(error.to_string().contains("do not include OpenFlow14"), "{error}");
}

#[tokio::test]
async fn connections_are_forgotten_by_tuple_and_by_zone() {
    let (sandbox, switch) = start().await;
    let control = sandbox.path("ovs-vswitchd.ctl");
    let call = async |command, arguments: &[&str]| appctl(&control, command, arguments, Timeouts::default()).await;
    let track = |zone| isospin_ovs::Ct::commit(Zone::Fixed(zone), None);
    switch.commit(&add(&[Flow::new(0, 1, Match::new().ipv4(), [track(1), track(2)])])).await.unwrap();
    for (source, port) in [(1, 53), (1, 54), (2, 53)] {
        let packet = format!(
            "eth(src=fa:16:3e:00:00:01,dst=fa:16:3e:00:00:02),eth_type(0x0800),\
             ipv4(src=10.0.0.{source},dst=10.0.0.9,proto=17,tos=0,ttl=64,frag=no),udp(src=1000,dst={port})"
        );
        call("netdev-dummy/receive", &["p1", &packet]).await.unwrap();
    }
    let count = async |zone| call("dpctl/dump-conntrack", &[zone]).await.unwrap().lines().count();
    assert_eq!((count("zone=1").await, count("zone=2").await), (3, 3));

    let source = Some(IpAddr::from([10, 0, 0, 1]));
    let original = CtTuple { source, destination_port: Some(53), ..CtTuple::default() };
    switch.flush_conntrack(&CtFilter { zone: 1, protocol: Some(17), original }).await.unwrap();
    assert_eq!((count("zone=1").await, count("zone=2").await), (2, 3));
    switch.flush_conntrack(&CtFilter::zone(2)).await.unwrap();
    assert_eq!((count("zone=1").await, count("zone=2").await), (2, 0));

    assert!(call("ofproto/trace", &["br0", "in_port=1,arp"]).await.unwrap().contains("Datapath actions: drop"));
    let refusal = call("ofproto/trace", &["br9", "arp"]).await.unwrap_err().to_string();
    assert!(refusal.contains("br9: unknown bridge"), "{refusal}");
}
