//! Decides which tunnels to other hosts there are, and keeps an actor for each.
//!
//! With l2population a tunnel exists while a local network has ports behind it. Without, there is one to every host.
//! One to an external load balancer always exists.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
};

use actix::{Actor, Addr, AsyncContext, Context};
use anyhow::Result;
use isospin_ovs::{Interface, Ovsdb, Replica, Transaction};
use isospin_supervision::{
    Call, Child, Group, Lease, Life, Mailbox, MemberFactory, Members, change_of, handlers, until_changed,
};
use tokio::sync::watch;

use super::{
    bridge::Bridge,
    bridges, rows,
    session::{self, Session, Sessions},
    takeover::{self, Takeover},
};
use crate::{
    actors::cache::ResourceCache,
    msgs::actors::{
        bridge::{Condition, Withdraw},
        cache::{ReadTunnels, Snapshot},
        takeover::{Decided, RemoveUnclaimed, Unanswered},
        tunnels::*,
    },
    plan::{
        cache::Lookup,
        flows::Owner,
        wiring::{self, Endpoint, TunnelSetup, endpoint_of},
    },
};

pub(crate) struct TunnelManagerLinks {
    pub setup: TunnelSetup,
    pub has_l2_population: bool,
    pub cache: Addr<ResourceCache>,
    pub takeover: Addr<Takeover>,
    pub bridge: Addr<Bridge>,
    pub group: Group<Endpoint>,
    pub tunnel: MemberFactory<Endpoint, ()>,
}

/// A tunnel has an actor for exactly as long as an owner needs it.
pub(crate) struct TunnelManager {
    /// No set is empty.
    needs: BTreeMap<Owner, BTreeSet<Endpoint>>,
    /// How many sets of `needs` have each endpoint. Exactly these are assigned in `tunnels`.
    users: BTreeMap<Endpoint, usize>,
    tunnels: Members<Endpoint, ()>,
    /// Only of tunnels that are needed.
    ports: watch::Sender<TunnelPorts>,
    /// Where each tunnel interface in OVSDB leads.
    interfaces: BTreeMap<String, Endpoint>,
    /// Ticks when OVSDB may have a tunnel that nothing needs.
    has_stale: watch::Sender<()>,
    links: Rc<TunnelManagerLinks>,
    session: Rc<Session>,
    life: Life,
}

handlers!(TunnelManager {
    NeedTunnels => need,
    FollowTunnels => follow,
    AttachTunnel => attach,
    TunnelOpened => opened,
    ListTunnels => list,
    InterfacesChanged => interfaces_changed,
    RemoveUnclaimed => remove_unclaimed,
});

impl Actor for TunnelManager {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (links, ovsdb, myself) = (self.links.clone(), self.session.ovsdb.clone(), context.address());
        let (has_stale, life) = (self.has_stale.subscribe(), self.life.clone());
        self.session.spawn(context, &self.life, async move {
            tokio::select! {
                biased;
                ended = follow_rows(&ovsdb, &myself) => ended,
                never = follow_hosts(&links, &myself) => match never {},
                ended = delete_stale(&links, &ovsdb, &myself, has_stale, &life) => ended,
            }
        });
    }
}

impl TunnelManager {
    pub(crate) fn child(sessions: &Sessions, mailbox: &Mailbox<Self>, links: TunnelManagerLinks) -> Child {
        let links = Rc::new(links);
        sessions.actor("mesh", mailbox, move |session, life| Self {
            needs: BTreeMap::new(),
            users: BTreeMap::new(),
            tunnels: Members::new(&links.group, &links.tunnel),
            ports: watch::Sender::default(),
            interfaces: BTreeMap::new(),
            has_stale: watch::Sender::default(),
            links: links.clone(),
            session,
            life,
        })
    }

    fn need(&mut self, NeedTunnels(owner, mut endpoints): NeedTunnels) {
        endpoints.retain(|endpoint| self.links.setup.can_reach(endpoint));
        let before = self.needs.remove(&owner).unwrap_or_default();
        for &endpoint in endpoints.difference(&before) {
            let users = self.users.entry(endpoint).or_default();
            *users += 1;
            if *users == 1 {
                self.tunnels.assign(endpoint, ());
            }
        }
        for &endpoint in before.difference(&endpoints) {
            let users = self.users.entry(endpoint).or_default();
            *users -= 1;
            if *users == 0 {
                self.give_up(endpoint);
            }
        }
        if !endpoints.is_empty() {
            self.needs.insert(owner, endpoints);
        }
    }

