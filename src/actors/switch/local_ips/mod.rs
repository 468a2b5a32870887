//! The `local_ip` extension: an address at which guests reach a port on their own host.

mod extension;
mod pull;

pub(crate) use extension::LocalIps;
pub(crate) use pull::AssociationPuller;
