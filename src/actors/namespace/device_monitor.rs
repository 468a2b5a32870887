//! Wakes a namespace's actor when its name, its devices or its switch ports change.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context};
use anyhow::Result;
use isospin_supervision::{Barrier, Call, Child, Life, Mailbox, handlers};
use tokio::{sync::watch, time::sleep};

use crate::{
    actors::ovsdb::OvsdbSession,
    host::{netlink::Netlink, netns::NameChanges},
    msgs::actors::devices::{NameChanged, WatchNames},
};

/// It restarts alone: its end wakes every [`DeviceWatch`], which then subscribes again.
pub(super) struct DeviceMonitor {
    /// Those that have gone stay until the next sweep.
    watchers: BTreeMap<String, Vec<watch::Sender<()>>>,
    subscriptions_until_sweep: usize,
    ovsdb: OvsdbSession,
    bridge: String,
    life: Life,
}

handlers!(DeviceMonitor { WatchNames => subscribe, NameChanged => wake });

impl Actor for DeviceMonitor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (ovsdb, bridge) = (self.ovsdb.clone(), self.bridge.clone());
        self.life.spawn(context, follow_kernel(context.address()));
        self.life.spawn(context, follow_switch(context.address(), ovsdb, bridge, self.life.clone()));
    }
}

impl DeviceMonitor {
    pub(super) fn child(mailbox: &Mailbox<Self>, ovsdb: OvsdbSession, bridge: String) -> Child {
        Child::actor("devices", mailbox, async move |life| Self {
            watchers: BTreeMap::new(),
            subscriptions_until_sweep: 0,
            ovsdb: ovsdb.clone(),
            bridge: bridge.clone(),
            life,
        })
    }

    fn subscribe(&mut self, WatchNames { names, changes }: WatchNames) {
        if self.subscriptions_until_sweep == 0 {
            for watchers in self.watchers.values_mut() {
                watchers.retain(|watcher| !watcher.is_closed());
            }
            self.watchers.retain(|_, watchers| !watchers.is_empty());
            self.subscriptions_until_sweep = self.watchers.len();
        }
        self.subscriptions_until_sweep = self.subscriptions_until_sweep.saturating_sub(names.len());
        for name in names {
            self.watchers.entry(name).or_default().push(changes.clone());
        }
    }

    fn wake(&mut self, NameChanged(name): NameChanged) {
        let wake = |watchers: &Vec<watch::Sender<()>>| watchers.iter().for_each(|watcher| watcher.send_replace(()));
        if name.is_empty() {
            self.watchers.values().for_each(wake);
        } else if let Some(watchers) = self.watchers.get(&name) {
            wake(watchers);
        }
    }
}

async fn follow_kernel(monitor: Addr<DeviceMonitor>) -> Result<()> {
    let removals = NameChanges::removals().await?;
    let (_socket, mut links) = Netlink::watch_host()?;
    // Those that subscribed before the kernel was heard may have missed something.
    monitor.cast(NameChanged(String::new()));
    loop {
        let names = tokio::select! {
            names = removals.next() => names?,
            name = links.next_device() => vec![name?],
        };
        for name in names {
            monitor.cast(NameChanged(name));
        }
        monitor.call(Barrier).await;
    }
}

async fn follow_switch(monitor: Addr<DeviceMonitor>, session: OvsdbSession, bridge: String, life: Life) -> Result<()> {
    loop {
        let ovsdb = session.connected(&life).await;
        let (mut rows, mut known_bridge) = (ovsdb.subscribe(), None);
        while let Ok(changed) = rows.next().await {
            let found = Some(ovsdb.read(|replica| replica.bridges.named(&bridge).map(|bridge| bridge.id)));
            if std::mem::replace(&mut known_bridge, found) != found {
                monitor.cast(NameChanged(String::new()));
            }
            for name in &changed.interfaces {
                monitor.cast(NameChanged(name.clone()));
            }
        }
        // Lets the session's actor notice the same loss.
        sleep(Duration::from_millis(5)).await;
    }
}

/// One namespace's subscription.
pub(super) struct DeviceWatch {
    monitor: Addr<DeviceMonitor>,
    names: BTreeSet<String>,
    /// `None` until it has names.
    changes: Option<watch::Receiver<()>>,
}

impl DeviceWatch {
    pub(super) fn new(monitor: Addr<DeviceMonitor>) -> Self {
        Self { monitor, names: BTreeSet::new(), changes: None }
    }

    /// Watches these names and no others, and says whether that is a change. The caller looks at them afterwards.
    pub(super) fn set_names(&mut self, names: BTreeSet<String>) -> bool {
        let differs = self.names != names;
        if differs {
            self.names = names;
            self.subscribe();
        }
        differs
    }

    pub(super) async fn changed(&mut self) {
        let Some(changes) = &mut self.changes else { return std::future::pending().await };
        if changes.changed().await.is_err() {
            self.subscribe();
        }
    }

    fn subscribe(&mut self) {
        let (changes, watched) = watch::channel(());
        self.changes = Some(watched);
        self.monitor.cast(WatchNames { names: self.names.clone(), changes });
    }
}