    fn give_up(&mut self, endpoint @ (kind, remote): Endpoint) {
        self.users.remove(&endpoint);
        self.tunnels.remove(&endpoint);
        self.links.bridge.cast(Withdraw(Owner::Tunnel(kind, remote)));
        self.ports.send_if_modified(|ports| ports.remove(&endpoint).is_some());
        self.has_stale.send_replace(());
    }

    fn follow(&mut self, _: FollowTunnels) -> watch::Receiver<TunnelPorts> {
        self.ports.subscribe()
    }

    fn attach(&mut self, AttachTunnel(endpoint): AttachTunnel) -> Lease<()> {
        self.tunnels.lease(&endpoint)
    }

    fn opened(&mut self, TunnelOpened { endpoint, port, lease }: TunnelOpened) {
        if lease.is_held() {
            self.ports.send_if_modified(|ports| ports.insert(endpoint, port.clone()) != Some(port));
        }
    }

    fn list(&mut self, _: ListTunnels) -> BTreeSet<Endpoint> {
        self.users.keys().copied().collect()
    }

    /// Wakes the tunnels whose rows change, so that the others need not each follow OVSDB.
    fn interfaces_changed(&mut self, InterfacesChanged(names): InterfacesChanged) {
        for name in names {
            let now = self.session.ovsdb.read(|replica| endpoint_of(replica.interfaces.named(&name)?));
            let before = match now {
                Some(now) => self.interfaces.insert(name, now),
                None => self.interfaces.remove(&name),
            };
            for endpoint in now.into_iter().chain(before) {
                if self.users.contains_key(&endpoint) {
                    self.tunnels.assign(endpoint, ());
                } else {
                    self.has_stale.send_replace(());
                }
            }
        }
    }

    fn remove_unclaimed(&mut self, _: RemoveUnclaimed) {
        self.tunnels.remove_unassigned();
    }
}

async fn follow_rows(ovsdb: &Ovsdb, myself: &Addr<TunnelManager>) -> Result<Infallible> {
    let mut changes = ovsdb.subscribe();
    loop {
        myself.call(InterfacesChanged(changes.next().await?.interfaces)).await;
    }
}

async fn follow_hosts(links: &TunnelManagerLinks, myself: &Addr<TunnelManager>) -> Infallible {
    if links.has_l2_population {
        links.takeover.cast(Decided(Owner::Tunnels));
        return std::future::pending().await;
    }
    loop {
        let Snapshot { value: hosts, changes } = links.cache.call(ReadTunnels).await;
        let is_confirmed = matches!(hosts, Lookup::Confirmed(_));
        if let Some(hosts) = hosts.known() {
            myself.cast(NeedTunnels(Owner::Tunnels, hosts));
        }
        if is_confirmed {
            links.takeover.cast(Decided(Owner::Tunnels));
        } else {
            links.takeover.cast(Unanswered(Owner::Tunnels));
        }
        changes.wait().await;
    }
}

/// Deletes a tunnel's port only when no flow names its number any more.
async fn delete_stale(
    links: &TunnelManagerLinks,
    ovsdb: &Ovsdb,
    myself: &Addr<TunnelManager>,
    mut has_stale: watch::Receiver<()>,
    life: &Life,
) -> Result<Infallible> {
    takeover::completed(&links.takeover, myself).await;
    myself.cast(RemoveUnclaimed);
    loop {
        let delete = async || {
            bridges::wait_for(&links.bridge, Condition::Committed).await?;
            let needed = myself.call(ListTunnels).await;
            let delete = |replica: &Replica, change: &mut Transaction| {
                for port in stale(replica, &links.setup, &needed).filter_map(|interface| replica.port_of(interface)) {
                    change.delete_port(port.id);
                }
            };
            ovsdb.commit(rows::plan(ovsdb, delete)).await?;
            life.ready();
            Ok(())
        };
        let deleted = session::until_accepted(life, "delete unused tunnels", delete);
        until_changed(deleted, change_of(Some(&mut has_stale))).await?;
    }
}

/// The tunnel ports that nothing needs.
pub(super) fn stale<'a>(
    replica: &'a Replica,
    setup: &TunnelSetup,
    needed: &'a BTreeSet<Endpoint>,
) -> impl Iterator<Item = &'a Interface> + use<'a> {
    let is_stale = |interface: &&Interface| endpoint_of(interface).is_some_and(|to| !needed.contains(&to));
    wiring::interfaces_on(replica, &setup.bridge).filter(is_stale)
}
