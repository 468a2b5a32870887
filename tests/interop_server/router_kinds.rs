//! Distributed and HA routers on stock L3 and OVS agents. Nodes 1 and 2 are network nodes.

use isospin_lab::{Guest, Lab, OUTSIDE_IP, Resource, Result, Role, eventually, json, wait_within};

use crate::{
    pair::{Pair, SLOW, plug},
    site::{Site, seen_as},
    understood,
};

const STOCK_ROLES: [Role; 2] = [Role::Ovs, Role::L3];

/// One lab for all kinds, since stock agents are slow to start. The router changes kind between the steps.
#[test]
fn stock_agents_run_routers_of_each_kind() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).distributed(&[1, 2]).ha().stock(&STOCK_ROLES);
    let lab = lab.role(Role::Dhcp, &[]).role(Role::Metadata, &[]).set("DEFAULT", "ha_vrrp_advert_int", "1");
    let mut pair = Pair::new(Site::new(lab.up()?)?)?;
    let near = is_distributed(&pair)?;
    fails_over(&pair)?;
    println!("distributed and HA: done");

    become_kind(&mut pair, false, true)?;
    fails_over(&pair)?;
    println!("HA: done");

    become_kind(&mut pair, true, false)?;
    pair.guest.ping(near.ip())?;
    let agents = pair.site.lab.nodes().flat_map(|node| STOCK_ROLES.map(|role| node.role(role)));
    understood(agents.chain([pair.site.lab.server()]))
}

fn network(site: &Site, cidr: &str) -> Result<Resource> {
    let network = site.lab.api().create("networks", json!({"port_security_enabled": false}))?;
    site.attach(site.lab.api().subnet(&network, cidr, json!({"enable_dhcp": false}))?.id()).map(|()| network)
}

/// Answers with a guest on node 1, on another network than the pair's.
fn is_distributed(pair: &Pair) -> Result<Guest> {
    let (site, outside) = (&pair.site, pair.site.lab.outside());
    let green = network(site, "198.19.1.0/24")?;
    let (near, public) = (plug(site, 1, &green)?, plug(site, 3, &green)?);
    assert_eq!(seen_as(&pair.guest, (near.ip(), 80), &near, 80)?, pair.guest.ip());
    assert_eq!(seen_as(&pair.guest, (OUTSIDE_IP.into(), 80), &outside, 80)?, site.gateway_ip()?);

    let (floating, address) = site.floating_ip(Some(&public))?;
    site.lab.api().wait_status(&floating, "ACTIVE")?;
    assert_eq!(seen_as(&public, (OUTSIDE_IP.into(), 80), &outside, 80)?, address);
    let way_out = site.lab.node(3).netns(&format!("fip-{}", site.external.id()));
    assert!(way_out.sh("ip route")?.contains(&format!("{address} via")), "the floating IP is not on its guest's node");
    site.lab.api().delete(&floating)?;

    let neighbours =
        || site.lab.node(3).netns(&format!("qrouter-{}", site.router.id())).sh("ip neigh show nud permanent");
    assert!(neighbours()?.contains(&near.mac().to_string()));
    site.lab.api().delete(public.port())?;
    eventually("a deleted port is forgotten", || Ok(!neighbours()?.contains(&public.mac().to_string())))?;
    Ok(near)
}

fn fails_over(pair: &Pair) -> Result<()> {
    let (api, (first, second)) = (pair.site.lab.api(), pair.settled()?);
    let gateway =
        api.list(&format!("ports?device_id={}&device_owner=network:router_gateway", pair.site.router.id()))?;
    assert_eq!(gateway[0]["binding:host_id"], first.name());
    pair.cut_off(first)?;
    eventually("the binding follows", || Ok(api.show(&gateway[0])?["binding:host_id"] == second.name()))?;
    pair.guest.ping(OUTSIDE_IP)?;
    pair.rejoin(first)?;
    assert_eq!(pair.settled()?.0.name(), second.name());
    pair.guest.ping(OUTSIDE_IP)
}

fn become_kind(pair: &mut Pair, distributed: bool, ha: bool) -> Result<()> {
    let (lab, router) = (&pair.site.lab, &pair.site.router);
    lab.api().update(router, json!({"admin_state_up": false}))?;
    for node in lab.nodes() {
        eventually("the router goes", || Ok(!node.netns_names()?.concat().contains(router.id())))?;
    }
    lab.api().update(router, json!({"distributed": distributed, "ha": ha}))?;
    pair.site.router = lab.api().update(router, json!({"admin_state_up": true}))?;
    wait_within(SLOW, "the guest gets out", || Ok(pair.guest.can_ping(OUTSIDE_IP)?.then_some(())))
}
