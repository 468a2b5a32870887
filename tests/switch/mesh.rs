//! Checks of a cloud of three nodes.

use isospin_lab::{Guest, Host, Lab, Result, eventually};

use crate::support::*;

pub const TYPES: [&str; 3] = ["vxlan", "gre", "geneve"];

/// Guests on three nodes take leases and reach each other, and a network with the same addresses hears nothing of it.
pub fn carries(lab: &Lab, kind: &str) -> Result<()> {
    let (network, other) = (lab.api().network_of(kind, "198.19.0.0/24")?, open_network(lab, kind)?);
    let guests = (1..=3).map(|node| lab.boot(node, &network)).collect::<Result<Vec<_>>>()?;
    let stranger = guest(lab, 2, &other, 11)?;
    let overheard = stranger.capture("eth0", &format!("ether src {}", guests[0].mac()))?;
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        guests[from].ping(guests[to].ip())?;
    }
    anyhow::ensure!(overheard.frames()?.is_empty(), "{kind} leaks: {}", overheard.text()?);
    Ok(())
}

/// The remote addresses of a node's tunnel ports.
pub fn tunnels(node: &Host) -> Result<Vec<String>> {
    let options = node.vsctl("--bare --columns=options list Interface")?;
    let mut remotes: Vec<_> =
        options.split_whitespace().filter_map(|option| option.strip_prefix("remote_ip=")).collect();
    remotes.sort_unstable();
    Ok(remotes.into_iter().map(str::to_owned).collect())
}

/// Waits until each guest's network floods to the nodes of the others, and to no further one.
pub fn floods_exactly(guests: &[&Guest]) -> Result<()> {
    for (index, guest) in guests.iter().enumerate() {
        let node = guest.node();
        let mut others: Vec<_> =
            guests.iter().map(|other| other.node().name()).filter(|&name| name != node.name()).collect();
        others.dedup();
        eventually(&format!("{} to flood to {others:?}", node.name()), || {
            let tag = node.tag(&guest.interface())?.unwrap_or_default();
            let flood = node.ofctl(format!("dump-flows br-tun table=22,dl_vlan={tag}"))?;
            anyhow::ensure!(flood.matches("output:").count() == others.len(), "{flood}");
            Ok(true)
        })?;
        let next = guests[(index + 1) % guests.len()];
        reaches(guest, &listen(next)?, "flood")?;
    }
    Ok(())
}
