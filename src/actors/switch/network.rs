//! One network on this host: its local VLAN, and the flows that carry it to other hosts. It exists while it has ports.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::IpAddr,
    rc::{Rc, Weak},
};

use anyhow::{Context, Result};
use futures::FutureExt;
use isospin_model::{NetworkId, Segment, TunnelType, Vni};
use isospin_ovs::{Flow, OfPort, Ovsdb};
use isospin_supervision::{Group, Life};
use tokio::sync::watch;
use tracing::info_span;

use super::{
    Switch,
    bridge::{Bridge, Link},
    change_of,
    mesh::Mesh,
    pace::{Queue, Turn},
    publish, until_changed,
};
use crate::{
    actors::cache::{Key, Lookup},
    plan::{
        firewall,
        flows::{
            LocalVlan, Owner, balanced,
            integration::{self, Egress},
            physical,
            tunnel::{self, Remotes},
            vlans::{Record, Vlans},
        },
    },
};

#[derive(Default)]
pub(crate) struct Networks {
    pub group: Group<LocalVlan>,
    present: RefCell<BTreeMap<(NetworkId, Segment), Weak<Membership>>>,
    vlans: RefCell<Vlans>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Readiness {
    /// With what it waits for.
    Waiting(String),
    Ready,
}

pub(crate) struct Network {
    pub id: NetworkId,
    pub segment: Segment,
    pub vlan: LocalVlan,
    pub(super) readiness: watch::Sender<Readiness>,
    /// Where it and its ports wait to plan their flows.
    pub(super) queue: Queue,
}

/// Shared by a network's ports. When the last lets go, the network leaves the host.
pub(super) struct Membership {
    pub network: Rc<Network>,
    switch: Rc<Switch>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Self { network, switch } = self;
        switch.networks.present.borrow_mut().remove(&(network.id, network.segment.clone()));
        switch.networks.group.remove(&network.vlan);
        switch.bridges().for_each(|bridge| bridge.withdraw(network.owner()));
        switch.mesh.iter().for_each(|mesh| mesh.need(switch, network.owner(), BTreeSet::new()));
        switch.takeover.left(network.owner());
    }
}

impl Networks {
    pub(super) fn join(
        &self,
        switch: &Rc<Switch>,
        ovsdb: &Ovsdb,
        id: NetworkId,
        segment: &Segment,
    ) -> Result<Rc<Membership>> {
        let key = (id, segment.clone());
        if let Some(membership) = self.present.borrow().get(&key).and_then(Weak::upgrade) {
            return Ok(membership);
        }
        let records = records(switch, ovsdb);
        let vlan = self.vlans.borrow_mut().choose((id, segment), self.group.keys(), &records);
        let vlan = vlan.context("all 4,094 local VLANs of this host are taken")?;
        let readiness = watch::Sender::new(unstarted());
        let network = Rc::new(Network { id, segment: segment.clone(), vlan, readiness, queue: Queue::default() });
        switch.conntrack.open(&network, records.iter().all(|record| record.vlan != vlan));
        let membership = Rc::new(Membership { network: network.clone(), switch: switch.clone() });
        // A network that reaches this host by two segments needs two names.
        let twin =
            self.present.borrow().range((id, Segment::Local)..).next().is_some_and(|((other, _), _)| *other == id);
        let name = if twin { format!("{id}.{vlan}") } else { id.to_string() };
        self.present.borrow_mut().insert(key, Rc::downgrade(&membership));
        let actor = switch.actor(name, async move |switch, _, life| network.run(switch, life).await);
        self.group.ensure(vlan, || actor.labelled(info_span!(parent: None, "network", network = %id)));
        Ok(membership)
    }

    pub(crate) fn all(&self) -> Vec<Rc<Network>> {
        self.present.borrow().values().filter_map(Weak::upgrade).map(|membership| membership.network.clone()).collect()
    }

    fn is_present(&self, network: &Network) -> bool {
        let membership = self.present.borrow().get(&(network.id, network.segment.clone())).and_then(Weak::upgrade);
        membership.is_some_and(|membership| std::ptr::eq(membership.network.as_ref(), network))
    }

    pub(super) fn forget(&self) {
        self.all().iter().for_each(|network| publish(&network.readiness, unstarted()));
    }
}

