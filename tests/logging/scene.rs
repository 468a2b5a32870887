//! Two guests on a node whose agent logs to a file, and what every mix of isospin and stock Neutron does with them.

use std::{fs, net::UdpSocket};

use isospin_lab::{Builder, Guest, Lab, Resource, Result, Value, eventually, json};

pub const LOGS: &str = "log/logs";

pub struct Scene {
    pub lab: Lab,
    pub file: String,
    network: Resource,
    /// Lets in UDP to port 80.
    pub web: Resource,
    /// In `web`, and in a group that lets in UDP to port 22.
    pub server: Guest,
    clients: Resource,
    /// In `clients`, which lets nothing in.
    pub client: Guest,
}

impl Scene {
    /// All of it is the project red's. Nothing is logged yet.
    pub fn new(lab: Builder) -> Result<Self> {
        let lab = lab.set("agent", "extensions", "log").prepare()?;
        let file = lab.node(1).path("log/packets.log");
        lab.node(1).set("network_log", "local_output_log_base", &file)?;
        lab.start()?;
        let network = lab.api().create("networks", json!({"project_id": "red", "shared": true}))?;
        for cidr in ["198.19.0.0/24", "fd19::/64"] {
            lab.api().subnet(&network, cidr, json!({"project_id": "red", "enable_dhcp": false}))?;
        }
        let group = |name: &str| lab.api().create("security-groups", json!({"project_id": "red", "name": name}));
        let (web, other, clients) = (group("web")?, group("other")?, group("clients")?);
        let (server, client) =
            (boot(&lab, &network, "red", &[&web, &other])?, boot(&lab, &network, "red", &[&clients])?);
        let scene = Self { lab, file, network, web, server, clients, client };
        scene.allow(&scene.web, 80, json!({}))?;
        scene.allow(&other, 22, json!({}))?;
        scene.lab.api().create("security-group-rules", rule(&other, json!({"protocol": "icmp"})))?;
        scene.client.ping(scene.server.ip())?;
        Ok(scene)
    }

    pub fn boot(&self, project: &str, groups: &[&Resource]) -> Result<Guest> {
        boot(&self.lab, &self.network, project, groups)
    }

    pub fn allow(&self, group: &Resource, port: u16, mut fields: Value) -> Result<Resource> {
        (fields["protocol"], fields["port_range_min"], fields["port_range_max"]) =
            ("udp".into(), port.into(), port.into());
        self.lab.api().create("security-group-rules", rule(group, fields))
    }

    pub fn log(&self, mut fields: Value) -> Result<Resource> {
        (fields["project_id"], fields["resource_type"]) = ("red".into(), "security_group".into());
        self.lab.api().create(LOGS, fields)
    }

    pub fn lines(&self) -> Vec<String> {
        fs::read_to_string(&self.file).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// The lines with this action at the guest's port, of packets to this UDP port.
    pub fn lines_of(&self, action: &str, guest: &Guest, port: u16) -> Vec<String> {
        let parts =
            [format!("action={action} "), format!("vm_port={} ", guest.port().id()), format!("dst_port={port},")];
        self.lines().into_iter().filter(|line| parts.iter().all(|part| line.contains(part))).collect()
    }

    /// Sends datagrams until one more of them has a line at its receiver, and returns that.
    pub fn wait_logged(&self, action: &str, from: &Guest, to: &Guest, port: u16) -> Result<String> {
        let before = self.lines_of(action, to, port).len();
        eventually(&format!("a line with {action} for port {port}"), || {
            send(from, to, port)?;
            Ok(self.lines_of(action, to, port).len() > before)
        })?;
        Ok(self.lines_of(action, to, port).remove(before))
    }

    /// The part of a rule that admits the client by its group.
    pub fn by_group(&self) -> Value {
        json!({"remote_group_id": self.clients.id()})
    }

    pub fn a_log_follows_its_group_until_it_is_deleted(&self, remote: Value) -> Result<()> {
        let (api, Self { web, server, client, .. }) = (self.lab.api(), self);
        let log = self.log(json!({"resource_id": web.id()}))?;
        for line in [self.wait_logged("ACCEPT", client, server, 80)?, self.wait_logged("DROP", client, server, 81)?] {
            assert!(line.contains(&format!("project_id=red log_resource_ids=['{}'] ", log.id())), "{line}");
            assert!(line.contains(&format!("src='{}'", client.ip())), "{line}");
        }

        // Neither another group's rule, nor another port.
        send(client, server, 22)?;
        send(server, client, 83)?;
        self.allow(web, 8080, remote)?;
        self.wait_logged("ACCEPT", client, server, 8080)?;
        assert_eq!(self.lines_of("ACCEPT", server, 22), [""; 0]);
        assert!(self.lines().iter().all(|line| !line.contains(client.port().id())));

        let of_client = self.log(json!({"target_id": client.port().id(), "event": "DROP"}))?;
        api.update(&log, json!({"enabled": false}))?;
        self.wait_unlogged(1000)?;
        api.update(&log, json!({"enabled": true}))?;
        self.wait_logged("DROP", client, server, 84)?;
        api.delete(&log)?;
        self.wait_unlogged(2000)?;

        // Last, since a stock agent then forgets the log's other ports, and cannot stop logging them.
        let last = self.log(json!({"resource_id": web.id()}))?;
        self.wait_logged("ACCEPT", client, server, 80)?;
        let newcomer = self.boot("red", &[web])?;
        self.wait_logged("ACCEPT", client, &newcomer, 80)?;
        api.delete(&last)?;

        client.unplug()?;
        api.delete(client.port())?;
        assert_eq!(api.request("GET", &of_client.path(), Value::Null)?.status, 404);
        Ok(())
    }

    /// Waits until what the server drops has no line by the time that the client's later drop has one.
    fn wait_unlogged(&self, mut port: u16) -> Result<()> {
        eventually("the server's drops to go unlogged", || {
            port += 1;
            send(&self.client, &self.server, port)?;
            self.wait_logged("DROP", &self.server, &self.client, port)?;
            Ok(self.lines_of("DROP", &self.server, port).is_empty())
        })
    }
}

fn rule(group: &Resource, mut fields: Value) -> Value {
    (fields["security_group_id"], fields["project_id"]) = (group.id().into(), group["project_id"].clone());
    fields["direction"] = "ingress".into();
    fields
}

fn boot(lab: &Lab, network: &Resource, project: &str, groups: &[&Resource]) -> Result<Guest> {
    let subnets = lab.api().list(&format!("subnets?network_id={}&sort_key=ip_version&sort_dir=asc", network.id()))?;
    let fixed_ips = Value::from_iter(subnets.iter().map(|subnet| json!({"subnet_id": subnet.id()})));
    let groups = Value::from_iter(groups.iter().map(|group| group.id()));
    let fields = json!({"project_id": project, "security_groups": groups, "fixed_ips": fixed_ips});
    let guest = lab.plug(1, &lab.api().port_with(network, fields)?)?;
    for ip in guest.port().ips() {
        guest.add_address(&format!("{ip}/{}", if ip.is_ipv4() { 24 } else { 64 }))?;
    }
    lab.wait_booted(1, guest.port())?;
    Ok(guest)
}

pub fn socket(guest: &Guest, port: u16) -> Result<UdpSocket> {
    guest.enter(|| Ok(UdpSocket::bind(("::", port))?))
}

/// One datagram, of a connection of its own.
pub fn send(from: &Guest, to: &Guest, port: u16) -> Result<()> {
    socket(from, 0)?.send_to(b"secret", (to.ip(), port))?;
    Ok(())
}
