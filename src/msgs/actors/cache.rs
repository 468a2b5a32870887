//! To the OVS agent's `ResourceCache`.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
};

use actix::Message;
use futures::future::select_all;
use ipnet::IpNet;
use isospin_model::{Mac, NetworkId, PortId, QosPolicyId, SecurityGroupId, TunnelType};
use isospin_supervision::{Later, change_of};
use tokio::sync::{broadcast, watch};
use uuid::Uuid;

use crate::{
    msgs::{
        dvr::{DvrMac, DvrMacAddressUpdate},
        inspect::Difference,
        l2::{AddFdbEntries, RemoveFdbEntries, TunnelDelete, TunnelEndpoint, TunnelUpdate, UpdateFdbEntries},
        objects::{Address, AddressGroup, Port, QosPolicy},
        resources::ResourceType,
    },
    plan::{
        cache::{Batch, Forwarding, Group, HostPort, Item, Lookup, PullRequest, Received, ReportState, Saved},
        firewall::remote::RemoteSet,
        flows::balanced::Vips,
        wiring::Endpoint,
    },
};

/// How many objects are asked for by id in one call, and handled before other actors get a turn.
pub(crate) const PAGE: usize = 250;

/// What the cache held when it was read.
pub(crate) struct Snapshot<T> {
    pub value: T,
    pub changes: Changes,
}

/// Tells when a [`Snapshot`] is out of date.
#[derive(Clone, Default)]
pub(crate) struct Changes(pub Vec<watch::Receiver<()>>);

impl Changes {
    pub(crate) fn have_come(&self) -> bool {
        self.0.iter().any(|key| key.has_changed().unwrap_or(false))
    }

    pub(crate) async fn wait(mut self) {
        if self.0.is_empty() {
            return pending().await;
        }
        select_all(self.0.iter_mut().map(|key| Box::pin(change_of(Some(key))))).await;
    }
}

/// Where the flows that the switch has may come from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origin {
    /// No take-over has finished with this cache, so the flows may say more than it knows.
    pub is_first_takeover: bool,
    /// They are a stock agent's, which keeps no record of who had which address.
    pub is_other_agent: bool,
    /// They were there before this process.
    pub is_earlier_process: bool,
}

/// `None` until the disk copy has been recalled.
#[derive(Message)]
#[rtype(result = "Option<Origin>")]
pub(crate) struct ReadOrigin;

/// Loads the disk copy, or discards it if another agent has run since it was written.
#[derive(Message)]
#[rtype(result = "Origin")]
pub(crate) struct LoadDiskCache {
    pub other_agent_ran: bool,
}

/// Every flow that the switch gets from now on is planned from this cache.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct TakenOver;

/// Whatever the port depends on is pulled unasked.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Plug(pub PortId);

/// Also reports the port down.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Unplug(pub PortId);

/// Unplugs every other port.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetPlugged(pub BTreeSet<PortId>);

/// To be sent after every pass over a port. Only a change reaches the server.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ReportPort {
    pub port: PortId,
    pub status: PortStatus,
    /// Of what the pass read. After a change the report is dropped, and the next pass makes another.
    pub unless: Changes,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum PortStatus {
    Up,
    Down,
    /// Down, if this host has reported it up.
    NoLongerUp,
}

/// Offers what the tunnel bridge held at start.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SeedForwarding(pub NetworkId, pub Forwarding);

#[derive(Message)]
#[rtype(result = "Snapshot<Lookup<HostPort>>")]
pub(crate) struct ReadPort(pub PortId);

/// Answered in the same order.
#[derive(Message)]
#[rtype(result = "Snapshot<Vec<Lookup<Group>>>")]
pub(crate) struct ReadSecurityGroups(pub Vec<SecurityGroupId>);

#[derive(Message)]
#[rtype(result = "Snapshot<Lookup<Arc<QosPolicy>>>")]
pub(crate) struct ReadQosPolicy(pub QosPolicyId);

/// This host's.
#[derive(Message)]
#[rtype(result = "Snapshot<Lookup<Mac>>")]
pub(crate) struct ReadDvrMac;

/// The other hosts' DVR MACs.
#[derive(Message)]
#[rtype(result = "Snapshot<BTreeSet<Mac>>")]
pub(crate) struct ReadDvrPeers;

/// The other hosts' tunnel endpoints.
#[derive(Message)]
#[rtype(result = "Snapshot<Lookup<BTreeSet<Endpoint>>>")]
pub(crate) struct ReadTunnels;

#[derive(Message)]
#[rtype(result = "Snapshot<NetworkView>")]
pub(crate) struct ReadNetwork {
    pub network: NetworkId,
    pub is_tunnelled: bool,
}

pub(crate) struct NetworkView {
    pub subnets: Lookup<Vec<IpNet>>,
    pub forwarding: Forwarding,
    pub vips: Lookup<Vips>,
    /// Every other host's endpoints, for a tunnelled network without l2population.
    pub hosts: Option<BTreeSet<Endpoint>>,
}

#[derive(Message)]
#[rtype(result = "Snapshot<SetContents>")]
pub(crate) struct ReadRemoteSet(pub RemoteSet);

/// For the set's one actor: what has changed since it last asked, or else everything.
#[derive(Message)]
#[rtype(result = "Snapshot<SetContents>")]
pub(crate) struct ReadRemoteSetChanges {
    pub set: RemoteSet,
    pub wants_everything: bool,
    pub most_members: usize,
}

