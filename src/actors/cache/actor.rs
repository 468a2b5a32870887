//! The actor that holds what the server wants on this host. [`crate::plan::cache`] decides what that is.

mod calls;
mod casts;
mod switch;

use std::{cell::Cell, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Running, WrapFuture};
use isospin_model::SecurityGroupId;
use isospin_supervision::{Child, Later, Life, Mailbox, Waiters, fault_point, handlers};
use tokio::sync::{broadcast, oneshot, watch};

use super::{
    disk::{Disk, Saver},
    file::LargeGroups,
    followers::Followers,
    profile::profile,
    storage::Storage,
};
use crate::{
    actors::rpc::Heartbeat,
    msgs::actors::cache::*,
    plan::cache::{HostState, Key, Saved},
    settings::Settings,
};

const LAST_SAVE_WITHIN: Duration = Duration::from_millis(300);

/// Each incarnation starts from the disk copy, as the agent does. `state` changes only through [`Self::change`].
pub(crate) struct ResourceCache {
    state: HostState,
    followers: Followers,
    /// `None` until the disk copy has been recalled or discarded.
    origin: Option<Origin>,
    is_first_start: bool,
    disk: Disk,
    /// The disk copy, until `origin` is known.
    found: Option<(Saved, LargeGroups)>,
    to_saver: Option<oneshot::Sender<Option<LargeGroups>>>,
    /// The disk copy's large groups, until their members have been recalled.
    unread_groups: Vec<SecurityGroupId>,
    awaiting_groups: Waiters<SecurityGroupId, bool>,
    has_saved_last: bool,
    to_save: watch::Sender<()>,
    to_pull: watch::Sender<()>,
    to_report: watch::Sender<()>,
    /// Made for the first who asks.
    pushed_ports: Option<broadcast::Sender<PushedPorts>>,
    heartbeat: Heartbeat,
    pull_trouble: Option<String>,
    life: Life,
}

handlers!(ResourceCache {
    ReadOrigin => read_origin,
    LoadDiskCache => recall,
    RecallMembers => recall_members,
    MembersRecalled => members_recalled,
    TakeCopy => take_copy,
    TakenOver => taken_over,
    RemembersMembers => remembers_members,
});

impl Actor for ResourceCache {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (to_saver, large_groups) = Later::new();
        self.to_saver = Some(to_saver);
        let saver = Saver {
            disk: self.disk.clone(),
            life: self.life.clone(),
            members: context.address().recipient(),
            recalled: context.address().recipient(),
            copies: context.address().recipient(),
            changes: self.to_save.subscribe(),
        };
        context.spawn(saver.run(large_groups).into_actor(self).map(|saved, cache, context| {
            if let Err(error) = saved {
                tracing::warn!("the cache was not saved: {error:#}");
            }
            cache.has_saved_last = true;
            context.stop();
        }));
    }

    fn stopping(&mut self, _: &mut Context<Self>) -> Running {
        if self.has_saved_last { Running::Stop } else { Running::Continue }
    }
}

impl ResourceCache {
    pub(crate) fn child(
        mailbox: &Mailbox<Self>,
        settings: &Settings,
        heartbeat: &Heartbeat,
        storage: Arc<dyn Storage>,
    ) -> Child {
        let (profile, heartbeat, is_first_start) = (profile(settings), heartbeat.clone(), Cell::new(true));
        let disk = Disk::new(settings, profile.clone(), storage);
        let factory = async move |life| Self {
            state: HostState::new(profile.clone()),
            followers: Followers::default(),
            origin: None,
            is_first_start: is_first_start.take(),
            disk: disk.clone(),
            found: disk.read().await,
            to_saver: None,
            unread_groups: Vec::new(),
            awaiting_groups: Waiters::default(),
            has_saved_last: false,
            to_save: watch::Sender::default(),
            to_pull: watch::Sender::default(),
            to_report: watch::Sender::default(),
            pushed_ports: None,
            heartbeat: heartbeat.clone(),
            pull_trouble: None,
            life,
        };
        Child::actor("cache", mailbox, factory).stops_within(LAST_SAVE_WITHIN)
    }

    /// Applies a change, and wakes whoever has work because of it.
    fn change<T>(&mut self, change: impl FnOnce(&mut HostState) -> T) -> T {
        let outcome = change(&mut self.state);
        let mut changed = self.state.take_changes();
        // Every port that comes up is pushed as ACTIVE, which is no reason to plan its flows again.
        changed.retain(|key| !matches!(*key, Key::Revision(port) if self.state.note_active(port)));
        fault_point();
        self.followers.tell(&changed);
        // Nothing is wired by a port's status, and a large cache is costly to write.
        if changed.iter().any(|key| !matches!(key, Key::Revision(_))) {
            self.to_save.send_replace(());
        }
        if self.state.has_pulls() {
            self.to_pull.send_replace(());
        }
        if self.state.has_reports() {
            self.to_report.send_replace(());
        }
        outcome
    }

    fn snapshot<T>(&mut self, value: T, keys: impl IntoIterator<Item = Key>) -> Snapshot<T> {
        Snapshot { value, changes: self.followers.follow(keys) }
    }

    fn server_trouble(&self) -> Option<String> {
        self.heartbeat.trouble().or_else(|| self.pull_trouble.clone())
    }
}

/// The disk copy.
impl ResourceCache {
    fn read_origin(&mut self, _: ReadOrigin) -> Option<Origin> {
        self.origin
    }

    fn recall(&mut self, LoadDiskCache { other_agent_ran }: LoadDiskCache) -> Origin {
        let (saved, mut large_groups) = self.found.take().unzip();
        match saved {
            Some(_) if other_agent_ran => {
                large_groups = None;
                self.disk.remove();
            }
            Some(saved) => self.change(|state| state.recall(saved)),
            None => {}
        }
        if let Some(to_saver) = self.to_saver.take() {
            self.unread_groups = large_groups.iter().flat_map(|groups| groups.ids.clone()).collect();
            _ = to_saver.send(large_groups);
        }
        *self.origin.get_or_insert(Origin {
            is_first_takeover: true,
            is_other_agent: other_agent_ran,
            is_earlier_process: self.is_first_start,
        })
    }

    fn recall_members(&mut self, RecallMembers(members): RecallMembers) {
        self.change(|state| members.into_iter().for_each(|member| state.recall_item(member)));
    }

    fn members_recalled(&mut self, MembersRecalled(groups): MembersRecalled) {
        self.change(|state| state.recall_groups(&groups));
        self.unread_groups.clear();
        self.awaiting_groups.answer(|&group| Some(self.state.remembers_members(group)));
    }

    fn remembers_members(&mut self, RemembersMembers(group): RemembersMembers) -> Later<bool> {
        let is_unread = self.unread_groups.contains(&group);
        self.awaiting_groups.add(group, (!is_unread).then(|| self.state.remembers_members(group)))
    }

    fn take_copy(&mut self, _: TakeCopy) -> (Saved, usize) {
        (self.state.save(), self.state.size())
    }

    fn taken_over(&mut self, _: TakenOver) {
        self.origin = Some(Origin { is_first_takeover: false, is_other_agent: false, is_earlier_process: false });
    }
}
