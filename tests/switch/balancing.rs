//! Checks of a VIP behind three external load balancers.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::ensure;
use isospin_lab::{Guest, Host, Result, eventually};

/// Enough that a live balancer gets none only once in 400,000 rounds.
const CONNECTIONS: usize = 32;

/// Waits until a round of connections all succeed, and reach exactly these balancers.
pub fn spreads_over(client: &Guest, vip: IpAddr, balancers: &[usize]) -> Result<()> {
    eventually(&format!("connections to {vip} to spread over balancers {balancers:?}"), || {
        let reached = (0..CONNECTIONS).map(|_| client.balanced_to(vip)).collect::<Result<BTreeSet<_>>>()?;
        ensure!(reached.iter().eq(balancers), "they reach {reached:?}");
        Ok(true)
    })
}

/// The tunnel bridge's groups, as `ovs-ofctl` prints them.
pub fn groups(node: &Host) -> Result<Vec<String>> {
    let dump = node.sh("ovs-ofctl -O OpenFlow15 dump-groups br-tun")?;
    Ok(dump.lines().skip(1).map(|line| line.trim().to_owned()).collect())
}

/// What `isospin trace` says of a connection from the guest to the VIP.
pub fn trace(client: &Guest, vip: IpAddr) -> Result<String> {
    let arguments = ["trace", client.port().id(), "--to", &vip.to_string(), "--dport", "80"];
    Ok(String::from_utf8(client.node().try_isospin(&arguments)?.stdout)?)
}
