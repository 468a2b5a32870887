//! Distributed and highly available routers, with agents played by the test.

use std::collections::BTreeSet;

use isospin_lab::{Api, Lab, Resource, Result, Value, json};

use crate::{
    agents::{Agents, L2_POPULATION, data, port_on, server},
    fails, refused,
    routers::external_network,
};

const MODES: [(&str, &str); 5] =
    [("host1", "dvr_snat"), ("host2", "dvr_snat"), ("host3", "dvr"), ("host4", "dvr_no_external"), ("host5", "legacy")];

const INTERFACES: [&str; 3] = ["router_interface", "replicated_interface", "interface_distributed"];

struct Cloud {
    lab: Lab,
    agents: Agents,
    outside: Resource,
}

/// One lab for all the steps, since a broker is slow to start.
#[test]
fn routers_of_each_kind_reach_their_hosts() -> Result<()> {
    let lab = server().set("DEFAULT", "service_plugins", "router").set("DEFAULT", "agent_down_time", "3600").up()?;
    let agents = Agents::connect(&lab, &["l3_agent", L2_POPULATION, "q-agent-notifier-dvr-update"])?;
    for (host, mode) in MODES {
        agents.switch(host)?;
        agents.report("L3 agent", host, json!({"configurations": {"agent_mode": mode}}))?;
    }
    let cloud = Cloud { outside: external_network(lab.api())?, lab, agents };
    cloud.hosts_have_macs()?;
    cloud.a_distributed_router_follows_guests()?;
    cloud.floating_ips_follow_guests()?;
    cloud.neighbouring_routers_come_along()?;
    cloud.an_ha_router_follows_its_election()?;
    cloud.routers_change_kind()?;
    cloud.a_deleted_host_leaves_nothing()
}

impl Cloud {
    fn api(&self) -> &Api {
        self.lab.api()
    }

    fn call(&self, method: &str, args: Value) -> Result<Value> {
        self.agents.call_on("q-l3-plugin", method, args)
    }

    /// A router with a gateway, and the network behind it.
    fn router(&self, mut fields: Value, cidr: &str) -> Result<(Resource, Resource)> {
        fields["external_gateway_info"] = json!({"network_id": self.outside.id()});
        let (router, network) = (self.api().create("routers", fields)?, self.api().network(cidr)?);
        self.act(&router, "add_router_interface", json!({"subnet_id": self.subnet(&network)?}))?;
        Ok((router, network))
    }

    fn act(&self, router: &Resource, action: &str, body: Value) -> Result<()> {
        self.api().put(&format!("{}/{action}", router.path()), body).map(drop)
    }

    fn subnet(&self, network: &Resource) -> Result<Value> {
        Ok(self.api().show(network)?["subnets"][0].clone())
    }

    fn remove(&self, router: &Resource) -> Result<()> {
        for port in self
            .ports(router, "")?
            .iter()
            .filter(|port| INTERFACES.iter().any(|it| port.text("device_owner").ends_with(it)))
        {
            self.act(router, "remove_router_interface", json!({"port_id": port.id()}))?;
        }
        self.api().delete(router)?;
        assert!(self.ports(router, "")?.is_empty());
        Ok(())
    }

    fn ports(&self, router: &Resource, owner: &str) -> Result<Vec<Resource>> {
        let mut ports = self.api().list(&format!("ports?device_id={}", router.id()))?;
        ports.retain(|port| port.text("device_owner").ends_with(owner));
        Ok(ports)
    }

    fn port(&self, router: &Resource, owner: &str) -> Result<Resource> {
        Ok(self.ports(router, owner)?.remove(0))
    }

    /// The router as the host's agent gets it; null if it does not.
    fn synced(&self, host: &str, router: &Resource) -> Result<Value> {
        Ok(self.call("sync_routers", json!({"host": host, "router_ids": [router.id()]}))?[0].clone())
    }

