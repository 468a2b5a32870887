//! The actors that face operators and systemd.

pub(crate) mod dbus;
mod desk;
mod health;
pub(crate) mod http;
pub(crate) mod notify;
mod reload;
pub(crate) mod socket;
pub(crate) mod tally;

pub(crate) use desk::Desk;
pub(crate) use reload::Reloader;
