//! The tunnels to other hosts: an actor for each, and one that decides which there are.
//!
//! With l2population a tunnel exists while a local network has ports behind it. Without, there is one to every host.
//! One to an external load balancer always exists.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::IpAddr,
    rc::Rc,
};

use anyhow::Result;
use isospin_ovs::{Flow, Interface, OfPort, Ovsdb, Replica, Transaction};
use isospin_supervision::{Child, Group, Life};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{
    Switch,
    bridge::{ADD_AGAIN, Bridge, Link, plan},
    change_of,
    network::records,
    until_changed,
};
use crate::{
    actors::cache::{Forwarding, Key, Lookup},
    plan::{
        flows::{Owner, tunnel},
        wiring::{Endpoint, TunnelSetup, endpoint_of},
    },
};

pub(crate) struct Mesh {
    pub bridge: Rc<Bridge>,
    pub tunnels: Group<Endpoint>,
    pub(super) setup: TunnelSetup,
    /// The port of each tunnel that has been looked at, or why it has none.
    pub(super) ports: watch::Sender<BTreeMap<Endpoint, Result<OfPort, String>>>,
    needs: RefCell<BTreeMap<Owner, BTreeSet<Endpoint>>>,
    wanted: RefCell<BTreeMap<Endpoint, Wanted>>,
    shrunk: Notify,
}

#[derive(Default)]
struct Wanted {
    users: usize,
    row_changed: Rc<Notify>,
}

impl Mesh {
    pub(super) fn new(bridge: Rc<Bridge>, setup: TunnelSetup) -> Rc<Self> {
        let (tunnels, ports, needs, wanted, shrunk) = Default::default();
        Rc::new(Self { bridge, tunnels, setup, ports, needs, wanted, shrunk })
    }

    /// Replaces the tunnels that `user` needs. This host's own address, and those of another family, are left out.
    pub(super) fn need(self: &Rc<Self>, switch: &Rc<Switch>, user: Owner, mut endpoints: BTreeSet<Endpoint>) {
        endpoints.retain(|endpoint| self.can_reach(endpoint));
        let before = self.needs.borrow_mut().remove(&user).unwrap_or_default();
        let mut wanted = self.wanted.borrow_mut();
        for &endpoint in endpoints.difference(&before) {
            let tunnel = wanted.entry(endpoint).or_default();
            tunnel.users += 1;
            self.tunnels.ensure(endpoint, || self.tunnel(switch, endpoint, tunnel.row_changed.clone()));
        }
        for endpoint in before.difference(&endpoints) {
            let tunnel = wanted.entry(*endpoint).or_default();
            tunnel.users -= 1;
            if tunnel.users == 0 {
                wanted.remove(endpoint);
                self.tunnels.remove(endpoint);
                self.bridge.withdraw(owner(*endpoint));
                self.ports.send_modify(|ports| _ = ports.remove(endpoint));
                switch.takeover.left(owner(*endpoint));
                self.shrunk.notify_one();
            }
        }
        if !endpoints.is_empty() {
            self.needs.borrow_mut().insert(user, endpoints);
        }
    }

    /// Whether every tunnel that `user` needs has been looked at.
    pub(super) fn serves(&self, user: Owner) -> bool {
        let ports = self.ports.borrow();
        self.needs.borrow().get(&user).is_none_or(|needed| needed.iter().all(|endpoint| ports.contains_key(endpoint)))
    }

    /// Whether the server has listed the other hosts, and the tunnel to each has been looked at.
    pub(super) fn serves_every_host(&self, switch: &Switch) -> bool {
        let ports = self.ports.borrow();
        let served = |endpoint: &Endpoint| ports.contains_key(endpoint) || !self.can_reach(endpoint);
        switch.cache.tunnels().known().is_some_and(|hosts| hosts.iter().all(served))
    }

    fn can_reach(&self, &(_, remote): &Endpoint) -> bool {
        remote != self.setup.local_ip && remote.is_ipv4() == self.setup.local_ip.is_ipv4()
    }

