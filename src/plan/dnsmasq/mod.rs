//! From a network to its DHCP port, its namespace, and dnsmasq's command line and files.
//!
//! Names, tags and arguments are those that stock Neutron uses, so either agent can adopt the other's dnsmasq.

mod command;
mod hosts;
pub(crate) mod leases;
mod options;
pub(crate) mod port;
#[cfg(test)]
pub(crate) mod tests;
mod text;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
};

use isospin_model::{Mac, NetworkId};

use crate::{
    msgs::network_info::{NetworkInfo, Port},
    settings::Settings,
};

/// The names of a network's files.
pub(crate) mod file {
    pub(crate) const HOSTS: &str = "host";
    pub(crate) const NAMES: &str = "addn_hosts";
    pub(crate) const OPTIONS: &str = "opts";
    pub(crate) const LEASES: &str = "leases";
    pub(crate) const INTERFACE: &str = "interface";
    pub(crate) const PID: &str = "pid";
}

/// Which MAC each address may be leased to.
pub(crate) type Bindings = BTreeMap<IpAddr, Mac>;

/// Everything that one network's dnsmasq is told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Config {
    pub(crate) args: Vec<String>,
    /// Contents by name. dnsmasq reads them again on SIGHUP.
    pub(crate) files: BTreeMap<&'static str, String>,
    pub(crate) bindings: Bindings,
    /// What users asked for and was left out, because dnsmasq would have read it as something else.
    pub(crate) refused: Vec<String>,
}

/// `own` is this host's DHCP port, and `directory` is where the files go.
pub(crate) fn config(network: &NetworkInfo, own: &Port, directory: &Path, settings: &Settings) -> Config {
    let mut refused = Vec::new();
    let hosts = hosts::render(network, settings, &mut refused);
    let options = options::render(network, own, settings, &mut refused);
    let files = [
        (file::HOSTS, hosts.dhcp),
        (file::NAMES, hosts.names),
        (file::OPTIONS, options),
        (file::INTERFACE, port::device_name(own, settings)),
    ];
    Config { args: command::args(network, directory, settings), files: files.into(), bindings: hosts.bindings, refused }
}

/// Where a network's queries are logged, if they are.
pub(crate) fn log_directory(network: NetworkId, settings: &Settings) -> Option<PathBuf> {
    settings.dhcp.dnsmasq_base_log_dir.as_ref().map(|base| base.join(network.to_string()))
}

/// An address as dnsmasq's lists have it.
fn literal(address: IpAddr) -> String {
    if address.is_ipv4() { address.to_string() } else { format!("[{address}]") }
}
