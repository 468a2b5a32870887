//! A distributed router, with `node1` as its network node and filtered guests on `node2` and `node3`.

use std::net::IpAddr;

use anyhow::ensure;
use isospin_lab::{
    Builder, Echo, Guest, Lab, Namespace, OUTSIDE_IP, Resource, Result, Role, Traffic, eventually, json,
};

use crate::site::{Site, seen_as};

pub const ECHO: u16 = 7;

pub fn cloud() -> Builder {
    Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 3).distributed(&[1])
}

pub struct Scene {
    pub pairs: Vec<Pair>,
    _echo: Echo,
    pub site: Site,
}

/// Two networks of one type, each with a guest in the default security group, which the outside may reach too.
pub struct Pair {
    pub networks: [Resource; 2],
    /// On `node2`, with a floating IP.
    pub public: Guest,
    pub floating: (Resource, IpAddr),
    /// On `node3`, behind SNAT. Port 2222 of `door` leads to its port 22.
    pub private: Guest,
    pub door: IpAddr,
    /// Beside `private`, and outside the default group.
    pub stranger: Guest,
    _echoes: [Echo; 2],
}

impl Scene {
    pub fn new(lab: Lab, kinds: &[&str]) -> Result<Self> {
        let site = Site::new(lab)?;
        let strangers = site.lab.api().create("security-groups", json!({"name": "strangers"}))?;
        let pairs = kinds.iter().zip(0..).map(|(kind, number)| Pair::new(&site, kind, number, &strangers));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        let default = &pairs[0].public.port()["security_groups"][0];
        let rule = json!({"security_group_id": default, "direction": "ingress", "remote_ip_prefix": "198.18.2.0/24"});
        site.lab.api().create("security-group-rules", rule)?;
        Ok(Self { pairs, _echo: site.lab.outside().serve(ECHO)?, site })
    }

    pub fn lab(&self) -> &Lab {
        &self.site.lab
    }

    /// What needs no network node: routing between guests under their security groups, and floating IPs.
    pub fn routes(&self) -> Result<()> {
        let outside = self.lab().outside();
        for Pair { public, floating: (_, floating), private, stranger, .. } in &self.pairs {
            ensure_seen(public, (private.ip(), 80), private, 80, public.ip())?;
            ensure_seen(private, (public.ip(), 80), public, 80, private.ip())?;
            ensure_seen(&outside, (*floating, 80), public, 80, OUTSIDE_IP.into())?;
            ensure_seen(public, (OUTSIDE_IP.into(), 80), &outside, 80, *floating)?;
            ensure!(!stranger.can_connect(public.ip(), ECHO)?, "a routed stranger passes the security group");
        }
        Ok(())
    }

    /// What the network node does: SNAT and port forwarding.
    pub fn translates(&self) -> Result<()> {
        let (outside, shared) = (self.lab().outside(), self.site.gateway_ip()?);
        self.pairs.iter().try_for_each(|Pair { private, door, .. }| {
            ensure_seen(private, (OUTSIDE_IP.into(), 80), &outside, 80, shared)?;
            ensure_seen(&outside, (*door, 2222), private, 22, OUTSIDE_IP.into())
        })
    }

    /// Pings and a TCP connection, between the guests and from the outside to the floating IP.
    pub fn distributed_streams(&self) -> Result<Vec<Traffic>> {
        let (outside, mut streams) = (self.lab().outside(), Vec::new());
        for Pair { public, floating: (_, floating), private, .. } in &self.pairs {
            streams.extend([public.stream_ping(private.ip())?, private.stream_tcp(public.ip(), ECHO)?]);
            streams.extend([outside.stream_ping(floating)?, outside.stream_tcp(floating, ECHO)?]);
        }
        Ok(streams)
    }

