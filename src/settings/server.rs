//! Options of the server.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use ipnet::Ipv4Net;
use isospin_model::{Mac, NetworkType};

use super::{
    Secret, SecretUrl,
    declare::options,
    value::{Value, choices},
};

choices! { AuthStrategy { Keystone = "keystone", NoAuth = "noauth" } }
choices! { DhcpLoadType { Networks = "networks", Subnets = "subnets", Ports = "ports" } }
choices! {
    ServicePlugin {
        Router = "router" | "neutron.services.l3_router.l3_router_plugin.L3RouterPlugin",
        Qos = "qos" | "neutron.services.qos.qos_plugin.QoSPlugin",
        Segments = "segments" | "neutron.services.segments.plugin.Plugin",
        PortForwarding = "port_forwarding" | "neutron.services.portforwarding.pf_plugin.PortForwardingPlugin",
        Trunk = "trunk" | "neutron.services.trunk.plugin.TrunkPlugin",
        Metering = "metering" | "neutron.services.metering.metering_plugin.MeteringPlugin",
        ConntrackHelper = "conntrack_helper" | "neutron.services.conntrack_helper.plugin.Plugin",
        NdpProxy = "ndp_proxy" | "neutron.services.ndp_proxy.plugin.NDPProxyPlugin",
        LocalIp = "local_ip" | "neutron.services.local_ip.local_ip_plugin.LocalIPPlugin",
        Log = "log" | "neutron.services.logapi.logging_plugin.LoggingPlugin",
        // These are on whether or not they are named.
        AutoAllocate = "auto_allocate" | "neutron.services.auto_allocate.plugin.Plugin",
        IpAvailability = "network_ip_availability"
            | "neutron.services.network_ip_availability.plugin.NetworkIPAvailabilityPlugin",
        Revisions = "revisions" | "neutron.services.revisions.revision_plugin.RevisionPlugin",
        Tag = "tag" | "neutron.services.tag.tag_plugin.TagPlugin",
        Timestamp = "timestamp" | "neutron.services.timestamp.timestamp_plugin.TimeStampPlugin",
    }
}

/// How an agent is chosen among those that could serve a network or a router.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheduler {
    LeastLoaded,
    Chance,
}

impl Value for Scheduler {
    fn parse(text: &str) -> Result<Self, String> {
        const BY_LOAD: [&str; 4] =
            ["WeightScheduler", "AZAwareWeightScheduler", "LeastRoutersScheduler", "AZLeastRoutersScheduler"];
        match class_name(text) {
            "ChanceScheduler" => Ok(Self::Chance),
            name if name.is_empty() || BY_LOAD.contains(&name) => Ok(Self::LeastLoaded),
            _ => Err(format!("isospin supports {}, ChanceScheduler", BY_LOAD.join(", "))),
        }
    }
}

fn class_name(path: &str) -> &str {
    path.trim().rsplit('.').next().unwrap_or_default()
}

