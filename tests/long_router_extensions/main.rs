//! The L3 agent's optional extensions on highly available and distributed routers.

#[path = "../router_extensions/helpers.rs"]
pub mod helpers;
#[path = "../routers/pair.rs"]
pub mod pair;
#[path = "../router_extensions/proxies.rs"]
pub mod proxies;
#[path = "../routers/site.rs"]
pub mod site;

use isospin_lab::{Builder, Lab, Result, Role, json};

use self::{
    pair::{Pair, plug, wait_verified},
    site::Site,
};

fn cloud(nodes: usize, extension: &str) -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).service(extension)
}

fn highly_available(extension: &str) -> Result<Site> {
    let lab = cloud(3, extension).role(Role::L3, &[1, 2]).role(Role::Dhcp, &[]).ha();
    Site::new(lab.set("DEFAULT", "ha_vrrp_advert_int", "1").up()?)
}

#[test]
fn a_standby_has_the_conntrack_helpers_and_needs_no_agent_to_take_over() -> Result<()> {
    let pair = Pair::new(highly_available("conntrack_helper")?)?;
    helpers::only_helped_ports_work(&pair.site, &pair.guest)?;
    let (active, standby) = pair.settled()?;
    wait_verified(standby)?;
    standby.role(Role::L3).kill()?;
    pair.cut_off(active)?;
    helpers::Transfer::open(&pair.site, &pair.guest)?.flows()
}

#[test]
fn a_distributed_router_has_its_conntrack_helpers_on_the_network_node() -> Result<()> {
    let site = Site::new(cloud(2, "conntrack_helper").distributed(&[1]).up()?)?;
    let guest = plug(&site, 2, &site.network("198.19.0.0/24")?)?;
    let transfer = helpers::only_helped_ports_work(&site, &guest)?;
    site.node().role(Role::L3).crash_and_start()?;
    site.lab.nodes().try_for_each(wait_verified)?;
    transfer.flows()
}

#[test]
fn a_standby_is_silent_on_ndp_proxies_and_needs_no_agent_to_take_over() -> Result<()> {
    let pair = Pair::new(highly_available("ndp_proxy")?)?;
    let site = &pair.site;
    let [public, private] = proxies::only_proxied_addresses_are_reached(site, 3)?;
    let (active, standby) = pair.settled()?;
    [active, standby].into_iter().try_for_each(wait_verified)?;

    let icmp = |counter: &str| pair.namespace(standby).sh(format!("grep Icmp6{counter} /proc/net/snmp6"));
    let gateway = site.lab.api().list("ports?device_owner=network:router_gateway")?.remove(0);
    let (asked, filter) = (icmp("InNeighborSolicits")?, format!("ether src {}", gateway.mac()));
    // The active router has the same MAC address, and the standby hears its announcements.
    let sent = pair.namespace(standby).capture_sent(&format!("qg-{:.11}", gateway.id()), &filter)?;
    proxies::wait_reached(site, &public, true)?;
    proxies::wait_reached(site, &private, false)?;
    assert_ne!(icmp("InNeighborSolicits")?, asked);
    assert!(!sent.text()?.contains(&format!("tgt is {}", public.ip())), "{}", sent.text()?);

    standby.role(Role::L3).kill()?;
    pair.cut_off(active)?;
    proxies::wait_reached(site, &public, true)?;
    proxies::wait_reached(site, &private, false)
}

#[test]
fn a_distributed_routers_ndp_proxy_follows_its_guest_and_needs_no_network_node() -> Result<()> {
    let site = Site::new(cloud(3, "ndp_proxy").distributed(&[1]).l3_mode(3, "dvr_no_external").up()?)?;
    let [near, mut far] = proxies::each_guest_is_answered_for_from_its_way_out(&site)?;
    let (outside, node, (fip, snat)) = (site.lab.outside(), site.lab.node(2), proxies::ways_out(&site));
    let pings = [outside.stream_ping(near.ip())?, outside.stream_ping(far.ip())?];
    for host in [site.node(), node] {
        host.role(Role::L3).crash_and_start()?;
    }
    site.lab.nodes().try_for_each(wait_verified)?;
    pings.into_iter().try_for_each(|stream| stream.stop().lossless())?;

    // The outside would keep the gateway's MAC address for the guest, were the move not announced.
    outside.sh("ip ntable change name ndisc_cache dev eth0 delay_probe 600000")?;
    far.move_to(node)?;
    site.lab.api().update(far.port(), json!({"binding:host_id": node.name()}))?;
    proxies::wait_entries(&fip, &[&near, &far])?;
    proxies::wait_entries(&snat, &[])?;
    site.node().vswitchd().kill()?;
    [near, far].iter().try_for_each(|guest| outside.ping(guest.ip()))
}
