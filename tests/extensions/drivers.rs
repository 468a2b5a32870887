//! The `iptables_hybrid` driver.

use isospin_lab::{Lab, Result, Role, eventually, json};

use crate::support::{ISOSPIN, Site, connects, ports, v4};

#[test]
fn hybrid_ports_are_filtered_by_flows_and_stocks_iptables_rules_go() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).firewall("iptables_hybrid").up()?;
    let (node, site) = (lab.node(1), Site::new(&lab, "first", json!({}))?);
    assert_eq!(lab.api().agent(node, Role::Ovs)?["configurations"]["ovs_hybrid_plug"], true);
    let group = site.group()?;
    site.allow(&group, ports("tcp", 7, 7))?;
    let (client, server) = (site.guest(10, &[&group])?, site.guest(11, &[&group])?);
    assert!(server.interface().starts_with("qvo"));
    let _echoes = [server.serve(7)?, server.serve(8)?];
    let stream = client.stream_tcp(v4(11), 7)?;
    assert!(!client.can_connect(v4(11), 8)?);

    // What a stock agent would have left for the server's port.
    node.role(Role::Ovs).stop()?;
    let (id, chain) = (server.port().id(), "neutron-openvswi");
    node.sh(format!(
        "ipset create NIPv4{id:.26} hash:net
         iptables -A FORWARD -s 192.0.2.1 -j DROP
         for tool in iptables ip6tables; do
           for name in i{id:.10} o{id:.10} FORWARD; do $tool -N {chain}-$name; done
           $tool -A FORWARD -j {chain}-FORWARD
           $tool -A {chain}-FORWARD -m physdev --physdev-out tap{id:.11} --physdev-is-bridged -j {chain}-i{id:.10}
           $tool -A {chain}-i{id:.10} -p tcp --dport 8 -m comment --comment 'No rule.' -j DROP
         done
         iptables -I {chain}-i{id:.10} -m set --match-set NIPv4{id:.26} src -j RETURN"
    ))?;
    node.role(Role::Ovs).start()?;
    let left = || node.sh("iptables-save; ip6tables-save; ipset list -name");
    eventually("stock's rules to go", || Ok(!left()?.contains(chain) && !left()?.contains("NIPv4")))?;
    assert!(left()?.contains("-A FORWARD -s 192.0.2.1/32 -j DROP"));
    assert!(!client.can_connect(v4(11), 8)?);
    site.allow(&group, ports("tcp", 8, 8))?;
    connects(&client, v4(11), 8)?;
    stream.stop().lossless()
}
