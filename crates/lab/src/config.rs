//! Each host's configuration files, which serve isospin and stock Neutron alike.

use std::{fs, io::Write};

use anyhow::{Context, Result};

use crate::{
    Builder, Host, Role, broker, database,
    spec::{BALANCER_OFFSET, Shape, Spec},
};

/// Where each server listens, on its own host's loopback.
pub const API_PORT: u16 = 9696;

/// Options that a standalone lab leaves at their defaults, which turn every feature on.
const BUILT_IN: [&str; 4] = ["service_plugins", "mechanism_drivers", "extension_drivers", "extensions"];

/// Service plugins that need the L3 agent's extension of the same name.
const ROUTER_SERVICES: [&str; 2] = ["conntrack_helper", "ndp_proxy"];

pub(crate) fn write(host: &Host) -> Result<()> {
    let spec = &host.spec;
    let mut files = vec![("neutron.conf", common(host)), ("overrides.conf", String::new())];
    if serves_api(host) {
        files.push((Role::Server.config_file(), ml2(spec)));
    }
    if host.is_node() {
        let (veth, datapath) = (!spec.kernel_datapath, spec.datapath_type());
        let plugging = &format!(
            "[DEFAULT]\ninterface_driver = openvswitch\novs_use_veth = {veth}\n\n[ovs]\ndatapath_type = {datapath}\n"
        );
        let metadata = "[DEFAULT]\nnova_metadata_host = 127.0.0.1\nmetadata_proxy_shared_secret = lab\n";
        let mode = spec.l3_modes.get(host.name()).map(|mode| format!("\n[DEFAULT]\nagent_mode = {mode}\n"));
        let notifies = if spec.shape == Shape::Cloud { "messagingv2" } else { "noop" };
        let metering = format!("[DEFAULT]\ndriver = iptables\n\n[oslo_messaging_notifications]\ndriver = {notifies}\n");
        files.extend([
            (Role::Ovs.config_file(), ovs_agent(host)),
            (Role::Dhcp.config_file(), plugging.into()),
            (Role::L3.config_file(), plugging.to_owned() + &mode.unwrap_or_default() + &l3_extensions(spec)),
            (Role::Metadata.config_file(), metadata.into()),
            (Role::Metering.config_file(), metering + "\n" + plugging),
        ]);
    }
    for (name, mut text) in files {
        if spec.shape == Shape::Standalone {
            let chosen_by_lab = |line: &&str| !BUILT_IN.iter().any(|option| line.starts_with(option));
            text = text.split_inclusive('\n').filter(chosen_by_lab).collect();
        }
        fs::write(host.dir().join("etc").join(name), text)?;
    }
    let mut overrides =
        spec.overrides.iter().filter(|entry| entry.host.as_ref().is_none_or(|name| name == host.name()));
    overrides.try_for_each(|entry| host.set(&entry.section, &entry.option, &entry.value))
}

impl Builder {
    /// Reads `SECTION.OPTION=VALUE` into the arguments of [`set`](Self::set).
    pub fn parse_assignment(text: &str) -> Result<[String; 3]> {
        let parts = text.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value)));
        let ((section, option), value) = parts.context("expected SECTION.OPTION=VALUE")?;
        Ok([section, option, value].map(str::to_owned))
    }
}

impl Host {
    /// Sets an option in `etc/overrides.conf`, which every role reads last at its next start or SIGHUP.
    pub fn set(&self, section: &str, option: &str, value: &str) -> Result<()> {
        let mut file = fs::File::options().append(true).open(self.path("etc/overrides.conf"))?;
        Ok(write!(file, "[{section}]\n{option} = {value}\n")?)
    }

    /// The `--config-file` arguments of a process that plays these roles.
    pub fn config_args(&self, roles: &[Role]) -> Vec<String> {
        let files = ["neutron.conf"].into_iter().chain(roles.iter().map(|role| role.config_file()));
        files
            .chain(["overrides.conf"])
            .flat_map(|file| ["--config-file".into(), self.path(&format!("etc/{file}"))])
            .collect()
    }
}

fn serves_api(host: &Host) -> bool {
    host.spec.shape == Shape::Standalone || !host.is_node()
}

