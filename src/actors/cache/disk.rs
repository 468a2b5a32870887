//! Keeps a copy of the cache on disk, for a host that boots while its server is away.

use std::{path::PathBuf, sync::Arc, time::Duration};

use actix::Recipient;
use anyhow::Result;
use isospin_supervision::{Call, Later, Life, change_of};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    file::{self, LargeGroups},
    storage::Storage,
    texts::PortTexts,
};
use crate::{
    host::files,
    msgs::actors::cache::{MembersRecalled, RecallMembers, TakeCopy},
    plan::cache::{Profile, Saved},
    settings::Settings,
};

/// The switch adds this to its controller's inactivity probe. Stock writes whole seconds there at each start, so the
/// value tells, even after a reboot, whether another agent has run.
pub(crate) const OWN_PROBE_MS: u64 = 1;

/// Changes come in bursts; this is the least wait for one to end.
const SETTLE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
/// How many members of large groups are recalled before other actors get a turn.
const SLICE: usize = 100;

fn path(settings: &Settings) -> PathBuf {
    settings.common.state_path.join("isospin/ovs-cache.json")
}

/// Removes the disk copy.
pub(crate) fn discard(settings: &Settings) -> Result<()> {
    files::remove(&path(settings))
}

#[derive(Clone)]
pub(super) struct Disk {
    storage: Arc<dyn Storage>,
    path: PathBuf,
    profile: Arc<Profile>,
    /// A write outlives an incarnation that is stopped, and must not meet the next one.
    writing: Arc<Mutex<PortTexts>>,
}

impl Disk {
    pub(super) fn new(settings: &Settings, profile: Profile, storage: Arc<dyn Storage>) -> Self {
        Self { storage, path: path(settings), profile: Arc::new(profile), writing: Arc::default() }
    }

    pub(super) async fn read(&self) -> Option<(Saved, LargeGroups)> {
        let mut turn = self.writing.lock().await;
        *turn = PortTexts::default();
        let found = file::read(&*self.storage, &self.path, &self.profile.host);
        found.inspect_err(|error| warn!("ignoring {}: {error:#}", self.path.display())).ok().flatten()
    }

    /// At once, because the switch is about to erase the evidence that another agent has run.
    pub(super) fn remove(&self) {
        match self.storage.remove(&self.path) {
            Ok(()) => info!("removed {}, since another agent has run", self.path.display()),
            Err(error) => warn!("{error:#}"),
        }
    }

    async fn write(&self, saved: Saved) -> Result<()> {
        let (Self { storage, path, profile, .. }, mut turn) = (self.clone(), self.writing.clone().lock_owned().await);
        let write = move || {
            // An outdated copy could allow what has been revoked since.
            file::write(&*storage, &path, &profile, saved, &mut turn).inspect_err(|_| drop(storage.remove(&path)))
        };
        self.storage.blocking(Box::new(write)).await
    }
}

/// The part of the cache's actor that reads the rest of the disk copy, and then keeps that up to date.
pub(super) struct Saver {
    pub disk: Disk,
    pub life: Life,
    pub members: Recipient<RecallMembers>,
    pub recalled: Recipient<MembersRecalled>,
    pub copies: Recipient<TakeCopy>,
    /// Ticks when the cache changes.
    pub changes: watch::Receiver<()>,
}

impl Saver {
    /// Saves nothing before `large_groups` have been recalled, which a save would overwrite. Returns when the actor is
    /// stopping and the copy is current.
    pub(super) async fn run(mut self, large_groups: Later<Option<LargeGroups>>) -> Result<()> {
        tokio::select! {
            biased;
            () = async { self.recall(large_groups.wait().await).await } => {}
            () = self.life.stopping() => return Ok(()),
        }
        let (mut pause, mut is_stale) = (SETTLE, false);
        loop {
            let due = async {
                if !is_stale {
                    change_of(Some(&mut self.changes)).await;
                    is_stale = true;
                }
                sleep(pause).await;
            };
            tokio::select! {
                biased;
                () = self.life.stopping() => break,
                () = due => {}
            }
            let started = Instant::now();
            match self.save().await {
                Ok(()) => {
                    self.life.ready();
                    // However large the cache, saving takes a small share of the time.
                    (pause, is_stale) = (SETTLE.max(started.elapsed() * 10).min(RETRY), false);
                }
                Err(error) => {
                    self.life.waiting(format_args!("a disk that takes the cache: {error:#}"));
                    pause = RETRY;
                }
            }
        }
        if is_stale || self.changes.has_changed()? { self.save().await } else { Ok(()) }
    }

    async fn save(&mut self) -> Result<()> {
        self.changes.mark_unchanged();
        let (saved, size) = self.copies.call(TakeCopy).await;
        self.life.note(format_args!("{size} objects"));
        self.disk.write(saved).await
    }

    async fn recall(&self, large_groups: Option<LargeGroups>) {
        let mut recalled = Vec::new();
        if let Some(groups) = large_groups {
            match self.recall_members(&groups).await {
                Ok(()) => recalled = groups.ids,
                Err(error) => warn!("ignoring the large groups in {}: {error:#}", self.disk.path.display()),
            }
        }
        self.recalled.cast(MembersRecalled(recalled));
    }

    /// Leaves the thread free for half of the time.
    async fn recall_members(&self, groups: &LargeGroups) -> Result<()> {
        let mut members = groups.members().peekable();
        while members.peek().is_some() {
            let started = Instant::now();
            self.members.call(RecallMembers(members.by_ref().take(SLICE).collect::<Result<_>>()?)).await;
            sleep(started.elapsed()).await;
        }
        Ok(())
    }
}
