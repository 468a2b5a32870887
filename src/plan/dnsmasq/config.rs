//! One network's command line and files, put together.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    command, file,
    hosts::{self, Bindings},
    options, port, segments,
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
    /// On a routed network, the `opts` file in each segment's directory.
    pub(crate) segment_options: BTreeMap<PathBuf, String>,
    pub(crate) bindings: Bindings,
    /// What users asked for and was left out, because dnsmasq would have read it as something else.
    pub(crate) refused: Vec<String>,
}

/// `own` has this host's DHCP ports, and `directory` is the network's own in `dhcp_confs`.
pub(crate) fn config(network: &NetworkInfo, own: &[Port], directory: &Path, settings: &Settings) -> Config {
    let mut refused = Vec::new();
    let hosts = hosts::render(network, settings, &mut refused);
    let (options, by_segment) = options::render(network, own, settings, &mut refused);
    let files = [
        (file::HOSTS, hosts.dhcp),
        (file::NAMES, hosts.names),
        (file::OPTIONS, options),
        (file::INTERFACE, own.first().map(|port| port::device_name(port, settings)).unwrap_or_default()),
    ];
    let mut segment_options = BTreeMap::<_, String>::new();
    for (port, text) in own.iter().zip(by_segment) {
        let confs = directory.parent().unwrap_or(directory);
        *segment_options.entry(segments::directory(confs, port)).or_default() += &text;
    }
    let mut args = command::args(network, directory, settings);
    args.extend(segment_options.keys().map(|it| format!("--dhcp-optsfile={}", it.join(file::OPTIONS).display())));
    Config { args, files: files.into(), segment_options, bindings: hosts.bindings, refused }
}
