//! Agents in containers through faults: ends that take the daemons along, and the switch's connection to its controller.

#[path = "../containers/cloud.rs"]
mod cloud;
#[path = "../routers/site.rs"]
pub mod site;

use std::{net::TcpListener, time::Duration};

use cloud::{AGENTS, Cloud, isospin, status, wait_healthy};
use isospin_lab::{Host, Installer, Lab, OUTSIDE_IP, Result, Role, State, eventually, holds_for};

const ISOSPIN: &str = env!("CARGO_BIN_EXE_isospin");

#[test]
fn in_helms_containers_daemons_end_with_their_agent_and_return_with_it() -> Result<()> {
    let cloud = Cloud::new(Lab::cloud(ISOSPIN, 2), &[Installer::Helm])?;
    let node = cloud.site.node();
    let [dnsmasq, radvd] = cloud.daemons(node)?;
    // CAP_NET_BIND_SERVICE, CAP_NET_ADMIN and CAP_NET_RAW.
    assert_eq!([status(dnsmasq, "Uid")?, status(dnsmasq, "CapPrm")?], ["65534", "0000000000003400"]);
    let agent = node.daemon("isospin", "agent ovs")?;
    assert_ne!(status(agent, "Uid")?, "0");
    assert_eq!(status(agent, "CapPrm")?, "0000000000003000");

    let pings = cloud.guest.stream_ping(OUTSIDE_IP)?;
    AGENTS.into_iter().try_for_each(|role| node.role(role).stop())?;
    assert!(!dnsmasq.is_running() && !radvd.is_running());
    AGENTS.into_iter().try_for_each(|role| node.role(role).start())?;
    wait_healthy(node)?;
    pings.stop().lossless()?;
    cloud.serves_a_newcomer()?;

    // A pass over the router finds radvd running.
    cloud.site.floating_ip(Some(&cloud.guest)).and_then(|(_, public)| cloud.site.lab.outside().ping(public))?;
    cloud.daemons(node)?.into_iter().try_for_each(|daemon| daemon.kill())?;
    cloud.serves_a_newcomer()?;
    assert!(cloud.daemons(node)?[1].command_line().contains(" -u "), "radvd came back as root");

    node.vswitchd().stop()?;
    node.ovsdb().stop()?;
    let health = |flags: &[&str]| isospin(node, Role::Ovs, &[], &[&["health"], flags].concat());
    eventually("health fails", || Ok(health(&[]).is_err()))?;
    health(&["--live"])?;
    node.ovsdb().start()?;
    node.vswitchd().start()?;
    wait_healthy(node)?;
    cloud.serves_a_newcomer()
}

#[test]
fn an_ha_router_moves_between_the_two_kinds_of_container() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 3).ha().set("DEFAULT", "ha_vrrp_advert_int", "1");
    let cloud = Cloud::new(lab, &[Installer::Helm, Installer::Kolla])?;
    let (site, helm, kolla) = (&cloud.site, cloud.site.lab.node(1), cloud.site.lab.node(2));
    let (namespace, gateway) = (format!("qrouter-{}", site.router.id()), site.gateway_ip()?);
    let leads =
        |node: &Host| anyhow::Ok(!node.netns(&namespace).sh(format!("ip -o address show to {gateway}"))?.is_empty());
    let only = |leader: &Host, other: &Host| eventually("one node leads", || Ok(leads(leader)? && !leads(other)?));
    [helm, kolla].into_iter().try_for_each(wait_healthy)?;

    kolla.role(Role::L3).stop()?;
    kolla.daemon("keepalived", site.router.id())?.signal(isospin_lab::Signal::SIGTERM)?;
    only(helm, kolla)?;
    kolla.role(Role::L3).start()?;
    wait_healthy(kolla)?;

    // Its keepalived is killed and leaves the addresses behind, for the next agent to remove.
    helm.role(Role::L3).stop()?;
    eventually("the peer takes over", || leads(kolla))?;
    helm.role(Role::L3).start()?;
    wait_healthy(helm)?;
    only(kolla, helm)?;
    cloud.serves_a_newcomer()
}

#[test]
fn the_agent_as_controller_repairs_flows_and_speaks_only_to_the_switch() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).role(Role::Dhcp, &[]).prepare()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    lab.use_containers(node, Installer::Helm)?;

    // A stock agent shows by its port, since its process cannot be seen.
    let stock = node.enter(|| Ok(TcpListener::bind("127.0.0.1:6633")?))?;
    let said = format!("{:#}", isospin(node, Role::Ovs, &Role::Ovs.capabilities(), &["agent", "ovs"]).unwrap_err());
    assert!(said.contains("neutron-openvswitch-agent"), "{said}");
    drop(stock);
    lab.start()?;
    node.wait_running("/ovs")?;
    // A bridge's actor runs before its first bundle has been committed.
    eventually("the bridge has its first flows", || Ok(!node.flows("br-int")?.is_empty()))?;
    let flows = node.flows("br-int")?;
    let has_flows = || Ok(node.flows("br-int")? == flows);

    let before = node.actor("/ovs/switch/bridges/br-int")?;
    node.isospin(&["restart", &before.path])?;
    node.wait_restart(&before)?;
    node.ofctl("del-flows br-int")?;
    eventually("the flows are back", has_flows)?;

    // Another user's own switch, with a bridge of the same name, is pointed at the agent while the real one is away.
    node.vswitchd().kill()?;
    node.wait_state("/ovs/switch/vswitchd", State::Waiting)?;
    let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let other = node.spawn("other", &[&nobody[..], &["sh", "-ec", include_str!("other-switch.sh")]].concat())?;
    agent.wait_log("user 65534, who does not run Open vSwitch")?;
    assert_eq!(node.actor("/ovs/switch/vswitchd")?.state, State::Waiting);
    node.vswitchd().start()?;
    eventually("the real switch has its flows", has_flows)?;
    other.kill()?;

    agent.stop()?;
    node.set("ovs", "of_listen_port", "6634")?;
    agent.start()?;
    holds_for(Duration::from_secs(3), "a change of port wipes no flow", has_flows)?;
    node.wait_running("/ovs")?;

    // With the capability it opens the sockets, and keeps the port from others all the same.
    agent.stop()?;
    let mut argv = node.isospin_container(Role::Ovs, &["net_admin", "net_raw", "dac_override"])?;
    argv.extend(["agent".to_owned(), "ovs".to_owned()].into_iter().chain(node.config_args(&[Role::Ovs])));
    node.sh("chown root /run/openvswitch/ovs-vswitchd.*.ctl")?;
    let said = format!("{:#}", isospin(node, Role::Ovs, &Role::Ovs.capabilities(), &["agent", "ovs"]).unwrap_err());
    assert!(said.contains("datapath_type = netdev needs") && said.contains("CAP_DAC_OVERRIDE"), "{said}");
    let capable = node.spawn("capable", &argv)?;
    node.wait_running("/ovs")?;
    assert!(has_flows()? && !capable.log().contains("closed to this user"));
    assert!(node.enter(|| Ok(TcpListener::bind("127.0.0.1:6634")?)).is_err());
    Ok(())
}
