//! Routed networks, with stock Neutron as the server or as the agents.

#[path = "../dhcp/racks.rs"]
mod racks;
#[path = "../routers/segments.rs"]
mod segments;

use std::{collections::BTreeSet, fs};

use isospin_lab::{Builder, Flavor, Lab, Result, Role, wait_within};
use racks::{Racks, SLOW};

const TWO_VLANS: [(&str, Option<u16>); 2] = [("physnet1", Some(100)), ("physnet2", Some(200))];

fn cloud() -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 2).physnets(2).service("segments");
    lab.role(Role::L3, &[]).role(Role::Metadata, &[])
}

#[test]
fn our_dhcp_agent_serves_two_segments_under_a_stock_server() -> Result<()> {
    let racks = Racks::new(cloud().stock(&[Role::Server]).up()?, &TWO_VLANS)?;
    racks.boot_everywhere()?;
    racks.wait_verified()?;
    racks.follow_changes()
}

#[test]
fn two_segments_go_to_a_stock_dhcp_agent_and_back() -> Result<()> {
    let racks = Racks::new(cloud().rootwrap().up()?, &TWO_VLANS)?;
    let node = racks.lab.node(1);
    let ports = || Ok::<_, anyhow::Error>(BTreeSet::from_iter(racks.dhcp_ports()?.iter().map(|it| it.id().to_owned())));
    let guests = racks.boot_everywhere()?;
    let (ours, before) = (node.daemon("dnsmasq", racks.network.id())?, ports()?);

    // Otherwise the second of stock's dnsmasqs finds the port of DNS taken by the first, and ends.
    fs::write(node.path("etc/dnsmasq.conf"), "port=0\n")?;
    node.set("DEFAULT", "dnsmasq_config_file", &node.path("etc/dnsmasq.conf"))?;
    node.swap(Role::Dhcp, Flavor::Stock)?;
    wait_within(SLOW, "stock has replaced our dnsmasq with one for each segment", || {
        let running = node.daemons("dnsmasq", racks.network.id());
        Ok((running.len() == 2 && !running.contains(&ours)).then_some(()))
    })?;
    // No new guests, since between its syncs stock 29 keeps only one segment's subnets, and updates only that dnsmasq.
    for guest in &guests {
        assert_eq!(wait_within(SLOW, "a lease from stock", || guest.dhcp().map(Some))?.ip, guest.ip());
    }

    node.swap(Role::Dhcp, Flavor::Isospin)?;
    racks.wait_verified()?;
    assert_eq!(node.daemons("dnsmasq", racks.network.id()).len(), 1);
    racks.boot_everywhere()?;
    assert_eq!(ports()?, before);
    Ok(())
}

#[test]
fn stock_l3_agents_get_the_routers_of_their_segments() -> Result<()> {
    segments::routers_run_on_their_segments(&segments::cloud().stock(&[Role::L3]).up()?)
}
