//! Stock's SR-IOV agent, and Ironic with its agent, under isospin's server.

use std::fs;

use isospin_lab::{Builder, Lab, Resource, Result, Role, StandIn, Stock, Value, eventually, json, virtualenv};

fn cloud(driver: &str) -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).role(Role::Dhcp, &[]).qos();
    lab.set("ml2", "mechanism_drivers", &format!("openvswitch,{driver}"))
}

fn provider_network(lab: &Lab, kind: &str) -> Result<Resource> {
    let fields = json!({"provider:network_type": kind, "provider:physical_network": "physnet1"});
    let network = lab.api().create("networks", fields)?;
    lab.api().subnet(&network, "198.19.1.0/24", json!({"enable_dhcp": false}))?;
    Ok(network)
}

fn wait_agent(lab: &Lab, host: &str, agent_type: &str) -> Result<()> {
    let has_reported =
        || Ok(lab.api().list(&format!("agents?host={host}"))?.iter().any(|it| it["agent_type"] == agent_type));
    eventually(agent_type, has_reported)
}

#[test]
fn the_stock_agent_sets_up_a_virtual_function() -> Result<()> {
    let lab = cloud("sriovnicswitch").up()?;
    let (node, api) = (lab.node(1), lab.api().with_header("X-Roles", "admin,service"));
    let (functions, options) = (node.path("functions"), node.path("etc/sriov_agent.ini"));
    fs::create_dir(&functions)?;
    fs::write(&options, "[sriov_nic]\nphysical_device_mappings = physnet1:ens1\n[agent]\nextensions = qos\n")?;
    let (python, common) = (Stock::install(None)?.program("python"), node.path("etc/neutron.conf"));
    let (variable, program) = (format!("FUNCTIONS={functions}"), include_str!("sriov_agent.py"));
    let argv = ["env", &variable, &python, "-c", program, "--config-file", &common, "--config-file", &options];
    let agent = node.spawn("sriov", &argv)?;
    wait_agent(&lab, "node1", "NIC Switch agent")?;

    let slot = "0000:03:10.1";
    let fields = json!({
        "device_owner": "compute:nova",
        "binding:host_id": "node1",
        "binding:vnic_type": "direct",
        "binding:profile": {"pci_slot": slot},
    });
    let port = api.port_with(&provider_network(&lab, "vlan")?, fields)?;
    let set = |what: &str, value: &str| agent.wait_log(&format!("set_device_{what} {} {slot} {value}", port.mac()));
    fs::write(node.path("function"), port.text("mac_address"))?;
    fs::rename(node.path("function"), format!("{functions}/{slot}"))?;
    api.wait_active(&port)?;
    set("spoofcheck", "True")?;

    let policy = api.create("qos/policies", json!({"name": "limited"}))?;
    api.update(&port, json!({"qos_policy_id": policy.id()}))?;
    let rules = format!("qos/policies/{}/bandwidth_limit_rules", policy.id());
    api.post(&rules, json!({"bandwidth_limit_rule": {"max_kbps": 50_000}}))?;
    set("max_rate", "50000")?;

    api.update(&port, json!({"admin_state_up": false}))?;
    set("state", "False")?;
    api.wait_status(&port, "DOWN")?;
    api.update(&port, json!({"admin_state_up": true}))?;
    api.wait_active(&port)?;
    fs::remove_file(format!("{functions}/{slot}"))?;
    api.wait_status(&port, "DOWN")?;
    assert!(!agent.log().contains("Traceback"), "{}", agent.log());
    Ok(())
}

/// Ironic checks no tokens here, so a stand-in for Keystone hands out any.
#[test]
fn a_node_that_ironics_agent_reports_is_bound_and_ironic_hears_of_it() -> Result<()> {
    const URL: &str = "http://127.0.0.1:6385";
    // The agent imports eventlet and does not declare it.
    let venv = virtualenv("ironic", &["ironic==39.0.0", "networking-baremetal==8.1.0", "eventlet"])?;
    let program = |name: &str| venv.join("bin").join(name).display().to_string();
    let mut lab = cloud("baremetal");
    for (option, value) in [
        ("enable_notifications", "true"),
        ("endpoint_override", URL),
        ("auth_url", "http://127.0.0.1:5000"),
        ("username", "neutron"),
        ("password", "any"),
    ] {
        lab = lab.set("ironic", option, value);
    }
    let lab = lab.up()?;
    let (ctl, api) = (lab.ctl(), lab.api());
    let token = json!({"token": {"expires_at": "2999-01-01T00:00:00Z"}});
    let _keystone = StandIn::start(ctl, 5000, move |_| (201, vec![("X-Subject-Token", "any".into())], token.clone()))?;

    let (options, state) = (ctl.path("etc/ironic.conf"), ctl.path("tmp"));
    fs::write(&options, include_str!("ironic.conf").replace("STATE", &state))?;
    ctl.run(&[&program("ironic-dbsync"), "--config-file", &options, "create_schema"])?;
    let ironic = ctl.spawn("ironic", &[&program("ironic"), "--config-file", &options])?;
    let nodes = isospin_lab::Api::connect(ctl, URL)?.with_header("X-OpenStack-Ironic-API-Version", "1.54");
    let mut node = Value::Null;
    ironic.wait_until("Ironic to take a node", || {
        node = nodes.post("/v1/nodes", json!({"driver": "fake-hardware"})).unwrap_or_default();
        Ok(!node.is_null())
    })?;
    let host = node["uuid"].as_str().unwrap();
    nodes.post(
        "/v1/ports",
        json!({"node_uuid": host, "address": "0c:42:a1:00:00:01", "physical_network": "physnet1"}),
    )?;

    let own = ctl.path("etc/ironic_neutron_agent.ini");
    fs::write(&own, format!("[ironic]\nauth_type = none\nendpoint_override = {URL}\n[agent]\nreport_interval = 2\n"))?;
    let common = ctl.path("etc/neutron.conf");
    ctl.spawn("ironic-agent", &[&program("ironic-neutron-agent"), "--config-file", &common, "--config-file", &own])?;
    wait_agent(&lab, host, "Baremetal Node")?;

    let fields = json!({"binding:vnic_type": "baremetal", "device_id": "no UUID"});
    let port = api.port_with(&provider_network(&lab, "flat")?, fields)?;
    assert_eq!(api.update(&port, json!({"binding:host_id": host}))?["status"], "ACTIVE");
    api.update(&port, json!({"binding:host_id": null}))?;
    api.delete(&port)?;
    ironic.wait_log("network.delete_port")?;
    let log = ironic.log();
    let received = log.lines().filter(|line| line.contains("Received external event") && line.contains(port.id()));
    let events = Vec::from_iter(received.filter_map(|line| line.split_once("'network.")?.1.split('\'').next()));
    assert_eq!(events, ["bind_port", "unbind_port", "delete_port"]);
    Ok(())
}
