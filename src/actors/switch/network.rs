//! One network on this host: the flows that carry it to other hosts. It exists while it has ports.

use std::{collections::BTreeSet, convert::Infallible, net::IpAddr, rc::Rc, sync::Arc};

use actix::{Actor, Addr, Context};
use anyhow::Result;
use isospin_model::{Segment, TunnelType, Vni};
use isospin_ovs::{Flow, OfPort};
use isospin_supervision::{Call, Child, Life, Mailbox, change_of, publish, until_changed};
use tracing::info_span;

use super::{
    bridges::{self, BridgeAddress, Bridges},
    conntrack::Conntrack,
    local_vlans::LocalVlans,
    pace::{self, Pace},
    session::{Session, Sessions},
    takeover::Takeover,
    tunnel_manager::TunnelManager,
};
use crate::{
    actors::cache::ResourceCache,
    msgs::actors::{
        bridge::{Condition, FollowLink, Link, SetFlows, Withdraw},
        cache::{NetworkView, ReadNetwork, Snapshot},
        conntrack::RemoteAddresses,
        networks::{AttachNetwork, LocalNetwork, NetworkKey, Readiness},
        switch::Share,
        takeover::{Decided, Started, Unanswered},
        tunnels::{FollowTunnels, NeedTunnels, TunnelPorts},
    },
    plan::{
        cache::Lookup,
        firewall,
        flows::{
            balanced,
            integration::{self, Egress},
            physical,
            tunnel::{self, Remotes},
        },
        wiring::{Endpoint, TunnelSetup},
    },
    settings::Settings,
};

pub(crate) struct NetworkLinks {
    pub settings: Arc<Settings>,
    pub cache: Addr<ResourceCache>,
    pub takeover: Addr<Takeover>,
    pub pace: Addr<Pace>,
    pub bridges: Bridges,
    pub tunnels: Option<(Addr<TunnelManager>, TunnelSetup)>,
    pub conntrack: Option<Addr<Conntrack>>,
    pub vlans: Addr<LocalVlans>,
}

/// It acts only while it holds the lease on its local VLAN.
#[derive(Clone)]
pub(crate) struct Network {
    key: NetworkKey,
    links: Rc<NetworkLinks>,
    session: Rc<Session>,
    life: Life,
}

impl Actor for Network {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.session.spawn(context, &self.life, self.clone().run());
    }
}

impl Network {
    pub(crate) fn child(sessions: &Sessions, network: &LocalNetwork, links: Rc<NetworkLinks>) -> Child {
        let (id, key) = (network.id, (network.id, network.segment.clone()));
        let name = if network.is_second_segment { format!("{id}.{}", network.vlan) } else { id.to_string() };
        let factory = move |session, life| Self { key: key.clone(), links: links.clone(), session, life };
        sessions.actor(name, &Mailbox::new(), factory).labelled(info_span!(parent: None, "network", network = %id))
    }

    async fn run(self) -> Result<Infallible> {
        let lease = self.links.vlans.call(AttachNetwork(self.key.clone())).await;
        lease.follow(&self.life, "a port that needs it", async |network| self.keep(&network).await).await
    }