fn common(host: &Host) -> String {
    let spec = &host.spec;
    let mut text = format!("[DEFAULT]\nhost = {}\nstate_path = {}\n", host.name(), host.path("lib"));
    if spec.shape == Shape::Cloud {
        text += &format!("transport_url = {}\n", broker::url_for(host));
    }
    if serves_api(host) {
        text += &switched_on(&[(spec.distributed, "router_distributed"), (spec.ha, "l3_ha")]);
        let mut plugins = vec![(!spec.nodes_with(Role::L3).is_empty(), "router,port_forwarding"), (spec.qos, "qos")];
        plugins.push((!spec.nodes_with(Role::Metering).is_empty(), "metering"));
        plugins.extend(spec.services.iter().map(|service| (true, service.as_str())));
        text += &format!(
            "bind_host = 127.0.0.1\n\
             bind_port = {API_PORT}\n\
             auth_strategy = noauth\n\
             core_plugin = ml2\n\
             service_plugins = {}\n\
             notify_nova_on_port_status_changes = false\n\
             notify_nova_on_port_data_changes = false\n\n\
             [database]\nconnection = {}\n\n\
             [quotas]\nquota_network = -1\nquota_subnet = -1\nquota_port = -1\n",
            chosen(&plugins),
            database::url_for(host),
        );
    }
    if spec.shape == Shape::Cloud {
        // Only stock Neutron needs these.
        text += &format!("\n[oslo_concurrency]\nlock_path = {}\n\n[agent]\nroot_helper = env\n", host.path("lib/lock"));
    }
    text
}

fn ml2(spec: &Spec) -> String {
    let untunnelled = if spec.shape == Shape::Standalone { "local" } else { "vlan" };
    format!(
        "[ml2]\n\
         type_drivers = local,flat,vlan,vxlan,gre,geneve\n\
         tenant_network_types = {}\n\
         mechanism_drivers = {}\n\
         extension_drivers = {}\n\
         overlay_ip_version = {}\n\n\
         [ml2_type_flat]\nflat_networks = *\n\n\
         [ml2_type_vlan]\nnetwork_vlan_ranges = {}\n\n\
         [ml2_type_vxlan]\nvni_ranges = 1:2000\n\n\
         [ml2_type_gre]\ntunnel_id_ranges = 3001:3100\n\n\
         [ml2_type_geneve]\nvni_ranges = 4001:4100\n",
        spec.tunnel_types.first().map_or(untunnelled, String::as_str),
        chosen(&[(true, "openvswitch"), (spec.l2_population, "l2population")]),
        chosen(&[(true, "port_security"), (spec.qos, "qos")]),
        if spec.ipv6_underlay { 6 } else { 4 },
        per_physnet(spec, |number| format!("physnet{number}:100:1099")),
    )
}

fn ovs_agent(host: &Host) -> String {
    let spec = &host.spec;
    let tunnelled = !spec.tunnel_types.is_empty();
    let balancers = (1..=spec.balancers as u8).map(|number| spec.tunnel_ip(BALANCER_OFFSET + number).to_string());
    format!(
        "[ovs]\n\
         datapath_type = {datapath}\n\
         bridge_mappings = {mappings}\n\
         idc_lb_vxlan_remote_ips = {balancers}\n\
         {local_ip}\n\
         [agent]\n\
         tunnel_types = {tunnels}\n\
         l2_population = {l2_population}\n\
         arp_responder = {l2_population}\n\
         {distributed}\
         extensions = {extensions}\n\n\
         [securitygroup]\nfirewall_driver = {firewall}\n",
        mappings = per_physnet(spec, |number| format!("physnet{number}:br-phys{number}")),
        balancers = balancers.collect::<Vec<_>>().join(","),
        local_ip = if tunnelled { format!("local_ip = {}\n", host.tunnel_ip()) } else { String::new() },
        datapath = spec.datapath_type(),
        tunnels = spec.tunnel_types.join(","),
        l2_population = spec.l2_population && tunnelled,
        distributed = switched_on(&[(spec.distributed, "enable_distributed_routing")]),
        extensions = chosen(&[(spec.qos, "qos")]),
        firewall = spec.firewall,
    )
}

fn l3_extensions(spec: &Spec) -> String {
    let mut extensions = vec![(spec.qos, "fip_qos,gateway_ip_qos")];
    extensions.extend(ROUTER_SERVICES.map(|name| (spec.services.iter().any(|service| service == name), name)));
    let names = chosen(&extensions);
    if names.is_empty() { names } else { format!("\n[agent]\nextensions = {names}\n") }
}

fn chosen(names: &[(bool, &str)]) -> String {
    names.iter().filter_map(|&(wanted, name)| wanted.then_some(name)).collect::<Vec<_>>().join(",")
}

fn switched_on(options: &[(bool, &str)]) -> String {
    options.iter().filter(|(wanted, _)| *wanted).map(|(_, option)| format!("{option} = true\n")).collect()
}

fn per_physnet(spec: &Spec, entry: impl Fn(usize) -> String) -> String {
    (1..=spec.physnets).map(entry).collect::<Vec<_>>().join(",")
}
