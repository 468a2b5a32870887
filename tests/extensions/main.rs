//! The firewall, QoS and `isospin trace`, with real packets through real Open vSwitch.

mod answers;
mod drivers;
mod fdb;
mod flooding;
mod groups;
mod large;
mod owners;
mod qos;
mod shares;
mod spoofing;
mod support;
mod trace;
