//! The L3 agent's optional extensions on a plain router, with real packets, and their service plugins' API.

mod api;
pub mod helpers;
#[path = "../routers/pair.rs"]
pub mod pair;
pub mod proxies;
#[path = "../routers/site.rs"]
pub mod site;

use isospin_lab::{Builder, Lab, OUTSIDE_IP, Result, Role, eventually};

use self::site::Site;

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

/// The service plugin and the agent's extension have one name.
fn standalone(extension: &str) -> Builder {
    let lab = Lab::standalone(ISOSPIN).role(Role::L3, &[1]).set("agent", "extensions", extension);
    lab.set("DEFAULT", "service_plugins", &format!("router,{extension}"))
}

/// What a command prints, whatever its exit status.
fn printed(site: &Site, arguments: &[&str]) -> Result<String> {
    Ok(String::from_utf8(site.node().try_isospin(arguments)?.stdout)?)
}

/// Waits until the router's line in the tree has these words. Its actor must never have crashed.
fn wait_note(site: &Site, words: &str) -> Result<()> {
    eventually(&format!("the tree says {words}"), || {
        let actor = site.node().actor(&format!("/l3/routers/{}/namespace", site.router.id()))?;
        assert_eq!(actor.restarts, 0);
        Ok(actor.note.is_some_and(|note| note.contains(words)))
    })
}

#[test]
fn conntrack_helpers_work_outlive_a_restart_and_fail_alone() -> Result<()> {
    let allowed = "ftp:tcp,tftp:udp,irc:tcp,absent:tcp";
    let site = Site::new(standalone("conntrack_helper").set("DEFAULT", "allowed_conntrack_helpers", allowed).up()?)?;
    let guest = site.lab.boot(1, &site.network("198.19.0.0/24")?)?;
    let transfer = helpers::only_helped_ports_work(&site, &guest)?;
    helpers::add(&site, "irc", "tcp", 6667)?;
    site.wait_verified()?;
    let trace = |port| printed(&site, &["trace", guest.port().id(), "--to", &OUTSIDE_IP.to_string(), "--dport", port]);
    assert!(trace("21")?.contains("conntrack helper \"ftp\"") && !trace("22")?.contains("conntrack helper"));

    site.lab.server().kill()?;
    site.lab.start()?;
    site.wait_verified()?;
    transfer.flows()?;
    site.namespace().sh("nft flush chain inet isospin helpers")?;
    helpers::Transfer::open(&site, &guest)?.flows()?;

    let absent = helpers::add(&site, "absent", "tcp", 7)?;
    helpers::add(&site, "tftp", "udp", 69)?;
    helpers::wait_tftp(&site, &guest, 69, true)?;
    let named = "on tcp port 7 is not in this kernel";
    wait_note(&site, &format!("3 conntrack helpers; left out: conntrack helper \"absent\" {named}"))?;
    let gateway = site.lab.api().list("ports?device_owner=network:router_gateway")?.remove(0);
    assert!(
        printed(&site, &["verify"])?.contains(named) && printed(&site, &["explain", gateway.id()])?.contains(named)
    );
    site.lab.api().delete(&absent)?;
    site.wait_verified()
}

#[test]
fn ndp_proxies_publish_their_addresses_alone_and_outlive_a_restart() -> Result<()> {
    let site = Site::new(standalone("ndp_proxy").up()?)?;
    let [public, private] = proxies::only_proxied_addresses_are_reached(&site, 1)?;
    wait_note(&site, "1 NDP proxies")?;
    assert!(printed(&site, &["explain", public.port().id()])?.contains(&format!("NDP proxy {}", public.ip())));
    let gateway = site.lab.api().list("ports?device_owner=network:router_gateway")?.remove(0);
    for (guest, words) in [(&public, "result: delivered"), (&private, "has no NDP proxy")] {
        let arguments = ["trace", gateway.id(), "--from", proxies::UPSTREAM, "--address", &guest.ip().to_string()];
        let journey = printed(&site, &arguments)?;
        assert!(journey.contains(words), "{journey}");
    }

    let pings = site.lab.outside().stream_ping(public.ip())?;
    site.lab.server().kill()?;
    site.namespace().sh(format!("ip neighbour add proxy {} dev qg-{:.11}", private.ip(), gateway.id()))?;
    site.lab.start()?;
    site.wait_verified()?;
    proxies::wait_entries(&site.namespace(), &[&public])?;
    pings.stop().lossless()?;

    proxies::enable(&site, false)?;
    proxies::wait_entries(&site.namespace(), &[])?;
    proxies::wait_reached(&site, &private, true)?;
    proxies::enable(&site, true)?;
    proxies::wait_reached(&site, &public, true)?;
    site.lab.api().delete(public.port())?;
    proxies::wait_entries(&site.namespace(), &[])
}

#[test]
fn an_agent_without_the_extensions_says_what_it_leaves_out() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).role(Role::L3, &[1]);
    let site = Site::new(lab.set("DEFAULT", "service_plugins", "router,ndp_proxy,conntrack_helper").up()?)?;
    helpers::add(&site, "ftp", "tcp", 21)?;
    wait_note(&site, "need conntrack_helper in [agent] extensions")?;
    proxies::Scope::behind(&site)?;
    wait_note(&site, "need ndp_proxy in [agent] extensions")?;
    assert!(printed(&site, &["verify"])?.contains("need ndp_proxy"));
    Ok(())
}
