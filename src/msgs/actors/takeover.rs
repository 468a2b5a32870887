//! To the `Takeover` actor, and about it.

use actix::Message;
use tokio::sync::watch;

use crate::plan::flows::Owner;

/// The owner has come to the host, and the take-over has to wait for it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Expect(pub Owner);

/// Every port that is plugged in is expected.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct PortsListed;

/// The owner's actor has started. One that does so again and again is crashing, and is taken to want nothing.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Started(pub Owner);

/// The owner has sent the bridges flows that rest on the server's word, or wants none, or has left the host.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Decided(pub Owner);

/// The owner lacks the server's word. After a first take-over that means it is new, and has no flows to lose.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Unanswered(pub Owner);

/// Whether it is complete. An actor that owners send to passes a `Barrier` before it acts on that.
#[derive(Message)]
#[rtype(result = "watch::Receiver<bool>")]
pub(crate) struct FollowTakeover;

/// What it waits for, if it is not complete.
#[derive(Message)]
#[rtype(result = "Option<String>")]
pub(crate) struct InspectTakeover;

/// To the manager of a group, from itself once the take-over is complete: removes the members that nothing has
/// claimed since it started.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct RemoveUnclaimed;
