//! The agent's own restarts, migration, and outages of what it depends on.

use std::{thread::sleep, time::Duration};

use isospin_lab::{Host, Lab, Resource, Result, Role, eventually, json};

use crate::support::*;

#[test]
fn f1_restarts_with_200_ports_lose_no_packet() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).role(Role::Dhcp, &[]).up()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    let (mut pairs, mut echoes, mut streams) = (Vec::new(), Vec::new(), Vec::new());
    for kind in ["vxlan", "vlan"] {
        let network = network(&lab, kind)?;
        pairs.push((guest(&lab, 1, &network, 11)?, guest(&lab, 2, &network, 12)?));
        plug_many(&lab, node, &network, 99)?;
    }
    lab.nodes().try_for_each(in_sync)?;
    for (near, far) in &pairs {
        echoes.push(near.serve(7000)?);
        streams.extend([near.stream_ping(far.ip())?, far.stream_tcp(near.ip(), 7000)?]);
    }
    let state = || {
        let rows = node.sh("ovs-vsctl --columns=_uuid,name,tag --format=csv list Port | sort")?;
        anyhow::Ok((rows, ["br-int", "br-tun", "br-phys1"].map(|bridge| pipeline(node, bridge).ok())))
    };
    let before = state()?;

    agent.restart()?;
    in_sync(node)?;
    agent.crash_and_start()?;
    in_sync(node)?;
    // Each start gets further than the last before it is killed.
    for lifetime in [20, 50, 100, 200, 400, 800, 1600] {
        agent.crash_and_start()?;
        sleep(Duration::from_millis(lifetime));
    }
    agent.crash_and_start()?;
    in_sync(node)?;

    for stream in streams {
        stream.wait_flowing()?;
        let report = stream.stop();
        println!("{report:?}");
        report.lossless()?;
    }
    assert!(state()? == before, "ports, tags or flows have changed");
    assert_eq!(lab.api().list("ports?status=ACTIVE&fields=id")?.len(), 202);
    Ok(())
}

#[test]
fn f12_churn_of_500_ports_leaves_no_flow() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).role(Role::Dhcp, &[]).up()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    in_sync(node)?;
    let flows = || ["br-int", "br-tun", "br-phys1"].map(|bridge| pipeline(node, bridge).ok());
    let baseline = flows();
    for (kind, agent_is_down) in [("vxlan", false), ("vlan", true), ("local", false), ("vxlan", true), ("vlan", false)]
    {
        let ports = plug_many(&lab, node, &network(&lab, kind)?, 100)?;
        if agent_is_down {
            agent.kill()?;
        }
        // Half of the ports are deleted before they are unplugged.
        ports[..50].iter().try_for_each(|port| lab.api().delete(port))?;
        node.vsctl(ports.iter().map(|port| format!(" -- del-port {}", interface(port))).collect::<String>())?;
        ports[50..].iter().try_for_each(|port| lab.api().delete(port))?;
        if agent_is_down {
            agent.start()?;
        }
        eventually("the flows to return to the baseline", || Ok(flows() == baseline))?;
    }
    assert_eq!(actor(node, "networks")?["children"].as_array().map_or(0, Vec::len), 0);
    Ok(())
}

#[test]
fn explain_blames_the_dhcp_agent_and_the_broker() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 2).up()?;
    let (node, network) = (lab.node(2), lab.api().network("198.19.0.0/24")?);
    lab.boot(2, &network)?;
    lab.node(1).role(Role::Dhcp).kill()?;
    let (second, third) = (lab.plug(2, &lab.api().port(&network)?)?, lab.guest(2, &lab.api().port(&network)?)?);
    wait_cause(node, second.port(), "DHCP agent")?;

    lab.broker().kill()?;
    third.plug()?;
    wait_cause(node, third.port(), "broker")
}

#[test]
fn flows_outlast_a_start_without_a_server_unless_they_are_to_be_dropped() -> Result<()> {
    let lab = Lab::cloud(ISOSPIN, 1).role(Role::Dhcp, &[]).up()?;
    let (node, agent) = (lab.node(1), lab.node(1).role(Role::Ovs));
    in_sync(node)?;
    guest(&lab, 1, &network(&lab, "vlan")?, 11)?;
    lab.server().kill()?;
    agent.kill()?;
    node.ofctl("add-flow br-int table=200,actions=drop")?;
    let kept = || Ok(node.flows("br-int")?.concat().contains("table=200"));

    agent.start()?;
    eventually("the bridge to wait", || {
        Ok(actor(node, "bridges/br-int")?["waiting_for"].to_string().contains("take-over"))
    })?;
    assert!(kept()?);
    node.set("agent", "drop_flows_on_start", "true")?;
    agent.restart()?;
    eventually("the flows to be dropped", || kept().map(|kept| !kept))
}

/// Ports whose devices are the switch's own: cheaper than guests, where only their number matters.
fn plug_many(lab: &Lab, node: &Host, network: &Resource, count: usize) -> Result<Vec<Resource>> {
    let fields = json!({"network_id": network.id(), "binding:host_id": node.name(), "device_owner": "compute:lab"});
    let ports = lab.api().create_all("ports", vec![fields; count])?;
    let add = |port: &Resource| {
        let (name, id, mac) = (interface(port), port.id(), port.mac());
        format!(
            " -- add-port br-int {name} -- set Interface {name} type=internal external_ids:iface-id={id} 'external_ids:attached-mac=\"{mac}\"'"
        )
    };
    node.vsctl(ports.iter().map(add).collect::<String>())?;
    eventually("all ports to be ACTIVE", || {
        Ok(lab.api().list(&format!("ports?network_id={}&status=DOWN&fields=id", network.id()))?.is_empty())
    })?;
    Ok(ports)
}

fn interface(port: &Resource) -> String {
    format!("tap{}", &port.id()[..11])
}