    fn hosts(&self, router: &Resource) -> Result<Vec<&str>> {
        let mut hosts = Vec::new();
        for (host, _) in MODES {
            let ids = self.call("get_router_ids", json!({"host": host}))?;
            hosts.extend(ids.as_array().unwrap().contains(&json!(router.id())).then_some(host));
        }
        Ok(hosts)
    }

    fn l3_agent(&self, host: &str) -> Result<Resource> {
        Ok(self.api().list(&format!("agents?host={host}&agent_type=L3%20agent"))?.remove(0))
    }

    /// Schedules the router to host1 alone.
    fn pin(&self, router: &Resource) -> Result<()> {
        let agent = &self.api().get(&format!("{}/l3-agents", router.path()))?["agents"][0]["id"];
        let duty = format!("agents/{}/l3-routers/{}", agent.as_str().unwrap(), router.id());
        self.api().request("DELETE", &duty, Value::Null)?.ok()?;
        let duties = format!("{}/l3-routers", self.l3_agent("host1")?.path());
        self.api().post(&duties, json!({"router_id": router.id()})).map(drop)
    }

    /// What L3 agents were told since the last time.
    fn news(&self) -> Result<BTreeSet<String>> {
        let lines = self.agents.headlines()?;
        Ok(lines.iter().filter_map(|it| Some(it.strip_prefix("l3_agent")?.trim_matches(['.', ' ']).into())).collect())
    }

    #[track_caller]
    fn told(&self, expected: &[&str]) {
        assert_eq!(self.news().unwrap(), expected.iter().map(|&line| line.to_owned()).collect());
    }

    /// l2population's casts to everyone, as `method ports`.
    fn tables(&self) -> Result<Vec<String>> {
        let casts = self.agents.heard()?.into_iter().filter(|cast| cast.on == L2_POPULATION);
        let ports = |args: &Value| args["fdb_entries"].as_object().unwrap().values().next().unwrap()["ports"].clone();
        Ok(casts.map(|cast| format!("{} {}", cast.method, ports(&cast.args))).collect())
    }

    fn hosts_have_macs(&self) -> Result<()> {
        let mac_of = |host| self.agents.call("get_dvr_mac_address_by_host", json!({"host": host}));
        let (first, second) = (mac_of("host3")?, mac_of("host4")?);
        assert!(first["mac_address"].as_str().unwrap().starts_with("fa:16:3f:"));
        assert_ne!(first["mac_address"], second["mac_address"]);
        assert_eq!(mac_of("host3")?, first);
        let lists: Vec<_> = self.agents.heard()?.iter().map(|cast| cast.args["dvr_macs"].clone()).collect();
        assert_eq!(lists, [json!([first]), json!([first, second])]);
        fails(mac_of(""), "InvalidInput");
        Ok(())
    }