options! {
    /// `[DEFAULT]` of the server.
    Server {
        bind_host: String = "0.0.0.0", "The address that the API listens on. With noauth the default is 127.0.0.1.";
        bind_port: u16 = "9696", "The port that the API listens on.";
        auth_strategy: AuthStrategy = "keystone", "keystone, or noauth to let anyone act as admin.";
        use_ssl: bool = "false", "Serve the API over TLS, with the files in [ssl].";
        ssl_cert_file: Option<PathBuf> = "", "The API's certificate chain.", at("ssl", "cert_file");
        ssl_key_file: Option<PathBuf> = "", "The API's private key.", at("ssl", "key_file");
        ssl_ca_file: Option<PathBuf> = "", "If set, clients need a certificate from these CAs.", at("ssl", "ca_file");
        network_link_prefix: Option<String> = "", "What links in answers start with, in place of the request's URL.";
        enable_proxy_headers_parsing: bool = "false", "Build links from Forwarded headers.", section("oslo_middleware");
        max_request_body_size: usize = "4194304", "Most bytes in a request.", section("oslo_middleware"), at_least(1);
        api_workers: Option<usize> = "", "API threads. The default is one per core.";
        rpc_workers: Option<usize> = "", "Agents' calls handled at once. The default follows the number of cores.";
        rpc_state_report_workers: usize = "1", "Agents' reports handled at once.";
        service_plugins: Vec<ServicePlugin> = "", "Any of router, qos, segments, port_forwarding, trunk, metering, log, local_ip, conntrack_helper and ndp_proxy.";
        allow_bulk: bool = "true", "Let one request create several resources.";
        filter_validation: bool = "true", "Refuse a filter that a list does not have, rather than ignore it.";
        pagination_max_limit: PageLimit = "-1", "Most items in one answer; -1 for no limit.";
        base_mac: Mac = "fa:16:3e:00:00:00", "The first three octets of new MACs, or four if the fourth is not 00.";
        global_physnet_mtu: u32 = "1500", "The MTU of the physical network.", was_at("ml2", "segment_mtu");
        max_dns_nameservers: usize = "5", "Most DNS servers per subnet.";
        max_subnet_host_routes: usize = "20", "Most host routes per subnet.";
        max_allowed_address_pair: usize = "10", "Most allowed address pairs per port.";
        default_availability_zones: Vec<String> = "", "The zones of networks and routers that give no hint.";
        agent_down_time: Duration = "75", "Seconds without a report after which an agent counts as dead.", at_least(1);
        enable_new_agents: bool = "true", "Whether new agents start out administratively up.";
        enable_services_on_agents_with_admin_state_down: bool =
            "false", "Let a disabled DHCP or L3 agent keep its work, and take more from an admin.";
        network_scheduler_driver: Scheduler = "WeightScheduler", "ChanceScheduler picks a DHCP agent at random, not by load.";
        router_scheduler_driver: Scheduler = "LeastRoutersScheduler", "ChanceScheduler picks an L3 agent at random.";
        dhcp_agents_per_network: usize = "1", "How many DHCP agents serve a network.", at_least(1);
        dhcp_load_type: DhcpLoadType = "networks", "What a DHCP agent's load counts: networks, subnets or ports.";
        network_auto_schedule: bool = "true", "Give unserved networks to DHCP agents that ask.";
        allow_automatic_dhcp_failover: bool = "true", "Move networks away from dead DHCP agents.";
        router_auto_schedule: bool = "true", "Give unserved routers to L3 agents that ask.";
        allow_automatic_l3agent_failover: bool = "false", "Move routers away from dead L3 agents.";
        enable_dvr: bool = "true", "Offer distributed routers.";
        router_distributed: bool = "false", "Whether a router is distributed unless an admin says otherwise.";
        host_dvr_for_dhcp: bool = "true", "Put distributed routers on the hosts of their networks' DHCP ports.";
        dvr_base_mac: Mac = "fa:16:3f:00:00:00", "Like base_mac, for the MAC that each host routes with.";
        l3_ha: bool = "false", "Whether a router is highly available unless an admin says otherwise.";
        max_l3_agents_per_router: usize = "3", "How many L3 agents serve an HA router; 0 for all.";
        l3_ha_net_cidr: Ipv4Net = "169.254.192.0/18", "The subnet of each project's HA network.";
        l3_ha_network_type: Option<NetworkType> = "", "The type of HA networks, if not that of projects' networks.";
        l3_ha_network_physical_name: Option<String> = "", "The physical network of HA networks.";
        enable_snat_by_default: bool = "true", "Whether a router's gateway translates addresses unless told otherwise.";
        enable_ndp_proxy_by_default: bool = "false", "Whether a router gets enable_ndp_proxy with a gateway that allows it.";
        allowed_conntrack_helpers: Vec<AllowedHelper> =
            "amanda:udp,ftp:tcp,h323:tcp,h323:udp,irc:tcp,netbios-ns:udp,pptp:tcp,sane:tcp,sip:tcp,sip:udp,snmp:udp,tftp:udp",
            "The conntrack helpers that routers may have, as helper:protocol.";
        notify_nova_on_port_status_changes: bool = "true", "Tell Nova when its ports go up or down.";
        notify_nova_on_port_data_changes: bool = "true", "Tell Nova when its ports or their floating IPs change.";
        send_events_interval: Duration = "2", "Seconds for which events for Nova and Ironic are gathered.";
    }
}

