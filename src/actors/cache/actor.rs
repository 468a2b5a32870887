//! The actor that holds what the server wants on this host. [`crate::plan::cache`] decides what that is.

use std::{
    cell::Cell,
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Running, WrapFuture};
use isospin_model::{Mac, PortId, SecurityGroupId};
use isospin_supervision::{Child, Later, Life, Mailbox, Waiters, fault_point, handlers};
use tokio::sync::{broadcast, oneshot, watch};
use uuid::Uuid;

use super::{
    disk::{Disk, Saver},
    file::LargeGroups,
    followers::Followers,
    profile::profile,
    storage::Storage,
};
use crate::{
    actors::rpc::Heartbeat,
    msgs::{
        actors::cache::*,
        dvr::DvrMacAddressUpdate,
        inspect::Difference,
        l2::{AddFdbEntries, RemoveFdbEntries, TunnelDelete, TunnelUpdate, UpdateFdbEntries},
        objects::{Port, QosPolicy},
    },
    plan::{
        cache::{
            Ask, Batch, DeviceStatus, Group, HostPort, HostState, Item, Key, Lookup, PullRequest, ReportState, Saved,
        },
        firewall::remote::RemoteSet,
        wiring::Endpoint,
    },
    settings::Settings,
    telemetry::metrics,
};