    fn a_distributed_router_follows_guests(&self) -> Result<()> {
        let (api, (router, network)) = (self.api(), self.router(json!({"distributed": true}), "10.0.0.0/24")?);
        self.pin(&router)?;
        let legacy = format!("POST {}/l3-routers", self.l3_agent("host5")?.path());
        refused(api, &legacy, json!({"router_id": router.id()}), 409, "RouterL3AgentMismatch");
        let (interface, snat) = (self.port(&router, "interface_distributed")?, self.port(&router, "centralized_snat")?);
        assert_eq!([interface.text("binding:vif_type"), interface.text("binding:host_id")], ["distributed", ""]);
        assert_eq!(snat["binding:host_id"], "host1");
        refused(api, &format!("DELETE {}", snat.path()), Value::Null, 409, "ServicePortInUse");
        assert_eq!(self.hosts(&router)?, ["host1"]);

        self.news()?;
        let first = port_on(&self.lab, &network, "host3")?;
        self.told(&["add_arp_entry", "host3 routers_updated"]);
        let second = port_on(&self.lab, &network, "host3")?;
        self.told(&["add_arp_entry"]);
        let synced = self.synced("host3", &router)?;
        assert_eq!(synced["gw_port_host"], "host1");
        assert_eq!(synced["_snat_router_interfaces"][0]["id"], snat.id());
        let pulled = self.agents.call("pull", json!({"resource_type": "Port", "resource_id": interface.id()}))?;
        let levels = data(&pulled)["binding_levels"].as_array().unwrap().iter().map(|level| &data(level)["host"]);
        assert_eq!(levels.collect::<Vec<_>>(), ["host1", "host3"]);

        let subnet = self.subnet(&network)?;
        let ask = |subnet: &Value| self.agents.call("get_subnet_for_dvr", json!({"subnet": subnet, "fixed_ips": null}));
        assert_eq!(ask(&subnet)?["gateway_mac"], interface["mac_address"]);
        assert_eq!(ask(&json!(router.id()))?, json!({}));
        let local = self.agents.call("get_ports_on_host_by_subnet", json!({"host": "host3", "subnet": subnet}))?;
        let neighbours = self.call("get_ports_by_subnet", json!({"host": "host3", "subnet_id": subnet}))?;
        assert_eq!([local, neighbours].map(|ports| ports.as_array().unwrap().len()), [2, 3]);

        self.agents.up("host2", &[&interface])?;
        assert_eq!(api.show(&interface)?["status"], "DOWN");
        self.agents.up("host3", &[&interface])?;
        assert_eq!(api.show(&interface)?["status"], "ACTIVE");
        assert_eq!(self.tables()?, [r#"add_fdb_entries {"198.18.1.3":[["00:00:00:00:00:00","0.0.0.0"]]}"#]);

        api.delete(&first)?;
        self.told(&["del_arp_entry"]);
        api.update(&second, json!({"binding:host_id": "host4"}))?;
        self.told(&["host3 router_removed_from_agent", "host4 routers_updated"]);
        assert_eq!(api.show(&interface)?["status"], "DOWN");
        api.update(&router, json!({"external_gateway_info": null}))?;
        assert!(self.ports(&router, "centralized_snat")?.is_empty());
        self.told(&[
            "del_arp_entry",
            "fipnamespace_delete_on_ext_net",
            "host1 routers_updated",
            "host4 routers_updated",
        ]);
        self.remove(&router)
    }

    fn floating_ips_follow_guests(&self) -> Result<()> {
        let (api, (router, network)) = (self.api(), self.router(json!({"distributed": true}), "10.1.0.0/24")?);
        self.pin(&router)?;
        let (guest, _bystander) = (port_on(&self.lab, &network, "host3")?, port_on(&self.lab, &network, "host2")?);
        self.news()?;
        let floating = json!({"floating_network_id": self.outside.id(), "port_id": guest.id()});
        let floating = api.create("floatingips", floating)?;
        self.told(&["host1 routers_updated", "host3 routers_updated"]);
        let on = |host| Ok::<_, anyhow::Error>(self.synced(host, &router)?["_floatingips"][0].clone());
        assert_eq!((&on("host3")?["host"], on("host1")?, on("host2")?), (&json!("host3"), Value::Null, Value::Null));

        let way_out =
            |host| self.call("get_agent_gateway_port", json!({"host": host, "network_id": self.outside.id()}));
        let port = way_out("host3")?;
        assert_eq!((&port["binding:host_id"], &port["fixed_ips"][0]["prefixlen"]), (&json!("host3"), &json!(24)));
        assert_eq!(way_out("host3")?["id"], port["id"]);
        assert_eq!(self.synced("host3", &router)?["_floatingip_agent_interfaces"][0]["id"], port["id"]);
        assert_eq!(way_out("host4")?, Value::Null);

        let nova = api.with_header("X-Roles", "admin,service");
        nova.update(&guest, json!({"binding:profile": {"migrating_to": "host2"}}))?;
        assert_eq!(on("host2")?["dest_host"], "host2");
        self.news()?;
        nova.update(&guest, json!({"binding:profile": {}, "binding:host_id": "host4"}))?;
        assert!(self.news()?.contains("host1 routers_updated"));
        assert_eq!((&on("host1")?["dvr_snat_bound"], on("host2")?), (&json!(true), Value::Null));

        api.delete(&floating)?;
        self.remove(&router)?;
        assert!(api.list(&format!("ports?network_id={}", self.outside.id()))?.is_empty());
        assert_eq!(way_out("host3")?, Value::Null);
        Ok(())
    }

    fn neighbouring_routers_come_along(&self) -> Result<()> {
        let (near, shared) = self.router(json!({"distributed": true}), "10.2.0.0/24")?;
        let (far, remote) = self.router(json!({"distributed": true}), "10.3.0.0/24")?;
        [&near, &far].into_iter().try_for_each(|router| self.pin(router))?;
        port_on(&self.lab, &remote, "host3")?;
        assert_eq!(self.hosts(&near)?, ["host1"]);
        let link = json!({"port_id": self.api().port(&shared)?.id()});
        self.act(&far, "add_router_interface", link.clone())?;
        assert_eq!(self.hosts(&near)?, ["host1", "host3"]);
        port_on(&self.lab, &remote, "host4")?;
        assert_eq!(self.hosts(&near)?, ["host1", "host3", "host4"]);
        self.act(&far, "remove_router_interface", link)?;
        assert_eq!(self.hosts(&near)?, ["host1"]);
        [&near, &far].into_iter().try_for_each(|router| self.remove(router))
    }

    fn states(&self, router: &Resource) -> Result<BTreeSet<String>> {
        let agents = self.api().get(&format!("{}/l3-agents", router.path()))?;
        let state = |it: &Value| format!("{} {}", it["host"].as_str().unwrap(), it["ha_state"].as_str().unwrap_or("-"));
        Ok(agents["agents"].as_array().unwrap().iter().map(state).collect())
    }

    fn an_ha_router_follows_its_election(&self) -> Result<()> {
        let (api, (router, _)) = (self.api(), self.router(json!({"ha": true}), "10.4.0.0/24")?);
        let other = api.create("routers", json!({"ha": true}))?;
        assert_eq!(self.hosts(&router)?, ["host1", "host2", "host5"]);
        assert_eq!(self.call("get_host_ha_router_count", json!({"host": "host5"}))?, 2);
        let (synced, peer) = (self.synced("host1", &router)?, self.synced("host1", &other)?);
        assert_ne!(synced["ha_vr_id"], peer["ha_vr_id"]);
        assert_eq!(synced["_ha_interface"]["network_id"], peer["_ha_interface"]["network_id"]);
        assert_eq!(synced["_ha_interface"]["subnets"][0]["cidr"], "169.254.192.0/18");
        let ha_port = api.find("ports", synced["_ha_interface"]["id"].as_str().unwrap())?;
        refused(api, &format!("DELETE {}", ha_port.path()), Value::Null, 409, "ServicePortInUse");

        self.news()?;
        self.agents.up("host1", &[&ha_port])?;
        self.told(&["host1 routers_updated"]);
        self.call("update_all_ha_network_port_statuses", json!({"host": "host1"}))?;
        assert_eq!(api.show(&ha_port)?["status"], "DOWN");
        assert!(self.tables()?.is_empty(), "an agent's restart must not keep the replicas from hearing each other");
        self.agents.up("host1", &[&ha_port])?;
        self.told(&["host1 routers_updated"]);

        let report =
            |host, state| self.call("update_ha_routers_states", json!({"host": host, "states": {router.id(): state}}));
        let interface = self.port(&router, "ha_router_replicated_interface")?;
        assert_eq!(interface["binding:vif_type"], "unbound");
        report("host2", "active")?;
        report("host3", "active")?;
        assert_eq!(self.states(&router)?, ["host1 standby", "host2 active", "host5 standby"].map(String::from).into());
        assert_eq!(self.port(&router, "router_gateway")?["binding:host_id"], "host2");
        for host in ["host1", "host2"] {
            self.agents.up(host, &[&interface])?;
        }
        let flood = |host| format!(r#"add_fdb_entries {{"198.18.1.{host}":[["00:00:00:00:00:00","0.0.0.0"]]}}"#);
        assert_eq!(self.tables()?, [flood(1), flood(2)]);
        report("host1", "active")?;
        let moved = api.show(&interface)?;
        assert_eq!([moved.text("binding:host_id"), moved.text("status")], ["host1", "ACTIVE"]);
        // Both claimed it, and the later one gives way.
        report("host1", "standby")?;
        assert_eq!(api.show(&interface)?["binding:host_id"], "host2");
        assert!(self.tables()?.is_empty());

        api.update(&self.l3_agent("host2")?, json!({"admin_state_up": false}))?;
        assert!(self.states(&router)?.contains("host2 standby"));
        api.update(&self.l3_agent("host2")?, json!({"admin_state_up": true}))?;
        let duty = format!("{}/l3-routers/{}", self.l3_agent("host5")?.path(), router.id());
        api.request("DELETE", &duty, Value::Null)?.ok()?;
        assert_eq!(self.ports(&router, "router_ha_interface")?.len(), 2);

        let ha_network = format!("networks?id={}", ha_port.text("network_id"));
        self.remove(&router)?;
        assert_eq!(api.list(&ha_network)?.len(), 1);
        self.remove(&other)?;
        assert!(api.list(&ha_network)?.is_empty());
        Ok(())
    }

    fn routers_change_kind(&self) -> Result<()> {
        let (api, (router, network)) = (self.api(), self.router(json!({}), "10.5.0.0/24")?);
        port_on(&self.lab, &network, "host3")?;
        let put = format!("PUT {}", router.path());
        refused(api, &put, json!({"router": {"ha": true}}), 400, "admin_state_up");
        refused(api, &put, json!({"router": {"distributed": true, "admin_state_up": false}}), 400, "admin_state_up");
        let member = api.with_header("X-Project-Id", "one").with_header("X-Roles", "member");
        refused(&member, "POST routers", json!({"router": {"distributed": false}}), 403, "distributed");
        assert_eq!(member.create("routers", json!({}))?["ha"], Value::Null);

        api.update(&router, json!({"admin_state_up": false}))?;
        let kinds = [
            (false, false, "router_interface", 0, 1),
            (false, true, "ha_router_replicated_interface", 3, 3),
            (true, false, "router_interface_distributed", 0, 2),
            (true, true, "router_interface_distributed", 2, 3),
        ];
        // Every change from one kind to another.
        for kind in [1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3, 0] {
            let (distributed, ha, owner, replicas, hosts) = kinds[kind];
            api.update(&router, json!({"distributed": distributed, "ha": ha}))?;
            let count = |owner| self.ports(&router, owner).map(|ports| ports.len());
            let found = [count(owner)?, count("centralized_snat")?, count("ha_interface")?, self.hosts(&router)?.len()];
            assert_eq!(found, [1, distributed.into(), replicas, hosts], "distributed: {distributed}, ha: {ha}");
        }
        assert_eq!(self.port(&router, "router_interface")?["binding:host_id"], self.hosts(&router)?[0]);
        self.remove(&router)
    }

    fn a_deleted_host_leaves_nothing(&self) -> Result<()> {
        let (router, _) = self.router(json!({"distributed": true, "ha": true}), "10.6.0.0/24")?;
        self.agents.call("get_dvr_mac_address_by_host", json!({"host": "host2"}))?;
        self.call("get_agent_gateway_port", json!({"host": "host2", "network_id": self.outside.id()}))?;
        self.call("update_ha_routers_states", json!({"host": "host2", "states": {router.id(): "active"}}))?;
        assert_eq!(self.port(&router, "centralized_snat")?["binding:host_id"], "host2");
        self.api().list("agents?host=host2")?.iter().try_for_each(|agent| self.api().delete(agent))?;
        assert!(self.api().list("ports?binding:host_id=host2")?.iter().all(|it| it["device_owner"] == "compute:nova"));
        assert!(!self.agents.call("get_dvr_mac_address_list", json!({}))?.to_string().contains("host2"));
        assert_eq!(self.states(&router)?, ["host1 standby".to_owned()].into());
        Ok(())
    }
}