choices! { HelperProtocol { Tcp = "tcp", Udp = "udp" } }

/// A conntrack helper, and one protocol that it may be used with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AllowedHelper {
    pub name: String,
    pub protocol: HelperProtocol,
}

impl Value for AllowedHelper {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, protocol) = text.split_once(':').ok_or("expected helper:protocol")?;
        Ok(Self { name: name.trim().to_owned(), protocol: Value::parse(protocol)? })
    }
}

/// The largest page, if there is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PageLimit(pub Option<usize>);

impl Value for PageLimit {
    fn parse(text: &str) -> Result<Self, String> {
        let limit = if text.eq_ignore_ascii_case("infinite") { -1 } else { i64::parse(text)? };
        Ok(Self(usize::try_from(limit).ok().filter(|&limit| limit > 0)))
    }
}

options! {
    /// `[database]`.
    Database {
        connection: SecretUrl = "sqlite:///$state_path/isospin.sqlite", "sqlite:////PATH, postgresql:// or mysql://.";
        connection_parameters: Option<Secret> = "", "More of the query of connection, as name=value&name=value.";
        max_pool_size: usize = "5", "Most connections, before max_overflow; less than 5 counts as 5.";
        max_overflow: i64 = "50", "More connections; at most as many again are used.";
        connection_recycle_time: i64 = "3600", "Seconds after which a connection is replaced; -1 for never.";
    }
}

impl Database {
    /// Stock's pool is per worker process, so its files often say 1, or 0 for no limit. Ours serves
    /// the whole server, and the outbox holds a connection while it waits for the broker.
    pub(crate) fn connections(&self) -> usize {
        let pool = self.max_pool_size.max(5);
        pool + usize::try_from(self.max_overflow).map_or(pool, |overflow| overflow.min(pool))
    }

    /// How many of the connections API requests may hold, and how many agents' calls may. Each leaves the other room.
    pub(crate) fn share_of_connections(&self) -> usize {
        self.connections() * 3 / 5
    }
}

choices! {
    MechanismDriver {
        OpenVswitch = "openvswitch",
        L2Population = "l2population",
        SriovNicSwitch = "sriovnicswitch",
        Baremetal = "baremetal",
    }
}
choices! { OvsVnicType { Normal = "normal", Direct = "direct", Vdpa = "vdpa", SmartNic = "smart-nic" } }
choices! { ExtensionDriver { PortSecurity = "port_security", Qos = "qos", Dns = "dns" } }

