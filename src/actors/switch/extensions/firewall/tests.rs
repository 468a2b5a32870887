//! The firewall's flows in a real switch, judged by its own trace.

mod floods;
mod fragments;
mod logged;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use isospin_lab::Sandbox;
use isospin_model::{AddressGroupId, Mac, NetworkId, PortId, SecurityGroupId, SecurityGroupRuleId, Segment};
use isospin_ovs::{Change, Flow, OfPort, OpenFlow, Timeouts, appctl};
use uuid::Uuid;

use crate::{
    msgs::objects::{Address, Direction, Ethertype, Port, Remote, Rule, Traffic},
    plan::{
        firewall::{
            self, Guest, Mode, Multicast,
            remote::{Conjunction, RemoteSet},
            rule::Permit,
        },
        flows::{LocalVlan, Owner, desired_flows::DesiredFlows, integration},
    },
};

const UPLINK: u32 = 3;
const GROUPS: [SecurityGroupId; 2] = [SecurityGroupId(Uuid::from_u128(1)), SecurityGroupId(Uuid::from_u128(2))];
const LISTED: AddressGroupId = AddressGroupId(Uuid::from_u128(3));
const SETS: [Remote; 3] = [Remote::Group(GROUPS[0]), Remote::Group(GROUPS[1]), Remote::AddressGroup(LISTED)];
const PORTS: [u16; 8] = [1, 22, 23, 80, 1023, 1024, 40000, 65535];

/// Hosts 1 and 2 are the guests on the ports with those numbers. The others are behind the uplink.
fn mac(host: u32) -> Mac {
    Mac([0xfa, 0x16, 0x3e, 0, 0, host as u8])
}

fn ip(host: u32, ethertype: Ethertype) -> IpAddr {
    if ethertype == Ethertype::Ipv4 { format!("10.0.0.{host}") } else { format!("fd00::{host}") }.parse().unwrap()
}

fn addresses(remote: Remote) -> Vec<IpNet> {
    let hosts =
        |hosts: [u32; 3]| [Ethertype::Ipv4, Ethertype::Ipv6].map(|v| hosts.map(|host| ip(host, v).into())).concat();
    match remote {
        Remote::Any => vec!["0.0.0.0/0".parse().unwrap(), "::/0".parse().unwrap()],
        Remote::Prefix(prefix) => vec![prefix],
        Remote::Group(group) => hosts(if group == GROUPS[0] { [1, 2, 4] } else { [2, 4, 5] }),
        Remote::AddressGroup(_) => vec!["10.0.0.4/31".parse().unwrap(), "fd00::/126".parse().unwrap()],
    }
}

fn port(host: u32) -> Port {
    Port {
        project_id: String::new(),
        id: PortId(Uuid::from_u128(host.into())),
        revision: 1,
        network_id: NetworkId(Uuid::nil()),
        mac: mac(host),
        admin_state_up: true,
        device_owner: "compute:nova".to_owned(),
        status: "ACTIVE".to_owned(),
        fixed_ips: vec![ip(host, Ethertype::Ipv4), ip(host, Ethertype::Ipv6)],
        subnets: Vec::new(),
        allowed_address_pairs: vec![Address { mac: mac(90 + host), ip: format!("10.9.{host}.0/24").parse().unwrap() }],
        port_security: true,
        security_groups: BTreeSet::new(),
        qos_policy_id: None,
        bindings: Vec::new(),
    }
}

fn permit(traffic: &Traffic) -> Result<Permit, String> {
    let id = SecurityGroupRuleId::random();
    Permit::read(&Rule { id, revision: 1, security_group_id: GROUPS[0], traffic: Ok(traffic.clone()) })
}

fn conjunctions() -> BTreeMap<RemoteSet, Conjunction> {
    let mut conjunctions = BTreeMap::new();
    for set in SETS.into_iter().filter_map(RemoteSet::of) {
        // The ids begin alike, so all three sets ask for the same conjunction.
        conjunctions.insert(set, set.conjunction(|wanted| conjunctions.values().any(|&taken| taken == wanted)));
    }
    conjunctions
}

