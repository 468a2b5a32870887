//! Connections through an HA router's shared address, across fail-overs.

use isospin_lab::{Builder, Host, OUTSIDE_IP, Report, Result, Traffic, eventually, wait_within};

use crate::pair::{Pair, SLOW};

pub fn with_conntrackd(lab: Builder) -> Builder {
    // The lab's default is too long for a socket's path.
    lab.set("DEFAULT", "ha_conntrackd_enabled", "true").set("DEFAULT", "ha_confs_path", "$state_path/ha")
}

/// Waits until the node's conntrackd has a copy of each of the guest's TCP connections.
pub fn wait_copied(pair: &Pair, node: &Host) -> Result<()> {
    let configuration = node.path(&format!("lib/ha/{}/conntrackd.conf", pair.site.router.id()));
    let established = |table: String| table.lines().filter(|line| line.contains("ESTABLISHED")).count();
    let open = pair.guest.sh("ss -Htn state established")?.lines().count();
    wait_within(SLOW, "the standby has the connections", || {
        Ok((established(node.run(&["conntrackd", "-C", &configuration, "-e"])?) >= open).then_some(()))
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

/// A connection each way round: one that is older than the last fail-over must be copied back.
pub fn outlive_two_fail_overs(pair: &Pair) -> Result<Vec<Report>> {
    let _echo = pair.site.lab.outside().serve(7)?;
    let mut streams = Vec::new();
    for _ in 0..2 {
        let (active, standby) = pair.settled()?;
        streams.push(pair.guest.stream_tcp(OUTSIDE_IP, 7)?);
        wait_copied(pair, standby)?;
        fail_over(pair, (active, standby), || streams.iter().try_for_each(Traffic::wait_flowing))?;
        assert_eq!(pair.settled()?.0.name(), standby.name());
    }
    let reports = Vec::from_iter(streams.into_iter().map(Traffic::stop));
    reports.iter().try_for_each(Report::lossless).map(|()| reports)
}
