//! Binding, provisioning and migration.

use isospin_lab::{Lab, Resource, Result, Value, json};

use crate::{
    agents::{Agents, port_on, server},
    fails, refused,
};

#[test]
fn a_port_goes_from_binding_through_both_reports_to_another_host() -> Result<()> {
    let lab = server().set("DEFAULT", "agent_down_time", "3600").up()?;
    let agents = Agents::connect(&lab, &["q-agent-notifier-binding-activate", "q-agent-notifier-binding-deactivate"])?;
    assert_eq!([agents.switch("host1")?, agents.switch("host1")?, agents.switch("host2")?], ["new", "alive", "new"]);
    agents.report("DHCP agent", "host1", json!({}))?;
    let network = lab.api().network("198.19.0.0/24")?;

    active_needs_both_reports(&lab, &agents, &network)?;
    dhcp_ports_belong_to_the_scheduled_agent(&lab, &agents, &network)?;
    only_a_reachable_segment_binds(&lab)?;
    older_agents_get_details(&lab, &agents, &network)?;
    migration_swaps_bindings(&lab, &agents, &network)?;

    let stale = json!({"agent_state": {"agent_state": {"agent_type": "t", "host": "h", "binary": "b", "topic": "t"}}, "time": "2001-01-01T00:00:00.000000"});
    assert_eq!(agents.call("report_state", stale)?, Value::Null);
    assert_eq!(lab.api().list("agents?alive=true")?.len(), 3);
    a_port_that_cannot_be_recorded_spares_its_list(&lab, &agents, &network)
}

#[test]
fn nova_is_asked_for_a_tap_unless_it_plugs_otherwise_or_the_option_is_off() -> Result<()> {
    for option in [true, false] {
        let lab = server().set("ovs_driver", "ovs_create_tap", &option.to_string()).up()?;
        let agents = Agents::connect(&lab, &[])?;
        for (host, hybrid) in [("plain", false), ("hybrid", true)] {
            let configurations = json!({"tunnel_types": ["vxlan"], "ovs_hybrid_plug": hybrid});
            agents.report("Open vSwitch agent", host, json!({"configurations": configurations}))?;
        }
        let network = lab.api().network_of("vxlan", "198.19.0.0/24")?;
        for (host, vnic, asked) in
            [("plain", "normal", option), ("hybrid", "normal", false), ("plain", "direct", false)]
        {
            let switchdev = json!({"capabilities": ["switchdev"]});
            let fields = json!({"binding:host_id": host, "binding:vnic_type": vnic, "binding:profile": switchdev});
            let port = lab.api().with_header("X-Roles", "admin,service").port_with(&network, fields)?;
            assert_eq!(port["binding:vif_type"], "ovs");
            assert_eq!(port["binding:vif_details"]["ovs_create_tap"] == true, asked, "{host}, {vnic}, {option}");
        }
    }
    Ok(())
}

fn a_port_that_cannot_be_recorded_spares_its_list(lab: &Lab, agents: &Agents, network: &Resource) -> Result<()> {
    let [first, damaged, last] = [(); 3].map(|()| port_on(lab, network, "host1").unwrap());
    let script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute(sys.argv[2]); db.commit()";
    let damage = format!("UPDATE isospin_documents SET json = '{{}}' WHERE id = '{}'", damaged.id());
    lab.ctl().run(&["python3", "-c", script, &lab.dir().join("neutron.sqlite").display().to_string(), &damage])?;

    let ids = [first.id(), damaged.id(), last.id()];
    let outcome = agents.call("update_device_list", json!({"host": "host1", "devices_up": ids}))?;
    assert_eq!([&outcome["devices_up"], &outcome["failed_devices_up"]], [&json!([ids[0], ids[2]]), &json!([ids[1]])]);
    assert!(agents.call("dhcp_ready_on_ports", json!({"port_ids": ids})).is_err());
    assert_eq!([status(lab, &first)?, status(lab, &last)?], ["ACTIVE"; 2]);
    Ok(())
}

fn status(lab: &Lab, port: &Resource) -> Result<String> {
    Ok(lab.api().show(port)?.text("status").to_owned())
}

fn explanation(lab: &Lab, port: &Resource) -> Result<String> {
    Ok(String::from_utf8(lab.ctl().try_isospin(&["explain", port.id()])?.stdout)?)
}

