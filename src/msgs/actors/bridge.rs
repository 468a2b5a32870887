//! To a `Bridge`.

use actix::Message;
use isospin_model::PortId;
use isospin_ovs::{HashGroup, OfPort};
use isospin_supervision::Later;
use tokio::sync::watch;

use crate::plan::{
    firewall::remote::{Conjunction, PeerEdit},
    flows::{FlowSet, LocalVlan, Owner},
};

/// Replaces all that the owner wants on this bridge. The set outlasts the owner's own restarts.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetFlows(pub Owner, pub FlowSet);

/// The same for a port, whose changes count against its network's share of the bridge's writer.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetPortFlows {
    pub port: PortId,
    pub vlan: LocalVlan,
    pub ofport: OfPort,
    pub wanted: FlowSet,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Withdraw(pub Owner);

/// The switch gets the group before any flow that is set from now on.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetGroup(pub HashGroup);

/// A change to the addresses of a remote group or an address group.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct ChangeAddresses(pub Conjunction, pub AddressChange);

pub(crate) enum AddressChange {
    /// The edits that follow list the set from nothing. It keeps what it has until it is `Complete`.
    Refill,
    /// It keeps the addresses that the switch has for it until it is `Complete`. Only before the take-over.
    Inherit,
    Edit(Vec<PeerEdit>),
    /// It has been given all that the server lists.
    Complete,
    /// Empties it, and forgets that the switch has refused it.
    Withdraw,
}

/// Answered once the condition holds, or with why the switch refused something.
#[derive(Message)]
#[rtype(result = "Later<Result<(), String>>")]
pub(crate) struct Await(pub Condition);

/// All but `NoOldFlows` and `AddressesRefused` hold only while the bridge has a writer.
pub(crate) enum Condition {
    /// The switch has the set of a port or network; for any other owner, as `Committed`. It fails if the switch refused
    /// the owner's set, which may then be offered again.
    Confirmed(Owner),
    /// The switch has the latest sets of these ports.
    PortsConfirmed(Vec<PortId>),
    /// No port of the network has a change waiting, but for those that take many bundles.
    NetworkConfirmed(LocalVlan),
    /// The switch has all that has been set so far, but for changes that take many bundles.
    Committed,
    /// Nothing at all is left to write.
    Drained,
    /// No flows that were withdrawn for this port, or for its number, are still to be removed.
    Vacated(PortId, OfPort),
    AddressesInstalled(Conjunction),
    /// Fails once the switch refuses an address of the set, and never succeeds.
    AddressesRefused(Conjunction),
    /// The flows that the bridge had when this incarnation began have been replaced, or have gone with it.
    NoOldFlows,
}

/// Whether flows that were withdrawn for this port, or for its number, are still to be removed.
#[derive(Message)]
#[rtype(result = "bool")]
pub(crate) struct IsVacating(pub PortId, pub OfPort);

/// Why the switch has refused the set of an owner that does not wait for it, if it has.
#[derive(Message)]
#[rtype(result = "Option<String>")]
pub(crate) struct ReadRefusal(pub Owner);

#[derive(Message)]
#[rtype(result = "watch::Receiver<Link>")]
pub(crate) struct FollowLink;

/// The way between a bridge and the integration bridge.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Link {
    /// Not looked at yet, which is no reason to change anything.
    #[default]
    Unknown,
    /// With what it waits for.
    Down(String),
    Up {
        inner: OfPort,
        outer: OfPort,
    },
}

/// The answer changes with every bundle.
#[derive(Message)]
#[rtype(result = "watch::Receiver<Progress>")]
pub(crate) struct FollowProgress;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    /// It may have an earlier incarnation's flows.
    #[default]
    Starting,
    /// The bridge is missing, has refused a connection, or has lost one.
    Away,
    /// The flows that an earlier agent left stay as they are until the take-over is complete.
    Holding,
    /// The switch has confirmed what was set up to this revision, but for changes that take many bundles.
    Committed(u64),
}

/// How the flows on the switch differ from what is wanted, in words. What the switch has learned does not count.
#[derive(Message)]
#[rtype(result = "anyhow::Result<Vec<String>>")]
pub(crate) struct VerifyFlows;
