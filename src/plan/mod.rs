//! Pure functions from wanted state to flows, files, addresses and rules. No I/O, no clock.
pub(crate) mod cache;
pub(crate) mod conntrack;
pub(crate) mod dnsmasq;
pub(crate) mod firewall;
pub(crate) mod flows;
pub(crate) mod local_ip;
pub(crate) mod log;
pub(crate) mod metering;
pub(crate) mod namespace;
pub(crate) mod packet;
pub(crate) mod qos;
pub(crate) mod router;
pub(crate) mod trace;
pub(crate) mod trunk;
pub(crate) mod wiring;
