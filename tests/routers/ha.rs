//! An HA router's two hosts.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use isospin_lab::{Lab, Result, Role, eventually};

use crate::{
    pair::{IPV6_GATEWAY, Pair, plug, wait_verified},
    site::Site,
};

#[test]
fn an_agent_restart_moves_nothing_and_a_lost_node_moves_everything() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).role(Role::L3, &[1, 2]).role(Role::Dhcp, &[]).ha();
    let lab = lab.set("DEFAULT", "ha_vrrp_auth_password", "madeup42");
    let pair = Pair::new(Site::new(lab.set("DEFAULT", "ha_vrrp_advert_int", "1").up()?)?)?;
    let (site, outside) = (&pair.site, pair.site.lab.outside());
    let (_, public) = site.floating_ip(Some(&plug(site, 3, &pair.network)?))?;
    let (first, second) = pair.settled()?;
    let advertisers = || [first, second].map(|node| node.daemons("radvd", site.router.id()).len());
    let keepalived = pair.keepalived(first)?;

    // As a stock agent leaves it, which runs as the owner of the state directory.
    let configuration = first.state_dir().join(format!("ha_confs/{}/keepalived.conf", site.router.id()));
    let access = || fs::metadata(&configuration).map(|found| (found.mode() & 0o777, found.uid()));
    assert_eq!(access()?, (0o600, 0));
    chown(first.state_dir(), Some(4242), None)?;
    fs::set_permissions(&configuration, fs::Permissions::from_mode(0o644))?;

    let pings = outside.stream_ping(public)?;
    first.role(Role::L3).crash_and_start()?;
    [first, second].into_iter().try_for_each(wait_verified)?;
    for node in [first, second] {
        node.crash_actor("/l3/ha-states")?;
        wait_verified(node)?;
    }
    pings.stop().lossless()?;
    assert_eq!(access()?, (0o600, 4242));
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(first)?, advertisers()), (first.name(), keepalived, [1, 0]));

    pair.cut_off(first)?;
    outside.ping(public)?;
    pair.guest.ping(IPV6_GATEWAY)?;
    pair.rejoin(first)?;
    assert_eq!(pair.settled()?.0.name(), second.name());
    eventually("radvd has moved", || Ok(advertisers() == [0, 1]))
}