struct Bridge {
    sandbox: Sandbox,
    switch: OpenFlow,
    flows: DesiredFlows,
}

impl Bridge {
    async fn start() -> Self {
        Self::with_ports(UPLINK).await
    }

    async fn with_ports(ports: u32) -> Self {
        let sandbox = Sandbox::start(ports).unwrap();
        let switch = OpenFlow::connect(&sandbox.path("br0.mgmt"), Timeouts::default()).await.unwrap();
        Self { sandbox, switch, flows: DesiredFlows::default() }
    }

    async fn install(&mut self, filtered: bool, mut flows: Vec<Flow>, guard: impl Fn(&Guest) -> Vec<Flow>) {
        let vlan = LocalVlan::new(7).unwrap();
        let flat = Segment::Flat { physical_network: "physnet".to_owned() };
        flows.extend(integration::base(false));
        flows.extend(firewall::network(vlan, &["10.0.0.0/24", "fd00::/64"].map(|cidr| cidr.parse().unwrap()), None));
        flows.extend(integration::network(vlan, &flat, Some(OfPort(UPLINK)), Default::default()));
        for host in [1, 2] {
            let (ofport, home) = (OfPort(host), Some(mac(host)));
            let attachment = integration::Attachment {
                ofport,
                vlan,
                home,
                roaming: Vec::new(),
                open: false,
                filtered,
                metered: false,
            };
            flows.extend(integration::port(&attachment));
            flows.extend(guard(&Guest { port: &port(host), ofport, vlan, resident: true }));
        }
        self.flows.set(Owner::Bridge, flows.into());
        self.switch.commit(&self.flows.take_changes()).await.unwrap();
    }

    async fn filter(&mut self, guests: &[(Mode, Vec<Traffic>); 2]) {
        let (mut flows, conjunctions) = (firewall::shared(&[0x4008], Multicast::Filtered), conjunctions());
        for remote in SETS {
            let conjunction = conjunctions[&RemoteSet::of(remote).unwrap()];
            flows.extend([conjunction.verdicts(), conjunction.peers(addresses(remote))].concat());
        }
        self.install(true, flows, |guest| {
            let (mode, rules) = &guests[guest.ofport.0 as usize - 1];
            let permits: Vec<_> = rules.iter().map(|traffic| permit(traffic).unwrap()).collect();
            guest.filter(*mode, &permits, &conjunctions, &[0x4008])
        })
        .await;
    }

    /// Whether the packet leaves by any port, if the connection tracker finds it in `state`.
    async fn forwards(&self, packet: &str, state: &str) -> bool {
        outputs(&self.trace(packet, state).await) > 0
    }

    async fn trace(&self, packet: &str, state: &str) -> String {
        let control = self.sandbox.path("ovs-vswitchd.ctl");
        let arguments = ["br0", packet, "--ct-next", state];
        appctl(&control, "ofproto/trace", &arguments, Timeouts::default()).await.unwrap()
    }
}

fn outputs(trace: &str) -> usize {
    let (_, actions) = trace.rsplit_once("Datapath actions: ").unwrap();
    actions.trim().split(',').filter(|action| action.parse::<u32>().is_ok()).count()
}

/// The first packet of a connection. For ICMP, `port` is the type.
#[derive(Debug, Clone, Copy)]
struct Opening {
    from: u32,
    to: u32,
    ethertype: Ethertype,
    protocol: u8,
    port: u16,
    code: u16,
}