    pub(super) fn owners(&self) -> Vec<Owner> {
        let balancers = (!self.setup.balancers.is_empty()).then_some(Owner::Balancers);
        self.wanted.borrow().keys().copied().map(owner).chain([Owner::Mesh]).chain(balancers).collect()
    }

    pub(super) fn forget(&self) {
        self.ports.send_replace(BTreeMap::new());
    }

    /// Tells the cache what an earlier agent had heard from l2population, which cannot be asked for again.
    pub(super) fn seed(&self, switch: &Switch, ovsdb: &Ovsdb, flows: &[Flow]) {
        // This agent's own flows would bring back what was removed while the switch was away.
        if !switch.settings.agent.l2_population || !switch.takeover.is_first() {
            return;
        }
        let remote = |interface: &Interface| Some((interface.number()?, endpoint_of(interface)?.1));
        let remotes: BTreeMap<OfPort, IpAddr> =
            ovsdb.read(|replica| self.interfaces(replica).filter_map(remote).collect());
        let mut recovered = tunnel::recover(flows);
        for record in records(switch, ovsdb) {
            let Some((network, found)) = record.network.zip(recovered.remove(&record.vlan.get())) else { continue };
            let forwarding = Forwarding {
                flood: found.flood.iter().filter_map(|port| remotes.get(port).copied()).collect(),
                unicast: found.unicast.iter().filter_map(|(&mac, port)| Some((mac, *remotes.get(port)?))).collect(),
                arp: found.arp.into_iter().map(|(address, mac)| (address.into(), mac)).collect(),
            };
            switch.cache.seed_forwarding(network, forwarding);
        }
    }

