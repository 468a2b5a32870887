//! From a network to its DHCP ports, its namespace, and dnsmasq's command line and files.
//!
//! Names, tags and arguments are those that stock Neutron uses, so either agent can adopt the other's dnsmasq.

mod command;
mod config;
pub(crate) mod file;
mod hosts;
pub(crate) mod leases;
mod options;
pub(crate) mod port;
pub(crate) mod segments;
#[cfg(test)]
pub(crate) mod tests;
mod text;

pub(crate) use command::log_directory;
pub(crate) use config::{Config, config};
pub(crate) use hosts::Bindings;
