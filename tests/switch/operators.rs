//! `explain`, `verify`, `release`, and hosts that are refused.

use isospin_lab::{Lab, Resource, Result, Role, Value, eventually, json};

use crate::support::*;

#[test]
fn explain_names_the_cause_of_each_broken_port() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let (api, node, network) = (lab.api(), lab.node(1), network(&lab, "vlan")?);
    let guest = unplugged(&lab, 1, &network, 11)?;
    let port = guest.port();
    wait_cause(node, port, "no device")?;
    guest.add_to_switch()?;
    wait_cause(node, port, &format!("no device {}", guest.interface()))?;

    api.update(port, json!({"binding:host_id": ""}))?;
    guest.add_device()?;
    wait_cause(node, port, "unbound")?;

    node.vsctl("del-br br-phys1")?;
    api.update(port, json!({"binding:host_id": "node1", "admin_state_up": false}))?;
    wait_cause(node, port, "admin_state_up")?;
    api.update(port, json!({"admin_state_up": true}))?;
    wait_cause(node, port, "bridge br-phys1")?;
    assert_eq!(api.show(port)?["status"], "DOWN");

    node.add_physical_bridge(1)?;
    api.wait_active(port)?;
    eventually("nothing to be awaited", || Ok(cause(node, port)?.is_empty()))?;
    let explanation = node.isospin_json(&["explain", port.id()])?;
    let steps = explanation["steps"].as_array().unwrap().iter();
    let timed: Vec<&Value> =
        steps.filter(|step| step["role"] == "ovs" && step["at"].is_string()).map(|step| &step["name"]).collect();
    assert_eq!(timed, ["plugged", "opened", "described", "flows", "network", "reported"]);
    assert!(node.isospin(&["explain", port.id()])?.contains("waits for nothing"));
    Ok(())
}

#[test]
fn verify_lists_differences_and_fails() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    guest(&lab, 1, &network(&lab, "vlan")?, 11)?;
    eventually("a clean verdict", || Ok(node.isospin(&["verify"])?.contains("matches what is wanted")))?;
    let listed = |words: &str| {
        let output = node.try_isospin(&["verify"])?;
        Ok(output.status.code() == Some(1) && String::from_utf8(output.stdout)?.contains(words))
    };

    // Repairs are a second apart, so a persistent meddler is seen.
    eventually("the foreign flow to be listed", || {
        node.ofctl("add-flow br-int table=200,priority=7,actions=drop")?;
        listed("unwanted flow table=200,priority=7")
    })?;
    node.vsctl("add-port br-int manual tag=9 -- set Interface manual type=internal -- del-br br-phys1")?;
    eventually("the port and the bridge to be listed", || Ok(listed("interface manual")? && listed("bridge br-phys1")?))
}

#[test]
fn a_host_with_an_unknown_extension_is_refused_untouched() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).prepare()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    let host = || anyhow::Ok((node.vsctl("show")?, node.flows("br-phys1")?));
    let before = host()?;
    node.set("agent", "extensions", "bagpipe")?;
    agent.start()?;
    assert!(!agent.exit_status()?.success() && agent.log().contains("bagpipe"), "{}", agent.log());
    assert_eq!(host()?, before);
    Ok(())
}

#[test]
fn a_host_that_stock_ran_unfiltered_needs_the_firewall_driver_written() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).prepare()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    node.sh(format!("sed -i /^firewall_driver/d {}/*", node.path("etc")))?;
    // What a stock agent leaves in OVSDB.
    node.vsctl("add-br br-int -- set Bridge br-int datapath_type=netdev -- set-controller br-int tcp:127.0.0.1:6633")?;
    node.vsctl("set Controller br-int inactivity_probe=10000")?;
    let before = node.flows("br-int")?;
    agent.start()?;
    assert!(!agent.exit_status()?.success() && agent.log().contains("firewall_driver = noop"), "{}", agent.log());
    assert_eq!(node.flows("br-int")?, before);

    node.set("securitygroup", "firewall_driver", "openvswitch")?;
    agent.start()?;
    node.wait_running("/ovs")?;
    agent.stop()?;
    node.sh(format!("sed -i /^firewall_driver/d {}/*", node.path("etc")))?;
    agent.start()?;
    node.wait_running("/ovs/switch/security-groups")?;
    Ok(())
}

#[test]
fn an_unprivileged_user_cannot_keep_the_agent_from_starting() -> Result<()> {
    const SQUAT: &str = "import os, socket, time
os.setgroups([]); os.setgid(65534); os.setuid(65534)
held = [socket.socket(socket.AF_UNIX) for _ in range(2)]
for it, name in zip(held, ['\\0isospin/ovs', '\\0isospin/ovs/1']): it.bind(name); it.listen()
print('holding', flush=True); time.sleep(120)";
    let lab = Lab::standalone(ISOSPIN).prepare()?;
    let node = lab.node(1);
    let lookalike = node.path("tmp/neutron-openvswitch-agent");
    std::fs::write(&lookalike, SQUAT)?;
    node.spawn("squatter", &["/usr/bin/python3", &lookalike])?.wait_log("holding")?;
    node.role(Role::Ovs).start()?;
    node.wait_running("/ovs")?;
    let second = node.try_isospin(&[vec!["release".into(), "ovs".into()], node.config_args(&[Role::Ovs])].concat())?;
    assert!(String::from_utf8(second.stderr)?.contains("already runs"));
    Ok(())
}

