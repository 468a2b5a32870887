//! The `fdb` extension. A NIC's own switch sends a virtual function's frames out on the wire unless it knows that their
//! destination is behind the physical function, so it is told of the ports that Open vSwitch has there.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context};
use anyhow::Result;
use futures::future::LocalBoxFuture;
use isospin_model::{Mac, PortId};
use isospin_supervision::{Call, Child, Life, Mailbox, change_of, fault_point, handlers};
use tokio::{sync::watch, time::sleep};

use super::extension::{Extension, Plan, Wired};
use crate::{
    actors::switch::{
        session::{Session, Sessions},
        takeover::{self, Takeover},
    },
    host::{files, netlink::Netlink},
    msgs::{
        actors::extensions::{FdbEntries, ReadFdbEntries, SetFdbEntries},
        inspect::Difference,
        objects::Placement,
        owners,
    },
    settings::Settings,
};

/// The kernel tells of an entry's removal only among the changes of every neighbour.
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// An HA router's ports are left out, since they are wired on its standby hosts too.
const OWNERS: [&str; 4] = ["compute:", owners::ROUTER_INTERFACE, "network:dhcp", owners::SUBPORT_OWNER];

pub(crate) struct Fdb {
    pub settings: Arc<Settings>,
    pub table: Addr<FdbTable>,
}

impl Extension for Fdb {
    fn plan<'a>(&'a self, wired: &'a Wired<'a>, plan: &'a mut Plan) -> LocalBoxFuture<'a, ()> {
        let &Wired { known, network, .. } = wired;
        let is_listed = OWNERS.iter().any(|owner| known.port.device_owner.starts_with(owner))
            && !matches!(known.placement, Placement::Arriving(_));
        let devices = self.settings.fdb.shared_physical_device_mappings.iter();
        let devices =
            devices.filter(|it| is_listed && network.segment.physical_network() == Some(&it.physical_network));
        let entries = devices.map(|it| (it.device.clone(), known.port.mac)).collect();
        let (table, port) = (self.table.clone(), known.port.id);
        plan.send_with_flows(move || table.cast(SetFdbEntries(port, entries)));
        Box::pin(async {})
    }

    fn release(&self, port: PortId) {
        self.table.cast(SetFdbEntries(port, FdbEntries::new()));
    }
}

/// Keeps each port's entries on the NICs.
pub(crate) struct FdbTable {
    wanted: BTreeMap<PortId, FdbEntries>,
    revised: watch::Sender<()>,
    settings: Arc<Settings>,
    takeover: Addr<Takeover>,
    session: Rc<Session>,
    life: Life,
}

handlers!(FdbTable { SetFdbEntries => set, ReadFdbEntries => read });

impl Actor for FdbTable {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (settings, takeover, life) = (self.settings.clone(), self.takeover.clone(), self.life.clone());
        let keep = keep_entries(settings, takeover, life, context.address(), self.revised.subscribe());
        self.session.spawn(context, &self.life, keep);
    }
}

impl FdbTable {
    pub(crate) fn child(
        sessions: &Sessions,
        mailbox: &Mailbox<Self>,
        settings: Arc<Settings>,
        takeover: Addr<Takeover>,
    ) -> Child {
        sessions.actor("fdb", mailbox, move |session, life| Self {
            wanted: BTreeMap::new(),
            revised: watch::Sender::default(),
            settings: settings.clone(),
            takeover: takeover.clone(),
            session,
            life,
        })
    }

    fn set(&mut self, SetFdbEntries(port, entries): SetFdbEntries) {
        let before =
            if entries.is_empty() { self.wanted.remove(&port) } else { self.wanted.insert(port, entries.clone()) };
        if before.unwrap_or_default() != entries {
            self.revised.send_replace(());
        }
    }

    fn read(&mut self, _: ReadFdbEntries) -> FdbEntries {
        self.wanted.values().flatten().cloned().collect()
    }
}

/// A NIC does not say who added an entry. This file lists ours, so that a port that goes while the agent is down loses
/// its entry, and the operator's stay.
fn record_path(settings: &Settings) -> PathBuf {
    settings.common.state_path.join("isospin/fdb-entries.json")
}

