//! What makes a namespace one of an HA router's several, and keepalived's files for it.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
};

use ipnet::{IpNet, Ipv4Net};

use super::{
    conntrackd,
    device::{GATEWAY_PREFIX, RouterDevice},
    syntax::block,
};
use crate::{
    msgs::router_info::{RouterInfo, RouterPort},
    plan::namespace::{Hop, Layout, METADATA_V4, Vrrp},
    settings::Settings,
};

/// The name of the file that has the password.
pub(crate) const CONFIGURATION: &str = "keepalived.conf";
const HA_PREFIX: &str = "ha-";
const DEFAULT_PRIORITY: u8 = 50;
/// Seconds that a keepalived with a short interval waits at its start. The tunnels to its peers may still be opening,
/// and it would otherwise lead beside the active host.
const STARTUP_DELAY: u8 = 3;
const LINK_LOCAL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16);
/// Where the veth pairs of distributed routers get their addresses.
pub(crate) const FIP_VETH_ADDRESSES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 64, 0), 18);

/// Adds the HA port, and makes the other devices' addresses and the routes depend on the election.
pub(super) fn add_to(layout: &mut Layout, router: &RouterInfo, settings: &Settings) {
    let Some((port, id)) = router.vrrp() else { return };
    // Every host's device has the same MAC address, so even its link-local address must be on only one.
    if layout.devices.iter().flat_map(|device| &device.addresses).any(|own| own.addr().is_ipv6()) {
        for device in &mut layout.devices {
            let own = IpAddr::V6(device.mac.link_local());
            device.add_address(own, IpNet::new_assert(own, 64));
        }
    }
    let device = RouterDevice::new(HA_PREFIX, port, settings).device;
    let priority = router.priority.unwrap_or(DEFAULT_PRIORITY);
    let l3 = &settings.l3;
    let conntrackd_port = l3.ha_conntrackd_enabled.then(|| l3.ha_conntrackd_group + u16::from(id));
    let token = token(port, id);
    layout.vrrp = Some(Vrrp { device: device.name.clone(), id, priority, token, may_lead: true, conntrackd_port });
    layout.devices.push(device);
}

/// The one address that advertisements carry. Peers must agree on it, so it is chosen as a stock agent chooses it.
fn token(port: &RouterPort, id: u8) -> IpNet {
    let reserved = [IpAddr::V4(METADATA_V4).into(), FIP_VETH_ADDRESSES.into()];
    let taken: Vec<IpNet> = port.subnets.iter().map(|subnet| subnet.cidr).chain(reserved).collect();
    let is_free = |range: &Ipv4Net| {
        let range = IpNet::V4(*range);
        !taken.iter().any(|other| other.contains(&range) || range.contains(other))
    };
    let range = LINK_LOCAL.subnets(24).into_iter().flatten().find(is_free).unwrap_or(LINK_LOCAL);
    Ipv4Net::new_assert((range.network().to_bits() + u32::from(id)).into(), 24).into()
}

/// keepalived's configuration, after the scripts that it names. `directory` is the router's own.
pub(crate) fn keepalived_files(layout: &Layout, settings: &Settings, directory: &Path) -> Vec<(PathBuf, String)> {
    let Some(vrrp @ Vrrp { device: ha, id, priority, token, .. }) = &layout.vrrp else { return Vec::new() };
    let l3 = &settings.l3;
    let mut files = Vec::new();
    // Open vSwitch may make a device anew at any time.
    let mut global = vec!["router_id neutron".to_owned(), "dynamic_interfaces".to_owned()];
    let mut instance = vec![
        "state BACKUP".to_owned(),
        format!("interface {ha}"),
        format!("virtual_router_id {id}"),
        format!("priority {priority}"),
        "garp_master_delay 60".to_owned(),
        "nopreempt".to_owned(),
    ];
    match l3.advert_centiseconds() {
        Some(centiseconds) => {
            global.push(format!("vrrp_startup_delay {STARTUP_DELAY}"));
            instance.extend(["version 3".to_owned(), format!("advert_int 0.{centiseconds:02}")]);
        }
        None => instance.push(format!("advert_int {}", l3.ha_vrrp_advert_int.as_secs())),
    }
    let mut text = block("global_defs", global);
    if let Some(password) = &l3.ha_vrrp_auth_password {
        let lines = [format!("auth_type {}", l3.ha_vrrp_auth_type), format!("auth_pass {}", password.expose())];
        instance.push(block("authentication", lines));
    }
    instance.push(block("virtual_ipaddress", [format!("{token} dev {ha}")]));

    let others = layout.devices.iter().filter(|device| device.name != *ha);
    let addresses =
        others.flat_map(|device| device.addresses.iter().map(|own| format!("{own} dev {} no_track", device.name)));
    instance.push(block("virtual_ipaddress_excluded", addresses));
    let mut routes: Vec<_> = layout.routes.iter().collect();
    routes.sort_by_key(|(_, hops)| hops.iter().any(|hop| hop.via.is_some()));
    instance.push(block("virtual_routes", routes.into_iter().map(|(to, hops)| route(to, hops))));

    let interval = l3.ha_vrrp_health_check_interval.as_secs();
    if let Some(script) = health_check(layout, ha, token).filter(|_| interval > 0) {
        let (name, path) = (format!("ha_health_check_{id}"), directory.join(format!("ha_check_script_{id}.sh")));
        let command = format!("script \"/bin/sh '{}'\"", path.display());
        let lines = [command, format!("interval {interval}"), "fall 2".to_owned(), "rise 2".to_owned()];
        text += &block(&format!("vrrp_script {name}"), lines);
        instance.push(block("track_script", [name]));
        files.push((path, script));
    }
    if vrrp.conntrackd_port.is_some() {
        let path = directory.join(conntrackd::SCRIPT);
        instance.push(format!("notify \"/bin/sh '{}'\"", path.display()));
        files.push((path, conntrackd::script(vrrp, directory)));
    }
    files.push((directory.join(CONFIGURATION), text + &block(&format!("vrrp_instance VR_{id}"), instance)));
    files
}

fn route(destination: &IpNet, hops: &BTreeSet<Hop>) -> String {
    let way = |hop: &Hop| match hop.via {
        Some(via) => format!("via {via} dev {}", hop.device),
        None => format!("dev {} scope link", hop.device),
    };
    let ways: Vec<_> = hops.iter().map(way).collect();
    match &ways[..] {
        [only] => format!("{destination} {only} no_track protocol static"),
        several => format!("{destination} no_track protocol static nexthop {}", several.join(" nexthop ")),
    }
}

/// Fails on the active host when an upstream gateway does not answer.
fn health_check(layout: &Layout, ha: &str, token: &IpNet) -> Option<String> {
    let defaults = layout.routes.iter().filter(|(to, _)| to.prefix_len() == 0).flat_map(|(_, hops)| hops);
    let ping = |hop: &Hop| Some(format!("ping -c 1 -w 1 -I {} {} >/dev/null || exit 1\n", hop.device, hop.via?));
    let pings: String = defaults.filter(|hop| hop.device.starts_with(GATEWAY_PREFIX)).filter_map(ping).collect();
    let guard = format!("[ -n \"$(ip -o address show dev {ha} to {})\" ] || exit 0", token.addr());
    (!pings.is_empty()).then(|| format!("#!/bin/sh\n{guard}\n{pings}"))
}
