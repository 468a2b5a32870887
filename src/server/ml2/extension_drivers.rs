//! The extension drivers.

use super::drivers::{Driver, ExtensionDriver};
use crate::server::{
    Context, Error, Result,
    records::{Network, Port},
    resources::dns,
};

pub(super) struct PortSecurity;

impl Driver for PortSecurity {}

impl ExtensionDriver for PortSecurity {
    fn process_port(&self, _: &Context, _: Option<&Port>, port: &mut Port) -> Result<()> {
        if !port.port_security_enabled && !port.allowed_address_pairs.is_empty() {
            let refusal = "Port Security must be enabled in order to have allowed address pairs on a port.";
            return Err(Error::conflict("AddressPairAndPortSecurityRequired", refusal));
        }
        if !port.port_security_enabled && !port.security_groups.is_empty() {
            let refusal =
                "Port has security group associated. Cannot disable port security until security group is removed.";
            return Err(Error::conflict("PortSecurityPortHasSecurityGroup", refusal));
        }
        Ok(())
    }
}

pub(super) struct Dns;

impl Driver for Dns {}

impl ExtensionDriver for Dns {
    fn process_port(&self, cx: &Context, before: Option<&Port>, port: &mut Port) -> Result<()> {
        if before.map_or("", |before| &before.dns_name) == port.dns_name {
            Ok(())
        } else {
            dns::check_name(cx, &port.dns_name)
        }
    }
}

pub(super) struct Qos;

impl Driver for Qos {
    /// Agents find a network's policy on its ports, so those change with it.
    fn precommit(&self, cx: &Context) -> Result<()> {
        for change in cx.changes::<Network>()? {
            if let (Some(before), Some(after)) = (change.before, change.after)
                && before.qos_policy_id != after.qos_policy_id
            {
                for id in cx.find_ids::<Port>("network_id", [after.id])? {
                    cx.lock::<Port>(id)?.map_or(Ok(()), |mut port| cx.touch(&mut port))?;
                }
            }
        }
        Ok(())
    }
}

impl ExtensionDriver for Qos {}