    /// Makes each owner of the L3 agent's shared state panic under traffic, on the network node and on another.
    pub fn outlives_crashes_in_the_l3_agent(&self) -> Result<()> {
        let mut streams = self.distributed_streams()?;
        streams.push(self.pairs[0].private.stream_ping(OUTSIDE_IP)?);
        for node in [1, 2].map(|number| self.lab().node(number)) {
            let open_namespaces = format!("ls -l /proc/{}/fd | grep -c /run/netns/", node.role(Role::L3).pid()?);
            let before = node.sh(&open_namespaces)?;
            for owner in ["cache", "ha-states", "fip-allocator", "fip-namespaces", "devices"] {
                node.crash_actor(&format!("/l3/{owner}"))?;
                eventually("verify finds no difference", || node.isospin(&["verify"]).map(|_| true))?;
            }
            eventually("the old incarnations' namespaces to be closed", || Ok(node.sh(&open_namespaces)? == before))?;
        }
        streams.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))
    }

    /// Kills the network node's agents and switch under traffic, and starts them again.
    pub fn outlives_the_network_node(&self) -> Result<()> {
        let (lab, node) = (self.lab(), self.lab().node(1));
        let (streams, translated) = (self.distributed_streams()?, self.pairs[0].private.stream_ping(OUTSIDE_IP)?);
        [Role::L3, Role::Dhcp, Role::Ovs].into_iter().try_for_each(|role| node.role(role).kill())?;
        node.vswitchd().kill()?;
        translated.wait_silent()?;
        [2, 3].into_iter().try_for_each(|number| lab.node(number).flush_datapath())?;
        self.routes()?;
        streams.into_iter().try_for_each(|stream| stream.wait_flowing().and_then(|()| stream.stop().lossless()))?;

        self.pairs.iter().try_for_each(|pair| pair.public.sh("ip neighbour flush all").map(drop))?;
        self.pairs.iter().try_for_each(|pair| pair.public.ping(pair.private.ip()))?;
        node.vswitchd().start()?;
        lab.start()?;
        self.translates()
    }
}

impl Pair {
    fn new(site: &Site, kind: &str, number: u8, strangers: &Resource) -> Result<Self> {
        let (lab, api) = (&site.lab, site.lab.api());
        let network = |third: u8| {
            let network = api.network_of(kind, &format!("198.19.{third}.0/24"))?;
            site.attach(api.show(&network)?["subnets"][0].as_str().unwrap_or_default()).map(|()| network)
        };
        let networks = [network(2 * number)?, network(2 * number + 1)?];
        let foreign = json!({"security_groups": [strangers.id()]});
        let public = lab.plug(2, &api.port(&networks[0])?)?;
        let private = lab.plug(3, &api.port(&networks[1])?)?;
        let stranger = lab.plug(3, &api.port_with(&networks[1], foreign)?)?;
        let (floating, (entrance, door)) = (site.floating_ip(Some(&public))?, site.floating_ip(None)?);
        for guest in [&public, &private, &stranger] {
            api.wait_active(guest.port())?;
            guest.dhcp()?;
        }
        // A stock agent can lose a forwarding that comes while it is building the gateway.
        ensure_seen(&private, (OUTSIDE_IP.into(), 80), &lab.outside(), 80, site.gateway_ip()?)?;
        let forwarding = json!({"port_forwarding": {
            "protocol": "tcp", "external_port": 2222, "internal_port": 22,
            "internal_port_id": private.port().id(), "internal_ip_address": private.ip(),
        }});
        api.post(&format!("{}/port_forwardings", entrance.path()), forwarding)?;
        let _echoes = [public.serve(ECHO)?, private.serve(ECHO)?];
        Ok(Self { networks, public, floating, private, door, stranger, _echoes })
    }
}

pub fn ensure_seen(
    client: &Namespace,
    target: (IpAddr, u16),
    server: &Namespace,
    port: u16,
    from: IpAddr,
) -> Result<()> {
    let seen = seen_as(client, target, server, port)?;
    ensure!(seen == from, "{} reaches {target:?} as {seen}, not as {from}", client.name());
    Ok(())
}
