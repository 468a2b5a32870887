//! Each half of the metadata service with stock Neutron's other half.

#[path = "../metadata/service.rs"]
mod service;

use isospin_lab::{Builder, Flavor, Lab, Result, Role, eventually};
use service::{assert_each_gets_its_own, boot, nova};

fn cloud() -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).role(Role::Metadata, &[1]).set(
        "DEFAULT",
        "enable_isolated_metadata",
        "true",
    )
}

#[test]
fn stock_haproxy_reaches_our_agent_and_our_proxy_takes_over_for_the_stock_agent() -> Result<()> {
    let lab = cloud().stock(&[Role::Dhcp]).rootwrap().up()?;
    // Stock serves metadata over IPv6 only on a host whose new devices get IPv6, which a lab node's do not.
    lab.node(1).sysctl(&[("ipv6/conf/default/disable_ipv6", "0")])?;
    let (node, _nova) = (lab.node(1), nova(&lab)?);
    let ((red, _), (blue, _)) = (boot(&lab, "red")?, boot(&lab, "blue")?);
    assert_each_gets_its_own(&red, &blue)?;
    let haproxies = || node.daemons("haproxy", "ns-metadata-proxy").len();
    assert_eq!(haproxies(), 2);

    node.swap(Role::Dhcp, Flavor::Isospin)?;
    node.swap(Role::Metadata, Flavor::Stock)?;
    eventually("the end of stock's proxies", || Ok(haproxies() == 0))?;
    assert_each_gets_its_own(&red, &blue)
}

#[test]
fn both_halves_work_under_the_stock_server() -> Result<()> {
    let lab = cloud().stock(&[Role::Server]).up()?;
    let _nova = nova(&lab)?;
    assert_each_gets_its_own(&boot(&lab, "red")?.0, &boot(&lab, "blue")?.0)
}