async fn save(path: &Path, added: &FdbEntries) -> Result<()> {
    let (path, text) = (path.to_owned(), serde_json::to_string(added)?);
    files::blocking(move || files::update(&path, &text).map(drop)).await
}

async fn keep_entries(
    settings: Arc<Settings>,
    takeover: Addr<Takeover>,
    life: Life,
    myself: Addr<FdbTable>,
    mut revised: watch::Receiver<()>,
) -> Result<Infallible> {
    takeover::wait_visibly(&takeover, &myself, &life, "the entries that it found stay").await;
    let (netlink, mut links) = Netlink::watch_host()?;
    let path = record_path(&settings);
    let text = files::blocking({
        let path = path.clone();
        move || Ok(files::salvage(&path))
    });
    let mut added: FdbEntries = serde_json::from_str(&text.await?).unwrap_or_default();
    let devices = BTreeSet::from_iter(settings.fdb.shared_physical_device_mappings.iter().map(|it| &it.device));
    loop {
        revised.mark_unchanged();
        links.forget();
        let wanted = myself.call(ReadFdbEntries).await;
        added.extend(wanted.iter().cloned());
        let mut trouble = save(&path, &added).await.err();
        fault_point();
        let used = BTreeSet::from_iter(added.iter().map(|(device, _)| device).chain(devices.iter().copied()).cloned());
        for device in used {
            match reconcile(&netlink, &device, &wanted, &added).await {
                Ok(is_there) => {
                    added.retain(|entry| entry.0 != device || wanted.contains(entry));
                    if !is_there && devices.contains(&device) {
                        trouble = Some(anyhow::anyhow!("there is no device {device}"));
                    }
                }
                Err(error) => trouble = Some(error),
            }
        }
        match trouble.or(save(&path, &added).await.err()) {
            Some(error) => life.waiting_for_item(format_args!("the NICs to take its entries: {error:#}")),
            None => life.ready(),
        }
        life.note(format_args!("{} entries", wanted.len()));
        let device_changed = async {
            while links.next_device().await.map(|name| !name.is_empty() && !devices.contains(&name))? {}
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            () = change_of(Some(&mut revised)) => {}
            outcome = device_changed => outcome?,
            () = sleep(CHECK_EVERY) => {}
        }
    }
}

fn on(device: &str, entries: &FdbEntries) -> BTreeSet<Mac> {
    entries.iter().filter(|entry| entry.0 == device).map(|entry| entry.1).collect()
}

/// Says whether the device exists. Removals come first, since a NIC has room for few entries.
async fn reconcile(netlink: &Netlink, device: &str, wanted: &FdbEntries, added: &FdbEntries) -> Result<bool> {
    let Some(link) = netlink.link(device).await? else { return Ok(false) };
    let (wanted, found) = (on(device, wanted), netlink.fdb_entries(&link).await?);
    for &mac in on(device, added).difference(&wanted).filter(|mac| found.contains(mac)) {
        netlink.delete_fdb_entry(&link, mac).await?;
    }
    for &mac in wanted.difference(&found) {
        netlink.add_fdb_entry(&link, mac).await?;
    }
    Ok(true)
}

/// For `isospin verify`.
pub(crate) async fn differences(settings: &Settings, table: &Addr<FdbTable>) -> Result<Vec<Difference>> {
    let (netlink, wanted, mut found) = (Netlink::host()?, table.send(ReadFdbEntries).await?, Vec::new());
    for device in BTreeSet::from_iter(settings.fdb.shared_physical_device_mappings.iter().map(|it| &it.device)) {
        let difference = |text: String| Difference::new(format_args!("device {device}"), text);
        let Some(link) = netlink.link(device).await? else {
            found.push(difference("shared_physical_device_mappings names it, and it does not exist".to_owned()));
            continue;
        };
        let missing = &on(device, &wanted) - &netlink.fdb_entries(&link).await?;
        found.extend(missing.iter().map(|mac| difference(format!("its forwarding table lacks {mac}"))));
    }
    Ok(found)
}