/// What the rows of the integration bridge's ports say about local VLANs.
pub(super) fn records(switch: &Switch, ovsdb: &Ovsdb) -> Vec<Record> {
    ovsdb.read(|replica| {
        let ports = replica.bridges.named(switch.integration.name()).into_iter().flat_map(|row| replica.ports_of(row));
        ports.filter_map(|port| Record::read(port.tag, &port.other_config)).collect()
    })
}

fn unstarted() -> Readiness {
    Readiness::Waiting("the network's flows".to_owned())
}

impl Network {
    pub(super) fn owner(&self) -> Owner {
        Owner::Network(self.vlan)
    }

    async fn run(&self, switch: &Rc<Switch>, life: &Life) -> Result<Infallible> {
        switch.takeover.started(self.owner());
        life.note(format_args!("{}, local VLAN {}", self.segment, self.vlan));
        let carrier = self.carrier(switch);
        let mut link = carrier.as_ref().ok().and_then(|bridge| Some(bridge.as_ref()?.link.subscribe()));
        let mesh = switch.mesh.as_ref().filter(|_| matches!(self.segment, Segment::Tunnel { .. }));
        let mut tunnels = mesh.map(|mesh| mesh.ports.subscribe());
        let overlay = mesh.iter().flat_map(|_| [Key::Forwarding(self.id), Key::Tunnels, Key::Vips(self.id)]);
        let mut entries = switch.cache.subscribe(overlay.chain([Key::Subnets(self.id)]));
        loop {
            let turn = switch.pace.turn(&self.queue).await;
            // This pass sees the entries that changed meanwhile, and they must not cost it its turn.
            entries.next().now_or_never();
            let changed = async {
                tokio::select! {
                    biased;
                    () = change_of(link.as_mut()) => {}
                    () = change_of(tunnels.as_mut()) => {}
                    _ = entries.next() => {}
                }
            };
            until_changed(self.wire(switch, life, &carrier, turn), changed).await?;
        }
    }

