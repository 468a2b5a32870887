mod dvr;
mod histories;
mod migrations;
mod objects;
mod overlay;
mod reports;
mod restores;
mod sizes;
mod vips;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use isospin_model::{
    Mac, NetworkId, NetworkType, PortId, SecurityGroupId, SecurityGroupRuleId, Segment, SegmentId, TunnelType,
};
use uuid::Uuid;

use super::{
    query::{Id, Query},
    *,
};
use crate::msgs::{
    l2::TunnelEndpoint,
    objects::{Address, Binding, Direction, Ethertype, Network, Port, Remote, Rule, SecurityGroup, Traffic},
};

const VIP_OWNER: &str = "neutron:LOADBALANCERV2";
const HERE: u8 = 1;
const NETWORK: NetworkId = NetworkId(Uuid::from_u128(1));

fn port_id(number: u8) -> PortId {
    PortId(Uuid::from_u128(number.into()))
}

fn group_id(number: u8) -> SecurityGroupId {
    SecurityGroupId(Uuid::from_u128(number.into()))
}

fn mac(port: u8) -> Mac {
    Mac([2, 0, 0, 0, 0, port])
}

fn address(port: u8) -> IpAddr {
    [10, 0, 0, port].into()
}

fn endpoint(host: u8) -> IpAddr {
    [198, 18, 1, host].into()
}

fn port(number: u8, revision: u64, host: u8, groups: &[u8]) -> Item {
    let segment = Some((SegmentId(Uuid::nil()), Segment::new(NetworkType::Vxlan, None, Some(1)).unwrap()));
    Item::Port(Arc::new(Port {
        id: port_id(number),
        revision,
        network_id: NETWORK,
        mac: mac(number),
        admin_state_up: true,
        device_owner: "compute:nova".into(),
        status: "DOWN".into(),
        fixed_ips: vec![address(number)],
        subnets: Vec::new(),
        allowed_address_pairs: Vec::new(),
        port_security: true,
        security_groups: groups.iter().copied().map(group_id).collect(),
        project_id: String::new(),
        qos_policy_id: None,
        bindings: vec![Binding {
            host: format!("host{host}"),
            active: true,
            failed: false,
            migrating_to: None,
            segment,
        }],
    }))
}

fn rule(number: u32, group: u8, remote: u8) -> Item {
    let traffic = Traffic {
        direction: Direction::Ingress,
        ethertype: Ethertype::Ipv4,
        protocol: None,
        port_range_min: None,
        port_range_max: None,
        remote: Remote::Group(group_id(remote)),
    };
    let id = SecurityGroupRuleId(Uuid::from_u128(number.into()));
    Item::Rule(Arc::new(Rule { id, revision: 0, security_group_id: group_id(group), traffic: Ok(traffic) }))
}

fn host() -> HostState {
    HostState::new(Profile {
        host: format!("host{HERE}"),
        local_ip: Some(endpoint(HERE)),
        tunnel_types: vec![TunnelType::Vxlan],
        l2_population: true,
        distributed: false,
        vip_owners: vec![VIP_OWNER.into()],
        firewall: true,
        qos: true,
    })
}

impl HostState {
    fn next_pull(&mut self) -> Option<PullRequest> {
        self.next_pull_among(|_| true)
    }

    fn answered(&mut self, pull_request: PullRequest, answer: Vec<Received>) {
        self.take_part(&pull_request, &answer);
        self.finish_pull(pull_request, &answer);
    }
}

/// The truth: one network, groups 0 to 2, hosts 1 to 3, and whatever is added.
struct Server(BTreeMap<Id, Item>);

impl Server {
    fn with(items: impl IntoIterator<Item = Item>) -> Self {
        let network = Network { id: NETWORK, revision: 0, qos_policy_id: None, segments: BTreeMap::new() };
        let group =
            |number| Item::SecurityGroup(Arc::new(SecurityGroup { id: group_id(number), revision: 0, stateful: true }));
        let all = (0..3).map(group).chain([Item::Network(network.into())]).chain(items);
        Self(all.map(|item| (item.id(), item)).collect())
    }

    fn answer(&self, pull_request: &PullRequest) -> Vec<Received> {
        let asked = |item: &&Item| match pull_request.ask {
            Ask::NetworkPorts => item.as_port().is_some(),
            ask => pull_request.ids.iter().any(|&id| item.answers(host().profile()).contains(&Query(ask, id))),
        };
        self.0.values().filter(asked).cloned().map(Received::Item).collect()
    }

    /// Answers until the host has no more questions.
    fn serve(&self, host: &mut HostState) {
        while let Some(pull_request) = host.next_pull() {
            let answer = self.answer(&pull_request);
            deliver(host, pull_request, answer);
        }
    }

    fn host_with(&self, plugged: impl IntoIterator<Item = u8>) -> HostState {
        let mut host = host();
        host.set_plugged(&plugged.into_iter().map(port_id).collect());
        host.pull_all(1);
        self.serve(&mut host);
        host.take_changes();
        host
    }
}

fn deliver(host: &mut HostState, pull_request: PullRequest, answer: Vec<Received>) {
    let tunnel =
        |host| TunnelEndpoint { ip_address: endpoint(host), host: Some(format!("host{host}")), udp_port: None };
    match pull_request.ask {
        Ask::Tunnels(_) => host.tunnels_synced(pull_request, (1..=3).map(tunnel).collect()),
        _ => host.answered(pull_request, answer),
    }
}

/// Answers the questions before the first of this kind, and gives that one.
fn hold_back(server: &Server, host: &mut HostState, ask: Ask) -> (PullRequest, Vec<Received>) {
    loop {
        let pull_request = host.next_pull().unwrap();
        let answer = server.answer(&pull_request);
        if pull_request.ask == ask {
            return (pull_request, answer);
        }
        deliver(host, pull_request, answer);
    }
}

fn revision(host: &HostState, port: u8) -> Option<u64> {
    host.port(port_id(port)).known().map(|known| known.port.revision)
}

fn members(host: &HostState, group: u8) -> Vec<PortId> {
    host.members(group_id(group)).known().unwrap().into_keys().collect()
}