impl Opening {
    fn text(self, reply: bool) -> String {
        let Self { ethertype, protocol, port, code, .. } = self;
        let (from, to) = if reply { (self.to, self.from) } else { (self.from, self.to) };
        let (ip_kind, field) = if ethertype == Ethertype::Ipv4 { ("ip", "nw") } else { ("ipv6", "ipv6") };
        let name = match protocol {
            1 => "icmp",
            6 => "tcp",
            17 => "udp",
            58 => "icmpv6",
            _ => "sctp",
        };
        let transport = match (protocol, reply) {
            (47, _) => String::new(),
            (1 | 58, false) => format!(",{name}_type={port},{name}_code={code}"),
            (1 | 58, true) => format!(",{name}_type={}", if port == 8 { 0 } else { port + 1 }),
            (_, false) => format!(",{name}_src=22,{name}_dst={port}"),
            (_, true) => format!(",{name}_src={port},{name}_dst=22"),
        };
        let (source, destination) = (ip(from, ethertype), ip(to, ethertype));
        let ends = format!("dl_src={},dl_dst={},{field}_src={source},{field}_dst={destination}", mac(from), mac(to));
        format!("in_port={},{ip_kind},{ends},nw_proto={protocol}{transport}", from.min(UPLINK))
    }

    /// The reference: whether one of `rules` allows this packet in `direction`.
    fn allowed(self, rules: &[Traffic], direction: Direction) -> bool {
        let peer = ip(if direction == Direction::Egress { self.to } else { self.from }, self.ethertype);
        rules.iter().any(|rule| {
            let (low, high) = (rule.port_range_min, rule.port_range_max);
            (rule.direction, rule.ethertype) == (direction, self.ethertype)
                && rule.protocol.as_ref().is_none_or(|protocol| *protocol == self.protocol.to_string())
                && addresses(rule.remote).iter().any(|prefix| prefix.contains(&peer))
                && match self.protocol {
                    1 | 58 => low.is_none_or(|kind| kind == self.port) && high.is_none_or(|code| code == self.code),
                    _ => (low.unwrap_or(0)..=high.unwrap_or(u16::MAX)).contains(&self.port),
                }
        })
    }
}

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn opening(random: &mut fastrand::Rng) -> Opening {
    let (guest, ethertype) = (random.u32(1..=2), pick(random, &[Ethertype::Ipv4, Ethertype::Ipv6]));
    let peer = pick(random, &[3 - guest, 3 - guest, 4, 5, 6]);
    let (icmp, kinds) = if ethertype == Ethertype::Ipv4 { (1, [8, 13]) } else { (58, [128, 139]) };
    let protocol = pick(random, &[icmp, icmp, 6, 6, 17, 132, 47]);
    let port = if protocol == icmp { pick(random, &kinds) } else { pick(random, &PORTS) };
    let (from, to) = if random.bool() { (guest, peer) } else { (peer, guest) };
    Opening { from, to, ethertype, protocol, port, code: 0 }
}

fn rule(random: &mut fastrand::Rng) -> Traffic {
    let Opening { ethertype, protocol, port, .. } = opening(random);
    let other = pick(random, &PORTS);
    let (protocol, port_range_min, port_range_max) = match (protocol, random.u8(..5)) {
        (_, 0) => (None, None, None),
        (47, _) | (_, 1) => (Some(protocol), None, None),
        (1 | 58, _) => (Some(protocol), Some(port), random.bool().then_some(0)),
        _ => (Some(protocol), Some(port.min(other)), Some(port.max(other))),
    };
    let host = IpNet::from(ip(random.u32(1..=6), ethertype));
    let prefix = Remote::Prefix(IpNet::new(host.addr(), host.prefix_len() - random.u8(..3)).unwrap());
    let remotes =
        [Remote::Any, prefix, Remote::Group(GROUPS[0]), Remote::Group(GROUPS[1]), Remote::AddressGroup(LISTED)];
    let (direction, remote) = (pick(random, &[Direction::Egress, Direction::Ingress]), pick(random, &remotes));
    let protocol = protocol.map(|number| number.to_string());
    Traffic { direction, ethertype, protocol, port_range_min, port_range_max, remote }
}

fn guests(random: &mut fastrand::Rng) -> [(Mode, Vec<Traffic>); 2] {
    [(); 2].map(|()| {
        let mode = pick(random, &[Mode::Stateful, Mode::Stateful, Mode::Stateless]);
        (mode, (0..random.u8(..30)).map(|_| rule(random)).collect())
    })
}