    async fn keep(&self, network: &LocalNetwork) -> Result<()> {
        let links = &self.links;
        links.takeover.cast(Started(network.owner()));
        self.life.note(format_args!("{}, local VLAN {}", network.segment, network.vlan));
        if network.has_new_vlan {
            // The old flows may give this VLAN to a port of another network, which an agent ended before it had tagged.
            // They hold nothing of this network's, so the take-over need not wait for it.
            links.takeover.cast(Decided(network.owner()));
            self.life.waiting("the integration bridge's old flows to be replaced");
            bridges::wait_for(&links.bridges.integration.address, Condition::NoOldFlows).await?;
        }
        let carrier = links.bridges.carrier(&network.segment);
        let (mut link, mut ports) = (None, None);
        if let Ok(Some(bridge)) = &carrier {
            link = Some(bridge.address.call(FollowLink).await);
        }
        if let (Segment::Tunnel { .. }, Some((manager, _))) = (&network.segment, &links.tunnels) {
            ports = Some(manager.call(FollowTunnels).await);
        }
        let pass = Pass { network, carrier, links, life: &self.life };
        loop {
            let plan = async {
                // The link first: the tunnel bridge gives the cache the entries that it found before it has one.
                let was_known = link.as_ref().is_none_or(|link| *link.borrow() != Link::Unknown);
                let read = ReadNetwork { network: network.id, is_tunnelled: ports.is_some() };
                let Snapshot { value: view, changes } = links.cache.call(read).await;
                let now = link.as_mut().filter(|_| was_known).map(|link| link.borrow_and_update().clone());
                let ports = ports.as_mut().map(|ports| ports.borrow_and_update());
                (pass.send_flows(view, now.unwrap_or_default(), ports.as_deref()), changes)
            };
            let share =
                if *network.readiness.borrow() == Readiness::Ready { Share::Network } else { Share::NewNetwork };
            let (has_uplink, changes) = pace::in_turn(&links.pace, share(network.vlan), plan).await;
            let changed = async {
                tokio::select! {
                    biased;
                    () = change_of(link.as_mut()) => {}
                    () = change_of(ports.as_mut()) => {}
                    () = changes.wait() => {}
                }
            };
            until_changed(async { if has_uplink { pass.confirm().await } else { Ok(()) } }, changed).await?;
        }
    }
}

struct Pass<'a> {
    network: &'a LocalNetwork,
    carrier: Result<Option<&'a BridgeAddress>, String>,
    links: &'a NetworkLinks,
    life: &'a Life,
}