fn active_needs_both_reports(lab: &Lab, agents: &Agents, network: &Resource) -> Result<()> {
    let dhcp_ready = |port: &Resource| agents.call("dhcp_ready_on_ports", json!({"port_ids": [port.id()]}));
    let (first, second) = (port_on(lab, network, "host1")?, port_on(lab, network, "host1")?);
    assert_eq!(
        (first.text("binding:vif_type"), &first["binding:vif_details"]["bridge_name"]),
        ("ovs", &json!("br-int"))
    );

    agents.up("host1", &[&first])?;
    dhcp_ready(&second)?;
    agents.up("host2", &[&second])?;
    assert_eq!([status(lab, &first)?, status(lab, &second)?], ["DOWN", "DOWN"]);
    assert!(explanation(lab, &first)?.contains("report of the DHCP agent: host1 is alive"));
    dhcp_ready(&first)?;
    agents.up("host1", &[&second])?;
    assert_eq!([status(lab, &first)?, status(lab, &second)?], ["ACTIVE", "ACTIVE"]);

    agents.down("host2", &first)?;
    assert_eq!(status(lab, &first)?, "ACTIVE");
    assert_eq!(agents.down("host1", &first)?["exists"], true);
    // A DHCP agent reports every port again when it restarts.
    dhcp_ready(&first)?;
    assert_eq!(status(lab, &first)?, "DOWN");

    let mac = json!({"port": {"mac_address": "fa:16:3e:00:00:99"}});
    refused(lab.api(), &format!("PUT {}", second.path()), mac, 409, "PortBound");
    assert_eq!(lab.api().update(&second, json!({"binding:host_id": "host2"}))?.text("status"), "DOWN");
    lab.api().delete(&first)?;
    assert_eq!(agents.down("host1", &first)?["exists"], false);
    Ok(())
}

fn dhcp_ports_belong_to_the_scheduled_agent(lab: &Lab, agents: &Agents, network: &Resource) -> Result<()> {
    let infos = agents.call("get_active_networks_info", json!({"host": "host1"}))?;
    let subnet = &infos[0]["subnets"][0]["id"];
    assert_eq!(agents.call("get_active_networks_info", json!({"host": "host2"}))?, json!([]));

    // What a stock agent on `host1` calls itself.
    let device_id = format!("dhcp{}-{}", uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_DNS, b"host1"), network.id());
    let create = |subnet: &Value| {
        let port = json!({"network_id": network.id(), "device_id": device_id, "fixed_ips": [{"subnet_id": subnet}]});
        agents.call("create_dhcp_port", json!({"host": "host1", "port": {"port": port}}))
    };
    let port = create(subnet)?;
    assert_eq!([&port["device_owner"], &port["binding:vif_type"]], ["network:dhcp", "ovs"]);
    assert_eq!(create(subnet)?["id"], port["id"]);
    assert_eq!(create(&json!(network.id()))?, Value::Null);

    let agent = &lab.api().list("agents?agent_type=DHCP agent")?[0];
    let waiting = port_on(lab, network, "host1")?;
    agents.up("host1", &[&waiting])?;
    lab.api().request("DELETE", &format!("{}/dhcp-networks/{}", agent.path(), network.id()), Value::Null)?.ok()?;
    assert_eq!(status(lab, &waiting)?, "ACTIVE");
    assert_eq!(agents.call("get_dhcp_port", json!({"port_id": port["id"]}))?["device_id"], "reserved_dhcp_port");
    let claim = json!({"host": "host1", "port_id": port["id"], "port": {"port": {"network_id": network.id(), "device_id": device_id}}});
    fails(agents.call("update_dhcp_port", claim.clone()), "NetworkNotFound");

    lab.api().post(&format!("{}/dhcp-networks", agent.path()), json!({"network_id": network.id()}))?;
    assert_eq!(agents.call("update_dhcp_port", claim)?["fixed_ips"], port["fixed_ips"]);
    agents.call("release_dhcp_port", json!({"host": "host1", "network_id": network.id(), "device_id": device_id}))?;
    fails(agents.call("get_dhcp_port", json!({"port_id": port["id"]})), "PortNotFound");
    Ok(())
}

