//! All four agents of a node, swapped both ways in containers while a guest sends traffic.

#[path = "../containers/cloud.rs"]
pub mod cloud;
#[path = "../routers/site.rs"]
pub mod site;

use cloud::{AGENTS, Cloud, IPV6_GATEWAY, SLOW, isospin, wait_healthy};
use isospin_lab::{Flavor, Host, Installer, Lab, OUTSIDE_IP, Report, Result, Role, wait_within};

#[test]
fn kollas_containers_are_swapped_both_ways_under_a_stock_server() -> Result<()> {
    there_and_back(Installer::Kolla, &[Role::Server])
}

#[test]
fn helms_containers_are_swapped_both_ways_under_our_server() -> Result<()> {
    there_and_back(Installer::Helm, &[])
}

fn there_and_back(installer: Installer, stock: &[Role]) -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).stock(stock).stock_on(1, &AGENTS).rootwrap();
    let cloud = Cloud::new(lab, &[installer])?;
    let node = cloud.site.node();
    cloud.site.lab.nodes().try_for_each(Host::disable_datapath_cache)?;
    let daemons = cloud.daemons(node)?;
    assert_eq!(daemons[0].command_line().contains(" -k "), installer == Installer::Kolla);
    stands_back(node, installer)?;

    let there = measure(&cloud, "taking over", || {
        swap(node, installer, Flavor::Isospin)?;
        wait_healthy(node)
    })?;
    let were_adopted = cloud.daemons(node)? == daemons;
    cloud.serves_a_newcomer()?;

    let back = measure(&cloud, "going back", || {
        cloud.site.lab.return_switch_to_stock(node, || swap(node, installer, Flavor::Stock))?;
        for role in AGENTS {
            let release = || isospin(node, role, &role.capabilities(), &["release", role.name()]);
            println!("{}", wait_within(SLOW, "stock has taken over", || release().map(Some))?);
        }
        Ok(())
    })?;
    assert_eq!(node.vsctl("get-controller br-int")?, "tcp:127.0.0.1:6633");
    cloud.serves_a_newcomer()?;
    assert_eq!(were_adopted, installer == Installer::Kolla);
    there.iter().chain(&back).try_for_each(Report::lossless)
}

/// Beside a running stock agent, ours refuses to start or does not join the broker.
fn stands_back(node: &Host, installer: Installer) -> Result<()> {
    for role in AGENTS {
        let mut argv = node.isospin_container(role, &role.capabilities())?;
        argv.extend(["agent".to_owned(), role.to_string()].into_iter().chain(node.config_args(&[role])));
        let early = node.spawn(&format!("early-{role}"), &argv)?;
        if installer == Installer::Helm && matches!(role, Role::Dhcp | Role::L3) {
            let is_named = || Ok(node.isospin(&["tree"])?.contains(&role.binary()));
            early.wait_until("waits for the stock agent", is_named)?;
            early.stop()?;
        } else {
            assert!(!early.exit_status()?.success() && early.log().contains(&role.binary()), "{}", early.log());
        }
    }
    Ok(())
}

fn swap(node: &Host, installer: Installer, flavor: Flavor) -> Result<()> {
    for role in AGENTS {
        node.role(role).stop()?;
        // A pod's state_path goes with the pod.
        let files = match role {
            Role::Dhcp if installer == Installer::Helm => "dhcp",
            Role::L3 if installer == Installer::Helm => "ra external ns-metadata-proxy",
            _ => "",
        };
        node.sh(format!("cd {}; rm -rf {files}", node.path("lib")))?;
        node.cast(role, flavor)?.start()?;
    }
    Ok(())
}

/// Does `act` under pings to the guest's floating IP and from the guest, and a TCP stream.
fn measure(cloud: &Cloud, what: &str, act: impl FnOnce() -> Result<()>) -> Result<[Report; 3]> {
    let (site, guest, outside) = (&cloud.site, &cloud.guest, cloud.site.lab.outside());
    let public = match site.lab.api().list("floatingips")?.first() {
        Some(floating) => floating.text("floating_ip_address").parse()?,
        None => site.floating_ip(Some(guest))?.1,
    };
    wait_within(SLOW, "the floating IP answers", || Ok(outside.can_ping(public)?.then_some(())))?;
    let _echo = outside.serve(7)?;
    let streams = [outside.stream_ping(public)?, guest.stream_ping(IPV6_GATEWAY)?, guest.stream_tcp(OUTSIDE_IP, 7)?];
    streams.iter().try_for_each(|stream| stream.wait_flowing())?;
    act()?;
    // The datapath's cache could hide a missing flow.
    site.node().flush_datapath()?;
    streams.iter().try_for_each(|stream| stream.wait_flowing())?;
    let reports = streams.map(|stream| stream.stop());
    println!("{what}: {reports:?}");
    Ok(reports)
}
