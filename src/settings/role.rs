//! What a process does, which decides the options that it reads.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A part of Neutron that can run, and be swapped, on its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Server,
    Ovs,
    Dhcp,
    L3,
    Metadata,
    Metering,
}

pub(super) type Roles = &'static [Role];

pub(super) const ALL: Roles = &Role::ALL;
pub(super) const AGENTS: Roles = &[Role::Ovs, Role::Dhcp, Role::L3, Role::Metadata, Role::Metering];
/// The roles that talk to Open vSwitch.
pub(super) const SWITCHED: Roles = &[Role::Ovs, Role::Dhcp, Role::L3];
/// The roles that build namespaces and run metadata proxies in them.
pub(super) const PROXIES: Roles = &[Role::Dhcp, Role::L3];
pub(super) const SERVER: Roles = &[Role::Server];
pub(super) const OVS: Roles = &[Role::Ovs];
pub(super) const DHCP: Roles = &[Role::Dhcp];
pub(super) const L3: Roles = &[Role::L3];
pub(super) const METADATA: Roles = &[Role::Metadata];
pub(super) const NOTIFIERS: Roles = &[Role::Server, Role::Metering];
pub(super) const METERING: Roles = &[Role::Metering];

impl Role {
    pub const ALL: [Self; 6] = [Self::Server, Self::Ovs, Self::Dhcp, Self::L3, Self::Metadata, Self::Metering];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Ovs => "ovs",
            Self::Dhcp => "dhcp",
            Self::L3 => "l3",
            Self::Metadata => "metadata",
            Self::Metering => "metering",
        }
    }

    /// The program that has this role in stock Neutron.
    pub(crate) fn stock_program(self) -> &'static str {
        match self {
            Self::Server => "neutron-server",
            Self::Ovs => "neutron-openvswitch-agent",
            Self::Dhcp => "neutron-dhcp-agent",
            Self::L3 => "neutron-l3-agent",
            Self::Metadata => "neutron-metadata-agent",
            Self::Metering => "neutron-metering-agent",
        }
    }

    pub(crate) fn from_stock_program(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.stock_program() == name)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Whom the configuration is read for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Program {
    /// Every role, with defaults that need no other service, reading only the files named on the command line.
    Standalone,
    /// These roles, with Neutron's defaults and default files.
    Roles(Vec<Role>),
}

impl Program {
    pub(crate) fn roles(&self) -> &[Role] {
        match self {
            Self::Standalone => ALL,
            Self::Roles(roles) => roles,
        }
    }

    /// For file names: `standalone`, `server`, `ovs-dhcp`.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Standalone => "standalone".to_owned(),
            Self::Roles(roles) => roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join("-"),
        }
    }

    pub(super) fn has_any(&self, roles: Roles) -> bool {
        self.roles().iter().any(|role| roles.contains(role))
    }
}