#[tokio::test]
async fn the_switch_agrees_with_the_reference_on_generated_rules_and_packets() {
    let mut bridge = Bridge::start().await;
    let mut verdicts = [0; 2];
    for seed in 0..40 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let guests = guests(random);
        bridge.filter(&guests).await;
        for _ in 0..100 {
            let (mut packet, state) = (opening(random), pick(random, &["trk,new", "trk,est", "trk,est,rpl"]));
            let reply = state.ends_with("rpl");
            packet.code = if reply { 0 } else { random.u16(..2) };
            let ends = [(packet.from, Direction::Egress), (packet.to, Direction::Ingress)];
            let mut judges = ends.iter().filter_map(|&(host, way)| Some((guests.get(host as usize - 1)?, way)));
            // A stateless port takes a reply for a packet like any other, which the other states cover.
            if reply && judges.clone().any(|((mode, _), _)| *mode == Mode::Stateless) {
                continue;
            }
            let expected = judges.all(|((_, rules), direction)| packet.allowed(rules, direction));
            let text = packet.text(reply);
            assert_eq!(
                bridge.forwards(&text, state).await,
                expected,
                "seed {seed}: {text} as {state} under {guests:#?}"
            );
            verdicts[usize::from(expected)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 800), "too few drops or passes to tell: {verdicts:?}");
}

fn allow_all(direction: Direction) -> Vec<Traffic> {
    let (port_range_min, port_range_max, remote) = (None, None, Remote::Any);
    let all = |ethertype| Traffic { direction, ethertype, protocol: None, port_range_min, port_range_max, remote };
    vec![all(Ethertype::Ipv4), all(Ethertype::Ipv6)]
}

/// What guest 1 sends, with `ME`, `PAIR` and `YOU` for MAC addresses; whether the firewall passes it; and whether
/// port security without a firewall does.
const SENT: &[(&str, bool, bool)] = &[
    ("dl_src=ME,arp,arp_spa=10.0.0.1,arp_sha=ME", true, true),
    ("dl_src=PAIR,arp,arp_spa=10.9.1.77,arp_sha=PAIR", true, true),
    ("dl_src=ME,arp,arp_spa=10.0.0.2,arp_sha=ME", false, false),
    ("dl_src=ME,arp,arp_spa=10.0.0.1,arp_sha=YOU", false, false),
    ("dl_src=YOU,arp,arp_spa=10.0.0.1,arp_sha=ME", false, false),
    ("dl_src=ME,dl_vlan=7,arp,arp_spa=10.0.0.1,arp_sha=ME", false, false),
    ("dl_src=ME,rarp", true, true),
    ("dl_src=ME,dl_type=0x4008", true, true),
    ("dl_src=YOU,dl_type=0x4008", false, false),
    ("dl_src=ME,dl_type=0x4009", false, true),
    ("dl_src=PAIR,udp,nw_src=10.9.1.77", true, true),
    ("dl_src=ME,udp,nw_src=10.9.1.77", false, true),
    ("dl_src=ME,udp,nw_src=10.0.0.2", false, true),
    ("dl_src=YOU,udp,nw_src=10.0.0.1", false, false),
    ("dl_src=ME,udp,nw_src=0.0.0.0,udp_src=68,udp_dst=67", true, true),
    ("dl_src=ME,udp,nw_src=0.0.0.0,udp_src=68,udp_dst=53", false, true),
    ("dl_src=ME,udp,nw_src=10.0.0.2,udp_src=68,udp_dst=67", false, true),
    ("dl_src=ME,udp,nw_src=10.0.0.1,udp_src=67,udp_dst=68", false, true),
    ("dl_src=ME,udp6,ipv6_src=fe80::f816:3eff:fe00:1,udp_src=546,udp_dst=547", true, true),
    ("dl_src=ME,udp6,ipv6_src=fd00::1,udp_src=547,udp_dst=546", false, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=134", false, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=137", false, true),
    ("dl_src=ME,icmp6,ipv6_src=::,icmpv6_type=135,nd_target=fd00::1", true, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=135,nd_sll=ME", true, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=135,nd_sll=YOU", false, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::2,icmpv6_type=135,nd_sll=ME", false, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=136,nd_target=fd00::1,nd_tll=ME", true, true),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=136,nd_target=fd00::1,nd_tll=YOU", false, false),
    ("dl_src=ME,icmp6,ipv6_src=fd00::1,icmpv6_type=136,nd_target=fd00::2,nd_tll=ME", false, false),
];

