//! A port's DHCP options, and what its filters let through.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use isospin_model::{Mac, SecurityGroupId};
use serde::Deserialize;
use serde_json::Value;

use super::security_groups;
use crate::server::{
    Context, Error, Result,
    records::{AddressPair, DhcpOption, Port, SecurityGroup},
    rest::{self, Body, Field, Kind, Verb},
};

pub(super) const MOST_DHCP_OPTIONS: usize = 256;

pub(super) const DHCP_OPTION: Kind = Kind::Record(&[
    Field::Required("opt_name", Kind::Custom(|name| one_line(name, 64))),
    Field::Required("opt_value", Kind::Nullable(&Kind::Custom(|value| one_line(value, 255)))),
    Field::Optional("ip_version", Kind::IP_VERSION),
]);

pub(super) const ADDRESS_PAIR: Kind = Kind::Record(&[
    Field::Required("ip_address", Kind::Custom(pair_address)),
    Field::Optional("mac_address", Kind::Nullable(&Kind::Mac)),
]);

/// An option is one line of a file that dnsmasq reads for all ports of the network.
fn one_line(value: &Value, longest: usize) -> Result<Value, String> {
    if value
        .as_str()
        .is_some_and(|text| text.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')))
    {
        return Err(format!("{value} holds a line break or another control character"));
    }
    Kind::Text(longest).read(value)
}

fn pair_address(value: &Value) -> Result<Value, String> {
    let address = Kind::Ip.read(value).or_else(|_| Kind::Prefix.read(value))?;
    let first = address.as_str().and_then(|text| text.split('/').next()?.parse::<IpAddr>().ok());
    if first.is_some_and(|first| first.is_multicast()) { Err(format!("{address} is multicast")) } else { Ok(address) }
}

/// Adds or replaces the options that `body` names, and removes those whose value is null.
pub(super) fn apply_dhcp_options(body: &Body, port: &mut Port) -> Result<()> {
    #[derive(Deserialize)]
    struct Given {
        opt_name: String,
        opt_value: Option<String>,
        ip_version: Option<u8>,
    }

    let refuse =
        |reason: String| Err(Error::malformed(format!("Invalid input for extra_dhcp_opts. Reason: {reason}.")));
    let mut options: BTreeMap<_, _> =
        port.extra_dhcp_opts.drain(..).map(|it| ((it.opt_name, it.ip_version), it.opt_value)).collect();
    for Given { opt_name, opt_value, ip_version } in body.get::<Vec<Given>>("extra_dhcp_opts")?.unwrap_or_default() {
        let ip_version = ip_version.unwrap_or(4);
        // Left blank, these two stop dnsmasq from sending its own value.
        let may_be_blank = matches!(&*opt_name, "router" | "classless-static-route");
        if opt_name.trim().is_empty() || (!may_be_blank && opt_value.as_ref().is_some_and(|it| it.trim().is_empty())) {
            return refuse(format!("the name or value of option '{opt_name}' is blank"));
        }
        match opt_value {
            Some(value) => options.insert((opt_name, ip_version), value),
            None => options.remove(&(opt_name, ip_version)),
        };
    }
    if options.len() > MOST_DHCP_OPTIONS {
        return refuse(format!("a port can have at most {MOST_DHCP_OPTIONS} options"));
    }
    let option = |((opt_name, ip_version), opt_value)| DhcpOption { opt_name, opt_value, ip_version };
    port.extra_dhcp_opts = options.into_iter().map(option).collect();
    Ok(())
}

/// Sets port security, security groups and allowed address pairs, which must agree with each other.
pub(super) fn apply_security(cx: &Context, body: &Body, verb: Verb, port: &mut Port) -> Result<()> {
    body.apply("port_security_enabled", &mut port.port_security_enabled)?;
    if verb == Verb::Create && port.is_trusted() {
        port.port_security_enabled = false;
    }
    apply_address_pairs(cx, body, port)?;
    match body.get::<BTreeSet<SecurityGroupId>>("security_groups")? {
        Some(groups) if !groups.is_empty() && !port.port_security_enabled => {
            let refusal =
                "Port security must be enabled and port must have an IP address in order to use security groups.";
            return Err(Error::bad_request("PortSecurityAndIPRequiredForSecurityGroups", refusal));
        }
        Some(groups) => join_groups(cx, port, groups)?,
        None if verb == Verb::Create && port.port_security_enabled => {
            port.security_groups.extend(security_groups::ensure_default(cx, &port.meta.project_id)?);
        }
        None => {}
    }
    Ok(())
}

fn join_groups(cx: &Context, port: &mut Port, groups: BTreeSet<SecurityGroupId>) -> Result<()> {
    let mut statefulness = BTreeSet::new();
    for id in &groups {
        // The caller need not be able to see a group that someone else has put the port in.
        let cx = if port.security_groups.contains(id) || cx.caller.is_global() { cx.elevated() } else { *cx };
        statefulness.insert(rest::fetch_in_use::<SecurityGroup>(&cx, id)?.stateful);
    }
    if statefulness.len() > 1 {
        let refusal = "Cannot apply both stateful and stateless security groups on the same port at the same time.";
        return Err(Error::conflict("SecurityGroupConflict", refusal));
    }
    port.security_groups = groups;
    Ok(())
}

fn apply_address_pairs(cx: &Context, body: &Body, port: &mut Port) -> Result<()> {
    #[derive(Deserialize)]
    struct Given {
        ip_address: String,
        mac_address: Option<Mac>,
    }

    let Some(given) = body.get::<Vec<Given>>("allowed_address_pairs")? else { return Ok(()) };
    let most = cx.settings.server.max_allowed_address_pair;
    if given.len() > most {
        let refusal = format!("The number of allowed address pair exceeds the maximum {most}.");
        return Err(Error::bad_request("AllowedAddressPairExhausted", refusal));
    }
    port.allowed_address_pairs.clear();
    for Given { ip_address, mac_address } in given {
        let pair = AddressPair { mac_address: mac_address.unwrap_or(port.mac_address), ip_address };
        if port.allowed_address_pairs.contains(&pair) {
            let refusal = format!("Request contains duplicate address pair: {} {}.", pair.mac_address, pair.ip_address);
            return Err(Error::bad_request("DuplicateAddressPairInRequest", refusal));
        }
        port.allowed_address_pairs.push(pair);
    }
    Ok(())
}
