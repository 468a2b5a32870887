//! Tunnel endpoints and l2population.

use isospin_lab::{Lab, Result, json};

use crate::{
    agents::{Agents, L2_POPULATION, endpoint, server},
    fails,
};

#[test]
fn f15_f17_hosts_learn_exactly_where_each_address_is() -> Result<()> {
    let lab = server().set("DEFAULT", "agent_down_time", "3600").up()?;
    let agents = Agents::connect(&lab, &[L2_POPULATION, "q-agent-notifier-tunnel-delete"])?;
    for host in ["host1", "host2"] {
        agents.switch(host)?;
    }
    entries_follow_ports(&lab, &agents)?;
    endpoints_follow_hosts(&lab, &agents)
}

#[test]
fn a_host_that_asks_for_the_table_with_a_new_port_gets_it_once() -> Result<()> {
    let lab = server().set("DEFAULT", "agent_down_time", "3600").up()?;
    let agents = Agents::connect(&lab, &[L2_POPULATION])?;
    let network = lab.api().network_with_room("10.0.0.0/24")?;
    for host in ["host1", "host2"] {
        agents.switch(host)?;
    }
    let come_up = |host, address| {
        let port = json!({"binding:host_id": host, "fixed_ips": [{"ip_address": address}]});
        let port = lab.api().port_with(&network, port)?;
        agents.call("update_device_up", json!({"host": host, "device": port.id(), "refresh_tunnels": true}))?;
        news(&agents)
    };
    assert_eq!(come_up("host1", "10.0.0.5")?, ["all add_fdb_entries 198.18.1.1: * 10.0.0.5"]);
    // Only a host's first two ports would bring the table unasked.
    for address in ["10.0.0.6", "10.0.0.7", "10.0.0.8"] {
        let mut news = come_up("host2", address)?;
        assert_eq!(news.remove(0), "host2 add_fdb_entries 198.18.1.1: * 10.0.0.5");
        news.dedup();
        assert_eq!(news, [format!("all add_fdb_entries 198.18.1.2: * {address}")]);
    }
    Ok(())
}

/// What was cast, as `to method endpoint: addresses`, where `*` stands for the network's broadcasts.
fn news(agents: &Agents) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for cast in agents.heard()? {
        let (to, method) = (cast.on.split_once('.').map_or("all", |(_, host)| host), &cast.method);
        let Some((_, table)) = cast.args["fdb_entries"].as_object().and_then(|tables| tables.iter().next()) else {
            lines.push(format!("{to} {method} {}", cast.args["tunnel_ip"].as_str().unwrap()));
            continue;
        };
        for (endpoint, entries) in table["ports"].as_object().into_iter().flatten() {
            let addresses =
                entries.as_array().unwrap().iter().map(|it| it[1].as_str().unwrap().replace("0.0.0.0", "*"));
            let mut addresses: Vec<_> = addresses.collect();
            addresses.sort();
            lines.push(format!("{to} {method} {endpoint}: {}", addresses.join(" ")));
        }
        lines.extend(
            (method == "update_fdb_entries")
                .then(|| format!("{to} {method} {}", table.as_object().unwrap().values().next().unwrap())),
        );
    }
    Ok(lines)
}

fn entries_follow_ports(lab: &Lab, agents: &Agents) -> Result<()> {
    let network = lab.api().network_with_room("10.0.0.0/24")?;
    let at = |address: &str| json!({"fixed_ips": [{"ip_address": address}]});
    let guest = |host, address| {
        lab.api().port_with(&network, json!({"binding:host_id": host, "fixed_ips": [{"ip_address": address}]}))
    };
    let (a, b, c, d) = (
        guest("host1", "10.0.0.5")?,
        guest("host2", "10.0.0.6")?,
        guest("host2", "10.0.0.7")?,
        guest("host2", "10.0.0.8")?,
    );
    assert!(news(agents)?.is_empty());

    agents.up("host1", &[&a])?;
    assert_eq!(news(agents)?, ["all add_fdb_entries 198.18.1.1: * 10.0.0.5"]);
    agents.up("host2", &[&b, &c])?;
    assert_eq!(
        news(agents)?,
        ["host2 add_fdb_entries 198.18.1.1: * 10.0.0.5", "all add_fdb_entries 198.18.1.2: * 10.0.0.6 10.0.0.7"]
    );
    agents.up("host2", &[&d])?;
    assert_eq!(news(agents)?, ["all add_fdb_entries 198.18.1.2: * 10.0.0.8"]);

    agents.call("update_device_up", json!({"host": "host2", "device": d.id(), "refresh_tunnels": true}))?;
    assert_eq!(
        news(agents)?,
        ["host2 add_fdb_entries 198.18.1.1: * 10.0.0.5", "all add_fdb_entries 198.18.1.2: * 10.0.0.8"]
    );
    // A stock agent that has just started gets the table although it forgets to ask.
    let report_again = |agent| json!({"host": "host2", "agent_id": agent, "devices_up": [d.id()]});
    agents.call("update_device_list", report_again("isospin-ovs-agent-host2"))?;
    assert!(news(agents)?.is_empty());
    agents.call("update_device_list", report_again("ovs-agent-host2"))?;
    assert_eq!(
        news(agents)?,
        ["host2 add_fdb_entries 198.18.1.1: * 10.0.0.5", "all add_fdb_entries 198.18.1.2: * 10.0.0.8"]
    );
    lab.api().update(&d, at("10.0.0.9"))?;
    let change = json!({"198.18.1.2": {"after": [[d.mac(), "10.0.0.9"]], "before": [[d.mac(), "10.0.0.8"]]}});
    assert_eq!(news(agents)?, [format!("all update_fdb_entries {change}")]);

    agents.down("host2", &b)?;
    lab.api().delete(&c)?;
    lab.api().update(&d, json!({"binding:host_id": "host1"}))?;
    let removals =
        ["10.0.0.6", "10.0.0.7", "* 10.0.0.9"].map(|gone| format!("all remove_fdb_entries 198.18.1.2: {gone}"));
    assert_eq!(news(agents)?, removals);

    let moved = json!({"configurations": {"tunnel_types": ["vxlan"], "tunneling_ip": "198.18.1.101"}});
    agents.report("Open vSwitch agent", "host1", moved)?;
    assert_eq!(
        news(agents)?,
        ["all remove_fdb_entries 198.18.1.1: * 10.0.0.5", "all add_fdb_entries 198.18.1.101: * 10.0.0.5"]
    );
    Ok(())
}

fn endpoints_follow_hosts(lab: &Lab, agents: &Agents) -> Result<()> {
    let sync = |host, address: &str| {
        agents.call("tunnel_sync", json!({"host": host, "tunnel_type": "vxlan", "tunnel_ip": address}))
    };
    let mesh = |host, address: &str| sync(host, address).map(|reply| reply["tunnels"].as_array().unwrap().len());
    assert_eq!(
        [mesh("host1", &endpoint("host1"))?, mesh("host2", &endpoint("host2"))?, mesh("host2", &endpoint("host2"))?],
        [1, 2, 2]
    );
    news(agents)?;

    assert_eq!(mesh("host2", "198.18.1.102")?, 2);
    assert_eq!(news(agents)?, ["all tunnel_delete 198.18.1.2", "all tunnel_update 198.18.1.102"]);
    fails(sync("host2", "fd18::2"), "InvalidInput");

    lab.api().delete(&lab.api().list("agents?host=host2")?[0])?;
    assert_eq!(news(agents)?, ["all tunnel_delete 198.18.1.102"]);
    assert_eq!(mesh("renamed", &endpoint("host1"))?, 1);
    Ok(())
}
