//! To the cache of the DHCP or the L3 agent. `K` is a network's or a router's id.

use std::collections::{BTreeMap, BTreeSet};

use actix::Message;
use isospin_supervision::Later;

/// Has it pulled again soon.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Refresh<K>(pub K);

/// The server's word that it is no longer wanted here.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Withdraw<K>(pub K);

/// From a member that has left nothing on the host. Its subtree ends, unless it is wanted again.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Leave<K>(pub K);

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum PullAgain {
    Everything,
    /// What the last attempts could not learn.
    Failed,
}

/// Answered once there is something to pull.
#[derive(Message)]
#[rtype(result = "Later<()>")]
pub(crate) struct AwaitPull;

/// Has everything pulled, and is answered with what could not be. `None` until the server has first listed it all.
#[derive(Message)]
#[rtype(result = "Option<Later<Vec<String>>>")]
pub(crate) struct AwaitFullPull;

/// What to ask the server.
pub(crate) struct PullOrder<K> {
    pub everything: bool,
    /// To be asked for singly, unless everything is listed.
    pub keys: Vec<K>,
}

/// For each key: how it is wanted, that it is not, or why that is unknown.
pub(crate) type Pulled<K, V> = BTreeMap<K, Result<Option<V>, String>>;

/// The server's answers to a [`PullOrder`].
pub(crate) struct PullAnswer<K, V> {
    pub listing: Listing<K>,
    pub pulled: Pulled<K, V>,
}

/// What came of asking for everything.
pub(crate) enum Listing<K> {
    NotAsked,
    Failed(String),
    /// Whatever the answer lacks is not wanted, also among those that have left something on the host.
    Complete {
        on_host: BTreeSet<K>,
    },
}

/// How things stand after a pull.
pub(crate) struct PullStatus {
    pub wanted: usize,
    pub trouble: Option<PullTrouble>,
}

/// The first thing that could not be pulled, and why.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PullTrouble {
    Listing(String),
    /// One network or router.
    Item(String),
}