    /// The tunnel ports that nothing needs.
    pub(super) fn stale<'a>(&self, replica: &'a Replica) -> Vec<&'a Interface> {
        let wanted = self.wanted.borrow();
        let stale = |interface: &&Interface| endpoint_of(interface).is_some_and(|to| !wanted.contains_key(&to));
        self.interfaces(replica).filter(stale).collect()
    }

    fn interfaces<'a>(&self, replica: &'a Replica) -> impl Iterator<Item = &'a Interface> + use<'a> {
        let ports = replica.bridges.named(self.bridge.name()).into_iter().flat_map(|bridge| replica.ports_of(bridge));
        ports.flat_map(|port| replica.interfaces_of(port))
    }

    fn tunnel(self: &Rc<Self>, switch: &Rc<Switch>, endpoint: Endpoint, row_changed: Rc<Notify>) -> Child {
        let mesh = self.clone();
        switch.actor(format!("{}-{}", endpoint.0, endpoint.1), async move |switch, ovsdb, life| {
            switch.takeover.started(owner(endpoint));
            let mut link = mesh.bridge.link.subscribe();
            loop {
                life.wait_until("the tunnel bridge", &mut link, |link| (*link != Link::Unknown).then_some(())).await;
                // The actor may be polled once more after its tunnel has been given up.
                if mesh.tunnels.contains(&endpoint) {
                    ovsdb.commit(plan(ovsdb, |replica, change| mesh.setup.mend(replica, endpoint, change))).await?;
                    mesh.wire(switch, ovsdb, life, endpoint);
                }
                let is_missing = ovsdb.read(|replica| mesh.setup.find(replica, endpoint).is_none());
                tokio::select! {
                    biased;
                    () = row_changed.notified() => {}
                    () = sleep(ADD_AGAIN), if is_missing => {}
                    () = change_of(Some(&mut link)) => {}
                }
            }
        })
    }

    fn wire(&self, switch: &Switch, ovsdb: &Ovsdb, life: &Life, endpoint: Endpoint) {
        let row = ovsdb.read(|replica| self.setup.find(replica, endpoint).cloned());
        let Some(row) = row.filter(|row| row.ofport.is_some() && self.tunnels.contains(&endpoint)) else {
            return life.waiting("ovs-vswitchd to number the port");
        };
        let silence = self.setup.silence(&row);
        let port = row.number().ok_or_else(|| row.error.unwrap_or_else(|| "ovs-vswitchd cannot open it".to_owned()));
        match &port {
            Ok(number) => {
                silence.map_or_else(|| life.ready(), |what| life.waiting(what));
                life.note(format_args!("{}, port {number}", row.name));
                self.bridge.set(owner(endpoint), tunnel::endpoint(endpoint.0, *number));
            }
            Err(error) => {
                life.waiting(format_args!("{}: {error}", row.name));
                self.bridge.withdraw(owner(endpoint));
            }
        }
        self.ports.send_if_modified(|ports| ports.insert(endpoint, port.clone()) != Some(port));
        switch.takeover.decided(owner(endpoint));
    }

    /// Follows the server's list of hosts, and deletes the tunnel ports that nothing needs.
    async fn plan_tunnels(self: &Rc<Self>, switch: &Rc<Switch>, ovsdb: &Ovsdb) -> Result<Infallible> {
        let mut hosts = switch.cache.subscribe([Key::Tunnels]);
        let mut takeover = switch.takeover.completion();
        loop {
            let peers = match switch.settings.agent.l2_population {
                true => Lookup::Confirmed(BTreeSet::new()),
                false => switch.cache.tunnels(),
            };
            let confirmed = matches!(peers, Lookup::Confirmed(_));
            peers.known().into_iter().for_each(|peers| self.need(switch, Owner::Mesh, peers));
            if confirmed {
                switch.takeover.decided(Owner::Mesh)
            } else {
                switch.takeover.unanswered(Owner::Mesh)
            }
            let sweep = async {
                if *takeover.borrow_and_update() {
                    self.bridge.confirmed(Owner::Mesh).await?;
                    ovsdb.commit(plan(ovsdb, |replica, change| self.sweep(replica, change))).await?;
                } else {
                    change_of(Some(&mut takeover)).await;
                    self.shrunk.notify_one();
                }
                Ok(())
            };
            let changed = async {
                tokio::select! {
                    biased;
                    _ = hosts.next() => {}
                    () = self.shrunk.notified() => {}
                }
            };
            until_changed(sweep, changed).await?;
        }
    }

    fn sweep(&self, replica: &Replica, change: &mut Transaction) {
        let ports = self.stale(replica).into_iter().filter_map(|interface| replica.port_of(interface));
        ports.for_each(|port| _ = change.delete_port(port.id));
    }

    /// Wakes the tunnels whose rows change, so that the others need not each follow OVSDB.
    async fn follow_rows(&self, ovsdb: &Ovsdb) -> Result<Infallible> {
        let mut rows = ovsdb.subscribe();
        let mut known = BTreeMap::<String, Endpoint>::new();
        loop {
            for name in rows.next().await?.interfaces {
                let now = ovsdb.read(|replica| endpoint_of(replica.interfaces.named(&name)?));
                let before = if let Some(now) = now { known.insert(name, now) } else { known.remove(&name) };
                for endpoint in now.iter().chain(&before) {
                    match self.wanted.borrow().get(endpoint) {
                        Some(tunnel) => tunnel.row_changed.notify_one(),
                        None => self.shrunk.notify_one(),
                    }
                }
            }
        }
    }
}

pub(crate) fn child(switch: &Rc<Switch>, mesh: &Rc<Mesh>) -> Child {
    let mesh = mesh.clone();
    switch.actor("mesh", async move |switch, ovsdb, _| {
        tokio::select! {
            biased;
            ended = mesh.follow_rows(ovsdb) => ended,
            ended = mesh.plan_tunnels(switch, ovsdb) => ended,
        }
    })
}

fn owner((kind, remote): Endpoint) -> Owner {
    Owner::Tunnel(kind, remote)
}