    /// The bridge that carries the network off the host, if it leaves the host; or the setting that is missing.
    pub(super) fn carrier<'a>(&self, switch: &'a Switch) -> Result<Option<&'a Rc<Bridge>>, String> {
        match &self.segment {
            Segment::Local => Ok(None),
            Segment::Flat { physical_network } | Segment::Vlan { physical_network, .. } => {
                let unmapped = || format!("a bridge for {physical_network} in [ovs] bridge_mappings");
                switch.physical.get(physical_network).map(Some).ok_or_else(unmapped)
            }
            Segment::Tunnel { kind, .. } => {
                let mesh = switch.mesh.as_ref().filter(|_| switch.settings.agent.tunnel_types.contains(kind));
                mesh.map(|mesh| Some(&mesh.bridge)).ok_or_else(|| format!("{kind} in [agent] tunnel_types"))
            }
        }
    }

    async fn wire(
        &self,
        switch: &Rc<Switch>,
        life: &Life,
        carrier: &Result<Option<&Rc<Bridge>>, String>,
        turn: Turn<'_>,
    ) -> Result<()> {
        // The actor may be polled once more after its last port has left.
        if !switch.networks.is_present(self) {
            return Ok(());
        }
        let wait = |what: String| {
            life.waiting(&what);
            publish(&self.readiness, Readiness::Waiting(what));
        };
        let (owner, bridge) = (self.owner(), carrier.clone().ok().flatten());
        let (uplink, lacking) = match bridge.map(|bridge| (bridge, bridge.link.borrow().clone())) {
            None => (None, carrier.clone().err()),
            Some((bridge, Link::Unknown)) => {
                wait(format!("bridge {}", bridge.name()));
                return Ok(());
            }
            Some((bridge, Link::Down(lacking))) => {
                bridge.withdraw(owner);
                (None, Some(lacking))
            }
            Some((bridge, Link::Up { inner, outer })) => {
                bridge.set(owner, self.outer_flows(switch, outer));
                (Some(inner), None)
            }
        };
        let agent = &switch.settings.agent;
        let egress = Egress { direct: agent.explicitly_egress_direct, distributed: agent.enable_distributed_routing };
        let mut flows = integration::network(self.vlan, &self.segment, uplink, egress);
        let subnets = switch.cache.subnets(self.id);
        let lacks_subnets = subnets == Lookup::Pending;
        if let Some(subnets) = subnets.known() {
            let base_mac = self.segment.physical_network().map(|_| switch.settings.server.base_mac);
            flows.extend(firewall::network(self.vlan, &subnets, base_mac));
        }
        switch.integration.set(owner, flows);
        drop(turn);
        if uplink.is_some() && !self.has_its_tunnels(switch) {
            // A network that works is not held up by one more tunnel.
            if *self.readiness.borrow() != Readiness::Ready {
                wait("the tunnels".to_owned());
            }
            return Ok(());
        }
        match switch.cache.vips(self.id) {
            Lookup::Pending | Lookup::Remembered(_) if self.is_balanced() => switch.takeover.unanswered(owner),
            _ if lacks_subnets => switch.takeover.unanswered(owner),
            _ => switch.takeover.decided(owner),
        }
        if let Some(lacking) = lacking {
            wait(lacking);
            return Ok(());
        }
        // Its ports go on, since a server that cannot describe subnets must not keep them down.
        if lacks_subnets {
            life.waiting("the server to list its subnets")
        } else {
            life.ready()
        }
        for bridge in [&switch.integration].into_iter().chain(bridge) {
            bridge.confirmed(owner).await?;
        }
        publish(&self.readiness, Readiness::Ready);
        Ok(())
    }

    fn outer_flows(&self, switch: &Rc<Switch>, inward: OfPort) -> Vec<Flow> {
        match (&self.segment, &switch.mesh) {
            (&Segment::Tunnel { kind, vni }, Some(mesh)) => self.tunnel_flows(switch, mesh, kind, vni),
            (Segment::Vlan { vlan, .. }, _) => physical::network(self.vlan, Some(*vlan), inward),
            _ => physical::network(self.vlan, None, inward),
        }
    }

    fn tunnel_flows(&self, switch: &Rc<Switch>, mesh: &Rc<Mesh>, kind: TunnelType, vni: Vni) -> Vec<Flow> {
        let agent = &switch.settings.agent;
        if !agent.l2_population {
            let ports = mesh.ports.borrow();
            let of_kind = ports.iter().filter(|((other, _), _)| *other == kind);
            let flood = of_kind.filter_map(|(_, port)| port.as_ref().ok().copied()).collect();
            return tunnel::network(self.vlan, kind, vni, &Remotes { flood, ..Remotes::default() });
        }
        let entries = switch.cache.forwarding(self.id);
        switch.conntrack.hear_entries(self.vlan, &entries.arp);
        let hosts = entries.flood.iter().chain(entries.unicast.values());
        mesh.need(switch, self.owner(), hosts.map(|&host| (kind, host)).collect());
        let ports = mesh.ports.borrow();
        let port = |host: &IpAddr| ports.get(&(kind, *host))?.as_ref().ok().copied();
        let answered = entries.arp.iter().filter_map(|(address, &mac)| match address {
            IpAddr::V4(address) if agent.answers_arp() => Some((*address, mac)),
            _ => None,
        });
        let remotes = Remotes {
            flood: entries.flood.iter().filter_map(port).collect(),
            unicast: entries.unicast.iter().filter_map(|(&mac, host)| Some((mac, port(host)?))).collect(),
            arp: answered.collect(),
        };
        let vips = switch.cache.vips(self.id).known().filter(|_| self.is_balanced()).unwrap_or_default();
        [tunnel::network(self.vlan, kind, vni, &remotes), balanced::network(self.vlan, vni, &vips)].concat()
    }

    /// Whether its VIPs, if any, are behind the external load balancers, which speak only VXLAN.
    pub(super) fn is_balanced(&self) -> bool {
        matches!(self.segment, Segment::Tunnel { kind: TunnelType::Vxlan, .. })
    }

    fn has_its_tunnels(&self, switch: &Switch) -> bool {
        match (&self.segment, &switch.mesh) {
            (Segment::Tunnel { .. }, Some(mesh)) if switch.settings.agent.l2_population => mesh.serves(self.owner()),
            (Segment::Tunnel { .. }, Some(mesh)) => mesh.serves_every_host(switch),
            _ => true,
        }
    }
}
