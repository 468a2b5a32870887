//! Which objects a host needs, by its settings.

use crate::{
    plan::cache::Profile,
    settings::{AgentExtension, FirewallDriver, Settings},
};

pub(crate) fn profile(settings: &Settings) -> Profile {
    let groups = &settings.securitygroup;
    let tunnel_types = if settings.ovs.local_ip.is_some() { settings.agent.tunnel_types.clone() } else { Vec::new() };
    let balanced = !settings.ovs.idc_lb_vxlan_remote_ips.is_empty();
    Profile {
        host: settings.common.host.clone(),
        local_ip: settings.ovs.local_ip,
        l2_population: settings.agent.l2_population && !tunnel_types.is_empty(),
        tunnel_types,
        distributed: settings.agent.enable_distributed_routing,
        vip_owners: if balanced { settings.isospin.vip_device_owners.clone() } else { Vec::new() },
        firewall: groups.enable_security_group && groups.firewall_driver != FirewallDriver::Noop,
        qos: settings.agent.extensions.contains(&AgentExtension::Qos),
    }
}