options! {
    /// `[ml2]` and the sections of its type drivers.
    Ml2 {
        type_drivers: Vec<NetworkType> = "local,flat,vlan,gre,vxlan,geneve", "The network types that may exist.";
        project_network_types: Vec<NetworkType> = "local", "The types tried, in order, for a project's network.",
            was("tenant_network_types");
        external_network_type: Option<NetworkType> = "", "The type of external networks that name none.";
        mechanism_drivers: Vec<MechanismDriver> = "", "Any of openvswitch, l2population, sriovnicswitch and baremetal.";
        extension_drivers: Vec<ExtensionDriver> = "", "Any of port_security, qos and dns.";
        path_mtu: u32 = "0", "The largest packet between tunnel endpoints; 0 for global_physnet_mtu.";
        physical_network_mtus: BTreeMap<String, u32> = "", "physical network:MTU pairs.";
        overlay_ip_version: u8 = "4", "The IP version of all tunnel endpoints.";
        flat_networks: Vec<String> = "*", "Physical networks that may be flat; * for all.", section("ml2_type_flat");
        network_vlan_ranges: Vec<VlanRange> = "", "physical network[:first:last] entries.", section("ml2_type_vlan");
        vxlan_vni_ranges: Vec<RangeInclusive<u32>> = "", "first:last VNIs.", at("ml2_type_vxlan", "vni_ranges");
        gre_id_ranges: Vec<RangeInclusive<u32>> = "", "first:last keys.", at("ml2_type_gre", "tunnel_id_ranges");
        geneve_vni_ranges: Vec<RangeInclusive<u32>> = "", "first:last VNIs.", at("ml2_type_geneve", "vni_ranges");
        geneve_header_size: u32 = "30", "Bytes set aside for Geneve.", at("ml2_type_geneve", "max_header_size");
        ovs_create_tap: bool = "true", "Have Nova create a guest's tap before it starts the guest.", section("ovs_driver");
        ovs_prohibited_vnic_types: Vec<OvsVnicType> = "", "VNIC types that openvswitch must not bind.",
            at("ovs_driver", "vnic_type_prohibit_list");
    }
}

/// A physical network that carries VLANs, with the ids that projects may be given on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct VlanRange {
    pub physical_network: String,
    pub vlans: Option<RangeInclusive<u32>>,
}

impl Value for VlanRange {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, vlans) = text.split_once(':').unwrap_or((text, ""));
        let vlans: Option<RangeInclusive<u32>> = Value::parse(vlans)?;
        if name.is_empty() {
            return Err("the physical network's name is missing".to_owned());
        }
        if vlans.as_ref().is_some_and(|vlans| *vlans.start() < 1 || *vlans.end() > NetworkType::Vlan.highest_id()) {
            return Err("VLAN ids go from 1 to 4094".to_owned());
        }
        Ok(Self { physical_network: name.trim().to_owned(), vlans })
    }
}

options! {
    /// `[quotas]`. A negative limit is none.
    Quotas {
        quota_driver: String = "DbQuotaNoLockDriver", "DbQuotaDriverNull turns all quotas off. Any other has them on.";
        quota_network: i64 = "100", "Networks per project.";
        quota_subnet: i64 = "100", "Subnets per project.";
        quota_port: i64 = "500", "Ports per project.";
        quota_secondary_ip: i64 = "50000", "Fixed IPs per project, beyond each port's first of each IP version.";
        quota_extra_dhcp_opt: i64 = "20000", "Extra DHCP options per project.";
        quota_subnetpool: i64 = "50", "Subnet pools per project.", was("default_quota");
        quota_address_scope: i64 = "50", "Address scopes per project.";
        quota_security_group: i64 = "10", "Security groups per project.";
        quota_security_group_rule: i64 = "100", "Security group rules per project.";
        quota_address_group: i64 = "50", "Address groups per project.";
        quota_address_group_address: i64 = "250000", "Addresses in all of a project's address groups.";
        quota_router: i64 = "10", "Routers per project.";
        quota_router_route: i64 = "30", "Extra routes per router.", was_at("DEFAULT", "max_routes");
        quota_floatingip: i64 = "50", "Floating IPs per project.";
        quota_port_forwarding: i64 = "200", "Port forwardings per project.";
        quota_conntrack_helper: i64 = "100", "Conntrack helpers on all of a project's routers.";
        quota_ndp_proxy: i64 = "500", "NDP proxies per project.";
        quota_qos_policy: i64 = "100", "QoS policies per project.";
        quota_qos_rule: i64 = "300", "QoS rules per project.";
        quota_rbac_policy: i64 = "10", "RBAC policies per project.", was("quota_rbac_entry");
        quota_trunk: i64 = "-1", "Trunks per project. Each needs a port of its own.";
        quota_metering_label: i64 = "100", "Metering labels per project.";
        quota_metering_label_rule: i64 = "300", "Rules of metering labels per project.";
        quota_local_ip: i64 = "100", "Local IPs per project.";
        quota_log: i64 = "100", "Security group logs per project.";
    }
}

