//! A server, a broker and three nodes, with a distributed router and an HA router.

use std::{fs, net::IpAddr};

use anyhow::ensure;
use isospin_lab::{Builder, Host, Lab, OUTSIDE_IP, Result, Role, eventually, json};

use crate::{
    distributed::{self, ECHO, ensure_seen},
    pair::{IPV6_GATEWAY, Pair},
    site::Site,
    traffic::transfer,
};

const NAME: &str = "kernel-cloud";

/// `node2` has some of everything: guests, DHCP, SNAT, a floating IP, and the HA router, which `node1` shares.
pub struct Cloud {
    pub ha: Pair,
    /// Of the HA router's guest.
    pub floating_ip: IpAddr,
    pub dvr: distributed::Scene,
}

fn emulated(name: &str, nodes: usize) -> Builder {
    let lab = Lab::cloud(crate::program(), nodes).named(name).kernel_datapath();
    // The broker runs outside the machine, whose clock falls far behind its own.
    let lab = lab.set("oslo_messaging_rabbit", "heartbeat_timeout_threshold", "3600");
    // Under emulation, a stock agent that starts is silent for minutes.
    lab.set("DEFAULT", "agent_down_time", "3600")
}

/// One node with QoS, whose L3 agent is stock Neutron's.
pub fn with_stock_l3() -> Result<Site> {
    let lab = emulated("kernel-stock", 1).role(Role::L3, &[1]).stock(&[Role::L3]).qos().up()?;
    let is_registered = || Ok(!lab.api().list("agents?binary=neutron-l3-agent")?.is_empty());
    lab.node(1).role(Role::L3).wait_until("has registered", is_registered)?;
    Site::new(lab)
}

impl Cloud {
    pub fn new() -> Result<Self> {
        let lab = emulated(NAME, 3).tunnels(&["vxlan", "gre", "geneve"]);
        let lab = lab.distributed(&[2]).l3_mode(1, "legacy").role(Role::Dhcp, &[2]).prepare()?;
        // A stock agent forwards ports only when it is told to.
        let l3_options = lab.node(2).path("etc/l3_agent.ini");
        fs::write(&l3_options, fs::read_to_string(&l3_options)? + "[agent]\nextensions = port_forwarding\n")?;
        lab.start()?;
        let dvr = distributed::Scene::new(lab, &["vxlan", "vlan"])?;

        let external = dvr.site.external.clone();
        let fields = json!({"ha": true, "distributed": false, "external_gateway_info": {"network_id": external.id()}});
        let router = dvr.lab().api().create("routers", fields)?;
        let ha = Pair::new(Site { lab: Lab::open(NAME)?, external, router })?;
        let (_, floating_ip) = ha.site.floating_ip(Some(&ha.guest))?;
        Ok(Self { ha, floating_ip, dvr })
    }

    pub fn lab(&self) -> &Lab {
        self.dvr.lab()
    }

    pub fn tunnels(&self) -> Result<()> {
        let lab = self.lab();
        for (kind, device) in [("vxlan", "vxlan_sys"), ("gre", "gre_sys"), ("geneve", "genev_sys")] {
            let network = lab.api().network_of(kind, "198.19.9.0/24")?;
            let (near, far) = (lab.boot(1, &network)?, lab.boot(3, &network)?);
            transfer(&near, far.ip(), &far)?;
            transfer(&far, near.ip(), &near)?;
            let datapath = lab.node(1).appctl("dpctl/show system@ovs-system")?;
            ensure!(datapath.contains(device), "the kernel has no {device}: {datapath}");
            for guest in [near, far] {
                guest.unplug()?;
                lab.api().delete(guest.port())?;
            }
            lab.api().delete(&network)?;
        }
        Ok(())
    }

    pub fn distributed_router(&self) -> Result<()> {
        self.dvr.routes()?;
        self.dvr.translates()?;
        let outside = self.lab().outside();
        for pair in &self.dvr.pairs {
            transfer(&pair.public, pair.private.ip(), &pair.private)?;
            transfer(&outside, pair.floating.1, &pair.public)?;
            transfer(&pair.private, OUTSIDE_IP.into(), &outside)?;
        }
        Ok(())
    }

    pub fn fail_over(&self) -> Result<()> {
        for _ in 0..2 {
            self.cut_off_the_active_node()?;
            self.ha_router_serves()?;
        }
        Ok(())
    }

    pub fn make_active(&self, node: &Host) -> Result<()> {
        if self.ha.settled()?.0.name() == node.name() { Ok(()) } else { self.cut_off_the_active_node() }
    }

    fn cut_off_the_active_node(&self) -> Result<()> {
        let (ha, outside) = (&self.ha, self.lab().outside());
        let (from, to) = ha.settled()?;
        let _echo = ha.guest.serve(ECHO)?;
        let streams = [outside.stream_ping(self.floating_ip)?, outside.stream_tcp(self.floating_ip, ECHO)?];
        ha.cut_off(from)?;
        let resumed = eventually("the standby leads", || ha.has(to, self.floating_ip))
            .and_then(|()| streams.iter().try_for_each(|stream| stream.wait_flowing()));
        println!("    from {} to {}: {:?}", from.name(), to.name(), streams.map(|stream| stream.stop()));
        ha.rejoin(from)?;
        ensure!(ha.settled()?.0.name() == to.name(), "the router went back to {}", from.name());
        resumed
    }

    pub fn ha_router_serves(&self) -> Result<()> {
        let (guest, outside) = (&self.ha.guest, self.lab().outside());
        ensure_seen(guest, (OUTSIDE_IP.into(), 80), &outside, 80, self.floating_ip)?;
        ensure_seen(&outside, (self.floating_ip, 80), guest, 80, OUTSIDE_IP.into())?;
        guest.ping(IPV6_GATEWAY)
    }
}
