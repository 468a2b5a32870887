//! One network's command line and files, put together.

use std::{collections::BTreeMap, path::Path};

use super::{
    command, file,
    hosts::{self, Bindings},
    options, port,
};
use crate::{
    msgs::network_info::{NetworkInfo, Port},
    settings::Settings,
};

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