impl Quotas {
    pub(crate) fn are_off(&self) -> bool {
        class_name(&self.quota_driver) == "DbQuotaDriverNull"
    }
}

options! {
    /// `[keystone_authtoken]`: how callers' tokens are judged.
    AuthToken {
        www_authenticate_uri: Option<String> = "", "Keystone's public URL, named in 401 answers.", was("auth_uri");
        token_cache_time: i64 = "300", "Seconds for which a valid token is remembered; -1 for not at all.";
        service_token_roles: Vec<String> = "service", "Roles of which a service token needs one.";
        service_token_roles_required: bool = "true", "Refuse service tokens that have none of those roles.";
        service_type: String = "network", "The name of this service in application credentials' access rules.";
    }
}

impl AuthToken {
    /// Whether a service token with these roles, in lower case, is a service's.
    pub(crate) fn is_service(&self, roles: &BTreeSet<String>) -> bool {
        self.service_token_roles.iter().any(|role| roles.contains(&role.to_lowercase()))
    }
}

options! {
    /// A service's own Keystone account, in `[keystone_authtoken]`, `[nova]` or `[ironic]`.
    Account {
        auth_section: Option<String> = "", "Another section that has auth_url, the user and the project.";
        auth_url: Option<String> = "", "Keystone's URL.";
        username: Option<String> = "", "The user's name.", was("user_name"), was("user-name");
        user_id: Option<String> = "", "The user's id, in place of name and domain.";
        password: Option<Secret> = "", "The user's password.";
        user_domain_name: Option<String> = "", "The name of the user's domain.";
        user_domain_id: Option<String> = "", "The id of the user's domain.";
        project_name: Option<String> = "", "The project's name.", was("tenant_name"), was("tenant-name");
        project_id: Option<String> = "", "The project's id.", was("tenant_id"), was("tenant-id");
        project_domain_name: Option<String> = "", "The name of the project's domain.";
        project_domain_id: Option<String> = "", "The id of the project's domain.";
        default_domain_name: Option<String> = "", "The name of the user's or project's domain, where none is given.";
        default_domain_id: Option<String> = "default", "The id of that domain.";
        system_scope: Option<String> = "", "all, for a system-scoped token in place of a project's.";
        trust_id: Option<String> = "", "A trust to act under, in place of a project.";
        application_credential_id: Option<String> = "", "An application credential, in place of the user.";
        application_credential_secret: Option<Secret> = "", "Its secret.";
        cafile: Option<PathBuf> = "", "CA certificates to verify servers with.";
        certfile: Option<PathBuf> = "", "The client certificate.";
        keyfile: Option<PathBuf> = "", "The client certificate's key.";
        insecure: bool = "false", "Do not verify servers' certificates.";
        timeout: Duration = "30", "Seconds to wait for an answer.", was("http_connect_timeout"), at_least(1);
    }
}

impl Account {
    /// What is missing for a login, if anything.
    pub(crate) fn lack(&self) -> Option<&'static str> {
        let url = self.auth_url.as_deref().unwrap_or_default();
        if !url.starts_with("http://") && !url.starts_with("https://") {
            Some("an auth_url that starts with http:// or https://")
        } else if self.application_credential_id.is_some() {
            self.application_credential_secret.is_none().then_some("application_credential_secret")
        } else if self.username.is_none() && self.user_id.is_none() {
            Some("username")
        } else {
            self.password.is_none().then_some("password")
        }
    }
}

choices! { Interface { Public = "public", Internal = "internal", Admin = "admin" } }

options! {
    /// `[nova]`: which of the catalogue's compute endpoints gets events.
    NovaEndpoint {
        region_name: Option<String> = "", "Nova's region, if there are several.";
        endpoint_type: Interface = "public", "public, internal or admin.";
    }
}
