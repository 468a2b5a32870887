//! Stand-ins for external load balancers: hosts on the underlay that speak VXLAN and BFD, and answer for VIPs themselves.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv6Addr, TcpListener, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    Echo, Host, Lab, Namespace, Resource,
    traffic::{GLANCE, Repeating},
};

/// Where a balancer answers a connection with its number.
const NAMING_PORT: u16 = 80;
const ANSWER_DEADLINE: Duration = Duration::from_secs(2);
/// The VLAN of the tunnels that carry only BFD.
const NO_NETWORK: u16 = 4095;

/// An address that every balancer of the lab serves, for as long as this value lives.
pub struct Vip {
    port: Resource,
    _echoes: Vec<Echo>,
    _namers: Vec<Repeating>,
}

impl Lab {
    /// A balancer, counted from 1: see [`balancers`](crate::Builder::balancers). It dies and returns with its
    /// [`vswitchd`](Host::vswitchd). Panics if there is no such balancer.
    #[track_caller]
    pub fn balancer(&self, number: usize) -> &Host {
        self.host(&format!("lb{number}")).expect("the balancer is part of the lab")
    }

    /// Every balancer.
    pub fn balancers(&self) -> impl Iterator<Item = &Host> {
        self.hosts().iter().filter(|host| host.is_balancer())
    }

    /// Creates a VIP's port on a VXLAN network, and has the balancers, which must all be alive, serve it.
    pub fn vip(&self, network: &Resource) -> Result<Vip> {
        let port = self.api().port_with(network, json!({"device_owner": "neutron:LOADBALANCERV2"}))?;
        let network = self.api().show(network)?;
        let vni = network["provider:segmentation_id"].as_u64().filter(|&vni| vni < NO_NETWORK.into());
        let vni = vni.context("a stand-in balancer serves VNIs up to 4094")?;
        let (mut namers, mut echoes) = (Vec::new(), Vec::new());
        for (number, balancer) in (1u8..).zip(self.balancers()) {
            for node in self.nodes() {
                balancer.tunnel_to(node, vni, &format!("tag={vni}"), "")?;
            }
            let service = balancer.add_service(&port, vni, network["mtu"].as_u64().unwrap_or(1450))?;
            echoes.push(service.serve(Vip::ECHO_PORT)?);
            let listener = service.enter(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, NAMING_PORT))?))?;
            socket2::SockRef::from(&listener).set_read_timeout(Some(GLANCE))?;
            namers.push(Repeating::start(move || {
                listener.accept().and_then(|(mut stream, _)| stream.write_all(&[number])).ok();
            }));
        }
        Ok(Vip { port, _echoes: echoes, _namers: namers })
    }

    pub(crate) fn equip_balancer(&self, balancer: &Host) -> Result<()> {
        balancer.install_switch()?;
        balancer.add_bridge("br-lb")?;
        let bfd = "bfd:enable=true";
        self.nodes().try_for_each(|node| balancer.tunnel_to(node, 0, &format!("tag={NO_NETWORK}"), bfd))
    }
}

impl Host {
    /// The bridge is an ordinary switch with a VLAN for each VNI, so it needs no flows and survives a restart.
    fn tunnel_to(&self, node: &Host, vni: u64, port: &str, interface: &str) -> Result<()> {
        let (name, local, remote) = (format!("{}-{vni}", node.name()), self.tunnel_ip(), node.tunnel_ip());
        self.vsctl(format!(
            "--may-exist add-port br-lb {name} -- set Port {name} protected=true {port} -- set Interface {name} \
             type=vxlan options:local_ip={local} options:remote_ip={remote} options:key={vni} {interface}"
        ))
        .map(drop)
    }

    /// A namespace that holds the port's addresses, and takes the whole world to be on its link.
    fn add_service(&self, port: &Resource, vni: u64, mtu: u64) -> Result<Namespace> {
        let name = device_of(port);
        let service = self.add_netns(&name)?;
        let mac = port.mac();
        self.sh(format!("ip link add {name} up type veth peer name eth0 address {mac} mtu {mtu} netns {name}"))?;
        service.sh("ethtool -K eth0 tx off; ip link set eth0 up")?;
        for ip in port.ips() {
            let (family, flags) = if ip.is_ipv4() { ("-4", "") } else { ("-6", "nodad") };
            service.sh(format!("ip address add {ip} dev eth0 {flags}; ip {family} route replace default dev eth0"))?;
        }
        self.vsctl(format!("add-port br-lb {name} tag={vni}"))?;
        Ok(service)
    }
}

impl Vip {
    /// Where it echoes TCP and UDP, for [`Namespace::stream_tcp`] and [`Namespace::stream_udp`].
    pub const ECHO_PORT: u16 = 7;

    /// Its port.
    pub fn port(&self) -> &Resource {
        &self.port
    }

    /// The device on each balancer that its traffic passes.
    pub fn device(&self) -> String {
        device_of(&self.port)
    }

    /// Its first address.
    #[track_caller]
    pub fn ip(&self) -> IpAddr {
        self.port.ip()
    }
}

fn device_of(port: &Resource) -> String {
    format!("vip-{}", &port.id()[..8])
}

impl Namespace {
    /// Makes a new connection to an address of a [`Vip`], and returns the number of the balancer that answers.
    pub fn balanced_to(&self, vip: IpAddr) -> Result<usize> {
        let connect = || Ok(TcpStream::connect_timeout(&(vip, NAMING_PORT).into(), ANSWER_DEADLINE)?);
        let (mut stream, mut number) = (self.enter(connect)?, [0]);
        stream.set_read_timeout(Some(ANSWER_DEADLINE))?;
        stream.read_exact(&mut number)?;
        Ok(number[0].into())
    }
}
