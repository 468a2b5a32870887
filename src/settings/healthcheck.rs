//! `[healthcheck]`. The defaults are what Neutron's `api-paste.ini` sets.

use std::{net::IpAddr, path::PathBuf};

use ipnet::IpNet;

use super::{
    declare::options,
    value::{Value, choices},
};

choices! {
    HealthBackend {
        DisableByFile = "disable_by_file",
        DisableByFilesPorts = "disable_by_files_ports",
        EnableByFiles = "enable_by_files",
    }
}

options! {
    /// `[healthcheck]`: what `/healthcheck` answers, and to whom.
    Healthcheck {
        backends: Vec<HealthBackend> = "disable_by_file",
            "Any of disable_by_file, disable_by_files_ports and enable_by_files.";
        disable_by_file_path: Option<PathBuf> = "/var/lib/neutron/healthcheck_disable",
            "The check fails while this file exists.";
        disable_by_file_paths: Vec<PortFile> = "", "port:path pairs. The check fails while bind_port's file exists.";
        enable_by_file_paths: Vec<PathBuf> = "", "The check fails while one of these files is missing.";
        detailed: bool = "false", "Give each reason's details in JSON answers.";
        allowed_source_ranges: Vec<SourceRange> = "", "If set, only clients in these prefixes are answered.";
        ignore_proxied_requests: bool = "false", "Do not answer requests that have a proxy's headers.";
    }
}

/// A file that concerns the server on one TCP port.
#[derive(Debug, Clone)]
pub(crate) struct PortFile {
    pub port: u16,
    pub path: PathBuf,
}

impl Value for PortFile {
    fn parse(text: &str) -> Result<Self, String> {
        let (port, path) = text.split_once(':').ok_or("expected port:path")?;
        Ok(Self { port: Value::parse(port)?, path: Value::parse(path)? })
    }
}

/// A prefix, or one address.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SourceRange(pub IpNet);

impl Value for SourceRange {
    fn parse(text: &str) -> Result<Self, String> {
        let range = text.parse::<IpNet>().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        range.map(Self).ok_or_else(|| "expected a prefix, such as 192.0.2.0/24".to_owned())
    }
}
