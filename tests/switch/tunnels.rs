//! Networks across three nodes.

use isospin_lab::{Lab, Result, eventually};

use crate::{mesh::*, support::*};

#[test]
fn with_l2population_every_type_carries_guests_and_tunnels_follow_ports() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 3).tunnels(&TYPES).up()?;
    let network = open_network(&lab, "vxlan")?;
    let (a, b) = (guest(&lab, 1, &network, 11)?, guest(&lab, 2, &network, 12)?);
    floods_exactly(&[&a, &b])?;
    assert_eq!((tunnels(lab.node(1))?, tunnels(lab.node(3))?), (vec![lab.node(2).tunnel_ip().to_string()], vec![]));

    eventually("the ARP entry", || Ok(lab.node(1).flows("br-tun")?.concat().contains("arp_tpa=198.19.0.12")))?;
    let requests = b.capture("eth0", &format!("arp and ether broadcast and ether src {}", a.mac()))?;
    a.ping(b.ip())?;
    assert_eq!(requests.frames()?.len(), 0, "the ARP responder did not answer");

    b.unplug()?;
    eventually("the tunnels to go", || Ok(tunnels(lab.node(1))?.is_empty() && tunnels(lab.node(2))?.is_empty()))?;
    TYPES.into_iter().chain(["vlan"]).try_for_each(|kind| carries(&lab, kind))?;
    lab.nodes().try_for_each(in_sync)
}
