//! Agents whose broker or server fails, with real packets.

mod messages;
mod operator;
mod outages;
mod pair;
mod refusals;
mod restores;