const LAST_SAVE_WITHIN: Duration = Duration::from_millis(300);
/// More than one push holds.
const PUSHED_PORTS_KEPT: usize = 16_384;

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
    pushed_ports: Option<broadcast::Sender<Arc<Port>>>,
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
    Plug => plug,
    Unplug => unplug,
    SetPlugged => set_plugged,
    ReportPort => report_port,
    SeedForwarding => seed_forwarding,
    ReadPort => read_port,
    ReadSecurityGroups => read_security_groups,
    ReadQosPolicy => read_qos_policy,
    ReadDvrMac => read_dvr_mac,
    ReadDvrPeers => read_dvr_peers,
    ReadTunnels => read_tunnels,
    ReadNetwork => read_network,
    ReadRemoteSet => read_remote_set,
    ReadRemoteSetChanges => read_remote_set_changes,
    IsPartial => is_partial,
    FollowPushedPorts => follow_pushed_ports,
    Pushed => pushed,
    Deleted => deleted,
    TunnelUpdate => tunnel_update,
    TunnelDelete => tunnel_delete,
    AddFdbEntries => add_fdb_entries,
    RemoveFdbEntries => remove_fdb_entries,
    UpdateFdbEntries => update_fdb_entries,
    DvrMacAddressUpdate => dvr_mac_address_update,
    FollowPulls => follow_pulls,
    PullEverything => pull_everything,
    NextPulls => next_pulls,
    PulledPage => pulled_page,
    Pulled => pulled,
    PullFailed => pull_failed,
    RemembersMembers => remembers_members,
    CheckKnownMembers => check_known_members,
    KnownMembersChecked => known_members_checked,
    FollowReports => follow_reports,
    NextReports => next_reports,
    ReportOutcome => report_outcome,
    InspectCachedPort => inspect_port,
    BeginAudit => begin_audit,
    Compare => compare,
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
        let changed = self.state.take_changes();
        fault_point();
        if !changed.is_empty() {
            self.followers.tell(&changed);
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

/// What the switch says and reads.
impl ResourceCache {
    fn plug(&mut self, Plug(port): Plug) {
        self.change(|state| state.plug(port));
    }

    fn unplug(&mut self, Unplug(port): Unplug) {
        self.change(|state| {
            state.report(port, DeviceStatus::Down);
            state.unplug(port);
        });
    }

    fn set_plugged(&mut self, SetPlugged(ports): SetPlugged) {
        let gone: BTreeSet<PortId> = self.state.plugged() - &ports;
        self.change(|state| {
            gone.into_iter().for_each(|port| state.report(port, DeviceStatus::Down));
            state.set_plugged(&ports);
        });
    }

    fn report_port(&mut self, ReportPort { port, status, unless }: ReportPort) {
        let is_reported_up = matches!(
            self.state.report_state(port),
            ReportState::Waiting { status: DeviceStatus::Up, .. }
                | ReportState::Acknowledged { status: DeviceStatus::Up, .. }
        );
        let status = match status {
            _ if unless.have_come() => return,
            PortStatus::NoLongerUp if !is_reported_up => return,
            PortStatus::NoLongerUp | PortStatus::Down => DeviceStatus::Down,
            PortStatus::Up => DeviceStatus::Up,
        };
        self.change(|state| state.report(port, status));
    }

    fn seed_forwarding(&mut self, SeedForwarding(network, found): SeedForwarding) {
        self.change(|state| state.seed_forwarding(network, found));
    }

    fn read_port(&mut self, ReadPort(port): ReadPort) -> Snapshot<Lookup<HostPort>> {
        self.snapshot(self.state.port(port), [Key::Port(port)])
    }

    fn read_security_groups(&mut self, ReadSecurityGroups(ids): ReadSecurityGroups) -> Snapshot<Vec<Lookup<Group>>> {
        let groups = ids.iter().map(|&id| self.state.security_group(id)).collect();
        self.snapshot(groups, ids.into_iter().map(Key::SecurityGroup))
    }

    fn read_qos_policy(&mut self, ReadQosPolicy(id): ReadQosPolicy) -> Snapshot<Lookup<Arc<QosPolicy>>> {
        self.snapshot(self.state.qos_policy(id), [Key::QosPolicy(id)])
    }

    fn read_dvr_mac(&mut self, _: ReadDvrMac) -> Snapshot<Lookup<Mac>> {
        self.snapshot(self.state.dvr_mac(), [Key::DvrMac])
    }

    fn read_dvr_peers(&mut self, _: ReadDvrPeers) -> Snapshot<BTreeSet<Mac>> {
        self.snapshot(self.state.dvr_peers(), [Key::DvrPeers])
    }

    fn read_tunnels(&mut self, _: ReadTunnels) -> Snapshot<Lookup<BTreeSet<Endpoint>>> {
        self.snapshot(self.state.tunnels(), [Key::Tunnels])
    }

    fn read_network(&mut self, ReadNetwork { network, is_tunnelled }: ReadNetwork) -> Snapshot<NetworkView> {
        let mut keys = vec![Key::Subnets(network)];
        let mut hosts = None;
        if is_tunnelled {
            keys.extend([Key::Forwarding(network), Key::Vips(network)]);
            if !self.state.profile().l2_population {
                keys.push(Key::Tunnels);
                hosts = self.state.tunnels().known();
            }
        }
        let state = &self.state;
        let (subnets, forwarding, vips) = (state.subnets(network), state.forwarding(network), state.vips(network));
        self.snapshot(NetworkView { subnets, forwarding, vips, hosts }, keys)
    }

    fn read_remote_set(&mut self, ReadRemoteSet(set): ReadRemoteSet) -> Snapshot<SetContents> {
        match set {
            RemoteSet::Members(group) => {
                let (members, is_partial) = (self.state.members(group), self.state.is_partial(group));
                self.snapshot(SetContents::Members { members, is_partial }, [Key::Members(group)])
            }
            RemoteSet::Addresses(group) => {
                self.snapshot(SetContents::Addresses(self.state.address_group(group)), [Key::AddressGroup(group)])
            }
        }
    }

    fn read_remote_set_changes(&mut self, request: ReadRemoteSetChanges) -> Snapshot<SetContents> {
        let RemoteSet::Members(group) = request.set else { return self.read_remote_set(ReadRemoteSet(request.set)) };
        match self.followers.take_members(group, request.most_members).filter(|_| !request.wants_everything) {
            Some((changed, has_more)) => {
                let members = changed.into_iter().map(|port| (port, self.state.member(group, port))).collect();
                self.snapshot(SetContents::ChangedMembers { members, has_more }, [Key::Members(group)])
            }
            None => {
                let whole = self.read_remote_set(ReadRemoteSet(request.set));
                self.followers.track_members(group);
                whole
            }
        }
    }

    fn is_partial(&mut self, IsPartial(group): IsPartial) -> Snapshot<bool> {
        self.snapshot(self.state.is_partial(group), [Key::Members(group)])
    }

    fn follow_pushed_ports(&mut self, _: FollowPushedPorts) -> broadcast::Receiver<Arc<Port>> {
        self.pushed_ports.get_or_insert_with(|| broadcast::Sender::new(PUSHED_PORTS_KEPT)).subscribe()
    }
}

/// The server's casts.
impl ResourceCache {
    fn pushed(&mut self, Pushed(items): Pushed) {
        for item in &items {
            if let (Item::Port(port), Some(followers)) = (item, &self.pushed_ports) {
                _ = followers.send(port.clone());
            }
        }
        self.change(|state| items.into_iter().for_each(|item| state.pushed(item)));
    }

    fn deleted(&mut self, Deleted(kind, ids): Deleted) {
        self.change(|state| ids.into_iter().for_each(|id| state.deleted(kind, id)));
    }

    fn tunnel_update(&mut self, cast: TunnelUpdate) {
        self.change(|state| state.tunnel_updated(cast.tunnel_type, cast.tunnel_ip));
    }

    fn tunnel_delete(&mut self, cast: TunnelDelete) {
        self.change(|state| state.tunnel_deleted(cast.tunnel_type, cast.tunnel_ip));
    }

    fn add_fdb_entries(&mut self, cast: AddFdbEntries) {
        self.change(|state| state.add_fdb_entries(cast.fdb_entries));
    }

    fn remove_fdb_entries(&mut self, cast: RemoveFdbEntries) {
        self.change(|state| state.remove_fdb_entries(cast.fdb_entries));
    }

    fn update_fdb_entries(&mut self, cast: UpdateFdbEntries) {
        self.change(|state| state.update_fdb_entries(cast.fdb_entries));
    }

    fn dvr_mac_address_update(&mut self, cast: DvrMacAddressUpdate) {
        self.change(|state| state.dvr_macs_updated(&cast.dvr_macs));
    }
}

/// Pulls, reports and audits.
impl ResourceCache {
    fn follow_pulls(&mut self, _: FollowPulls) -> watch::Receiver<()> {
        self.change(HostState::abandon_pulls);
        self.to_pull.subscribe()
    }

    fn pull_everything(&mut self, PullEverything { round, restores }: PullEverything) {
        self.change(|state| {
            state.count_restores(restores);
            state.pull_all(round);
        });
    }

    /// Not a change, or the pulls that there is no room for would wake the caller again.
    fn next_pulls(&mut self, NextPulls { mut calls, mut listings, trouble }: NextPulls) -> Vec<PullRequest> {
        self.pull_trouble = trouble;
        let mut pull_requests = Vec::new();
        while let Some(pull_request) =
            self.state.next_pull_among(|ask: Ask| if ask.is_listing() { listings > 0 } else { calls > 0 })
        {
            *if pull_request.ask.is_listing() { &mut listings } else { &mut calls } -= 1;
            pull_requests.push(pull_request);
        }
        metrics::queue_depth("pulls", self.state.pull_backlog());
        pull_requests
    }

    fn pulled_page(&mut self, PulledPage(pull_request, page): PulledPage) {
        self.change(|state| state.take_part(&pull_request, &page));
    }

    fn pulled(&mut self, Pulled(pull_request, answer): Pulled) {
        self.change(|state| match answer {
            Answer::Tunnels(_, tunnels) => state.tunnels_synced(pull_request, tunnels),
            Answer::DvrMacs(own, all) => state.dvr_macs_pulled(pull_request, own.mac_address, &all),
            Answer::Objects(objects) => {
                state.take_part(&pull_request, objects.chunks_exact(PAGE).remainder());
                state.finish_pull(pull_request, &objects);
            }
        });
    }

    fn pull_failed(&mut self, PullFailed(pull_request): PullFailed) {
        self.change(|state| state.pull_failed(pull_request));
    }

    fn check_known_members(&mut self, CheckKnownMembers(group): CheckKnownMembers) -> (PullRequest, Vec<Uuid>) {
        self.change(|state| state.check_known_members(group))
    }

    fn known_members_checked(&mut self, KnownMembersChecked(pull_request, answer): KnownMembersChecked) {
        self.change(|state| state.known_members_checked(&pull_request, &answer));
    }

    fn follow_reports(&mut self, _: FollowReports) -> watch::Receiver<()> {
        self.change(HostState::abandon_reports);
        self.to_report.subscribe()
    }

    fn next_reports(&mut self, NextReports(most): NextReports) -> Vec<Batch> {
        let batches = self.change(|state| std::iter::from_fn(|| state.next_report()).take(most).collect());
        metrics::queue_depth("port reports", self.state.report_backlog());
        batches
    }

    fn report_outcome(&mut self, outcome: ReportOutcome) {
        self.change(|state| match outcome {
            ReportOutcome::Acknowledged(batch) => state.reports_acknowledged(&batch, SystemTime::now()),
            ReportOutcome::Refused(batch, trouble) => state.reports_refused(&batch, &trouble),
            ReportOutcome::Due(batch) => state.retry_reports(&batch),
        });
    }

    fn inspect_port(&mut self, InspectCachedPort(port): InspectCachedPort) -> CachedPort {
        CachedPort {
            port: self.state.port(port),
            partial_groups: self.state.partial_groups_of(port),
            report: self.state.report_state(port),
            server_trouble: self.server_trouble(),
        }
    }

    fn begin_audit(&mut self, _: BeginAudit) -> Audit {
        let pull_requests = self.server_trouble().map_or_else(|| Ok(self.state.audit_requests()), Err);
        Audit { partial_groups: self.state.partial_groups(), pull_requests }
    }

    fn compare(&mut self, Compare(pull_request, answer): Compare) -> Vec<Difference> {
        match answer {
            Answer::Objects(objects) => self.state.compare(&pull_request, &objects),
            Answer::Tunnels(kind, all) => Vec::from_iter(self.state.compare_tunnels(kind, &all)),
            Answer::DvrMacs(own, all) => Vec::from_iter(self.state.compare_dvr_macs(own.mac_address, &all)),
        }
    }
}
