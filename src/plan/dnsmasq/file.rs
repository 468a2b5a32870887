//! The names of a network's files.

pub(crate) const HOSTS: &str = "host";
pub(crate) const NAMES: &str = "addn_hosts";
pub(crate) const OPTIONS: &str = "opts";
pub(crate) const LEASES: &str = "leases";
pub(crate) const INTERFACE: &str = "interface";
pub(crate) const PID: &str = "pid";
