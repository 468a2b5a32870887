//! The four agents as the user `neutron`, each in a container with only its own capabilities.

mod cloud;
#[path = "../routers/site.rs"]
pub mod site;

use cloud::{AGENTS, Cloud, isospin, status, wait_healthy};
use isospin_lab::{Host, Installer, Lab, Result, Role};

#[test]
fn the_agents_work_in_kollas_containers() -> Result<()> {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).ha().set("DEFAULT", "ha_vrrp_advert_int", "1");
    let cloud = Cloud::new(lab, &[Installer::Kolla])?;
    let node = cloud.site.node();
    let daemons = || anyhow::Ok((cloud.daemons(node)?, node.daemon("keepalived", cloud.site.router.id())?));
    let ([dnsmasq, radvd], keepalived) = daemons()?;
    assert!(keepalived.command_line().contains(" -n -l -D "), "the wrapper was passed over");
    assert_eq!(status(dnsmasq, "Uid")?, "65534");
    assert_eq!(node.vsctl("get Controller br-int max_backoff")?, "1000", "the agent is not the controller");

    let pings = cloud.guest.stream_ping(isospin_lab::OUTSIDE_IP)?;
    AGENTS.into_iter().try_for_each(|role| node.role(role).crash_and_start())?;
    wait_healthy(node)?;
    pings.stop().lossless()?;
    assert_eq!(daemons()?, ([dnsmasq, radvd], keepalived));

    node.vswitchd().crash_and_start()?;
    cloud.serves_a_newcomer()?;
    refusals(node)
}

fn refusals(node: &Host) -> Result<()> {
    for role in AGENTS {
        let (all, start) = (role.capabilities(), ["agent", role.name()]);
        let second = format!("{:#}", isospin(node, role, &all, &start).unwrap_err());
        assert!(second.contains("another isospin already runs"), "{second}");
        let Some((missing, others)) = all.split_last() else { continue };
        for command in [start, ["doctor", role.name()]] {
            let said = format!("{:#}", isospin(node, role, others, &command).unwrap_err());
            assert!(said.contains(&format!("missing CAP_{} (", missing.to_uppercase())), "{said}");
        }
    }
    let said = isospin(node, Role::Ovs, &Role::Ovs.capabilities(), &["doctor", "ovs"])?;
    assert!(said.contains("their controller on port 6633"), "{said}");
    Ok(())
}
