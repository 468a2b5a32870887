//! The runbook in docs/swap.md, followed on a node of a stock cloud while its guests send traffic.

mod scene;

use std::collections::BTreeSet;

use isospin_lab::{Flavor, Host, Result, Role, eventually};
use scene::{BRIDGES, Scene, cookies};

const ROLES: [Role; 2] = [Role::Ovs, Role::Dhcp];

#[test]
fn a_node_with_the_openvswitch_firewall_is_taken_over_and_handed_back() -> Result<()> {
    there_and_back("openvswitch")
}

#[test]
fn a_node_with_the_hybrid_firewall_is_taken_over_and_handed_back() -> Result<()> {
    there_and_back("iptables_hybrid")
}

fn there_and_back(firewall: &str) -> Result<()> {
    let scene = Scene::new(firewall)?;
    let node = scene.node();
    let (identity, ports) = (scene.identity()?, scene.ports()?);
    let stock_cookies = cookies(node)?;
    refuses_before_changing_anything(&scene)?;
    let takeover = scene.measure("the take-over", || scene.while_ports_stay_active(|| take_over(node)))?;
    takeover.iter().try_for_each(|report| report.lossless())?;
    assert_eq!(scene.identity()?, identity);
    assert_eq!(scene.ports()?, ports);
    let our_cookies = cookies(node)?;
    assert!(our_cookies.is_disjoint(&stock_cookies), "flows of the stock agent are left");
    scene.serves_and_filters()?;

    let back = scene.measure("going back", || {
        give_to_stock(&scene)?;
        println!("{}", isospin(node, &["release", "ovs,dhcp"])?);
        Ok(())
    })?;
    assert_eq!(scene.identity()?, identity);
    assert_eq!(traces(node, &our_cookies)?, [""; 0]);
    assert!(isospin(node, &["release", "ovs,dhcp"])?.lines().all(|line| line.ends_with("nothing was left")));
    scene.serves_and_filters()?;
    back.iter().try_for_each(|report| report.lossless())
}

/// Runs an isospin command with the files of both agents.
fn isospin(node: &Host, command: &[&str]) -> Result<String> {
    let files = node.config_args(&ROLES);
    node.isospin(&[command, &files.iter().map(String::as_str).collect::<Vec<_>>()].concat())
}

fn refuses_before_changing_anything(scene: &Scene) -> Result<()> {
    let node = scene.node();
    let before = (scene.identity()?, cookies(node)?);
    let said = format!("{:#}", isospin(node, &["agent", "ovs"]).unwrap_err());
    assert!(said.contains("neutron-openvswitch-agent"), "{said}");
    assert_eq!((scene.identity()?, cookies(node)?), before);
    Ok(())
}

fn take_over(node: &Host) -> Result<()> {
    node.take_over(&ROLES)?;
    eventually("stock's rules for the guests are gone", || {
        Ok(!node.sh("iptables-save; ip6tables-save")?.contains("--physdev"))
    })
}

/// Starts the stock agents in place of whichever run, and waits until they have finished with the switch.
fn give_to_stock(scene: &Scene) -> Result<()> {
    let node = scene.node();
    scene.lab.return_switch_to_stock(node, || ROLES.iter().try_for_each(|&role| node.swap(role, Flavor::Stock)))?;
    scene.settle()
}

/// Whatever of isospin's can still be found on a node.
fn traces(node: &Host, our_cookies: &BTreeSet<String>) -> Result<Vec<String>> {
    let mut found: Vec<String> = cookies(node)?.intersection(our_cookies).cloned().collect();
    let mut listings = vec![node.sh("ovsdb-client dump; nft list tables; find /run -mindepth 1")?];
    listings.push(node.run(&["find", &node.path("lib"), "-mindepth", "1", "-printf", "%P\n"])?);
    for name in node.netns_names()? {
        listings.push(node.netns(&name).run(&["nft", "list", "tables"])?);
    }
    found.extend(
        listings.iter().flat_map(|text| text.lines()).filter(|line| line.contains("isospin")).map(str::to_owned),
    );
    for bridge in BRIDGES {
        let extras = node.ofctl(format!("dump-groups {bridge}"))? + &node.ofctl(format!("dump-meters {bridge}"))?;
        found.extend(
            extras.lines().filter(|line| line.contains("group_id=") || line.contains("meter=")).map(str::to_owned),
        );
    }
    Ok(found)
}
