//! Connections through an HA router's shared address, across fail-overs.

use isospin_lab::{Builder, Host, OUTSIDE_IP, Report, Result, Traffic, eventually, wait_within};

use crate::pair::{Pair, SLOW};

pub fn with_conntrackd(lab: Builder) -> Builder {
    // The lab's default is too long for a socket's path.
    lab.set("DEFAULT", "ha_conntrackd_enabled", "true").set("DEFAULT", "ha_confs_path", "$state_path/ha")
}

/// Waits until the node's conntrackd has a copy of each of the guest's TCP connections.
pub fn wait_copied(pair: &Pair, node: &Host) -> Result<()> {
    wait_cached(pair, node, "-e", "the standby has the connections")
}

fn wait_cached(pair: &Pair, node: &Host, cache: &str, what: &str) -> Result<()> {
    let configuration = node.path(&format!("lib/ha/{}/conntrackd.conf", pair.site.router.id()));
    let established = |table: String| table.lines().filter(|line| line.contains("ESTABLISHED")).count();
    let open = pair.guest.sh("ss -Htn state established")?.lines().count();
    wait_within(SLOW, what, || {
        Ok((established(node.run(&["conntrackd", "-C", &configuration, cache])?) >= open).then_some(()))
    })
}

/// Cuts the active node off until `meanwhile` returns, and brings it back as the standby.
pub fn fail_over(pair: &Pair, (from, to): (&Host, &Host), meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let gateway = pair.site.gateway_ip()?;
    pair.cut_off(from)?;
    eventually("the standby leads", || pair.has(to, gateway))?;
    meanwhile()?;
    pair.rejoin(from)
}

/// Keeps the streams from a node until it has committed its copies. Stock does that well after it has the addresses,
/// and resets a connection that sends a segment in between.
fn hold_until_committed<'a>(pair: &'a Pair, node: &'a Host) -> Result<impl FnOnce() -> Result<()> + 'a> {
    let namespace = pair.namespace(node);
    let chain = "chain hold { type filter hook prerouting priority raw; tcp sport 7 drop; tcp dport 7 drop; }";
    namespace.run(&["nft", &format!("table ip hold {{ {chain}; }}")])?;
    Ok(move || {
        wait_cached(pair, node, "-i", "the new active node has committed the connections")?;
        namespace.run(&["nft", "delete table ip hold"]).map(drop)
    })
}

/// A connection each way round: one that is older than the last fail-over must be copied back. `stock` is the node
/// with a stock agent, if there is one.
pub fn outlive_two_fail_overs(pair: &Pair, stock: Option<&Host>) -> Result<Vec<Report>> {
    let _echo = pair.site.lab.outside().serve(7)?;
    let mut streams = Vec::new();
    for _ in 0..2 {
        let (active, standby) = pair.settled()?;
        streams.push(pair.guest.stream_tcp(OUTSIDE_IP, 7)?);
        wait_copied(pair, standby)?;
        let to_stock = stock.filter(|node| node.name() == standby.name());
        let release = to_stock.map(|node| hold_until_committed(pair, node)).transpose()?;
        fail_over(pair, (active, standby), || {
            release.map_or(Ok(()), |release| release())?;
            streams.iter().try_for_each(Traffic::wait_flowing)
        })?;
        assert_eq!(pair.settled()?.0.name(), standby.name());
    }
    let reports = Vec::from_iter(streams.into_iter().map(Traffic::stop));
    reports.iter().try_for_each(Report::lossless).map(|()| reports)
}
