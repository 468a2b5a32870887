//! What a real server would not send, or not in that order.

use std::fs;

use isospin_lab::{Guest, Lab, Result, Role, Value, eventually, json};

use crate::{ISOSPIN, mock::MockServer, restarts};

const NETWORK: &str = "6826ede3-1a53-4209-b013-f7f4c8e84be2";
const SUBNET: &str = "6c20c7c7-775e-4da4-8336-a95e7588bc62";

struct Bench {
    server: MockServer,
    lab: Lab,
}

/// The cases share a lab, because starting RabbitMQ takes longer than all of them.
#[test]
fn f24_f26_f36_under_a_mock_server() -> Result<()> {
    let bench = Bench::new()?;
    bench.f24_the_new_port_is_announced_before_the_old_one_is_deleted()?;
    bench.f26_users_text_changes_nothing_for_other_guests()?;
    bench.a_port_pushed_during_a_pull_is_reported()?;
    bench.f36_only_an_answer_takes_a_network_away()?;
    assert_eq!(restarts(bench.lab.node(1))?, []);
    Ok(())
}

fn port(id: &str, mac: impl ToString, address: &str) -> Value {
    json!({
        "id": id, "network_id": NETWORK, "mac_address": mac.to_string(), "revision_number": 1,
        "fixed_ips": [{"subnet_id": SUBNET, "ip_address": address}],
    })
}

impl Bench {
    fn new() -> Result<Self> {
        let lab = Lab::cloud(ISOSPIN, 1).role(Role::Ovs, &[]).set("agent", "report_interval", "1").prepare()?;
        lab.wait_broker()?;
        let mut own = port("dddddddd-dddd-dddd-dddd-dddddddddddd", "fa:16:3e:00:00:02", "198.19.0.2");
        own["device_owner"] = json!("network:dhcp");
        own["device_id"] = json!(format!("dhcp8461c769-9756-5dd2-a662-868702182d0e-{NETWORK}"));
        let subnet = json!({"id": SUBNET, "cidr": "198.19.0.0/24", "enable_dhcp": true, "gateway_ip": "198.19.0.1"});
        let server = MockServer::start(&lab, json!({"id": NETWORK, "mtu": 1500, "subnets": [subnet], "ports": [own]}))?;

        let node = lab.node(1);
        node.add_bridge("br-int")?;
        node.role(Role::Dhcp).start()?;
        node.daemon("dnsmasq", NETWORK)?;
        node.vsctl("clear Port tapdddddddd-dd tag trunks vlan_mode")?;
        Ok(Self { server, lab })
    }

    /// Changes the ports on the server, which says nothing of it.
    fn set_ports(&self, change: impl FnOnce(&mut Vec<Value>)) {
        change(self.server.script.lock().unwrap().network["ports"].as_array_mut().unwrap());
    }

    fn add_guest(&self, address: &str, more: Value) -> Result<(Guest, Value)> {
        let guest = self.lab.node(1).attach("br-int", &format!("{address}/24"))?;
        let mut port = port(guest.port().id(), guest.mac(), address);
        port.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        self.set_ports(|ports| ports.push(port.clone()));
        self.server.notify("port_create_end", json!({"port": port}))?;
        eventually("the port is ready", || Ok(self.server.count("dhcp_ready_on_ports", guest.port().id()) > 0))?;
        Ok((guest, port))
    }

