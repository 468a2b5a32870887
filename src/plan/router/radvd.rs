//! radvd's configuration: what each IPv6 network hears from its router.

use std::net::Ipv6Addr;

use super::device::RouterDevice;
use crate::{msgs::network_info::Ipv6Mode, plan::namespace::METADATA_V6, settings::Settings};

/// What older radvd releases accept in one option.
const MOST_NAME_SERVERS: usize = 3;

pub(super) fn render(interfaces: &[RouterDevice], settings: &Settings) -> Option<String> {
    let has_ipv6 =
        |port_device: &&RouterDevice| port_device.device.addresses.iter().any(|address| address.addr().is_ipv6());
    Some(interfaces.iter().filter(has_ipv6).map(|port_device| interface(port_device, settings)).collect::<String>())
        .filter(|file| !file.is_empty())
}

fn interface(port_device: &RouterDevice, settings: &Settings) -> String {
    let advertised = port_device.port.subnets.iter().filter(|subnet| subnet.cidr.addr().is_ipv6());
    let advertised: Vec<_> = advertised.filter_map(|subnet| Some((subnet, subnet.ipv6_ra_mode?))).collect();
    let mut lines = vec![
        "AdvSendAdvert on".to_owned(),
        format!("MinRtrAdvInterval {}", settings.l3.min_rtr_adv_interval),
        format!("MaxRtrAdvInterval {}", settings.l3.max_rtr_adv_interval),
    ];
    lines.extend(port_device.device.mtu.map(|mtu| format!("AdvLinkMTU {mtu}")));
    for (wanted, flag) in [(Ipv6Mode::Stateless, "AdvOtherConfigFlag on"), (Ipv6Mode::Stateful, "AdvManagedFlag on")] {
        lines.extend(advertised.iter().any(|(_, mode)| *mode == wanted).then(|| flag.to_owned()));
    }

    // In the other modes, DHCPv6 gives the name servers.
    let without_dhcp = advertised.iter().filter(|(_, mode)| *mode == Ipv6Mode::Slaac);
    let servers = without_dhcp.flat_map(|(subnet, _)| &subnet.dns_nameservers);
    let servers = servers.filter(|server| server.is_ipv6() && **server != Ipv6Addr::UNSPECIFIED);
    let servers: Vec<_> = servers.take(MOST_NAME_SERVERS).map(ToString::to_string).collect();
    lines.extend((!servers.is_empty()).then(|| format!("RDNSS {} {{}}", servers.join(" "))));

    for (subnet, mode) in advertised {
        let autonomous = if mode == Ipv6Mode::Stateful { "off" } else { "on" };
        lines.push(format!("prefix {} {{ AdvOnLink on; AdvAutonomous {autonomous}; }}", subnet.cidr));
    }
    lines.extend(settings.l3.enable_metadata_proxy.then(|| format!("route {METADATA_V6}/128 {{}}")));
    let body: String = lines.iter().map(|line| format!("  {line};\n")).collect();
    format!("interface {} {{\n{body}}};\n", port_device.device.name)
}
