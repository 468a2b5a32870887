//! The `host` file, which says who gets which address, and `addn_hosts`, which names every address.

use std::{collections::BTreeMap, net::IpAddr};

use isospin_model::{Mac, PortId};

use super::text::{self, literal};
use crate::{
    msgs::network_info::{ExtraOption, Ipv6Mode, NetworkInfo, Port},
    settings::Settings,
};

/// Ports that never ask for an address.
const SILENT_OWNERS: [&str; 4] =
    [Port::DHCP_OWNER, "network:floatingip", "network:router_ha_interface", "network:distributed"];

#[derive(Default)]
pub(super) struct Hosts {
    pub(super) dhcp: String,
    pub(super) names: String,
    pub(super) bindings: Bindings,
}

pub(super) fn render(network: &NetworkInfo, settings: &Settings, refused: &mut Vec<String>) -> Hosts {
    let client_ids = client_ids(network, refused);
    let mut hosts = Hosts::default();
    for port in network.ports.values().filter(|port| !SILENT_OWNERS.contains(&port.device_owner.as_str())) {
        let (mac, first_line) = (port.mac_address, hosts.dhcp.len());
        let client_id = client_ids.get(&port.id).map(|id| format!("id:{id},")).unwrap_or_default();
        let has_options = port.extra_dhcp_opts.iter().any(|option| !is_client_id(option));
        let tag = if has_options { format!(",set:port-{}", port.id) } else { String::new() };

        for fixed in &port.fixed_ips {
            let address = fixed.ip_address;
            let (short, full) = names(port, address, settings, refused);
            hosts.names += &format!("{address}\t{full} {short}\n");

            let Some(subnet) = network.subnet(fixed.subnet_id) else { continue };
            let only_for = if address.is_ipv6() { "tag:dhcpv6," } else { "" };
            let listed = match subnet.ipv6_address_mode {
                Some(Ipv6Mode::Stateless) if has_options => {
                    // dnsmasq uses a MAC's last line, which has to be one with an address if there is any.
                    hosts.dhcp.insert_str(first_line, &format!("{mac},tag:dhcpv6{tag}\n"));
                    continue;
                }
                Some(Ipv6Mode::Slaac | Ipv6Mode::Stateless) => continue,
                Some(Ipv6Mode::Stateful) if settings.dhcp.dnsmasq_enable_addr6_list => {
                    let siblings = port.fixed_ips.iter().filter(|other| other.subnet_id == subnet.id);
                    siblings.map(|other| other.ip_address).collect()
                }
                _ => vec![address],
            };
            hosts.bindings.insert(address, mac);
            if listed.first() == Some(&address) {
                let listed = listed.into_iter().map(literal).collect::<Vec<_>>().join(",");
                hosts.dhcp += &format!("{mac},{only_for}{client_id}{full},{listed}{tag}\n");
            }
        }
    }
    hosts
}

pub(super) fn is_client_id(option: &ExtraOption) -> bool {
    matches!(option.opt_name.as_str(), "client-id" | "61")
}

/// dnsmasq believes a client id over a MAC, so one that another guest sends too would capture that guest.
fn client_ids<'a>(network: &'a NetworkInfo, refused: &mut Vec<String>) -> BTreeMap<PortId, &'a str> {
    let asked = |port: &'a Port| Some((port.id, &*port.extra_dhcp_opts.iter().find(|o| is_client_id(o))?.opt_value));
    let mut ids: BTreeMap<_, _> = network.ports.values().filter_map(asked).collect();
    if ids.is_empty() {
        return ids;
    }
    let mut senders = BTreeMap::<Vec<u8>, Vec<PortId>>::new();
    let usual = network.ports.values().map(|port| (port.id, [&[1], &port.mac_address.0[..]].concat()));
    for (port, id) in ids.iter().map(|(port, id)| (*port, client_id_bytes(id))).chain(usual) {
        senders.entry(id).or_default().push(port);
    }
    ids.retain(|port, id| {
        let usable = text::is_client_id(id) && senders[&client_id_bytes(id)].iter().all(|sender| sender == port);
        if !usable {
            refused.push(format!("port {port}: client id {} is malformed or another port's", text::quoted(id)));
        }
        usable
    });
    ids
}

/// An id with a colon is hexadecimal to dnsmasq.
fn client_id_bytes(id: &str) -> Vec<u8> {
    let octets = id.split(':').map(|octet| u8::from_str_radix(octet, 16).ok()).collect::<Option<_>>();
    octets.filter(|_| id.contains(':')).unwrap_or_else(|| id.into())
}

/// The host name and the full name of one address.
fn names(port: &Port, address: IpAddr, settings: &Settings, refused: &mut Vec<String>) -> (String, String) {
    if let Some(given) = port.dns_assignment.iter().find(|given| given.ip_address == address) {
        // Without a dot, a name such as `ignore` or `12h` is a keyword.
        if text::is_dns_name(&given.hostname) && text::is_dns_name(&given.fqdn) && given.fqdn.contains('.') {
            return (given.hostname.clone(), given.fqdn.clone());
        }
        refused.push(format!("port {}: {} is not a DNS name", port.id, text::quoted(&given.fqdn)));
    }
    let short = format!("host-{address}").replace(['.', ':'], "-");
    match settings.common.dns_domain.as_str() {
        "" => (short.clone(), short),
        domain => (short.clone(), format!("{short}.{domain}")),
    }
}

/// Which MAC each address may be leased to.
pub(crate) type Bindings = BTreeMap<IpAddr, Mac>;
