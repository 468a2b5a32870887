//! The L3 agent, with real packets between guests and the lab's outside host.

mod connections;
mod following;
mod ha;
pub mod limits;
mod pair;
mod recovery;
mod segments;
mod site;
mod stock;
mod traffic;

use isospin_lab::{Builder, Lab, Result, Role};

fn standalone() -> Builder {
    Lab::standalone(env!("CARGO_BIN_EXE_isospin")).role(Role::L3, &[1])
}

#[test]
fn floating_ips_and_the_gateway_keep_to_their_own_limits() -> Result<()> {
    let site = site::Site::new(standalone().up()?)?;
    limits::limits_hold(&site, 1, (site.node(), "qrouter"), (site.node(), "qrouter"))
}

#[test]
fn routers_run_on_their_segments() -> Result<()> {
    segments::routers_run_on_their_segments(&segments::cloud().up()?)
}