pub(crate) enum SetContents {
    Members {
        members: Lookup<BTreeMap<PortId, Vec<Address>>>,
        /// The server cannot list them, so these are the members that are known anyway.
        is_partial: bool,
    },
    /// One that has left has no addresses.
    ChangedMembers {
        members: Vec<(PortId, Vec<Address>)>,
        has_more: bool,
    },
    Addresses(Lookup<Arc<AddressGroup>>),
}

/// Whether only some of the group's members are known.
#[derive(Message)]
#[rtype(result = "Snapshot<bool>")]
pub(crate) struct IsPartial(pub SecurityGroupId);

/// Every port that the server pushes from now on, whether or not the cache keeps it.
#[derive(Message)]
#[rtype(result = "broadcast::Receiver<PushedPorts>")]
pub(crate) struct FollowPushedPorts;

/// Those of one push.
pub(crate) type PushedPorts = Arc<[Arc<Port>]>;

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Pushed(pub Vec<Item>);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Deleted(pub ResourceType, pub Vec<Uuid>);

macro_rules! casts_for_the_cache {
    ($($cast:ty),*) => {
        $(impl Message for $cast {
            type Result = ();
        })*
    };
}

casts_for_the_cache!(
    TunnelUpdate,
    TunnelDelete,
    AddFdbEntries,
    RemoveFdbEntries,
    UpdateFdbEntries,
    DvrMacAddressUpdate
);

/// From a new `pull` actor: takes back the last one's tickets. The answer ticks whenever there is something to pull.
#[derive(Message)]
#[rtype(result = "watch::Receiver<()>")]
pub(crate) struct FollowPulls;

/// Begins the pull of everything that has this number.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PullEverything {
    pub round: u64,
    /// How often the server's database has been restored.
    pub restores: u64,
}

/// Asks for up to so many tickets of each kind.
#[derive(Message)]
#[rtype(result = "Vec<PullRequest>")]
pub(crate) struct NextPulls {
    pub calls: usize,
    pub listings: usize,
    /// Why the last call failed, while that matters.
    pub trouble: Option<String>,
}

pub(crate) enum Answer {
    Tunnels(TunnelType, Vec<TunnelEndpoint>),
    /// This host's, and everyone's.
    DvrMacs(DvrMac, Vec<DvrMac>),
    Objects(Vec<Received>),
}

/// Up to a [`PAGE`] of an answer's objects.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PulledPage(pub PullRequest, pub Vec<Received>);

/// A whole answer. Its full pages have come as [`PulledPage`]s.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Pulled(pub PullRequest, pub Answer);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PullFailed(pub PullRequest);

/// Whether the disk copy had the group's members, and the server has said nothing of them since.
#[derive(Message)]
#[rtype(result = "Later<bool>")]
pub(crate) struct RemembersMembers(pub SecurityGroupId);

/// The members to ask for by id, when the server cannot list a group.
#[derive(Message)]
#[rtype(result = "(PullRequest, Vec<Uuid>)")]
pub(crate) struct CheckKnownMembers(pub SecurityGroupId);

/// The answer to [`CheckKnownMembers`], all of which has come as [`PulledPage`]s.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct KnownMembersChecked(pub PullRequest, pub Vec<Received>);

/// From a new `reports` actor: takes back the last one's batches. The answer ticks whenever there is one to send.
#[derive(Message)]
#[rtype(result = "watch::Receiver<()>")]
pub(crate) struct FollowReports;

/// Asks for up to so many batches.
#[derive(Message)]
#[rtype(result = "Vec<Batch>")]
pub(crate) struct NextReports(pub usize);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum ReportOutcome {
    Acknowledged(Batch),
    /// With why. The batch rests until it is `Due`.
    Refused(Batch, String),
    Due(Batch),
}

/// What to write to disk, with how many objects the cache holds.
#[derive(Message)]
#[rtype(result = "(Saved, usize)")]
pub(crate) struct TakeCopy;

/// Some members of the disk copy's large groups.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct RecallMembers(pub Vec<Item>);

/// There are no more. It names the groups, unless the copy proved damaged.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct MembersRecalled(pub Vec<SecurityGroupId>);

/// For `isospin explain`.
#[derive(Message)]
#[rtype(result = "CachedPort")]
pub(crate) struct InspectCachedPort(pub PortId);

pub(crate) struct CachedPort {
    pub port: Lookup<HostPort>,
    /// The groups that its rules name and of which only some members are known.
    pub partial_groups: BTreeSet<SecurityGroupId>,
    pub report: ReportState,
    /// Why answers from the server are not coming, if they are not.
    pub server_trouble: Option<String>,
}

/// For `isospin verify`.
#[derive(Message)]
#[rtype(result = "Audit")]
pub(crate) struct BeginAudit;

pub(crate) struct Audit {
    pub partial_groups: BTreeSet<SecurityGroupId>,
    /// What to ask the server again, or why it cannot be asked.
    pub pull_requests: Result<Vec<PullRequest>, String>,
}

/// How the cache differs from an answer. It changes nothing.
#[derive(Message)]
#[rtype(result = "Vec<Difference>")]
pub(crate) struct Compare(pub PullRequest, pub Answer);