#[test]
fn a_user_who_listens_on_the_ports_of_open_vswitch_is_passed_over() -> Result<()> {
    const SQUAT: &str = "import os, socket, time
os.setgroups([]); os.setgid(65534); os.setuid(65534)
held = [socket.create_server(('127.0.0.1', port)) for port in (6633, 6640)]
print('holding', flush=True); time.sleep(120)";
    let lab = Lab::standalone(ISOSPIN).set("ovs", "ovsdb_connection", "tcp:127.0.0.1:6640").prepare()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    node.sh("ovs-appctl -t ovsdb-server ovsdb-server/remove-remote ptcp:6640:127.0.0.1")?;
    let squatter = node.spawn("squatter", &["/usr/bin/python3", "-c", SQUAT])?;
    squatter.wait_log("holding")?;
    agent.start()?;
    node.wait_running("/ovs")?;
    let targets = || node.sh("ovs-vsctl --bare --columns=target list controller");
    assert!(targets()?.contains("tcp:127.0.0.1:") && !targets()?.contains(":6633"), "{}", targets()?);
    // Their queues of connections to accept are empty.
    assert_eq!(node.sh("ss -Hltn '( sport = 6633 or sport = 6640 )' | awk '{print $2}'")?, "0\n0");

    squatter.kill()?;
    agent.crash_and_start()?;
    eventually("the rows name the usual port", || Ok(targets()?.split_whitespace().all(|it| it.ends_with(":6633"))))
}

#[test]
fn release_removes_only_our_flows_and_only_once_another_agent_forwards() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).up()?;
    let node = lab.node(1);
    guest(&lab, 1, &network(&lab, "vlan")?, 11)?;
    let release = || {
        let output =
            node.try_isospin(&[vec!["release".into(), "ovs".into()], node.config_args(&[Role::Ovs])].concat())?;
        anyhow::Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
    };
    let refused_for = |words: &str| release().map(|(done, said)| assert!(!done && said.contains(words), "{said}"));
    refused_for("already runs")?;
    node.role(Role::Ovs).stop()?;
    refused_for("still forwards")?;

    node.sh("for b in br-int br-phys1; do ovs-ofctl del-flows $b table=0; ovs-ofctl add-flow $b cookie=5,actions=normal; done")?;
    let (done, said) = release()?;
    assert!(done && said.contains("from br-int"), "{said}");
    assert_eq!((node.flows("br-int")?.len(), node.flows("br-phys1")?.len()), (1, 1));
    let left = node.sh(format!("ovsdb-client dump; find {} -printf '%P\\n'", node.path("lib")))?;
    assert!(!left.contains("isospin-addresses") && !left.contains("isospin/ovs-"), "{left}");
    assert!(release()?.1.contains("nothing was left"));
    Ok(())
}

#[test]
fn the_agent_reports_what_the_switch_can_do() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).set("ovs", "resource_provider_bandwidths", "br-phys1:1000:2000").up()?;
    let agent: Resource = lab.api().agent(lab.node(1), Role::Ovs)?;
    let reported = &agent["configurations"];
    assert!(reported["ovs_capabilities"]["iface_types"].as_array().unwrap().contains(&json!("vxlan")));
    assert_eq!(reported["resource_provider_bandwidths"], json!({"br-phys1": {"egress": 1000, "ingress": 2000}}));
    assert_eq!(reported["vhostuser_socket_dir"], "/var/run/openvswitch");
    assert_eq!(reported["resource_provider_hypervisors"]["br-phys1"], "node1");

    // Nova names a hypervisor as libvirt does, whatever `host` says.
    let node = lab.node(1);
    std::fs::write(node.path("etc/hosts"), "127.0.0.1 localhost\n127.0.1.1 node1.example node1\n")?;
    node.role(Role::Ovs).restart()?;
    eventually("the hypervisor's full name", || {
        let agent = lab.api().agent(node, Role::Ovs)?;
        Ok(agent["configurations"]["resource_provider_hypervisors"]["br-phys1"] == "node1.example")
    })
}

#[test]
fn capacities_that_placement_could_not_take_are_refused() -> Result<()> {
    let lab = Lab::standalone(ISOSPIN).prepare()?;
    let node = lab.node(1);
    let check = [vec!["check-config".into(), "ovs".into()], node.config_args(&[Role::Ovs])].concat();
    for (option, value, reason) in [
        ("bandwidths", "br-other:1:2", "not a bridge of bridge_mappings"),
        ("bandwidths", "br-phys1:1", "expected name:amount:amount"),
        ("bandwidths", "br-phys1:-1:2", "expected a whole number"),
        ("packet_processing_with_direction", "a:1:2,a:3:4", "hypervisor a is named twice"),
        ("packet_processing_without_direction", ":1,node1:2", "hypervisor node1 is named twice"),
        ("inventory_defaults", "reserved:1.5", "reserved:1.5: expected"),
        ("inventory_defaults", "allocation_ratio:inf", "allocation_ratio:inf: expected"),
    ] {
        let option = format!("resource_provider_{option}");
        node.set("ovs", &option, value)?;
        let output = node.try_isospin(&check)?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        assert!(!output.status.success() && said.contains(reason), "{option} = {value}: {said}");
        node.set("ovs", &option, "")?;
    }
    Ok(())
}