fn only_a_reachable_segment_binds(lab: &Lab) -> Result<()> {
    let port = port_on(lab, &lab.api().network_of("vlan", "198.19.1.0/24")?, "host1")?;
    assert_eq!(port.text("binding:vif_type"), "binding_failed");
    assert!(explanation(lab, &port)?.contains("on host1 do not reach vlan"));

    let segments = json!([{"provider:network_type": "vlan"}, {"provider:network_type": "vxlan"}]);
    let port = port_on(lab, &lab.api().network_with("198.19.2.0/24", json!({"segments": segments}))?, "host1")?;
    assert!(explanation(lab, &port)?.contains("on host1 to vxlan"));
    Ok(())
}

fn older_agents_get_details(lab: &Lab, agents: &Agents, network: &Resource) -> Result<()> {
    let (port, peer) = (port_on(lab, network, "host1")?, lab.api().port(network)?);
    let tap = format!("tap{}", &port.id()[..11]);
    let details =
        agents.call("get_devices_details_list", json!({"host": "host1", "devices": [tap, peer.id(), "eth0"]}))?;
    assert_eq!(
        (&details[0]["port_id"], &details[0]["segmentation_id"]),
        (&port["id"], &network["provider:segmentation_id"])
    );
    assert_eq!(details.as_array().unwrap()[1..], [json!({"device": peer.id()}), json!({"device": "eth0"})]);
    assert_eq!(status(lab, &port)?, "BUILD");
    let elsewhere = agents.call("get_device_details", json!({"host": "host2", "device": port["mac_address"]}))?;
    assert_eq!(elsewhere["no_active_binding"], true);

    let group = port["security_groups"][0].as_str().unwrap();
    let info = agents.call("security_group_info_for_devices", json!({"devices": [tap], "call_version": "1.3"}))?;
    assert_eq!(info["devices"][port.id()]["security_group_source_groups"], json!([group]));
    assert_eq!(info["security_groups"][group].as_array().unwrap().len(), 4);
    assert!(info["sg_member_ips"][group]["IPv4"].as_array().unwrap().contains(&json!([peer.ip(), null])));
    let rules = agents.call("security_group_rules_for_devices", json!({"devices": [tap]}))?;
    let admits = |port_of: &Resource| {
        let mut rules = rules[port.id()]["security_group_rules"].as_array().unwrap().iter();
        rules.any(|rule| rule["source_ip_prefix"] == format!("{}/32", port_of.ip()))
    };
    assert!(admits(&peer) && !admits(&port));
    Ok(())
}

fn migration_swaps_bindings(lab: &Lab, agents: &Agents, network: &Resource) -> Result<()> {
    let (nova, port) = (lab.api().with_header("X-Roles", "service"), port_on(lab, network, "host1")?);
    let (bindings, on) = (format!("{}/bindings", port.path()), |host| json!({"binding": {"host": host}}));
    agents.up("host1", &[&port])?;
    agents.call("dhcp_ready_on_ports", json!({"port_ids": [port.id()]}))?;

    refused(lab.api(), &format!("POST {bindings}"), on("host2"), 403, "create_port_binding");
    refused(&nova, &format!("POST {bindings}"), on("nowhere"), 500, "PortBindingError");
    assert_eq!(nova.post(&bindings, on("host2"))?["binding"]["status"], "INACTIVE");
    refused(&nova, &format!("POST {bindings}"), on("host2"), 409, "PortBindingAlreadyExists");
    assert_eq!(nova.update(&port, json!({"binding:profile": {"migrating_to": "host2"}}))?.text("status"), "ACTIVE");
    agents.heard()?;

    assert_eq!(nova.put(&format!("{bindings}/host2/activate"), Value::Null)?["status"], "ACTIVE");
    let casts: Vec<_> = agents.heard()?.into_iter().map(|cast| (cast.method, cast.args["host"].clone())).collect();
    assert_eq!(casts, [("binding_deactivate".into(), json!("host1")), ("binding_activate".into(), json!("host2"))]);
    refused(&nova, &format!("PUT {bindings}/host2/activate"), Value::Null, 409, "PortBindingAlreadyActive");
    assert_eq!(status(lab, &port)?, "DOWN");
    agents.up("host2", &[&port])?;
    agents.down("host1", &port)?;
    assert_eq!(status(lab, &port)?, "ACTIVE");

    nova.request("DELETE", &format!("{bindings}/host1"), Value::Null)?.ok()?;
    assert_eq!(nova.get(&bindings)?["bindings"].as_array().unwrap().len(), 1);
    refused(&nova, &format!("GET {bindings}/host1"), Value::Null, 404, "PortBindingNotFound");
    Ok(())
}
