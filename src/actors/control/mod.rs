//! The actors that face operators and systemd.

mod admin_handlers;
pub(crate) mod dbus;
mod health;
pub(crate) mod http;
pub(crate) mod notify;
mod reload;
pub(crate) mod socket;
pub(crate) mod tally;

pub(crate) use admin_handlers::AdminHandlers;
pub(crate) use reload::Reloader;
