//! A lab of one node, which needs no broker.

use isospin_lab::{Guest, Lab, Resource, Result, Role, Vip};

/// Two guests in one VXLAN network and the default security group. The far end of the tunnel is a stand-in balancer.
pub struct Scene {
    pub lab: Lab,
    pub network: Resource,
    pub near: Guest,
    pub far: Guest,
    pub vip: Vip,
}

impl Scene {
    pub fn new() -> Result<Self> {
        let lab = Lab::standalone(crate::program()).named("kernel").kernel_datapath().qos().role(Role::L3, &[1]);
        let lab = lab.set("ovs", "igmp_snooping_enable", "true").set("agent", "extensions", "qos,local_ip");
        let lab = lab.set("DEFAULT", "service_plugins", "router,qos,local_ip");
        let lab = lab.tunnels(&["vxlan"]).l2_population(true).balancers(1).up()?;
        let network = lab.api().network_of("vxlan", "198.19.0.0/24")?;
        let (near, far, vip) = (lab.boot(1, &network)?, lab.boot(1, &network)?, lab.vip(&network)?);
        Ok(Self { lab, network, near, far, vip })
    }
}
