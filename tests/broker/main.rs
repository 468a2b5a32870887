//! Agents whose broker or server fails, with real packets.

mod messages;
mod outages;
mod pair;
