//! The L3 agent's optional extensions on highly available and distributed routers.

#[path = "../router_extensions/helpers.rs"]
pub mod helpers;
#[path = "../routers/pair.rs"]
pub mod pair;
#[path = "../routers/site.rs"]
pub mod site;

use isospin_lab::{Builder, Lab, Result, Role};

use self::{
    pair::{Pair, plug, wait_verified},
    site::Site,
};

fn cloud(nodes: usize, extension: &str) -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), nodes).service(extension)
}

fn highly_available(extension: &str) -> Result<Site> {
    let lab = cloud(3, extension).role(Role::L3, &[1, 2]).role(Role::Dhcp, &[]).ha();
    Site::new(lab.set("DEFAULT", "ha_vrrp_advert_int", "1").up()?)
}

#[test]
fn a_standby_has_the_conntrack_helpers_and_needs_no_agent_to_take_over() -> Result<()> {
    let pair = Pair::new(highly_available("conntrack_helper")?)?;
    helpers::only_helped_ports_work(&pair.site, &pair.guest)?;
    let (active, standby) = pair.settled()?;
    wait_verified(standby)?;
    standby.role(Role::L3).kill()?;
    pair.cut_off(active)?;
    helpers::Transfer::open(&pair.site, &pair.guest)?.flows()
}

#[test]
fn a_distributed_router_has_its_conntrack_helpers_on_the_network_node() -> Result<()> {
    let site = Site::new(cloud(2, "conntrack_helper").distributed(&[1]).up()?)?;
    let guest = plug(&site, 2, &site.network("198.19.0.0/24")?)?;
    let transfer = helpers::only_helped_ports_work(&site, &guest)?;
    site.node().role(Role::L3).crash_and_start()?;
    site.lab.nodes().try_for_each(wait_verified)?;
    transfer.flows()
}