impl Pass<'_> {
    /// Says whether the network lacks nothing but the switch's confirmation.
    fn send_flows(&self, view: NetworkView, link: Link, ports: Option<&TunnelPorts>) -> bool {
        let (network, owner, settings) = (self.network, self.network.owner(), &self.links.settings);
        let lacks_subnets = view.subnets == Lookup::Pending;
        let lacks_vips = self.is_balanced() && matches!(view.vips, Lookup::Pending | Lookup::Remembered(_));
        let mut flows = Vec::new();
        if let Some(subnets) = view.subnets.clone().known() {
            let base_mac = network.segment.physical_network().map(|_| settings.server.base_mac);
            flows = firewall::network(network.vlan, &subnets, base_mac);
        }
        let (mut uplink, mut lacking, mut has_tunnels) = (None, None, true);
        match (&self.carrier, link) {
            (Ok(None), _) => {}
            (Err(setting), _) => lacking = Some(setting.clone()),
            (Ok(Some(bridge)), Link::Unknown) => {
                self.wait(format!("bridge {}", bridge.spec.name()));
                return false;
            }
            (Ok(Some(bridge)), Link::Down(what)) => {
                bridge.address.cast(Withdraw(owner));
                lacking = Some(what);
            }
            (Ok(Some(bridge)), Link::Up { inner, outer }) => {
                uplink = Some(inner);
                has_tunnels = self.send_outer_flows(bridge, outer, view, ports);
            }
        }
        let agent = &settings.agent;
        let egress = Egress { direct: agent.explicitly_egress_direct, distributed: agent.enable_distributed_routing };
        flows.extend(integration::network(network.vlan, &network.segment, uplink, egress));
        self.links.bridges.integration.address.cast(SetFlows(owner, flows.into()));
        if !has_tunnels {
            // A network that works is not held up by one more tunnel.
            if *network.readiness.borrow() != Readiness::Ready {
                self.wait("the tunnels".to_owned());
            }
            return false;
        }
        if lacks_vips || lacks_subnets {
            self.links.takeover.cast(Unanswered(owner));
        } else {
            self.links.takeover.cast(Decided(owner));
        }
        match lacking {
            Some(what) => {
                self.wait(what);
                return false;
            }
            // Its ports go on, since a server that cannot describe subnets must not keep them down.
            None if lacks_subnets => self.life.waiting("the server to list its subnets"),
            None => self.life.ready(),
        }
        true
    }

    async fn confirm(&self) -> Result<()> {
        for bridge in [&self.links.bridges.integration].into_iter().chain(self.carrier.clone().ok().flatten()) {
            bridges::wait_for(&bridge.address, Condition::Confirmed(self.network.owner())).await?;
        }
        publish(&self.network.readiness, Readiness::Ready);
        Ok(())
    }

    fn wait(&self, what: String) {
        self.life.waiting(&what);
        publish(&self.network.readiness, Readiness::Waiting(what));
    }

    /// Says whether every tunnel that the network needs has been looked at.
    fn send_outer_flows(
        &self,
        bridge: &BridgeAddress,
        inward: OfPort,
        view: NetworkView,
        ports: Option<&TunnelPorts>,
    ) -> bool {
        let (vlan, owner) = (self.network.vlan, self.network.owner());
        let (&Segment::Tunnel { kind, vni }, Some((manager, setup)), Some(ports)) =
            (&self.network.segment, &self.links.tunnels, ports)
        else {
            let tag = if let Segment::Vlan { vlan, .. } = self.network.segment { Some(vlan) } else { None };
            bridge.address.cast(SetFlows(owner, physical::network(vlan, tag, inward).into()));
            return true;
        };
        let are_open =
            |needed: &BTreeSet<Endpoint>| needed.iter().all(|to| ports.contains_key(to) || !setup.can_reach(to));
        if !self.links.settings.agent.l2_population {
            let of_kind = ports.iter().filter(|((other, _), _)| *other == kind);
            let flood = of_kind.filter_map(|(_, port)| port.as_ref().ok().copied()).collect();
            let flows = tunnel::network(vlan, kind, vni, &Remotes { flood, ..Remotes::default() });
            bridge.address.cast(SetFlows(owner, flows.into()));
            return view.hosts.as_ref().is_some_and(are_open);
        }
        bridge.address.cast(SetFlows(owner, self.l2_population_flows(kind, vni, &view, ports).into()));
        let entries = view.forwarding;
        let needed = BTreeSet::from_iter(entries.flood.iter().chain(entries.unicast.values()).map(|&to| (kind, to)));
        let has_tunnels = are_open(&needed);
        // After the flows, so that a tunnel's port goes only when none of them names its number.
        manager.cast(NeedTunnels(owner, needed));
        if let Some(conntrack) = &self.links.conntrack {
            conntrack.cast(RemoteAddresses(vlan, entries.arp));
        }
        has_tunnels
    }

    fn l2_population_flows(&self, kind: TunnelType, vni: Vni, view: &NetworkView, ports: &TunnelPorts) -> Vec<Flow> {
        let (vlan, entries) = (self.network.vlan, &view.forwarding);
        let port = |host: &IpAddr| ports.get(&(kind, *host))?.as_ref().ok().copied();
        let answered = entries.arp.iter().filter_map(|(address, &mac)| match address {
            IpAddr::V4(address) if self.links.settings.agent.answers_arp() => Some((*address, mac)),
            _ => None,
        });
        let remotes = Remotes {
            flood: entries.flood.iter().filter_map(port).collect(),
            unicast: entries.unicast.iter().filter_map(|(&mac, host)| Some((mac, port(host)?))).collect(),
            arp: answered.collect(),
        };
        let vips = view.vips.clone().known().filter(|_| self.is_balanced()).unwrap_or_default();
        [tunnel::network(vlan, kind, vni, &remotes), balanced::network(vlan, vni, &vips)].concat()
    }

    /// Whether its VIPs, if any, are behind the external load balancers, which speak only VXLAN.
    fn is_balanced(&self) -> bool {
        matches!(self.network.segment, Segment::Tunnel { kind: TunnelType::Vxlan, .. })
    }
}