fn sent(text: &str) -> String {
    let macs = [("ME", 1), ("PAIR", 91), ("YOU", 2)].into_iter();
    let text = macs.fold(text.to_owned(), |text, (name, host)| text.replace(name, &mac(host).to_string()));
    format!("in_port=1,dl_dst={},{text}", mac(4))
}

#[tokio::test]
async fn a_guest_can_speak_only_as_itself_whatever_its_rules_allow() {
    let mut bridge = Bridge::start().await;
    for mode in [Mode::Stateful, Mode::Stateless] {
        bridge.filter(&[(); 2].map(|()| (mode, allow_all(Direction::Egress)))).await;
        for &(text, passes, _) in SENT {
            assert_eq!(bridge.forwards(&sent(text), "trk,new").await, passes, "{mode:?}: {text}");
        }
    }
    bridge.install(false, Vec::new(), |guest| guest.anti_spoofing()).await;
    for &(text, _, passes) in SENT {
        assert_eq!(bridge.forwards(&sent(text), "trk,new").await, passes, "without a firewall: {text}");
    }
}

#[tokio::test]
async fn a_guest_without_rules_gets_only_what_keeps_it_on_the_network() {
    let mut bridge = Bridge::start().await;
    bridge.filter(&[(Mode::Stateful, Vec::new()), (Mode::Stateful, Vec::new())]).await;
    let (ofport, vlan) = (OfPort(2), LocalVlan::new(7).unwrap());
    let overlap = Guest { port: &port(2), ofport, vlan, resident: true }.overlap();
    bridge.switch.commit(&overlap.into_iter().map(Change::Add).collect::<Vec<_>>()).await.unwrap();
    for (destination, text, state, passes) in [
        (mac(1), "arp", "trk,new", true),
        (mac(1), "udp,udp_src=67,udp_dst=68", "trk,new", true),
        (mac(1), "icmp6,icmpv6_type=134", "trk,inv", true),
        (mac(1), "dl_type=0x4008", "trk,new", true),
        (mac(1), "icmp,icmp_type=3", "trk,rel", true),
        (mac(1), "dl_type=0x4009", "trk,new", false),
        (mac(1), "icmp,icmp_type=3", "trk,inv", false),
        (mac(1), "tcp", "trk,est,rpl", false),
        (Mac::BROADCAST, "udp,nw_dst=10.0.0.1", "trk,new", false),
        (mac(2), "tcp", "trk,new", true),
        (mac(2), "icmp", "trk,inv", true),
    ] {
        let packet = format!("in_port={UPLINK},dl_src={},dl_dst={destination},{text}", mac(4));
        assert_eq!(bridge.forwards(&packet, state).await, passes, "{packet} as {state}");
    }
}

#[test]
fn a_rule_that_cannot_be_compiled_says_why() {
    let refusal = |protocol: Option<&str>, port_range_min, port_range_max, remote| {
        let protocol = protocol.map(str::to_owned);
        let any = allow_all(Direction::Ingress).remove(0);
        permit(&Traffic { protocol, port_range_min, port_range_max, remote, ..any }).unwrap_err()
    };
    let six = Remote::Prefix("fd00::/64".parse().unwrap());
    assert_eq!(refusal(None, None, None, six), "the prefix fd00::/64 is not of the rule's ethertype");
    assert_eq!(refusal(Some("256"), None, None, Remote::Any), "\"256\" is not an IP protocol");
    assert_eq!(refusal(Some("tcp"), Some(9), Some(8), Remote::Any), "its port range 9 to 8 is empty");
    assert_eq!(refusal(Some("icmp"), Some(300), None, Remote::Any), "300 is no ICMP type or code");
    assert_eq!(
        refusal(Some("dccp"), Some(1), Some(2), Remote::Any),
        "Open vSwitch cannot match the ports of IP protocol 33"
    );
}
