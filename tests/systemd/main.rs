//! The installed package under a real systemd.

mod cloud;
mod daemons;
mod machine;
mod package;
mod service;
