//! An HA router's two hosts.

use isospin_lab::{Lab, Result, Role, eventually};

use crate::{
    pair::{IPV6_GATEWAY, Pair, plug, wait_verified},
    site::Site,
};

#[test]
fn an_agent_restart_moves_nothing_and_a_lost_node_moves_everything() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).role(Role::L3, &[1, 2]).role(Role::Dhcp, &[]).ha();
    let pair = Pair::new(Site::new(lab.set("DEFAULT", "ha_vrrp_advert_int", "1").up()?)?)?;
    let (site, outside) = (&pair.site, pair.site.lab.outside());
    let (_, public) = site.floating_ip(Some(&plug(site, 3, &pair.network)?))?;
    let (first, second) = pair.settled()?;
    let advertisers = || [first, second].map(|node| node.daemons("radvd", site.router.id()).len());
    let keepalived = pair.keepalived(first)?;

    let pings = outside.stream_ping(public)?;
    first.role(Role::L3).crash_and_start()?;
    [first, second].into_iter().try_for_each(wait_verified)?;
    pings.stop().lossless()?;
    assert_eq!((pair.settled()?.0.name(), pair.keepalived(first)?, advertisers()), (first.name(), keepalived, [1, 0]));

    pair.cut_off(first)?;
    outside.ping(public)?;
    pair.guest.ping(IPV6_GATEWAY)?;
    pair.rejoin(first)?;
    assert_eq!(pair.settled()?.0.name(), second.name());
    eventually("radvd has moved", || Ok(advertisers() == [0, 1]))
}
