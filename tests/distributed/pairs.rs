//! An address that several ports list, behind a distributed router.

use isospin_lab::{Guest, Resource, Result, eventually, json};

use crate::site::Site;

const SHARED: [&str; 2] = ["198.19.13.99", "fd19:0:0:13::99"];

/// Prefixes that the ports list too, and an address in each.
const PREFIXES: [&str; 2] = ["198.19.13.112/28", "fd19:0:0:13:1::/80"];
const IN_PREFIXES: [&str; 2] = ["198.19.13.115", "fd19:0:0:13:1::5"];

fn with_length(address: impl ToString) -> String {
    let address = address.to_string();
    format!("{address}/{}", if address.contains(':') { 64 } else { 24 })
}

fn dual_stack(site: &Site, number: u8) -> Result<Resource> {
    let network = site.lab.api().create("networks", json!({}))?;
    for cidr in [format!("198.19.{number}.0/24"), format!("fd19:0:0:{number}::/64")] {
        let gateway = cidr.replace("0/24", "1").replace("/64", "1");
        let pool = json!({"start": format!("{gateway}0"), "end": format!("{gateway}9")});
        let subnet = site.lab.api().subnet(
            &network,
            &cidr,
            json!({"enable_dhcp": false, "gateway_ip": gateway, "allocation_pools": [pool]}),
        )?;
        site.attach(subnet.id())?;
    }
    Ok(network)
}

fn plug(site: &Site, node: usize, network: &Resource, number: u8, pairs: &[&str]) -> Result<Guest> {
    let pairs: Vec<_> = pairs.iter().map(|address| json!({"ip_address": address})).collect();
    let guest = site.lab.plug(node, &site.lab.api().port_with(network, json!({"allowed_address_pairs": pairs}))?)?;
    for address in guest.port().ips() {
        guest.add_address(&with_length(address))?;
    }
    guest.sh(format!("ip route add default via 198.19.{number}.1"))?;
    // The router's advertisement may have come first.
    guest.sh(format!("ip route replace default via fd19:0:0:{number}::1"))?;
    site.lab.api().wait_active(guest.port()).map(|()| guest)
}

/// Guests are on nodes 2 and 3, and the client on node 2.
pub fn the_routers_copies_follow_the_holder(site: &Site) -> Result<()> {
    let (back, front) = (dual_stack(site, 13)?, dual_stack(site, 14)?);
    let client = plug(site, 2, &front, 14, &[])?;
    let (listed, held) = ([SHARED, PREFIXES].concat(), [SHARED, IN_PREFIXES].concat());
    let guests = [plug(site, 3, &back, 13, &listed)?, plug(site, 2, &back, 13, &listed)?];
    let reaches = || held.iter().try_for_each(|address| client.ping(address));
    let take = |guest: &Guest| {
        // The kernel then announces its addresses as keepalived would.
        guest.sysctl(&[("ipv4/conf/eth0/arp_notify", "1"), ("ipv6/conf/eth0/ndisc_notify", "1")])?;
        held.iter().try_for_each(|address| guest.add_address(&with_length(address)))?;
        guest.sh(format!("ip link set eth0 address {}", guest.mac()))
    };
    take(&guests[1])?;
    reaches()?;
    for address in &held {
        guests[1].sh(format!("ip address del {} dev eth0", with_length(address)))?;
    }
    take(&guests[0])?;
    reaches()?;

    // Nothing announces the holder again, so the copy has to ask.
    let copy = site.lab.node(2).netns(&format!("qrouter-{}", site.router.id()));
    let entries = || copy.sh("ip neighbour show nud permanent | sort");
    let before = entries()?;
    copy.sh("ip neighbour flush all nud all")?;
    eventually("the entries are back", || Ok(entries()? == before))?;
    reaches()?;

    // Removing the device would otherwise cost a tunnelled packet now and then, whatever the agents do.
    site.lab.node(2).disable_datapath_cache()?;
    let streams = SHARED.map(|address| client.stream_ping(address));
    guests[1].unplug()?;
    site.lab.api().delete(guests[1].port())?;
    eventually("the deleted port's entries go", || Ok(!entries()?.contains(&guests[1].mac().to_string())))?;
    streams.into_iter().try_for_each(|stream| {
        let stream = stream?;
        stream.wait_flowing().and_then(|()| stream.stop().lossless())
    })
}
