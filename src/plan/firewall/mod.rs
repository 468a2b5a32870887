//! Security groups as OpenFlow flows. `docs/firewall.md` walks through the tables.
//!
//! Replies are judged by the rules too, mirrored. A connection therefore lives exactly as long as some rule allows it,
//! and neither revoking nor restoring a rule has to touch the connection tracker.

mod answers;
mod direction;
mod flooded;
mod fragments;
mod ip_frag;
pub(crate) mod iptables;
pub(crate) mod logging;
mod matches;
mod network;
mod pings;
mod port;
pub(crate) mod priority;
mod registers;
pub(crate) mod remote;
pub(crate) mod rule;
mod shared;
mod strays;
pub(crate) mod table;

pub(crate) use flooded::Multicast;
pub(crate) use network::network;
pub(crate) use port::{Guest, Mode, no_new_connections};
pub(crate) use shared::{dhcp_replies, shared};