    fn file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.lab.node(1).state_dir().join("dhcp").join(NETWORK).join(name))?)
    }

    fn f24_the_new_port_is_announced_before_the_old_one_is_deleted(&self) -> Result<()> {
        let (old, old_port) = self.add_guest("198.19.0.50", json!({}))?;
        old.dhcp()?;
        self.set_ports(|ports| ports.retain(|port| *port != old_port));
        let (new, _) = self.add_guest("198.19.0.50", json!({}))?;
        assert_eq!(new.dhcp_once(10)?.ip, new.ip());
        assert!(old.dhcp_once(1).is_err());

        self.server.notify("port_delete_end", json!({"port_id": old_port["id"], "network_id": NETWORK}))?;
        self.server.notify("port_update_end", json!({"port": old_port}))?;
        self.add_guest("198.19.0.51", json!({}))?;
        assert!(!self.file("host")?.contains(&old.mac().to_string()), "a deleted port came back");
        assert_eq!(new.dhcp_once(10)?.ip, new.ip());
        Ok(())
    }

    fn f26_users_text_changes_nothing_for_other_guests(&self) -> Result<()> {
        let (bystander, _) = self.add_guest("198.19.0.60", json!({}))?;
        let (lease, options, hosts) = (bystander.dhcp()?, self.file("opts")?, self.file("host")?);

        let sixty_digits = json!(["1".repeat(60), "198.19.0.66\noption:router,198.19.0.66"]);
        self.server.script.lock().unwrap().network["subnets"][0]["dns_nameservers"] = sixty_digits;
        self.server.notify("subnet_update_end", json!({"subnet": {"network_id": NETWORK}}))?;
        self.server.notify("port_create_end", json!({"port": {"id": "not an id", "network_id": NETWORK}}))?;
        let hostile = json!({
            "extra_dhcp_opts": [
                {"opt_name": "bootfile-name", "opt_value": "x\noption:dns-server,198.19.0.66"},
                {"opt_name": "mtu,1500\noption:router", "opt_value": "198.19.0.66"},
                {"opt_name": "67", "opt_value": format!("{}6,198.19.0.66", " ".repeat(1000))},
                {"opt_name": "client-id", "opt_value": format!("01:{}", bystander.mac())},
            ],
            "dns_assignment": [{"ip_address": "198.19.0.61", "hostname": "a b", "fqdn": "a,198.19.0.66\nb.example"}],
        });
        let (sender, _) = self.add_guest("198.19.0.61", hostile)?;

        assert_eq!(sender.dhcp()?.ip, sender.ip());
        assert_eq!(bystander.dhcp()?, lease);
        assert_eq!(self.file("opts")?, options);
        assert_eq!(self.file("host")?.lines().count(), hosts.lines().count() + 1);
        assert!(!(self.file("host")? + &self.file("addn_hosts")?).contains("198.19.0.66"));
        assert!(self.lab.node(1).isospin(&["tree", &format!("/dhcp/networks/{NETWORK}")])?.contains("left out"));
        Ok(())
    }

    fn a_port_pushed_during_a_pull_is_reported(&self) -> Result<()> {
        // dnsmasq cannot hear of the port until the pull is over.
        let obstacle = self.lab.node(1).state_dir().join("dhcp").join(NETWORK).join("host.new");
        fs::create_dir(&obstacle)?;
        let id = "eeeeeeee-eeee-eeee-eeee-eeeeeeeeeeee";
        let port = port(id, "fa:16:3e:00:00:70", "198.19.0.70");
        self.set_ports(|ports| ports.push(port.clone()));
        self.server.script.lock().unwrap().overtaker = Some(port);
        // Pulls go one at a time, so the second shows that the first is over.
        for _ in 0..2 {
            let pulls = self.server.count("get_network_info", NETWORK);
            self.server.notify("network_update_end", json!({"network": {"id": NETWORK}}))?;
            eventually("the agent pulls", || Ok(self.server.count("get_network_info", NETWORK) > pulls))?;
        }
        fs::remove_dir(&obstacle)?;
        eventually("the port is ready", || Ok(self.server.count("dhcp_ready_on_ports", id) > 0))
    }

    fn f36_only_an_answer_takes_a_network_away(&self) -> Result<()> {
        let node = self.lab.node(1);
        let dnsmasq = node.daemon("dnsmasq", NETWORK)?;
        let revive_with = |network| {
            let mut script = self.server.script.lock().unwrap();
            (script.network, script.revives) = (network, true);
        };
        revive_with(json!({"id": NETWORK, "subnets": "unreadable"}));
        eventually("the tree says so", || Ok(node.isospin(&["tree", "/dhcp/pull"])?.contains(NETWORK)))?;
        assert!(dnsmasq.is_running());

        revive_with(Value::Null);
        dnsmasq.wait_exit()?;
        eventually("the port is given back", || Ok(self.server.count("release_dhcp_port", NETWORK) > 0))?;
        assert_eq!((node.netns_names()?, node.vsctl("list-ports br-int")?.contains("tapdddd")), (vec![], false));
        Ok(())
    }
}
