//! NDP proxies, with an outside host that takes the guests' subnet for a part of its own link.

use anyhow::ensure;
use isospin_lab::{Api, Guest, Namespace, Resource, Result, eventually, json, wait_within};

use crate::{pair::SLOW, site::Site};

pub const UPSTREAM: &str = "2001:db8:6::1";
const GUESTS_SUBNET: &str = "2001:db8:6::1:0/112";
const GUESTS_GATEWAY: &str = "2001:db8:6::1:1";

/// A guests' network in one IPv6 address scope with an external network.
pub struct Scope {
    pub network: Resource,
    pub subnet: Resource,
}

impl Scope {
    pub fn new(api: &Api, external: &Resource) -> Result<Self> {
        let scope = api.create("address-scopes", json!({"name": "routed", "ip_version": 6}))?;
        let pool = json!({
            "name": "routed", "address_scope_id": scope.id(), "prefixes": ["2001:db8:6::/64"], "default_prefixlen": 112,
        });
        let pool = api.create("subnetpools", pool)?;
        let subnet = |network: &Resource, cidr: &str, gateway: &str| {
            api.subnet(network, cidr, json!({"subnetpool_id": pool.id(), "enable_dhcp": false, "gateway_ip": gateway}))
        };
        subnet(external, "2001:db8:6::/112", UPSTREAM)?;
        let network = api.create("networks", json!({"port_security_enabled": false}))?;
        Ok(Self { subnet: subnet(&network, GUESTS_SUBNET, GUESTS_GATEWAY)?, network })
    }

    /// Puts it behind the site's router, and turns that router's proxies on.
    pub fn behind(site: &Site) -> Result<Self> {
        let scope = Self::new(site.lab.api(), &site.external)?;
        site.lab.outside().sh(format!("ip address add {UPSTREAM}/64 dev eth0 nodad"))?;
        site.attach(scope.subnet.id())?;
        enable(site, true)?;
        Ok(scope)
    }

    pub fn guest(&self, site: &Site, node: usize) -> Result<Guest> {
        let guest = site.lab.plug(node, &site.lab.api().port(&self.network)?)?;
        wait_within(SLOW, "the port is active", || site.lab.api().wait_active(guest.port()).map(Some))?;
        let address = guest.ip();
        guest.sh(format!(
            "ip address add {address}/112 dev eth0 nodad; ip route replace default via {GUESTS_GATEWAY}"
        ))?;
        guest.ping(GUESTS_GATEWAY)?;
        Ok(guest)
    }
}

pub fn enable(site: &Site, on: bool) -> Result<()> {
    site.lab.api().update(&site.router, json!({"enable_ndp_proxy": on})).map(drop)
}

/// Gives the guest a proxy, and waits until the outside reaches it.
pub fn publish(site: &Site, guest: &Guest) -> Result<Resource> {
    let proxy =
        site.lab.api().create("ndp_proxies", json!({"router_id": site.router.id(), "port_id": guest.port().id()}))?;
    wait_reached(site, guest, true).map(|()| proxy)
}

/// The outside has to find the guest anew each time.
pub fn wait_reached(site: &Site, guest: &Guest, is_reached: bool) -> Result<()> {
    let outside = site.lab.outside();
    eventually(&format!("the outside reaches {}: {is_reached}", guest.ip()), || {
        outside.sh("ip -6 neighbour flush all")?;
        Ok(outside.can_ping(guest.ip())? == is_reached)
    })
}

/// Waits until a namespace answers for just these guests.
pub fn wait_entries(namespace: &Namespace, guests: &[&Guest]) -> Result<()> {
    eventually(&format!("{} has {} proxy entries", namespace.name(), guests.len()), || {
        let listed = namespace.sh("ip -6 neighbour show proxy")?;
        let has_all = guests.iter().all(|guest| listed.contains(&format!("{} ", guest.ip())));
        ensure!(has_all && listed.lines().count() == guests.len(), "{listed}");
        Ok(true)
    })
}

/// Has the outside send a guest's packets to the gateway without asking for the guest.
pub fn route_to_gateway(site: &Site, guest: &Guest) -> Result<()> {
    let gateway = site.lab.api().list("ports?device_owner=network:router_gateway")?.remove(0).mac().link_local();
    site.lab.outside().sh(format!("ip route add {} via {gateway} dev eth0", guest.ip())).map(drop)
}

/// On a router that is not distributed. Returns a guest that has a proxy, and one that has none.
pub fn only_proxied_addresses_are_reached(site: &Site, node: usize) -> Result<[Guest; 2]> {
    let scope = Scope::behind(site)?;
    let (public, private) = (scope.guest(site, node)?, scope.guest(site, node)?);
    wait_reached(site, &public, false)?;
    publish(site, &public)?;
    ensure!(!site.lab.outside().can_ping(private.ip())?, "the router answers for an address that has no proxy");

    route_to_gateway(site, &private)?;
    site.lab.api().delete(&publish(site, &private)?)?;
    wait_reached(site, &private, false)?;
    wait_reached(site, &public, true).map(|()| [public, private])
}

/// The router's network node is `node1`. `node2` has the mode `dvr`, and `node3` has `dvr_no_external`.
pub fn each_guest_is_answered_for_from_its_way_out(site: &Site) -> Result<[Guest; 2]> {
    let scope = Scope::behind(site)?;
    let (near, far, private) = (scope.guest(site, 2)?, scope.guest(site, 3)?, scope.guest(site, 2)?);
    let (fip, snat) = ways_out(site);
    for guest in [&near, &far] {
        site.lab.api().delete(&publish(site, guest)?)?;
        wait_reached(site, guest, false)?;
        publish(site, guest)?;
    }
    wait_entries(&fip, &[&near])?;
    wait_entries(&snat, &[&far])?;
    ensure!(!site.lab.outside().can_ping(private.ip())?, "the outside reaches an address that has no proxy");
    Ok([near, far])
}

/// The `fip-` namespace of `node2`, and the `snat-` namespace.
pub fn ways_out(site: &Site) -> (Namespace, Namespace) {
    let fip = site.lab.node(2).netns(&format!("fip-{}", site.external.id()));
    (fip, site.node().netns(&format!("snat-{}", site.router.id())))
}
