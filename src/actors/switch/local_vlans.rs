//! Keeps the networks that have ports on this host, each with its local VLAN and its actor.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use actix::{Actor, Addr, AsyncContext, Context};
use anyhow::{Context as _, Result};
use isospin_model::PortId;
use isospin_supervision::{Call, Child, Group, Lease, Life, Mailbox, MemberFactory, Members, handlers};
use tokio::sync::watch;

use super::{
    bridges::Bridges,
    conntrack::Conntrack,
    rows,
    session::{Session, Sessions},
    takeover::{self, Takeover},
    tunnel_manager::TunnelManager,
};
use crate::{
    msgs::actors::{
        bridge::Withdraw,
        conntrack::OpenZone,
        networks::*,
        takeover::{Decided, Expect, RemoveUnclaimed},
        tunnels::NeedTunnels,
    },
    plan::flows::vlans::Vlans,
};

pub(crate) struct LocalVlansLinks {
    pub takeover: Addr<Takeover>,
    pub bridges: Bridges,
    pub tunnels: Option<Addr<TunnelManager>>,
    pub conntrack: Option<Addr<Conntrack>>,
    pub group: Group<NetworkKey>,
    pub network: MemberFactory<NetworkKey, LocalNetwork>,
}

/// A fresh one gives each network the tag that its ports' rows have.
pub(crate) struct LocalVlans {
    vlans: Vlans,
    ports: BTreeMap<PortId, Membership>,
    /// How often `ports` names each network. Exactly these are assigned in `networks`, each with a tag of its own.
    users: BTreeMap<NetworkKey, usize>,
    networks: Members<NetworkKey, LocalNetwork>,
    links: Rc<LocalVlansLinks>,
    session: Rc<Session>,
    life: Life,
}

struct Membership {
    /// The network that the port's flows are in, if it has any.
    current: NetworkKey,
    /// Another, which it is moving to.
    next: Option<NetworkKey>,
}

handlers!(LocalVlans {
    AcquireVlan => acquire,
    ReleaseFormerVlan => release_former,
    ReleaseVlans => release_all,
    NetworkOf => network_of,
    ListNetworks => list,
    AttachNetwork => attach,
    RemoveUnclaimed => remove_unclaimed,
});

impl Actor for LocalVlans {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.life.spawn(context, takeover::then_remove_unclaimed(self.links.takeover.clone(), context.address()));
    }
}

impl LocalVlans {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: LocalVlansLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("local-vlans", mailbox, move |session, life| Self {
            vlans: Vlans::default(),
            ports: BTreeMap::new(),
            users: BTreeMap::new(),
            networks: Members::new(&links.group, &links.network),
            links: links.clone(),
            session,
            life,
        })
    }

    fn acquire(&mut self, AcquireVlan(port, key): AcquireVlan) -> Result<LocalNetwork> {
        let network = match self.networks.get(&key) {
            Some(network) => network,
            None => self.add(&key)?,
        };
        let Some(membership) = self.ports.get_mut(&port) else {
            self.ports.insert(port, Membership { current: key.clone(), next: None });
            *self.users.entry(key).or_default() += 1;
            return Ok(network);
        };
        let next = (membership.current != key).then_some(key);
        if let Some(next) = &next {
            *self.users.entry(next.clone()).or_default() += 1;
        }
        if let Some(abandoned) = std::mem::replace(&mut membership.next, next) {
            self.release(abandoned);
        }
        Ok(network)
    }

    fn release_former(&mut self, ReleaseFormerVlan(port): ReleaseFormerVlan) {
        if let Some(membership) = self.ports.get_mut(&port)
            && let Some(next) = membership.next.take()
        {
            let former = std::mem::replace(&mut membership.current, next);
            self.release(former);
        }
    }

    fn release_all(&mut self, ReleaseVlans(port): ReleaseVlans) {
        if let Some(Membership { current, next }) = self.ports.remove(&port) {
            for key in [current].into_iter().chain(next) {
                self.release(key);
            }
        }
    }

    fn add(&mut self, key @ (id, segment): &NetworkKey) -> Result<LocalNetwork> {
        let records = rows::vlan_records(&self.session.ovsdb, self.links.bridges.integration.spec.name());
        let in_use = self.networks.assigned().map(|(_, network)| network.vlan);
        let vlan = self.vlans.choose((*id, segment), in_use, &records);
        let vlan = vlan.context("all 4,094 local VLANs of this host are taken")?;
        // An earlier incarnation's actor for another segment has the name that this one is to get.
        for other in self.networks.unassigned().into_iter().filter(|other| other.0 == *id && other != key) {
            self.networks.remove(&other);
        }
        let network = LocalNetwork {
            id: *id,
            segment: segment.clone(),
            vlan,
            has_new_vlan: records.iter().all(|record| record.vlan != vlan),
            is_second_segment: self.users.keys().any(|(other, _)| other == id),
            readiness: watch::Sender::new(Readiness::Waiting("the network's flows".to_owned())),
        };
        if let Some(conntrack) = &self.links.conntrack {
            conntrack.cast(OpenZone { vlan, network: *id, is_new: network.has_new_vlan });
        }
        self.links.takeover.cast(Expect(network.owner()));
        self.networks.assign(key.clone(), network.clone());
        Ok(network)
    }

    fn release(&mut self, key: NetworkKey) {
        let users = self.users.entry(key.clone()).or_default();
        *users -= 1;
        if *users > 0 {
            return;
        }
        self.users.remove(&key);
        let Some(network) = self.networks.remove(&key) else { return };
        for bridge in self.links.bridges.iter() {
            bridge.address.cast(Withdraw(network.owner()));
        }
        if let Some(tunnels) = &self.links.tunnels {
            tunnels.cast(NeedTunnels(network.owner(), BTreeSet::new()));
        }
        self.links.takeover.cast(Decided(network.owner()));
    }

    fn network_of(&mut self, NetworkOf(port): NetworkOf) -> Option<LocalNetwork> {
        self.networks.get(&self.ports.get(&port)?.current)
    }

    fn list(&mut self, _: ListNetworks) -> Vec<LocalNetwork> {
        self.networks.assigned().map(|(_, network)| network).collect()
    }

    fn attach(&mut self, AttachNetwork(key): AttachNetwork) -> Lease<LocalNetwork> {
        self.networks.lease(&key)
    }

    fn remove_unclaimed(&mut self, _: RemoveUnclaimed) {
        self.networks.remove_unassigned();
    }
}
