//! dnsmasq's command line: what it cannot read again while it runs.

use std::path::{Path, PathBuf};

use ipnet::IpNet;
use isospin_model::NetworkId;

use super::file;
use crate::{
    msgs::network_info::{Ipv6Mode, NetworkInfo, Subnet},
    settings::Settings,
};

pub(super) fn args(network: &NetworkInfo, directory: &Path, settings: &Settings) -> Vec<String> {
    let (dhcp, domain) = (&settings.dhcp, &settings.common.dns_domain);
    let paths = [
        ("pid-file", file::PID),
        ("dhcp-hostsfile", file::HOSTS),
        ("addn-hosts", file::NAMES),
        ("dhcp-optsfile", file::OPTIONS),
        ("dhcp-leasefile", file::LEASES),
    ];
    let mut args = paths.map(|(option, name)| format!("--{option}={}", directory.join(name).display())).to_vec();
    let extra = dhcp.dnsmasq_config_file.as_deref().unwrap_or(Path::new("/dev/null"));
    args.push(format!("--conf-file={}", extra.display()));

    // Without --dhcp-authoritative, a request that is meant for another agent is met with silence and not a NAK.
    let always = [
        "--no-hosts",
        "--local-service",
        "--bind-dynamic",
        "--dhcp-match=set:ipxe,175",
        "--dhcp-userclass=set:ipxe6,iPXE",
    ];
    args.extend(always.map(String::from));

    let lease = match dhcp.dhcp_lease_duration {
        ..0 => "infinite".to_owned(),
        seconds => format!("{seconds}s"),
    };
    let mut addresses = 0u64;
    for subnet in network.subnets.iter().filter(|subnet| has_range(subnet)) {
        let (id, cidr) = (subnet.id, subnet.cidr);
        let size = if cidr.addr().is_ipv4() { cidr.netmask().to_string() } else { cidr.prefix_len().to_string() };
        args.push(format!("--dhcp-range=set:subnet-{id},{},static,{size},{lease}", cidr.network()));
        addresses = addresses.saturating_add(2u64.saturating_pow((cidr.max_prefix_len() - cidr.prefix_len()).into()));
    }
    args.push(format!("--dhcp-lease-max={}", addresses.min(dhcp.dnsmasq_lease_max)));

    args.extend(network.mtu.filter(|mtu| *mtu > 0).map(|mtu| format!("--dhcp-option-force=option:mtu,{mtu}")));
    for (timer, seconds) in [("T1", dhcp.dhcp_renewal_time), ("T2", dhcp.dhcp_rebinding_time)] {
        args.extend((seconds > 0).then(|| format!("--dhcp-option-force=option:{timer},{seconds}s")));
    }
    args.extend(dhcp.dhcp_broadcast_reply.then(|| "--dhcp-broadcast".to_owned()));

    let uses_host_resolvers = dhcp.dnsmasq_local_resolv && dhcp.dnsmasq_dns_servers.is_empty();
    args.extend((!uses_host_resolvers).then(|| "--no-resolv".to_owned()));
    args.extend(dhcp.dnsmasq_dns_servers.iter().map(|server| format!("--server={server}")));
    args.extend((!domain.is_empty()).then(|| format!("--domain={domain}")));
    args.extend(dhcp.dnsmasq_txt_record.iter().map(|record| format!("--txt-record={record}")));

    if let Some(logs) = log_directory(network.id, settings) {
        let facility = format!("--log-facility={}", logs.join("dhcp_dns_log").display());
        args.extend(["--log-queries".to_owned(), "--log-dhcp".to_owned(), facility]);
    }
    args
}

fn has_range(subnet: &Subnet) -> bool {
    let uses_dhcp = match subnet.ipv6_address_mode {
        Some(mode) => mode != Ipv6Mode::Slaac,
        None => subnet.ipv6_ra_mode.is_none(),
    };
    // dnsmasq refuses to start with a larger IPv6 range.
    matches!(subnet.cidr, IpNet::V4(_)) || (uses_dhcp && subnet.cidr.prefix_len() >= 64)
}

/// Where a network's queries are logged, if they are.
pub(crate) fn log_directory(network: NetworkId, settings: &Settings) -> Option<PathBuf> {
    settings.dhcp.dnsmasq_base_log_dir.as_ref().map(|base| base.join(network.to_string()))
}
