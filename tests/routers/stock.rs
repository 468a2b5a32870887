//! What a swap with stock agents that run as `neutron` needs of the host. `tests/interop_namespaces` has the real ones.

use isospin_lab::{OUTSIDE_IP, Result, Role, Signal, eventually, json};

use crate::{site::Site, standalone};

#[test]
fn a_host_stays_fit_for_unprivileged_stock_agents() -> Result<()> {
    let lab = standalone().prepare()?;
    let state = lab.node(1).path("lib");
    lab.node(1).add_neutron_user()?;
    // Left by an agent that ran as root.
    lab.node(1).sh(format!("cd {state}; mkdir -p dhcp external/pids ha_confs/left"))?;
    lab.start()?;
    let site = Site::new(lab)?;
    let (lab, node, router) = (&site.lab, site.node(), site.router.id());
    let network = site.network("198.19.0.0/24")?;
    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    site.attach(lab.api().subnet(&network, "2001:db8::/64", slaac)?.id())?;
    let guest = lab.boot(1, &network)?;
    site.wait_verified()?;
    assert_eq!(node.sh(format!("find {state} -type d ! -user neutron"))?, "");

    // radvd as a stock agent starts it.
    lab.server().kill()?;
    node.daemon("radvd", router)?.signal(Signal::SIGTERM)?;
    eventually("radvd ends", || Ok(node.daemons("radvd", router).is_empty()))?;
    let pid_file = format!("{state}/external/pids/{router}.pid.radvd");
    site.namespace().sh(format!(
        "rm -f {pid_file}; radvd -C {state}/ra/{router}.radvd.conf -p {pid_file} -m syslog -u neutron >/dev/null 2>&1"
    ))?;
    let stocks = node.daemon("radvd", router)?;
    lab.start()?;
    site.wait_verified()?;
    assert_eq!(node.daemon("radvd", router)?, stocks);

    // A stock agent that returns drops unmarked packets before it marks any.
    lab.server().stop()?;
    let release = [vec!["release".into(), "l3".into()], node.config_args(&[Role::L3])].concat();
    let each_device = "for device in $(ip -o link | grep -o 'qr-[0-9a-f-]*')";
    let chain = "neutron-l3-agent-scope";
    site.namespace().sh(format!(
        "ip6tables -N {chain}; iptables -N {chain}; iptables -A FORWARD -j {chain}
         {each_device}; do iptables -A {chain} -o $device -m mark ! --mark 0x4000000/0xffff0000 -j DROP; done
         iptables -t mangle -A POSTROUTING -m mark ! --mark 0 -j DROP"
    ))?;
    guest.ping(OUTSIDE_IP)?;
    for tool in ["iptables", "ip6tables"] {
        assert!(!node.try_isospin(&release)?.status.success(), "released before {tool} had its marks");
        site.namespace().sh(format!(
            "{tool} -t mangle -N {chain}
             {each_device}; do {tool} -t mangle -A {chain} -i $device -j MARK --set-xmark 0x4000000/0xffff0000; done"
        ))?;
    }
    assert!(node.try_isospin(&release)?.status.success());
    Ok(())
}

#[test]
fn a_stock_agents_bandwidth_limits_go_with_its_chains() -> Result<()> {
    let site = Site::new(standalone().up()?)?;
    site.wait_verified()?;
    site.lab.server().stop()?;
    site.namespace().sh("device=$(ip -o link | grep -o 'qg-[0-9a-f-]*')
         iptables -N neutron-l3-agent-scope
         tc qdisc add dev $device ingress; tc qdisc add dev $device root handle 1: htb")?;
    site.lab.start()?;
    site.wait_verified()?;
    let left = site.namespace().sh("tc qdisc show")?;
    assert!(!left.contains("htb") && !left.contains("ingress"), "{left}");
    Ok(())
}
