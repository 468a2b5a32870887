//! To the actors of the `switch` subtree that take one or two messages.

use std::time::Duration;

use actix::Message;
use isospin_ovs::Transaction;
use isospin_supervision::Later;
use tokio::sync::oneshot;

use crate::plan::flows::LocalVlan;

/// To `Vswitchd`: how many ports are plugged in, for the next state report.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct CountDevices(pub usize);

/// To `Vswitchd`: the host has its DVR MAC.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct EnterDistributedMode;

/// To `OvsdbWriter`. The edit shares a transaction with others, so it must have no insertion and nothing that the
/// database could refuse. It is made even if the sender stops waiting.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct EditPort {
    pub change: Transaction,
    pub done: oneshot::Sender<isospin_ovs::Result<()>>,
}

/// A new port has its flows. All that wait are answered together, so that their tags share a transaction.
#[derive(Message)]
#[rtype(result = "Later<()>")]
pub(crate) struct AwaitTagging;

/// A port that waits has no others to wait for.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct HurryTagging;

/// To `Pace`.
#[derive(Message)]
#[rtype(result = "Later<Turn>")]
pub(crate) struct AwaitTurn(pub Share);

/// Of those that wait in one share, only the first competes with other shares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Share {
    /// A network and its ports.
    Network(LocalVlan),
    /// A network that is not ready yet. Its ports reach no other host without it, so it does not queue behind them.
    NewNetwork(LocalVlan),
    /// All remote groups, so that together they delay a port no more than one would.
    RemoteGroups,
}

/// It ends when it is dropped, or is sent how long the thread was busy.
pub(crate) struct Turn(pub oneshot::Sender<Duration>);
