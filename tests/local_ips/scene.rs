//! A local IP whose address belongs to a guest on node 2, and guests on node 1 that serve and use it.

use std::{
    net::{IpAddr, UdpSocket},
    time::Duration,
};

use isospin_lab::{Builder, Guest, Lab, Resource, Result, Role, Value, eventually, json};

const PORT: u16 = 53;

pub struct Scene {
    pub lab: Lab,
    pub network: Resource,
    pub local_ip: Resource,
    pub owner: Guest,
    pub server: Guest,
    pub client: Guest,
}

impl Scene {
    /// Nothing is associated yet.
    pub fn new(lab: Builder) -> Result<Self> {
        let lab = lab.service("local_ip").role(Role::Dhcp, &[]).set("agent", "extensions", "local_ip");
        let lab = lab.set("local_ip", "static_nat", "true").up()?;
        let network = lab.api().create("networks", json!({}))?;
        lab.api().subnet(&network, "198.19.0.0/24", json!({"enable_dhcp": false}))?;
        let boot = |node| boot(&lab, &network, node, json!({}));
        let (owner, server, client) = (boot(2)?, boot(1)?, boot(1)?);
        let local_ip = lab.api().create("local_ips", json!({"local_port_id": owner.port().id()}))?;
        Ok(Self { lab, network, local_ip, owner, server, client })
    }

    pub fn address(&self) -> IpAddr {
        self.owner.ip()
    }

    pub fn guests_on_the_host_reach_the_associated_port_until_it_is_dissociated(&self) -> Result<()> {
        let (Self { owner, server, client, .. }, address) = (self, self.address());
        wait_answered(client, address, owner, 100)?;
        let association = associate(&self.lab, &self.local_ip, server)?;
        wait_answered(client, address, server, 100)?;
        wait_answered(client, server.ip(), server, 100)?;
        let _echo = server.serve(80)?;
        client.stream_tcp(address, 80)?.wait_flowing()?;
        client.ping(address)?;

        let stranger = boot(&self.lab, &self.network, 2, json!({}))?;
        wait_answered(&stranger, address, owner, 100)?;

        dissociate(&self.lab, &association)?;
        eventually("the address's owner to answer again", || {
            client.sh("ip neighbour flush all")?;
            is_answered(client, address, owner, 100)
        })
    }
}

/// Answers with the association's path.
pub fn associate(lab: &Lab, local_ip: &Resource, guest: &Guest) -> Result<String> {
    let path = format!("{}/port_associations", local_ip.path());
    lab.api().post(&path, json!({"port_association": {"fixed_port_id": guest.port().id()}}))?;
    Ok(format!("{path}/{}", guest.port().id()))
}

fn dissociate(lab: &Lab, association: &str) -> Result<()> {
    lab.api().request("DELETE", association, Value::Null)?.ok().map(drop)
}

/// Calls `check` with a client, a local IP and its server on node 1, each end stateful, stateless and unfiltered.
pub fn with_every_filter(
    lab: &Lab,
    network: &Resource,
    check: impl Fn(&Guest, IpAddr, &Guest) -> Result<()>,
) -> Result<()> {
    let api = lab.api();
    let mut kinds = vec![json!({"port_security_enabled": false})];
    for stateful in [true, false] {
        let group = api.create("security-groups", json!({"stateful": stateful}))?;
        api.create("security-group-rules", json!({"security_group_id": group.id(), "direction": "ingress"}))?;
        kinds.push(json!({"security_groups": [group.id()]}));
    }
    let guests = || kinds.iter().map(|fields| boot(lab, network, 1, fields.clone())).collect::<Result<Vec<_>>>();
    let (servers, clients) = (guests()?, guests()?);
    let local_ip = api.create("local_ips", json!({"network_id": network.id()}))?;
    let address = local_ip.text("local_ip_address").parse()?;
    for server in &servers {
        let association = associate(lab, &local_ip, server)?;
        clients.iter().try_for_each(|client| check(client, address, server))?;
        dissociate(lab, &association)?;
    }
    Ok(())
}

pub fn boot(lab: &Lab, network: &Resource, node: usize, fields: Value) -> Result<Guest> {
    let guest = lab.plug(node, &lab.api().port_with(network, fields)?)?;
    guest.add_address(&format!("{}/24", guest.ip()))?;
    lab.wait_booted(node, guest.port())?;
    Ok(guest)
}

pub fn wait_answered(from: &Guest, address: IpAddr, by: &Guest, size: usize) -> Result<()> {
    eventually(&format!("{} to answer {} at {address}", by.ip(), from.ip()), || is_answered(from, address, by, size))
}

/// Whether a datagram for `address` reaches `by` with its own source, and the answer comes back from `address`.
pub fn is_answered(from: &Guest, address: IpAddr, by: &Guest, size: usize) -> Result<bool> {
    let bind = |guest: &Guest, port: u16| {
        let socket = guest.enter(|| Ok(UdpSocket::bind(("0.0.0.0", port))?))?;
        socket.set_read_timeout(Some(Duration::from_millis(500)))?;
        anyhow::Ok(socket)
    };
    let (asking, answering, mut buffer) = (bind(from, 0)?, bind(by, PORT)?, vec![7; size]);
    asking.send_to(&buffer, (address, PORT))?;
    let Ok((_, sender)) = answering.recv_from(&mut buffer) else { return Ok(false) };
    assert_eq!(sender.ip(), from.ip());
    answering.send_to(&buffer, sender)?;
    Ok(asking.recv_from(&mut buffer).is_ok_and(|(length, source)| (length, source.ip()) == (size, address)))
}
